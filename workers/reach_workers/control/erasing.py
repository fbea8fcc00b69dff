"""Erasing one person's data. It can be run again at any point, and goes on from where it stopped."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from reach_broker.erasure import Erasure
from reach_broker.ledger import transitions
from reach_contracts import ids, routes
from reach_contracts.answers import Refusal, Result
from reach_contracts.requests import Key
from reach_contracts.status import Status
from reach_contracts.wire import StrictModel
from reach_workers.control.methods import Service, acting_on, method
from reach_workers.discovery.erasing import erase_subject
from reach_workers.following import listening
from reach_workers.stage import Incoming

WAIT_SECONDS = 20
TASKS_A_STEP = 200
MOST_ROUNDS = 10
STRAGGLER_SECONDS = 0.5


class Person(StrictModel):
    subject: Key


class Erasing(Service):
    @method("subject.erase", operator_only=True, audited=True)
    async def erase(self, incoming: Incoming, params: Person) -> dict[str, Any]:
        erasure = Erasure(self.pool.database, params.subject)
        acting_on(incoming, erasure.pseudonym)
        blanked, running = await self._end_work(incoming, erasure, params.subject)
        erased = Counter(
            tasks=blanked,
            audit=await erasure.pseudonymise_audit(),
            dead_letters=await erasure.delete_dead_letters(),
        )
        # Memory is written just after the audit, so look until nothing new turns up.
        for _ in range(10):
            await asyncio.sleep(STRAGGLER_SECONDS)
            deleted = Counter(await erase_subject(self.pool, params.subject))
            deleted += Counter(await erasure.delete_documents())
            if not deleted:
                break
            erased.update(deleted)
        return {"pseudonym": erasure.pseudonym, "erased": erased, "still_running": running}

    async def _end_work(self, incoming: Incoming, erasure: Erasure, person: str) -> tuple[int, list[str]]:
        """Returns how many tasks were blanked, and the calls that would not end.

        Work that is being stopped can still make nested calls, so this looks until it finds nothing.
        """
        blanked, running = 0, list[str]()
        for rounds_left in reversed(range(MOST_ROUNDS)):
            fast_calls = await self._end_fast_calls(person)
            found = sorted(set(await erasure.task_ids()).difference(running))
            steps = [found[start : start + TASKS_A_STEP] for start in range(0, len(found), TASKS_A_STEP)]
            if not (found or fast_calls):
                break
            await self._end_tasks(steps)
            await self._await_ack_pool(incoming, erasure.pseudonym)
            left = [task_id for step in steps for task_id in await self._blank_tasks(step, erasure)]
            blanked += len(found) - len(left)
            running += left if rounds_left else found + fast_calls
            await asyncio.sleep(STRAGGLER_SECONDS)
        await self._await_ack_pool(incoming, erasure.pseudonym)
        return blanked, running

    async def _end_fast_calls(self, person: str) -> list[str]:
        """Returns their ids, once their audit records are in the ack pool's queue."""
        workers, ended = await self.pool.link.count_consumers(routes.EXECUTE), []
        with listening(self.pool) as (ticket, replies), contextlib.suppress(TimeoutError):
            self.pool.broadcast("forget", subject=person, ticket=ticket)
            async with asyncio.timeout(WAIT_SECONDS):
                while workers:
                    reply = await replies.get()
                    ended += reply["ended"]
                    workers -= reply["ready"]  # One that drains was not counted.
        if workers:
            message = "An execution worker does not answer, and may hold this person's calls. Try later."
            raise Refusal(Status.OVERLOADED, message)
        return ended

    async def _end_tasks(self, steps: list[list[str]]) -> None:
        pool = self.pool
        for step in steps:
            await asyncio.gather(*(pool.change(each, transitions.cancel, with_values=False) for each in step))

        async def have_ended() -> bool:
            unfinished = ({"_id": {"$in": step}, "check_at": {"$exists": True}} for step in steps)
            return not any([await pool.ledger.count(query) for query in unfinished])

        await _comes_true(have_ended)

    async def _await_ack_pool(self, incoming: Incoming, pseudonym: str) -> None:
        """Once this record is stored, so are those of the calls that ended before it."""
        event = self.pool.auditor.event("control", incoming.origin, Result(), ids.now_ms())
        event["audit"] |= {"method": "subject.erase.begin", "target": pseudonym}
        await self.pool.audit(event)

        async def is_stored() -> bool:
            return bool(await self.pool.database["audit"].find_one({"_id": event["audit"]["id"]}))

        if not await _comes_true(is_stored):
            message = "The ack pool is down or behind, and its queue may hold this person's data. Try later."
            raise Refusal(Status.OVERLOADED, message)

    async def _blank_tasks(self, task_ids: list[str], erasure: Erasure) -> list[str]:
        """Returns those that have not ended."""
        apply = self.pool.ledger.apply
        records = await asyncio.gather(*(apply(each, erasure.blank) for each in task_ids))
        return [record.id for record in records if record and not record.erased]


async def _comes_true(check: Callable[[], Awaitable[bool]]) -> bool:
    for _ in range(WAIT_SECONDS * 10):
        if await check():
            return True
        await asyncio.sleep(0.1)
    return False
