"""A `CallContext` for calling a tool as the plain function that it is."""

from collections.abc import Mapping
from typing import Any

from agent_reach.agent import ReachAgent
from agent_reach.provider.context import CallContext
from agent_reach.testing.scripted import ScriptedAgent
from reach_contracts import ids, limits
from reach_contracts.answers import Progress
from reach_contracts.work import Work


class ScriptedContext(CallContext):
    """Nested calls go to `agent`. `reports` collects what the tool passes to `ctx.progress`."""

    def __init__(
        self,
        agent: ReachAgent | None = None,
        *,
        caller: str = "test",
        user: str | None = None,
        context: Mapping[str, Any] | None = None,
        session_id: str | None = None,
        idempotency_key: str | None = None,
        attempt: int = 1,
        hop: int = 1,
    ) -> None:
        deadline = ids.now_ms() + limits.CALL_TIMEOUT_MS
        work = Work(
            id=ids.new_id(),
            attempt=attempt,
            capability_id="test/tool@1.0.0",
            params={},
            context=dict(context or {}),
            caller=caller,
            user=user,
            trace_id=ids.new_id(),
            session_id=session_id,
            key=idempotency_key or ids.new_id(),
            token="unsigned",
            hop=hop,
            stop_at=deadline,
            deadline=deadline,
        )
        self.reports: list[Progress] = []
        nested = (agent or ScriptedAgent()).bind(trace_id=work.trace_id, session_id=session_id)
        super().__init__(work, lambda: nested, self.reports.append)
