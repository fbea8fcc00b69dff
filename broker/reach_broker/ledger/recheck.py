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
    pin = view.pins.get(admitted.capability.path)
    if pin and pin.version != admitted.capability.version and (moved := rehome(record, view, admission, now)):
        return None, moved
    # A capability that has gained a default since would run with something that nobody approved.
    is_approved = record.approved_by and admitted.params == record.read_params()
    if admitted.needs_approval and not is_approved:
        return None, transitions.hold_for_approval(record, admitted.params, now)
    return admitted.params, {}


def rehome(record: Record, view: View, admission: Admission, now: int) -> Changes:
    """Move a call to the version that its target means now, if that one is served or its own is withdrawn."""
    if record.state != "queued" or record.held or record.in_doubt:
        return {}
    try:
        other = _resolve(record, view, admission, record.target).capability
    except Refusal:
        return {}
    own = view.capabilities[record.capability or ""]
    if other is own or (own.in_service and other.id not in view.inboxes):
        return {}
    # An attempt that was cut short may have had an effect, which only an idempotent version may repeat.
    if record.attempt and record.idempotent and not other.spec.idempotent:
        return {}
    if other.spec.dedupe_on != own.spec.dedupe_on:
        return {}
    return transitions.reroute(record, other, now)


def _resolve(record: Record, view: View, admission: Admission, target: str | None) -> Admitted:
    identity = view.identities.get(record.caller)
    if identity is None:
        raise Refusal(Status.DENIED, f"The identity '{record.caller}' has been removed.")
    return admission.resolve(identity, record.read_origin(), target or "", record.read_params())
