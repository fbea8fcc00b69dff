"""Putting a call into the ledger, and waiting for it there.

`retry_later` promises that a call had no effect and can no longer start, so no other copy of the request may
be admitted after it is said:

- A copy that RabbitMQ redelivered may have been refused already. It is admitted only if its sender, asked,
  sends it again.
- A copy that was sent again may have a twin on its way. Its refusal is put into the ledger, where the twin
  meets it.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json
from pymongo.errors import PyMongoError, ServerSelectionTimeoutError

from reach_broker.admission import Admitted
from reach_broker.ledger import transitions
from reach_broker.ledger.record import Changes, Record, child_of, new_record
from reach_broker.ledger.store import BUSINESS_TAKEN
from reach_contracts import ids, limits
from reach_contracts.answers import ReachError, Refusal, Result
from reach_contracts.requests import Call, Execute, Gather
from reach_contracts.status import NextAction, Status
from reach_contracts.wire import canonical
from reach_workers.execution.deadlines import accept_by
from reach_workers.execution.mailbox import Mailbox, Settlement
from reach_workers.stage import Incoming

if TYPE_CHECKING:
    from reach_workers.execution.pool import ExecutionPool

NO_LEDGER = "MongoDB is unreachable, so the call cannot be recorded. It did not run."
# A wait this long outlasts what RabbitMQ lets a message stay unacked, give or take its settings.
HOLD_REQUEST_MS = limits.FAST_LANE_TIMEOUT_MS


class RecordedLane:
    def __init__(self, pool: "ExecutionPool") -> None:
        self._pool = pool

    def draft(self, incoming: Incoming, task_id: str, asked: Any, deadline: int, **fields: Any) -> Record:
        """What a call's record and a group's have in common."""
        request: Execute | Gather = incoming.request
        origin, now = incoming.origin, ids.now_ms()
        awaited = request.mode != "task"
        due_at = now if awaited else max(now, request.run_at or 0)
        values = {
            "id": task_id,
            "caller": origin.caller,
            "request_id": request.id,
            "fingerprint": ids.digest(canonical(asked).decode(), origin.user or ""),
            "origin": to_json(origin).decode(),
            "user": origin.user,
            "subject": origin.subject,
            "created_at": now,
            "due_at": due_at,
            "ready_at": due_at + transitions.OFFER_AGAIN_MS * awaited,
            "deadline": deadline,
            "stop_at": deadline + limits.TASK_TIMEOUT_MS * awaited,
            "awaited": awaited,
            "parent": child_of(request.parent, origin.caller) if request.parent and origin.chain else None,
        }
        return new_record(**values | fields)

    def record_of(
        self, incoming: Incoming, call: Call, admitted: Admitted, task_id: str, deadline: int, **fields: Any
    ) -> Record:
        capability, spec = admitted.capability, admitted.capability.spec
        business = _business_key(admitted)
        record = self.draft(
            incoming,
            task_id,
            [ids.path_of(call.capability), call.params],
            deadline,
            state="queued",
            target=capability.id if fields.get("fallback_for") else call.capability,
            capability=capability.id,
            owner=capability.owner,
            idempotent=spec.idempotent,
            hop=len(incoming.origin.chain) + 1,
            params=to_json(call.params | {name: admitted.params[name] for name in admitted.hidden}).decode(),
            context=to_json(call.context).decode() if call.context else None,
            business=business,
            business_key=business,
            business_ms=round(spec.dedupe_for * 1000) if business else 0,
            **fields,
        )
        if admitted.needs_approval:
            return record.after(transitions.hold_for_approval(record, admitted.params, record.created_at))
        return record

    async def run(
        self,
        incoming: Incoming,
        fresh: Record,
        refusal: Result | None,
        deadline: int,
        once_recorded: Callable[[Record], Awaitable[None]] | None = None,
    ) -> Result:
        mailbox = Mailbox(incoming, fresh.id, fresh.id, incoming.capability)
        self._pool.post.open(mailbox)
        try:
            record = await self.open(incoming, fresh, refusal, deadline)
            if once_recorded:
                await once_recorded(record)
            result = await self._answer(incoming, record, mailbox, deadline)
            if fault := mailbox.stream_fault:
                incoming.audited = True
                return fault.model_copy(update={"task_id": record.id, "capability_id": record.capability})
            return result
        finally:
            self._pool.post.close(mailbox)

    async def open(self, incoming: Incoming, fresh: Record, refusal: Result | None, deadline: int) -> Record:
        """The record that this request stands for: new, or joined. Raises `Refusal` if there is none.

        With `refusal`, the call may not be admitted now, but an earlier record of it still answers.
        """
        in_doubt = bool(incoming.request.resent)
        if not self._pool.directory.reachable and not in_doubt:
            raise Refusal(Status.OVERLOADED, NO_LEDGER, retry_after_ms=1_000)
        while True:
            try:
                return await self._open(fresh, refusal, in_doubt)
            except PyMongoError as error:
                if isinstance(error, ServerSelectionTimeoutError) and not in_doubt:
                    raise Refusal(Status.OVERLOADED, NO_LEDGER, retry_after_ms=1_000) from None
                in_doubt = True
                if ids.now_ms() >= min(deadline, accept_by(incoming)):
                    message = (
                        "MongoDB failed while the call was being recorded. If its task exists, it may run."
                    )
                    raise Refusal(
                        Status.TIMEOUT, message, next_action=NextAction.WAIT, task_id=fresh.id
                    ) from None
                await asyncio.sleep(0.2)

    async def _open(self, fresh: Record, refusal: Result | None, in_doubt: bool) -> Record:
        pool = self._pool
        waiter = [pool.post.address, fresh.id] if fresh.relay else None
        if refusal:
            fresh = fresh.after(transitions.settle(fresh, refusal, "none", fresh.created_at, reusable=True))
        elif waiter and fresh.state != "awaiting_approval":
            fresh = fresh.after({"waiters": [waiter]})
        while True:
            if (not refusal or in_doubt) and await pool.ledger.insert(fresh):
                pool.follow_up(fresh)
                return fresh
            record = await pool.change(fresh.id, lambda found, _: transitions.join(found, fresh, waiter))
            if refusal and (record is None or (record.reusable and record.request_id != fresh.request_id)):
                raise ReachError(refusal)
            if record:
                return record
            await self._free_business_key(fresh)

    async def _free_business_key(self, fresh: Record) -> None:
        """Its holder's caller learns which task has it. Nobody else learns anything about that task."""
        ledger = self._pool.ledger
        for holder in await ledger.find({"business_key": fresh.business_key}) if fresh.business_key else ():
            after = await ledger.apply(holder.id, transitions.release_business, with_values=False)
            if after and after.business_key:
                own = f" It is task {holder.id}." if holder.caller == fresh.caller else ""
                raise Refusal(Status.CONFLICT, BUSINESS_TAKEN + own, capability_id=fresh.capability)

    async def _answer(self, incoming: Incoming, record: Record, mailbox: Mailbox, deadline: int) -> Result:
        """Wait for a record if the request does. Its settlement is the ack pool's to audit."""
        request: Execute | Gather = incoming.request
        is_waiting = request.mode != "task" and record.state not in ("settled", "awaiting_approval")
        result = await self._wait(incoming, record, mailbox, deadline) if is_waiting else record.answer()
        is_own = record.request_id == request.id
        if request.mode == "task" and is_own and result.error and (record.attempt or record.members):
            # A copy that was sent again finds that the task has failed meanwhile. That is no refusal.
            result = record.after({"result": None, "status": Status.ACCEPTED.value}).answer()
        result.replayed = None if is_own else True
        incoming.audited = not (is_own and self._is_settlement(result))
        return result

    def _is_settlement(self, result: Result) -> bool:
        return result.status_code != 202 and not (
            result.error and result.error.next_action is NextAction.WAIT
        )

    async def _wait(self, incoming: Incoming, record: Record, mailbox: Mailbox, deadline: int) -> Result:
        pool = self._pool
        if deadline - ids.now_ms() > HOLD_REQUEST_MS and incoming.reply_to:
            # From here on the ack pool can answer the caller without this worker.
            caller = [incoming.reply_to, incoming.request.id]
            with contextlib.suppress(PyMongoError):
                await pool.ledger.apply(record.id, lambda found, _: transitions.wait(found, caller))
                incoming.release()
        while (left_ms := deadline - ids.now_ms()) > 0:
            await mailbox.wait(pool.post.alarms, left_ms)
            mail = mailbox.take()
            if isinstance(mail, Settlement):
                if mail.settlement > record.settlements:
                    return mail
            elif mail:
                # It was cancelled, or its stream went wrong. Only the record can say how that ends.
                with contextlib.suppress(PyMongoError):
                    await pool.change(record.id, transitions.cancel)
        return await self._at_deadline(record, mailbox)

    async def _at_deadline(self, record: Record, mailbox: Mailbox) -> Result:
        def expire(found: Record, now: int) -> Changes:
            return transitions.expire(found, now) or transitions.show(found)

        with contextlib.suppress(PyMongoError, TimeoutError):
            async with asyncio.timeout(0.5):
                record = await self._pool.change(record.id, expire) or record
                if record.state == "gathering" and record.deadline <= ids.now_ms():
                    await mailbox.wait(self._pool.post.alarms, 500)
                    if (
                        isinstance(mail := mailbox.take(), Settlement)
                        and mail.settlement > record.settlements
                    ):
                        return mail
        if record.state in ("settled", "awaiting_approval"):
            return record.answer()
        message = f"The deadline passed, but the call goes on as task {record.id}. Its result will be kept."
        return Result.of(
            Status.TIMEOUT,
            message,
            next_action=NextAction.WAIT,
            task_id=record.id,
            capability_id=record.capability,
        )


def _business_key(admitted: Admitted) -> str | None:
    """None if the call names no business: every one of the key's parameters is absent."""
    values = [admitted.params.get(name) for name in admitted.capability.spec.dedupe_on]
    if all(value is None for value in values):
        return None
    # JSON Schema takes 42.0 for an integer, and a tool will too.
    whole = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    return ids.digest(admitted.capability.path, canonical(whole).decode())
