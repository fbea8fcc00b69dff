"""Counts calls for the dashboard, and writes the sums every few seconds. Idle, it writes nothing."""

import asyncio
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from pydantic_core import to_json

from reach_broker.insight.latency import bin_of
from reach_broker.insight.queues import SHARED
from reach_broker.insight.traffic import FLUSH_MS, HOUR_MS, SAMPLE_MS, Traffic
from reach_contracts import ids
from reach_contracts.audit import AckEvent
from reach_contracts.status import STATUS_TABLE
from reach_workers.extensions import Extension

if TYPE_CHECKING:
    from reach_workers.pool import Pool

_OUTCOMES = {
    status.value: {None: "ok", "caller": "refused"}.get(row.fault, "failed")
    for status, row in STATUS_TABLE.items()
}


class Tally(Extension):
    # The control pool's ticks never cease, so counting them would keep an idle stack writing.
    pools = tuple(shared.pool for stage, shared in SHARED.items() if stage != "control")

    def __init__(self, pool: "Pool") -> None:
        super().__init__(pool)
        self._traffic = Traffic(pool.database)
        self._ended: Counter[tuple[int, str | None, str, int, bool, bool]] = Counter()
        self._acks: Counter[str] = Counter()
        pool.background.every(0, self._flush_on_the_beat)

    async def stored(self, events: list[AckEvent], repeats: set[int]) -> None:
        if not events:
            return
        self._ended.update(
            (
                record["at"] // SAMPLE_MS,
                record["capability"],
                record["status"],
                bin_of(record["elapsed_ms"]),
                "task_id" in record,
                "provider" in record,
            )
            for position, event in enumerate(events)
            if (record := event["audit"])["stage"] == "execute"
            and record["status_code"] != 202
            and position not in repeats
            and "replayed" not in record
            and "method" not in record  # A group's members are counted, not the group.
        )
        self._acks["taken.ack"] += len(events)
        self._acks["bytes.ack"] += len(to_json(events[0])) * len(events)

    async def stopped(self) -> None:
        if self.pool.directory.reachable:
            await self._flush()

    async def _flush_on_the_beat(self) -> None:
        """In step with the history's points, so that steady traffic draws a steady line."""
        await asyncio.sleep((FLUSH_MS - ids.now_ms() % FLUSH_MS) / 1000)
        await self._flush()

    async def _flush(self) -> None:
        points: defaultdict[int, Counter[str]] = defaultdict(Counter)
        capabilities: defaultdict[tuple[int, str], Counter[str]] = defaultdict(Counter)
        if taken := self._take_intake():
            points[(ids.now_ms() - FLUSH_MS // 2) // SAMPLE_MS] = taken
        ended, self._ended = self._ended, Counter()
        for (step, capability_id, status, duration, recorded, served), calls in ended.items():
            tallies = [points[step]]
            points[step]["taken.ledger"] += calls * recorded
            points[step]["taken.provider"] += calls * served
            if capability_id in self.pool.view.capabilities:
                tallies.append(capabilities[step * SAMPLE_MS // HOUR_MS, capability_id])
            for tally in tallies:
                tally["calls"] += calls
                tally[f"outcomes.{_OUTCOMES[status]}"] += calls
                if status == "ok":
                    tally[f"ms.{duration}"] += calls
        for step, counts in points.items():
            await self._traffic.add(step * SAMPLE_MS, counts)
        await self._traffic.add_to_capabilities(capabilities)

    def _take_intake(self) -> Counter[str]:
        taken, self._acks = self._acks, Counter()
        for stage, shared in SHARED.items():
            if calls := self.pool.calls_taken.pop(shared.queue, 0):
                taken[f"taken.{stage}"] = calls
                taken[f"bytes.{stage}"] = self.pool.bytes_taken.pop(shared.queue, 0)
        return taken
