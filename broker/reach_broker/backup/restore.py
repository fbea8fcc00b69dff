"""Restoring a backup, with the pools stopped.

The whole file is read and checked before anything changes. A restore that is interrupted can be run again,
and leaves nothing that would run meanwhile: the pause is written before any task is.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial

import aiormq
import bson
from pymongo import ReplaceOne
from pymongo.errors import BulkWriteError

from agent_reach.link.amqp import Link
from reach_broker.alerts import Alerts
from reach_broker.backup.archive import ArchiveReader, BackupError
from reach_broker.backup.doubt import Doubts
from reach_broker.backup.logins import Logins
from reach_broker.directory.log import Directory
from reach_broker.directory.view import Change, Mark, View
from reach_broker.ledger.record import Record
from reach_broker.ledger.store import OPEN, Ledger
from reach_broker.mongo import FORMAT_VERSION, Database, Document, duplicates_in, insert_new
from reach_broker.settings import Settings
from reach_contracts import ids
from reach_contracts.status import Status

EVERYTHING = "*"
_RECORDS_A_STEP = 500
_UNKNOWN = Status.OUTCOME_UNKNOWN.value
# A record keeps the revision at which a backup brought it, so a restore that is run again still knows it.
_FROM_BACKUP: Document = {"$expr": {"$eq": ["$restored", "$revision"]}}


@dataclass
class Contents:
    archive: ArchiveReader
    at: int
    secret: str = field(repr=False)
    logins: list[Document] = field(repr=False)


def verify(archive: ArchiveReader) -> Contents:
    found: Document = {}
    for block in archive.blocks():
        found |= block
    if found["format"] > FORMAT_VERSION:
        raise BackupError("This backup is from a newer release. Upgrade agent-reach, then restore it.")
    return Contents(archive, found["at"], found["secret"], found["logins"])


class Restore:
    def __init__(self, database: Database, logins: Logins, settings: Settings, contents: Contents) -> None:
        self._database = database
        self._logins = logins
        self._contents = contents
        self._ledger = Ledger(database, settings.keep_results_days)
        self._alerts = Alerts(database, settings.keep_audit_days)
        self._amqp_url = settings.amqp_url
        self._present = Directory(database)

    async def check(self, replace: bool) -> None:
        if await self._workers_run():
            raise BackupError("Workers are running. Stop every pool and gateway, but not the servers.")
        await self._present.refresh()
        view = self._present.view
        if not replace and (view.capabilities or any(i.role == "agent" for i in view.identities.values())):
            raise BackupError("This installation holds data. Add --replace to overwrite it with the backup.")
        if taken := await self._logins.foreign() & {login["name"] for login in self._contents.logins}:
            raise BackupError(
                f"RabbitMQ has a user '{min(taken)}' that is not the broker's. Rename it first."
            )

    async def _workers_run(self) -> bool:
        """A worker's queue outlives a crash of RabbitMQ, so only one with a consumer counts."""
        consumers = 0
        link = Link(self._amqp_url, "reach-restore", lambda: asyncio.sleep(0))
        try:
            await link.open(10)
            for name in (queue["name"] for queue in await self._logins.queues()):
                if name.startswith("reach.events:"):
                    with contextlib.suppress(aiormq.exceptions.ChannelNotFoundEntity):
                        consumers += await link.count_consumers(name)
        finally:
            await link.close()
        return consumers > 0

    async def write(self) -> Document:
        # Records that are here are mostly newer than the backup's, and know of keys that it does not.
        for name in set(await self._database.collection_names()) - {"ledger", "directory"}:
            await self._database[name].drop()
        await self._ledger.prepare()
        for name in self._present.view.identities:
            await self._logins.delete_user(name)
        await self._database["directory"].drop()
        counts = await self._insert(directory=True)
        directory = Directory(self._database)
        await directory.commit(_pause)
        counts += await self._insert(directory=False)
        in_doubt = await self._settle_doubtful(Doubts(directory.view))
        await self._rebuild_alerts()
        for login in self._contents.logins:
            await self._logins.put(login)
        await self._ledger.close()
        return {"backed_up_at": self._contents.at, "documents": dict(counts), "outcome_unknown": in_doubt}

    async def _insert(self, *, directory: bool) -> Counter[str]:
        counts: Counter[str] = Counter()
        for block in self._contents.archive.blocks():
            if (name := block.get("collection")) and (name == "directory") == directory:
                documents = bson.decode_all(block["documents"])
                if name == "ledger":
                    await self._insert_records(documents)
                else:
                    await insert_new(self._database[name], documents)
                counts[name] += len(documents)
        return counts

    async def _insert_records(self, documents: list[Document]) -> None:
        """Of two copies of one record, the later stays."""
        ledger = self._database["ledger"]
        marked = [each | {"restored": each["revision"]} for each in documents]
        taken = [marked[position] for position in await insert_new(ledger, marked)]
        if later := [ReplaceOne(_earlier_copy(each), each) for each in taken]:
            try:
                await ledger.bulk_write(later, ordered=False)
            except BulkWriteError as error:
                duplicates_in(error)

    async def _settle_doubtful(self, doubts: Doubts) -> int:
        unfinished, doubted = OPEN | {"settled_at": None}, 0
        for query, from_backup in (
            (unfinished | _FROM_BACKUP, True),
            ({"dead_letter": True} | _FROM_BACKUP, True),
            (unfinished, False),
        ):
            settle = partial(doubts.settle, from_backup=from_backup)
            async for records in self._pages(query):
                changed = await asyncio.gather(
                    *(self._ledger.apply(each.id, settle, known=each) for each in records)
                )
                doubted += sum(1 for each in changed if each and each.status == _UNKNOWN)
        return doubted

    async def _rebuild_alerts(self) -> None:
        """The backup's alerts are older than the records that were kept."""
        stale = {each["subject"] for each in await self._alerts.list(True, 0) if each["kind"] == _UNKNOWN}
        async for records in self._pages({"status": _UNKNOWN}):
            # The ack pool raises the alert of a settlement that it has yet to announce.
            for record in (each for each in records if each.id not in stale and not each.unannounced):
                await self._alerts.open_unknown(record)
            stale -= {each.id for each in records}
        for task_id in stale:
            await self._alerts.close(_UNKNOWN, task_id)

    async def _pages(self, query: Document) -> AsyncIterator[list[Record]]:
        after = ""
        page = partial(self._ledger.find, sort=[("_id", 1)], limit=_RECORDS_A_STEP)
        while records := await page(query | {"_id": {"$gt": after}}):
            yield records
            after = records[-1].id


def _earlier_copy(record: Document) -> Document:
    return {"_id": record["_id"], "created_at": record["created_at"], "revision": {"$lt": record["revision"]}}


def _pause(view: View) -> tuple[list[Change], None]:
    """Providers announce themselves again when they reconnect."""
    gone = [Change("provider", instance, None) for instance in view.providers]
    return [Change("pause", EVERYTHING, Mark(by="restore", at=ids.now_ms())), *gone], None
