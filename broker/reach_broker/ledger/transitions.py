"""Every change that a record can undergo. No I/O.

- A provider runs nothing until it wins `queued -> running`, which raises `attempt` and stores its nonce.
- Heartbeats and outcomes count only with that attempt and that nonce.
- A call that is not idempotent goes back to `queued` only after an attempt that had no effect, or because
  its caller or an operator said so.
- A settled record changes only after it has been announced, so every settlement is audited.
- The store may apply a transition twice, after a lost reply. The second time changes nothing that matters.
"""

from typing import Any

from pydantic_core import to_json

from reach_broker.directory.view import Capability
from reach_broker.ledger.record import DEFAULTS, STOP_GRACE_MS, Changes, Record, Waiter
from reach_broker.policy.chain import without_retry
from reach_broker.policy.verdict import Effect, Verdict
from reach_contracts import limits
from reach_contracts.answers import Refusal, Result, TaskState
from reach_contracts.control import Claim
from reach_contracts.status import NextAction, Status
from reach_contracts.wire import encode

MOVES: dict[TaskState, set[TaskState]] = {
    "awaiting_approval": {"queued", "settled"},
    "queued": {"running", "settled", "awaiting_approval", "queued"},
    "running": {"queued", "settled"},
    "gathering": {"settled"},
    "settled": {"settled", "queued", "awaiting_approval", "gathering"},
}
OFFER_AGAIN_MS = 3_000
MOST_OFFER_STEPS = 10
MOST_WAITERS = 1_000
KEY_TAKEN = "This idempotency key was used for another call: other parameters, capability or user."
_WHAT_RUNS = ("fingerprint", "capability", "params", "context")
TOUCH: Changes = {"writer": None}
"""Changes nothing, but is written: an answer that rests on a record must know that it is on disk."""


class NotYet(Exception):
    """The record's last settlement has not been announced. The store tries again shortly."""


def _move(record: Record, state: TaskState, **changes: Any) -> Changes:
    if state not in MOVES[record.state]:
        raise AssertionError(f"a record cannot go from {record.state} to {state}")
    if record.unannounced:
        raise NotYet
    status = Status.AWAITING_APPROVAL if state == "awaiting_approval" else Status.ACCEPTED
    return {"state": state, "status": status.value, **changes}


def settle(record: Record, result: Result, effect: Effect, now: int, **changes: Any) -> Changes:
    if record.in_doubt and effect == "none":
        why = (
            f"The retry ended as {result.status}, without effect. An earlier attempt may have had its effect."
        )
        result, effect, changes = Result.of(Status.OUTCOME_UNKNOWN, why), "unknown", {}
    stamped = {
        "task_id": record.id,
        "capability_id": record.capability,
        "fallback_for": record.fallback_for,
        "trace_id": record.read_origin().trace_id,
        "retry_count": max(0, record.attempt - 1),
        "elapsed_ms": now - record.created_at,
    }
    shown = without_retry(result) if record.has_effects else result
    return _move(record, "settled") | {
        "status": result.status.value,
        "result": encode(shown.model_copy(update=stamped)).decode(),
        "settled_at": now,
        "settlements": record.settlements + 1,
        "unannounced": True,
        "lease_until": None,
        "reusable": result.error is not None and result.error.next_action is NextAction.RETRY_LATER,
        "business_key": None if effect == "none" else record.business_key,
        **changes,
    }


def join(record: Record, fresh: Record, waiter: Waiter | None) -> Changes:
    """A request finds its id taken: by a copy of itself, or by an earlier request with the same key."""
    if record.reusable and record.request_id != fresh.request_id and fresh.state != "settled":
        return _take_over(record, fresh)
    if record.fingerprint != fresh.fingerprint and not (record.reusable or record.erased):
        raise Refusal(Status.CONFLICT, KEY_TAKEN)
    changes = TOUCH | (wait(record, waiter) if waiter else {})
    if fresh.groups and fresh.groups[0] not in (record.groups or ()):
        changes["groups"] = [*(record.groups or ()), *fresh.groups]
    if fresh.request_id == record.request_id and record.state != "settled" and fresh.relay:
        changes["relay"] = fresh.relay
    return changes


def _take_over(record: Record, fresh: Record) -> Changes:
    if record.held and any(getattr(record, name) != getattr(fresh, name) for name in _WHAT_RUNS):
        raise Refusal(Status.CONFLICT, KEY_TAKEN)
    kept = {name: getattr(record, name) for name in ("attempt", "settlements", "revision", "has_effects")}
    # A group that counted this record as ended must hear when it ends again.
    groups = list(dict.fromkeys([*(fresh.groups or ()), *(record.groups or ())])) or None
    taken = {name: getattr(fresh, name) for name in DEFAULTS} | kept
    return _move(record, fresh.state) | taken | {"groups": groups, "held": record.held or fresh.held}


def note_effect(record: Record, provider: str) -> Changes:
    """Only its own provider's nested calls count."""
    return {"has_effects": True} if record.owner == provider and not record.has_effects else {}


def show(record: Record) -> Changes:
    """A read can see a settlement that is not on disk yet. One that has been announced is."""
    return TOUCH if record.unannounced else {}


def wait(record: Record, waiter: Waiter) -> Changes:
    waiters = record.waiters or []
    if record.state == "settled" or waiter in waiters:
        return {}
    # Waiters that have gone away leave no word, so the oldest make room.
    return {"waiters": [*waiters, waiter][-MOST_WAITERS:]}


def holds(record: Record, attempt: int, nonce: str | None) -> bool:
    return nonce is not None and (record.attempt, record.nonce) == (attempt, nonce)


def is_startable(record: Record, claim: Claim, now: int) -> bool:
    is_next = record.state == "queued" and claim.attempt == record.attempt + 1
    return is_next and record.due_at <= now < record.deadline


def start(record: Record, claim: Claim, claimant: str, now: int, lease_ms: int) -> Changes:
    """The claimant may run the call if, afterwards, `is_granted`."""
    lease = {"lease_until": now + lease_ms, "claimant": claimant}
    if is_granted(record, claim):
        return lease
    if not is_startable(record, claim, now):
        return {}
    granted = {"attempt": claim.attempt, "nonce": claim.nonce, "tries": record.tries + 1, "started_at": now}
    return _move(record, "running", **granted, **lease)


def is_granted(record: Record, claim: Claim) -> bool:
    return record.state == "running" and holds(record, claim.attempt, claim.nonce)


def renew(record: Record, claim: Claim, claimant: str, now: int, lease_ms: int) -> Changes:
    if not is_granted(record, claim):
        return {}
    progress = claim.progress.model_dump_json() if claim.progress else record.progress
    return {"lease_until": now + lease_ms, "claimant": claimant, "progress": progress}


def is_wanted(record: Record, claim: Claim) -> bool:
    """Whether a claimant should go on. Even after its lease has died, its outcome is worth having."""
    is_open = record.state != "settled" or _is_unresolved(record)
    return is_open and holds(record, claim.attempt, claim.nonce) and not record.cancel_requested


def _is_unresolved(record: Record) -> bool:
    return record.status == Status.OUTCOME_UNKNOWN and not record.resolved


def finish(
    record: Record, attempt: int, nonce: str | None, verdict: Verdict, now: int, retry_in: int | None
) -> Changes:
    """An attempt's outcome, which may be late or a repeat."""
    if not holds(record, attempt, nonce):
        return {}
    if record.state == "running":
        return _end_attempt(record, verdict, now, retry_in)
    is_news = verdict.effect == "done" or (verdict.effect == "none" and not record.in_doubt)
    replaces_unknown = _is_unresolved(record) and is_news
    saves_a_retry = record.state == "queued" and verdict.effect == "done" and not verdict.retryable
    if replaces_unknown or saves_a_retry:
        # Someone may have acted on the unknown outcome, so it is not retried unasked.
        return _conclude(record, verdict, now)
    return TOUCH


def _end_attempt(record: Record, verdict: Verdict, now: int, retry_in: int | None) -> Changes:
    if verdict.retryable and record.cancel_requested:
        return settle(record, Result.of(Status.CANCELLED), verdict.effect, now)
    if verdict.retryable and retry_in is not None:
        return _queue(record, now + retry_in, history=record.attempts(verdict.result.status.value, now))
    return _conclude(record, verdict, now)


def _conclude(record: Record, verdict: Verdict, now: int) -> Changes:
    is_dead = verdict.retryable and not (record.awaited or record.cancel_requested)
    return settle(record, verdict.result, verdict.effect, now, dead_letter=is_dead)


def _queue(record: Record, due_at: int, **changes: Any) -> Changes:
    ready_at = due_at + OFFER_AGAIN_MS * changes.get("awaited", record.awaited)
    idle = dict.fromkeys(("lease_until", "progress", "started_at"))
    return _move(record, "queued", due_at=due_at, ready_at=ready_at, **idle, **changes)


def hand_back(record: Record, attempt: int, nonce: str | None, verdict: Verdict, now: int) -> Changes:
    """A provider that shuts down gives an attempt back, and it is not counted."""
    changes = finish(record, attempt, nonce, verdict, now, 0)
    return changes | {"tries": record.tries - 1} if changes.get("state") == "queued" else changes


def reroute(record: Record, to: Capability, now: int, **changes: Any) -> Changes:
    """Point a call that has had no effect at another version, or at its fallback."""
    moved = {"capability": to.id, "owner": to.owner, "idempotent": to.spec.idempotent, "nonce": None}
    return _queue(record, max(now, record.due_at), **moved, **changes)


def lose_lease(record: Record, heard_until: int, now: int, retry_in: int | None) -> Changes:
    """`heard_until` is a time up to which every heartbeat that was sent has been recorded."""
    if record.state != "running" or (record.lease_until or 0) > heard_until:
        return {}
    return _end_attempt(record, death(record), now, retry_in) | {"deaths": record.deaths + 1}


def death(record: Record) -> Verdict:
    return _lost(record, Status.NETWORK_ERROR, "Its provider died.")


def _lost(record: Record, status: Status, why: str) -> Verdict:
    """An attempt that started, and will give no outcome in time."""
    if record.idempotent:
        return Verdict(Result.of(status, why), "unknown", retryable=True)
    return Verdict(
        Result.of(Status.OUTCOME_UNKNOWN, f"{why} It may or may not have had its effect."), "unknown"
    )


def expire(record: Record, now: int) -> Changes:
    if record.state in ("queued", "awaiting_approval") and now >= record.deadline:
        why = "Nobody approved it in time." if record.state != "queued" else "It could not start in time."
        return _end_unstarted(record, Result.of(Status.TIMEOUT, why), now, dead_letter=not record.awaited)
    if record.state == "running" and now >= record.stop_at + STOP_GRACE_MS:
        verdict = _lost(record, Status.TIMEOUT, "It ran past its deadline.")
        return _end_attempt(record, verdict, now, None) | {"cancel_requested": True}
    return {}


def _end_unstarted(record: Record, result: Result, now: int, **changes: Any) -> Changes:
    return settle(
        record, result, "unknown" if record.attempt and record.idempotent else "none", now, **changes
    )


def offer_again(record: Record, now: int, is_served: bool) -> Changes:
    """An awaited call's offer may have been lost, or may be stuck behind a busy replica.

    Offers grow rarer, or a saturated provider's queue would fill with copies.
    """
    if not (record.state == "queued" and record.awaited and record.ready_at <= now):
        return {}
    # In whole steps, so that calls which came together share an update.
    steps = (now - record.due_at) // OFFER_AGAIN_MS if is_served else 1
    return {"ready_at": now + min(max(steps, 1), MOST_OFFER_STEPS) * OFFER_AGAIN_MS // 2}


def refuse(record: Record, result: Result, now: int) -> Changes:
    """A queued call no longer passes its checks. Like any refusal, that does not use its key up."""
    return _end_unstarted(record, result, now, reusable=True)


def cancel(record: Record, now: int, *, spare_effects: bool = False) -> Changes:
    """A running side effect is asked to stop, unless it is spared. Only its outcome can settle it."""
    if record.state == "settled":
        return {}
    result = Result.of(Status.CANCELLED)
    if record.state == "gathering":
        return {"cancel_requested": True, "ready_at": now}
    if record.state != "running":
        return _end_unstarted(record, result, now) | {"cancel_requested": True}
    if record.idempotent:
        return settle(record, result, "unknown", now, cancel_requested=True)
    return {} if spare_effects else {"cancel_requested": True}


def hold_for_approval(record: Record, params: dict[str, Any], now: int) -> Changes:
    """`params` have their defaults filled in, so that what the approver sees is all that runs."""
    deadline = max(record.deadline, now + limits.TASK_TIMEOUT_MS) if record.awaited else record.deadline
    as_task = {"awaited": False, "stream": False, "deadline": deadline, "stop_at": deadline}
    shown = {"params": to_json(params).decode(), "held": True, "approved_by": None}
    return _move(record, "awaiting_approval", **as_task, **shown)


def decide(record: Record, approver: str, approved: bool, reason: str | None, now: int) -> Changes:
    if approver in (record.caller, record.read_origin().root):
        raise Refusal(Status.DENIED, "Nobody may approve a call that they made, or whose chain they began.")
    if record.approved_by == approver and approved:
        return TOUCH
    if record.state != "awaiting_approval":
        raise Refusal(Status.CONFLICT, f"The task is {record.state}, and awaits no approval.")
    if approved:
        return _queue(record, max(now, record.due_at), approved_by=approver)
    rejection = Result.of(Status.DENIED, f"Rejected by {approver}" + (f": {reason}" if reason else "."))
    return _end_unstarted(record, rejection, now)


def confirm_retry(record: Record, retry_count: int, now: int) -> Changes:
    if record.attempt != retry_count + 1 or not _is_unresolved(record):
        return TOUCH  # Confirmed before, or the outcome has become known: the task has the answer.
    return _run_again(record, now, in_doubt=True)


def replay(record: Record, now: int) -> Changes:
    if not record.dead_letter:
        raise Refusal(Status.CONFLICT, "Only a dead letter can be replayed, and this task is not one.")
    again = _run_again(record, now, deaths=0)
    was_never_approved = record.held and not record.approved_by
    return again | _move(record, "awaiting_approval") if was_never_approved else again


def _run_again(record: Record, now: int, **changes: Any) -> Changes:
    if record.erased:
        raise Refusal(Status.CONFLICT, "This task's parameters were erased, so it cannot run again.")
    deadline = now + limits.TASK_TIMEOUT_MS
    cleared = (
        "result",
        "settled_at",
        "reusable",
        "dead_letter",
        "cancel_requested",
        "tries",
        "awaited",
        "stream",
    )
    again = {name: DEFAULTS[name] for name in cleared} | {"deadline": deadline, "stop_at": deadline}
    history = record.attempts(record.status, record.settled_at or now)
    return _queue(record, now, business_key=record.business, history=history, **again, **changes)


def resolve(record: Record, now: int, ran: bool, operator: str) -> Changes:
    if record.resolved and ran == (record.status == Status.OK):
        return TOUCH
    if not _is_unresolved(record):
        raise Refusal(
            Status.CONFLICT, f"The task is {record.status}. Only an unknown outcome can be resolved."
        )
    if ran:
        result = Result(warnings=[f"{operator} found that it ran. What it returned was lost."])
    else:
        result = Result.of(Status.NETWORK_ERROR, f"{operator} found that it did not run.")
    return settle(record.after({"in_doubt": False}), result, "done" if ran else "none", now, resolved=True)


def announced(record: Record, _now: int, settlement: int) -> Changes:
    if not record.unannounced or record.settlements != settlement:
        return {}
    return {"unannounced": False, "waiters": None}


def release_business(record: Record, now: int) -> Changes:
    """An unknown outcome keeps its business key until someone resolves it."""
    is_over = record.state == "settled" and not _is_unresolved(record) and record.business_until <= now
    return {"business_key": None} if is_over else {}
