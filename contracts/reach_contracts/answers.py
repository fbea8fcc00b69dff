"""What the broker sends back."""

from typing import Any, Literal, Self

from pydantic import Field

from reach_contracts import limits, prompting
from reach_contracts.capability import AuthType, JsonSchema
from reach_contracts.problem import Problem
from reach_contracts.status import STATUS_TABLE, NextAction, Status
from reach_contracts.wire import Model

Health = Literal["healthy", "degraded", "circuit_open", "offline"]
Verdict = Literal["clear", "close_call", "no_good_match"]
_OK = Status.OK


class Error(Model):
    message: str
    next_action: NextAction
    problems: list[Problem] = Field(default_factory=list)
    retry_after_ms: int | None = None


class ReachError(Exception):
    """A request that did not succeed, as an exception."""

    def __init__(self, result: "Result") -> None:
        detail = result.error.message if result.error else STATUS_TABLE[result.status].meaning
        super().__init__(f"{result.status_code} {result.status}: {detail}")
        self.result = result


class Answer(Model):
    v: int = limits.PROTOCOL_VERSION
    type: str
    id: str | None = None
    """The request's id. Absent only when the request could not be read."""


class Result(Answer):
    """One envelope for every outcome."""

    type: str = "result"
    status_code: int = 200
    status: Status = Status.OK
    capability_id: str | None = None
    provider: str | None = None
    trace_id: str | None = None
    elapsed_ms: float = 0
    retry_count: int = 0
    slow: bool = False
    data: Any = None
    error: Error | None = None
    confidence: float | None = None
    needs_confirmation: bool | None = None
    task_id: str | None = None
    """The call's record in the ledger, if it has one."""
    route: list[str] | None = None
    """The capabilities that handed the call on, ending with the one that answered."""
    fallback_for: str | None = None
    """The capability that failed, where its fallback answered."""
    replayed: bool | None = None
    """True when an earlier request with the same key did the work."""
    chunks: int | None = None
    """For a stream, how many chunks there were."""
    members: "list[Result] | None" = None
    """For a group, each call's own result, in the order given."""
    warnings: list[str] | None = None
    view: int | None = None
    """The registry's version after a change."""

    @property
    def ok(self) -> bool:
        return self.status is _OK

    def unwrap(self) -> Any:
        """The data, or a `ReachError` if the status is anything but `ok`."""
        if not self.ok:
            raise ReachError(self)
        return self.data

    def for_model(self, max_chars: int = prompting.MAX_CHARS) -> str:
        """JSON text for a prompt, at most `max_chars` long. It says what was cut."""
        return prompting.for_model(self, max_chars)

    @classmethod
    def of(
        cls,
        status: Status,
        message: str | None = None,
        *,
        next_action: NextAction | None = None,
        problems: list[Problem] | None = None,
        retry_after_ms: int | None = None,
        **fields: Any,
    ) -> Self:
        """A result with the code and next action that the status table gives."""
        row = STATUS_TABLE[status]
        error = row.next_action and Error(
            message=message or row.meaning,
            next_action=next_action or row.next_action,
            problems=problems or [],
            retry_after_ms=retry_after_ms,
        )
        return cls(status=status, status_code=row.code, error=error, **fields)


class Refusal(ReachError):
    """Raised by a rule that says no. The message goes to the caller alone, never to a log or the audit."""

    def __init__(self, status: Status, message: str, **details: Any) -> None:
        super().__init__(Result.of(status, message, **details))


class Proposal(Result):
    """Advice on a call. Executing it repeats every check."""

    type: str = "proposal"
    capability: str | None = None
    """What was asked for, as the request spelt it."""
    params: dict[str, Any] = Field(default_factory=dict)
    """With defaults filled in, if they are valid."""
    context: dict[str, Any] | None = None
    suggested_params: dict[str, Any] | None = None
    """Valid parameters, where only one repair makes sense."""
    estimated_ms: float | None = None
    health: Health | None = None
    needs_approval: bool = False
    hints: list[str] = Field(default_factory=list)

    def repaired(self) -> "Proposal":
        """This proposal with `suggested_params` in place of its parameters, ready to execute."""
        if self.suggested_params is None:
            raise ValueError("This proposal has no suggested_params.")
        return Proposal(
            capability=self.capability,
            capability_id=self.capability_id,
            trace_id=self.trace_id,
            params=self.suggested_params,
            context=self.context,
        )


class Candidate(Model):
    capability_id: str
    name: str
    description: str
    score: float = 1
    input_schema: JsonSchema
    output_schema: JsonSchema | None = None
    auth: AuthType = "none"
    idempotent: bool = False
    health: Health = "healthy"
    estimated_ms: float | None = None
    deprecated: bool = False
    tags: dict[str, str] = Field(default_factory=dict)
    hints: list[str] = Field(default_factory=list)


class Discovery(Result):
    type: str = "discovery"
    candidates: list[Candidate] = Field(default_factory=list)
    verdict: Verdict = "no_good_match"


class Pending(Answer):
    """The call has longer than the default to finish. Its result follows."""

    type: str = "pending"
    deadline: int


class Resend(Answer):
    """A worker died holding this request. If you still await it, send it again with `resent` set."""

    type: str = "resend"


class Progress(Model):
    fraction: float | None = Field(default=None, ge=0, le=1)
    message: str | None = Field(default=None, max_length=limits.MESSAGE_CHARS)


class Update(Answer):
    """A chunk of a stream, or a report of progress, ahead of the result."""

    type: str = "update"
    sequence: int | None = None
    """A chunk's number, from 1."""
    data: Any = None
    progress: Progress | None = None
    relay: str | None = None
    """The routing key on `reach.outcome` for this stream's credits."""
    work_id: str | None = None


TaskState = Literal["awaiting_approval", "queued", "running", "gathering", "settled"]


class TaskInfo(Model):
    task_id: str
    capability_id: str | None = None
    caller: str
    state: TaskState
    status: Status
    attempts: int
    created_at: int
    due_at: int
    deadline: int
    settled_at: int | None = None
    trace_id: str
    group_id: str | None = None
    progress: Progress | None = None
    dead_letter: bool = False
    result: Result | None = None
    params: dict[str, Any] | None = None
    """Shown to approvers and, masked, to operators."""
    context: dict[str, Any] | None = None
    """Shown to approvers."""
    user: str | None = None
