"""A provider's outcome for a recorded call: settle the record, or set the time of its next attempt."""

import random
from typing import TYPE_CHECKING

from reach_broker.directory.view import Capability
from reach_broker.ledger import transitions
from reach_broker.ledger.record import Changes, Record
from reach_broker.ledger.retries import retry_delay
from reach_broker.policy.retry import RetryBudget
from reach_broker.policy.verdict import Verdict, judge
from reach_contracts import ids, routes
from reach_contracts.requests import Call
from reach_contracts.work import Outcome, Receipt

if TYPE_CHECKING:
    from reach_workers.ack.pool import AckPool

# A task is never failed for want of retry budget. Its retry waits this much longer instead.
UNBUDGETED_DELAY_MS = 10_000


class Outcomes:
    def __init__(self, pool: "AckPool") -> None:
        self._pool = pool

    async def take(self, outcome: Outcome, sender: str, inbox: str | None) -> None:
        pool = self._pool
        record = await pool.ledger.read(outcome.id)
        if record and record.owner == sender and transitions.holds(record, outcome.attempt, outcome.nonce):
            if record.capability not in pool.view.capabilities:
                await pool.directory.refresh()
            record = await self._finish(record, outcome, pool.view.capabilities[record.capability or ""])
            if record.unannounced:
                pool.background.spawn(pool.announcer.announce(record))
            else:
                pool.follow_up(record)
        if inbox and inbox.startswith(routes.reply_prefix(sender)):
            pool.send(inbox, Receipt(id=outcome.id, attempt=outcome.attempt))

    async def _finish(self, record: Record, outcome: Outcome, capability: Capability) -> Record:
        pool = self._pool
        verdict = judge(outcome, capability, streamed=record.stream)
        verdict.result.slow = (
            verdict.result.ok and outcome.elapsed_ms > capability.spec.timeout.warn_threshold_ms
        )
        if record.stream and verdict.effect != "none":
            verdict = verdict._replace(retryable=False)
        retry_in, fallback = None, None
        if record.state == "running":
            pool.observe(capability.id, verdict.healthy, outcome.elapsed_ms if verdict.result.ok else None)
            retry_in = None if outcome.released else self._retry_in(record, capability, verdict)
            if retry_in is None and verdict.allows_fallback and not outcome.released:
                fallback = await self._fallback(record, capability)

        def finish(found: Record, now: int) -> Changes:
            claim = (outcome.attempt, outcome.nonce)
            if outcome.released:
                return transitions.hand_back(found, *claim, verdict, now)
            if (
                fallback
                and found.state == "running"
                and transitions.holds(found, *claim)
                and not found.cancel_requested
            ):
                instead = {"target": fallback.id, "fallback_for": capability.id, "tries": 0}
                history = found.attempts(verdict.result.status.value, now)
                return transitions.reroute(found, fallback, now, history=history, **instead)
            return transitions.finish(found, *claim, verdict, now, retry_in)

        return await pool.ledger.apply(record.id, finish, known=record) or record

    def _retry_in(self, record: Record, capability: Capability, verdict: Verdict) -> int | None:
        health, now = self._pool.health.of[capability.id], ids.now_ms()
        if record.tries == 1:
            health.budget.earn(RetryBudget.PER_CALL)
        delay_ms = retry_delay(record, capability, verdict, now, random.random())
        if delay_ms is None or (health.breaker.state(now) == "closed" and health.budget.spend()):
            return delay_ms
        return None if record.awaited else delay_ms + UNBUDGETED_DELAY_MS

    async def _fallback(self, record: Record, failed: Capability) -> Capability | None:
        """What was approved, or may have had an effect, runs as it is or not at all."""
        pool = self._pool
        identity = pool.view.identities.get(record.caller)
        is_free = not (record.fallback_for or record.approved_by or record.in_doubt or record.has_effects)
        if not (failed.spec.fallback and identity and is_free and ids.now_ms() < record.deadline):
            return None
        call = Call(capability=failed.id, params=record.read_params(), context=record.read_context())
        admitted = await pool.admission.fallback(identity, record.read_origin(), call, failed)
        return admitted.capability if admitted else None
