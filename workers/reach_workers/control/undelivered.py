"""Calls whose answers have not reached a client that sends broken calls again, with no key."""

from pydantic import Field
from pymongo import IndexModel, ReturnDocument

from reach_broker.mongo import EXPIRY_INDEX, Collection, expiry
from reach_contracts import ids
from reach_contracts.control import TaskRef
from reach_contracts.requests import Key
from reach_contracts.wire import StrictModel
from reach_workers.control.methods import Service, method
from reach_workers.stage import Incoming

KEPT_MS = 10 * 60_000


class Expect(StrictModel):
    call: str = Field(pattern=r"^[0-9a-f]{32}$")
    """A digest of the capability and its parameters."""
    key: Key
    """The key to use if this is no repeat."""


class Undelivered(Service):
    @property
    def _notes(self) -> Collection:
        return self.pool.database["undelivered"]

    async def prepare(self) -> None:
        await self._notes.create_indexes([EXPIRY_INDEX, IndexModel("task_id")])

    @method("delivery.expect")
    async def expect(self, incoming: Incoming, params: Expect) -> str:
        """The idempotency key for a call: that of the same call, if its answer is still undelivered."""
        origin = incoming.origin
        whose = (origin.caller, origin.user, origin.subject, origin.session_id)
        same = ids.digest(params.call, *(part or "" for part in whose))
        fresh = {
            "key": params.key,
            "task_id": ids.task_id_for(origin.caller, "", params.key),
            "caller": origin.caller,
            "user": origin.user,
            "subject": origin.subject,
            "expires_at": expiry(ids.now_ms() + KEPT_MS),
        }
        note = await self._notes.find_one_and_update(
            {"_id": self.pool.auditor.hash("undelivered", same.encode())},
            {"$setOnInsert": fresh},
            upsert=True,
            return_document=ReturnDocument.AFTER,
        )
        return str(note["key"])

    @method("delivery.done")
    async def done(self, incoming: Incoming, params: TaskRef) -> bool:
        """From now on the same call is a new one. False if nothing was noted."""
        removed = await self._notes.delete_one({"task_id": params.task_id, "caller": incoming.origin.caller})
        return removed.deleted_count > 0
