"""Calling a service that an agent.yaml describes."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import aiohttp
from pydantic_core import from_json, to_json
from yarl import URL

from agent_reach import CallContext, Handoff, ToolError
from reach_broker.importers.agent_file import milliseconds
from reach_broker.importers.openapi import HttpRequest
from reach_broker.sources.model import Source
from reach_contracts import ids
from reach_contracts.wire import NotJson
from reach_workers.bridge.failures import FAILURES, ServiceFailure, within
from reach_workers.bridge.http import (
    CONNECT_SECONDS,
    Http,
    call_headers,
    encoded,
    json_or_none,
    read_body,
    read_events,
    read_lines,
)
from reach_workers.bridge.service import OnHealth, Params, Service

FIRST_CHUNK_SECONDS = 5
HEALTH_SECONDS = 5
MISSES_UNTIL_OFFLINE = 2
OFFLINE_CHECK_SECONDS = 1
_STREAMS = ("text/event-stream", "application/x-ndjson", "application/jsonl")


class HttpAgent(Service):
    def __init__(self, source: Source, http: Http) -> None:
        self._source = source
        self._http = http
        self._url = encoded(source.url or "")
        self._seconds = milliseconds(source.options.timeout or "15s") / 1000

    async def close(self) -> None:
        await self._http.close()

    async def _request(self, tool: str, params: Params, ctx: CallContext, accept: str) -> HttpRequest:
        # The broker's word comes last, so that a caller can neither forge it nor choose other tools.
        context = ctx.context | {
            "caller": ctx.caller,
            "user": ctx.user,
            "session_id": ctx.session_id,
            "trace_id": ctx.trace_id,
            "hop": ctx.hop,
            "deadline": ctx.work.deadline,
            "history": await ctx.history(),
        }
        headers = call_headers(ctx) | {
            "Content-Type": "application/json",
            "Accept": accept,
            "X-Reach-Token": ctx.token,
            "X-Reach-Hop": str(ctx.hop),
        }
        body = to_json({"payload": params | {"tools": [tool]}, "context": context})
        return HttpRequest("POST", self._url, headers, body)

    async def call(self, binding: dict[str, Any], params: Params, ctx: CallContext) -> Any:
        request = await self._request(binding["tool"], params, ctx, "application/json")
        async with within(self._seconds), self._http.open(request, ctx.token) as reply:
            await self._http.check(reply)
            body = await read_body(reply)
        answer = json_or_none(body)
        if isinstance(answer, dict) and answer.get("handoff"):
            return await _handoff(answer["handoff"], params, ctx)
        return self._result(binding["tool"], answer, ctx)

    def _result(self, tool: str, answer: Any, ctx: CallContext) -> Any:
        fields = answer if isinstance(answer, dict) else {}
        results = fields.get("result")
        if isinstance(results, dict) and tool in results:
            confidence, asks = fields.get("confidence"), fields.get("needs_confirmation")
            ctx.mark(
                confidence=confidence
                if isinstance(confidence, int | float) and 0 <= confidence <= 1
                else None,
                needs_confirmation=asks if isinstance(asks, bool) else None,
            )
            return results[tool]
        if error := fields.get("error"):
            details = error if isinstance(error, dict) else {"message": error}
            message = self._http.quote(str(details.get("message") or to_json(error).decode()))
            raise ToolError(message, retryable=details.get("retryable") is True)
        raise NotJson(f'The service must answer with JSON such as {{"result": {{"{tool}": ...}}}}.')

    async def stream(
        self, binding: dict[str, Any], params: Params, ctx: CallContext
    ) -> AsyncGenerator[Any, None]:
        request = await self._request(binding["tool"], params, ctx, ", ".join(_STREAMS))
        async with contextlib.AsyncExitStack() as held:
            async with within(min(FIRST_CHUNK_SECONDS, self._seconds)):
                reply = await held.enter_async_context(self._http.open(request, ctx.token))
                await self._http.check(reply)
                if reply.content_type not in _STREAMS:
                    whole = self._result(binding["tool"], json_or_none(await read_body(reply)), ctx)
                    chunks = _just(to_json(whole).decode())
                else:
                    chunks = _chunks(reply)
                text = await anext(chunks, None)
            while text is not None:
                yield _decoded(text)
                async with within(self._seconds):
                    text = await anext(chunks, None)

    async def watch(self, on_health: OnHealth) -> None:
        interval, misses = self._source.health_interval_ms / 1000, 0
        while True:
            await asyncio.sleep(
                min(interval, OFFLINE_CHECK_SECONDS) if misses >= MISSES_UNTIL_OFFLINE else interval
            )
            misses = 0 if await self._is_healthy() else misses + 1
            on_health(misses < MISSES_UNTIL_OFFLINE)

    async def _is_healthy(self) -> bool:
        """With no health URL, whether the endpoint takes a connection."""
        try:
            if health_url := self._source.health_url:
                probe = HttpRequest("GET", encoded(health_url), {}, b"")
                async with asyncio.timeout(HEALTH_SECONDS), self._http.open(probe) as reply:
                    return reply.status < 300
            url = URL(self._url)
            _, writer = await asyncio.wait_for(
                asyncio.open_connection(url.raw_host, url.port), CONNECT_SECONDS
            )
            writer.close()
        except (*FAILURES, OSError):
            return False
        return True


async def _just(text: str) -> AsyncIterator[str]:
    yield text


async def _chunks(reply: aiohttp.ClientResponse) -> AsyncIterator[str]:
    if reply.content_type != "text/event-stream":
        async for line in read_lines(reply):
            if line.strip():
                yield line
        return
    async for event in read_events(reply):
        if event.name == "error":
            raise ServiceFailure("The service ended its stream with an error.")
        if event.data == "[DONE]":
            return
        if event.data:
            yield event.data


def _decoded(text: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        return text


async def _handoff(asked: Any, params: Params, ctx: CallContext) -> Handoff:
    """`{capability, params}`, or `{agent, payload}` as the gateway's `invoke` takes them."""
    fields = asked if isinstance(asked, dict) else {"agent": asked}
    target = fields.get("capability") or fields.get("agent")
    payload = fields.get("params", fields.get("payload", params))
    if not isinstance(target, str) or not isinstance(payload, dict):
        raise NotJson('A handoff looks like {"handoff": {"capability": "domain/name", "params": {...}}}.')
    if "/" in target:
        return Handoff(target, payload)
    payload = dict(payload)
    tools = payload.pop("tools", None)
    if tools is None and ids.DOMAIN.fullmatch(target):
        offered = await ctx.agent.control("capability.list", glob=f"{target}/*")
        others = [each for each in offered if each["owner"] != ctx.agent.connection.identity]
        tools = list({each["name"] for each in others if each["state"] in ("active", "deprecated")})
    if not isinstance(tools, list) or len(tools) != 1:
        raise NotJson(
            "A handoff to an agent names one tool in payload.tools, unless the source may call just one."
        )
    return Handoff(f"{target}/{ids.stable_name(str(tools[0]))}", payload)
