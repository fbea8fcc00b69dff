"""A call, or a group of calls, as the ledger holds it. Users' values are kept as JSON text."""

from dataclasses import dataclass, fields
from typing import Any

from pydantic_core import from_json

from reach_broker.policy.chain import Origin
from reach_contracts import ids
from reach_contracts.answers import Progress, Result, TaskInfo, TaskState
from reach_contracts.status import Status

Changes = dict[str, Any]
Waiter = list[str]
"""A queue, and the id under which its reader expects the result."""
ANNOUNCE_AGAIN_MS = 3_000
REMEMBERED_ATTEMPTS = 100
# Time for a provider to stop a tool itself, and say how that went.
STOP_GRACE_MS = 1_000


@dataclass(frozen=True)
class Record:
    id: str
    caller: str
    request_id: str
    fingerprint: str
    """What was asked. A key that comes back with another fingerprint is a conflict."""
    origin: str
    state: TaskState
    created_at: int
    due_at: int
    deadline: int
    """No attempt starts later."""
    stop_at: int
    """No attempt runs longer. An awaited call may outlast its deadline, and its result is kept."""
    ready_at: int = 0
    """When it is next offered."""
    revision: int = 0
    writer: str | None = None
    status: str = Status.ACCEPTED.value
    user: str | None = None
    subject: str | None = None
    """With `user`, a copy from `origin`, by which a person's records can be found and erased."""

    target: str | None = None
    capability: str | None = None
    owner: str | None = None
    idempotent: bool = False
    hop: int = 1
    params: str | None = None
    context: str | None = None
    awaited: bool = False
    stream: bool = False
    relay: str | None = None
    fallback_for: str | None = None
    business: str | None = None
    business_ms: int = 0
    """For how long after settling it holds its business."""
    business_key: str | None = None
    """`business`, for as long as this record holds it. A unique index guards it."""
    held: bool = False
    """It was put before approvers, who know it by its id, so that id can never mean another call."""
    approved_by: str | None = None
    parent: str | None = None
    groups: list[str] | None = None

    members: list[str] | None = None
    """For a group: each member's task id or, if it was refused, its result."""
    until: int | None = None
    """How many members must succeed. None waits for all to end."""
    forming_until: int | None = None
    """Until then, a member with no record may yet get one."""

    attempt: int = 0
    """The last attempt that was granted. It only ever rises."""
    tries: int = 0
    """Attempts that count against the retry policy."""
    deaths: int = 0
    started_at: int | None = None
    history: list[tuple[int, int, str]] | None = None
    """Each earlier attempt's start after the call's, its duration, and its status."""
    nonce: str | None = None
    claimant: str | None = None
    """The reply queue of the provider process that runs it."""
    lease_until: int | None = None
    in_doubt: bool = False
    """An earlier attempt may have had its effect, and a retry was confirmed all the same."""
    has_effects: bool = False
    """A call below it in its chain may have had a side effect."""
    cancel_requested: bool = False
    progress: str | None = None

    result: str | None = None
    settled_at: int | None = None
    settlements: int = 0
    unannounced: bool = False
    """Settled, but its audit record, waiters, groups and children may not have been seen to."""
    reusable: bool = False
    """It ended without effect for a passing reason, so another request may take its key."""
    resolved: bool = False
    dead_letter: bool = False
    erased: bool = False
    """Its values are gone. It keeps its keys, so that what it did is not done again."""
    waiters: list[Waiter] | None = None

    def after(self, changes: Changes) -> "Record":
        return _record({**self.__dict__, **changes})

    @property
    def check_at(self) -> int | None:
        """When the sweeper must look at it, if nothing else happens first."""
        if self.state == "settled":
            return (self.settled_at or 0) + ANNOUNCE_AGAIN_MS if self.unannounced else None
        if self.state == "running":
            return min(self.lease_until or 0, self.stop_at + STOP_GRACE_MS)
        if self.state == "gathering" or (self.state == "queued" and self.awaited):
            return min(self.ready_at, self.deadline)
        return self.deadline

    @property
    def business_until(self) -> int:
        return (self.settled_at or 0) + self.business_ms

    def attempts(self, status: str, now: int) -> list[tuple[int, int, str]]:
        """Its history and, if one has started since, the attempt that ends now."""
        began = self.started_at
        last = [] if began is None else [(began - self.created_at, now - began, status)]
        return [*(self.history or ()), *last][-REMEMBERED_ATTEMPTS:]

    def read_origin(self) -> Origin:
        return Origin(**from_json(self.origin))

    def read_params(self) -> dict[str, Any]:
        return from_json(self.params) if self.params else {}

    def read_context(self) -> dict[str, Any] | None:
        return from_json(self.context) if self.context else None

    def answer(self) -> Result:
        """Its result, or what is known so far."""
        if self.state == "settled" and self.result:
            return Result.model_validate_json(self.result)
        trace_id = self.read_origin().trace_id
        return Result.of(
            Status(self.status), task_id=self.id, capability_id=self.capability, trace_id=trace_id
        )

    def info(self) -> TaskInfo:
        origin = self.read_origin()
        return TaskInfo(
            task_id=self.id,
            capability_id=self.capability,
            caller=self.caller,
            user=origin.user,
            state=self.state,
            status=Status(self.status),
            attempts=self.attempt,
            created_at=self.created_at,
            due_at=self.due_at,
            deadline=self.deadline,
            settled_at=self.settled_at,
            trace_id=origin.trace_id,
            group_id=self.groups[0] if self.groups else None,
            progress=Progress.model_validate_json(self.progress) if self.progress else None,
            dead_letter=self.dead_letter,
        )


DEFAULTS = {field.name: field.default for field in fields(Record)}


def _record(values: dict[str, Any]) -> Record:
    """Skips the frozen `__init__`, which sets some fifty fields one by one."""
    record = object.__new__(Record)
    record.__dict__.update(values)
    return record


def from_document(document: dict[str, Any]) -> Record:
    stored = {name: value for name, value in document.items() if name in DEFAULTS}
    return _record({"id": document["_id"], **stored})


def new_record(**values: Any) -> Record:
    """A field at its default is left out, here and on disk."""
    return _record({name: value for name, value in values.items() if value != DEFAULTS[name]})


def child_of(parent_id: str, maker: str | None) -> str:
    """The `parent` of a nested call or a member. Only its provider, or a group's caller, can add one."""
    return ids.digest(parent_id, maker or "")
