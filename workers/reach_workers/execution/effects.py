"""Which calls have a side effect below them in their chain. Those must never end with `retry_later`."""

import contextlib

from pymongo.errors import PyMongoError

from reach_broker.admission import Admitted
from reach_broker.ledger import transitions
from reach_workers.dispatch import LedgerPool
from reach_workers.execution.mailbox import PostOffice
from reach_workers.pool import Event
from reach_workers.stage import Incoming


class Effects:
    def __init__(self, pool: LedgerPool, post: PostOffice) -> None:
        self._pool = pool
        self._post = post
        pool.on_event["effect"] = self._hear

    async def before_recording(self, incoming: Incoming, admitted: Admitted) -> None:
        """A task counts too: it goes on without its parent, and nobody passes its own effects up."""
        if (
            incoming.request.mode == "task"
            or admitted.needs_approval
            or not admitted.capability.spec.idempotent
        ):
            await self._tell_parent(incoming)

    async def _tell_parent(self, incoming: Incoming) -> None:
        """The parent may have a record, or another worker may be awaiting it, or both."""
        pool, parent, provider = self._pool, incoming.request.parent, incoming.origin.caller
        if not (parent and incoming.origin.chain):
            return
        pool.broadcast("effect", key=parent, provider=provider)
        if pool.directory.reachable:
            with contextlib.suppress(PyMongoError):
                await pool.ledger.apply(
                    parent, lambda record, _: transitions.note_effect(record, provider), with_values=False
                )

    def _hear(self, event: Event) -> None:
        for mailbox in self._post.awaiting(event["key"]):
            incoming, capability = mailbox.incoming, mailbox.capability
            if capability and capability.owner == event["provider"] and not incoming.has_effects:
                incoming.has_effects = True
                self._pool.background.spawn(self._tell_parent(incoming))
