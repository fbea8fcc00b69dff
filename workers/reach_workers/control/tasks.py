"""Reading, awaiting and changing tasks. An identity reaches only its own; an operator, all."""

import asyncio
from functools import partial

from reach_broker.ledger import transitions
from reach_broker.ledger.record import Changes, Record
from reach_broker.ledger.store import NEWEST_FIRST, OPEN, Transition
from reach_broker.mongo import Document
from reach_contracts.answers import Refusal, Result, TaskInfo
from reach_contracts.control import ConfirmRetry, TaskFilter, TaskQuery, TaskRef
from reach_contracts.masking import masked
from reach_contracts.operations import Resolve
from reach_contracts.status import Status
from reach_workers.control.methods import ANSWERED_LATER, Service, acting_on, method
from reach_workers.stage import Incoming


def _no_such_task() -> Refusal:
    """Another identity's task gets the same answer."""
    return Refusal(
        Status.NOT_FOUND, "There is no such task. It was never accepted, or its record has expired."
    )


class TaskService(Service):
    async def query(self, wanted: TaskFilter) -> Document:
        query = wanted.model_dump(include={"caller", "state", "status"}, exclude_none=True, mode="json")
        if wanted.capability not in (None, "*"):
            query["capability"] = {"$in": self.matching(wanted.capability or "")}
        if wanted.dead_letter is not None:
            query["dead_letter"] = wanted.dead_letter or None
        if wanted.state not in (None, "settled"):
            query |= OPEN
        if wanted.group_id:
            group = await self.pool.ledger.read(wanted.group_id)
            query["_id"] = {"$in": (group and group.members) or []}
        if isinstance(wanted, TaskQuery) and wanted.after:
            last = await self.pool.ledger.read(wanted.after)
            at = last.created_at if last else 0
            query["$or"] = [{"created_at": {"$lt": at}}, {"created_at": at, "_id": {"$lt": wanted.after}}]
        return query


class Tasks(TaskService):
    async def _change(self, incoming: Incoming, task_id: str, transition: Transition | None = None) -> Record:
        identity = incoming.identity
        acting_on(incoming, task_id)
        changed = False

        def guarded(record: Record, now: int) -> Changes:
            nonlocal changed
            if record.caller != identity.name and identity.role != "operator":
                raise _no_such_task()
            changes = transition(record, now) if transition else {}
            changed = changed or bool(changes.keys() - {"waiters", "writer"})
            return changes or transitions.show(record)

        record = await self.pool.ledger.apply(task_id, guarded)
        if record is None:
            raise _no_such_task()
        if changed:
            self.pool.follow_up(record)
        return record

    def _info(self, incoming: Incoming, record: Record) -> TaskInfo:
        info = record.info()
        info.result = record.answer() if record.state == "settled" else None
        if record.caller != incoming.identity.name:
            info.params = masked(record.read_params(), self._sensitive(record.capability))
            for result in [info.result, *(info.result.members or ())] if info.result else ():
                result.data = masked(
                    result.data, self._sensitive((result.route or [result.capability_id])[-1])
                )
        return info

    def _sensitive(self, capability_id: str | None) -> frozenset[str]:
        capability = self.view.capabilities.get(capability_id or "")
        return capability.sensitive if capability else frozenset()

    @method("task.get")
    async def get(self, incoming: Incoming, params: TaskRef) -> TaskInfo:
        return self._info(incoming, await self._change(incoming, params.task_id))

    @method("task.wait")
    async def wait(self, incoming: Incoming, params: TaskRef) -> object:
        """Answered with the task's own result: at once, or by the ack pool when the task settles."""

        def enlist(record: Record, _now: int) -> Changes:
            if record.caller != incoming.identity.name:
                raise _no_such_task()
            return (
                transitions.wait(record, [incoming.reply_to, incoming.request.id])
                if incoming.reply_to
                else {}
            )

        record = await self._change(incoming, params.task_id, enlist)
        return record.answer() if record.state == "settled" else ANSWERED_LATER

    @method("task.list")
    async def list_tasks(self, incoming: Incoming, params: TaskQuery) -> list[TaskInfo]:
        query = await self._own(incoming, params)
        records = await self.pool.ledger.find(query, sort=NEWEST_FIRST, limit=params.limit)
        return [record.info() for record in records]

    async def _own(self, incoming: Incoming, wanted: TaskFilter) -> Document:
        query, identity = await self.query(wanted), incoming.identity
        if identity.role != "operator" and query.setdefault("caller", identity.name) != identity.name:
            raise Refusal(Status.DENIED, "An identity can reach only its own tasks.")
        return query

    @method("task.cancel", audited=True)
    async def cancel(self, incoming: Incoming, params: TaskRef) -> TaskInfo:
        return self._info(incoming, await self._change(incoming, params.task_id, transitions.cancel))

    @method("call.cancel")
    async def cancel_call(self, incoming: Incoming, params: TaskRef) -> object:
        """For an awaited call, which may have no record. The worker that awaits it audits its end."""
        self.pool.broadcast("cancel", key=params.task_id, caller=incoming.identity.name)
        if self.pool.directory.reachable:

            def cancel(record: Record, now: int) -> Changes:
                is_own = record.caller == incoming.identity.name and record.awaited
                return transitions.cancel(record, now) if is_own else {}

            await self.pool.change(params.task_id, cancel, with_values=False)
        return Result()

    @method("task.cancel_all", audited=True)
    async def cancel_all(self, incoming: Incoming, params: TaskFilter) -> dict[str, int]:
        """Cancels up to 5,000 unfinished tasks. Ask again until none is left."""
        acting_on(incoming, params.model_dump_json(exclude_none=True))
        query = await self._own(incoming, params) | OPEN | {"settled_at": None, "cancel_requested": None}
        records = await self.pool.ledger.find(query, limit=5_000)
        cancelled: set[str] = set()

        def cancel(record: Record, now: int) -> Changes:
            # A task that was found queued may have started since.
            matches = params.state in (None, record.state) and params.status in (None, record.status)
            changes = transitions.cancel(record, now) if matches else {}
            (cancelled.add if changes else cancelled.discard)(record.id)
            return changes

        await asyncio.gather(*(self.pool.change(each.id, cancel, with_values=False) for each in records))
        return {"cancelled": len(cancelled)}

    @method("task.retry", audited=True)
    async def retry(self, incoming: Incoming, params: ConfirmRetry) -> TaskInfo:
        def confirm(record: Record, now: int) -> Changes:
            return transitions.confirm_retry(record, params.retry_count, now)

        return (await self._change(incoming, params.task_id, confirm)).info()

    @method("task.resolve", operator_only=True, audited=True)
    async def resolve(self, incoming: Incoming, params: Resolve) -> TaskInfo:
        resolve = partial(transitions.resolve, ran=params.ran, operator=incoming.identity.name)
        return self._info(incoming, await self._change(incoming, params.task_id, resolve))

    @method("task.replay", audited=True)
    async def replay(self, incoming: Incoming, params: TaskRef) -> TaskInfo:
        return (await self._change(incoming, params.task_id, transitions.replay)).info()
