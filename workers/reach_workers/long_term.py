"""Long-term memory in the pools: counting what happens, and drawing hints from it."""

import time
from itertools import islice

from reach_broker import access
from reach_broker.directory.view import Capability, View
from reach_broker.memory.outlook import Outlook, outlook_of
from reach_broker.memory.settings import MemorySettings
from reach_broker.memory.usage import UsageStore
from reach_broker.memory.week import week_and_hour
from reach_broker.mongo import EXPIRY_INDEX, expiry
from reach_contracts import ids
from reach_contracts.identity import Identity
from reach_workers.following import Keys, Mirror, announce, follow
from reach_workers.pool import Pool
from reach_workers.stage import Incoming

OUTLOOKS = "outlooks"
MOST_HINTS = 3
_FLUSH_SECONDS = 1
# Successes change an outlook slowly.
_UNEVENTFUL_SECONDS = 60
_REVIEWS_A_FLUSH = 20


def may_see(view: View, identity: Identity, path: str, scopes: list[list[str]]) -> bool:
    """Whether it may call, or owns, some version."""
    return any(
        each.owner == identity.name or access.may_call(identity, each, scopes)
        for each in view.versions.get(path, ())
    )


class Chronicle:
    """Writes what is counted in `usage`, and keeps the stored outlooks in step with it."""

    def __init__(self, pool: Pool, settings: MemorySettings) -> None:
        self.usage = UsageStore(pool.database, settings)
        self._pool = pool
        self._outlooks = pool.database.hasty(OUTLOOKS)
        self._due: dict[str, float] = {}
        pool.background.every(_FLUSH_SECONDS, self._flush)

    async def prepare(self) -> None:
        await self.usage.prepare()
        await self._outlooks.create_indexes([EXPIRY_INDEX])

    async def _flush(self) -> None:
        now = time.monotonic()
        for path, eventful in (await self.usage.flush()).items():
            self._due[path] = now if eventful else self._due.get(path, now + _UNEVENTFUL_SECONDS)
        for path in list(islice((path for path, at in self._due.items() if at <= now), _REVIEWS_A_FLUSH)):
            del self._due[path]
            await self._review(path)

    async def _review(self, path: str) -> None:
        if not (versions := self._pool.view.versions.get(path)):
            return
        schema = self._pool.admission.best_first(versions)[0].parse().spec.input_schema
        outlook = outlook_of(await self.usage.hours(path), schema)
        if outlook == Outlook():
            before = await self._outlooks.find_one_and_delete({"_id": path})
        else:
            stored = outlook.model_dump() | {"expires_at": expiry(ids.now_ms(), self.usage.keep_days)}
            before = await self._outlooks.find_one_and_replace({"_id": path}, stored, upsert=True)
        if outlook != Outlook.model_validate(before or {}):
            announce(self._pool, OUTLOOKS, [path])


class Outlooks:
    def __init__(self, pool: Pool, settings: MemorySettings) -> None:
        self._view = pool.view
        self._zone = settings.timezone
        self._stored = Mirror(pool, OUTLOOKS, Outlook)
        follow(pool, OUTLOOKS, self.load)

    async def load(self, paths: Keys = None) -> None:
        await self._stored.load(paths)

    def usually_fails(self, path: str, caller: str, now: int) -> bool:
        outlook = self._stored.of.get(path)
        return outlook is not None and outlook.is_bad(week_and_hour(now, self._zone)[1], caller)

    def hints(self, incoming: Incoming, capability: Capability) -> list[str]:
        if not (outlook := self._stored.of.get(capability.path)):
            return []
        identity = incoming.identity
        hidden = access.hidden_params(
            access.grants_for(identity, capability.id, capability.owner), capability
        )
        return [
            hint.text
            for hint in outlook.hints
            if hint.parameter not in hidden
            and (not hint.mentions or may_see(self._view, identity, hint.mentions, incoming.origin.scopes))
        ][:MOST_HINTS]
