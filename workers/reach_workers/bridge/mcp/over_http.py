"""An MCP server at a URL: streamable HTTP, or the HTTP+SSE transport of revision 2024-11-05."""

import asyncio
import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import aiohttp
from pydantic_core import to_json
from yarl import URL

from agent_reach import ToolError
from reach_broker.importers.openapi import HttpRequest
from reach_contracts.wire import TooLarge
from reach_workers.bridge.failures import FAILURES, NoAnswer, NotSent, ServiceFailure
from reach_workers.bridge.http import Http, encoded, read_body, read_events
from reach_workers.bridge.mcp.transport import Message, SessionExpired, Transport

SESSION = "Mcp-Session-Id"
EVENTS = "text/event-stream"
RESUME_SECONDS = 1
GOODBYE_SECONDS = 2


class OverHttp(Transport):
    def __init__(
        self, url: str, http: Http, headers: Mapping[str, str] | None = None, secrets: Collection[str] = ()
    ) -> None:
        super().__init__(secrets)
        self._url = encoded(url)
        self._http = http
        self._headers = dict(headers or {})
        self._session: dict[str, str] = {}
        self._shared_stream: asyncio.Task[None] | None = None
        self._post_to = self._url

    def _scrub(self, text: str) -> str:
        return self._http.scrub(super()._scrub(text))

    async def connect(self) -> None:
        self._session, self._post_to = {}, self._url
        if stream := self._shared_stream:
            self._shared_stream = None
            stream.cancel()
            await asyncio.wait([stream])

    async def close(self) -> None:
        if self._session:
            with contextlib.suppress(*FAILURES, TimeoutError):
                async with asyncio.timeout(GOODBYE_SECONDS), self._http.open(self._request("DELETE", {})):
                    pass
        await self.connect()
        await self._http.close()

    def _request(self, method: str, headers: dict[str, str], message: Message | None = None) -> HttpRequest:
        headers = self._headers | self._session | headers
        if message is None:
            return HttpRequest(method, self._url, headers | {"Accept": EVENTS}, b"")
        headers |= {"Accept": f"application/json, {EVENTS}", "Content-Type": "application/json"}
        return HttpRequest(method, self._post_to, headers, to_json(message))

    async def tell(self, message: Message, headers: dict[str, str], chain_token: str | None = None) -> None:
        if self._shared_stream and self._shared_stream.done():
            raise SessionExpired("The MCP server closed its event stream.")
        async with self._http.open(self._request("POST", headers, message), chain_token) as reply:
            await self._check(reply)

    async def _check(self, reply: aiohttp.ClientResponse) -> None:
        await self._http.check(reply, self.quote)

    async def ask(self, request: Message, headers: dict[str, str], chain_token: str | None = None) -> Message:
        if self._shared_stream:
            return await self._exchange(request, lambda: self.tell(request, headers, chain_token))
        is_greeting, had_session = request["method"] == "initialize", bool(self._session)
        async with self._http.open(self._request("POST", headers, request), chain_token) as reply:
            # The specification says 404, and many servers say 400.
            if had_session and reply.status in (400, 404):
                raise SessionExpired(f"The MCP server refused the session (HTTP {reply.status}).")
            if reply.status in (400, 404, 405):
                refusal = self._receive(await read_body(reply))
                if refusal and "error" in refusal and reply.status != 405:
                    return refusal
                if not is_greeting:
                    raise ToolError(f"The server answered HTTP {reply.status}. Check its URL.")
            else:
                await self._check(reply)
                if is_greeting and SESSION in reply.headers:
                    self._session = {SESSION: reply.headers[SESSION]}
                response, last_event = await self._response_in(reply, None)
                return response or await self._resume(last_event, headers, chain_token)
        if await self._open_shared_stream():
            return await self.ask(request, headers)
        return {"error": {"message": f"HTTP {reply.status}"}}

    async def _response_in(
        self, reply: aiohttp.ClientResponse, last_event: str | None
    ) -> tuple[Message | None, str | None]:
        if reply.content_type != EVENTS:
            if response := self._receive(await read_body(reply)):
                return response, None
            raise ServiceFailure("The server's reply is not an MCP response. Check its URL.")
        with contextlib.suppress(aiohttp.ClientError):
            async for event in read_events(reply):
                last_event = event.id or last_event
                if response := self._receive(event.data):
                    return response, None
        return None, last_event

    async def _resume(
        self, last_event: str | None, headers: dict[str, str], chain_token: str | None
    ) -> Message:
        """A server that numbers its events may close a long call's stream, and go on in another."""
        with contextlib.suppress(ToolError):
            while last_event:
                await asyncio.sleep(RESUME_SECONDS)
                request = self._request("GET", headers | {"Last-Event-ID": last_event})
                async with self._http.open(request, chain_token) as reply:
                    await self._check(reply)
                    response, last_event = await self._response_in(reply, last_event)
                if response:
                    return response
        raise NoAnswer("The MCP server's reply ended without a result.")

    async def listen(self, headers: dict[str, str]) -> None:
        if self._session:
            with contextlib.suppress(*FAILURES, TooLarge):
                async with self._http.open(self._request("GET", headers)) as reply:
                    if reply.status == 200 and reply.content_type == EVENTS:
                        await self._response_in(reply, None)

    async def _open_shared_stream(self) -> bool:
        """False if the server does not speak the older transport either."""
        endpoint: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._shared_stream = stream = asyncio.create_task(self._read_shared_stream(endpoint))
        either: list[asyncio.Future[Any]] = [endpoint, stream]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not endpoint.done():
            self._shared_stream = None
            return False
        target = URL(self._url).join(URL(endpoint.result()))
        if target.origin() != URL(self._url).origin():
            raise NotSent("The MCP server named an endpoint on another origin.")
        self._post_to = str(target)
        return True

    async def _read_shared_stream(self, endpoint: asyncio.Future[str]) -> None:
        try:
            with contextlib.suppress(*FAILURES, TooLarge):
                async with self._http.open(self._request("GET", {})) as reply:
                    if reply.status == 200 and reply.content_type == EVENTS:
                        async for event in read_events(reply):
                            if event.name != "endpoint":
                                self._receive(event.data)
                            elif not endpoint.done():
                                endpoint.set_result(event.data)
        finally:
            if endpoint.done():
                self._lose("The MCP server closed its event stream.")
