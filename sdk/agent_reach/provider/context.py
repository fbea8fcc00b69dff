"""What a running tool knows about its call, and how it calls on."""

import asyncio
import itertools
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar, Unpack

from pydantic_core import to_jsonable_python

from agent_reach import sessions
from agent_reach.agent import CallOptions, Params, ReachAgent
from agent_reach.connection import Connection
from agent_reach.streams import OnUpdate
from reach_contracts import ids, routes
from reach_contracts.answers import Progress, Result
from reach_contracts.memory import Turn
from reach_contracts.requests import Execute, Gather, Request
from reach_contracts.status import NextAction, Status
from reach_contracts.wire import canonical
from reach_contracts.work import Work

Returned = TypeVar("Returned")


class CallContext:
    """Annotate a parameter with this type to receive it. It is not part of the capability's schema."""

    def __init__(
        self, work: Work, make_agent: Callable[[], ReachAgent], on_progress: Callable[[Progress], None]
    ) -> None:
        self.work = work
        self.cancelled = False
        """Set when the call should stop. A sync function cannot be interrupted, but can look at this."""
        self.confidence: float | None = None
        self.needs_confirmation: bool | None = None
        self._make_agent = make_agent
        self._agent: ReachAgent | None = None
        self._on_progress = on_progress
        self.loop: asyncio.AbstractEventLoop | None = None

    @property
    def caller(self) -> str:
        """The identity that made this call."""
        return self.work.caller

    @property
    def user(self) -> str | None:
        """The verified end user, if the chain has one."""
        return self.work.user

    @property
    def context(self) -> dict[str, Any]:
        """The caller's free-form context."""
        return self.work.context or {}

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt of this call, and for no other call. Pass it to APIs that take one."""
        return self.work.key

    @property
    def attempt(self) -> int:
        return self.work.attempt

    @property
    def trace_id(self) -> str:
        return self.work.trace_id

    @property
    def session_id(self) -> str | None:
        return self.work.session_id

    @property
    def hop(self) -> int:
        """1 for a direct call, 2 for a call that it makes, and so on."""
        return self.work.hop

    @property
    def token(self) -> str:
        """The broker's signed word on the caller, the user, and what this chain may reach."""
        return self.work.token

    @property
    def agent(self) -> ReachAgent:
        """An agent whose requests continue this chain, under this provider's own grants."""
        if self._agent is None:
            self._agent = self._make_agent()
        return self._agent

    async def call(
        self, capability: str, params: Params | None = None, **options: Unpack[CallOptions]
    ) -> Result:
        """A nested call, with this call's trace, session, user and deadline."""
        return await self.agent.call(capability, params, **options)

    async def history(self) -> list[Turn]:
        """The turns in the caller's `history_window` that this provider may see, oldest first."""
        return await sessions.history(self.agent) if self.session_id else []

    def wait(self, work: Coroutine[Any, Any, Returned]) -> Returned:
        """For a sync function: `ctx.wait(ctx.call(...))`."""
        if self.loop is None:
            return asyncio.run(work)
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def progress(self, fraction: float | None = None, message: str | None = None) -> None:
        """Tell the caller how far the work is, from 0 to 1."""
        within = None if fraction is None else min(max(fraction, 0), 1)
        self._on_progress(Progress(fraction=within, message=message and _printable(message)))

    def mark(self, *, confidence: float | None = None, needs_confirmation: bool | None = None) -> None:
        """Qualify the result that this call is about to return."""
        if confidence is not None and not 0 <= confidence <= 1:
            raise ValueError("confidence is from 0 to 1")
        self.confidence, self.needs_confirmation = confidence, needs_confirmation


def _printable(message: str) -> str:
    return message[:500].encode(errors="replace").decode()


class ChainAgent(ReachAgent):
    """Sends a provider's requests as further hops of the call that it is running."""

    def __init__(self, connection: Connection, work: Work, on_wait: Callable[[int], None]) -> None:
        super().__init__()
        self._connections = [connection]
        self._work = work
        self._on_wait = on_wait
        self._steps: set[str] = set()
        self._bound = {"trace_id": work.trace_id, "parent_span": work.key[:16]}
        self._cancelled = False
        self._keeps_children = False

    async def close(self) -> None:
        """The connection is the provider's."""

    async def _send(
        self,
        stage: str,
        kind: type[Request],
        fields: dict[str, Any],
        wait_ms: int | None,
        on_update: OnUpdate | None = None,
    ) -> Result:
        fields["chain_token"] = self._work.token
        if stage != routes.EXECUTE:
            return await super()._send(stage, kind, fields, wait_ms, on_update)
        if self._cancelled:
            return Result.of(Status.CANCELLED, "The call that this one belongs to was cancelled.")
        step = self._take_step(fields)
        fields |= {"step": step, "parent": self._work.key}
        if fields.get("mode") != "task":
            left = max(1, self._work.deadline - self.connection.now())
            wait_ms = fields["timeout_ms"] = min(fields.get("timeout_ms") or left, left)
        self._on_wait(1)
        try:
            result = await super()._send(stage, kind, fields, wait_ms, on_update)
        finally:
            self._on_wait(-1)
        if result.error and result.error.next_action is NextAction.RETRY_LATER:
            # The tool's next try is the same step, or a later run of it would not find the try that worked.
            self._steps.discard(step)
        return result

    def _take_step(self, fields: dict[str, Any]) -> str:
        """The same call at the same place in another attempt of the parent gets the same step."""
        asked = to_jsonable_python([fields.get(name) for name in ("capability", "params", "calls")])
        call = ids.digest(canonical(asked).decode())
        steps = (ids.digest(self._work.key, call, str(occurrence)) for occurrence in itertools.count(1))
        step = next(step for step in steps if step not in self._steps)
        self._steps.add(step)
        return step

    def stop(self, *, refuse_more: bool, keep_children: bool) -> None:
        self._cancelled, self._keeps_children = refuse_more, keep_children
        for request in self.connection.open_requests():
            if isinstance(request, Execute | Gather) and request.parent == self._work.key:
                self._abandon(request)

    def _abandon(self, request: Execute | Gather) -> None:
        if not self._keeps_children:
            super()._abandon(request)
