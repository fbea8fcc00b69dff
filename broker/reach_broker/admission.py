"""The checks that a call must pass. Propose reports them; Execute, and each start, enforce them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from reach_broker import access
from reach_broker.directory.view import Capability, View
from reach_broker.plugins import Validators
from reach_broker.policy import chain
from reach_broker.policy.chain import Origin
from reach_broker.policy.guards import guard_problem
from reach_broker.policy.health import HealthBook
from reach_contracts import ids, limits
from reach_contracts.answers import Health, Refusal
from reach_contracts.identity import Grant, Identity
from reach_contracts.plugins import CallToCheck
from reach_contracts.problem import Problem
from reach_contracts.requests import Call
from reach_contracts.status import Status
from reach_contracts.wire import canonical, measure, pointer

Params = dict[str, Any]
REMEMBERED_TARGETS = 10_000


@dataclass(slots=True)
class Admitted:
    capability: Capability
    params: Params
    """With defaults, and with what comes from the end user's token."""
    hidden: dict[str, str]
    needs_approval: bool


class _Choice(NamedTuple):
    capability: Capability
    grants: list[Grant]
    hidden: dict[str, str]


class CallRefused(Refusal):
    """A refusal that comes after the capability is known."""

    def __init__(
        self,
        capability: Capability,
        status: Status,
        message: str,
        params: Params | None = None,
        **details: Any,
    ) -> None:
        super().__init__(status, message, capability_id=capability.id, **details)
        self.capability = capability
        self.params = params


class Admission:
    def __init__(self, view: View, health: HealthBook, validators: Validators) -> None:
        self._view = view
        self._health = health
        self._validators = validators
        self._choices: dict[tuple[str, str], tuple[Identity, list[_Choice]]] = {}
        view.listeners.append(lambda _kind, _key: self._choices.clear())

    async def admit(self, identity: Identity, origin: Origin, call: Call) -> Admitted:
        """Every check but availability."""
        if call.context:
            measure(call.context, "The context", limits.CONTEXT_BYTES)
        measure(call.params, "The parameters", limits.PARAMS_BYTES)
        admitted = self.resolve(identity, origin, call.capability, call.params)
        if self._validators:
            to_check = CallToCheck(
                admitted.capability.id,
                admitted.params,
                call.context or {},
                origin.caller,
                origin.user,
                origin.chain,
                origin.trace_id,
            )
            await self._validators.check(to_check)
        return admitted

    async def fallback(
        self, identity: Identity, origin: Origin, call: Call, failed: Capability
    ) -> Admitted | None:
        """A capability's fallback, if this caller may call it, now, with these parameters and no approval."""
        if failed.spec.fallback is None:
            return None
        try:
            instead = Call(capability=failed.spec.fallback, params=call.params, context=call.context)
            admitted = await self.admit(identity, origin, instead)
            self.check_available(admitted.capability, ids.now_ms())
        except Refusal:
            return None
        # A business key is the capability's own, so a fallback would get around it.
        is_keyed = failed.spec.dedupe_on or admitted.capability.spec.dedupe_on
        return None if admitted.needs_approval or is_keyed or admitted.capability is failed else admitted

    def resolve(self, identity: Identity, origin: Origin, target: str, params: Params) -> Admitted:
        """The best version that accepts the parameters, of those served if any is."""
        choices = self._choices_for(identity, origin, target)
        chain.check_hop(origin, choices[0].capability.id)
        refusals = []
        for choice in choices:
            try:
                return _check(origin, choice, params)
            except CallRefused as refusal:
                # A guard or a grant that says no is not a reason to try an older version.
                if refusal.result.status is not Status.INVALID_PARAMS:
                    raise
                refusals.append(refusal)
        raise refusals[0]

    def _choices_for(self, identity: Identity, origin: Origin, target: str) -> list[_Choice]:
        """Remembered until the directory changes, unless a chain's scope narrows them."""
        known = self._choices.get((identity.name, target))
        if known and known[0] is identity and not origin.scopes:
            return known[1]
        versions, choices = self.versions(identity, origin, target), []
        for capability in [each for each in versions if each.id in self._view.inboxes] or versions:
            grants = access.grants_for(identity, capability.id, capability.owner)
            choices.append(_Choice(capability, grants, access.hidden_params(grants, capability)))
        if not origin.scopes:
            if len(self._choices) >= REMEMBERED_TARGETS:
                self._choices.clear()
            self._choices[identity.name, target] = identity, choices
        return choices

    def versions(self, identity: Identity, origin: Origin, target: str) -> list[Capability]:
        """The versions that a target can mean for this caller, best first."""
        wanted = ids.parse_target(target)
        if wanted is None:
            message = "A capability is named domain/name, with an optional @version. Discover lists them."
            raise Refusal(Status.BAD_REQUEST, message)
        granted = [
            capability
            for capability in self._view.versions.get(wanted.path, ())
            if wanted.covers(capability.version) and access.may_call(identity, capability, origin.scopes)
        ]
        if not granted:
            raise _not_reachable(identity, origin, target)
        versions = [capability for capability in granted if capability.in_service]
        if not versions:
            raise CallRefused(granted[0], Status.RETIRED, f"{granted[0].id} is {granted[0].state}.")
        return versions if len(versions) == 1 else self.best_first(versions)

    def best_first(self, versions: list[Capability]) -> list[Capability]:
        """Served, then pinned, then not deprecated, then not a pre-release, then highest."""
        view = self._view
        pin = view.pins.get(versions[0].path)

        def demerits(each: Capability) -> tuple[bool, ...]:
            unpinned = pin is None or pin.version != each.version
            return each.id not in view.inboxes, unpinned, each.state == "deprecated", "-" in each.version

        return sorted(versions, key=demerits)

    def health_of(self, capability_id: str, now: int) -> Health:
        if capability_id not in self._view.inboxes:
            return "offline"
        breaker = self._health.peek(capability_id).breaker
        if breaker.state(now) == "open":
            return "circuit_open"
        return "degraded" if breaker.degraded else "healthy"

    def estimated_ms(self, capability_id: str, hint_ms: int | None) -> float:
        """The median of recent runs. Before the first, the hint, and failing that the slow-call mark."""
        usual = self._health.peek(capability_id).usual_ms
        return max(1, round(usual, 1)) if usual is not None else hint_ms or limits.SLOW_CALL_MS

    def check_available(self, capability: Capability, now: int) -> None:
        if capability.id not in self._view.inboxes:
            message = f"Nobody is serving {capability.id}. Start its provider, or submit a task, which waits."
            raise CallRefused(capability, Status.NO_PROVIDER, message)
        breaker = self._health.peek(capability.id).breaker
        if breaker.state(now) == "open":
            message = f"{capability.id} keeps failing, so calls to it are held back."
            raise CallRefused(
                capability, Status.CIRCUIT_OPEN, message, retry_after_ms=breaker.retry_after_ms(now)
            )


def _not_reachable(identity: Identity, origin: Origin, target: str) -> Refusal:
    """Decided by the grants alone, so that it cannot tell anyone what exists."""
    if not access.grants_for(identity, target):
        fix = f"`reach agent grant {identity.name} --allow '{ids.path_of(target)}'`"
        return Refusal(
            Status.DENIED, f"'{identity.name}' may not call {target}. An operator can allow it: {fix}."
        )
    if not all(access.covered(scope, target) for scope in origin.scopes):
        return Refusal(Status.DENIED, f"{target} is outside the scope of this chain.")
    return Refusal(Status.NOT_FOUND, f"There is no capability {target}.")


def _check(origin: Origin, choice: _Choice, params: Params) -> Admitted:
    capability, grants, hidden = choice
    spec = capability.spec
    if origin.user is None and (spec.requires_user or hidden):
        message = f"{capability.id} needs an end user. Send their token: `agent.bind(user_token=...)`."
        raise CallRefused(capability, Status.UNAUTHENTICATED, message)
    if hidden:
        params = _fill_from_user(capability, params, hidden, origin)
    filled = capability.input.with_defaults(params)
    if problems := capability.input.problems(filled):
        raise CallRefused(capability, Status.INVALID_PARAMS, _summary(problems), params, problems=problems)
    if problems := _objections(capability, grants, filled):
        raise CallRefused(capability, Status.DENIED, f"Not allowed: {_summary(problems)}", problems=problems)
    needs_approval = access.matches(spec.approval, filled)
    for grant in grants:
        needs_approval = needs_approval or access.matches(grant.approval, filled)
    return Admitted(capability, filled, hidden, needs_approval)


def _fill_from_user(capability: Capability, params: Params, hidden: dict[str, str], origin: Origin) -> Params:
    own = {}
    for name, claim in hidden.items():
        if claim not in origin.claims:
            raise CallRefused(capability, Status.DENIED, f"The end user's token has no '{claim}' claim.")
        own[name] = origin.claims[claim]
        if name in params and canonical(params[name]) != canonical(own[name]):
            problem = Problem(
                pointer=pointer([name]), message="is always the end user's own", rule="from_user"
            )
            raise CallRefused(capability, Status.DENIED, f"Leave out '{name}'.", problems=[problem])
    return params | own


def _objections(capability: Capability, grants: list[Grant], params: Params) -> list[Problem]:
    found = [problem for guard in capability.spec.guards if (problem := guard_problem(guard, params))]
    for grant in grants:
        if grant.params is not None:
            found += access.compiled(grant.params).problems(params)
    return found


def _summary(problems: list[Problem]) -> str:
    listed = "; ".join(f"{each.pointer or 'the parameters'}: {each.message}" for each in problems[:5])
    return listed + (f"; and {len(problems) - 5} more" if len(problems) > 5 else "")
