"""MongoDB: the connection, the stored format's version, and expiry. The only module that imports Motor."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from motor.motor_asyncio import AsyncIOMotorClient, AsyncIOMotorCollection
from pymongo import IndexModel, ReturnDocument, WriteConcern
from pymongo.errors import BulkWriteError

from reach_broker.settings import Settings

FORMAT_VERSION = 1
DUPLICATE_KEY = 11000
Document = dict[str, Any]
Collection = AsyncIOMotorCollection[Document]
EXPIRY_INDEX = IndexModel("expires_at", expireAfterSeconds=0, sparse=True)


class NewerFormat(RuntimeError):
    pass


class _Durable(WriteConcern):
    """Journaled, on a majority if there are replicas. Collections are opened before that is known.

    With `majority`, MongoDB leaves waiting for the journal to replication. A standalone server has none, so
    it answers before the journal is written, and a crash loses what it confirmed.
    """

    standalone = False

    @property
    def document(self) -> Document:
        return {"w": 1 if self.standalone else "majority", "j": True}


class Database:
    def __init__(self, settings: Settings) -> None:
        self._client: AsyncIOMotorClient[Document] = AsyncIOMotorClient(
            settings.mongo_url,
            serverSelectionTimeoutMS=2_000,
            connectTimeoutMS=2_000,
            socketTimeoutMS=60_000,
            appname="agent-reach",
            tz_aware=True,
        )
        self._durable = _Durable(w="majority", j=True)
        self._database = self._client.get_database(settings.mongo_database, write_concern=self._durable)

    def __getitem__(self, name: str) -> Collection:
        """A collection whose writes are journaled on a majority before they return."""
        return self._database[name]

    def hasty(self, name: str) -> Collection:
        """The same collection, for writes that a crash may lose."""
        return self._database.get_collection(name, write_concern=WriteConcern(w=1, j=False))

    async def collection_names(self) -> list[str]:
        return await self._database.list_collection_names()

    async def check_format(self) -> None:
        """Comes before any other write, and also learns what kind of server this is."""
        hello = await self._database.command("hello")
        self._durable.standalone = "setName" not in hello and hello.get("msg") != "isdbgrid"
        stored = await self["meta"].find_one_and_update(
            {"_id": "format"},
            {"$setOnInsert": {"version": FORMAT_VERSION}},
            upsert=True,
            return_document=ReturnDocument.AFTER,
        )
        if stored and stored["version"] > FORMAT_VERSION:
            raise NewerFormat(
                f"The database '{self._database.name}' is in format {stored['version']}, and this release "
                f"reads up to format {FORMAT_VERSION}. Nothing was changed. Upgrade agent-reach."
            )

    def close(self) -> None:
        self._client.close()


async def insert_new(collection: Collection, documents: Sequence[Document]) -> set[int]:
    """Insert what is not there yet. Returns the positions of the documents that a unique index refused."""
    try:
        await collection.insert_many(documents, ordered=False)
    except BulkWriteError as error:
        return duplicates_in(error)
    return set()


def duplicates_in(error: BulkWriteError) -> set[int]:
    """Raises the error again if anything else went wrong."""
    failures = error.details["writeErrors"]
    if error.details.get("writeConcernErrors") or any(each["code"] != DUPLICATE_KEY for each in failures):
        raise error
    return {failure["index"] for failure in failures}


def expiry(at_ms: float, days: float = 0) -> datetime:
    return datetime.fromtimestamp(at_ms / 1000 + days * 86_400, UTC)
