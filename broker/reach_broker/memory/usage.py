"""Long-term memory: what happened to each capability's calls, by week and hour. It holds no values."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from pymongo import IndexModel, UpdateOne

from reach_broker.memory.settings import MemorySettings
from reach_broker.memory.week import week_and_hour
from reach_broker.mongo import EXPIRY_INDEX, Database, Document, expiry
from reach_contracts import ids
from reach_contracts.audit import AuditRecord

Fact = tuple[str, ...]
"""`("failed", status)`, `("rejected", parameter, rule)`, a repair's `how`, or one of these:"""
CALLS, MILLISECONDS, SLOW = ("calls",), ("ms",), ("slow",)
# The failures that another capability might not have had.
UNAVAILABLE = (
    "rate_limited",
    "timeout",
    "network_error",
    "circuit_open",
    "no_provider",
    "invalid_output",
    "tool_error",
    "outcome_unknown",
)


@dataclass(slots=True)
class Hour:
    facts: Counter[Fact] = field(default_factory=Counter)
    witnesses: set[str] = field(default_factory=set)
    """Identities that found it unavailable. Only two are stored: enough to tell one from several."""


Hours = dict[int, Hour]


def total(hours: Iterable[Hour]) -> Counter[Fact]:
    facts: Counter[Fact] = Counter()
    for hour in hours:
        facts.update(hour.facts)
    return facts


def of_kind(facts: Counter[Fact], *start: str) -> list[tuple[Fact, int]]:
    """The rest of each fact that starts so, with its count, the commonest first."""
    found = [(fact[len(start) :], count) for fact, count in facts.items() if fact[: len(start)] == start]
    return sorted(found, key=lambda pair: (-pair[1], pair[0]))


class UsageStore:
    """Counts gather in memory until `flush`. A worker that is killed loses its last second of them."""

    def __init__(self, database: Database, settings: MemorySettings) -> None:
        self._usage = database.hasty("usage")
        self._zone = settings.timezone
        self.keep_days = 7 * settings.keep_usage_weeks
        self._unwritten: defaultdict[tuple[str, str, int], Hour] = defaultdict(Hour)

    async def prepare(self) -> None:
        await self._usage.create_indexes([EXPIRY_INDEX, IndexModel("capability"), IndexModel("week")])

    def hour(self, path: str, at: int) -> Hour:
        return self._unwritten[(path, *week_and_hour(at, self._zone))]

    def count(self, path: str, record: AuditRecord) -> None:
        hour, status = self.hour(path, record["at"]), record["status"]
        facts = hour.facts
        facts[CALLS] += 1
        if status == "ok":
            facts[MILLISECONDS] += round(record["elapsed_ms"])
            facts[SLOW] += "slow" in record
            return
        facts["failed", status] += 1
        facts.update(("rejected", *each.rsplit(":", 1)) for each in set(record.get("rejected", ())))
        if status in UNAVAILABLE:
            hour.witnesses.add(record["caller"] or "")

    async def flush(self) -> dict[str, bool]:
        """Returns the capabilities written, each with whether anything but plain successes was."""
        taken, self._unwritten = self._unwritten, defaultdict(Hour)
        writes, eventful = [], dict.fromkeys((path for path, _, _ in taken), False)
        for (path, week, at), hour in taken.items():
            facts = +hour.facts
            eventful[path] |= bool(facts.keys() - {CALLS, MILLISECONDS})
            expires_at = expiry(ids.now_ms(), self.keep_days)
            update: Document = {
                "$inc": {f"facts.{at}.{_field(fact)}": count for fact, count in facts.items()},
                "$setOnInsert": {"capability": path, "week": week, "expires_at": expires_at},
            }
            if hour.witnesses:
                update["$min"] = {f"witnesses.{at}.first": min(hour.witnesses)}
                update["$max"] = {f"witnesses.{at}.last": max(hour.witnesses)}
            writes.append(UpdateOne({"_id": f"{week}:{path}"}, update, upsert=True))
        if writes:
            await self._usage.bulk_write(writes, ordered=False)
        return eventful

    async def hours(self, path: str) -> Hours:
        """All the weeks that are kept, laid over each other."""
        return _hours(await self._usage.find({"capability": path}).to_list())

    async def week(self, week: str) -> AsyncIterator[tuple[str, Hours]]:
        async for stored in self._usage.find({"week": week}):
            yield stored["capability"], _hours([stored])


def _field(fact: Fact) -> str:
    """MongoDB reads dots and dollars in a field's name."""
    return "|".join(quote(part, safe="").replace(".", "%2E") for part in fact)


def _hours(weeks: list[Document]) -> Hours:
    hours: defaultdict[int, Hour] = defaultdict(Hour)
    for week in weeks:
        for at, facts in week["facts"].items():
            hours[int(at)].facts.update({tuple(map(unquote, key.split("|"))): n for key, n in facts.items()})
        for at, names in week.get("witnesses", {}).items():
            hours[int(at)].witnesses.update(names.values())
    return dict(hours)
