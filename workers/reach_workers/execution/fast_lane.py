"""An awaited call to an idempotent capability. No database is on its path.

An attempt that takes unusually long is not given up: the next starts beside it, and the first answer wins.
"""

import random
from typing import TYPE_CHECKING

from tenacity import AsyncRetrying, RetryCallState

from reach_broker.admission import Admitted
from reach_broker.policy import retry
from reach_broker.policy.retry import RetryBudget
from reach_broker.policy.verdict import Verdict, judge
from reach_contracts import ids, limits
from reach_contracts.answers import Result
from reach_contracts.policies import CALL_RETRY
from reach_contracts.requests import Execute
from reach_contracts.status import NextAction, Status
from reach_contracts.wire import encode
from reach_contracts.work import Outcome, Stop, Work
from reach_workers.execution.mailbox import Mailbox
from reach_workers.stage import Incoming

if TYPE_CHECKING:
    from reach_workers.execution.pool import ExecutionPool

_OVERDUE = Verdict(Result.of(Status.TIMEOUT), "unknown", retryable=True)


class FastCall:
    _attempts = 0
    _delay_ms: int | None = None
    _handed_back = False
    _all_harmless = True

    def __init__(
        self, pool: "ExecutionPool", incoming: Incoming, admitted: Admitted, key: str, deadline: int
    ) -> None:
        self._pool = pool
        self._incoming = incoming
        self._request: Execute = incoming.request
        self._capability = admitted.capability
        self._params = admitted.params
        self._deadline = deadline
        self._health = pool.health.of[admitted.capability.id]
        self._mailbox = Mailbox(incoming, key, ids.new_id(), admitted.capability)
        self._ended: list[tuple[int, int, str]] = []
        self._running: dict[int, int] = {}
        """When each attempt that has not answered was sent."""

    async def run(self) -> Verdict:
        pool = self._pool
        pool.post.open(self._mailbox)
        self._health.budget.earn(RetryBudget.PER_CALL)
        try:
            verdict = await self._attempt()
            if not verdict.result.ok:
                verdict = await self._retry(verdict)
        finally:
            pool.post.close(self._mailbox)
            if self._running:
                for inbox in pool.view.inboxes.get(self._capability.id, {}).values():
                    pool.send(inbox, Stop(id=self._mailbox.work_id))
        result = verdict.result
        if result.capability_id is None:
            result.capability_id, result.provider = self._capability.id, self._capability.owner
        if self._attempts > 1:
            result.retry_count = self._attempts - 1
            self._note_attempts(Status.CANCELLED if result.ok else result.status)
        if result.error and self._mailbox.chunks and result.error.next_action is NextAction.RETRY_LATER:
            result.error.next_action = NextAction.GIVE_UP
        return (
            verdict if self._all_harmless and not self._mailbox.chunks else verdict._replace(retryable=False)
        )

    def _note_attempts(self, unfinished: Status) -> None:
        incoming, now = self._incoming, ids.now_ms()
        attempts = sorted(
            self._ended + [(sent_at, now, unfinished.value) for sent_at in self._running.values()]
        )
        timeline = [(start - incoming.received_at, end - start, status) for start, end, status in attempts]
        incoming.notes = {**incoming.notes, "attempts": timeline}

    async def _retry(self, first: Verdict) -> Verdict:
        """tenacity is brought in only now, which spares the calls that succeed at once its cost."""
        at_hand = [first]

        async def attempt() -> Verdict:
            return at_hand.pop() if at_hand else await self._attempt()

        def again(state: RetryCallState) -> bool:
            ended = state.outcome
            return ended is not None and not ended.failed and self._may_retry(ended.result())

        async def pause(seconds: float) -> None:
            """An attempt that is still running may settle the call meanwhile."""
            early = await self._next_verdict(seconds * 1000)
            if early and not early.retryable:
                at_hand.append(early)

        retrying = AsyncRetrying(retry=again, wait=lambda _: (self._delay_ms or 0) / 1000, sleep=pause)
        verdict: Verdict = await retrying(attempt)
        while verdict.retryable and self._running and ids.now_ms() < self._deadline:
            verdict = await self._next_verdict(self._deadline - ids.now_ms()) or _OVERDUE
        return self._timed_out() if verdict is _OVERDUE else verdict

    def _may_retry(self, verdict: Verdict) -> bool:
        now, policy = ids.now_ms(), self._capability.spec.retry or CALL_RETRY
        is_overdue = verdict is _OVERDUE
        if is_overdue or self._handed_back:
            policy = policy.model_copy(update={"base_delay_ms": 0, "jitter_ms": 0})
        self._delay_ms = retry.decide(policy, verdict, self._attempts, now, self._deadline, random.random())
        if self._delay_ms is None or self._mailbox.chunks or (is_overdue and self._request.mode == "stream"):
            return False
        # Work that a provider never got to adds no load when it is sent again.
        return self._handed_back or (
            self._health.breaker.state(now) == "closed" and self._health.budget.spend()
        )

    async def _attempt(self) -> Verdict:
        pool, origin, capability, now = self._pool, self._incoming.origin, self._capability, ids.now_ms()
        self._attempts += 1
        self._running[self._attempts] = now
        work = Work(
            id=self._mailbox.work_id,
            attempt=self._attempts,
            capability_id=capability.id,
            params=self._params,
            context=self._request.context,
            caller=origin.caller,
            user=origin.user,
            trace_id=origin.trace_id,
            session_id=origin.session_id,
            key=self._mailbox.key,
            token=pool.tokens.issue(origin, capability.id, capability.owner or "", now, self._deadline),
            hop=len(origin.chain) + 1,
            stop_at=self._deadline,
            deadline=self._deadline,
            relay=pool.post.address,
            stream=self._request.mode == "stream" or None,
        )
        pool.send_work(capability.id, work.hop, encode(work), alone=self._attempts > 1)
        left_ms = self._deadline - now
        patience_ms = self._health.patience_ms(capability.spec.timeout_hint_ms) or left_ms
        return await self._next_verdict(min(patience_ms, left_ms)) or _OVERDUE

    async def _next_verdict(self, wait_ms: float) -> Verdict | None:
        self._handed_back = False
        await self._mailbox.wait(self._pool.post.alarms, wait_ms)
        while mail := self._mailbox.take():
            if isinstance(mail, Result):
                return Verdict(mail.model_copy(deep=True), "unknown")
            if (sent_at := self._running.pop(mail.attempt, None)) is not None:
                now = ids.now_ms()
                verdict = self._judge(mail, sent_at, now)
                self._ended.append((sent_at, now, verdict.result.status))
                return verdict
        return None

    def _judge(self, outcome: Outcome, sent_at: int, now: int) -> Verdict:
        if now >= self._deadline - 5 and outcome.status is Status.TIMEOUT and outcome.unhealthy is None:
            return self._timed_out(sent_at)
        verdict = judge(outcome, self._capability, streamed=self._request.mode == "stream")
        if is_ok := verdict.result.ok:
            self._health.round_trips.append(now - sent_at)
        elif outcome.released or not verdict.allows_fallback:
            self._all_harmless = False
        self._handed_back = bool(outcome.released)
        self._pool.observe(self._capability.id, verdict.healthy, outcome.elapsed_ms if is_ok else None)
        return verdict

    def _timed_out(self, sent_at: int | None = None) -> Verdict:
        """A deadline shorter than the tool's own hint is the caller's doing, and says nothing of the tool."""
        spec, now = self._capability.spec, ids.now_ms()
        waited_ms = now - min([*self._running.values(), sent_at or now])
        fair_ms = min(spec.timeout_hint_ms or limits.CALL_TIMEOUT_MS / 2, spec.timeout.hard_limit_ms or 1e18)
        # A tool that has answered others meanwhile is busy, not broken.
        is_silent = self._health.succeeded_at < now - waited_ms
        if waited_ms >= 0.9 * fair_ms and is_silent and not self._mailbox.chunks:
            self._pool.observe(self._capability.id, False, None)
        message = (
            f"{self._capability.id} did not answer within {self._deadline - self._incoming.received_at:,} ms."
        )
        return Verdict(Result.of(Status.TIMEOUT, message), "unknown")
