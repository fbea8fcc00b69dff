"""Hands deliveries to their consumers as they come off the socket.

aiormq passes each of a message's three frames through two queues, and starts a task for the message. That
costs more than the broker's own work on a call. Every other frame still goes to aiormq.
"""

import asyncio
import struct
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from aiormq import spec
from aiormq.connection import TCPTransportFactory, TLSTransportFactory, TransportFactory
from pamqp import constants
from pamqp.header import ContentHeader
from pamqp.heartbeat import Heartbeat
from yarl import URL

from agent_reach.link.outbox import Outbox
from agent_reach.logs import get_logger, where

log = get_logger(__name__)
_FRAME = struct.Struct(">BHI")
_TAG_AND_FLAG = struct.Struct(">QB")
_DELIVER = spec.Basic.Deliver.index.to_bytes(4)
_KINDS = (constants.FRAME_METHOD, constants.FRAME_HEADER, constants.FRAME_BODY, constants.FRAME_HEARTBEAT)
_PROPERTIES_AT = 12
REMEMBERED_PROPERTIES_BYTES = 512
SIGN_OF_LIFE_SECONDS = 0.5


class Delivery:
    __slots__ = ("_outbox", "_tag", "body", "properties", "redelivered")
    body: bytes
    properties: spec.Basic.Properties
    """Shared between deliveries, so never to be changed."""

    def __init__(self, tag: int, redelivered: bool, outbox: Outbox) -> None:
        self.redelivered = redelivered
        self._tag: int | None = tag
        self._outbox = outbox

    def ack(self) -> None:
        """Does nothing the second time, or after a reconnect, when RabbitMQ has taken the message back."""
        if self._tag is not None:
            self._outbox.ack(self._tag)
            self._tag = None


class Inbox(TransportFactory):
    """For one connection, which consumes on one channel."""

    outbox: Outbox

    def __init__(self) -> None:
        self.consumers: dict[str, Callable[[Delivery], None]] = {}
        self._unread = b""
        self._arriving: Delivery | None = None
        self._channel = 0
        self._consumer = ""
        self._parts: list[bytes] = []
        self._missing = 0
        self._signed_at = 0.0

    async def create(self, url: URL, **options: Any) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        factory = TLSTransportFactory() if url.scheme == "amqps" else TCPTransportFactory()
        reader, writer = await factory.create(url, **options)
        self._pass_on = reader.feed_data
        reader.feed_data = self.feed  # type: ignore[method-assign, assignment]
        return reader, writer

    def feed(self, data: bytes) -> None:
        data, start = self._unread + data, 0
        while len(data) - start > _FRAME.size:
            kind, channel, size = _FRAME.unpack_from(data, start)
            end = start + _FRAME.size + size + 1
            if kind not in _KINDS:
                # It is not RabbitMQ that answers, and aiormq will say so.
                end = len(data)
            elif end > len(data):
                break
            if not self._take(kind, channel, data[start + _FRAME.size : end - 1]):
                self._pass_on(data[start:end])
            start = end
        self._unread = data[start:]

    def _take(self, kind: int, channel: int, payload: bytes) -> bool:
        """False if the frame is no part of a delivery."""
        if kind == constants.FRAME_METHOD and payload.startswith(_DELIVER):
            tag_at = len(_DELIVER) + 1 + payload[len(_DELIVER)]
            tag, redelivered = _TAG_AND_FLAG.unpack_from(payload, tag_at)
            self._channel, self._consumer = channel, payload[len(_DELIVER) + 1 : tag_at].decode()
            self._arriving = Delivery(tag, bool(redelivered), self.outbox)
            return True
        if (delivery := self._arriving) is None or channel != self._channel:
            return False
        if kind == constants.FRAME_HEADER:
            self._missing, written = int.from_bytes(payload[4:_PROPERTIES_AT]), payload[_PROPERTIES_AT:]
            read = _remembered if len(written) <= REMEMBERED_PROPERTIES_BYTES else _properties
            delivery.properties = read(written)
        elif kind == constants.FRAME_BODY:
            self._parts.append(payload)
            self._missing -= len(payload)
        else:
            return False
        if not self._missing:
            delivery.body, self._parts, self._arriving = b"".join(self._parts), [], None
            self._deliver(delivery)
        return True

    def _deliver(self, delivery: Delivery) -> None:
        if (now := time.monotonic()) - self._signed_at > SIGN_OF_LIFE_SECONDS:
            # RabbitMQ sends no heartbeat on a busy connection, and aiormq would take it for dead.
            self._signed_at = now
            self._pass_on(Heartbeat.marshal())
        if handle := self.consumers.get(self._consumer):
            try:
                handle(delivery)
            except Exception as error:
                log.error("delivery_failed", **where(error))


def _properties(written: bytes) -> spec.Basic.Properties:
    header = ContentHeader()
    header.unmarshal(bytes(_PROPERTIES_AT) + written)
    return header.properties


_remembered = lru_cache(maxsize=1024)(_properties)
