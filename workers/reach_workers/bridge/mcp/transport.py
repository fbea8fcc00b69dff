"""How JSON-RPC messages reach an MCP server."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Collection
from typing import Any
from urllib.parse import quote, quote_plus

from agent_reach import ToolError
from reach_broker.importers.mcp_config import SECRET_CHARS
from reach_workers.bridge.failures import NoAnswer
from reach_workers.bridge.http import QUOTED_CHARS, json_or_none

Message = dict[str, Any]


class SessionExpired(ToolError):
    """The server no longer knows the session, and so did not take the request."""


class Transport:
    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = _any_of(secrets)
        self.on_message: Callable[[Message], None] = lambda _: None
        """Takes the server's own requests and notifications."""
        self.on_lost: Callable[[], None] = lambda: None
        self._awaited: dict[int, asyncio.Future[Message]] = {}

    async def connect(self) -> None:
        """Start afresh, dropping whatever connection or session there was."""
        raise NotImplementedError

    async def ask(self, request: Message, headers: dict[str, str], chain_token: str | None = None) -> Message:
        """The response. Raises a `ToolError` only if the server cannot have taken the request."""
        raise NotImplementedError

    async def tell(self, message: Message, headers: dict[str, str]) -> None:
        raise NotImplementedError

    async def listen(self, headers: dict[str, str]) -> None:
        """Receive the server's notifications, if they need a channel of their own."""

    async def close(self) -> None:
        raise NotImplementedError

    def quote(self, text: str) -> str:
        """The server's own words, fit to show its caller."""
        return self._scrub(text)[:QUOTED_CHARS].strip()

    def _scrub(self, text: str) -> str:
        return self._secrets.sub("***", text) if self._secrets else text

    async def _exchange(self, request: Message, send: Callable[[], Awaitable[None]]) -> Message:
        """For transports on which all responses share one stream."""
        response: asyncio.Future[Message] = asyncio.get_running_loop().create_future()
        self._awaited[request["id"]] = response
        try:
            await send()
            return await response
        finally:
            del self._awaited[request["id"]]

    def _receive(self, text: bytes | str) -> Message | None:
        """Returns a response that nobody here awaits. Anything but JSON-RPC, such as logs, is ignored."""
        decoded, unclaimed = json_or_none(text), None
        for message in decoded if isinstance(decoded, list) else [decoded]:
            if not isinstance(message, dict) or "jsonrpc" not in message:
                continue
            if "method" in message:
                self.on_message(message)
            elif "result" in message or "error" in message:
                waiting = self._awaited.get(message["id"]) if isinstance(message.get("id"), int) else None
                if waiting is None:
                    unclaimed = message
                elif not waiting.done():
                    waiting.set_result(message)
        return unclaimed

    def _lose(self, reason: str) -> None:
        for waiting in self._awaited.values():
            if not waiting.done():
                waiting.set_exception(NoAnswer(reason))
        self.on_lost()


def _any_of(secrets: Collection[str]) -> re.Pattern[str] | None:
    """Each as it is, and as a URL or JSON spells it. A short one counts only as a whole word."""
    spellings = {
        spelling
        for each in secrets
        for raw in [each.encode(errors="replace")]
        for spelling in (each, quote(raw), quote(raw, safe=""), quote_plus(raw), json.dumps(each)[1:-1])
    }
    # The longest first, since one secret may begin with another.
    patterns = [
        re.escape(each) if len(each) >= SECRET_CHARS else rf"(?<![^\W_]){re.escape(each)}(?![^\W_])"
        for each in sorted(spellings, key=len, reverse=True)
    ]
    return re.compile("|".join(patterns), re.ASCII) if patterns else None
