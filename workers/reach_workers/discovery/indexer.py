"""Keeps the search index in step with the registry, on a thread, while searches go on."""

import asyncio
import contextlib
from collections import defaultdict
from itertools import islice

from agent_reach.logs import get_logger, where
from reach_broker.directory.view import Capability, Kind, View
from reach_broker.search.engine import Document, SearchEngine
from reach_contracts import ids

log = get_logger(__name__)
PATHS_A_BATCH = 256


class Indexer:
    def __init__(self, view: View, engine: SearchEngine) -> None:
        self.names: defaultdict[str, set[str]] = defaultdict(set)
        """Capability paths, by each case-folded spelling of their name."""
        self.tags: dict[str, dict[str, str]] = {}
        self.edition = 0
        """Rises whenever what a caller may find can have changed."""
        self._view = view
        self._engine = engine
        self._stale: dict[str, int] = {}
        """Paths that the index is behind on, oldest first, each with the version that it is behind since."""
        self._indexing: dict[str, int] = {}
        self._work = asyncio.Event()
        self._progress = asyncio.Condition()
        view.listeners.append(self._changed)

    @property
    def backlog(self) -> int:
        return len(self._stale) + len(self._indexing)

    def _changed(self, kind: Kind, key: str) -> None:
        if kind == "capability":
            self._stale.setdefault(ids.path_of(key), self._view.version)
            self._work.set()
            self.edition += 1

    def _has(self, version: int) -> bool:
        return next(iter((self._indexing or self._stale).values()), version + 1) > version

    async def reach(self, version: int, seconds: float) -> bool:
        """Wait until every change up to `version` can be found. False if that takes longer."""
        if not self._has(version):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds), self._progress:
                    await self._progress.wait_for(lambda: self._has(version))
        return self._has(version)

    async def run(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            await self.catch_up()

    async def catch_up(self) -> None:
        while self._stale:
            self._indexing = dict(islice(self._stale.items(), PATHS_A_BATCH))
            for path in self._indexing:
                del self._stale[path]
            documents = {path: self._document(self._view.versions[path]) for path in self._indexing}
            removed = [path for path, document in documents.items() if document is None]
            try:
                await asyncio.to_thread(self._engine.sync, list(filter(None, documents.values())), removed)
            except Exception as error:
                log.error("indexing_failed", **where(error))
                self._stale = self._indexing | self._stale | self._indexing
                await asyncio.sleep(1)
            self._indexing = {}
            self.edition += 1
            async with self._progress:
                self._progress.notify_all()

    def _document(self, versions: list[Capability]) -> Document | None:
        """The highest version in service speaks for all."""
        specs = [each.parse().spec for each in versions if each.in_service]
        for spec in specs:
            self.tags[spec.id] = spec.tags
        if not specs:
            return None
        spec, path = specs[0], versions[0].path
        for spelling in (spec.name, path, path.partition("/")[2]):
            self.names[spelling.casefold()].add(path)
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
