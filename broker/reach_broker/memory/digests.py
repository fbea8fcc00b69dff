"""The weekly digest of the commonest failures."""

from collections.abc import Callable

from reach_broker.memory.outlook import busiest_part, repair_text, repairs_in
from reach_broker.memory.usage import CALLS, UsageStore, of_kind, total
from reach_broker.mongo import EXPIRY_INDEX, Database, Document, expiry, insert_new
from reach_contracts import ids
from reach_contracts.memory import CommonFailure, WeeklyDigest

# Each reader sees only its own share of what is stored.
STORED_FAILURES = 2_000
SHOWN_FAILURES = 20
KEEP_DAYS = 366


def shown(stored: Document, may_see: Callable[[str], bool]) -> WeeklyDigest:
    failures = []
    for each in (each for each in stored["failures"] if may_see(each["capability"])):
        hows = [how for how in each["repairs"] if how[0] != "replaced" or may_see(how[2])]
        failures.append(CommonFailure(**each, repair=repair_text(hows[0]) if hows else None))
        if len(failures) == SHOWN_FAILURES:
            break
    return WeeklyDigest(week=stored["week"], at=stored["at"], partial=stored["partial"], failures=failures)


class DigestStore:
    def __init__(self, database: Database, usage: UsageStore) -> None:
        self._digests = database["digests"]
        self._usage = usage

    async def prepare(self) -> None:
        await self._digests.create_indexes([EXPIRY_INDEX])

    async def draft(self, week: str, *, partial: bool) -> Document:
        failures, calls = [], 0
        async for path, hours in self._usage.week(week):
            facts = total(hours.values())
            calls += facts[CALLS]
            failures += [
                {
                    "capability": path,
                    "status": status,
                    "count": count,
                    "calls": facts[CALLS],
                    "when": busiest_part(hours, ("failed", status))[0],
                    "repairs": [how for after, how, _ in repairs_in(facts) if after == status][:3],
                }
                for (status,), count in of_kind(facts, "failed")
            ]
        failures.sort(key=lambda each: (-each["count"], each["capability"]))  # type: ignore[operator]
        digest = {"week": week, "at": ids.now_ms(), "partial": partial, "calls": calls}
        return digest | {"failures": failures[:STORED_FAILURES]}

    async def add(self, digest: Document) -> bool:
        """False if another worker stored that week's first."""
        key = f"{digest['week']}:{digest['at']}" if digest["partial"] else digest["week"]
        stored = digest | {"_id": key, "expires_at": expiry(digest["at"], KEEP_DAYS)}
        return not await insert_new(self._digests, [stored])

    async def latest(self, **wanted: object) -> Document | None:
        return await self._digests.find_one(wanted, sort=[("at", -1)])

    async def next_after(self, at: int) -> Document | None:
        return await self._digests.find_one({"at": {"$gt": at}}, sort=[("at", 1)])
