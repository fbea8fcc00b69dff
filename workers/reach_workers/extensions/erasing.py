"""The execution pool's share of `reach erase`: a fast call has no record by which to find and cancel it."""

import asyncio
from typing import TYPE_CHECKING, cast

from reach_contracts.audit import AckEvent
from reach_workers.extensions import Extension

if TYPE_CHECKING:
    from reach_workers.execution.pool import ExecutionPool
    from reach_workers.pool import Event, Pool


class EndFastCalls(Extension):
    pools = ("execution",)

    def __init__(self, pool: "Pool") -> None:
        super().__init__(pool)
        pool.on_event["forget"] = self._heard

    def _heard(self, event: "Event") -> None:
        # Without a ticket nobody waits, and the cancelled calls' own records would be left behind.
        if ticket := event.get("ticket"):
            self.pool.background.spawn(self._end(event["subject"], ticket))

    async def _end(self, person: str, ticket: str) -> None:
        pool = cast("ExecutionPool", self.pool)
        keys = {
            each.key
            for each in pool.post.fast_calls()
            if person in (each.incoming.origin.subject, each.incoming.origin.user)
        }
        for key in keys:
            pool.post.cancel(key, None)
        while any(each.key in keys for each in pool.post.fast_calls()):
            await asyncio.sleep(0.01)
        # An empty event is confirmed behind those of the calls that have ended.
        await pool.audit(cast(AckEvent, {}))
        pool.broadcast(ticket, ended=sorted(keys), ready=pool.ready)
