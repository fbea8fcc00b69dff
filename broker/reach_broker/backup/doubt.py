"""What becomes of a task that was unfinished in a backup. It may have run since. No I/O."""

from functools import cache

from reach_broker import access
from reach_broker.directory.view import View
from reach_broker.ledger import transitions
from reach_broker.ledger.record import Changes, Record
from reach_contracts import ids
from reach_contracts.answers import Result
from reach_contracts.status import Status

WHY = "It was unfinished in the backup that was restored, and may have run since."


class Doubts:
    def __init__(self, view: View) -> None:
        self._view = view
        self._effects = [each for each in view.capabilities.values() if not each.spec.idempotent]
        self._is_harmless = cache(self._judge)

    def settle(self, record: Record, now: int) -> Changes:
        """Nothing for a task that may safely run again. A group ends when its members do."""
        if record.state in ("settled", "gathering") or self._is_harmless(record.capability or ""):
            return {}
        # Only a late result may replace this. A confirmed retry needs an attempt to refer to.
        doubted = {"in_doubt": True, "attempt": max(record.attempt, 1)}
        return transitions.settle(record, Result.of(Status.OUTCOME_UNKNOWN, WHY), "unknown", now, **doubted)

    def _judge(self, capability_id: str) -> bool:
        """An idempotent task's nested calls, and its fallback, are kept from repeating only by their own
        records, which a backup may lack."""
        capability = self._view.capabilities.get(capability_id)
        if capability is None or not capability.spec.idempotent:
            return False
        owner, fallback = self._view.identities.get(capability.owner or ""), capability.spec.fallback or ""
        return not any(
            effect.path == ids.path_of(fallback) or (owner and access.may_call(owner, effect))
            for effect in self._effects
        )
