"""How each capability is doing, a page at a time."""

import contextlib
from collections import Counter

from pydantic import Field
from pymongo.errors import PyMongoError

from reach_broker.directory.view import Capability
from reach_broker.insight.traffic import Traffic, window_start
from reach_broker.mongo import Document
from reach_contracts import ids
from reach_contracts.answers import Health, Refusal
from reach_contracts.operations import CapabilityRef
from reach_contracts.status import Status
from reach_contracts.wire import StrictModel
from reach_workers.candidates import candidate_of
from reach_workers.control.methods import Service, method
from reach_workers.stage import Incoming

SUMMARY_CHARS = 200
_TROUBLE = {"circuit_open": 0, "degraded": 1}


class BoardQuery(StrictModel):
    search: str = Field(default="", max_length=300)
    """Words that the id or the owner must all contain."""
    health: Health | None = None
    offset: int = Field(default=0, ge=0)
    limit: int = Field(default=50, ge=1, le=200)


class Scoreboard(Service):
    async def prepare(self) -> None:
        self._traffic = Traffic(self.pool.database)

    @method("capability.board", operator_only=True)
    async def board(self, incoming: Incoming, params: BoardQuery) -> Document:
        """Failing capabilities first, then the busiest, then the rest by id."""
        now, words = ids.now_ms(), params.search.casefold().split()
        calls: Counter[str] = Counter()
        with contextlib.suppress(PyMongoError):
            calls = await self._traffic.busiest(now) if self.pool.directory.reachable else calls
        found = list(self.view.capabilities.values())
        for word in words:
            found = [each for each in found if word in f"{each.id} {each.owner or ''}".casefold()]
        health = {each.id: self.pool.admission.health_of(each.id, now) for each in found}
        ordered = sorted(
            (_TROUBLE.get(state, 2), -calls.get(each, 0), each)
            for each, state in health.items()
            if params.health in (None, state)
        )
        page = [self.view.capabilities[each] for *_, each in ordered[params.offset :][: params.limit]]
        return {
            "total": len(ordered),
            "health": Counter(health.values()),
            "since": window_start(now),
            "capabilities": await self._rows(incoming, page, SUMMARY_CHARS),
        }

    @method("capability.report", operator_only=True)
    async def report(self, incoming: Incoming, params: CapabilityRef) -> Document:
        """One version in full, with the figures of all its versions."""
        versions = self.view.versions.get(ids.path_of(params.capability))
        if not versions:
            raise Refusal(Status.NOT_FOUND, f"There is no capability {params.capability}.")
        chosen = self.view.capabilities.get(params.capability, versions[0])
        rows = await self._rows(incoming, versions, None)
        schemas = chosen.spec.model_dump(include={"input_schema", "output_schema", "examples", "idempotent"})
        return (
            rows[versions.index(chosen)] | schemas | {"versions": rows, "since": window_start(ids.now_ms())}
        )

    async def _rows(self, incoming: Incoming, page: list[Capability], chars: int | None) -> list[Document]:
        now, figures = ids.now_ms(), {}
        with contextlib.suppress(PyMongoError):
            if self.pool.directory.reachable:
                figures = await self._traffic.figures((each.id for each in page), now)
        rows = []
        for capability in page:
            candidate = candidate_of(self.pool.admission, incoming.identity, capability, 1, now)
            pin = self.view.pins.get(capability.path)
            rows.append(
                {
                    "id": capability.id,
                    "description": candidate.description[:chars],
                    "owner": capability.owner,
                    "state": capability.state,
                    "health": candidate.health,
                    "breaker": self.pool.health.peek(capability.id).breaker.state(now),
                    "paused": self.view.is_paused(capability.id),
                    "pinned": pin is not None and pin.version == capability.version,
                    "replicas": len(self.view.inboxes.get(capability.id, ())),
                    "version_count": len(self.view.versions[capability.path]),
                    "hints": candidate.hints,
                    "figures": figures.get(capability.id),
                }
            )
        return rows
