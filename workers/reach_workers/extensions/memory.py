"""The ack pool's share of memory: sessions' turns, statistics, and word of calls for learning."""

from collections import Counter
from typing import TYPE_CHECKING, cast

from pydantic_core import to_json

from reach_broker.memory.attribution import Called
from reach_broker.memory.settings import MemorySettings
from reach_broker.memory.turns import TurnStore
from reach_contracts.audit import AckEvent, AuditRecord
from reach_workers.discovery.routes import OBSERVATIONS
from reach_workers.extensions import Extension
from reach_workers.long_term import Chronicle

if TYPE_CHECKING:
    from reach_workers.ack.pool import AckPool
    from reach_workers.pool import Event, Pool

# These say nothing about the capability, and a caller without a grant must not colour its record.
_UNCOUNTED = (202, 401, 403, 404, 499)
# A caller that makes more calls than this to one capability in one batch is not discovering each time.
_TOLD_OF_ONE_KIND = 16


class Memory(Extension):
    pools = ("ack",)

    def __init__(self, pool: "Pool") -> None:
        super().__init__(pool)
        settings = MemorySettings.load(pool.settings.home)
        self._turns = TurnStore(pool.database, settings.keep_session_hours)
        self._chronicle = Chronicle(pool, settings)
        pool.on_event["barrier"] = self._meet_barrier

    async def prepare(self) -> None:
        await self._turns.prepare()
        await self._chronicle.prepare()

    async def stored(self, events: list[AckEvent], repeats: set[int]) -> None:
        # Counting comes first: if storing the turns fails, these events come again as repeats.
        self._count([event["audit"] for position, event in enumerate(events) if position not in repeats])
        await self._turns.add(events)

    async def stopped(self) -> None:
        if self.pool.directory.reachable:
            await self._chronicle.usage.flush()

    def _count(self, records: list[AuditRecord]) -> None:
        capabilities, usage = self.pool.view.capabilities, self._chronicle.usage
        seen: Counter[tuple[str | None, str, str]] = Counter()
        calls = []
        for record in records:
            capability = capabilities.get(record["capability"] or "")
            is_call = record["stage"] == "execute" or record["status"] == "invalid_params"
            if (
                capability
                and is_call
                and record["status_code"] not in _UNCOUNTED
                and "replayed" not in record
            ):
                usage.count(capability.path, record)
                if record["status"] == "ok" and (failed := capabilities.get(record.get("fallback_for", ""))):
                    usage.hour(failed.path, record["at"]).facts["replaced", "fallback", capability.path] += 1
                kind = record["caller"], capability.path, record["status"]
                seen[kind] += 1
                if seen[kind] <= _TOLD_OF_ONE_KIND:
                    calls.append(_called(capability.path, record))
        if calls:
            self.pool.link.send("", OBSERVATIONS, to_json({"called": calls}))

    def _meet_barrier(self, event: "Event") -> None:
        async def pass_it() -> None:
            await cast("AckPool", self.pool).store([])
            self.pool.broadcast(event["ticket"])

        self.pool.background.spawn(pass_it())


def _called(path: str, record: AuditRecord) -> Called:
    fields = record["params"]["fields"] if "params" in record else []
    return Called(
        record["at"] - int(record["elapsed_ms"]),
        record["caller"] or "",
        record.get("user"),
        record.get("session_id"),
        record["trace_id"],
        path,
        record["status"],
        sorted(set(record.get("rejected", ()))),
        {field["name"]: field["hash"] for field in fields},
    )
