"""Keeps the engine's lessons the same as those in MongoDB, which all discovery workers share."""

import asyncio
from collections import Counter
from dataclasses import replace

from reach_broker.directory.view import Kind
from reach_broker.memory.lessons import EVERYONE, LessonStore
from reach_broker.memory.settings import MemorySettings
from reach_broker.mongo import Document
from reach_broker.search.engine import Lesson, SearchEngine
from reach_broker.search.lessons import MAX_PER_DOCUMENT, MAX_PER_LEARNER
from reach_workers.discovery.routes import LESSONS
from reach_workers.following import Keys, follow
from reach_workers.pool import Pool

Revision = tuple[str, int]
"""A stored lesson's id and time."""


class Lessons:
    def __init__(self, pool: Pool, engine: SearchEngine, settings: MemorySettings) -> None:
        self.store = LessonStore(pool.database)
        self._pool = pool
        self._view = pool.view
        self._engine = engine
        self._enabled = settings.learning
        self._off: set[str] = set()
        self._taught: dict[str, dict[Revision, Lesson]] = {}
        self._stale: set[str] = set()
        self._loading = asyncio.Lock()
        follow(pool, LESSONS, self.load)
        pool.view.listeners.append(self._changed)

    def _changed(self, kind: Kind, key: str) -> None:
        if kind == "identity" and key in self._taught:
            self._pool.background.spawn(self.load([key]))

    def are_on(self, learner: str) -> bool:
        return self._enabled and EVERYONE not in self._off and learner not in self._off

    async def load(self, learners: Keys = None) -> None:
        if not self._enabled:
            return
        self._off = await self.store.switched_off()
        for learner in {*await self.store.learners(), *self._taught} if learners is None else learners:
            # Requests that wait together share one read.
            self._stale.add(learner)
            async with self._loading:
                if learner in self._stale:
                    self._stale.remove(learner)
                    await self._load(learner)

    async def _load(self, learner: str) -> None:
        if learner not in self._view.identities:
            await self._pool.directory.refresh()
        # An identity that takes a removed one's name does not inherit its lessons.
        identity = self._view.identities.get(learner)
        stored = await self._trimmed(
            await self.store.outline(learner, identity.created_at) if identity else []
        )
        before = self._taught.get(learner, {})
        taught = {revision: before[revision] for revision in stored & before.keys()}
        documents = await self.store.read([key for key, _ in stored - before.keys()])
        new = [
            Lesson(each["capability"], each["query"], each["positive"], dict(each.get("vectors", ())))
            for each in documents
        ]
        for each, lesson in zip(documents, new, strict=True):
            taught[each["_id"], each["at"]] = replace(lesson, vectors={})
        if gone := set(before.values()) - set(taught.values()):
            await asyncio.to_thread(self._engine.retract, learner, list(gone))
        vectors = await asyncio.to_thread(self._engine.teach, learner, new) if new else []
        self._taught[learner] = taught
        await self.store.keep_vectors(
            {
                each["_id"]: computed
                for each, lesson, computed in zip(documents, new, vectors, strict=True)
                if computed != lesson.vectors
            }
        )

    async def _trimmed(self, outline: list[Document]) -> set[Revision]:
        """Deletes what the engine has no room for, so that no text is kept without a use."""
        kept: set[Revision] = set()
        surplus = []
        counts: Counter[str] = Counter()
        for each in outline:
            counts[each["capability"]] += 1
            if counts[each["capability"]] <= MAX_PER_DOCUMENT and len(kept) < MAX_PER_LEARNER:
                kept.add((each["_id"], each["at"]))
            else:
                surplus.append(each["_id"])
        if surplus:
            await self.store.remove({"_id": {"$in": surplus}, "at": {"$lte": outline[0]["at"]}})
        return kept
