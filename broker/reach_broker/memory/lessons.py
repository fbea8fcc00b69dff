"""Learned queries in MongoDB. Their vectors are kept with them, so that deleting a lesson leaves nothing."""

from collections.abc import Mapping, Sequence

from pymongo import IndexModel, UpdateOne

from reach_broker.memory.attribution import Taught
from reach_broker.mongo import EXPIRY_INDEX, Database, Document, expiry
from reach_contracts import ids

EVERYONE = "*"
_SHOWN = ("learner", "capability", "query", "positive", "missed", "at", "user", "subject")


class LessonStore:
    def __init__(self, database: Database) -> None:
        self._lessons = database["lessons"]
        self._switches = database["learning_switches"]

    async def prepare(self) -> None:
        await self._lessons.create_indexes([EXPIRY_INDEX, IndexModel([("learner", 1), ("at", -1)])])

    async def add(self, lessons: Sequence[Taught], keep_days: float) -> None:
        """A repeated lesson is stored once, and the latest word on it stands."""
        now = ids.now_ms()
        writes = []
        for each in lessons:
            fields = {"capability": each.path, "at": now, "expires_at": expiry(now, keep_days)}
            fields |= {name: value for name, value in each._asdict().items() if name in _SHOWN}
            update = {"$max": {"missed": fields.pop("missed")}, "$set": fields}
            key = ids.digest(each.learner, each.path, each.query, each.user or "", each.subject or "")
            writes.append(UpdateOne({"_id": key}, update, upsert=True))
        await self._lessons.bulk_write(writes)

    async def learners(self, wanted: Document | None = None) -> list[str]:
        return await self._lessons.distinct("learner", wanted)

    async def outline(self, learner: str, since: int) -> list[Document]:
        """Newest first: each lesson's id, capability and time."""
        found = self._lessons.find({"learner": learner, "at": {"$gte": since}}, {"capability": 1, "at": 1})
        return await found.sort([("at", -1), ("_id", 1)]).to_list()

    async def read(self, lesson_ids: list[str]) -> list[Document]:
        return await self._lessons.find({"_id": {"$in": lesson_ids}}).sort("at").to_list()

    async def keep_vectors(self, vectors: Mapping[str, Mapping[str, bytes]]) -> None:
        """By lesson id, then by model."""
        if vectors:
            await self._lessons.bulk_write(
                [
                    UpdateOne({"_id": key}, {"$set": {"vectors": list(each.items())}})
                    for key, each in vectors.items()
                ]
            )

    async def find(self, wanted: Document, limit: int) -> list[Document]:
        found = self._lessons.find(wanted, {"_id": 0, **dict.fromkeys(_SHOWN, 1)})
        return await found.sort("at", -1).limit(limit).to_list()

    async def counts(self) -> dict[str, int]:
        groups = self._lessons.aggregate([{"$sortByCount": "$learner"}])
        return {group["_id"]: group["count"] async for group in groups}

    async def remove(self, wanted: Document) -> int:
        return (await self._lessons.delete_many(wanted)).deleted_count

    async def switched_off(self) -> set[str]:
        """Identities, or `EVERYONE`."""
        return set(await self._switches.distinct("_id"))

    async def switch(self, learner: str, on: bool) -> None:
        if on:
            await self._switches.delete_one({"_id": learner})
        else:
            await self._switches.replace_one({"_id": learner}, {"at": ids.now_ms()}, upsert=True)
