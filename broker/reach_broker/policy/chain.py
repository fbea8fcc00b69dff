"""Chains of calls: where a request comes from, and how far it may go."""

from dataclasses import dataclass, field
from typing import Any

from reach_contracts import ids, limits
from reach_contracts.answers import Refusal, Result
from reach_contracts.status import NextAction, Status


@dataclass(slots=True)
class Origin:
    """What the broker has verified about a request, apart from what it asks for."""

    caller: str
    root: str
    """The chain's first identity."""
    trace_id: str
    via: str | None = None
    parent_span: str | None = None
    session_id: str | None = None
    subject: str | None = None
    user: str | None = None
    claims: dict[str, Any] = field(default_factory=dict)
    """Of the end user's claims, those that some grant uses."""
    chain: list[str] = field(default_factory=list)
    """The capabilities that are waiting for this call, first hop first."""
    scopes: list[list[str]] = field(default_factory=list)
    """Each earlier hop may add a list of globs. A capability must be covered by every list."""
    onward_scope: list[str] | None = None
    max_depth: int = limits.MAX_HOPS
    history_window: int | None = None


def check_hop(origin: Origin, capability_id: str) -> None:
    if not origin.chain:
        return
    path = " → ".join(map(ids.path_of, [*origin.chain, capability_id]))
    if ids.path_of(capability_id) in map(ids.path_of, origin.chain):
        raise Refusal(Status.LOOP_DETECTED, f"The chain comes back to where it has been: {path}.")
    if len(origin.chain) >= origin.max_depth:
        raise Refusal(Status.LOOP_DETECTED, f"The chain may have {origin.max_depth} hops at most: {path}.")


def check_budget(capability_id: str, usual_ms: float | None, left_ms: int) -> None:
    if left_ms <= max(usual_ms or 0, 1):
        usually = f"usually takes {usual_ms:,.0f} ms" if usual_ms else "cannot start"
        message = f"{capability_id} {usually}, and the chain has {max(left_ms, 0):,} ms left."
        raise Refusal(Status.BUDGET_EXCEEDED, message)


def without_retry(result: Result) -> Result:
    """For a call above a side effect. A new call would have new keys for its nested calls, and repeat it."""
    if not (result.error and result.error.next_action is NextAction.RETRY_LATER):
        return result
    message = (
        f"{result.error.message} A nested call may have had its effect, which calling again would repeat."
    )
    error = result.error.model_copy(update={"next_action": NextAction.GIVE_UP, "message": message})
    return result.model_copy(update={"error": error})
