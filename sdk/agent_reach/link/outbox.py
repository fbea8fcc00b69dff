"""Turns envelopes into frames.

- Envelopes for one destination that are ready together share a message, in the order they were sent.
- A lone envelope leaves on the next turn of the event loop. Only a busy sender waits, for a millisecond.
- Acks leave after the envelopes sent before them.
- Nothing here survives a reconnect: whoever awaits an answer sends again.
"""

import asyncio
from collections.abc import Callable
from functools import lru_cache

from aiormq import spec
from aiormq.abc import AbstractChannel, ChannelFrame
from pamqp.body import ContentBody
from pamqp.frame import marshal
from pamqp.header import ContentHeader

from reach_contracts.wire import frames

PACE_SECONDS = 0.001
Destination = tuple[str, str]


@lru_cache(maxsize=4096)
def _publish_frame(destination: Destination, channel: int) -> bytes:
    return marshal(spec.Basic.Publish(exchange=destination[0], routing_key=destination[1]), channel)


@lru_cache(maxsize=4096)
def _header_frame(size: int, user: str, reply_to: str | None, channel: int) -> bytes:
    properties = spec.Basic.Properties(user_id=user, reply_to=reply_to)
    return marshal(ContentHeader(body_size=size, properties=properties), channel)


class Outbox:
    def __init__(
        self, publisher: AbstractChannel, consumer: AbstractChannel, user: str, busy: Callable[[], bool]
    ) -> None:
        self.reply_to: str | None = None
        self._publisher = publisher
        self._consumer = consumer
        self._user = user
        self._busy = busy
        self._framed: dict[tuple[Destination, int], list[bytes]] = {}
        self._alone: list[tuple[Destination, bytes]] = []
        self._acks: list[int] = []
        self._filled = asyncio.Event()

    def send(self, destination: Destination, envelope: bytes, frame: int | None) -> None:
        if frame is None:
            self._alone.append((destination, envelope))
        else:
            self._framed.setdefault((destination, frame), []).append(envelope)
        self._filled.set()

    def ack(self, delivery_tag: int) -> None:
        self._acks.append(delivery_tag)
        self._filled.set()

    async def run(self) -> None:
        while True:
            await self._filled.wait()
            await self.flush()
            if self._busy():
                await asyncio.sleep(PACE_SECONDS)

    async def flush(self) -> None:
        """Hand everything to the connection as one write. `basic_publish` would make a write of each."""
        self._filled.clear()
        bodies, framed, acks = self._alone, self._framed, self._acks
        self._alone, self._framed, self._acks = [], {}, []
        bodies += [(destination, body) for (destination, _), held in framed.items() for body in frames(held)]
        messages = b"".join([part for message in bodies for part in self._marshal(*message)])
        settled = b"".join([marshal(spec.Basic.Ack(tag), self._consumer.number) for tag in acks])
        if self._publisher is self._consumer:
            messages, settled = messages + settled, b""
        for channel, payload in ((self._publisher, messages), (self._consumer, settled)):
            if payload:
                await channel.connection.write_queue.put(ChannelFrame(payload, should_close=False))

    def _marshal(self, destination: Destination, body: bytes) -> list[bytes]:
        channel = self._publisher.number
        room = self._publisher.connection.connection_tune.frame_max - 8
        return [
            _publish_frame(destination, channel),
            _header_frame(len(body), self._user, self.reply_to, channel),
            *[marshal(ContentBody(body[at : at + room]), channel) for at in range(0, len(body), room)],
        ]
