"""Restoring a backup, with the pools stopped.

The whole file is read and checked before anything changes. A restore that is interrupted can be run again,
and leaves nothing that would run meanwhile: the pause is written before any task is.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import bson

from reach_broker.backup.archive import ArchiveReader, BackupError
from reach_broker.backup.doubt import Doubts
from reach_broker.backup.logins import Logins
from reach_broker.directory.log import Directory
from reach_broker.directory.view import Change, Mark, View
from reach_broker.ledger.store import OPEN, Ledger
from reach_broker.mongo import FORMAT_VERSION, Database, Document, insert_new
from reach_broker.settings import Settings
from reach_contracts import ids

EVERYTHING = "*"
_RECORDS_A_STEP = 500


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
        self._present = Directory(database)

    async def check(self, replace: bool) -> None:
        if any(queue["name"].startswith("reach.events:") for queue in await self._logins.queues()):
            raise BackupError("Workers are running. Stop every pool and gateway, but not the servers.")
        await self._present.refresh()
        view = self._present.view
        if not replace and (view.capabilities or any(i.role == "agent" for i in view.identities.values())):
            raise BackupError("This installation holds data. Add --replace to overwrite it with the backup.")
        if taken := await self._logins.foreign() & {login["name"] for login in self._contents.logins}:
            raise BackupError(
                f"RabbitMQ has a user '{min(taken)}' that is not the broker's. Rename it first."
            )

    async def write(self) -> Document:
        # Records that are here are newer than the backup's, and know of keys that it does not.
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
        for login in self._contents.logins:
            await self._logins.put(login)
        await self._ledger.close()
        return {"backed_up_at": self._contents.at, "documents": dict(counts), "outcome_unknown": in_doubt}

    async def _insert(self, *, directory: bool) -> Counter[str]:
        counts: Counter[str] = Counter()
        for block in self._contents.archive.blocks():
            if (name := block.get("collection")) and (name == "directory") == directory:
                documents = bson.decode_all(block["documents"])
                await insert_new(self._database[name], documents)
                counts[name] += len(documents)
        return counts

    async def _settle_doubtful(self, doubts: Doubts) -> int:
        settled, after = 0, ""
        unfinished = OPEN | {"settled_at": None}
        page = partial(self._ledger.find, sort=[("_id", 1)], limit=_RECORDS_A_STEP)
        while records := await page(unfinished | {"_id": {"$gt": after}}):
            changed = await asyncio.gather(
                *(self._ledger.apply(each.id, doubts.settle, known=each) for each in records)
            )
            settled += sum(1 for each in changed if each and each.state == "settled")
            after = records[-1].id
        return settled


def _pause(view: View) -> tuple[list[Change], None]:
    """Providers announce themselves again when they reconnect."""
    gone = [Change("provider", instance, None) for instance in view.providers]
    return [Change("pause", EVERYTHING, Mark(by="restore", at=ids.now_ms())), *gone], None
