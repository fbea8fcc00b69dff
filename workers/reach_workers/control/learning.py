"""Feedback, and the operator's hold on what Discover has learned."""

from typing import Any

from pydantic import Field

from reach_broker.memory.attribution import Taught
from reach_broker.memory.lessons import EVERYONE, LessonStore
from reach_broker.memory.settings import MemorySettings
from reach_broker.mongo import Document
from reach_contracts import ids
from reach_contracts.control import Nothing
from reach_contracts.identity import Glob
from reach_contracts.memory import Feedback
from reach_contracts.requests import Key
from reach_contracts.wire import StrictModel
from reach_workers.control.methods import Service, acting_on, method
from reach_workers.discovery.routes import LESSONS
from reach_workers.following import announce_and_wait
from reach_workers.stage import Incoming


class Which(StrictModel):
    identity: Key | None = None
    capability: Glob | None = None


class LessonQuery(Which):
    limit: int = Field(default=100, ge=1, le=1_000)


class Switch(StrictModel):
    on: bool
    identity: Key = EVERYONE


class Learning(Service):
    async def prepare(self) -> None:
        self._settings = MemorySettings.load(self.pool.settings.home)
        self._store = LessonStore(self.pool.database)
        await self._store.prepare()

    @method("feedback")
    async def feedback(self, incoming: Incoming, params: Feedback) -> dict[str, bool]:
        origin, helpful = incoming.origin, params.helpful
        path = self.pool.admission.versions(incoming.identity, origin, params.capability_id)[0].path
        if not self._settings.learning or await self._store.switched_off() & {EVERYONE, origin.caller}:
            return {"learned": False}
        lesson = Taught(
            origin.caller, path, params.query.strip(), helpful, helpful, origin.user, origin.subject
        )
        await self._store.add([lesson], self._settings.keep_learned_days)
        await announce_and_wait(self.pool, LESSONS, [origin.caller])
        return {"learned": True}

    @method("learning.status", operator_only=True)
    async def status(self, incoming: Incoming, params: Nothing) -> dict[str, Any]:
        off = await self._store.switched_off()
        return {
            "on": self._settings.learning and EVERYONE not in off,
            "off_for": sorted(off - {EVERYONE}),
            "lessons": await self._store.counts(),
        }

    @method("learning.list", operator_only=True, audited=True)
    async def list_lessons(self, incoming: Incoming, params: LessonQuery) -> list[Document]:
        return await self._store.find(self._wanted(incoming, params), params.limit)

    @method("learning.reset", operator_only=True, audited=True)
    async def reset(self, incoming: Incoming, params: Which) -> dict[str, int]:
        removed = await self._store.remove(self._wanted(incoming, params))
        await announce_and_wait(self.pool, LESSONS, None)
        return {"removed": removed}

    @method("learning.switch", operator_only=True, audited=True)
    async def switch(self, incoming: Incoming, params: Switch) -> dict[str, Any]:
        """While it is off, nothing is learned and lessons are set aside. They count again once it is on."""
        acting_on(incoming, f"{params.identity} {'on' if params.on else 'off'}")
        await self._store.switch(params.identity, params.on)
        await announce_and_wait(self.pool, LESSONS, [])
        return await self.status(incoming, Nothing())

    @method("learning.reload", operator_only=True)
    async def reload(self, incoming: Incoming, params: Nothing) -> None:
        await announce_and_wait(self.pool, LESSONS, None)

    def _wanted(self, incoming: Incoming, which: Which) -> Document:
        acting_on(incoming, f"{which.identity or '*'} {which.capability or '*'}")
        wanted: Document = {"learner": which.identity} if which.identity else {}
        if which.capability:
            wanted["capability"] = {"$in": list(set(map(ids.path_of, self.matching(which.capability))))}
        return wanted
