"""Listing and calling tools, in any revision of MCP."""

import asyncio
import contextlib
import importlib
import itertools
import re
from collections.abc import Callable
from typing import Any

from pydantic_core import to_json

from agent_reach import CallContext, ToolError
from agent_reach.background import Background
from reach_broker.sources.model import MOST_TOOLS
from reach_contracts import limits
from reach_contracts.wire import TooLarge
from reach_workers.bridge.failures import FAILURES, NotSent, ServiceFailure, ServiceTimeout, within
from reach_workers.bridge.http import call_headers
from reach_workers.bridge.mcp.transport import Message, SessionExpired, Transport

HANDSHAKE_REVISION = "2025-11-25"
STATELESS_REVISION = "2026-07-28"
CLIENT = {"name": "agent-reach", "version": str(limits.PROTOCOL_VERSION)}
# `npx` and `uvx` may first download the server.
GREETING_SECONDS = 60
LISTING_SECONDS = 90
LISTING_BYTES = 14 * limits.MIB
METHOD_NOT_FOUND = -32601
# Errors that the protocol layer gives before any tool runs.
_REFUSALS = (-32700, -32600, METHOD_NOT_FOUND, -32602, -32020, -32021, -32022)
_META = "io.modelcontextprotocol/"
_PLAIN_NAME = re.compile(r"[\w./-]+", re.ASCII)


class McpClient:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.stirred = asyncio.Event()
        """Set when the tool list may have changed, or the server may be gone."""
        self._revision: str | None = None
        self._sessions = 0
        self._greeting = asyncio.Lock()
        self._numbers = itertools.count(1)
        self._progress: dict[object, Callable[[Message], None]] = {}
        """One for each call in hand."""
        self._background = Background()
        self._listening: asyncio.Task[None] | None = None
        transport.on_message, transport.on_lost = self._take, self._lost

    async def aclose(self) -> None:
        await self._background.close()
        await self.transport.close()

    async def list_tools(self) -> tuple[list[Any], list[str]]:
        """Every page of the tool list, and warnings."""
        try:
            async with asyncio.timeout(LISTING_SECONDS):
                return await self._list_pages()
        except TimeoutError:
            # Starting afresh ends a stdio server, and this one may only be busy with a long call.
            if not self._progress:
                self._revision = None
            raise ServiceTimeout(f"The MCP server did not list its tools in {LISTING_SECONDS} s.") from None
        except TooLarge as error:
            raise ServiceFailure(str(error)) from None

    async def _list_pages(self) -> tuple[list[Any], list[str]]:
        tools: dict[bytes, Any] = {}
        cursors: list[Any] = []
        while True:
            page = await self._request("tools/list", {"cursor": cursors[-1]} if cursors else {})
            if not isinstance(page.get("tools"), list):
                raise ServiceFailure("The MCP server's answer to tools/list has no tools.")
            count = len(tools)
            tools |= {to_json(tool): tool for tool in page["tools"]}
            if len(tools) > MOST_TOOLS or sum(map(len, tools)) > LISTING_BYTES:
                limit = f"{MOST_TOOLS:,} tools or {LISTING_BYTES // limits.MIB} MiB"
                raise ServiceFailure(f"The MCP server lists more than {limit}.")
            if not (cursor := page.get("nextCursor")):
                return list(tools.values()), []
            if cursor in cursors or (page["tools"] and len(tools) == count) or len(cursors) > count + 100:
                return list(tools.values()), [
                    "The server's cursor does not advance. Later tools may be missing."
                ]
            cursors.append(cursor)

    async def call_tool(
        self,
        name: str,
        arguments: dict[str, Any],
        mirrored: dict[str, list[str]],
        ctx: CallContext,
        silence_seconds: float,
    ) -> Message:
        """Each report of progress gives the tool `silence_seconds` more."""
        await self._greet()
        headers = call_headers(ctx) | await _routing_headers(name, arguments, mirrored)
        token = next(self._numbers)
        meta = {"progressToken": token} | {k: v for k, v in headers.items() if k == "traceparent"}
        params = {"name": name, "arguments": arguments, "_meta": meta}

        def take_progress(report: Message) -> None:
            if not limit.expired():
                limit.reschedule(asyncio.get_running_loop().time() + silence_seconds)
            # Quoting fails if a secret has just been removed, and the tool is running all the same.
            with contextlib.suppress(ToolError):
                _report_progress(report, ctx, self.transport.quote)

        async with within(silence_seconds) as limit:
            self._progress[token] = take_progress
            try:
                return await self._request("tools/call", params, headers, ctx.token)
            finally:
                del self._progress[token]

    async def _request(
        self,
        method: str,
        params: Message,
        headers: dict[str, str] | None = None,
        chain_token: str | None = None,
    ) -> Message:
        session = await self._greet()
        try:
            response = await self._ask(self._revision, method, params, headers or {}, chain_token)
        except SessionExpired:
            if session == self._sessions:
                self._lost()
            await self._greet()
            response = await self._ask(self._revision, method, params, headers or {}, chain_token)
        if isinstance(response.get("result"), dict):
            result: Message = response["result"]
            return result
        code, message = _error_in(response)
        if code in _REFUSALS or method != "tools/call":
            raise ToolError(self.transport.quote(f"The MCP server refused: {message}"))
        raise ServiceFailure(f"The MCP server answered with the error {code}.")

    async def _ask(
        self,
        revision: str | None,
        method: str,
        params: Message,
        headers: dict[str, str],
        chain_token: str | None,
    ) -> Message:
        headers = headers | _version_header(revision)
        if revision == STATELESS_REVISION:
            said = {"protocolVersion": revision, "clientInfo": CLIENT, "clientCapabilities": {}}
            meta = {_META + key: value for key, value in said.items()}
            params = params | {"_meta": params.get("_meta", {}) | meta}
            headers["Mcp-Method"] = method
        request = {"jsonrpc": "2.0", "id": next(self._numbers), "method": method, "params": params}
        try:
            return await self.transport.ask(request, headers, chain_token)
        except asyncio.CancelledError:
            if method == "tools/call":
                self._tell({"method": "notifications/cancelled", "params": {"requestId": request["id"]}})
            raise

    async def _greet(self) -> int:
        """Returns the session's number. No tool has been asked to run if this fails."""
        async with self._greeting:
            if self._revision is None:
                try:
                    async with asyncio.timeout(GREETING_SECONDS):
                        await self.transport.connect()
                        self._revision = await self._agree_on_revision()
                except ToolError:
                    raise
                except (*FAILURES, TooLarge, TimeoutError) as error:
                    raise NotSent(
                        str(error) or f"The MCP server was silent for {GREETING_SECONDS} s."
                    ) from None
                self._sessions += 1
                if self._listening:
                    self._listening.cancel()
                    self._listening = None
        return self._sessions

    def listen(self) -> None:
        """Open the channel for the server's notifications, unless it is open."""
        if self._listening is None or self._listening.done():
            self._listening = self._background.spawn(self.transport.listen(_version_header(self._revision)))

    async def _agree_on_revision(self) -> str:
        # The handshake comes first, because older servers crash on a method that they do not know.
        greeting = {"protocolVersion": HANDSHAKE_REVISION, "capabilities": {}, "clientInfo": CLIENT}
        response = await self._ask(None, "initialize", greeting, {}, None)
        if isinstance(result := response.get("result"), dict):
            revision = str(result.get("protocolVersion"))
            revision = revision if revision.isprintable() and revision.isascii() else HANDSHAKE_REVISION
            ready = {"jsonrpc": "2.0", "method": "notifications/initialized"}
            await self.transport.tell(ready, _version_header(revision))
            return revision
        stateless = await self._ask(STATELESS_REVISION, "server/discover", {}, {}, None)
        if "result" not in stateless:
            raise ToolError(
                self.transport.quote(f"The MCP server refused to start: {_error_in(response)[1]}")
            )
        return STATELESS_REVISION

    def _lost(self) -> None:
        if self._revision:
            self._revision = None
            self.stirred.set()

    def _take(self, message: Message) -> None:
        method, params = message["method"], message.get("params")
        if "id" in message:
            unknown = {"error": {"code": METHOD_NOT_FOUND, "message": "This client only calls tools."}}
            self._tell({"id": message["id"], **({"result": {}} if method == "ping" else unknown)})
        elif method == "notifications/tools/list_changed":
            self.stirred.set()
        elif method == "notifications/progress" and isinstance(params, dict):
            token = params.get("progressToken")
            if isinstance(token, int) and token in self._progress:
                self._progress[token](params)

    def _tell(self, message: Message) -> None:
        async def tell() -> None:
            with contextlib.suppress(*FAILURES, TimeoutError):
                async with asyncio.timeout(5):
                    await self.transport.tell({"jsonrpc": "2.0", **message}, _version_header(self._revision))

        self._background.spawn(tell())


async def _routing_headers(
    name: str, arguments: dict[str, Any], mirrored: dict[str, list[str]]
) -> dict[str, str]:
    if not mirrored and _PLAIN_NAME.fullmatch(name):
        return {"Mcp-Name": name}
    # Late, as it costs 25 MB, and off the loop, which other sources' heartbeats need.
    await asyncio.to_thread(importlib.import_module, "mcp.shared.inbound")
    from mcp.shared.inbound import encode_header_value, mcp_param_headers

    by_path = {tuple(path): header for header, path in mirrored.items()}
    return {"Mcp-Name": encode_header_value(name)} | mcp_param_headers(by_path, arguments)


def _version_header(revision: str | None) -> dict[str, str]:
    return {"MCP-Protocol-Version": revision} if revision else {}


def _error_in(response: Message) -> tuple[int | None, str]:
    error = response.get("error")
    fields = error if isinstance(error, dict) else {}
    code = fields.get("code")
    return code if isinstance(code, int) else None, str(fields.get("message", "it gave no result"))


def _report_progress(report: Message, ctx: CallContext, quote: Callable[[str], str]) -> None:
    done, total, message = report.get("progress"), report.get("total"), report.get("message")
    fraction = None
    if (
        isinstance(done, int | float)
        and isinstance(total, int | float)
        and 0 <= done <= total < 1e300
        and total
    ):
        fraction = done / total
    ctx.progress(fraction, quote(message) if isinstance(message, str) else None)
