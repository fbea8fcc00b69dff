"""Sources in MongoDB, each under its identity's name."""

from pymongo.errors import DuplicateKeyError

from reach_broker.mongo import Database
from reach_broker.sources.model import StoredSource


class SourceStore:
    def __init__(self, database: Database) -> None:
        self._sources = database["sources"]

    async def get(self, identity: str) -> StoredSource | None:
        found = await self._sources.find_one({"_id": identity})
        return StoredSource.model_validate_json(found["text"]) if found else None

    async def revisions(self) -> dict[str, int]:
        return {each["_id"]: each["revision"] async for each in self._sources.find({}, {"revision": 1})}

    async def replace(self, stored: StoredSource, now: int) -> StoredSource | None:
        """Write it as a later revision. None if another writer has changed the source since it was read."""
        # From the clock, so that a source that is removed and made again never repeats a revision.
        after = stored.model_copy(update={"revision": max(now, stored.revision + 1)})
        try:
            await self._sources.replace_one(
                {"_id": stored.source.identity, "revision": stored.revision},
                {"revision": after.revision, "text": after.model_dump_json()},
                upsert=True,
            )
        except DuplicateKeyError:
            return None
        return after

    async def delete(self, identity: str) -> None:
        await self._sources.delete_one({"_id": identity})
