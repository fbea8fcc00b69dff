"""Execute: the checks, the choice of lane, and the fallback."""

import asyncio
import contextlib

from reach_broker import topology
from reach_broker.admission import Admitted
from reach_broker.directory.view import Kind
from reach_broker.policy.chain import without_retry
from reach_broker.settings import Settings
from reach_contracts import ids, limits, routes
from reach_contracts.answers import Answer, Pending, Refusal, Resend, Result
from reach_contracts.requests import Call, Execute, Gather
from reach_contracts.status import Status
from reach_workers.dispatch import LedgerPool
from reach_workers.execution.capacity import Capacity
from reach_workers.execution.deadlines import began, deadline_of
from reach_workers.execution.effects import Effects
from reach_workers.execution.fast_lane import FastCall
from reach_workers.execution.gathering import Gathering
from reach_workers.execution.mailbox import STRANDED, PostOffice
from reach_workers.execution.peers import GREET_SECONDS, Peers
from reach_workers.execution.recorded_lane import RecordedLane
from reach_workers.stage import Incoming, Stage

# Time for a provider that is draining to answer its quick calls itself.
STRANDED_SECONDS = 0.5
# Slow calls hold their requests unacked, and must never fill the window that fast ones come through.
PREFETCH = 20_000


class ExecutionPool(LedgerPool):
    name = "execution"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.post = PostOffice(self)
        self.recorded = RecordedLane(self)
        self.capacity = Capacity(self)
        self.effects = Effects(self, self.post)
        self.stage = Stage(self, "execute", {"execute": Execute, "gather": Gather}, self._serve, PREFETCH)
        self._peers = Peers(self, self.capacity.rates)
        self.on_event["cancel"] = lambda event: self.post.cancel(event["key"], event["caller"])
        self.view.listeners.append(self._directory_changed)

    async def connected(self) -> None:
        self.post.address = address = f"reach.worker:{ids.new_id()}"
        await topology.declare_private(self.link.channel, address)
        await self.link.channel.queue_bind(address, routes.OUTCOME, address)
        await self.link.consume(address, self.post.sort, None)
        await self._peers.greet()

    async def started(self) -> None:
        self.background.every(GREET_SECONDS, self._peers.greet)

    def draining(self) -> None:
        self._peers.leave()

    def _directory_changed(self, kind: Kind, _key: str) -> None:
        if kind == "provider" and self.requests:
            asyncio.get_running_loop().call_later(STRANDED_SECONDS, self._rescue_stranded)

    def _rescue_stranded(self) -> None:
        """A call whose version has lost its last provider moves to another version that it could have had."""
        for mailbox in self.post.fast_calls():
            incoming, stranded = mailbox.incoming, mailbox.capability
            if stranded and stranded.id not in self.view.inboxes and not mailbox.chunks:
                with contextlib.suppress(Refusal):
                    call = incoming.request
                    other = self.admission.resolve(
                        incoming.identity, incoming.origin, call.capability, call.params
                    )
                    is_served = (
                        other.capability.id in self.view.inboxes and other.capability.path == stranded.path
                    )
                    if is_served and other.capability.spec.idempotent:
                        mailbox.put(STRANDED)

    async def _serve(self, incoming: Incoming) -> Answer:
        request: Execute | Gather = incoming.request
        caller = incoming.origin.caller
        incoming.audited = True
        if request.run_at is not None and request.mode != "task":
            raise Refusal(Status.BAD_REQUEST, "Only a task can have a `run_at`.")
        key = request.task_id(caller)
        self.capacity.calls_open[caller] += 1
        self.capacity.bytes_open[caller] += incoming.size
        try:
            if isinstance(request, Gather):
                return await Gathering(self, incoming).run(key)
            admitted = await self.admission.admit(incoming.identity, incoming.origin, request)
            answer = await self._execute(incoming, request, admitted, key)
            return without_retry(answer) if incoming.has_effects and isinstance(answer, Result) else answer
        finally:
            self.capacity.calls_open[caller] -= 1
            self.capacity.bytes_open[caller] -= incoming.size

    async def _execute(
        self, incoming: Incoming, request: Execute, admitted: Admitted, key: str, failed: str | None = None
    ) -> Answer:
        """`failed` is the capability whose fallback this is."""
        deadline = deadline_of(incoming, admitted)
        if failed is None:
            admitted, failed = await self.available(incoming, request, admitted)
        capability = incoming.capability = admitted.capability
        incoming.params = admitted.params
        incoming.notes = {"span": key[:16]}
        is_fast = self._is_fast(incoming, admitted, deadline)
        if incoming.deaths and incoming.reply_to and not (is_fast and request.mode == "await"):
            return Resend()
        self._warn_of_long_wait(incoming, deadline)
        refusal = await self.capacity.refusal(incoming, admitted, deadline)
        if not is_fast:
            return await self._record(incoming, request, admitted, key, deadline, refusal, failed)
        if refusal:
            return refusal
        verdict = await FastCall(self, incoming, admitted, key, deadline).run()
        if verdict.result.status is Status.NO_PROVIDER and not verdict.result.route:
            admitted = await self.admission.admit(incoming.identity, incoming.origin, request)
            return await self._execute(incoming, request, admitted, key)
        if (
            failed is None
            and verdict.allows_fallback
            and not incoming.has_effects
            and (other := await self._fallback(incoming, request, admitted))
        ):
            return await self._execute(incoming, request, other, key, capability.id)
        result = verdict.result
        if failed:
            result.fallback_for = failed
        if result.ok and ids.now_ms() - incoming.received_at > capability.spec.timeout.warn_threshold_ms:
            result.slow = True
        if capability.state == "deprecated":
            result.warnings = [*(result.warnings or ()), f"{capability.id} is deprecated."]
        return result

    def _warn_of_long_wait(self, incoming: Incoming, deadline: int) -> None:
        request: Execute | Gather = incoming.request
        is_default = request.timeout_ms is None and request.mode != "task"
        if is_default and incoming.reply_to and deadline > began(incoming) + limits.CALL_TIMEOUT_MS:
            self.send(incoming.reply_to, Pending(id=request.id, deadline=deadline))

    def _is_fast(self, incoming: Incoming, admitted: Admitted, deadline: int) -> bool:
        request: Execute = incoming.request
        spec = admitted.capability.spec
        return (
            spec.idempotent
            and request.mode != "task"
            and request.idempotency_key is None
            and not (admitted.needs_approval or spec.dedupe_on)
            and deadline - began(incoming) <= limits.FAST_LANE_TIMEOUT_MS
            and not self.view.is_paused(admitted.capability.id)
        )

    async def available(
        self, incoming: Incoming, call: Call, admitted: Admitted
    ) -> tuple[Admitted, str | None]:
        """The capability to run and, if that is a fallback, the one that it stands in for."""
        capability = admitted.capability
        if capability.spec.fallback and incoming.request.mode != "task" and not admitted.needs_approval:
            is_down = self.admission.health_of(capability.id, ids.now_ms()) in ("offline", "circuit_open")
            if is_down and (other := await self._fallback(incoming, call, admitted)):
                return other, capability.id
        return admitted, None

    async def _fallback(self, incoming: Incoming, call: Call, admitted: Admitted) -> Admitted | None:
        return await self.admission.fallback(incoming.identity, incoming.origin, call, admitted.capability)

    async def _record(
        self,
        incoming: Incoming,
        request: Execute,
        admitted: Admitted,
        key: str,
        deadline: int,
        refusal: Result | None,
        failed: str | None,
    ) -> Result:
        if refusal and not (request.resent or request.idempotency_key or request.step):
            return refusal
        if not refusal:
            await self.effects.before_recording(incoming, admitted)
        fresh = self.recorded.record_of(
            incoming,
            request,
            admitted,
            key,
            deadline,
            fallback_for=failed,
            stream=request.mode == "stream" and not admitted.needs_approval,
            relay=None if request.mode == "task" else self.post.address,
        )
        return await self.recorded.run(incoming, fresh, refusal, deadline)
