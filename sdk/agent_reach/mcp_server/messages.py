"""Answers to MCP's messages, in every revision. Nothing is kept between two of them.

Revisions up to 2025-11-25 open with `initialize`. From 2026-07-28 each request names its revision in `_meta`.
"""

import base64
from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import version
from typing import Any, Protocol

from pydantic_core import from_json

from agent_reach import protocol
from agent_reach.mcp_server.media import apart
from agent_reach.mcp_server.resending import ResendingToolbox
from agent_reach.protocol import Asked, Message, RpcFault
from agent_reach.tools import ARGUMENTS, OnProgress, mcp_tools
from reach_contracts.answers import Progress

HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_REVISIONS = ("2026-07-28",)
HEADER_MISMATCH = -32020
UNSUPPORTED_REVISION = -32022
META_PREFIX = "agent-reach/"
_REVISION = "io.modelcontextprotocol/protocolVersion"
_CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_ABOUT = {
    "capabilities": {"tools": {}},
    "instructions": "Many tools stand behind this server. Search with find_capabilities before you "
    "conclude that something cannot be done, then use call_capability.",
}
_CACHEABLE = {"ttlMs": 3_600_000, "cacheScope": "public"}
_tools = cache(mcp_tools)


class Line(Protocol):
    """A transport's side of one request."""

    def toolbox(self, bound: dict[str, Any]) -> ResendingToolbox:
        """`bound` is what the request's `_meta` gives for `ReachAgent.bind`."""

    def notify(self, message: Message) -> None: ...


@cache
def _server_info() -> dict[str, str]:
    return {"name": "agent-reach", "version": version("agent-reach")}


def is_stateless(asked: Asked, headers: Mapping[str, str] | None) -> bool:
    """Raises `RpcFault` if the request means to be, and is not in order. `headers` is None on stdio."""
    meta = _meta_of(asked)
    in_header = headers.get("mcp-protocol-version") if headers else None
    named = in_header is not None and in_header not in HANDSHAKE_REVISIONS
    if not (named or _REVISION in meta or asked.method == "server/discover"):
        return False
    revision = meta.get(_REVISION)
    if not isinstance(revision, str) or not isinstance(meta.get(_CLIENT_CAPABILITIES), dict):
        raise RpcFault(protocol.INVALID_PARAMS, f"params._meta needs {_REVISION} and {_CLIENT_CAPABILITIES}.")
    if headers is not None:
        mirrored = {"mcp-protocol-version": revision, "mcp-method": asked.method}
        if asked.method == "tools/call" and "name" in asked.params:
            mirrored["mcp-name"] = asked.params["name"]
        for header, value in mirrored.items():
            if _decoded(headers.get(header)) != value:
                raise RpcFault(HEADER_MISMATCH, f"The {header} header is missing, or differs from the body.")
    if revision not in STATELESS_REVISIONS:
        supported = {"supported": STATELESS_REVISIONS, "requested": revision}
        raise RpcFault(UNSUPPORTED_REVISION, "Unsupported protocol version", supported)
    return True


def _decoded(header: str | None) -> str | None:
    if not (header and header.startswith("=?base64?") and header.endswith("?=")):
        return header
    try:
        return base64.b64decode(header[9:-2], validate=True).decode()
    except ValueError:
        return None


def _meta_of(asked: Asked) -> dict[str, Any]:
    meta = asked.params.get("_meta")
    return meta if isinstance(meta, dict) else {}


def cancelled_by(asked: Asked) -> protocol.RequestId:
    """The request that a notification withdraws, if it does."""
    is_cancellation = asked.method == "notifications/cancelled"
    return protocol.id_of({"id": asked.params.get("requestId")}) if is_cancellation else None


async def answer(asked: Asked, stateless: bool, line: Line, key: str | None = None) -> dict[str, Any]:
    """A request's result. `key` is an idempotency key that the transport carried. Raises `RpcFault`."""
    result: dict[str, Any]
    match asked.method, stateless:
        case "tools/call", _:
            result = await _call_tool(asked, line, key)
        case "tools/list", _:
            result = {"tools": _tools()} | (_CACHEABLE if stateless else {})
        case "server/discover", True:
            result = {"supportedVersions": STATELESS_REVISIONS, **_ABOUT, **_CACHEABLE}
        case "initialize", False:
            wanted = asked.params.get("protocolVersion")
            revision = wanted if wanted in HANDSHAKE_REVISIONS else HANDSHAKE_REVISIONS[-1]
            result = {"protocolVersion": revision, "serverInfo": _server_info(), **_ABOUT}
        case "ping", False:
            result = {}
        case _:
            raise RpcFault(protocol.METHOD_NOT_FOUND, "Method not found. This server offers only tools.")
    if stateless:
        own: Any = result.get("_meta", {})
        meta = {**own, "io.modelcontextprotocol/serverInfo": _server_info()}
        return {**result, "resultType": "complete", "_meta": meta}
    return result


async def _call_tool(asked: Asked, line: Line, key: str | None) -> dict[str, Any]:
    name, arguments, meta = asked.params.get("name"), asked.params.get("arguments"), _meta_of(asked)
    if not isinstance(name, str) or name not in ARGUMENTS:
        raise RpcFault(protocol.INVALID_PARAMS, f"Unknown tool. There are: {', '.join(ARGUMENTS)}.")
    bound: dict[str, Any] = dict(protocol.trace_of(meta.get("traceparent")))
    for field in ("session_id", "user_token", "subject"):
        if (value := meta.get(META_PREFIX + field)) is not None:
            bound[field] = value
    key = meta.get(f"{META_PREFIX}idempotency_key", key)
    if key is not None and name == "call_capability" and isinstance(arguments, dict):
        arguments = arguments | {"idempotency_key": key}
    toolbox, token = line.toolbox(bound), meta.get("progressToken")
    reply = await toolbox.run(name, arguments, None if token is None else _reporter(token, line.notify))
    text, media = apart(reply, toolbox.max_chars)
    result: dict[str, Any] = {
        "content": [{"type": "text", "text": text}, *media],
        "structuredContent": from_json(text),
        "isError": reply.is_error,
    }
    if reply.result.trace_id:
        result["_meta"] = {f"{META_PREFIX}trace_id": reply.result.trace_id}
    await toolbox.delivering(reply)
    return result


def _reporter(token: object, notify: Callable[[Message], None]) -> OnProgress:
    """MCP's progress must rise with every notification, while a tool's fraction may stall or be absent."""
    last, told = 0.0, None

    def report(progress: Progress) -> None:
        nonlocal last, told
        if progress == told:
            return
        last, told = max(progress.fraction or 0, last + 1e-6), progress
        params = {"progressToken": token, "progress": last}
        if progress.fraction is not None:
            params["total"] = max(1, last)
        if progress.message:
            params["message"] = progress.message
        notify({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})

    return report
