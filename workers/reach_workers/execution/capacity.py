"""Why a valid call cannot be taken just now: its time, its caller's load, the tool's health, or a rate."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from dataclasses import dataclass

from pymongo.errors import PyMongoError

from reach_broker.admission import Admitted
from reach_broker.ledger.store import OPEN
from reach_broker.policy import chain
from reach_broker.policy.rate import RateLimits
from reach_contracts import ids, limits
from reach_contracts.answers import Refusal, Result
from reach_contracts.requests import Gather
from reach_contracts.status import Status
from reach_workers.dispatch import LedgerPool
from reach_workers.execution.deadlines import accept_by
from reach_workers.stage import Incoming

IN_FLIGHT_BYTES = 128 * limits.MIB
RECOUNT_MS = 2_000
RECOUNT_WHEN_FULL_MS = 100


@dataclass
class _Backlog:
    size: int = 0
    counted_at: int = 0
    counting: asyncio.Task[None] | None = None


class Capacity:
    def __init__(self, pool: LedgerPool) -> None:
        self.rates = RateLimits()
        self.calls_open: Counter[str] = Counter()
        self.bytes_open: Counter[str] = Counter()
        self._pool = pool
        self._backlogs: defaultdict[str, _Backlog] = defaultdict(_Backlog)

    async def refusal(self, incoming: Incoming, admitted: Admitted, deadline: int) -> Result | None:
        """None counts the call against its limits."""
        pool, capability, origin, now = self._pool, admitted.capability, incoming.origin, ids.now_ms()
        is_task = incoming.request.mode == "task" or admitted.needs_approval
        health = pool.health.peek(capability.id)
        try:
            if origin.chain and not is_task:
                chain.check_budget(capability.id, health.expected_ms(now), deadline - now)
            is_late = (is_task or not capability.spec.idempotent) and now >= accept_by(incoming)
            if is_late or (now >= deadline and not is_task):
                raise Refusal(Status.TIMEOUT, "The request's time ran out before the broker could take it.")
            self._check_load(origin.caller)
            if is_task or isinstance(incoming.request, Gather):
                await self._check_backlog(origin.caller)
            if not (is_task or pool.view.is_paused(capability.id)):
                pool.admission.check_available(capability, now)
            if incoming.identity.rights.rate_limit or capability.spec.rate_limit:
                self._check_rates(incoming, admitted, now)
        except Refusal as refusal:
            refusal.result.capability_id = capability.id
            return refusal.result
        if not is_task:
            # With the circuit half open, this call is the probe.
            health.breaker.admit(now)
        return None

    def _check_load(self, caller: str) -> None:
        if self.calls_open[caller] > (most := self._pool.settings.max_in_flight):
            raise Refusal(
                Status.OVERLOADED, f"'{caller}' has {most:,} calls open already.", retry_after_ms=100
            )
        if self.bytes_open[caller] > IN_FLIGHT_BYTES:
            message = f"The open calls of '{caller}' hold {IN_FLIGHT_BYTES // limits.MIB} MiB already."
            raise Refusal(Status.OVERLOADED, message, retry_after_ms=100)

    async def _check_backlog(self, caller: str) -> None:
        """Counted now and then, and estimated in between. Only a call that may be refused waits."""
        backlog, limit = self._backlogs[caller], self._pool.settings.max_backlog
        is_doubtful = backlog.size >= limit or not backlog.counted_at
        is_stale = ids.now_ms() - backlog.counted_at > (RECOUNT_WHEN_FULL_MS if is_doubtful else RECOUNT_MS)
        if is_stale and self._pool.directory.reachable:
            backlog.counting = backlog.counting or self._pool.background.spawn(self._count(caller, backlog))
            if is_doubtful:
                await asyncio.shield(backlog.counting)
        if backlog.size >= limit:
            message = f"'{caller}' has {backlog.size:,} unfinished tasks, and may have {limit:,}."
            raise Refusal(Status.OVERLOADED, message, retry_after_ms=1_000)
        backlog.size += 1

    async def _count(self, caller: str, backlog: _Backlog) -> None:
        before = backlog.size
        with contextlib.suppress(PyMongoError):
            counted = await self._pool.ledger.count(OPEN | {"caller": caller, "settled_at": None})
            backlog.size, backlog.counted_at = counted + backlog.size - before, ids.now_ms()
        backlog.counting = None

    def _check_rates(self, incoming: Incoming, admitted: Admitted, now: int) -> None:
        capability, identity = admitted.capability, incoming.identity
        limited = [
            (f"'{identity.name}'", identity.rights.rate_limit),
            (capability.path, capability.spec.rate_limit),
        ]
        if full := self.rates.admit([(name, limit) for name, limit in limited if limit], now):
            raise Refusal(
                Status.RATE_LIMITED, f"The rate limit of {full[0]} is used up.", retry_after_ms=full[1]
            )
