"""An MCP server behind a bridge: its results as data, and its tool list kept current."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_core import to_json

from agent_reach import CallContext, ToolError
from agent_reach.logs import get_logger, where
from reach_broker.sources.model import Source
from reach_contracts import ids
from reach_workers.bridge.failures import FAILURES, ServiceFailure
from reach_workers.bridge.mcp.client import McpClient
from reach_workers.bridge.mcp.transport import Message
from reach_workers.bridge.service import OnHealth, Params, Service

log = get_logger(__name__)
OnTools = Callable[[list[Any]], Awaitable[None]]
SILENCE_SECONDS = 600
POLL_SECONDS = 30
# Also the least time between two listings, however often a server says that its list has changed.
FIRST_RETRY_SECONDS = 0.5
LAST_RETRY_SECONDS = 10


class McpService(Service):
    def __init__(
        self, source: Source, client: McpClient, on_tools: OnTools, known: list[Any] | None = None
    ) -> None:
        """`on_tools` gets each tool list that differs from the last, which is `known` at first."""
        self._name = source.identity
        self._silence_seconds = source.options.patience_seconds(SILENCE_SECONDS)
        self._client = client
        self._on_tools = on_tools
        self._reported = None if known is None else _digest(known)

    async def close(self) -> None:
        await self._client.aclose()

    async def call(self, binding: dict[str, Any], params: Params, ctx: CallContext) -> Any:
        try:
            result = await self._client.call_tool(
                binding["tool"], params, binding.get("headers", {}), ctx, self._silence_seconds
            )
        except FAILURES:
            # The tool may be gone, or the server.
            self._client.stirred.set()
            raise
        if result.get("resultType") == "input_required":
            raise ServiceFailure("The tool stopped to ask its user for more, which a bridge cannot give.")
        data = data_of(result)
        if result.get("isError") is True:
            said = _text_of(result) or (to_json(data).decode() if data else "The tool reported an error.")
            raise ToolError(self._client.transport.quote(said))
        return data

    async def watch(self, on_health: OnHealth) -> None:
        client = self._client
        pause = unsettled_pause = FIRST_RETRY_SECONDS
        while True:
            client.stirred.clear()
            try:
                tools, _ = await client.list_tools()
            except FAILURES as error:
                # One miss may be a restart.
                on_health(pause == FIRST_RETRY_SECONDS)
                log.info("mcp_server_unavailable", source=self._name, error=type(error).__name__)
                await asyncio.sleep(pause)
                pause = min(2 * pause, LAST_RETRY_SECONDS)
                continue
            pause = FIRST_RETRY_SECONDS
            on_health(True)
            client.listen()
            if not await self._report(tools):
                await asyncio.sleep(unsettled_pause)
                unsettled_pause = min(2 * unsettled_pause, POLL_SECONDS)
                continue
            unsettled_pause = FIRST_RETRY_SECONDS
            await asyncio.sleep(pause)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(client.stirred.wait(), POLL_SECONDS)

    async def _report(self, tools: list[Any]) -> bool:
        """False if the list would not hold still."""
        if (digest := _digest(tools)) != self._reported:
            try:
                # A list that changed between two pages lacks tools that the server still has.
                if _names(tools) != _names((await self._client.list_tools())[0]):
                    return False
                await self._on_tools(tools)
                self._reported = digest
            except Exception as error:
                log.warning("tool_list_not_stored", source=self._name, **where(error))
        return True


def _digest(tools: list[Any]) -> str:
    return ids.digest(*sorted(json.dumps(tool, sort_keys=True) for tool in tools))


def _names(tools: list[Any]) -> set[str]:
    return {str(tool.get("name")) for tool in tools if isinstance(tool, dict)}


def _blocks(result: Message) -> list[Any]:
    content = result.get("content")
    return content if isinstance(content, list) else []


def _is_text(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") == "text" and isinstance(block.get("text"), str)


def _text_of(result: Message) -> str:
    return "\n".join(block["text"] for block in _blocks(result) if _is_text(block))


def data_of(result: Message) -> Any:
    """Structured content if there is any, else the text. With an image or the like, MCP's own shape."""
    structured = result.get("structuredContent")
    if not all(map(_is_text, _blocks(result))):
        return {"content": result["content"]} | (
            {} if structured is None else {"structuredContent": structured}
        )
    return structured if structured is not None or not _blocks(result) else _text_of(result)
