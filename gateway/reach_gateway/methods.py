"""The JSON-RPC methods, each a translation into the SDK's calls."""

import asyncio
from typing import Any

from pydantic import ValidationError

from agent_reach import ReachAgent, protocol
from agent_reach.protocol import (
    Asked,
    DiscoverParams,
    ExecuteParams,
    Invocation,
    InvokeParams,
    ProposeParams,
    RpcFault,
    Running,
    Scoped,
    SubmitParams,
    WaitParams,
)
from reach_contracts import ids
from reach_contracts.answers import Discovery, ReachError, Refusal, Result
from reach_contracts.status import Status
from reach_contracts.wire import StrictModel
from reach_gateway.door import Visit
from reach_gateway.routing import Router, Run, UnknownName
from reach_workers.pool import Pool
from reach_workers.stage import malformed

_SCOPED = tuple(Scoped.model_fields)
_OPTIONS = ("idempotency_key", "history_window", "max_depth", "scope")
_IN_CONTEXT = ("session_id", "history_window", "subject", "user_token", "idempotency_key")


def read_params(visit: Visit, asked: Asked, place: int | None) -> StrictModel:
    kind = protocol.METHODS.get(asked.method)
    if kind is None:
        raise RpcFault(
            protocol.METHOD_NOT_FOUND, f"No such method. There are: {', '.join(protocol.METHODS)}."
        )
    if visit.caller.chain_token and not issubclass(kind, Scoped):
        raise Refusal(Status.DENIED, "A chain token is good only for calls on its chain.")
    given = asked.params
    if kind is InvokeParams and isinstance(context := given.get("context"), dict):
        lifted = {name: context[name] for name in _IN_CONTEXT if name in context}
        # The end user's token is for the broker, and must not reach the tool.
        given = lifted | given | {"context": {k: v for k, v in context.items() if k != "user_token"}}
    if issubclass(kind, Running) and given.get("idempotency_key") is None and (key := visit.key(place)):
        given = given | {"idempotency_key": key}
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        raise malformed(error) from None


class Methods:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._router = Router(pool.view)

    async def run(self, visit: Visit, method: str, params: StrictModel, streamed: bool = False) -> Result:
        if not isinstance(params, Scoped):
            if isinstance(params, WaitParams):
                return await visit.agent().task(params.task_id).result(params.timeout_ms)
            return await visit.agent().ask(method, params.model_dump(exclude_none=True))
        agent = visit.agent(_given(params, _SCOPED))
        if isinstance(params, InvokeParams):
            return await self._invoke(visit, agent, params, streamed)
        if isinstance(params, ExecuteParams):
            return await self._call(visit, agent, Run(params.capability, params.params), params, streamed)
        if isinstance(params, SubmitParams):
            return await _submit(agent, params)
        if isinstance(params, ProposeParams):
            return await agent.propose(params.capability, params.params, params.context)
        assert isinstance(params, DiscoverParams)
        wanted = _given(params, ("domain_filter", "tags", "top_k", "context"))
        found = await agent.discover(params.query, timeout_ms=protocol.GATEWAY_TIMEOUT_MS, **wanted)
        return Discovery(candidates=found, verdict=found.verdict, trace_id=found.trace_id)

    async def _call(
        self, visit: Visit, agent: ReachAgent, run: Run, params: ExecuteParams | InvokeParams, streamed: bool
    ) -> Result:
        options = _given(params, _OPTIONS)
        options["context"] = params.context
        options["timeout_ms"] = params.timeout_ms or default_timeout_ms(self._pool, run.target)
        if not streamed:
            return await agent.call(run.target, run.params, **options)
        exchange = visit.exchange
        stream = agent.stream(
            run.target, run.params, on_progress=lambda told: exchange.post("progress", told), **options
        )
        try:
            async for chunk in stream:
                await exchange.event("chunk", chunk)
        except ReachError as error:
            return error.result
        assert stream.result
        return stream.result

    async def _invoke(self, visit: Visit, agent: ReachAgent, params: InvokeParams, streamed: bool) -> Result:
        try:
            runs = self._router.runs(visit.caller, params.agent, params.payload)
        except UnknownName:
            await self._pool.directory.catch_up(self._pool.view.version + 1)
            runs = self._router.runs(visit.caller, params.agent, params.payload)
        key = params.idempotency_key

        async def call(run: Run) -> Result:
            # Also for a lone tool, since a retry may list only those that failed.
            own = params.model_copy(update={"idempotency_key": ids.digest(key, run.tool)}) if key else params
            return await self._call(visit, agent, run, own, streamed)

        if len(runs) == 1:
            return _invocation(params, runs, [await call(runs[0])])
        if streamed:
            raise Refusal(Status.BAD_REQUEST, "A stream comes from one tool. Name it in `payload.tools`.")
        visit.reserve(len(runs) - 1)
        if not (params.trace_id or protocol.trace_of(visit.exchange.headers.get("traceparent"))):
            agent = agent.bind(trace_id=ids.new_trace_id())
        return _invocation(params, runs, await asyncio.gather(*map(call, runs)))


def default_timeout_ms(pool: Pool, target: str) -> int:
    hints = (each.spec.timeout_hint_ms or 0 for each in pool.view.versions.get(ids.path_of(target), ()))
    return max(protocol.GATEWAY_TIMEOUT_MS, 2 * max(hints, default=0))


def _given(params: StrictModel, names: tuple[str, ...]) -> dict[str, Any]:
    values = params.__dict__
    return {name: values[name] for name in names if values[name] is not None}


async def _submit(agent: ReachAgent, params: SubmitParams) -> Result:
    options = _given(params, (*_OPTIONS, "context", "timeout_ms"))
    run_at = params.run_at and params.run_at / 1000
    task = await agent.submit(params.capability, params.params, run_at=run_at, **options)
    assert task.receipt
    return task.receipt


def _invocation(params: InvokeParams, runs: list[Run], results: list[Result]) -> Invocation:
    ended = list(zip(runs, results, strict=True))
    # A failure comes before a call that awaits approval, and that before a success.
    run, telling = min(ended, key=lambda each: (each[1].error is None, each[1].ok))
    fields = telling.__dict__ | {
        "data": None,
        "agent": params.agent if params.agent and "/" not in params.agent else run.target.partition("/")[0],
        "tool_name": run.tool,
        "result": {each.tool: result.data for each, result in ended if result.ok},
    }
    if len(ended) > 1:
        fields["calls"] = {each.tool: result.model_copy(update={"data": None}) for each, result in ended}
    return Invocation(**fields)
