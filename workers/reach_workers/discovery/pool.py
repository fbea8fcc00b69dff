"""Discover: exact names first, then the ranking, within what the caller may find."""

from functools import lru_cache

from reach_broker import access
from reach_broker.directory.view import Capability
from reach_broker.search.engine import Scope, SearchEngine, SearchSettings
from reach_broker.settings import Settings
from reach_contracts import ids, limits
from reach_contracts.answers import Discovery, Health, Refusal
from reach_contracts.requests import Discover
from reach_contracts.status import Status
from reach_contracts.wire import measure
from reach_workers.candidates import candidate_of
from reach_workers.discovery.filters import Filter
from reach_workers.discovery.indexer import Indexer
from reach_workers.pool import Pool
from reach_workers.stage import Incoming, Stage

OWN_CHANGE_SECONDS = 120
# Everyone waits for a few new capabilities to be indexed. Only its author waits for a catalog.
SMALL_BACKLOG = 32
HEALTH_WEIGHT: dict[Health, float] = {"healthy": 1, "degraded": 0.95, "offline": 0.95, "circuit_open": 0.9}


class DiscoveryPool(Pool):
    name = "discovery"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.engine = SearchEngine(
            settings.home / "search", settings.cache, SearchSettings(), settings.qdrant_url
        )
        self.indexer = Indexer(self.view, self.engine)
        self._scope = lru_cache(maxsize=256)(self._prepare_scope)
        Stage(self, "discover", {"discover": Discover}, self._discover, prefetch=64)

    async def prepare(self) -> None:
        await self.indexer.catch_up()

    async def started(self) -> None:
        self.background.spawn(self.indexer.run())

    async def stopped(self) -> None:
        self.engine.close()

    async def _discover(self, incoming: Incoming) -> Discovery:
        request: Discover = incoming.request
        query = _checked_query(request)
        if not await self.indexer.reach(min(request.min_view or 0, self.view.version), OWN_CHANGE_SECONDS):
            raise Refusal(Status.OVERLOADED, "Your last registration is still being indexed.")
        if self.indexer.backlog <= SMALL_BACKLOG:
            await self.indexer.reach(self.view.version, 1)
        wanted, now = Filter.of(incoming.identity, incoming.origin, request), ids.now_ms()
        exact = self._exact(query, wanted)
        scope = self._scope(wanted, self.indexer.edition)
        ranking = self.engine.search(query, scope, 2 * request.top_k + 5, incoming.identity.name)
        ranked = [
            (capability, hit.score * HEALTH_WEIGHT[self.admission.health_of(capability.id, now)])
            for hit in ranking.hits
            if (capability := self._version(hit.id, wanted)) and all(each.path != hit.id for each in exact)
        ]
        found = [(capability, 1.0) for capability in exact] + sorted(ranked, key=lambda pair: -pair[1])
        ceiling = (request.context or {}).get("max_latency_ms")
        discovery = Discovery(verdict="clear" if len(exact) == 1 else ranking.verdict)
        for capability, score in found:
            # The filter is a shared shortcut. The access rules have the last word.
            if access.may_call(
                incoming.identity, capability, incoming.origin.scopes
            ) and self._is_quick_enough(capability, ceiling):
                discovery.candidates.append(
                    candidate_of(self.admission, incoming.identity, capability, score, now)
                )
            if len(discovery.candidates) == request.top_k:
                break
        return discovery if discovery.candidates else Discovery()

    def _is_quick_enough(self, capability: Capability, ceiling_ms: object) -> bool:
        if not isinstance(ceiling_ms, int | float):
            return True
        usual_ms = self.health.peek(capability.id).usual_ms
        return (usual_ms if usual_ms is not None else capability.spec.timeout_hint_ms or 0) <= ceiling_ms

    def _exact(self, query: str, wanted: Filter) -> list[Capability]:
        """Capabilities whose id or name the query is. If some match its case too, only those."""
        target = ids.parse_target(query)
        paths = sorted(self.indexer.names.get((target.path if target else query).casefold(), ()))
        paths += sorted(self.indexer.names.get(query.casefold(), set()) - set(paths)) if target else []
        found = [each for path in paths if (each := self._version(path, wanted, target))]
        spelt = target.path if target else query
        return [
            each for each in found if spelt in (each.path, each.path.partition("/")[2], each.spec.name)
        ] or found

    def _version(self, path: str, wanted: Filter, target: ids.Target | None = None) -> Capability | None:
        """The one version that shows: the one that a call without a version would try first."""
        versions = [
            each
            for each in self.view.versions.get(path, ())
            if wanted.passes(each, self.indexer.tags.get(each.id, {}))
            and (not target or target.covers(each.version))
        ]
        return self.admission.best_first(versions)[0] if versions else None

    def _prepare_scope(self, wanted: Filter, _edition: int) -> Scope | None:
        tags = self.indexer.tags
        paths = {
            each.path
            for each in self.view.capabilities.values()
            if wanted.passes(each, tags.get(each.id, {}))
        }
        return None if len(paths) == len(self.view.versions) else self.engine.scope(paths)


def _checked_query(request: Discover) -> str:
    if len(request.query) > limits.QUERY_CHARS:
        message = (
            f"The query has {len(request.query):,} characters, over the limit of {limits.QUERY_CHARS:,}."
        )
        raise Refusal(Status.TOO_LARGE, message)
    if not request.query.strip():
        raise Refusal(Status.BAD_REQUEST, "The query is empty. Say what you want to do.")
    measure(request.context, "The context", limits.CONTEXT_BYTES)
    return request.query.strip()
