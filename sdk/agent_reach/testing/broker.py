"""Stands where the connection would, so that the agent's own code still builds and checks each request."""

from typing import Any

from agent_reach.streams import OnUpdate
from agent_reach.testing.script import Script
from reach_contracts import ids
from reach_contracts.answers import Candidate, Discovery, Proposal, Result, TaskInfo, Update
from reach_contracts.requests import Call, Control, Discover, Execute, Gather, Propose, Request, Timed
from reach_contracts.status import NextAction, Status
from reach_contracts.wire import encode

# What the broker says before it accepts a call. Any other status comes from running it.
REFUSALS = {
    Status.BAD_REQUEST,
    Status.UNAUTHENTICATED,
    Status.DENIED,
    Status.NOT_FOUND,
    Status.CONFLICT,
    Status.RETIRED,
    Status.TOO_LARGE,
    Status.INVALID_PARAMS,
    Status.RATE_LIMITED,
    Status.OVERLOADED,
    Status.LOOP_DETECTED,
}
UNAVAILABLE = {Status.NO_PROVIDER, Status.CIRCUIT_OPEN}


class ScriptedBroker:
    identity = "test"
    view = None
    _closed = False

    def __init__(self) -> None:
        self.capabilities = Script("answer")
        self.methods = Script("answer_method")
        self.found = Discovery()
        self.requests: list[Request] = []
        self._tasks: dict[str, tuple[Execute | Gather, Result]] = {}

    def now(self) -> int:
        return ids.now_ms()

    def task_id_of(self, request: Timed) -> str:
        return request.task_id(self.identity)

    def awaited_answer(self, _request_id: str) -> None:
        """No request is ever left open."""

    def open_count(self) -> int:
        return 0

    def tell(self, *_: object) -> None:
        """Credits and cancellations have nothing to act on: every answer is immediate."""

    async def request(
        self, stage: str, request: Request, wait_ms: int | None, on_update: OnUpdate | None = None
    ) -> Result:
        # Through JSON, as a real request goes, so that later changes to its parameters do not show.
        request = type(request).model_validate_json(encode(request))
        self.requests.append(request)
        result: Result
        match request:
            case Discover():
                result = self.found.model_copy(update={"candidates": self._candidates(request)})
            case Propose():
                result = self._propose(request)
            case Execute() | Gather():
                result = self._execute(request, on_update)
            case Control():
                result = self._control(request)
        return result.model_copy(update={"id": request.id, "trace_id": result.trace_id or request.trace_id})

    def _candidates(self, request: Discover) -> list[Candidate]:
        globs = [f"{domain}{rest}" for domain in request.domain_filter or () for rest in ("/*", ".*")] or [
            "*"
        ]
        return [
            each
            for each in self.found.candidates
            if any(ids.glob_covers(glob, each.capability_id) for glob in globs)
        ][: request.top_k]

    def _propose(self, request: Propose) -> Proposal:
        coming = self.capabilities.peek(request.capability)
        if coming and coming.status in REFUSALS | UNAVAILABLE:
            return Proposal(**self._run(request).model_dump(exclude={"type"}))
        return Proposal(
            capability_id=request.capability,
            params=request.params,
            health="healthy",
            needs_approval=bool(coming and coming.status is Status.AWAITING_APPROVAL),
        )

    def _run(self, call: Call) -> Result:
        result = self.capabilities.take(call.capability, call.params)
        result.capability_id = result.capability_id or call.capability
        return result

    def _outcome(self, request: Execute | Gather) -> Result:
        if isinstance(request, Execute):
            return self._run(request)
        members = [self._run(call) for call in request.calls]
        needed = (
            request.until if isinstance(request.until, int) else 1 if request.until == "any" else len(members)
        )
        if sum(member.ok for member in members) >= needed:
            return Result(members=members)
        return Result.of(Status.TOOL_ERROR, "Too few of the group's calls succeeded.", members=members)

    def _execute(self, request: Execute | Gather, on_update: OnUpdate | None) -> Result:
        result = self._outcome(request)
        if result.status in REFUSALS:
            return result
        is_open = result.status_code == 202 or (
            result.error is not None
            and result.error.next_action in (NextAction.WAIT, NextAction.CONFIRM_RETRY)
        )
        if is_open or request.mode == "task":
            result.task_id = result.task_id or self.task_id_of(request)
            self._tasks[result.task_id] = request, result
        if request.mode == "task" and result.status_code != 202:
            return Result.of(Status.ACCEPTED, task_id=result.task_id, capability_id=result.capability_id)
        if request.mode == "stream" and on_update and isinstance(result.data, list):
            for sequence, chunk in enumerate(result.data, 1):
                on_update(Update(sequence=sequence, data=chunk, work_id=request.id))
            result.data = None
        return result

    def _control(self, request: Control) -> Result:
        method, task_id = request.method, request.params.get("task_id", "")
        if self.methods.covers(method):
            return self.methods.take(method, request.params)
        if method == "task.list":
            return Result(data=[self._info(each) for each in reversed(self._tasks)])
        if method not in ("task.get", "task.wait", "task.cancel", "task.retry"):
            return self.methods.take(method, request.params)
        if task_id not in self._tasks:
            return Result.of(Status.NOT_FOUND)
        asked, result = self._tasks[task_id]
        if method == "task.retry" or (method == "task.wait" and not _has_ended(result)):
            result = self._outcome(asked)
        elif method == "task.cancel" and not _has_ended(result):
            result = Result.of(Status.CANCELLED)
        result.task_id = task_id
        self._tasks[task_id] = asked, result
        return result if method == "task.wait" else Result(data=self._info(task_id))

    def _info(self, task_id: str) -> dict[str, Any]:
        request, result = self._tasks[task_id]
        ended, sent_at = _has_ended(result), request.sent_at or 0
        waits = result.status is Status.AWAITING_APPROVAL
        return TaskInfo(
            task_id=task_id,
            capability_id=result.capability_id,
            caller=self.identity,
            state="settled" if ended else "awaiting_approval" if waits else "queued",
            status=result.status,
            attempts=int(ended),
            created_at=sent_at,
            due_at=request.run_at or sent_at,
            deadline=sent_at + (request.timeout_ms or 0),
            trace_id=request.trace_id or "",
            result=result if ended else None,
        ).model_dump()


def _has_ended(result: Result) -> bool:
    return result.status_code != 202 and not (result.error and result.error.next_action is NextAction.WAIT)
