"""What becomes of a backup's unfinished tasks and dead letters. They may have run since. No I/O."""

from collections import defaultdict

from reach_broker import access
from reach_broker.directory.view import Capability, View
from reach_broker.ledger import transitions
from reach_broker.ledger.record import Changes, Record
from reach_contracts import ids
from reach_contracts.answers import Result
from reach_contracts.status import Status

WHY = "It had not run to its end in the backup that was restored, and may have run since."
GONE = "It never started, and the backup that was restored lacks its capability."


class Doubts:
    def __init__(self, view: View) -> None:
        self._view = view
        self._harmless = view.capabilities.keys() - _with_effects(view)

    def settle(self, record: Record, now: int, *, from_backup: bool) -> Changes:
        """Nothing for a task that cannot have run, or may safely run again. A group ends with its members."""
        has_ended = record.state == "settled" and not (from_backup and record.dead_letter)
        if has_ended or record.members is not None or record.capability in self._harmless:
            return {}
        if record.state != "settled" and not record.attempt and (record.due_at > now or not from_backup):
            if record.capability in self._view.capabilities:
                return {}
            return transitions.refuse(record, Result.of(Status.NOT_FOUND, GONE), now)
        # Only a late result may replace this. A confirmed retry needs an attempt to refer to.
        doubted = {"in_doubt": True, "attempt": max(record.attempt, 1), "dead_letter": False}
        # No ack worker runs now, to announce the settlement that this one replaces.
        record = record.after({"unannounced": False})
        return transitions.settle(record, Result.of(Status.OUTCOME_UNKNOWN, WHY), "unknown", now, **doubted)


def _with_effects(view: View) -> set[str]:
    """What is not idempotent, and what may reach it by any number of nested calls and fallbacks.

    Those are kept from repeating only by their own records, which a backup may lack.
    """
    by_owner: defaultdict[str, list[Capability]] = defaultdict(list)
    by_fallback: defaultdict[str, list[Capability]] = defaultdict(list)
    for each in view.capabilities.values():
        if each.owner and each.owner in view.identities:
            by_owner[each.owner].append(each)
        if each.spec.fallback:
            by_fallback[ids.path_of(each.spec.fallback)].append(each)
    found: set[str] = set()
    waiting = [each for each in view.capabilities.values() if not each.spec.idempotent]
    while waiting:
        effect = waiting.pop()
        if effect.id not in found:
            found.add(effect.id)
            waiting += by_fallback.pop(effect.path, ())
            for owner in [name for name in by_owner if access.may_call(view.identities[name], effect)]:
                waiting += by_owner.pop(owner)
    return found
