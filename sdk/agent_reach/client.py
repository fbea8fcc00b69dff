"""A synchronous client of the HTTP gateway."""

from collections.abc import Mapping
from typing import Any, TypeVar

from agent_reach.http_session import GatewayUnreachable, HttpSession
from agent_reach.protocol import Invocation, RpcResponse
from reach_contracts import ids, limits
from reach_contracts.answers import Discovery, Proposal, Result
from reach_contracts.wire import measure

__all__ = ["GatewayUnreachable", "Invocation", "ReachClient"]

Params = Mapping[str, Any]
Shaped = TypeVar("Shaped", bound=Result)
GRACE_SECONDS = 5
# With no timeout given, the gateway's own depends on the capability.
LONGEST_SILENCE_SECONDS = 3_600


class ReachClient(HttpSession):
    """`gateway_url` defaults to $REACH_GATEWAY_URL, and `token` to $REACH_TOKEN.

    A failed call is a `Result`, not an exception; `unwrap()` raises. `options` are further parameters of
    the JSON-RPC method, such as `idempotency_key`, `session_id` and `user_token`.
    """

    def __init__(self, gateway_url: str | None = None, token: str | None = None) -> None:
        super().__init__(gateway_url, token)

    def invoke(
        self,
        agent: str | None = None,
        payload: Params | None = None,
        context: Params | None = None,
        timeout: float | None = None,
        **options: Any,
    ) -> Invocation:
        """Run an agent's tools. `.result` has each one's data by its name. `timeout` is in seconds."""
        if timeout is not None:
            options["timeout_ms"] = round(timeout * 1000)
        return self._ask(Invocation, "invoke", agent=agent, payload=payload, context=context, **options)

    def discover(self, query: str, **options: Any) -> Discovery:
        return self._ask(Discovery, "discover", query=query, **options)

    def propose(self, capability: str, params: Params | None = None, **options: Any) -> Proposal:
        return self._ask(Proposal, "propose", capability=capability, params=params, **options)

    def call(self, capability: str, params: Params | None = None, **options: Any) -> Result:
        return self._ask(Result, "execute", capability=capability, params=params, **options)

    def submit(self, capability: str, params: Params | None = None, **options: Any) -> Result:
        """Start a task. The result has its `task_id`."""
        return self._ask(Result, "submit", capability=capability, params=params, **options)

    def request(self, method: str, /, **params: Any) -> Result:
        """Any other method, such as `request("task.wait", task_id=...)`."""
        return self._ask(Result, method, **params)

    def _ask(self, kind: type[Shaped], method: str, /, **params: Any) -> Shaped:
        given = {name: value for name, value in params.items() if value is not None}
        request = {"jsonrpc": "2.0", "id": ids.new_id(), "method": method, "params": given}
        seconds = given["timeout_ms"] / 1000 if "timeout_ms" in given else LONGEST_SILENCE_SECONDS
        body = measure(request, "The request", limits.ENVELOPE_BYTES)
        answer = self._post("/gateway", body, max(seconds, 0) + GRACE_SECONDS)
        if "jsonrpc" not in answer:
            return kind.model_validate(answer)
        response = RpcResponse.model_validate(answer)
        return kind.model_validate(response.error.data if response.error else response.result)
