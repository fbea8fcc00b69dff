"""The pipeline from stage to provider: how much waits where, how fast it moves, and why it is stuck."""

import asyncio
import contextlib
from collections import Counter
from typing import NamedTuple

import httpx
from pymongo.errors import PyMongoError

from reach_broker.insight import findings
from reach_broker.insight.backlog import Backlog, read_backlog
from reach_broker.insight.findings import Finding
from reach_broker.insight.queues import SHARED, QueueStatistics, calls_in, shared_depths
from reach_broker.insight.traffic import SAMPLE_MS, Period, Traffic, summary
from reach_broker.mongo import Document
from reach_contracts import ids
from reach_contracts.wire import StrictModel
from reach_workers.control.methods import Service, method
from reach_workers.stage import Incoming

STAGES = ("discover", "propose", "execute", "ledger", "provider", "ack", "control")
RATE_POINTS = 2
RECENT_POINTS = 4
MANAGEMENT_SECONDS = 4


class Level(NamedTuple):
    waiting: int
    consumers: int
    wait_ms: int


class PipelineQuery(StrictModel):
    period: Period = "5m"
    fresh: bool = False
    """Measure now, instead of answering with the last measurement."""


class Pipeline(Service):
    _last: Document | None = None

    async def prepare(self) -> None:
        self._traffic = Traffic(self.pool.database)
        await self._traffic.prepare()
        self._statistics = QueueStatistics(self.pool.settings)
        self._measuring = asyncio.Lock()
        self._nonempty_since: dict[str, int] = {}
        self._bytes_a_call: dict[str, float] = {}
        # A little early, so that no point of the history goes without a measurement.
        self.pool.background.every(0.85 * SAMPLE_MS / 1000, self._record)

    @method("pipeline.get", operator_only=True)
    async def get(self, incoming: Incoming, params: PipelineQuery) -> Document:
        measured = await self._measure() if params.fresh or self._last is None else self._last
        points = await self._history(params.period)
        return measured | {"totals": summary(points), "history": _series(points)}

    async def _history(self, period: Period, newest: int | None = None) -> list[Document]:
        with contextlib.suppress(PyMongoError):
            if self.pool.directory.reachable:
                return await self._traffic.history(period, ids.now_ms(), newest)
        return []

    async def _record(self) -> None:
        if not self.pool.link.connected:
            return
        measured = await self._measure()
        if measured["counts"] is not None:
            levels = {
                f"{name}.{row['stage']}": row[name] for row in measured["stages"] for name in Level._fields
            }
            await self._traffic.raise_peaks(measured["at"], levels)

    async def _measure(self) -> Document:
        async with self._measuring:
            now, view = ids.now_ms(), self.view
            points, backlog = await self._history("5m", RECENT_POINTS), await self._backlog(now)
            rates = self._learn_from(points)
            levels, found = await self._measure_queues(points, rates, now)
            due = backlog.due if backlog else {}
            takers = {each for waiting in due for each in view.inboxes.get(waiting, ())}
            levels["ledger"] = Level(
                sum(each.tasks for each in due.values()),
                len(takers if due else view.providers),
                now - min((each.since for each in due.values()), default=now),
            )
            found += findings.about_tasks(due, view, now)
            found += findings.about_breakers(self.pool.health, view, now)
            found += findings.about_counts(backlog.counts) if backlog else [findings.MONGODB_DOWN]
            found += findings.about_pauses(view)
            self._last = {
                "at": now,
                "stages": [
                    {"stage": each, "rate": rates[each] if backlog and each != "control" else None}
                    | levels[each]._asdict()
                    for each in STAGES
                ],
                "counts": backlog.counts if backlog else None,
                "findings": findings.worst_first(found),
            }
            return self._last

    async def _measure_queues(
        self, points: list[Document], rates: dict[str, float], now: int
    ) -> tuple[dict[str, Level], list[Finding]]:
        depths = await shared_depths(self.pool.link)
        levels, found, longest = {}, [], {}
        # Listing queues is costly for RabbitMQ, and work queues are empty unless calls have come.
        had_calls = any("execute" in each.get("taken", ()) for each in points)
        if had_calls or "provider" in self._nonempty_since or any(each.messages for each in depths.values()):
            try:
                longest = await asyncio.wait_for(self._statistics.longest(), MANAGEMENT_SECONDS)
            except (httpx.HTTPError, TimeoutError):
                found.append(findings.MANAGEMENT_DOWN)
        for stage, depth in depths.items():
            queue = longest.get(SHARED[stage].queue)
            size = queue.get("message_bytes_ready", 0) / queue["messages_ready"] if queue else None
            waiting = calls_in(depth.messages, size, self._bytes_a_call.get(stage))
            levels[stage] = Level(waiting, depth.consumers, self._wait_ms(stage, waiting, rates[stage], now))
            found += findings.about_stage(stage, *levels[stage])
        work = {name: each["messages_ready"] for name, each in longest.items() if ".work:" in name}
        waiting = sum(work.values())
        wait_ms = self._wait_ms("provider", waiting, rates["provider"], now)
        levels["provider"] = Level(waiting, len(self.view.providers), wait_ms)
        return levels, found + self._about_work(work, now)

    async def _backlog(self, now: int) -> Backlog | None:
        with contextlib.suppress(PyMongoError):
            if self.pool.directory.reachable:
                return await read_backlog(self.pool.database, now, self.pool.settings.lease_ms)
        return None

    def _learn_from(self, points: list[Document]) -> dict[str, float]:
        """Notes how large each stage's calls are, and returns the calls a second."""
        calls: Counter[str] = Counter()
        sizes: Counter[str] = Counter()
        for point in points:
            calls.update(point.get("taken", {}))
            sizes.update(point.get("bytes", {}))
        self._bytes_a_call |= {stage: size / calls[stage] for stage, size in sizes.items() if calls[stage]}
        return {
            stage: sum(_rate(each, "taken", stage) for each in points[-RATE_POINTS:]) / RATE_POINTS
            for stage in STAGES
        }

    def _wait_ms(self, queue: str, waiting: int, rate: float, now: int) -> int:
        """Depth over rate, but no longer than the queue has been seen to hold anything."""
        if not waiting:
            self._nonempty_since.pop(queue, None)
            return 0
        held_ms = now - self._nonempty_since.setdefault(queue, now)
        return round(min(held_ms, 1000 * waiting / rate)) if rate else held_ms

    def _about_work(self, work: dict[str, int], now: int) -> list[Finding]:
        for emptied in [name for name in self._nonempty_since if ".work:" in name and name not in work]:
            del self._nonempty_since[emptied]
        # The management API's figures are one sample old, so a queue must show in more than two.
        return [
            findings.about_work_queue(name, waiting)
            for name, waiting in work.items()
            if self._wait_ms(name, waiting, 0, now) >= 2 * SAMPLE_MS
        ]


def _rate(point: Document, group: str, name: str) -> float:
    return round(float(point.get(group, {}).get(name, 0) / point["seconds"]), 2)


def _series(points: list[Document]) -> Document:
    """A level is None where nothing was measured."""
    latencies = [summary([each]) for each in points]
    return {
        "at": [each["at"] for each in points],
        "rate": {stage: [_rate(each, "taken", stage) for each in points] for stage in STAGES},
        **{
            name: {stage: [each.get(name, {}).get(stage) for each in points] for stage in STAGES}
            for name in Level._fields
        },
        "outcomes": {
            name: [_rate(each, "outcomes", name) for each in points] for name in ("ok", "refused", "failed")
        },
        "latency": {name: [each[name] for each in latencies] for name in ("p50_ms", "p95_ms")},
    }
