"""Ack aggregation: one answer for a group, once enough of its members have ended."""

import asyncio
from functools import partial
from typing import TYPE_CHECKING

from agent_reach.background import Batcher
from reach_broker.ledger import groups, transitions
from reach_broker.ledger.record import Record, child_of
from reach_contracts import ids, limits
from reach_contracts.answers import Result
from reach_contracts.status import Status

if TYPE_CHECKING:
    from reach_workers.ack.pool import AckPool

MEMBERS_A_READ = 50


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
        settled = await pool.ledger.statuses(groups.task_ids(group))
        status = groups.conclusion(group, settled, ids.now_ms())
        if status is None:
            if group.ready_at != group.deadline:
                await pool.ledger.apply(group_id, groups.keep_waiting, known=group)
            return
        await self._end_rest(group, status)
        result = groups.combined(group, status, await self._members(group))
        await pool.change(group_id, partial(groups.settle, result=result))

    async def _end_rest(self, group: Record, status: Status) -> None:
        """A side effect that is under way is left to finish, unless the caller cancelled the group."""
        pool = self._pool
        cancel = partial(transitions.cancel, spare_effects=status is not Status.CANCELLED)
        rest = await pool.ledger.find({"parent": child_of(group.id, group.caller), "settled_at": None})
        end = transitions.expire if status is Status.TIMEOUT else cancel
        await asyncio.gather(*(pool.change(member.id, end, with_values=False) for member in rest))

    async def _members(self, group: Record) -> dict[str, Result]:
        results: dict[str, Result] = {}
        room = limits.RESULT_BYTES
        task_ids = groups.task_ids(group)
        for start in range(0, len(task_ids), MEMBERS_A_READ):
            some = {"_id": {"$in": task_ids[start : start + MEMBERS_A_READ]}}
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
