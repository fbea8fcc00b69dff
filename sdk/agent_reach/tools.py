"""Three tools through which a model reaches every capability: find, call, and follow a task."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from pydantic import Field, ValidationError
from pydantic_core import from_json

from agent_reach.agent import ReachAgent
from reach_contracts import ids, limits, prompting
from reach_contracts.answers import Progress, ReachError, Result, TaskInfo
from reach_contracts.capability import JsonSchema
from reach_contracts.requests import Key
from reach_contracts.status import NextAction, Status
from reach_contracts.wire import StrictModel, problems_of

WAIT_MS = 25_000
"""Under the minute after which most clients give up."""
LOOK_MS = 3_000
OnProgress = Callable[[Progress], object]
Pace = Literal["quick", "slow", "unsafe"]
"""An idempotent capability is quick or slow. Any other is unsafe to run twice."""


class Find(StrictModel):
    """Search the available tools and agents. Returns the best matches, each with its id and input_schema."""

    query: str = Field(description="What you want to do, in plain language.")
    domain: Key | None = Field(None, description="Search only this domain.")
    limit: int = Field(5, ge=1, le=20)


class Call(StrictModel):
    """Run a capability found with find_capabilities. If next_action is fix_params, correct the call;
    if it is wait, pass the task_id to get_task rather than calling again."""

    capability: str = Field(description="Its id, such as weather/forecast@1.0.0.")
    params: dict[str, Any] = Field({}, description="An object that matches its input_schema.")
    idempotency_key: Key | None = Field(None, description="Calls with one key run once.")


class GetTask(StrictModel):
    """Wait a while for a call that returned a task_id. Returns its result, or its progress so far."""

    task_id: Key
    max_chars: int | None = Field(
        None, ge=prompting.FEWEST_CHARS, le=1_000_000, description="Raise it to read a truncated result."
    )


ARGUMENTS: dict[str, type[StrictModel]] = {
    "find_capabilities": Find,
    "call_capability": Call,
    "get_task": GetTask,
}


def _schema(arguments: type[StrictModel]) -> JsonSchema:
    """Without the titles, defaults and null alternatives that cost tokens and that some APIs refuse."""
    schema = arguments.model_json_schema()
    kept = ("type", "description", "minimum", "maximum", "additionalProperties")
    merged = {name: each | each.get("anyOf", [{}])[0] for name, each in schema["properties"].items()}
    properties = {name: {word: each[word] for word in kept if word in each} for name, each in merged.items()}
    return {"type": "object", "properties": properties, "required": schema["required"]}


def _definitions(schema_key: str) -> list[dict[str, Any]]:
    return [
        {"name": name, "description": " ".join((each.__doc__ or "").split()), schema_key: _schema(each)}
        for name, each in ARGUMENTS.items()
    ]


def anthropic_tools() -> list[dict[str, Any]]:
    """For `tools=` in Anthropic's Messages API."""
    return _definitions("input_schema")


def openai_tools(api: Literal["chat", "responses"] = "chat") -> list[dict[str, Any]]:
    """For `tools=` in OpenAI's Chat Completions or Responses API."""
    functions = _definitions("parameters")
    if api == "chat":
        return [{"type": "function", "function": each} for each in functions]
    # Strict mode cannot describe `params`, an object of any shape.
    return [{"type": "function", **each, "strict": False} for each in functions]


def mcp_tools() -> list[dict[str, Any]]:
    return [
        each | {"annotations": {"readOnlyHint": ARGUMENTS[each["name"]] is not Call}}
        for each in _definitions("inputSchema")
    ]


class Reply(NamedTuple):
    text: str
    """JSON for the model."""
    result: Result
    """The same for your code, uncut."""

    @property
    def is_error(self) -> bool:
        return self.result.error is not None and not self.is_pending

    @property
    def is_pending(self) -> bool:
        error = self.result.error
        return error.next_action is NextAction.WAIT if error else not self.result.ok


class Toolbox:
    """Runs the three tools for a model. A call that takes longer than `wait_ms` goes on as a task."""

    def __init__(
        self, agent: ReachAgent, *, wait_ms: int = WAIT_MS, max_chars: int = prompting.MAX_CHARS
    ) -> None:
        self.agent = agent
        self.wait_ms = wait_ms
        self.max_chars = max_chars

    async def run(
        self, name: str, arguments: Mapping[str, Any] | str | None, on_progress: OnProgress | None = None
    ) -> Reply:
        """`arguments` as the model gave them: an object, or JSON text. A mistake is a reply too."""
        if name not in ARGUMENTS:
            return await self._malformed(f"There is no such tool. There are: {', '.join(ARGUMENTS)}.")
        kind = ARGUMENTS[name]
        try:
            asked = kind.model_validate(
                from_json(arguments) if isinstance(arguments, str) else arguments or {}
            )
        except ValueError as error:
            problems = problems_of(error) if isinstance(error, ValidationError) else []
            message = f"The arguments of {name} are a JSON object that matches `expected`."
            return await self._malformed(message, problems, expected=_schema(kind))
        try:
            if isinstance(asked, Call):
                return await self._explained(asked, await self._call(asked, on_progress))
            if isinstance(asked, Find):
                return await self._find(asked)
            assert isinstance(asked, GetTask)
            return self._reply(await self._follow(asked.task_id), asked.max_chars)
        except ReachError as refusal:
            return self._reply(refusal.result)

    def _reply(self, result: Result, max_chars: int | None = None, **more: Any) -> Reply:
        return Reply(prompting.for_model(result, max_chars or self.max_chars, **more), result)

    async def _malformed(self, message: str, problems: Any = None, **more: Any) -> Reply:
        return self._reply(Result.of(Status.BAD_REQUEST, message, problems=problems), **more)

    async def _find(self, asked: Find) -> Reply:
        found = await self.agent.discover(asked.query, domain_filter=asked.domain, top_k=asked.limit)
        shown = {"capability_id", "description", "input_schema", "health", "deprecated", "hints"}
        candidates = [each.model_dump(include=shown, exclude_defaults=True) for each in found]
        result = Result(trace_id=found.trace_id)
        # Fewer whole schemas serve a model better than more that are cut.
        for count in range(len(candidates), 1, -1):
            text = prompting.for_model(result, 2**31, verdict=found.verdict, candidates=candidates[:count])
            if len(text) <= self.max_chars:
                return Reply(text, result)
        return self._reply(result, verdict=found.verdict, candidates=candidates[:1])

    async def _explained(self, asked: Call, result: Result) -> Reply:
        """Wrong parameters are answered with the right shape."""
        if result.status is not Status.INVALID_PARAMS:
            return self._reply(result)
        versions, proposal = await asyncio.gather(
            self._versions(result.capability_id or asked.capability),
            self.agent.propose(asked.capability, asked.params),
        )
        more = {"input_schema": versions[-1]["input_schema"]} if versions else {}
        if proposal.suggested_params is not None:
            more["suggested_params"] = proposal.suggested_params
        return self._reply(result, **more)

    async def _versions(self, capability: str) -> list[dict[str, Any]]:
        if ids.parse_target(capability) is None:
            return []
        return (await self.agent.ask("capability.list", {"glob": capability}, LOOK_MS)).data or []

    async def _pace(self, capability: str) -> Pace:
        versions = await self._versions(capability)
        return self._pace_of([(each["idempotent"], each["estimated_ms"]) for each in versions])

    def _pace_of(self, versions: list[tuple[bool, float]]) -> Pace:
        if not versions or not all(idempotent for idempotent, _ in versions):
            return "unsafe"
        return "quick" if all(estimated_ms < self.wait_ms for _, estimated_ms in versions) else "slow"

    async def _key_for(self, asked: Call) -> str:
        """The key of a call that is unsafe to run twice, and came without one."""
        return ids.new_id()

    @property
    def _caller(self) -> str:
        return self.agent._bound.get("on_behalf_of") or self.agent.connection.identity

    async def _call(self, asked: Call, on_progress: OnProgress | None) -> Result:
        key = asked.idempotency_key
        if key is None:
            pace = await self._pace(asked.capability)
            if pace == "quick":
                return await self._call_quickly(asked, on_progress)
            key = await self._key_for(asked) if pace == "unsafe" else ids.new_id()
        try:
            # A call with a key goes on when its caller stops waiting.
            async with asyncio.timeout(self.wait_ms / 1000):
                return await self.agent.call(
                    asked.capability,
                    asked.params,
                    on_progress=on_progress,
                    idempotency_key=key,
                    timeout_ms=limits.TASK_TIMEOUT_MS,
                )
        except TimeoutError:
            return await self._look(ids.task_id_for(self._caller, "", key))

    async def _call_quickly(self, asked: Call, on_progress: OnProgress | None) -> Result:
        """The fast lane keeps no record. What proves slow there is idempotent, and starts over as a task."""
        result = await self.agent.call(
            asked.capability, asked.params, on_progress=on_progress, timeout_ms=self.wait_ms
        )
        if result.status is not Status.TIMEOUT or result.task_id or result.elapsed_ms < self.wait_ms * 0.9:
            return result
        task = await self.agent.submit(asked.capability, asked.params)
        return task.receipt or result

    async def _follow(self, task_id: str) -> Result:
        result = await self.agent.task(task_id).result(self.wait_ms)
        still_open = result.error and result.error.next_action is NextAction.WAIT
        return await self._look(task_id) if still_open else result

    async def _look(self, task_id: str) -> Result:
        answer = await self.agent.ask("task.get", {"task_id": task_id}, LOOK_MS)
        if not answer.ok:
            # A model would take this failure for the call's own, and call again.
            message = "The broker cannot say yet how the call stands. Ask get_task."
            return Result.of(Status.TIMEOUT, message, next_action=NextAction.WAIT, task_id=task_id)
        task = TaskInfo.model_validate(answer.data)
        progress = task.progress and {"progress": task.progress.model_dump(exclude_none=True)}
        return task.result or Result.of(task.status, task_id=task_id, data=progress)
