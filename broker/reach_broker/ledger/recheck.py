"""Checking a queued call again, since grants and versions change while it waits. No I/O."""

from typing import Any

from reach_broker.admission import Admission, Admitted
from reach_broker.directory.view import View
from reach_broker.ledger import transitions
from reach_broker.ledger.record import Changes, Record
from reach_contracts.answers import Refusal
from reach_contracts.status import Status


def recheck(
    record: Record, view: View, admission: Admission, now: int
) -> tuple[dict[str, Any] | None, Changes]:
    """The parameters to run it with, or else what becomes of it."""
    try:
        admitted = _resolve(record, view, admission, record.capability)
    except Refusal as refusal:
        moved = rehome(record, view, admission, now) if refusal.result.status is Status.RETIRED else None
        return None, moved or transitions.refuse(record, refusal.result, now)
    if admitted.needs_approval and not record.approved_by:
        return None, transitions.hold_for_approval(record, now)
    return admitted.params, {}


def rehome(record: Record, view: View, admission: Admission, now: int) -> Changes:
    """Move a call whose version has no provider to one that has, if its target allows that."""
    if record.state != "queued" or record.approved_by or record.in_doubt:
        return {}
    try:
        other = _resolve(record, view, admission, record.target).capability
    except Refusal:
        return {}
    if other.id == record.capability or other.id not in view.inboxes:
        return {}
    # An attempt that was cut short may have had an effect, which only an idempotent version may repeat.
    if record.attempt and record.idempotent and not other.spec.idempotent:
        return {}
    if other.spec.dedupe_on != view.capabilities[record.capability or ""].spec.dedupe_on:
        return {}
    return transitions.reroute(record, other, now)


def _resolve(record: Record, view: View, admission: Admission, target: str | None) -> Admitted:
    identity = view.identities.get(record.caller)
    if identity is None:
        raise Refusal(Status.DENIED, f"The identity '{record.caller}' has been removed.")
    return admission.resolve(identity, record.read_origin(), target or "", record.read_params())
