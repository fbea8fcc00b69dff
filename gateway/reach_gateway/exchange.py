"""One HTTP request and its response, straight on ASGI, since calls cannot afford a framework's layers."""

import asyncio
from collections import deque
from collections.abc import Iterable
from typing import Any

from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from reach_contracts.answers import Refusal
from reach_contracts.status import Status

BODY_SECONDS = 30
QUEUED_EVENTS = 64
Headers = Iterable[tuple[bytes, bytes]]
_JSON = (b"content-type", b"application/json")
_EVENT_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode(errors="replace").strip()
            # Joined as HTTP says, so that a second copy of a credential spoils it rather than wins.
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value
        self.streaming = False
        self._receive = receive
        self._send = send
        self._departure: asyncio.Future[Any] | None = None
        self._queued: deque[bytes] | None = None
        self._writer: asyncio.Task[None] | None = None

    def size(self, limit: int) -> int:
        """The most that the body can hold."""
        declared = self.headers.get("content-length")
        if declared is not None and int(declared) > limit:
            raise _too_large(limit)
        return limit if declared is None else int(declared)

    async def body(self, limit: int) -> bytes:
        parts, size, more = [], 0, True
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while more:
                    message = await self._receive()
                    if message["type"] == "http.disconnect":
                        raise Refusal(Status.CANCELLED, "The client left before its request was whole.")
                    parts.append(message.get("body", b""))
                    size, more = size + len(parts[-1]), message.get("more_body", False)
                    if size > limit:
                        raise _too_large(limit)
        except TimeoutError:
            raise Refusal(Status.BAD_REQUEST, f"The body did not arrive within {BODY_SECONDS} s.") from None
        return b"".join(parts)

    def departure(self) -> asyncio.Future[Any]:
        """Done once the client has gone, or the response has. Ask only after the body is read."""
        if self._departure is None:
            self._departure = asyncio.ensure_future(self._receive())
        return self._departure

    async def respond(self, status: int, content: Any = None, headers: Headers = ()) -> None:
        body = b"" if content is None else to_json(content)
        head = [*headers] if content is None else [_JSON, *headers]
        if status != 204:
            head.append((b"content-length", b"%d" % len(body)))
        await self._send({"type": "http.response.start", "status": status, "headers": head})
        await self._send({"type": "http.response.body", "body": body})

    def post(self, name: str, content: Any) -> None:
        """Send an event without waiting. A client that reads slowly misses the oldest of these."""
        if self._queued is None:
            self._queued = deque(maxlen=QUEUED_EVENTS)
        self._queued.append(_event(name, content))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_queued(self._queued))

    @property
    def has_events(self) -> bool:
        return self.streaming or self._writer is not None

    async def event(self, name: str, content: Any, *, last: bool = False) -> None:
        """Send an event, after those that were posted, at the pace at which the client reads."""
        if self._writer:
            await self._writer
        await self._write(_event(name, content), last)

    async def keep_alive(self) -> None:
        await self._write(b":\n\n")

    async def _write_queued(self, queued: deque[bytes]) -> None:
        while queued:
            await self._write(queued.popleft())

    async def _write(self, text: bytes, last: bool = False) -> None:
        if not self.streaming:
            self.streaming = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _EVENT_STREAM})
        await self._send({"type": "http.response.body", "body": text, "more_body": not last})


def _event(name: str, content: Any) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), to_json(content))


def _too_large(limit: int) -> Refusal:
    return Refusal(Status.TOO_LARGE, f"The request's body is over the limit of {limit:,} bytes.")
