"""The calling side: discover, propose, execute."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, Self, TypedDict, TypeVar, Unpack, overload

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from agent_reach.callables import CapabilityTool, tools_for
from agent_reach.connection import Connection
from agent_reach.sessions import Session, digests
from agent_reach.streams import OnUpdate, Stream, on_updates
from agent_reach.tasks import Task
from agent_reach.tracing import current_trace
from reach_contracts import ids, limits, prompting, routes
from reach_contracts.answers import (
    Candidate,
    Discovery,
    Progress,
    Proposal,
    ReachError,
    Result,
    TaskInfo,
    Update,
    Verdict,
)
from reach_contracts.memory import WeeklyDigest
from reach_contracts.requests import Call, Control, Discover, Execute, Gather, Propose, Request, Timed
from reach_contracts.status import NextAction, Status
from reach_contracts.wire import NotJson, TooLarge, measure, problems_of
from reach_contracts.work import Credit

Params = Mapping[str, Any]
Member = Proposal | Call | tuple[str, Params] | Mapping[str, Any]
Until = Literal["all", "any"] | int
Shaped = TypeVar("Shaped", bound=Result)


class CallOptions(TypedDict, total=False):
    timeout_ms: int | None
    idempotency_key: str | None
    """Calls with one key share one run and one result."""
    context: Params | None
    max_depth: int | None
    """The most hops that the chain may have, this one included."""
    scope: Sequence[str] | None
    """Globs that narrow what later hops may reach."""
    history_window: int | None
    """How many turns of the session the provider may read."""


class Candidates(list[Candidate]):
    """Best first. `verdict` says when nothing fits well, or the first two are too close to call."""

    verdict: Verdict = "clear"
    trace_id: str | None = None


class ReachAgent:
    """Use it as `async with ReachAgent() as agent`. `url` defaults to $REACH_URL, then to the local `dev`."""

    def __init__(self, url: str | None = None, *, default_timeout_ms: int | None = None) -> None:
        self._url = url
        self._default_timeout_ms = default_timeout_ms
        self._bound: dict[str, Any] = {}
        # One list is shared with every view from `bind`, so that they connect and close together.
        self._connections: list[Connection] = []

    async def __aenter__(self) -> Self:
        await self.connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def connect(self) -> None:
        if not self._connections:
            connection = Connection(self._url, "agent")
            await connection.open()
            self._connections.append(connection)

    async def close(self) -> None:
        if self._connections:
            await self._connections.pop().close()

    @property
    def connection(self) -> Connection:
        if not self._connections:
            raise RuntimeError("The agent is not connected. Use `async with ReachAgent() as agent:`.")
        return self._connections[-1]

    def bind(
        self,
        *,
        session_id: str | None = None,
        user_token: str | None = None,
        subject: str | None = None,
        trace_id: str | None = None,
        parent_span: str | None = None,
        chain_token: str | None = None,
        on_behalf_of: str | None = None,
    ) -> Self:
        """A view of this agent that sends these with every request."""
        given = {name: value for name, value in locals().items() if name != "self" and value is not None}
        view = copy.copy(self)
        view._bound = self._bound | given
        return view

    async def discover(
        self,
        query: str,
        *,
        domain_filter: str | Sequence[str] | None = None,
        tags: Mapping[str, str] | None = None,
        top_k: int = 5,
        context: Params | None = None,
        timeout_ms: int | None = None,
    ) -> Candidates:
        """The capabilities that this identity may call and that best fit a request. Raises `ReachError`."""
        domains = [domain_filter] if isinstance(domain_filter, str) else domain_filter
        fields = {"query": query, "domain_filter": domains, "tags": tags, "top_k": top_k, "context": context}
        found = _as(Discovery, await self._send(routes.DISCOVER, Discover, fields, self._wait(timeout_ms)))
        found.unwrap()
        candidates = Candidates(found.candidates)
        candidates.verdict, candidates.trace_id = found.verdict, found.trace_id
        return candidates

    async def propose(
        self, capability: str, params: Params | None = None, context: Params | None = None
    ) -> Proposal:
        """Have a call checked without running it."""
        fields = {"capability": capability, "params": params or {}, "context": context}
        proposal = _as(Proposal, await self._send(routes.PROPOSE, Propose, fields, self._wait(None)))
        proposal.capability, proposal.context = capability, dict(context) if context else None
        if not proposal.ok:
            proposal.params = dict(params or {})
        return proposal

    async def execute(
        self,
        proposal: Proposal,
        *,
        on_progress: Callable[[Progress], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Run what was proposed, as it was proposed. To take a suggestion, pass `proposal.repaired()`."""
        call = _call_of(proposal)
        fields = {"context": call["context"], **options}
        trace = {"trace_id": proposal.trace_id} | self._bound
        return await self._await(Execute, trace | call | fields, on_updates(on_progress))

    async def call(
        self,
        capability: str,
        params: Params | None = None,
        *,
        on_progress: Callable[[Progress], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """Check and run a call. A failure is a `Result` too; `result.unwrap()` raises."""
        fields = {"capability": capability, "params": params or {}, **options}
        return await self._await(Execute, fields, on_updates(on_progress))

    def stream(
        self,
        capability: str,
        params: Params | None = None,
        *,
        on_progress: Callable[[Progress], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> Stream:
        """`async for chunk in agent.stream(...)`. The timeout covers the whole stream."""
        fields = {"capability": capability, "params": params or {}, "mode": "stream", **options}

        def give_credit(chunk: Update) -> None:
            credit = Credit(id=chunk.work_id or "", sequence=chunk.sequence or 0)
            self.connection.tell(routes.OUTCOME, chunk.relay or "", credit)

        return Stream(lambda take: self._await(Execute, fields, on_updates(on_progress, take)), give_credit)

    async def submit(
        self,
        capability: str,
        params: Params | None = None,
        *,
        run_at: datetime | float | None = None,
        **options: Unpack[CallOptions],
    ) -> Task:
        """Fire and forget. Returns once the task is on disk, and raises `ReachError` if it was refused.

        `run_at` is a datetime, or seconds since 1970.
        """
        return await self._submit(
            Execute, {"capability": capability, "params": params or {}, **options}, run_at
        )

    @overload
    async def gather(
        self,
        calls: Iterable[Member],
        until: Until = "all",
        *,
        wait: Literal[True] = True,
        timeout_ms: int | None = None,
        idempotency_key: str | None = None,
    ) -> Result: ...

    @overload
    async def gather(
        self,
        calls: Iterable[Member],
        until: Until = "all",
        *,
        wait: Literal[False],
        timeout_ms: int | None = None,
        idempotency_key: str | None = None,
    ) -> Task: ...

    async def gather(
        self,
        calls: Iterable[Member],
        until: Until = "all",
        *,
        wait: bool = True,
        timeout_ms: int | None = None,
        idempotency_key: str | None = None,
    ) -> Result | Task:
        """Run calls as one durable group, until all have ended, or any one or `until` of them succeed.

        `result.members` has each call's own result. With `wait=False` the group is a task.
        """
        members = [_call_of(member) for member in calls]
        fields = {
            "calls": members,
            "until": until,
            "timeout_ms": timeout_ms,
            "idempotency_key": idempotency_key,
        }
        return await (self._await(Gather, fields, None) if wait else self._submit(Gather, fields, None))

    async def retry(self, result: Result, *, timeout_ms: int | None = None) -> Result:
        """Run a call again whose outcome is unknown, accepting that it may then have run twice."""
        if result.task_id is None or not result.error or result.error.next_action != NextAction.CONFIRM_RETRY:
            raise ValueError(
                "Only a result whose next action is confirm_retry needs confirming. "
                "After retry_later, make the same call again."
            )
        confirmed = await self.ask(
            "task.retry", {"task_id": result.task_id, "retry_count": result.retry_count}
        )
        return await self.task(result.task_id).result(self._wait(timeout_ms)) if confirmed.ok else confirmed

    def task(self, task_id: str) -> Task:
        return Task(self, task_id)

    async def tasks(self, **query: Any) -> list[TaskInfo]:
        """This identity's tasks, newest first. Takes `capability` (a glob), `state`, `status`, `group_id`,
        `dead_letter`, `limit` and `after`."""
        return [TaskInfo.model_validate(task) for task in await self.control("task.list", **query)]

    async def tools(self, glob: str = "*", *, max_chars: int = prompting.MAX_CHARS) -> list[CapabilityTool]:
        """The matching capabilities as named, typed callables, for a function-calling loop."""
        return await tools_for(self, glob, max_chars)

    def session(self, session_id: str) -> Session:
        return Session(self, session_id)

    async def feedback(self, query: str, capability_id: str, *, helpful: bool = True) -> None:
        """Teach Discover, for this identity alone, that a capability does or does not answer a query."""
        await self.control("feedback", query=query, capability_id=capability_id, helpful=helpful)

    def digests(self, after: int | None = None) -> AsyncIterator[WeeklyDigest]:
        """Subscribe to the weekly digest. `after` is the `at` of the last one seen; by default, now."""
        return digests(self, self.connection.now() if after is None else after)

    async def approvals(self, **query: Any) -> list[TaskInfo]:
        """Calls that wait for this identity's approval, with their parameters."""
        return [TaskInfo.model_validate(task) for task in await self.control("approval.list", **query)]

    async def approve(self, task_id: str) -> TaskInfo:
        return await self._decide(task_id=task_id, decision="approve")

    async def reject(self, task_id: str, reason: str | None = None) -> TaskInfo:
        return await self._decide(task_id=task_id, decision="reject", reason=reason)

    async def _decide(self, **decision: Any) -> TaskInfo:
        return TaskInfo.model_validate(await self.control("approval.decide", **decision))

    async def control(self, method: str, /, **params: Any) -> Any:
        """Call a control method and return its data. Raises `ReachError`."""
        return (await self.ask(method, params)).unwrap()

    async def ask(self, method: str, params: Params, timeout_ms: int | None = 30_000) -> Result:
        """Call a control method and return its whole result. With no timeout, wait indefinitely."""
        return await self._send(routes.CONTROL, Control, {"method": method, "params": params}, timeout_ms)

    def _wait(self, timeout_ms: int | None) -> int:
        return timeout_ms or self._default_timeout_ms or limits.CALL_TIMEOUT_MS

    async def _await(self, kind: type[Timed], fields: dict[str, Any], on_update: OnUpdate | None) -> Result:
        if fields.get("timeout_ms") is None:
            fields["timeout_ms"] = self._default_timeout_ms
        return await self._send(routes.EXECUTE, kind, fields, self._wait(fields["timeout_ms"]), on_update)

    async def _submit(
        self, kind: type[Timed], fields: dict[str, Any], run_at: datetime | float | None
    ) -> Task:
        due = run_at.timestamp() if isinstance(run_at, datetime) else run_at
        fields |= {"mode": "task", "run_at": due and round(due * 1000)}
        receipt = await self._send(routes.EXECUTE, kind, fields, limits.ACCEPT_TIMEOUT_MS)
        if receipt.task_id is None or (receipt.error and not receipt.replayed):
            raise ReachError(receipt)
        return Task(self, receipt.task_id, receipt)

    async def _send(
        self,
        stage: str,
        kind: type[Request],
        fields: dict[str, Any],
        wait_ms: int | None,
        on_update: OnUpdate | None = None,
    ) -> Result:
        """Every request passes through here."""
        connection = self.connection
        fields = {"id": ids.new_id(), **self._bound, **fields, "min_view": connection.view}
        if trace := current_trace(fields.get("trace_id")):
            fields = trace | fields
        fields["trace_id"] = fields.get("trace_id") or ids.new_trace_id()
        if stage == routes.EXECUTE:
            fields["sent_at"] = connection.now()
        try:
            # Unlike the envelope, a user's own models go by their aliases and keep their nulls.
            for name in ("params", "context", "calls"):
                if fields.get(name):
                    fields[name] = _plain(fields[name])
            request = kind.model_validate(fields)
            answer = connection.request(stage, request, wait_ms, on_update)
            return await answer
        except ValidationError as error:
            problems = problems_of(error)
            if unknown := [problem.pointer[1:] for problem in problems if problem.rule == "extra_forbidden"]:
                raise TypeError(f"Unknown option: {', '.join(unknown)}") from None
            message = "; ".join(f"{problem.pointer}: {problem.message}" for problem in problems)
            return Result.of(Status.BAD_REQUEST, message, problems=problems)
        except ValueError:
            return _unsendable(fields)
        except asyncio.CancelledError:
            if isinstance(request, Execute | Gather) and request.mode != "task":
                self._abandon(request)
            raise

    def _abandon(self, request: Execute | Gather) -> None:
        """The caller's code was cancelled, and so is its call, unless a key lets others wait for it too."""
        if request.idempotency_key is None and self._connections:
            task = {"task_id": self.connection.task_id_of(request)}
            cancel = Control(id=ids.new_id(), method="call.cancel", params=task, **self._bound)
            self.connection.tell(routes.CONTROL, "", cancel)


def _plain(value: Any) -> Any:
    return to_jsonable_python(dict(value) if isinstance(value, Mapping) else value, by_alias=True)


def _unsendable(fields: dict[str, Any]) -> Result:
    try:
        for name, value in fields.items():
            measure(value, name, limits.ENVELOPE_BYTES)
    except (NotJson, TooLarge) as error:
        return Result.of(Status.TOO_LARGE if isinstance(error, TooLarge) else Status.BAD_REQUEST, str(error))
    return Result.of(Status.BAD_REQUEST, "The request cannot be written as JSON.")


def _as(kind: type[Shaped], result: Result) -> Shaped:
    """A request that could not be read is answered with a plain result."""
    return result if isinstance(result, kind) else kind(**result.model_dump(exclude={"type"}))


def _call_of(member: Member) -> dict[str, Any]:
    if isinstance(member, Proposal):
        capability = member.capability_id or member.capability
        return {"capability": capability, "params": member.params, "context": member.context}
    if isinstance(member, tuple):
        return {"capability": member[0], "params": member[1]}
    return dict(member)
