"""When a group is over, and what its answer is. No I/O."""

from reach_broker.ledger import transitions
from reach_broker.ledger.record import Changes, Record
from reach_contracts.answers import Result
from reach_contracts.status import NextAction, Status


def _was_refused(member: str) -> bool:
    return member.startswith("{")


def task_ids(group: Record) -> list[str]:
    return [member for member in group.members or () if not _was_refused(member)]


def conclusion(group: Record, settled: dict[str, str], now: int) -> Status | None:
    """None while it must go on. `settled` has the status of each member that has ended."""
    members = task_ids(group)
    succeeded = sum(settled.get(member) == Status.OK for member in members)
    unfinished = sum(member not in settled for member in members)
    if succeeded >= (group.until or len(group.members or ())):
        return Status.OK
    if group.cancel_requested:
        return Status.CANCELLED
    if now >= group.deadline and (unfinished or Status.TIMEOUT in settled.values()):
        return Status.TIMEOUT
    return Status.TOOL_ERROR if unfinished == 0 or succeeded + unfinished < (group.until or 0) else None


def combined(group: Record, status: Status, results: dict[str, Result]) -> Result:
    expired = Result.of(Status.NOT_FOUND, "This member's record has expired.")
    members = [
        Result.model_validate_json(member) if _was_refused(member) else results.get(member, expired)
        for member in group.members or ()
    ]
    succeeded = sum(member.ok for member in members)
    message = f"{succeeded} of {len(members)} members succeeded, and {group.until or 'all'} had to."
    # Sending the whole group again would repeat the members that did run.
    return Result.of(status, message, next_action=NextAction.GIVE_UP, members=members)


def keep_waiting(group: Record, _now: int) -> Changes:
    return {"ready_at": group.deadline} if group.state == "gathering" and not group.cancel_requested else {}


def settle(group: Record, now: int, result: Result) -> Changes:
    return transitions.settle(group, result, "done", now) if group.state == "gathering" else {}
