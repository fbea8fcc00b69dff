"""When a group is over, and what its answer is. No I/O."""

from reach_broker.ledger import transitions
from reach_broker.ledger.record import Changes, Record
from reach_contracts.answers import Result
from reach_contracts.status import NextAction, Status


def _was_refused(member: str) -> bool:
    return member.startswith("{")


def task_ids(group: Record) -> list[str]:
    return [member for member in group.members or () if not _was_refused(member)]


def formed(group: Record, now: int, members: list[str]) -> Changes:
    if group.state != "gathering" or not group.forming_until:
        return {}
    return {"members": members, "forming_until": None, "ready_at": now}


def is_forming(group: Record, now: int) -> bool:
    return now < min(group.forming_until or 0, group.deadline)


def needs_every_member(group: Record, now: int) -> bool:
    """If so, one unfinished member shows that it must go on."""
    return group.until is None and not group.cancel_requested and now < group.deadline


def conclusion(group: Record, statuses: dict[str, str | None], now: int) -> Status | None:
    """None while it must go on. `statuses` has each member with a record: None if that is unfinished."""
    ends = [statuses.get(member, Status.NOT_FOUND) for member in task_ids(group)]
    succeeded, unfinished = ends.count(Status.OK), ends.count(None)
    if succeeded >= (group.until or len(group.members or ())):
        return Status.OK
    if group.cancel_requested:
        return Status.CANCELLED
    if now >= group.deadline and (unfinished or Status.TIMEOUT in ends):
        return Status.TIMEOUT
    return Status.TOOL_ERROR if unfinished == 0 or succeeded + unfinished < (group.until or 0) else None


def combined(group: Record, status: Status, results: dict[str, Result]) -> Result:
    missing = Result.of(
        Status.NOT_FOUND, "This member has no record. It was never accepted, or that has expired."
    )
    members = [
        Result.model_validate_json(member) if _was_refused(member) else results.get(member, missing)
        for member in group.members or ()
    ]
    succeeded = sum(member.ok for member in members)
    message = f"{succeeded} of {len(members)} members succeeded, and {group.until or 'all'} had to."
    # Sending the whole group again would repeat the members that did run.
    return Result.of(status, message, next_action=NextAction.GIVE_UP, members=members)


def keep_waiting(group: Record, now: int, reviewed: int) -> Changes:
    """Spares the sweeper a group in which nothing has changed since the revision that was reviewed."""
    ready_at = group.forming_until if is_forming(group, now) else group.deadline
    is_idle = group.revision == reviewed and not group.cancel_requested
    return {"ready_at": ready_at} if is_idle and group.ready_at != ready_at else {}


def settle(group: Record, now: int, result: Result) -> Changes:
    return transitions.settle(group, result, "done", now) if group.state == "gathering" else {}
