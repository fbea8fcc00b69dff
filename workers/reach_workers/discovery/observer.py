"""Pairs Discovers with the calls that follow. A query is stored only once it has become a lesson."""

import asyncio
from typing import TYPE_CHECKING

from pydantic_core import to_json

from agent_reach.background import Batcher
from agent_reach.link.amqp import Delivery
from reach_broker.memory.attribution import WINDOW_MS, Asked, Attribution, Called, Taught
from reach_broker.memory.settings import MemorySettings
from reach_contracts import ids
from reach_contracts.answers import Discovery
from reach_contracts.memory import LESSON_CHARS
from reach_contracts.wire import decode_frame
from reach_workers.discovery.routes import LESSONS, OBSERVATIONS
from reach_workers.following import announce
from reach_workers.long_term import Chronicle
from reach_workers.stage import Incoming

if TYPE_CHECKING:
    from reach_workers.discovery.pool import DiscoveryPool

# Discovers are reported in batches, so a call waits for word of the one that came before it.
REPORT_SECONDS = 0.1
HOLD_SECONDS = 0.4
IN_TRANSIT_SECONDS = 10
_QUEUE_BYTES = 32 * 1024 * 1024


class Observer:
    def __init__(self, pool: "DiscoveryPool", settings: MemorySettings) -> None:
        self._pool = pool
        self._keep_days = settings.keep_learned_days
        self._attribution = Attribution()
        self._chronicle = Chronicle(pool, settings)
        self._unreported: list[Asked] = []
        self._writes: Batcher[list[Taught], None] = Batcher(self._store)
        self._erased: set[str | None] = set()
        pool.on_event["forget"] = lambda event: self._forget(event["subject"])
        pool.intake(OBSERVATIONS, self._take, prefetch=256)
        pool.background.every(WINDOW_MS / 1000, self._expire)

    async def connected(self) -> None:
        arguments = {
            "x-queue-type": self._pool.settings.queue_type,
            "x-single-active-consumer": True,
            "x-message-ttl": WINDOW_MS,
            "x-max-length-bytes": _QUEUE_BYTES,
        }
        await self._pool.link.channel.queue_declare(OBSERVATIONS, durable=True, arguments=arguments)  # type: ignore[arg-type]

    def answered(self, incoming: Incoming, discovery: Discovery) -> None:
        origin, query = incoming.origin, incoming.request.query.strip()
        if not (
            discovery.candidates and len(query) <= LESSON_CHARS and self._pool.lessons.are_on(origin.caller)
        ):
            return
        if not self._unreported:
            asyncio.get_running_loop().call_later(REPORT_SECONDS, self._report)
        who = origin.caller, origin.user, origin.subject, origin.session_id, origin.trace_id
        offered = [ids.path_of(each.capability_id) for each in discovery.candidates]
        self._unreported.append(
            Asked(incoming.received_at, *who, query, offered, discovery.verdict == "clear")
        )

    def _report(self) -> None:
        asked, self._unreported = self._unreported, []
        self._pool.link.send("", OBSERVATIONS, to_json({"asked": asked}))

    def _take(self, delivery: Delivery) -> None:
        delivery.ack()
        for envelope in decode_frame(delivery.body):
            for asked in map(Asked._make, envelope.get("asked", ())):
                if self._erased.isdisjoint((asked.user, asked.subject)):
                    self._attribution.asked(asked)
            if calls := envelope.get("called"):
                self._pool.background.spawn(self._pair([Called(*call) for call in calls]))

    async def _pair(self, calls: list[Called]) -> None:
        await asyncio.sleep(HOLD_SECONDS)
        lessons = []
        for call in calls:
            taught, repairs = self._attribution.called(call)
            lessons += [each for each in taught if self._pool.lessons.are_on(each.learner)]
            for path, how in repairs:
                self._chronicle.usage.hour(path, call.at).facts[how] += 1
        if lessons:
            await self._writes.submit(lessons)

    async def _store(self, batches: list[list[Taught]]) -> list[None]:
        taught = (lesson for batch in batches for lesson in batch)
        if lessons := [each for each in taught if self._erased.isdisjoint((each.user, each.subject))]:
            await self._pool.lessons.store.add(lessons, self._keep_days)
            announce(self._pool, LESSONS, list({lesson.learner for lesson in lessons}))
        # Every worker reads each announced learner's lessons again, so the next batch gathers first.
        await asyncio.sleep(HOLD_SECONDS)
        return [None] * len(batches)

    def _forget(self, person: str) -> None:
        """An erased person's queries must not become lessons later, those on their way here included."""
        self._attribution.forget(person)
        self._erased.add(person)
        asyncio.get_running_loop().call_later(IN_TRANSIT_SECONDS, self._erased.discard, person)

    async def _expire(self) -> None:
        self._attribution.expire(ids.now_ms())
