"""What every worker has: the link, the directory, the shared rules, and word from the other workers."""

import asyncio
import contextlib
import signal
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar

from pydantic import BaseModel
from pydantic_core import to_json
from pymongo.errors import PyMongoError

from agent_reach.background import Background
from agent_reach.link.amqp import Delivery, Link, LinkDown
from agent_reach.logs import get_logger
from reach_broker import topology
from reach_broker.admission import Admission
from reach_broker.audit.records import Auditor
from reach_broker.directory.log import Directory
from reach_broker.entry import Entry
from reach_broker.mongo import Database
from reach_broker.oidc import Oidc
from reach_broker.plugins import Validators
from reach_broker.policy.health import HealthBook
from reach_broker.settings import Settings
from reach_broker.tokens import ChainTokens
from reach_contracts import ids, limits
from reach_contracts.audit import AckEvent
from reach_contracts.wire import decode_frame, encode
from reach_workers.extensions import Extension, subclasses_in
from reach_workers.trail import Trail

log = get_logger(__name__)
Event = dict[str, Any]
GOSSIP_SECONDS = 0.1
WARN_AGAIN_MS = 10_000


class Pool:
    name: ClassVar[str]
    poll_seconds: ClassVar[float] = 1
    _warned_at = 0

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.id = ids.new_id()[:16]
        self.link = Link(
            settings.amqp_url,
            f"reach-{self.name}",
            self._connected,
            on_disconnect=self.disconnected,
            busy=self._is_busy,
            publish_apart=True,
        )
        self.trail = Trail(self.link)
        self.database = Database(settings)
        self.directory = Directory(self.database)
        self.view = self.directory.view
        self.health = HealthBook()
        self.admission = Admission(self.view, self.health, Validators())
        self.tokens = ChainTokens(settings.key_for("chain tokens"))
        self.entry = Entry(self.view, self.tokens, Oidc(settings))
        self.auditor = Auditor(settings.key_for("audit"))
        self.requests = Background()
        """Work on delivered messages. It is drained at shutdown, and dropped when the link is lost."""
        self.background = Background()
        self.calls_taken: Counter[str] = Counter()
        self.bytes_taken: Counter[str] = Counter()
        """By queue, since an extension last emptied them."""
        self.newest_view = 0
        """The highest version of the directory that this worker has heard of."""
        self.on_event: dict[str, Callable[[Event], None]] = {"view": self._view_changed, "health": self._hear}
        self.on_disconnect: list[Callable[[], None]] = []
        self._intakes: list[tuple[str, Callable[[Delivery], None], int]] = []
        self._consumers: list[str] = []
        self._gossip: asyncio.TimerHandle | None = None
        self._stopping = asyncio.Event()
        self.ready = False
        """Whether it has started, and is not draining."""
        self.extensions: list[Extension] = []

    async def prepare(self) -> None:
        """Runs once MongoDB answers, before any message is taken. It is repeated if MongoDB fails."""

    async def connected(self) -> None:
        """Runs after each connect, before any message is taken."""

    async def started(self) -> None:
        """Runs once, before the worker says that it is ready."""

    def draining(self) -> None:
        """Runs once, when the worker is told to stop."""

    async def stopped(self) -> None:
        """Runs once, after the drain."""

    def disconnected(self) -> None:
        # RabbitMQ has taken the messages back, and will deliver them again.
        self.requests.cancel()
        for forget in self.on_disconnect:
            forget()

    def _is_busy(self) -> bool:
        return len(self.requests) + self.trail.unconfirmed >= 16

    def intake(self, queue: str, handle: Callable[[Delivery], None], prefetch: int) -> None:
        self._intakes.append((queue, handle, prefetch))

    async def run(self) -> None:
        found = subclasses_in("reach_workers.extensions", Extension)
        self.extensions = [each(self) for each in found if each.pools is None or self.name in each.pools]
        await self.until_stored(self._load)
        await self.link.open(None)
        self.background.every(self.poll_seconds, self._poll)
        await self.started()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        if self.settings.ready_file:
            self.settings.ready_file.touch()
        log.info("pool_ready", worker=self.id)
        self.ready = True
        await self._stopping.wait()
        self.ready = False
        self.draining()
        await self.link.cancel(self._consumers)
        await self.requests.drain(limits.DRAIN_MS / 1000 - 3)
        await self.trail.writer.drain(2)
        await self.background.close()
        await self.link.close()
        for extension in self.extensions:
            await extension.stopped()
        await self.stopped()
        self.database.close()

    async def _load(self) -> None:
        await self.database.check_format()
        await self.directory.refresh()
        await self.prepare()
        for extension in self.extensions:
            await extension.prepare()

    async def until_stored(self, work: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                return await work()
            except PyMongoError as error:
                if ids.now_ms() - self._warned_at > WARN_AGAIN_MS:
                    self._warned_at = ids.now_ms()
                    log.warning("mongodb_unavailable", error=type(error).__name__)
                await asyncio.sleep(0.5)

    async def _connected(self) -> None:
        channel, events = self.link.channel, f"reach.events:{self.name}:{ids.new_id()}"
        await topology.declare_shared(channel, self.settings)
        await topology.declare_private(channel, events)
        await channel.queue_bind(events, topology.EVENTS)
        await self.link.consume(events, self._take_events, None)
        await self.directory.catch_up(self.view.version + 1)
        await self.connected()
        if not self._stopping.is_set():
            self._consumers = [await self.link.consume(*intake) for intake in self._intakes]

    async def _poll(self) -> None:
        """Change events can be lost. This bounds how stale the view gets, and notices an outage."""
        with contextlib.suppress(PyMongoError):
            await self.directory.refresh()

    def broadcast(self, kind: str, **fields: Any) -> None:
        """Tell every worker, this one too. It is not confirmed."""
        self.link.send(topology.EVENTS, "", to_json({"type": kind, "from": self.id, **fields}))

    def _take_events(self, delivery: Delivery) -> None:
        for event in decode_frame(delivery.body):
            if handle := self.on_event.get(event["type"]):
                handle(event)

    def _view_changed(self, event: Event) -> None:
        if event["version"] > max(self.newest_view, self.view.version):
            self.directory.reachable = True  # Another worker has just written to MongoDB.
        self.newest_view = max(self.newest_view, event["version"])
        self.background.spawn(self.directory.catch_up(event["version"]))

    def observe(self, capability_id: str, healthy: bool | None, run_ms: float | None) -> None:
        if healthy is not None:
            self.health.observe(capability_id, healthy, run_ms, ids.now_ms())
            if self._gossip is None:
                self._tell_health()

    def _tell_health(self) -> None:
        """The first news goes out at once, and later news with a pause between."""
        self._gossip = None
        if news := self.health.take_news():
            self.broadcast("health", news=news)
            self._gossip = asyncio.get_running_loop().call_later(GOSSIP_SECONDS, self._tell_health)

    def _hear(self, event: Event) -> None:
        if event["from"] != self.id:
            self.health.hear(event["news"], ids.now_ms())

    def send(self, queue: str, message: BaseModel) -> None:
        self.link.send("", queue, encode(message))

    async def audit(self, event: AckEvent) -> None:
        """Returns when RabbitMQ has the event on disk. Raises `LinkDown`."""
        stored: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self.trail.add(event, lambda is_stored: None if stored.done() else stored.set_result(is_stored))
        if not await stored:
            raise LinkDown("RabbitMQ did not take the audit record")
