"""The part of the index that one filter may find. It is worked out once, and then kept up to date."""

import asyncio
import re
import time
from functools import lru_cache

from reach_broker.directory.view import Capability, View
from reach_broker.search.engine import SearchEngine
from reach_workers.candidates import spec_of
from reach_workers.discovery.filters import Filter
from reach_workers.discovery.indexer import Indexer

_SLICE_SECONDS = 0.002


class Shelf:
    def __init__(self, view: View, indexer: Indexer, engine: SearchEngine, wanted: Filter) -> None:
        self.scope = engine.scope(())
        self._view = view
        self._indexer = indexer
        self._engine = engine
        self._wanted = wanted
        self._edition = 0
        self._updating = asyncio.Lock()
        # Most paths are outside a narrow grant, and this tells so without matching a glob.
        starts = (re.escape(re.split(r"[*?[@]", glob)[0]) for glob in wanted.allowed)
        self._may_pass = re.compile("" if wanted.owner else "|".join(starts)).match
        reads_tags = bool(wanted.tags or wanted.context)
        self._passes = lru_cache(maxsize=256)(
            lambda each: wanted.passes(each, spec_of(each).tags if reads_tags else {})
        )

    def versions(self, path: str) -> list[Capability]:
        """As they are now, whatever the index holds."""
        return [each for each in self._view.versions.get(path, ()) if self._passes(each)]

    async def update(self) -> None:
        """In slices, since a new filter over a large catalog must not hold up other requests."""
        if self._edition == self._indexer.edition:
            return
        async with self._updating:
            edition, tags, members = self._indexer.edition, self._indexer.tags, {}
            pause_at = time.monotonic() + _SLICE_SECONDS
            for path in filter(self._may_pass, self._indexer.changed_since(self._edition)):
                versions = self._view.versions.get(path, ())
                members[path] = any(self._wanted.passes(each, tags.get(each.id, {})) for each in versions)
                if time.monotonic() > pause_at:
                    await asyncio.sleep(0)
                    pause_at = time.monotonic() + _SLICE_SECONDS
            self._engine.rescope(self.scope, members)
            self._edition = edition
