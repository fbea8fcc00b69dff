"""The way from a worker to the audit: ack events, confirmed by RabbitMQ in frames."""

from collections.abc import Callable

from pydantic_core import to_json

from agent_reach.background import Background
from agent_reach.link.amqp import Link, LinkDown
from reach_broker import topology
from reach_contracts.audit import AckEvent
from reach_contracts.wire import frames

PERSISTENT = 2
Then = Callable[[bool], object]


class Trail:
    """It calls back rather than being awaited, which spares every call a future and a wake-up."""

    def __init__(self, link: Link) -> None:
        self.writer = Background()
        self.unconfirmed = 0
        self._link = link
        self._events: list[bytes] = []
        self._thens: list[Then] = []
        self._is_writing = False

    def add(self, event: AckEvent, then: Then) -> None:
        """`then` is told whether RabbitMQ has the event on disk."""
        if not self._is_writing:
            self._is_writing = True
            self.writer.spawn(self._write())
        self._events.append(to_json(event))
        self._thens.append(then)
        self.unconfirmed += 1

    async def _write(self) -> None:
        try:
            while self._events:
                events, thens, self._events, self._thens = self._events, self._thens, [], []
                is_stored = await self._publish(events)
                self.unconfirmed -= len(events)
                for then in thens:
                    then(is_stored)
        finally:
            self._is_writing = False

    async def _publish(self, events: list[bytes]) -> bool:
        try:
            for body in frames(events):
                if not await self._link.publish("", topology.ACK, body, delivery_mode=PERSISTENT):
                    return False
        except LinkDown:
            return False
        return True
