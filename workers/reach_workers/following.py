"""Collections that workers keep in memory, so that no request waits for MongoDB.

Whoever writes one announces the keys. Announcements can be lost, so followers also reload now and then.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import Generic, TypeVar

from pydantic import BaseModel

from reach_contracts import ids
from reach_workers.pool import Event, Pool

Stored = TypeVar("Stored", bound=BaseModel)
Keys = list[str] | None
"""None is all of them."""
RELOAD_SECONDS = 300
CONFIRM_SECONDS = 5


def follow(pool: Pool, name: str, reload: Callable[[Keys], Awaitable[None]]) -> None:
    async def catch_up(event: Event) -> None:
        await pool.until_stored(lambda: reload(event["keys"]))
        if event["ticket"]:
            pool.broadcast(event["ticket"])

    def heard(event: Event) -> None:
        pool.background.spawn(catch_up(event))

    pool.on_event[f"changed:{name}"] = heard
    pool.background.every(RELOAD_SECONDS, lambda: reload(None))


def announce(pool: Pool, name: str, keys: Keys, ticket: str | None = None) -> None:
    pool.broadcast(f"changed:{name}", keys=keys, ticket=ticket)


async def announce_and_wait(pool: Pool, name: str, keys: Keys) -> None:
    """Until a follower has the change, so that the caller's next request meets it. There may be none."""
    with listening(pool) as (ticket, replies), contextlib.suppress(TimeoutError):
        announce(pool, name, keys, ticket)
        await asyncio.wait_for(replies.get(), CONFIRM_SECONDS)


@contextlib.contextmanager
def listening(pool: Pool) -> Iterator[tuple[str, asyncio.Queue[Event]]]:
    """A ticket, and what workers broadcast under it."""
    ticket, replies = ids.new_id(), asyncio.Queue[Event]()
    pool.on_event[ticket] = replies.put_nowait
    try:
        yield ticket, replies
    finally:
        del pool.on_event[ticket]


class Mirror(Generic[Stored]):
    """A whole collection, by `_id`."""

    def __init__(self, pool: Pool, name: str, model: type[Stored]) -> None:
        self.of: dict[str, Stored] = {}
        self._collection = pool.database[name]
        self._model = model
        self._loading = asyncio.Lock()

    async def load(self, keys: Keys = None) -> list[str]:
        """Returns the keys that changed."""
        async with self._loading:
            found = self._collection.find({} if keys is None else {"_id": {"$in": keys}})
            stored = {each["_id"]: self._model.model_validate(each) async for each in found}
            looked_at = self.of | stored if keys is None else keys
            changed = [key for key in looked_at if self.of.get(key) != stored.get(key)]
            for key in changed:
                if key in stored:
                    self.of[key] = stored[key]
                else:
                    del self.of[key]
            return changed
