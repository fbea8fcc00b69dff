"""Reading long-term memory: a capability's week, its hints, and the digest."""

from collections import Counter
from typing import Any

from reach_broker.memory import digests
from reach_broker.memory.digests import DigestStore
from reach_broker.memory.outlook import repair_text, repairs_in
from reach_broker.memory.settings import MemorySettings
from reach_broker.memory.usage import CALLS, MILLISECONDS, SLOW, Hour, UsageStore, of_kind
from reach_broker.memory.week import last_week, week_and_hour
from reach_broker.mongo import Document
from reach_contracts import ids
from reach_contracts.answers import Refusal, Result
from reach_contracts.control import Nothing
from reach_contracts.memory import DIGEST_WAIT_MS, DigestQuery, DigestWait, WeeklyDigest
from reach_contracts.operations import CapabilityRef
from reach_contracts.status import Status
from reach_workers.control.methods import ANSWERED_LATER, Service, method
from reach_workers.following import Keys, announce, follow
from reach_workers.long_term import OUTLOOKS, may_see
from reach_workers.stage import Incoming

DIGESTS = "digests"
LOOK_SECONDS = 10
# The last second's counts, and a backlog of ack events, are still being written when a week ends.
SETTLE_MS = 300_000
MOST_WAITS_BY_ONE = 1_000


class Digests(Service):
    async def prepare(self) -> None:
        pool = self.pool
        settings = MemorySettings.load(pool.settings.home)
        self._zone = settings.timezone
        self._usage = UsageStore(pool.database, settings)
        self._store = DigestStore(pool.database, self._usage)
        self._waiting: dict[Incoming, int] = {}
        await self._store.prepare()
        self._closed_week = ""
        pool.background.every(LOOK_SECONDS, self._publish_last_week)
        follow(pool, DIGESTS, self._answer_waiting)

    async def _publish_last_week(self) -> None:
        week = last_week(ids.now_ms() - SETTLE_MS, self._zone)
        if week == self._closed_week or not self.pool.link.connected:
            return
        if not await self._store.latest(_id=week):
            digest = await self._store.draft(week, partial=False)
            if digest["calls"] and await self._store.add(digest):
                announce(self.pool, DIGESTS, None)
        self._closed_week = week

    async def _so_far(self) -> Document:
        return await self._store.draft(week_and_hour(ids.now_ms(), self._zone)[0], partial=True)

    @method("digest.get")
    async def get(self, incoming: Incoming, params: DigestQuery) -> WeeklyDigest:
        if params.week in (None, "current"):
            stored = (params.week is None and await self._store.latest()) or await self._so_far()
        elif found := await self._store.latest(week=params.week):
            stored = found
        else:
            raise Refusal(Status.NOT_FOUND, f"There is no digest for {params.week}.")
        return self._shown(incoming, stored)

    @method("digest.publish", operator_only=True, audited=True)
    async def publish(self, incoming: Incoming, params: Nothing) -> WeeklyDigest:
        """The week so far, without waiting for its end."""
        digest = await self._so_far()
        await self._store.add(digest)
        announce(self.pool, DIGESTS, None)
        return self._shown(incoming, digest)

    @method("digest.wait")
    async def wait(self, incoming: Incoming, params: DigestWait) -> object:
        """Answered when there is a later digest. A subscriber asks again after a minute without one."""
        self._drop_departed()
        if sum(each.origin.caller == incoming.origin.caller for each in self._waiting) >= MOST_WAITS_BY_ONE:
            raise Refusal(Status.OVERLOADED, f"An identity may have {MOST_WAITS_BY_ONE:,} subscribers.")
        self._waiting[incoming] = params.after
        await self._answer(incoming)
        return ANSWERED_LATER

    def _drop_departed(self) -> None:
        oldest = ids.now_ms() - DIGEST_WAIT_MS
        self._waiting = {each: after for each, after in self._waiting.items() if each.received_at > oldest}

    async def _answer_waiting(self, _: Keys) -> None:
        self._drop_departed()
        for incoming in list(self._waiting):
            await self._answer(incoming)

    async def _answer(self, incoming: Incoming) -> None:
        digest = incoming in self._waiting and await self._store.next_after(self._waiting[incoming])
        if digest and self._waiting.pop(incoming, None) is not None and incoming.reply_to:
            self.pool.send(
                incoming.reply_to, Result(id=incoming.request.id, data=self._shown(incoming, digest))
            )

    def _shown(self, incoming: Incoming, stored: Document) -> WeeklyDigest:
        identity, scopes = self.view.identities.get(incoming.origin.caller), incoming.origin.scopes
        return digests.shown(
            stored, lambda path: bool(identity and may_see(self.view, identity, path, scopes))
        )

    @method("hint.list", operator_only=True)
    async def list_hints(self, incoming: Incoming, params: Nothing) -> list[dict[str, Any]]:
        return await self._hints({"hints.0": {"$exists": True}})

    @method("usage.get", operator_only=True)
    async def usage(self, incoming: Incoming, params: CapabilityRef) -> dict[str, Any]:
        path = ids.path_of(params.capability)
        if path not in self.view.versions:
            raise Refusal(Status.NOT_FOUND, f"There is no capability {path}.")
        hours = sorted((await self._usage.hours(path)).items())
        hints = [hint for each in await self._hints({"_id": path}) for hint in each["hints"]]
        return {"capability": path, "hints": hints, "hours": [_row(at, hour) for at, hour in hours]}

    async def _hints(self, wanted: Document) -> list[dict[str, Any]]:
        found = self.pool.database[OUTLOOKS].find(wanted).sort("_id").limit(1_000)
        return [
            {"capability": each["_id"], "hints": [h["text"] for h in each["hints"]]} async for each in found
        ]


def _row(at: int, hour: Hour) -> dict[str, Any]:
    facts = hour.facts
    failures = {status: count for (status,), count in of_kind(facts, "failed")}
    successes = facts[CALLS] - sum(failures.values())
    repairs: Counter[str] = Counter()
    for _, how, count in repairs_in(facts):
        repairs[repair_text(how)] += count
    return {
        "hour": at,
        "calls": facts[CALLS],
        "mean_ms": round(facts[MILLISECONDS] / successes, 1) if successes else None,
        "slow": facts[SLOW],
        "failures": failures,
        "repairs": dict(repairs),
    }
