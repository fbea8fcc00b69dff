"""Counts over time, in MongoDB. They are derived and expire by themselves, so a crash may lose a moment.

Workers only ever add to a count or raise a peak, so any number of them can write at once.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from pymongo import IndexModel, UpdateOne

from reach_broker.insight.latency import percentile
from reach_broker.mongo import EXPIRY_INDEX, Database, Document, expiry

Period = Literal["5m", "1h", "24h"]
SAMPLE_MS = 5_000
FLUSH_MS = SAMPLE_MS // 2
HOUR_MS = 3_600_000
BUSIEST = 1_000


class Resolution(NamedTuple):
    step_ms: int
    points: int


RESOLUTIONS: dict[Period, Resolution] = {
    "5m": Resolution(SAMPLE_MS, 60),
    "1h": Resolution(60_000, 60),
    "24h": Resolution(900_000, 96),
}


def window_start(now: int) -> int:
    """A capability's figures cover this clock hour and the one before."""
    return (now // HOUR_MS - 1) * HOUR_MS


def _point_id(period: Period, at: int) -> str:
    return f"{period}:{at - at % RESOLUTIONS[period].step_ms:014d}"


class Traffic:
    def __init__(self, database: Database) -> None:
        self._points = database.hasty("traffic")
        self._capabilities = database.hasty("capability_traffic")

    async def prepare(self) -> None:
        await self._points.create_indexes([EXPIRY_INDEX])
        await self._capabilities.create_indexes([EXPIRY_INDEX, IndexModel([("hour", 1), ("calls", -1)])])

    async def add(self, at: int, counts: Mapping[str, float]) -> None:
        await self._update_points(at, {"$inc": dict(counts)})

    async def raise_peaks(self, at: int, levels: Mapping[str, float]) -> None:
        await self._update_points(at, {"$max": dict(levels)})

    async def _update_points(self, at: int, update: Document) -> None:
        updates = [
            UpdateOne(
                {"_id": _point_id(period, at)},
                update | {"$setOnInsert": {"expires_at": expiry(at + step_ms * (points + 2))}},
                upsert=True,
            )
            for period, (step_ms, points) in RESOLUTIONS.items()
        ]
        await self._points.bulk_write(updates, ordered=False)

    async def history(self, period: Period, now: int, newest: int | None = None) -> list[Document]:
        """Oldest first, with no gaps. Each point has its start `at`, and the `seconds` that it covers."""
        step_ms, points = RESOLUTIONS[period]
        counted_until = now - FLUSH_MS
        # A point that has barely begun would show as a dip.
        last = (counted_until - SAMPLE_MS) // step_ms * step_ms
        starts = range(last - (points - 1) * step_ms, last + 1, step_ms)[-(newest or points) :]
        between = {"$gte": _point_id(period, starts[0]), "$lte": _point_id(period, last)}
        found = {each["_id"]: each for each in await self._points.find({"_id": between}).to_list()}
        return [
            found.get(_point_id(period, at), {}) | {"at": at, "seconds": min(step_ms, now - at) / 1000}
            for at in starts
        ]

    async def add_to_capabilities(self, counts: Mapping[tuple[int, str], Mapping[str, int]]) -> None:
        """`counts` is by hour since 1970 and capability id."""
        updates = [
            UpdateOne(
                {"_id": f"{hour}:{capability_id}"},
                {"$inc": dict(added), "$set": {"hour": hour, "expires_at": expiry((hour + 3) * HOUR_MS)}},
                upsert=True,
            )
            for (hour, capability_id), added in counts.items()
        ]
        if updates:
            await self._capabilities.bulk_write(updates, ordered=False)

    async def busiest(self, now: int) -> Counter[str]:
        calls: Counter[str] = Counter()
        for hour in _hours(now):
            found = self._capabilities.find({"hour": hour}, {"calls": 1}, batch_size=BUSIEST)
            for each in await found.sort("calls", -1).limit(BUSIEST).to_list():
                calls[each["_id"].partition(":")[2]] += each["calls"]
        return calls

    async def figures(self, capability_ids: Iterable[str], now: int) -> dict[str, Document]:
        """Of those capabilities that were called."""
        wanted = [f"{hour}:{each}" for each in capability_ids for hour in _hours(now)]
        hours = defaultdict(list)
        for each in await self._capabilities.find({"_id": {"$in": wanted}}).to_list():
            hours[each["_id"].partition(":")[2]].append(each)
        return {capability_id: summary(found) for capability_id, found in hours.items()}


def _hours(now: int) -> range:
    return range(window_start(now) // HOUR_MS, now // HOUR_MS + 1)


def summary(tallies: Iterable[Document]) -> Document:
    """A caller's own mistake is `refused`, and does not count against the success rate."""
    outcomes: Counter[str] = Counter()
    durations: Counter[str] = Counter()
    for tally in tallies:
        outcomes.update(tally.get("outcomes", {}))
        durations.update(tally.get("ms", {}))
    ran = outcomes["ok"] + outcomes["failed"]
    return {
        "calls": outcomes.total(),
        **{name: outcomes[name] for name in ("ok", "failed", "refused")},
        "success_rate": outcomes["ok"] / ran if ran else None,
        "p50_ms": percentile(durations, 0.5),
        "p95_ms": percentile(durations, 0.95),
    }
