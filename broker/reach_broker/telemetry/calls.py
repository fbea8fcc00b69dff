"""Counting audit records. It runs once for every call, so it is a few dictionary steps and no more."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from itertools import accumulate

from reach_broker.telemetry.metrics import Sample
from reach_contracts.audit import AuditRecord

BOUNDS_MS = (5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 30_000, 300_000)
_BOUND_LABELS = (*(str(bound / 1000) for bound in BOUNDS_MS), "+Inf")
ACCEPTED = 202
LAG_WINDOW_MS = 30_000
OTHER = "other"


class _Tally:
    __slots__ = ("buckets", "retries", "statuses", "total_ms")

    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.buckets = [0] * len(_BOUND_LABELS)
        self.total_ms = 0.0
        self.retries = 0


class CallCounts:
    def __init__(self, registered: Container[str], most_capabilities: int) -> None:
        self._registered = registered
        self._most = most_capabilities
        self._tallies = {OTHER: _Tally()}
        self._refusals: Counter[tuple[str, str]] = Counter()
        self._lag_ms = self._lag_at = 0

    def add(self, records: Iterable[AuditRecord], now: int) -> None:
        tallies, oldest = self._tallies, now
        for record in records:
            if record["at"] < oldest:
                oldest = record["at"]
            if record["stage"] != "execute":
                if record["status_code"] > ACCEPTED:
                    self._refusals[record["stage"], record["status"]] += 1
                continue
            capability = record["capability"] or OTHER
            tally = tallies.get(capability) or self._new_tally(capability)
            tally.statuses[record["status"]] += 1
            # A task is timed when it settles, and a replayed answer was timed the first time.
            if record["status_code"] != ACCEPTED and "replayed" not in record:
                tally.buckets[bisect_left(BOUNDS_MS, record["elapsed_ms"])] += 1
                tally.total_ms += record["elapsed_ms"]
                tally.retries += record.get("retry_count", 0)
        if now - oldest >= self._lag(now):
            self._lag_ms, self._lag_at = now - oldest, now

    def _new_tally(self, capability: str) -> _Tally:
        """A refused call may name anything, and must not be able to add series."""
        if capability not in self._registered or len(self._tallies) > self._most:
            return self._tallies[OTHER]
        return self._tallies.setdefault(capability, _Tally())

    def _lag(self, now: int) -> int:
        return self._lag_ms if now - self._lag_at < LAG_WINDOW_MS else 0

    def samples(self, now: int) -> Iterator[Sample]:
        yield Sample("reach_audit_lag_seconds", self._lag(now) / 1000)
        for labels, count in self._refusals.items():
            yield Sample("reach_refusals_total", count, labels)
        for capability, tally in self._tallies.items():
            for status, count in tally.statuses.items():
                yield Sample("reach_calls_total", count, (capability, status))
            for bound, count in zip(_BOUND_LABELS, accumulate(tally.buckets), strict=True):
                yield Sample("reach_call_seconds", count, (capability, bound), "_bucket")
            yield Sample("reach_call_seconds", sum(tally.buckets), (capability,), "_count")
            yield Sample("reach_call_seconds", tally.total_ms / 1000, (capability,), "_sum")
            yield Sample("reach_retries_total", tally.retries, (capability,))
