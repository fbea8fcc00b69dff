"""Making a group.

Its record comes first, and lists the members that were let in. Any copy of the request then records those
members and no others, so a half-made group is completed, and what it reports as refused never runs.
"""

import asyncio
import contextlib
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from pymongo.errors import PyMongoError

from reach_broker.admission import Admitted
from reach_broker.ledger import groups
from reach_broker.ledger.record import Record, child_of
from reach_contracts import ids, limits
from reach_contracts.answers import Answer, ReachError, Refusal, Resend, Result
from reach_contracts.requests import Call, Gather
from reach_contracts.status import NextAction, Status
from reach_contracts.wire import NotJson, TooLarge, encode, measure
from reach_workers.execution.deadlines import accept_by, deadline_of
from reach_workers.execution.recorded_lane import NO_LEDGER
from reach_workers.stage import Incoming

if TYPE_CHECKING:
    from reach_workers.execution.pool import ExecutionPool

# Time for a write that began before the request's time ran out.
LATE_WRITE_MS = 60_000


class _Member(NamedTuple):
    incoming: Incoming
    task_id: str
    admitted: Admitted | None
    fresh: Record | None
    refusal: Result | None


class Gathering:
    def __init__(self, pool: "ExecutionPool", incoming: Incoming) -> None:
        self._pool = pool
        self._incoming = incoming
        self._request: Gather = incoming.request

    async def run(self, key: str) -> Answer:
        pool, incoming, request = self._pool, self._incoming, self._request
        incoming.notes = {"method": "gather", "span": key[:16]}
        group = self._draft(key)
        if incoming.deaths and incoming.reply_to:
            return Resend()
        if not (pool.directory.reachable or request.resent):
            raise Refusal(Status.OVERLOADED, NO_LEDGER, retry_after_ms=1_000)
        earlier = None
        if request.idempotency_key or request.step or request.resent:
            with contextlib.suppress(PyMongoError):
                earlier = await pool.ledger.read(key)
        if earlier and not (earlier.reusable or earlier.forming_until):
            return await pool.recorded.run(incoming, group, None, group.deadline)
        members = await asyncio.gather(*(self._check(group, *each) for each in enumerate(request.calls)))
        listed = await asyncio.gather(*(self._listing(member, member.refusal) for member in members))
        group = group.after({"members": listed, "forming_until": accept_by(incoming) + LATE_WRITE_MS})
        return await pool.recorded.run(incoming, group, None, group.deadline, partial(self._form, members))

    def _draft(self, key: str) -> Record:
        request = self._request
        until = {"all": None, "any": 1}.get(str(request.until), request.until)
        if isinstance(until, int) and until > len(request.calls):
            raise Refusal(
                Status.BAD_REQUEST, f"`until` is {until}, but there are only {len(request.calls)} calls."
            )
        measure([call.params for call in request.calls], "The group's parameters", limits.ENVELOPE_BYTES)
        asked: list[Any] = [until, *([call.capability, call.params] for call in request.calls)]
        return self._pool.recorded.draft(
            self._incoming,
            key,
            asked,
            deadline_of(self._incoming, None),
            state="gathering",
            until=until,
            relay=None if request.mode == "task" else self._pool.post.address,
        )

    async def _check(self, group: Record, place: int, call: Call) -> _Member:
        pool, incoming = self._pool, self._incoming
        member = incoming.member(call)
        task_id = ids.task_id_for(group.caller, "", call.idempotency_key, ids.digest(group.id, str(place)))
        try:
            admitted = await pool.admission.admit(incoming.identity, incoming.origin, call)
            admitted, failed = await pool.available(incoming, call, admitted)
        except (ReachError, NotJson, TooLarge) as error:
            return _Member(member, task_id, None, None, pool.stage.refusal(member, error))
        member.capability, member.params = admitted.capability, admitted.params
        belongs = {"fallback_for": failed, "groups": [group.id], "parent": child_of(group.id, group.caller)}
        fresh = pool.recorded.record_of(incoming, call, admitted, task_id, group.deadline, **belongs)
        refusal = await pool.capacity.refusal(incoming, admitted, group.deadline)
        if refusal and call.idempotency_key and await self._has_earlier_call(task_id):
            refusal = None
        return _Member(member, task_id, admitted, fresh, refusal)

    async def _has_earlier_call(self, task_id: str) -> bool:
        """Joining it takes no capacity. If that cannot be known, `retry_later` must not be said."""
        try:
            earlier = await self._pool.ledger.read(task_id)
        except PyMongoError:
            return True
        return earlier is not None and not earlier.reusable

    async def _listing(self, member: _Member, refusal: Result | None) -> str:
        """Its task id or, once that is audited, its refusal."""
        if refusal is None:
            return member.task_id
        if event := self._pool.stage.conclude(member.incoming, refusal):
            await self._pool.audit(event)
        return encode(refusal).decode()

    async def _form(self, members: list[_Member], group: Record) -> None:
        if group.state != "gathering" or not group.forming_until:
            return
        # Another copy may be recording the same members, so every refusal has to meet it in the ledger.
        self._request.resent = True
        pairs = zip(members, group.members or (), strict=True)
        recorded = await asyncio.gather(*(self._record(group, *pair) for pair in pairs))
        listed = [listing for listing in recorded if listing is not None]
        if len(listed) == len(members):
            with contextlib.suppress(PyMongoError):
                await self._pool.change(group.id, partial(groups.formed, members=listed), known=group)

    async def _record(self, group: Record, member: _Member, listing: str) -> str | None:
        """Its final listing. None if nobody can tell yet whether it has a record."""
        pool = self._pool
        if listing != member.task_id:
            return listing
        if not (member.admitted and member.fresh):
            return None
        try:
            if not member.refusal:
                await pool.effects.before_recording(self._incoming, member.admitted)
            fresh = member.fresh
            if not fresh.held:
                fresh = fresh.after({"deadline": min(fresh.deadline, group.deadline)})
            await pool.recorded.open(self._incoming, fresh, member.refusal, group.deadline)
        except ReachError as refused:
            error = refused.result.error
            is_unknown = error is not None and error.next_action is NextAction.WAIT
            return None if is_unknown else await self._listing(member, refused.result)
        return listing
