"""What a settlement sets off: answers to waiters, the audit record, alerts, groups and children.

A record stays `unannounced` until all of it is done, and the sweeper brings it back if this worker dies, so
every step must bear repeating. That mark is also why waiters may be answered before the audit is written.
"""

import asyncio
import contextlib
from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING

from pydantic_core import to_json
from pymongo.errors import PyMongoError

from agent_reach.background import Batcher
from agent_reach.link.amqp import LinkDown
from reach_broker.audit.records import audit_id
from reach_broker.ledger import transitions
from reach_broker.ledger.record import Record, child_of
from reach_contracts import limits
from reach_contracts.answers import Result
from reach_contracts.audit import AckEvent
from reach_contracts.status import Status
from reach_contracts.wire import frames
from reach_workers.ack.groups import Groups

if TYPE_CHECKING:
    from reach_workers.ack.pool import AckPool


class Announcer:
    def __init__(self, pool: "AckPool") -> None:
        self._pool = pool
        self._groups = Groups(pool)
        self._answers: Batcher[tuple[str, bytes], None] = Batcher(self._publish_answers, writers=8)
        self._announcing: set[tuple[str, int]] = set()

    async def review(self, task_id: str) -> None:
        with contextlib.suppress(PyMongoError):
            record = await self._pool.ledger.read(task_id)
            if record and record.state == "gathering":
                await self._groups.review(task_id)
            elif record and record.unannounced:
                await self.announce(record)

    async def announce(self, record: Record) -> None:
        """The sweeper reminds a worker that is behind, which must not put it further behind."""
        settlement = (record.id, record.settlements)
        if settlement not in self._announcing:
            self._announcing.add(settlement)
            try:
                with contextlib.suppress(PyMongoError, LinkDown):
                    await self._announce(record)
            finally:
                self._announcing.discard(settlement)

    async def _announce(self, record: Record) -> None:
        pool, result = self._pool, record.answer()
        # Together, so that a caller who has the answer finds the call in its session's memory.
        stored = pool.store([self._ack_event(record, result)])
        await asyncio.gather(
            stored, self._answer_waiters(record), *map(self._groups.review, record.groups or ())
        )
        if record.cancel_requested and record.attempt:
            await self._cancel_children(record)
        await self._alert(record, result)
        done = partial(transitions.announced, settlement=record.settlements)
        await pool.ledger.apply_hastily(record, done)

    async def _answer_waiters(self, record: Record) -> None:
        """Each gets a copy of the result, so a large one goes to a few at a time."""
        waiters, fields = record.waiters or [], (record.result or "").encode()[1:]
        at_once = limits.RESULT_BYTES // (len(fields) + 1) + 1
        for start in range(0, len(waiters), at_once):
            answers = [
                (queue, b'{"id":%b,"settlement":%d,%b' % (to_json(request_id), record.settlements, fields))
                for queue, request_id in waiters[start : start + at_once]
            ]
            for sent in [self._answers.submit(answer) for answer in answers]:
                await sent

    async def _publish_answers(self, answers: list[tuple[str, bytes]]) -> list[None]:
        """Confirmed, since the waiters are forgotten afterwards."""
        by_queue: defaultdict[str, list[bytes]] = defaultdict(list)
        for queue, answer in answers:
            by_queue[queue].append(answer)
        deliver = self._pool.deliver
        await asyncio.gather(
            *(deliver(queue, body) for queue, held in by_queue.items() for body in frames(held))
        )
        return [None] * len(answers)

    async def _cancel_children(self, record: Record) -> None:
        """The provider cancels the calls that it awaits. This reaches tasks, and a dead provider's calls."""
        pool = self._pool
        children = await pool.ledger.find({"parent": child_of(record.id, record.owner), "settled_at": None})
        await asyncio.gather(
            *(pool.change(child.id, transitions.cancel, with_values=False) for child in children)
        )

    async def _alert(self, record: Record, result: Result) -> None:
        if result.status is Status.OUTCOME_UNKNOWN:
            await self._pool.alerts.open_unknown(record)
        elif record.settlements > 1:
            await self._pool.alerts.close("outcome_unknown", record.id)

    def _ack_event(self, record: Record, result: Result) -> AckEvent:
        pool, settled_at = self._pool, record.settled_at or 0
        capability = pool.view.capabilities.get(record.capability or "")
        params = capability.input.with_defaults(record.read_params()) if capability else None
        event = pool.auditor.event("execute", record.read_origin(), result, settled_at, capability, params)
        audit = event["audit"]
        audit |= {
            "id": audit_id(settled_at, f"{record.id[:14]}{record.settlements:02x}"),
            "span": record.id[:16],
        }
        if record.history:
            audit["attempts"] = record.attempts(record.status, settled_at)
        if record.approved_by:
            audit["approved_by"] = record.approved_by
        if record.members is not None:
            audit["method"] = "gather"
        return event
