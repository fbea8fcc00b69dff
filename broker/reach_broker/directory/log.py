"""The directory in MongoDB: a log of changes, numbered without gaps.

A writer decides on a view, and claims the numbers that follow it. If another writer took them first, the
insert fails, and the decision is made again on the newer view. That serialises changes across control
workers without a transaction. A capability's entries are never dropped, so they are its history too.
"""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import TypeVar

from pymongo import IndexModel
from pymongo.errors import BulkWriteError, PyMongoError

from reach_broker.directory.view import Change, Kind, View
from reach_broker.mongo import Database, Document, duplicates_in
from reach_contracts import ids
from reach_contracts.capability import Registration

Decided = TypeVar("Decided")
# Far longer than any writer takes between reading its view and claiming a number.
SUPERSEDED_MS = 3_600_000
DEPARTED_MS = 30 * 86_400_000


class Directory:
    def __init__(self, database: Database) -> None:
        self.view = View()
        self.reachable = True
        """Whether MongoDB answered the last time it was asked."""
        self._entries = database["directory"]
        self._reading = asyncio.Lock()
        self._writing = asyncio.Lock()
        self._reads = 0

    async def prepare(self) -> None:
        await self._entries.create_indexes([IndexModel([("kind", 1), ("key", 1)])])

    async def refresh(self) -> None:
        """Afterwards the view has every change made before this call. Callers that overlap share a read."""
        asked_during = self._reads
        async with self._reading:
            if self._reads > asked_during + 1 and self.reachable:
                return
            self._reads += 1
            try:
                async for entry in self._entries.find({"_id": {"$gt": self.view.version}}).sort("_id"):
                    self._apply(entry)
            except PyMongoError:
                self.reachable = False
                raise
            self.reachable = True

    async def catch_up(self, version: int) -> None:
        """Reach `version` if MongoDB can be asked. If it cannot, the last view stays in use."""
        if version > self.view.version and self.reachable:
            with contextlib.suppress(PyMongoError):
                await self.refresh()

    def _apply(self, entry: Document) -> None:
        if entry["_id"] > self.view.version:
            state = entry.get("state", "active")
            self.view.apply(
                entry["_id"], entry["kind"], entry["key"], entry["value"], entry.get("owner"), state
            )

    async def commit(self, decide: Callable[[View], tuple[Sequence[Change], Decided]]) -> Decided:
        async with self._writing:
            while True:
                await self.refresh()
                changes, decided = decide(self.view)
                entries = [_entry(self.view.version + step, each) for step, each in enumerate(changes, 1)]
                try:
                    if entries:
                        await self._entries.insert_many(entries, ordered=True)
                except BulkWriteError as error:
                    duplicates_in(error)
                    continue
                for entry in entries:
                    self._apply(entry)
                return decided

    async def history(self, kind: Kind, key: str) -> list[str]:
        """A key's values, oldest first, as JSON text."""
        entries = self._entries.find({"kind": kind, "key": key, "value": {"$ne": None}}).sort("_id")
        return [entry["value"] async for entry in entries]

    async def compact(self, now: int) -> None:
        """Drop providers' old comings and goings. The newest entry of the log always stays."""
        latest: dict[str, Document] = {}
        dropped: list[int] = []
        old = {"kind": "provider", "at": {"$lt": now - SUPERSEDED_MS}, "_id": {"$lt": self.view.version}}
        async for entry in self._entries.find(old, {"key": 1, "at": 1}).sort("_id"):
            if entry["key"] in latest:
                dropped.append(latest[entry["key"]]["_id"])
            latest[entry["key"]] = entry
        gone = (entry for key, entry in latest.items() if key not in self.view.providers)
        dropped += [entry["_id"] for entry in gone if entry["at"] < now - DEPARTED_MS]
        if dropped:
            await self._entries.delete_many({"_id": {"$in": dropped}})


def _entry(number: int, change: Change) -> Document:
    value = change.value
    entry: Document = {"_id": number, "at": ids.now_ms(), "kind": change.kind, "key": change.key}
    entry["value"] = value and value.model_dump_json(exclude_defaults=not isinstance(value, Registration))
    if isinstance(value, Registration):
        entry |= {"owner": value.owner, "state": value.state}
    return entry
