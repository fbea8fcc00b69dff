"""Execute: the checks, the choice of lane, and the fallback."""

import asyncio
import contextlib
from collections import Counter
from typing import Any

from pymongo.errors import PyMongoError

from reach_broker import topology
from reach_broker.admission import Admitted
from reach_broker.directory.view import Kind
from reach_broker.ledger.record import Record, child_of
from reach_broker.policy import chain
from reach_broker.policy.rate import RateLimits
from reach_broker.settings import Settings
from reach_contracts import ids, limits, routes
from reach_contracts.answers import Answer, Pending, ReachError, Refusal, Resend, Result
from reach_contracts.requests import Call, Execute, Gather
from reach_contracts.status import NextAction, Status
from reach_contracts.wire import NotJson, TooLarge, encode, measure
from reach_workers.dispatch import LedgerPool
from reach_workers.execution.fast_lane import FastCall
from reach_workers.execution.mailbox import STRANDED, Mailbox, PostOffice
from reach_workers.execution.recorded_lane import NO_LEDGER, RecordedLane
from reach_workers.pool import Event
from reach_workers.stage import Incoming, Stage

PEER_SECONDS = 1
# Time for a provider that is draining to answer its quick calls itself.
STRANDED_SECONDS = 0.5
IN_FLIGHT_BYTES = 128 * limits.MIB
PEER_SILENCE_MS = 3_500
# Slow calls hold their requests unacked, and must never fill the window that fast ones come through.
PREFETCH = 20_000


class ExecutionPool(LedgerPool):
    name = "execution"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.post = PostOffice(self)
        self._recorded = RecordedLane(self)
        self._rates = RateLimits()
        self._in_flight: Counter[str] = Counter()
        self._bytes_in_flight: Counter[str] = Counter()
        self._peers: dict[str, int] = {}
        self._stage = Stage(self, "execute", {"execute": Execute, "gather": Gather}, self._serve, PREFETCH)
        self.on_event["cancel"] = lambda event: self.post.cancel(event["key"], event["caller"])
        self.on_event["effect"] = self._child_has_effect
        self.on_event["executing"] = self._meet_peer
        self.view.listeners.append(self._directory_changed)

    async def connected(self) -> None:
        self.post.address = address = f"reach.worker:{ids.new_id()}"
        await topology.declare_private(self.link.channel, address)
        await self.link.channel.queue_bind(address, routes.OUTCOME, address)
        await self.link.consume(address, self.post.sort, None)
        await self._greet_peers()

    async def started(self) -> None:
        self.background.every(PEER_SECONDS, self._greet_peers)

    def draining(self) -> None:
        self.broadcast("executing", on=False)

    async def _greet_peers(self) -> None:
        """Execution workers count each other, to know their share of each rate limit."""
        self.broadcast("executing", on=not self._stopping.is_set())

    def _meet_peer(self, event: Event) -> None:
        now = ids.now_ms()
        if event["from"] not in self._peers and event["from"] != self.id and event["on"]:
            self.broadcast("executing", on=not self._stopping.is_set())
        self._peers = {peer: at for peer, at in self._peers.items() if at > now - PEER_SILENCE_MS}
        self._peers.pop(event["from"], None)
        if event["on"]:
            self._peers[event["from"]] = now
        self._rates.workers = len(self._peers.keys() | {self.id})

    def _tell_parent(self, incoming: Incoming) -> None:
        """The call, or one below it, may have a side effect. Another worker may be awaiting its parent."""
        if not incoming.has_effects and incoming.origin.chain and incoming.request.parent:
            self.broadcast("effect", key=incoming.request.parent, provider=incoming.origin.caller)

    def _child_has_effect(self, event: Event) -> None:
        for mailbox in self.post.awaiting(event["key"]):
            if mailbox.capability and mailbox.capability.owner == event["provider"]:
                self._tell_parent(mailbox.incoming)
                mailbox.incoming.has_effects = True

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
        self._in_flight[caller] += 1
        self._bytes_in_flight[caller] += incoming.size
        try:
            if isinstance(request, Gather):
                return await self._gather(incoming, request, key)
            admitted = await self.admission.admit(incoming.identity, incoming.origin, request)
            answer = await self._execute(incoming, request, admitted, key)
            return _without_retry(answer) if incoming.has_effects else answer
        finally:
            self._in_flight[caller] -= 1
            self._bytes_in_flight[caller] -= incoming.size

    async def _execute(
        self, incoming: Incoming, request: Execute, admitted: Admitted, key: str, failed: str | None = None
    ) -> Answer:
        """`failed` is the capability whose fallback this is."""
        deadline = self._deadline(incoming, admitted)
        if failed is None:
            admitted, failed = await self._available(incoming, request, admitted)
        capability = incoming.capability = admitted.capability
        incoming.params = admitted.params
        incoming.notes = {"span": key[:16]}
        is_fast = self._is_fast(incoming, admitted, deadline)
        if incoming.deaths and incoming.reply_to and not (is_fast and request.mode == "await"):
            return Resend()
        self._warn_of_long_wait(incoming, deadline)
        refusal = await self._passing_refusal(incoming, admitted, deadline)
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

    def _deadline(self, incoming: Incoming, admitted: Admitted | None) -> int:
        request: Execute | Gather = incoming.request
        began = _began(incoming)
        if request.mode == "task":
            return max(began, request.run_at or 0) + (request.timeout_ms or limits.TASK_TIMEOUT_MS)
        spec = admitted.capability.spec if admitted else None
        timeout_ms = request.timeout_ms or max(
            limits.CALL_TIMEOUT_MS, 2 * ((spec and spec.timeout_hint_ms) or 0)
        )
        return began + min(timeout_ms, (spec and spec.timeout.hard_limit_ms) or timeout_ms)

    def _warn_of_long_wait(self, incoming: Incoming, deadline: int) -> None:
        request: Execute | Gather = incoming.request
        is_default = request.timeout_ms is None and request.mode != "task"
        if is_default and incoming.reply_to and deadline > _began(incoming) + limits.CALL_TIMEOUT_MS:
            self.send(incoming.reply_to, Pending(id=request.id, deadline=deadline))

    def _is_fast(self, incoming: Incoming, admitted: Admitted, deadline: int) -> bool:
        request: Execute = incoming.request
        spec = admitted.capability.spec
        return (
            spec.idempotent
            and request.mode != "task"
            and request.idempotency_key is None
            and not (admitted.needs_approval or spec.dedupe_on)
            and deadline - _began(incoming) <= limits.FAST_LANE_TIMEOUT_MS
            and not self.view.is_paused(admitted.capability.id)
        )

    async def _available(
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

    async def _passing_refusal(self, incoming: Incoming, admitted: Admitted, deadline: int) -> Result | None:
        """Why a valid call cannot be taken just now, or None, which counts it against its limits."""
        capability, origin, now = admitted.capability, incoming.origin, ids.now_ms()
        is_task = incoming.request.mode == "task" or admitted.needs_approval
        health = self.health.peek(capability.id)
        try:
            if origin.chain and not is_task:
                chain.check_budget(capability.id, health.expected_ms(now), deadline - now)
            is_late = now >= _accept_by(incoming) and (is_task or not capability.spec.idempotent)
            if is_late or (now >= deadline and not is_task):
                raise Refusal(Status.TIMEOUT, "The request's time ran out before the broker could take it.")
            if self._in_flight[origin.caller] > self.settings.max_in_flight:
                message = f"'{origin.caller}' has {self.settings.max_in_flight:,} calls open already."
                raise Refusal(Status.OVERLOADED, message, retry_after_ms=100)
            if self._bytes_in_flight[origin.caller] > IN_FLIGHT_BYTES:
                message = (
                    f"The open calls of '{origin.caller}' hold {IN_FLIGHT_BYTES // limits.MIB} MiB already."
                )
                raise Refusal(Status.OVERLOADED, message, retry_after_ms=100)
            if is_task or isinstance(incoming.request, Gather):
                await self._recorded.check_backlog(origin.caller)
            if not (is_task or self.view.is_paused(capability.id)):
                self.admission.check_available(capability, now)
            self._check_rates(incoming, admitted, now)
        except Refusal as refusal:
            refusal.result.capability_id = capability.id
            return refusal.result
        except PyMongoError:
            return Result.of(Status.OVERLOADED, NO_LEDGER, retry_after_ms=1_000, capability_id=capability.id)
        if not is_task:
            # With the circuit half open, this call is the probe.
            health.breaker.admit(now)
        return None

    def _check_rates(self, incoming: Incoming, admitted: Admitted, now: int) -> None:
        capability, identity = admitted.capability, incoming.identity
        if not (identity.rights.rate_limit or capability.spec.rate_limit):
            return
        limited = [
            (f"'{identity.name}'", identity.rights.rate_limit),
            (capability.path, capability.spec.rate_limit),
        ]
        if full := self._rates.admit([(name, limit) for name, limit in limited if limit], now):
            raise Refusal(
                Status.RATE_LIMITED, f"The rate limit of {full[0]} is used up.", retry_after_ms=full[1]
            )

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
        if not (refusal or admitted.capability.spec.idempotent):
            self._tell_parent(incoming)
        fresh = self._recorded.record_of(
            incoming,
            request,
            admitted,
            key,
            deadline,
            fallback_for=failed,
            stream=request.mode == "stream" and not admitted.needs_approval,
            relay=None if request.mode == "task" else self.post.address,
        )
        return await self._open_and_answer(incoming, fresh, refusal, deadline)

    async def _open_and_answer(
        self, incoming: Incoming, fresh: Record, refusal: Result | None, deadline: int
    ) -> Result:
        mailbox = Mailbox(incoming, fresh.id, fresh.id, incoming.capability)
        self.post.open(mailbox)
        try:
            record = await self._recorded.open(incoming, fresh, refusal, min(deadline, _accept_by(incoming)))
            result = await self._recorded.answer(incoming, record, mailbox, deadline)
            if fault := mailbox.stream_fault:
                incoming.audited = True
                return fault.model_copy(update={"task_id": record.id, "capability_id": record.capability})
            return result
        finally:
            self.post.close(mailbox)

    async def _gather(self, incoming: Incoming, request: Gather, key: str) -> Answer:
        """Members are recorded first, then the group. A re-send completes a half-made one."""
        incoming.notes = {"method": "gather", "span": key[:16]}
        until = {"all": None, "any": 1}.get(str(request.until), request.until)
        if isinstance(until, int) and until > len(request.calls):
            raise Refusal(
                Status.BAD_REQUEST, f"`until` is {until}, but there are only {len(request.calls)} calls."
            )
        if incoming.deaths and incoming.reply_to:
            return Resend()
        asked: list[Any] = [until, *([call.capability, call.params] for call in request.calls)]
        measure([call.params for call in request.calls], "The group's parameters", limits.ENVELOPE_BYTES)
        deadline = self._deadline(incoming, None)
        group = self._recorded.draft(
            incoming,
            key,
            asked,
            deadline,
            state="gathering",
            until=until,
            relay=None if request.mode == "task" else self.post.address,
        )
        if not (self.directory.reachable or request.resent):
            raise Refusal(Status.OVERLOADED, NO_LEDGER, retry_after_ms=1_000)
        earlier = await self.ledger.read(key) if request.idempotency_key or request.step else None
        if earlier is None or earlier.reusable:
            joining = [self._member(incoming, call, group, place) for place, call in enumerate(request.calls)]
            group = group.after({"members": await asyncio.gather(*joining)})
        # From here on members may be running, so no failure may be answered with `retry_later`.
        request.resent = True
        return await self._open_and_answer(incoming, group, None, deadline)

    async def _member(self, incoming: Incoming, call: Call, group: Record, place: int) -> str:
        """Its task id or, if it is refused, its result."""
        member = incoming.member(call)
        task_id = ids.task_id_for(group.caller, "", call.idempotency_key, ids.digest(group.id, str(place)))
        try:
            admitted = await self.admission.admit(incoming.identity, incoming.origin, call)
            admitted, failed = await self._available(incoming, call, admitted)
            member.capability, member.params = admitted.capability, admitted.params
            fresh = self._recorded.record_of(
                incoming,
                call,
                admitted,
                task_id,
                group.deadline,
                fallback_for=failed,
                groups=[group.id],
                parent=child_of(group.id, group.caller),
            )
            refusal = await self._passing_refusal(incoming, admitted, group.deadline)
            if not (refusal or admitted.capability.spec.idempotent):
                self._tell_parent(incoming)
            record = await self._recorded.open(
                incoming, fresh, refusal, min(group.deadline, _accept_by(incoming))
            )
        except (ReachError, NotJson, TooLarge) as error:
            result = self._stage.refusal(member, error)
            if event := self._stage.conclude(member, result):
                await self.audit(event)
            return encode(result).decode()
        return record.id


def _without_retry(answer: Answer) -> Answer:
    """A new call has new keys for its nested calls, and would repeat their side effects."""
    if isinstance(answer, Result) and answer.error and answer.error.next_action is NextAction.RETRY_LATER:
        answer.error.next_action = NextAction.GIVE_UP
        answer.error.message += " A nested call may have had its effect, which calling again would repeat."
    return answer


def _began(incoming: Incoming) -> int:
    """A clock that runs ahead buys no extra time."""
    return min(incoming.request.sent_at or incoming.received_at, incoming.received_at)


def _accept_by(incoming: Incoming) -> int:
    """By then its sender has stopped waiting, and may take a missing record for no effect."""
    request: Execute | Gather = incoming.request
    waits_ms = limits.ACCEPT_TIMEOUT_MS if request.mode == "task" else request.timeout_ms
    return _began(incoming) + (waits_ms or limits.CALL_TIMEOUT_MS)
