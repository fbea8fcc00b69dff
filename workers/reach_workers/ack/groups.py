"""Ack aggregation: one answer for a group, once enough of its members have ended."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from agent_reach.background import Batcher
from reach_broker.ledger import groups, transitions
from reach_broker.ledger.record import Changes, Record, child_of
from reach_broker.mongo import Document
from reach_contracts import ids, limits
from reach_contracts.answers import Result
from reach_contracts.status import Status

if TYPE_CHECKING:
    from reach_workers.ack.pool import AckPool

MEMBERS_A_READ = 50


def _members_of(group: Record, task_ids: list[str]) -> Document:
    """In a group that was never completed, a listed id may be another call's with the same key."""
    return {"_id": {"$in": task_ids}, "groups": group.id}


class Groups:
    def __init__(self, pool: "AckPool") -> None:
        self._pool = pool
        # Members that settle together share one look at their group.
        self._reviews: Batcher[str, None] = Batcher(self._review_all, most=5_000, writers=2)

    async def review(self, group_id: str) -> None:
        await self._reviews.submit(group_id)

    async def _review_all(self, group_ids: list[str]) -> list[None]:
        await asyncio.gather(*map(self._review, set(group_ids)))
        return [None] * len(group_ids)

    async def _review(self, group_id: str) -> None:
        pool = self._pool
        group = await pool.ledger.read(group_id)
        if group is None or group.state != "gathering":
            return
        status = await self._conclusion(group)
        if status is None:
            await pool.ledger.apply(
                group_id, partial(groups.keep_waiting, reviewed=group.revision), known=group
            )
            return
        await self._end_rest(group, status)
        result = groups.combined(group, status, await self._members(group))
        await pool.change(group_id, partial(groups.settle, result=result))

    async def _conclusion(self, group: Record) -> Status | None:
        ledger, members, now = self._pool.ledger, _members_of(group, groups.task_ids(group)), ids.now_ms()
        if groups.is_forming(group, now):
            return None
        if groups.needs_every_member(group, now) and await ledger.find(
            members | {"settled_at": None}, limit=1
        ):
            return None
        return groups.conclusion(group, await ledger.statuses(members), now)

    async def _end_rest(self, group: Record, status: Status) -> None:
        """A side effect that is under way is left to finish, unless the caller cancelled the group."""
        pool = self._pool

        def end(member: Record, now: int) -> Changes:
            expired = transitions.expire(member, now) if status is Status.TIMEOUT else {}
            return expired or transitions.cancel(member, now, spare_effects=status is not Status.CANCELLED)

        rest = await pool.ledger.find({"parent": child_of(group.id, group.caller), "settled_at": None})
        await asyncio.gather(*(pool.change(member.id, end, with_values=False) for member in rest))

    async def _members(self, group: Record) -> dict[str, Result]:
        results: dict[str, Result] = {}
        room = limits.RESULT_BYTES
        task_ids = groups.task_ids(group)
        for start in range(0, len(task_ids), MEMBERS_A_READ):
            some = _members_of(group, task_ids[start : start + MEMBERS_A_READ])
            for member in await self._pool.ledger.find(some, {"params": 0, "context": 0}):
                results[member.id] = result = member.answer()
                size = len((member.result or "").encode()) * task_ids.count(member.id)
                if size > room:
                    result.data, result.warnings = (
                        None,
                        ["The data does not fit here. Read it from its task."],
                    )
                else:
                    room -= size
        return results
