"""A connection to RabbitMQ that comes back by itself.

Any failure, of a channel or a consumer too, ends the whole connection. `on_connect` then builds everything
anew, so there is one path to get right.
"""

import asyncio
import contextlib
import logging
import random
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

import aio_pika
import aiormq
from aiormq import spec
from yarl import URL

from agent_reach.link.decoding import tolerate_odd_properties
from agent_reach.link.inbox import Delivery, Inbox
from agent_reach.link.outbox import Outbox
from agent_reach.logs import get_logger
from reach_contracts import ids

__all__ = ["Countdown", "Delivery", "Link", "LinkDown", "node_urls"]

log = get_logger(__name__)
# The link reports its own losses. With no logging set up, Python would print a traceback for every try.
logging.getLogger("aiormq").addHandler(logging.NullHandler())
CONNECT_SECONDS = 5
CONFIRM_SECONDS = 10
CLOSE_SECONDS = 2
HEARTBEAT_SECONDS = 30
Declared = TypeVar("Declared")


class LinkDown(ConnectionError):
    """RabbitMQ did not take a message, or cannot be reached."""


def node_urls(url: str) -> list[URL]:
    """A URL may list a cluster's nodes, with commas between."""
    return [URL(node.strip()) for node in url.replace(",amqp", "\namqp").splitlines()]


class Countdown:
    """Acks a frame when the last of its envelopes is done."""

    __slots__ = ("_delivery", "_left")

    def __init__(self, delivery: Delivery, envelopes: int) -> None:
        self._delivery = delivery
        self._left = envelopes
        if not envelopes:
            delivery.ack()

    def done(self) -> None:
        self._left -= 1
        if not self._left:
            self._delivery.ack()


class Link:
    channel: aiormq.Channel
    """For consuming and declaring. Replaced at each reconnect."""
    outbox: Outbox

    def __init__(
        self,
        url: str,
        name: str,
        on_connect: Callable[[], Awaitable[None]],
        *,
        on_disconnect: Callable[[], None] = lambda: None,
        busy: Callable[[], bool] = lambda: False,
        publish_apart: bool = False,
    ) -> None:
        """RabbitMQ stops reading from connections that publish when it is short of memory. With
        `publish_apart`, acks use another connection and still get through."""
        tolerate_odd_properties()
        defaults = {"heartbeat": str(HEARTBEAT_SECONDS), "name": name}
        nodes = node_urls(url)
        if not nodes or any(node.scheme not in ("amqp", "amqps") or not node.user for node in nodes):
            raise ValueError("The broker's URL looks like amqp://NAME:PASSWORD@HOST:PORT/.")
        self._nodes = [node.with_query({**defaults, **node.query}) for node in nodes]
        random.shuffle(self._nodes)
        self.user = cast(str, nodes[0].user)
        self.connected = False
        self._on_connect = on_connect
        self._on_disconnect = on_disconnect
        self._busy = busy
        self._publish_apart = publish_apart
        self._up = asyncio.Event()
        self._broken = asyncio.Event()
        self._confirming: aiormq.Channel | None = None
        self._consuming = asyncio.Lock()
        self._keeper: asyncio.Task[None] | None = None

    async def open(self, patience: float | None) -> None:
        """Connect, trying for `patience` seconds or, with None, for ever. A refused login raises at once."""
        self._keeper = asyncio.create_task(self._keep_connected(patience))
        up = asyncio.create_task(self._up.wait())
        try:
            await asyncio.wait([self._keeper, up], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._keeper.cancel()
            raise
        finally:
            up.cancel()
        if self._keeper.done():
            self._keeper.result()

    async def close(self) -> None:
        if self.connected:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.outbox.flush(), 1)
        # A cancellation that meets a failing connect is lost, so it is repeated.
        while self._keeper and not self._keeper.done():
            self._keeper.cancel()
            await asyncio.wait([self._keeper], timeout=CLOSE_SECONDS + 0.5)

    async def _keep_connected(self, patience: float | None) -> None:
        loop = asyncio.get_running_loop()
        give_up_at = None if patience is None else loop.time() + patience
        failures = 0
        while True:
            self._nodes.append(node := self._nodes.pop(0))
            address = f"{node.host}:{node.port or 5672}"
            try:
                await self._serve(node)
                give_up_at, failures = None, 0
                log.warning("link_lost", address=address, identity=self.user)
            except Exception as error:
                refused = isinstance(error, aiormq.ProbableAuthenticationError | aiormq.AuthenticationError)
                if give_up_at and refused:
                    raise PermissionError(
                        f"RabbitMQ at {address} refused the password of '{self.user}'. "
                        f"`reach agent rotate {self.user}` issues a new URL."
                    ) from None
                if give_up_at and isinstance(error, PermissionError):
                    raise
                if give_up_at and loop.time() > give_up_at and failures + 1 >= len(self._nodes):
                    raise LinkDown(
                        f"No broker answers at {address} ({str(error) or type(error).__name__}). "
                        "Start one with `reach up`, or check `reach status`."
                    ) from None
                if not failures and not give_up_at:
                    log.warning("link_unavailable", address=address, error=repr(error))
                failures += 1
            await asyncio.sleep(min(0.05 * 2 ** min(failures, 5), 1) * random.uniform(0.5, 1))

    async def _serve(self, node: URL) -> None:
        """One connection's life. Returns when it breaks, and raises if it never came up."""
        broken = self._broken = asyncio.Event()
        async with contextlib.AsyncExitStack() as cleanup:
            inbox = self._inbox = Inbox()
            connections = [aio_pika.Connection(node) for _ in range(1 + self._publish_apart)]
            connections[0].kwargs["transport_factory"] = inbox
            for connection in connections:
                cleanup.push_async_callback(_close, connection)
                await connection.connect(CONNECT_SECONDS)
            self._publishing = connections[-1]
            channels = [await self._open_channel(connection, confirms=False) for connection in connections]
            self.channel = channels[0]
            self.channel.on_consumer_cancel_callbacks.add(lambda _: broken.set())
            self._confirming = None
            if self._publish_apart:
                self._confirming = await self._open_channel(self._publishing, confirms=True)
            self.outbox = inbox.outbox = Outbox(channels[-1], self.channel, self.user, self._busy)
            cleanup.callback(asyncio.create_task(self.outbox.run()).cancel)
            cleanup.callback(self._lost)
            self.connected = True
            setup = asyncio.ensure_future(self._on_connect())
            ended = asyncio.create_task(broken.wait())
            cleanup.callback(setup.cancel)
            cleanup.callback(ended.cancel)
            await asyncio.wait([setup, ended], return_when=asyncio.FIRST_COMPLETED)
            if not setup.done() or setup.cancelled():
                raise LinkDown("the connection closed while it was being set up")
            setup.result()
            self._up.set()
            await ended

    def _lost(self) -> None:
        self.connected = False
        self._inbox.consumers.clear()
        self._up.clear()
        self._on_disconnect()

    async def _open_channel(self, connection: aio_pika.abc.AbstractConnection, confirms: bool) -> Any:
        broken = self._broken
        channel = await connection.channel(publisher_confirms=confirms, on_return_raises=confirms)
        underlay = await channel.get_underlay_channel()
        # The wrapper closes its channel when it is collected, so this callback holds on to it.
        underlay.closing.add_done_callback(lambda closing, _=channel: _note_closed(closing, broken))  # type: ignore[misc]
        return underlay

    async def declare(self, declare: Callable[[aiormq.Channel], Awaitable[Declared]]) -> Declared:
        """On a channel of its own, which a refusal closes without harm to anything else."""
        if not self.connected:
            raise LinkDown("RabbitMQ is unreachable")
        async with self._publishing.channel(publisher_confirms=False) as channel:
            return await declare(cast(aiormq.Channel, await channel.get_underlay_channel()))

    async def count_consumers(self, queue: str) -> int:
        """As of now, where the management API's count is seconds old. Raises if there is no such queue."""
        found = await self.declare(lambda channel: channel.queue_declare(queue, passive=True))
        return found.consumer_count or 0

    def reset(self) -> None:
        """Drop the connection, which gives every unacked message back, and connect again."""
        self._broken.set()

    def send(self, exchange: str, routing_key: str, envelope: bytes, *, frame: int | None = 0) -> None:
        """Queue an envelope without waiting for RabbitMQ. It shares a message only with the same `frame`."""
        if self.connected:
            self.outbox.send((exchange, routing_key), envelope, frame)

    async def publish(self, exchange: str, routing_key: str, body: bytes, **properties: Any) -> bool:
        """Publish and wait for RabbitMQ to confirm. False if no queue took it. Needs `publish_apart`."""
        if not self.connected or self._confirming is None:
            raise LinkDown("RabbitMQ is unreachable")
        sent = spec.Basic.Properties(user_id=self.user, **properties)
        try:
            await self._confirming.basic_publish(
                body,
                exchange=exchange,
                routing_key=routing_key,
                properties=sent,
                mandatory=True,
                wait=False,
                timeout=CONFIRM_SECONDS,
            )
        except aiormq.exceptions.PublishError:
            return False
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            raise LinkDown("the channel closed") from None
        except Exception as error:
            raise LinkDown(f"RabbitMQ did not confirm ({type(error).__name__})") from error
        return True

    async def consume(self, queue: str, handle: Callable[[Delivery], None], prefetch: int | None) -> str:
        """With no `prefetch`, messages need no ack. `handle` must not block: it spawns what takes time."""
        channel, tag = self.channel, ids.new_id()
        self._inbox.consumers[tag] = handle
        async with self._consuming:
            if prefetch:
                await channel.basic_qos(prefetch_count=prefetch)
            await channel.basic_consume(queue, _never_called, no_ack=not prefetch, consumer_tag=tag)
        return tag

    async def cancel(self, consumer_tags: list[str]) -> None:
        """Stop deliveries. What was delivered stays ours to ack."""
        with contextlib.suppress(Exception):
            for tag in consumer_tags:
                await self.channel.basic_cancel(tag, timeout=CONNECT_SECONDS)
                self._inbox.consumers.pop(tag, None)


async def _never_called(_message: object) -> None:
    """aiormq wants a callback for deliveries, which the inbox takes before it sees them."""


def _note_closed(closing: asyncio.Future[Any], broken: asyncio.Event) -> None:
    if not closing.cancelled():
        closing.exception()
    broken.set()


async def _close(connection: aio_pika.abc.AbstractConnection) -> None:
    closing = asyncio.create_task(connection.close())
    closing.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([closing], timeout=CLOSE_SECONDS)
