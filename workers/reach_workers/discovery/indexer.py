"""Keeps the search index in step with the registry, on a thread, while searches go on.

Owners take turns, a batch each, so that one's catalog does not keep another's new tool out of Discover.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import islice, takewhile

from agent_reach.logs import get_logger, where
from reach_broker.directory.view import Kind, View
from reach_broker.memory.wording import AddedWording
from reach_broker.search.engine import Document, SearchEngine
from reach_contracts import ids

log = get_logger(__name__)
PATHS_A_BATCH = 64
# Everyone waits a moment for a few new capabilities to be indexed. Only its author waits for a catalog.
SMALL_BACKLOG = 32
Owner = str | None


class Indexer:
    def __init__(self, view: View, engine: SearchEngine, added: Mapping[str, AddedWording]) -> None:
        self.names: defaultdict[str, set[str]] = defaultdict(set)
        """Capability paths, by each case-folded spelling of their name."""
        self.tags: dict[str, dict[str, str]] = {}
        self.edition = 0
        """Rises with each path that is indexed."""
        self._view = view
        self._engine = engine
        self._added = added
        self._editions: dict[str, int] = {}
        self._stale: dict[Owner, dict[str, int]] = {}
        """Paths that the index is behind on, oldest first, each with the version that it is behind since."""
        self._indexing: dict[Owner, dict[str, int]] = {}
        self._work = asyncio.Event()
        self._progress = asyncio.Condition()
        view.listeners.append(self._changed)

    @property
    def is_behind(self) -> bool:
        return bool(self._stale or self._indexing)

    def _changed(self, kind: Kind, key: str) -> None:
        if kind == "capability":
            self.redo(ids.path_of(key))

    def redo(self, path: str) -> None:
        self._stale.setdefault(self._view.owner_of(path), {}).setdefault(path, self._view.version)
        self._work.set()

    def changed_since(self, edition: int) -> list[str]:
        return list(takewhile(lambda path: self._editions[path] > edition, reversed(self._editions)))

    def has_little_of(self, owner: Owner) -> bool:
        return len(self._stale.get(owner, ())) + len(self._indexing.get(owner, ())) <= SMALL_BACKLOG

    async def reach(self, version: int, of: Callable[[Owner], bool], seconds: float) -> bool:
        """Wait until these owners' changes up to `version` can be found. False if that takes longer."""

        def reached() -> bool:
            backlogs = (*self._indexing.items(), *self._stale.items())
            return all(next(iter(paths.values())) > version or not of(owner) for owner, paths in backlogs)

        if not reached():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds), self._progress:
                    await self._progress.wait_for(reached)
        return reached()

    async def run(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            await self.catch_up()

    async def catch_up(self) -> None:
        while self._stale:
            owner = next(iter(self._stale))
            backlog = self._stale[owner]
            batch = {path: backlog.pop(path) for path in list(islice(backlog, PATHS_A_BATCH))}
            if not backlog:
                del self._stale[owner]
            self._indexing = {owner: batch}
            documents = {path: self._document(path) for path in batch}
            removed = [path for path, document in documents.items() if document is None]
            try:
                await asyncio.to_thread(self._engine.sync, list(filter(None, documents.values())), removed)
            except Exception as error:
                log.error("indexing_failed", **where(error))
                self._stale[owner] = batch | self._stale.get(owner, {}) | batch
                await asyncio.sleep(1)
            self._indexing = {}
            if owner in self._stale:
                self._stale[owner] = self._stale.pop(owner)
            for path in batch:
                self.edition += 1
                self._editions.pop(path, None)
                self._editions[path] = self.edition
            async with self._progress:
                self._progress.notify_all()

    def _document(self, path: str) -> Document | None:
        """The highest version in service speaks for all."""
        specs = [each.parse().spec for each in self._view.versions.get(path, ()) if each.in_service]
        if not specs:
            return None
        for spec in specs:
            self.tags[spec.id] = spec.tags
            for spelling in (spec.name, path, path.partition("/")[2]):
                self.names[spelling.casefold()].add(path)
        spec = self._added[path].applied_to(specs[0]) if path in self._added else specs[0]
        return Document(
            id=path,
            domain=spec.domain,
            name=spec.name,
            description=spec.description,
            input_schema=spec.input_schema,
            examples=tuple(spec.examples),
            counter_examples=tuple(spec.counter_examples),
            triggers=tuple(spec.triggers),
        )
