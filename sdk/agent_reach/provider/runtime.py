"""A provider while it runs: registered, consuming its queues, and known to be alive."""

import asyncio
import contextlib

from agent_reach.background import Background
from agent_reach.connection import Connection
from agent_reach.logs import get_logger
from agent_reach.provider.runner import Runner
from agent_reach.provider.served import Served
from agent_reach.registration import register_all, until_discoverable
from reach_contracts import ids, routes
from reach_contracts.answers import ReachError, Refusal
from reach_contracts.control import Heartbeat, Pulse, Serve

log = get_logger(__name__)
NESTED_PREFETCH = 1_000
SHORTEST_BEAT_SECONDS = 0.2
# A late answer still says what to stop, and whether the broker knows this process.
BEATS_IN_FLIGHT = 5


class Runtime:
    def __init__(
        self, url: str | None, served: dict[str, Served], show_errors: bool | None, draft: bool
    ) -> None:
        self._served = served
        self._draft = draft
        self._instance = ids.new_id()
        self._beat_now = asyncio.Event()
        self._background = Background()
        self._consumers: dict[str, str] = {}
        self._changing = asyncio.Lock()
        self._registered: dict[Served, None] = {}
        self._announced: list[str] = []
        self._refused: set[str] = set()
        self.connection: Connection = Connection(
            url,
            "provider",
            on_ready=self._reconnected,
            on_notice=lambda envelope: self._runner.notice(envelope),
            busy=lambda: len(self._runner.runs) >= 16,
        )
        # `dev` calls only its own tools, so nobody else can see what they raise.
        show_errors = self.connection.identity == "dev" if show_errors is None else show_errors
        self._runner: Runner = Runner(self.connection, served, show_errors, self._beat_now.set)

    async def start(self) -> None:
        await self.connection.open()
        try:
            self._background.spawn(self._keep_beating())
            await self.refresh()
        except BaseException:
            await self.stop(0)
            raise

    async def refresh(self) -> None:
        async with self._changing:
            current = list(self._served.values())
            new = [each for each in current if each.register and each not in self._registered]
            specs = [served.spec.model_dump(mode="json") for served in new]
            registered = await register_all(self.connection, specs, draft=self._draft)
            if registered.skipped:
                reasons = "\n".join(f"{skipped.name}: {skipped.reason}" for skipped in registered.skipped)
                raise Refusal(registered.skipped[0].status, reasons)
            self._registered = dict.fromkeys(current)
            await self._announce([each.spec.id for each in current])
            await self._consume()
        if new:
            await until_discoverable(self.connection)
        log.info("provider_serving", identity=self.connection.identity, capabilities=len(self._announced))

    async def _announce(self, capability_ids: list[str], wait_ms: int = 60_000) -> None:
        """The broker declares the work queues, and routes calls here from now on."""
        serve = Serve(instance=self._instance, capabilities=capability_ids)
        self._announced = (await self.connection.control("serve", serve, wait_ms)).unwrap()
        refused = set(capability_ids) - set(self._announced)
        if refused - self._refused:
            log.error(
                "provider_refused", identity=self.connection.identity, capabilities=sorted(refused)[:20]
            )
        self._refused = refused

    async def _consume(self) -> None:
        wanted: dict[str, int] = {}
        for served in filter(None, map(self._served.get, self._announced)):
            for nested in (False, True):
                queue = routes.work_queue(
                    self.connection.identity, served.spec.source or served.spec.id, nested=nested
                )
                prefetch = NESTED_PREFETCH if nested else served.concurrency
                wanted[queue] = min(wanted.get(queue, 0) + prefetch, 60_000)
        link = self.connection.link
        await link.cancel(
            [self._consumers.pop(queue) for queue in list(self._consumers) if queue not in wanted]
        )
        for queue, prefetch in wanted.items():
            if queue not in self._consumers:
                self._consumers[queue] = await link.consume(queue, self._runner.take, prefetch)

    async def _reconnected(self) -> None:
        self._consumers.clear()
        self._runner.claims.report_again(0)
        self._beat_now.set()
        if self._announced and not self._runner.draining:
            # This puts back queues that RabbitMQ lost, even if it then fails because MongoDB is down.
            async with self._changing:
                with contextlib.suppress(ReachError):
                    await self._announce(self._announced, 10_000)
                await self._consume()

    async def _keep_beating(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._beat_now.wait(), self.connection.heartbeat_ms / 1000)
            self._beat_now.clear()
            if self.connection.ready:
                self._background.spawn(self._beat())
            await asyncio.sleep(SHORTEST_BEAT_SECONDS)

    async def _beat(self) -> None:
        claims, interval_ms = self._runner.claims, self.connection.heartbeat_ms
        claims.report_again(interval_ms)
        held = claims.held()
        beat = Heartbeat(instance=self._instance, claims=held + claims.asked())
        result = await self.connection.control("heartbeat", beat, BEATS_IN_FLIGHT * interval_ms)
        if result.ok:
            pulse = Pulse.model_validate(result.data)
            claims.take_pulse(pulse, held)
            if not (pulse.known or self._changing.locked() or self._runner.draining) and self._registered:
                await self._serve_again()

    async def _serve_again(self) -> None:
        """The broker took this process for gone, or had refused what a new grant may now allow."""
        async with self._changing:
            with contextlib.suppress(ReachError):
                await self._announce([each.spec.id for each in self._registered], 10_000)
                await self._consume()

    async def stop(self, drain_seconds: float) -> None:
        self._runner.draining = True
        if self._announced and self.connection.ready:
            with contextlib.suppress(Exception):
                await self._announce([], 1_000)
        await self.connection.link.cancel(list(self._consumers.values()))
        await self._runner.drain(drain_seconds)
        await self._background.close()
        await self.connection.close()
