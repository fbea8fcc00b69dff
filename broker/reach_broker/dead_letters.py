"""Messages that could not be read, or that killed the workers that took them."""

import re

from reach_broker.mongo import EXPIRY_INDEX, Database, Document, expiry
from reach_contracts import ids, limits

KEPT_BYTES = limits.MIB
_TOKEN = re.compile(rb'("(?:user_token|chain_token)"\s*:\s*")[^"]*')


def without_tokens(body: bytes) -> bytes:
    return _TOKEN.sub(rb"\1", body)


class DeadLetters:
    def __init__(self, database: Database, keep_days: float) -> None:
        self._letters = database["dead_letters"]
        self._keep_days = keep_days

    async def prepare(self) -> None:
        await self._letters.create_indexes([EXPIRY_INDEX])

    async def add(self, letter: Document) -> None:
        """A letter has an `id`, `stage`, `sender`, `reason`, `body`, and the `size` that the body had."""
        now, letter_id = ids.now_ms(), letter.pop("id")
        kept = {"at": now, "cut": letter["size"] > KEPT_BYTES, "expires_at": expiry(now, self._keep_days)}
        await self._letters.update_one({"_id": letter_id}, {"$setOnInsert": letter | kept}, upsert=True)

    async def list(self, limit: int) -> list[Document]:
        found = self._letters.find({}, {"body": 0, "expires_at": 0}).sort("_id", -1).limit(limit)
        return [{"id": letter.pop("_id"), **letter} async for letter in found]

    async def get(self, letter_id: str) -> Document | None:
        return await self._letters.find_one({"_id": letter_id}, {"_id": 0, "expires_at": 0})

    async def remove(self, letter_id: str) -> None:
        await self._letters.delete_one({"_id": letter_id})
