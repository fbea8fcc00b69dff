"""Lint, and the runs of stored evaluation sets."""

import asyncio
from typing import TYPE_CHECKING

from agent_reach.logs import get_logger
from reach_broker import topology
from reach_broker.alerts import Alerts
from reach_broker.directory.view import Capability
from reach_broker.memory.evaluation import RECALL_DROPPED, TOLERATED_DROP, EvalStore, Quality, measure
from reach_broker.memory.lint import Finding, LintQuery, wording_gaps
from reach_broker.memory.schedule import schedule
from reach_broker.memory.settings import MemorySettings
from reach_broker.policy.chain import Origin
from reach_contracts import ids
from reach_contracts.answers import Candidate, Refusal, Result
from reach_contracts.requests import Control, Discover
from reach_contracts.status import Status
from reach_workers.discovery.routes import INSPECTIONS
from reach_workers.long_term import may_see
from reach_workers.stage import Incoming, Stage

if TYPE_CHECKING:
    from reach_workers.discovery.pool import DiscoveryPool

log = get_logger(__name__)
INDEXING_SECONDS = 120


class Inspector:
    def __init__(self, pool: "DiscoveryPool", settings: MemorySettings) -> None:
        self._pool = pool
        self._sets = EvalStore(pool.database)
        self._alerts = Alerts(pool.database, pool.settings.keep_audit_days)
        Stage(pool, "control", {"control": Control}, self._serve, prefetch=2, queue=INSPECTIONS)
        schedule(pool.background, pool.database, "evaluations", settings.eval_every_hours, self._run_all)

    async def connected(self) -> None:
        for queue in (INSPECTIONS, topology.suspects_queue(INSPECTIONS)):
            await topology.declare_queue(self._pool.link.channel, queue, self._pool.settings)

    async def _serve(self, incoming: Incoming) -> Result:
        request: Control = incoming.request
        incoming.notes = {"method": request.method}
        await self._pool.await_own_changes(incoming)
        if request.method == "lint":
            return Result(data=await self._lint(incoming, LintQuery.model_validate(request.params).glob))
        return Result(data=await self._run(request.params["name"]))

    async def _lint(self, incoming: Incoming, glob: str) -> list[Finding]:
        """Of the capabilities that the caller may call or owns. A collision may be with any of those."""
        pool = self._pool
        indexed = [
            next((each for each in all_ if each.in_service), None) for all_ in pool.view.versions.values()
        ]

        def examine(capabilities: list[Capability]) -> list[Finding]:
            seen = [
                c
                for c in capabilities
                if may_see(pool.view, incoming.identity, c.path, incoming.origin.scopes)
            ]
            findings = {each.path: self._finding(each) for each in seen if ids.glob_covers(glob, each.id)}
            for first, second, _ in pool.engine.collisions(each.path for each in seen):
                for path, other in ((first, second), (second, first)):
                    if path in findings and len(findings[path].collides_with) < 5:
                        findings[path].collides_with.append(other)
            return [each for _, each in sorted(findings.items()) if each.needs or each.collides_with]

        return await asyncio.to_thread(examine, list(filter(None, indexed)))

    def _finding(self, capability: Capability) -> Finding:
        spec, added = capability.parse().spec, self._pool.wording.of.get(capability.path)
        return Finding(
            capability=capability.path, needs=wording_gaps(added.applied_to(spec) if added else spec)
        )

    async def _run_all(self) -> None:
        await self._pool.indexer.reach(self._pool.view.version, lambda _: True, INDEXING_SECONDS)
        for each in await self._sets.outline():
            try:
                await self._run(each["name"])
            except Refusal as refusal:
                log.warning("evaluation_skipped", name=each["name"], status=refusal.result.status)

    async def _run(self, name: str) -> Quality:
        stored = await self._sets.read(name)
        identity = self._pool.view.identities.get(stored.identity)
        if identity is None:
            message = f"The set '{name}' runs as '{stored.identity}', which is gone. Save it again."
            await self._alerts.open(RECALL_DROPPED, name, message)
            raise Refusal(Status.NOT_FOUND, message)
        origin = Origin(identity.name, identity.name, ids.new_id())

        async def discover(query: str) -> list[Candidate]:
            request = Discover(id=name, query=query, top_k=stored.k, domain_filter=stored.domain_filter)
            return (await self._pool.finder.find(identity, origin, request))[0].candidates

        found = await measure(stored.cases, stored.k, discover)
        best = await self._sets.record(name, found)
        if found.recall < max(best - TOLERATED_DROP, stored.min_recall):
            message = (
                f"Recall@{found.k} of '{name}' is {found.recall:.3f}. Its best was {best:.3f}, and its "
                f"minimum is {stored.min_recall:g}. See what is confused: reach evals run {name}"
            )
            await self._alerts.open(RECALL_DROPPED, name, message)
        else:
            await self._alerts.close(RECALL_DROPPED, name)
        return found
