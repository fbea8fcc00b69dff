"""When a request's time is over."""

from reach_broker.admission import Admitted
from reach_contracts import limits
from reach_contracts.requests import Execute, Gather
from reach_workers.stage import Incoming


def began(incoming: Incoming) -> int:
    """A clock that runs ahead buys no extra time."""
    return min(incoming.request.sent_at or incoming.received_at, incoming.received_at)


def deadline_of(incoming: Incoming, admitted: Admitted | None) -> int:
    request: Execute | Gather = incoming.request
    if request.mode == "task":
        return max(began(incoming), request.run_at or 0) + (request.timeout_ms or limits.TASK_TIMEOUT_MS)
    spec = admitted.capability.spec if admitted else None
    timeout_ms = request.timeout_ms or max(limits.CALL_TIMEOUT_MS, 2 * ((spec and spec.timeout_hint_ms) or 0))
    return began(incoming) + min(timeout_ms, (spec and spec.timeout.hard_limit_ms) or timeout_ms)


def accept_by(incoming: Incoming) -> int:
    """By then its sender has stopped waiting, and may take a missing record for no effect."""
    request: Execute | Gather = incoming.request
    waits_ms = limits.ACCEPT_TIMEOUT_MS if request.mode == "task" else request.timeout_ms
    return began(incoming) + (waits_ms or limits.CALL_TIMEOUT_MS)
