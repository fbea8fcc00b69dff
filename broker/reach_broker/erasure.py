"""Removing one person's data from what is stored. A person is a request's `subject`, or its verified user."""

import json
from collections.abc import AsyncIterator

from pydantic_core import from_json, to_json

from reach_broker.ledger.record import Changes, Record
from reach_broker.mongo import Collection, Database, Document
from reach_contracts import ids
from reach_contracts.answers import Result
from reach_contracts.wire import encode

ERASED = "Its data was erased."
DOCUMENTS_A_SCAN = 100_000
_NOT_DELETED_FROM = {"audit", "ledger", "dead_letters", "wording", "alerts", "directory"}
"""The first four are erased in ways of their own. An alert's `subject` is no person."""


class Erasure:
    def __init__(self, database: Database, person: str) -> None:
        self._database = database
        self._person = person
        self._concerned: Document = {"$or": [{"subject": person}, {"user": person}]}
        self.pseudonym = f"erased-{ids.new_id()[:16]}"
        """Random, so that not even the holder of the secret can link it to the person."""

    async def task_ids(self) -> list[str]:
        ledger = self._database["ledger"]
        return [each["_id"] async for part in _parts(ledger) async for each in self._find(ledger, part)]

    def _find(self, collection: Collection, part: Document) -> AsyncIterator[Document]:
        return collection.find(part | self._concerned, {"_id": 1})

    def blank(self, record: Record, _now: int) -> Changes:
        """A transition. The record stays, with its status and its keys, so that the work is never redone."""
        if record.state != "settled" or record.unannounced:
            return {}
        origin = from_json(record.origin) | {"claims": {}, "session_id": None}
        names = {name: origin.get(name) and self.pseudonym for name in ("subject", "user")}
        members = record.members and [_blanked(m) if m.startswith("{") else m for m in record.members]
        return {
            # Without the nonce, no late outcome can bring data back.
            **dict.fromkeys(("params", "context", "progress", "nonce")),
            **dict.fromkeys(("fingerprint", "request_id"), self.pseudonym),
            **names,
            "origin": to_json(origin | names).decode(),
            "result": record.result and _blanked(record.result),
            "members": members,
            "dead_letter": False,
            "erased": True,
        }

    async def pseudonymise_audit(self) -> int:
        audit, changed = self._database["audit"], 0
        names = {
            name: {"$cond": [{"$eq": [f"${name}", {"$literal": self._person}]}, self.pseudonym, f"${name}"]}
            for name in ("subject", "user")
        }
        async for part in _parts(audit):
            if found := [each["_id"] async for each in self._find(audit, part)]:
                records = {"_id": {"$in": found}}
                for fields in ("params.fields", "result.fields"):
                    blank = {"$set": {f"{fields}.$[].hash": ""}, "$unset": {f"{fields}.$[].value": ""}}
                    await audit.update_many(records | {fields: {"$exists": True}}, blank)
                # Last, since afterwards the records cannot be found again.
                await audit.update_many(records, [{"$set": names}, {"$unset": "session_id"}])
                changed += len(found)
        return changed

    async def delete_dead_letters(self) -> int:
        """They could not be read as requests, so any that quotes the person goes."""
        letters = self._database["dead_letters"]
        spellings = {json.dumps(self._person, ensure_ascii=only).encode() for only in (True, False)}
        found = [
            letter["_id"]
            async for letter in letters.find({}, {"body": 1})
            if any(spelling in letter["body"] for spelling in spellings)
        ]
        return (await letters.delete_many({"_id": {"$in": found}})).deleted_count

    async def delete_documents(self) -> dict[str, int]:
        names = sorted(set(await self._database.collection_names()) - _NOT_DELETED_FROM)
        deleted = {
            name: (await self._database[name].delete_many(self._concerned)).deleted_count for name in names
        }
        return {name: count for name, count in deleted.items() if count}


def _blanked(text: str) -> str:
    old = Result.model_validate_json(text)
    kept = old.model_dump(include={"task_id", "capability_id", "trace_id", "retry_count", "elapsed_ms"})
    next_action = old.error.next_action if old.error else None
    return encode(Result.of(old.status, ERASED, next_action=next_action, warnings=[ERASED], **kept)).decode()


async def _parts(collection: Collection) -> AsyncIterator[Document]:
    """Ranges of ids. No index serves an erasure, and one scan of a large collection would time out."""
    start = ""
    while end := await collection.find_one(
        {"_id": {"$gte": start}}, {"_id": 1}, sort=[("_id", 1)], skip=DOCUMENTS_A_SCAN
    ):
        yield {"_id": {"$gte": start, "$lt": end["_id"]}}
        start = end["_id"]
    yield {"_id": {"$gte": start}}
