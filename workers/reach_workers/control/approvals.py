"""Calls that wait for a person."""

from reach_broker import access
from reach_broker.ledger import transitions
from reach_broker.ledger.record import Changes, Record
from reach_broker.ledger.store import NEWEST_FIRST
from reach_contracts import limits
from reach_contracts.answers import Refusal, TaskInfo
from reach_contracts.control import Decide, TaskQuery
from reach_contracts.status import Status
from reach_workers.control.methods import acting_on, method
from reach_workers.control.tasks import TaskService
from reach_workers.stage import Incoming


class Approvals(TaskService):
    @method("approval.list")
    async def list_waiting(self, incoming: Incoming, params: TaskQuery) -> list[TaskInfo]:
        """With the parameters exactly as they would run. A page ends early if they are large."""
        query = await self.query(params) | {"state": "awaiting_approval"}
        asked = self.matching(params.capability or "*")
        query["capability"] = {"$in": [each for each in asked if access.may_approve(incoming.identity, each)]}
        shown, room = [], limits.RESULT_BYTES
        for brief in await self.pool.ledger.find(query, sort=NEWEST_FIRST, limit=params.limit):
            if room > 0 and (record := await self.pool.ledger.read(brief.id)):
                room -= len(((record.params or "") + (record.context or "")).encode())
                shown.append(self._with_params(record))
        return shown

    def _with_params(self, record: Record) -> TaskInfo:
        info = record.info()
        info.params, info.context = record.read_params(), record.read_context()
        return info

    @method("approval.decide", audited=True)
    async def decide(self, incoming: Incoming, params: Decide) -> TaskInfo:
        identity = incoming.identity
        acting_on(incoming, f"{params.task_id} {params.decision}")
        denied = Refusal(Status.DENIED, f"'{identity.name}' has no `approve` grant for that task.")

        def decide(record: Record, now: int) -> Changes:
            if not access.may_approve(identity, record.capability or ""):
                raise denied
            return transitions.decide(record, identity.name, params.decision == "approve", params.reason, now)

        record = await self.pool.change(params.task_id, decide)
        if record is None:
            raise (
                Refusal(Status.NOT_FOUND, "There is no such task.") if identity.role == "operator" else denied
            )
        return record.info()
