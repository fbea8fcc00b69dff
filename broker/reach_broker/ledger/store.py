"""The ledger in MongoDB.

A change is: read the record, ask a transition, and write if the record's revision is still the one that was
read. Changes that are ready together share one read and one journaled write.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from pymongo import IndexModel
from pymongo.errors import BulkWriteError

from agent_reach.background import Batcher
from reach_broker.ledger.record import DEFAULTS, Changes, Record, from_document
from reach_broker.ledger.transitions import OFFER_AGAIN_MS, NotYet
from reach_broker.ledger.updates import updates_for
from reach_broker.mongo import EXPIRY_INDEX, Collection, Database, Document, duplicates_in, expiry, insert_new
from reach_contracts import ids
from reach_contracts.answers import Refusal
from reach_contracts.status import STATUS_TABLE, Status
from reach_contracts.work import Offer

Transition = Callable[[Record, int], Changes]
"""Given a record and the time, what changes. It may raise a `Refusal`."""
NO_VALUES = {"params": 0, "context": 0, "result": 0}
OPEN: Document = {"check_at": {"$exists": True}}
NEWEST_FIRST = [("created_at", -1), ("_id", -1)]
ANNOUNCEMENT_WAITS = 200
BUSINESS_TAKEN = "Another call has already done, or is doing, this piece of business."


class _Edit(NamedTuple):
    task_id: str
    transition: Transition
    known: Record | None
    with_values: bool


def _partial(keys: Any, only: Document, name: str, **options: Any) -> IndexModel:
    return IndexModel(keys, partialFilterExpression=only, name=name, **options)


class Ledger:
    def __init__(self, database: Database, keep_days: float) -> None:
        self._records = database["ledger"]
        self._hasty = database.hasty("ledger")
        self._keep_days = keep_days
        self._inserts: Batcher[Record, bool] = Batcher(self._insert, writers=2)
        self._edits: Batcher[_Edit, Record | Exception | None] = Batcher(
            partial(self._edit, self._records), writers=2
        )
        self._hasty_edits: Batcher[_Edit, Record | Exception | None] = Batcher(
            partial(self._edit, self._hasty)
        )

    async def prepare(self) -> None:
        failures = [status.value for status, row in STATUS_TABLE.items() if row.code >= 400]
        await self._records.create_indexes(
            [
                EXPIRY_INDEX,
                IndexModel(NEWEST_FIRST),
                IndexModel([("caller", 1), *NEWEST_FIRST]),
                IndexModel([("capability", 1), *NEWEST_FIRST]),
                _partial([("status", 1), *NEWEST_FIRST], {"status": {"$in": failures}}, "failures"),
                _partial("check_at", OPEN, "sweep"),
                _partial("caller", OPEN, "backlog"),
                _partial([("capability", 1), ("ready_at", 1)], {"state": "queued"}, "queued"),
                _partial([("state", 1), *NEWEST_FIRST], {"state": "awaiting_approval"}, "approvals"),
                _partial([("dead_letter", 1), *NEWEST_FIRST], {"dead_letter": True}, "dead_letters"),
                IndexModel("business_key", unique=True, sparse=True),
                IndexModel("parent", sparse=True),
            ]
        )

    async def insert(self, record: Record) -> bool:
        """False if its id or its business key is taken."""
        return await self._inserts.submit(record)

    async def _insert(self, records: list[Record]) -> list[bool]:
        documents = []
        for record in records:
            values = record.__dict__ | self._derived(record)
            stored = {name: value for name, value in values.items() if value != DEFAULTS.get(name)}
            documents.append({"_id": stored.pop("id"), **stored, "revision": record.revision})
        taken = await insert_new(self._records, documents)
        return [position not in taken for position in range(len(records))]

    def _derived(self, record: Record) -> Document:
        is_kept = record.state != "settled" or record.unannounced or record.status == Status.OUTCOME_UNKNOWN
        if is_kept:
            return {"check_at": record.check_at, "expires_at": None}
        # Rounded up to the second, so that records which settle together have the same update.
        settled_at = -(-(record.settled_at or 0) // 1000) * 1000
        business_until = settled_at + record.business_ms if record.business_key else 0
        return {
            "check_at": None,
            "expires_at": max(expiry(settled_at, self._keep_days), expiry(business_until)),
        }

    async def apply(
        self, task_id: str, transition: Transition, *, known: Record | None = None, with_values: bool = True
    ) -> Record | None:
        """The record afterwards, or None if there is none. `known` saves the read while it is current."""
        for _ in range(ANNOUNCEMENT_WAITS):
            outcome = await self._edits.submit(_Edit(task_id, transition, known, with_values))
            if not isinstance(outcome, Exception):
                return outcome
            if not isinstance(outcome, NotYet):
                raise outcome
            known = None
            await asyncio.sleep(0.025)
        raise Refusal(Status.OVERLOADED, "The ack pool has yet to record this task's last result.")

    async def apply_hastily(self, known: Record, transition: Transition) -> None:
        """Without waiting for the journal, for a change whose loss only repeats some work."""
        outcome = await self._hasty_edits.submit(_Edit(known.id, transition, known, with_values=False))
        if isinstance(outcome, Exception):
            raise outcome

    async def _edit(self, into: Collection, edits: list[_Edit]) -> list[Record | Exception | None]:
        outcomes: list[Record | Exception | None] = [None] * len(edits)
        waiting = dict(enumerate(edits))
        records = {edit.task_id: edit.known for edit in edits if edit.known}
        for edit in edits:
            if not edit.known:
                records.pop(edit.task_id, None)
        while waiting:
            unread = [edit for edit in waiting.values() if edit.task_id not in records]
            if unread:
                projection = None if any(edit.with_values for edit in unread) else NO_VALUES
                found = await self.find({"_id": {"$in": [edit.task_id for edit in unread]}}, projection)
                records |= {record.id: record for record in found}
            changed = _decide(waiting, records, outcomes)
            lost, refused = await self._write(into, changed, records)
            for position, edit in waiting.items():
                if edit.task_id in refused:
                    outcomes[position] = Refusal(Status.CONFLICT, BUSINESS_TAKEN)
            waiting = {position: edit for position, edit in waiting.items() if edit.task_id in lost - refused}
            records = {}
        return outcomes

    async def _write(
        self, into: Collection, changed: dict[str, Changes], after: dict[str, Record]
    ) -> tuple[set[str], set[str]]:
        """Returns the ids whose revision had moved on, and those whose business key is taken."""
        if not changed:
            return set(), set()
        writer = ids.new_id()[:16]
        rows = {}
        for task_id, changes in changed.items():
            record = after[task_id]
            rows[task_id] = changes | self._derived(record) | {"revision": record.revision, "writer": writer}
        updates = updates_for(rows)
        refused: set[str] = set()
        try:
            written = await into.bulk_write([statement for statement, _ in updates], ordered=False)
            if written.matched_count == len(changed):
                return set(), set()
        except BulkWriteError as error:
            refused = {task_id for position in duplicates_in(error) for task_id in updates[position][1]}
        ours = await self._records.distinct("_id", {"_id": {"$in": list(changed)}, "writer": writer})
        return set(changed) - set(ours), refused

    async def read(self, task_id: str) -> Record | None:
        return await self.apply(task_id, lambda _record, _now: {})

    async def find(
        self, query: Document, projection: Document | None = NO_VALUES, *, sort: Any = None, limit: int = 0
    ) -> list[Record]:
        found = self._records.find(query, projection, sort=sort, limit=limit, batch_size=2_000)
        return [from_document(document) for document in await found.to_list()]

    async def statuses(self, query: Document) -> dict[str, str | None]:
        """By id. None for a record that has not settled."""
        found = await self._records.find(query, {"status": 1, "state": 1}, batch_size=2_000).to_list()
        return {each["_id"]: each["status"] if each["state"] == "settled" else None for each in found}

    async def count(self, query: Document) -> int:
        return await self._records.count_documents(query)

    async def offer(self, capability_id: str, most: int, replicas: int, now: int) -> tuple[list[Offer], bool]:
        """The tasks that have waited longest, and whether more wait. Each replica takes only its share."""
        ready = {"state": "queued", "capability": capability_id, "ready_at": {"$lte": now}}
        wanted = {"attempt": 1, "hop": 1, "deaths": 1}
        found = self._records.find(ready | {"awaited": None}, wanted, sort=[("ready_at", 1)], limit=most + 1)
        waiting = await found.batch_size(2_000).to_list()
        taken = waiting[: most if len(waiting) > most else -(-len(waiting) // replicas)]
        if taken:
            # Only a hint against offering one task to two replicas. `start` decides who runs it.
            offered = ready | {"_id": {"$in": [document["_id"] for document in taken]}}
            await self._hasty.update_many(offered, {"$set": {"ready_at": now + OFFER_AGAIN_MS}}, hint="_id_")
        offers = [
            Offer(id=each.pop("_id"), attempt=each.pop("attempt", 0) + 1, capability_id=capability_id, **each)
            for each in taken
        ]
        return offers, len(waiting) > len(taken)

    async def queued_capabilities(self) -> dict[str, int]:
        """Each capability that has queued calls, with the time at which the first is ready."""
        first_ready: list[Document] = [
            {"$match": {"state": "queued"}},
            {"$sort": {"capability": 1, "ready_at": 1}},
            {"$group": {"_id": "$capability", "ready_at": {"$first": "$ready_at"}}},
        ]
        return {each["_id"]: each["ready_at"] async for each in self._records.aggregate(first_ready)}

    async def close(self) -> None:
        await self._inserts.close()
        await self._edits.close()
        await self._hasty_edits.close()


def _decide(
    edits: dict[int, _Edit], records: dict[str, Record], outcomes: list[Record | Exception | None]
) -> dict[str, Changes]:
    """Apply the edits in order, in memory. Several edits of one record become one write."""
    now = ids.now_ms()
    changed: dict[str, Changes] = {}
    for position, edit in edits.items():
        outcomes[position] = record = records.get(edit.task_id)
        if record is None:
            continue
        try:
            changes = edit.transition(record, now)
        except Exception as error:
            outcomes[position] = error
            continue
        if changes:
            revision = record.revision + (edit.task_id not in changed)
            changed.setdefault(edit.task_id, {}).update(changes)
            outcomes[position] = records[edit.task_id] = record.after(changes | {"revision": revision})
    return changed
