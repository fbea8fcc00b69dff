"""Discover: exact names first, then the ranking, within what the caller may find. Nothing here is stored."""

import asyncio
from collections import defaultdict
from functools import lru_cache, partial
from typing import TYPE_CHECKING, NamedTuple

from reach_broker import access
from reach_broker.directory.view import Capability
from reach_broker.policy.chain import Origin
from reach_broker.search import scoring
from reach_contracts import ids
from reach_contracts.answers import Candidate, Discovery, Health
from reach_contracts.identity import Identity
from reach_contracts.requests import Discover
from reach_workers.candidates import candidate_of, spec_of
from reach_workers.discovery.filters import Filter, latency_ceiling
from reach_workers.discovery.shelves import Shelf

if TYPE_CHECKING:
    from reach_workers.discovery.pool import DiscoveryPool

# Taken off a fit: enough to lose a close call, and too little to lose to a clearly worse match.
DEMOTION: dict[Health, float] = {"healthy": 0, "degraded": 0.06, "offline": 0.06, "circuit_open": 0.1}
BAD_HOUR_DEMOTION = 0.06
SPARE_HITS = 8
HITS_UNDER_A_CEILING = 500
# A shorter search is over sooner than a thread could take it.
LONG_QUERY_CHARS = 1_000


class Match(NamedTuple):
    capability: Capability
    fit: float
    demoted: float


class Finder:
    def __init__(self, pool: "DiscoveryPool") -> None:
        self._pool = pool
        self._shelf = lru_cache(maxsize=1_024)(partial(Shelf, pool.view, pool.indexer, pool.engine))
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, identity: Identity, origin: Origin, request: Discover) -> tuple[Discovery, bool]:
        """The answer, and whether the query was a name. Identities take turns, a search each."""
        query, ceiling_ms = request.query.strip(), latency_ceiling(request)
        shelf = self._shelf(Filter.of(identity, origin, request))
        async with self._turns[identity.name]:
            await asyncio.sleep(0)
            await shelf.update()
            wanted = request.top_k + SPARE_HITS
            matches, searched = await self._matches(query, shelf, wanted, identity, ceiling_ms)
            if ceiling_ms is not None and len(matches) < request.top_k and searched > wanted:
                matches, _ = await self._matches(query, shelf, HITS_UNDER_A_CEILING, identity, ceiling_ms)
        exact = self._exact(query, shelf, ceiling_ms)
        named = {each.path for each in exact}
        scored = [(each, 1.0) for each in exact]
        scored += [
            (m.capability, scoring.score(m.demoted)) for m in matches if m.capability.path not in named
        ]
        discovery = Discovery(
            candidates=[
                self._candidate(identity, capability, score)
                for capability, score in scored[: request.top_k]
                # The shelf is a shared shortcut. The access rules have the last word.
                if access.may_call(identity, capability, origin.scopes)
            ]
        )
        if exact:
            discovery.verdict = "clear" if len(exact) == 1 else "close_call"
        elif matches:
            first, *rest = matches
            # Health can settle a tie between twins, but does not make a clear lead doubtful.
            leads = (max(first.fit - each.fit, first.demoted - each.demoted) for each in rest)
            discovery.verdict = scoring.verdict(max(m.fit for m in matches), min(leads, default=1), searched)
        return discovery, bool(exact)

    async def _matches(
        self, query: str, shelf: Shelf, limit: int, identity: Identity, ceiling_ms: float | None
    ) -> tuple[list[Match], int]:
        """Best first, and the number of capabilities that were searched."""
        pool, name = self._pool, identity.name
        search = partial(
            pool.engine.search, query, shelf.scope, limit, name if pool.lessons.are_on(name) else None
        )
        may_take_long = (
            len(query) > LONG_QUERY_CHARS or limit >= HITS_UNDER_A_CEILING or pool.settings.qdrant_url
        )
        ranking = await asyncio.to_thread(search) if may_take_long else search()
        matches, now = [], ids.now_ms()
        for hit in ranking.hits:
            if capability := self._version(shelf.versions(hit.id), ceiling_ms):
                demotion = DEMOTION[pool.admission.health_of(capability.id, now)]
                if pool.outlooks.usually_fails(hit.id, name, now):
                    demotion = max(demotion, BAD_HOUR_DEMOTION)
                matches.append(Match(capability, hit.fit, hit.fit - demotion))
        return sorted(matches, key=lambda match: -match.demoted), ranking.searched

    def _version(self, versions: list[Capability], ceiling_ms: float | None) -> Capability | None:
        """The one version that shows: the one that a call without a version would try first."""
        if ceiling_ms is not None:
            versions = [each for each in versions if self._expected_ms(each) <= ceiling_ms]
        if len(versions) > 1:
            versions = self._pool.admission.best_first(versions)
        return versions[0] if versions else None

    def _expected_ms(self, capability: Capability) -> float:
        """One that has neither been called nor given a hint is not known to be slow."""
        usual_ms = self._pool.health.peek(capability.id).usual_ms
        return usual_ms if usual_ms is not None else spec_of(capability).timeout_hint_ms or 0

    def _exact(self, query: str, shelf: Shelf, ceiling_ms: float | None) -> list[Capability]:
        """Capabilities whose id or name the query is. If some match its case too, only those."""
        names, target = self._pool.indexer.names, ids.parse_target(query)
        versions = {path: shelf.versions(path) for path in names.get(query.casefold(), ())}
        if target and target.version:
            for path in names.get(target.path.casefold(), ()):
                versions[path] = [each for each in shelf.versions(path) if target.covers(each.version)]
        found = [each for path in sorted(versions) if (each := self._version(versions[path], ceiling_ms))]
        spelt = target.path if target else query
        as_spelt = [
            each for each in found if spelt in (each.path, each.path.partition("/")[2], spec_of(each).name)
        ]
        return sorted(as_spelt or found, key=lambda each: each.id not in self._pool.view.inboxes)

    def _candidate(self, identity: Identity, capability: Capability, score: float) -> Candidate:
        candidate = candidate_of(self._pool.admission, identity, capability, score, ids.now_ms())
        if added := self._pool.wording.of.get(capability.path):
            candidate.description = added.applied_to(spec_of(capability)).description
        return candidate
