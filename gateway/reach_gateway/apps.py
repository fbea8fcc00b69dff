"""The two listeners' routes. Those that take a token go straight to the door, and FastAPI has the rest."""

from collections.abc import Awaitable, Callable
from functools import cache, partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_reach import protocol
from reach_contracts import limits
from reach_contracts.answers import Refusal, Result
from reach_contracts.status import Status
from reach_gateway import openapi, operators
from reach_gateway.callers import Caller
from reach_gateway.door import Door, Visit
from reach_gateway.exchange import Exchange
from reach_gateway.hosts import Hosts
from reach_gateway.mcp import McpEndpoint
from reach_gateway.rpc import RpcEndpoint

Serve = Callable[[Visit], Awaitable[None]]
DOCUMENT_BYTES = 16 * limits.MIB
# A load balancer probes by any name, and these say nothing that a page could use.
PROBES = ("/healthz", "/readyz")
_as_rpc_error = partial(protocol.response_to, None)


class App:
    body_limit: int
    refusal: Callable[[Result], Any]

    def __init__(self, door: Door, title: str, paths: Callable[[], dict[str, Any]]) -> None:
        self.door = door
        self.routes: dict[str, Serve] = {}
        """By the path's first segment."""
        self.rest = _public_routes(door, title, paths)
        self._hosts = Hosts(door.settings)

    def check(self, caller: Caller) -> None:
        raise NotImplementedError

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, path = Exchange(scope, receive, send), scope["path"]
        try:
            if path not in PROBES:
                self._hosts.check(exchange.headers.get("host", ""), exchange.headers.get("origin"))
        except Refusal as refusal:
            return await self.door.refuse(exchange, None, refusal, self.refusal)
        serve = self.routes.get(path[1:].partition("/")[0])
        if serve is None:
            return await self.rest(scope, receive, send)
        if scope["method"] != "POST":
            return await exchange.respond(405, headers=[(b"allow", b"POST")])
        return await self.admit(exchange, serve)

    async def admit(self, exchange: Exchange, serve: Serve) -> None:
        await self.door.admit(exchange, self.check, self.body_limit, serve, self.refusal)


class CallsApp(App):
    def __init__(self, door: Door) -> None:
        super().__init__(door, "Agent-Reach gateway", openapi.call_paths)
        self.body_limit, self.refusal = door.settings.gateway_body_bytes, _as_rpc_error
        self.routes = {"gateway": RpcEndpoint(door.pool).serve, "mcp": McpEndpoint().serve}
        self.routes["register"] = self._point_to_registration

    def check(self, caller: Caller) -> None:
        if caller.identity.role == "operator":
            raise Refusal(
                Status.DENIED,
                "The operator's token works only on the operator listener. Make calls as an identity: "
                "`reach agent add NAME --allow GLOB`.",
            )

    async def admit(self, exchange: Exchange, serve: Serve) -> None:
        if serve == self._point_to_registration:
            # Who may register, and how much, is for the other listener to say.
            return await self.door.admit(exchange, lambda _: None, None, serve, protocol.envelope)
        return await super().admit(exchange, serve)

    async def _point_to_registration(self, visit: Visit) -> None:
        url = self.door.settings.operator_address
        result = await visit.failed(Refusal(Status.NOT_FOUND, f"Registration is on another listener: {url}."))
        await visit.exchange.respond(
            result.status_code, protocol.envelope(result) | {"registration_url": url}
        )


class OperatorApp(App):
    def __init__(self, door: Door, dashboard: ASGIApp) -> None:
        super().__init__(door, "Agent-Reach registration and operators", openapi.operator_paths)
        self.body_limit, self.refusal = DOCUMENT_BYTES, protocol.envelope
        self.routes = {"register": operators.register, "control": operators.control}
        self.rest.mount("/", dashboard)

    def check(self, caller: Caller) -> None:
        if caller.chain_token:
            raise Refusal(Status.DENIED, "A chain token is good only for calls on its chain.")


def _public_routes(door: Door, title: str, paths: Callable[[], dict[str, Any]]) -> FastAPI:
    # FastAPI's documentation pages would load scripts from another host.
    app = FastAPI(title=title, version=version("agent-reach"), docs_url=None, redoc_url=None)
    app.openapi = cache(lambda: openapi.document(app, paths()))  # type: ignore[method-assign]

    @app.get("/healthz", summary="Whether the process is alive")
    async def health() -> dict[str, bool]:
        return {"alive": True}

    @app.get("/readyz", summary="Whether it can take calls", responses={503: {"description": "It cannot."}})
    async def readiness(response: Response) -> dict[str, bool]:
        ready = door.pool.ready and door.agent.connection.ready
        response.status_code = 200 if ready else 503
        return {"ready": ready}

    @app.get("/.well-known/jwks.json", summary="The keys that verify chain tokens")
    async def keys() -> dict[str, Any]:
        return door.pool.tokens.jwks()

    return app
