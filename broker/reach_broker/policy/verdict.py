"""What a provider's outcome means for its caller."""

from typing import Literal, NamedTuple

from reach_broker.directory.view import Capability
from reach_contracts import limits
from reach_contracts.answers import Result
from reach_contracts.problem import Problem
from reach_contracts.status import STATUS_TABLE, NextAction, Status
from reach_contracts.wire import NotJson, TooLarge, measure
from reach_contracts.work import Outcome

Effect = Literal["done", "none", "unknown"]
_PASSING = (Status.NETWORK_ERROR, Status.TIMEOUT, Status.RATE_LIMITED)
_A_TOOL_MAY_SAY = (
    *_PASSING,
    Status.TOOL_ERROR,
    Status.INVALID_PARAMS,
    Status.INVALID_OUTPUT,
    Status.CANCELLED,
)


class Verdict(NamedTuple):
    result: Result
    effect: Effect
    retryable: bool = False
    healthy: bool | None = None
    """None if the outcome says nothing about the tool's health."""

    @property
    def allows_fallback(self) -> bool:
        return self.retryable and (self.effect == "none" or self.result.status is Status.NETWORK_ERROR)


def judge(outcome: Outcome, capability: Capability, *, streamed: bool = False) -> Verdict:
    if outcome.status is Status.OK:
        # Chunks were checked one by one, and a handoff's result against its own capability.
        was_checked = (streamed and outcome.data is None) or bool(outcome.route)
        verdict = _success(outcome, capability, checked=not was_checked)
    else:
        verdict = _failure(outcome, capability.spec.idempotent)
    result = verdict.result
    result.capability_id, result.provider = capability.id, capability.owner
    if outcome.chunks:
        result.chunks = outcome.chunks
    if outcome.route:
        result.route = [capability.id, *outcome.route]
    return verdict


def _success(outcome: Outcome, capability: Capability, checked: bool) -> Verdict:
    result = Result(
        data=outcome.data, confidence=outcome.confidence, needs_confirmation=outcome.needs_confirmation
    )
    problems = output_problems(outcome.data, capability if checked else None)
    if problems and (capability.spec.strict_output or problems[0].rule == "json"):
        return Verdict(Result.of(Status.INVALID_OUTPUT, problems=problems), "done")
    if problems:
        result.warnings = [
            f"The result departs from its schema at '{each.pointer}'." for each in problems[:5]
        ]
    return Verdict(result, "done", healthy=True)


def output_problems(data: object, capability: Capability | None) -> list[Problem]:
    try:
        measure(data, "The result", limits.RESULT_BYTES)
    except (NotJson, TooLarge) as error:
        return [Problem(pointer="", message=str(error), rule="json")]
    return capability.output.problems(data) if capability and capability.output else []


def _failure(outcome: Outcome, idempotent: bool) -> Verdict:
    passed_on = bool(outcome.route) and STATUS_TABLE[outcome.status].next_action is not None
    status = outcome.status if passed_on or outcome.status in _A_TOOL_MAY_SAY else Status.TOOL_ERROR
    answered = status is Status.TOOL_ERROR and outcome.effect != "unknown"
    healthy = False if outcome.unhealthy else answered or None
    if outcome.effect == "unknown" and (passed_on or not idempotent):
        message = f"{outcome.message or 'The tool did not answer.'} It may or may not have had its effect."
        # An idempotent call has no record to confirm, and a new one would repeat the next hop's effect.
        next_action = NextAction.GIVE_UP if idempotent else None
        return Verdict(
            Result.of(Status.OUTCOME_UNKNOWN, message, next_action=next_action), "unknown", False, healthy
        )
    harmless = idempotent or outcome.effect == "none"
    invites_retry = STATUS_TABLE[status].next_action in (NextAction.RETRY_LATER, NextAction.FIX_PARAMS)
    result = Result.of(
        status,
        outcome.message,
        next_action=NextAction.GIVE_UP if invites_retry and not harmless else None,
        retry_after_ms=outcome.retry_after_ms,
    )
    return Verdict(result, outcome.effect, harmless and status in _PASSING and not passed_on, healthy)
