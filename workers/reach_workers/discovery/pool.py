"""The discovery pool: the index, what is learned, and the way in."""

from collections import Counter

from reach_broker.memory.settings import MemorySettings
from reach_broker.memory.wording import AddedWording
from reach_broker.search.engine import SearchEngine, SearchSettings
from reach_broker.settings import Settings
from reach_contracts import limits
from reach_contracts.answers import Discovery, Refusal
from reach_contracts.requests import Discover
from reach_contracts.status import Status
from reach_contracts.wire import measure
from reach_workers.discovery.finder import Finder
from reach_workers.discovery.indexer import Indexer
from reach_workers.discovery.inspector import Inspector
from reach_workers.discovery.lessons import Lessons
from reach_workers.discovery.observer import Observer
from reach_workers.discovery.routes import WORDING
from reach_workers.following import Keys, Mirror, follow
from reach_workers.long_term import Outlooks
from reach_workers.pool import Pool
from reach_workers.stage import Incoming, Stage

OWN_CHANGE_SECONDS = 120
OTHERS_CHANGE_SECONDS = 1
# Well under the prefetch, so that one identity's requests never fill the window that all come through.
MOST_OPEN_BY_ONE = 512
PREFETCH = 2_048


class DiscoveryPool(Pool):
    name = "discovery"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        memory, search = MemorySettings.load(settings.home), SearchSettings.load(settings.home)
        self.engine = SearchEngine(settings.home / "search", settings.cache, search, settings.qdrant_url)
        self.wording = Mirror(self, WORDING, AddedWording)
        self.indexer = Indexer(self.view, self.engine, self.wording.of)
        self.lessons = Lessons(self, self.engine, memory)
        self.outlooks = Outlooks(self, memory)
        self.finder = Finder(self)
        self._observer = Observer(self, memory)
        self._inspector = Inspector(self, memory)
        self._open: Counter[str] = Counter()
        follow(self, WORDING, self._reword)
        Stage(self, "discover", {"discover": Discover}, self._discover, PREFETCH)

    async def prepare(self) -> None:
        """All is indexed before any request is taken, so a new model gives no answer from half an index."""
        await self.wording.load()
        await self.indexer.catch_up()
        await self.lessons.load()

    async def connected(self) -> None:
        await self._observer.connected()
        await self._inspector.connected()
        self.background.spawn(self.until_stored(self._reload))

    async def _reload(self) -> None:
        """What was announced while this worker was not listening."""
        await self.outlooks.load()
        await self.lessons.load()
        await self._reword(None)

    async def started(self) -> None:
        self.background.spawn(self.indexer.run())

    async def stopped(self) -> None:
        self.engine.close()

    async def _reword(self, paths: Keys) -> None:
        for path in await self.wording.load(paths):
            self.indexer.redo(path)
        await self.indexer.reach(self.view.version, self.indexer.has_little_of, OWN_CHANGE_SECONDS)

    async def _discover(self, incoming: Incoming) -> Discovery:
        request: Discover = incoming.request
        caller = incoming.origin.caller
        _check(request)
        if self._open[caller] >= MOST_OPEN_BY_ONE:
            message = f"'{caller}' has {MOST_OPEN_BY_ONE} Discover requests open already."
            raise Refusal(Status.OVERLOADED, message, retry_after_ms=500)
        self._open[caller] += 1
        try:
            if self.indexer.is_behind:
                await self.await_own_changes(incoming)
            discovery, is_name = await self.finder.find(incoming.identity, incoming.origin, request)
        finally:
            self._open[caller] -= 1
        for candidate in discovery.candidates:
            candidate.hints = self.outlooks.hints(incoming, self.view.capabilities[candidate.capability_id])
        if not is_name and (request.context or {}).get("learn") is not False:
            self._observer.answered(incoming, discovery)
        return discovery

    async def await_own_changes(self, incoming: Incoming) -> None:
        identity, indexer = incoming.identity, self.indexer
        # These two register for others as well.
        is_everyones = identity.role in ("operator", "gateway")
        version = min(incoming.request.min_view or 0, self.view.version)
        if not await indexer.reach(
            version, lambda owner: is_everyones or owner == identity.name, OWN_CHANGE_SECONDS
        ):
            raise Refusal(Status.OVERLOADED, "Your last registration is still being indexed.")
        await indexer.reach(self.view.version, indexer.has_little_of, OTHERS_CHANGE_SECONDS)


def _check(request: Discover) -> None:
    if len(request.query) > limits.QUERY_CHARS:
        message = (
            f"The query has {len(request.query):,} characters, over the limit of {limits.QUERY_CHARS:,}."
        )
        raise Refusal(Status.TOO_LARGE, message)
    if not request.query.strip():
        raise Refusal(Status.BAD_REQUEST, "The query is empty. Say what you want to do.")
    measure(request.query, "The query", limits.ENVELOPE_BYTES)
    if request.context:
        measure(request.context, "The context", limits.CONTEXT_BYTES)
