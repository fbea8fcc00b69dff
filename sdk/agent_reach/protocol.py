"""JSON-RPC 2.0 as the gateway speaks it: the messages, each method's parameters, and the error codes."""

import math
import re
from typing import Any, Literal, NamedTuple

from pydantic import AliasChoices, Field
from pydantic_core import from_json

from reach_contracts import limits
from reach_contracts.answers import Result
from reach_contracts.control import ConfirmRetry, Describe, TaskQuery, TaskRef
from reach_contracts.identity import Glob
from reach_contracts.policies import Milliseconds
from reach_contracts.requests import EpochMs, Key, Token, TraceId
from reach_contracts.status import Status
from reach_contracts.wire import Model, StrictModel

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
BATCH_REQUESTS = 100
GATEWAY_TIMEOUT_MS = 30_000
_CODES = {
    Status.BAD_REQUEST: INVALID_PARAMS,
    Status.INVALID_PARAMS: INVALID_PARAMS,
    Status.INTERNAL_ERROR: INTERNAL_ERROR,
}
_TRACEPARENT = re.compile(
    r"(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(-.*)?"
)

RequestId = str | int | float | None
Message = dict[str, Any]


class RpcRequest(Model):
    jsonrpc: Literal["2.0"] = "2.0"
    method: str
    params: dict[str, Any] = {}
    id: RequestId = None
    """A request without one is a notification: it runs, and is not answered."""


class RpcError(Model):
    code: int
    """JSON-RPC's own code where it has one, and otherwise the status code, such as 403."""
    message: str
    data: dict[str, Any] | None = None
    """The whole result, with its `status` and `error.next_action`."""


class RpcResponse(Model):
    jsonrpc: Literal["2.0"] = "2.0"
    id: RequestId = None
    result: dict[str, Any] | None = None
    error: RpcError | None = None


class Scoped(StrictModel):
    """What any call may say about whom it is for. Each also has a header."""

    session_id: Key | None = None
    user_token: Token | None = None
    """An end user's OIDC token."""
    subject: Key | None = None
    trace_id: TraceId | None = None


class DiscoverParams(Scoped):
    """Find the capabilities that best fit a request in plain language."""

    query: str
    top_k: int = Field(default=5, ge=1, le=100)
    domain_filter: Key | list[Key] | None = None
    tags: dict[Key, Key] | None = None
    context: dict[str, Any] | None = None


class ProposeParams(Scoped):
    """Check a call without running it."""

    capability: str = Field(max_length=300, validation_alias=AliasChoices("capability", "capability_id"))
    params: dict[str, Any] = Field(default_factory=dict)
    context: dict[str, Any] | None = None


class Running(Scoped):
    timeout_ms: Milliseconds | None = None
    idempotency_key: Key | None = None
    history_window: int | None = Field(default=None, ge=0, le=100)
    max_depth: int | None = Field(default=None, ge=1, le=limits.MAX_HOPS)
    scope: list[Glob] | None = Field(default=None, max_length=20)


class ExecuteParams(ProposeParams, Running):
    """Run a call and wait for its result."""

    stream: bool = False
    """Answer with server-sent events."""


class SubmitParams(ProposeParams, Running):
    """Start a task. It is on disk when the answer comes."""

    run_at: EpochMs | None = None


class InvokeParams(Running):
    """Run an agent's tools on one payload."""

    agent: str | None = Field(
        default=None, max_length=300, validation_alias=AliasChoices("agent", "capability", "capability_id")
    )
    """An agent's name, or a capability's id. It may be left out if `payload.tools` is given."""
    payload: dict[str, Any] = Field(default_factory=dict)
    """The parameters. `tools`, a list of names, limits which of the agent's tools run."""
    context: dict[str, Any] | None = None
    """Free-form. `session_id`, `history_window`, `user_token` and `idempotency_key` count here too."""
    stream: bool = False


class WaitParams(TaskRef):
    """Wait for a task's result."""

    timeout_ms: Milliseconds = GATEWAY_TIMEOUT_MS


class Invocation(Result):
    """The answer to `invoke`. Its status is that of the first tool that did not succeed, if any."""

    agent: str | None = None
    tool_name: str | None = None
    """The tool that the status is about."""
    result: dict[str, Any] = Field(default_factory=dict)
    """The data of each tool that succeeded, by the tool's name."""
    calls: dict[str, Result] | None = None
    """Where several tools ran, how each ended."""

    def unwrap(self) -> dict[str, Any]:
        super().unwrap()
        return self.result


METHODS: dict[str, type[StrictModel]] = {
    "invoke": InvokeParams,
    "discover": DiscoverParams,
    "propose": ProposeParams,
    "execute": ExecuteParams,
    "submit": SubmitParams,
    "task.get": TaskRef,
    "task.wait": WaitParams,
    "task.list": TaskQuery,
    "task.cancel": TaskRef,
    "task.retry": ConfirmRetry,
    "capability.list": Describe,
}


class RpcFault(Exception):
    """A message that cannot be taken as a request."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data


class Asked(NamedTuple):
    method: str
    params: dict[str, Any]
    is_notification: bool


def parse(body: bytes) -> Any:
    try:
        return from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False)
    except ValueError as error:
        raise RpcFault(PARSE_ERROR, f"The body is not JSON in UTF-8: {error}.") from None


def check_batch(messages: list[Any]) -> None:
    if not 0 < len(messages) <= BATCH_REQUESTS:
        raise RpcFault(INVALID_REQUEST, f"A batch has 1 to {BATCH_REQUESTS} requests.")


def id_of(message: Any) -> RequestId:
    given = message.get("id") if isinstance(message, dict) else None
    return given if type(given) in (str, int) or (type(given) is float and math.isfinite(given)) else None


def read_request(message: Any) -> Asked:
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        raise RpcFault(INVALID_REQUEST, 'A request is an object with "jsonrpc": "2.0".')
    if not isinstance(message.get("method"), str):
        raise RpcFault(INVALID_REQUEST, "A request names its `method`.")
    if id_of(message) is None and message.get("id") is not None:
        raise RpcFault(INVALID_REQUEST, "An `id` is a string or a number.")
    params = message.get("params")
    if params is not None and not isinstance(params, dict):
        raise RpcFault(INVALID_PARAMS, "`params` is an object: parameters go by name.")
    return Asked(message["method"], params or {}, "id" not in message)


def success(request_id: RequestId, result: Any) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def failure(request_id: RequestId, code: int, message: str, data: Any = None) -> Message:
    error = {"code": code, "message": message} | ({} if data is None else {"data": data})
    return {"jsonrpc": "2.0", "id": request_id, "error": error}


def envelope(result: Result) -> dict[str, Any]:
    """A result without the fields that only AMQP needs."""
    return result.model_dump(exclude={"v", "type", "id", "view"}, exclude_none=True)


def response_to(request_id: RequestId, result: Result, code: int | None = None) -> Message:
    if result.error is None:
        return success(request_id, envelope(result))
    code = code or _CODES.get(result.status, result.status_code)
    return failure(request_id, code, result.error.message, envelope(result))


def trace_of(traceparent: object) -> dict[str, str]:
    """The `trace_id` and `parent_span` of a W3C traceparent. A malformed one is ignored, as W3C asks."""
    match = _TRACEPARENT.fullmatch(traceparent) if isinstance(traceparent, str) else None
    return {"trace_id": match[1], "parent_span": match[2]} if match else {}
