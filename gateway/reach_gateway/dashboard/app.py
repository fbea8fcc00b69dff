"""The dashboard's routes: static files, log-in, and the control methods that its pages use."""

import asyncio
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent_reach import ReachAgent
from reach_broker.insight.checkup import examine
from reach_broker.insight.findings import finding
from reach_broker.insight.login import SESSION_SECONDS, Logins
from reach_contracts import ids, limits
from reach_contracts.answers import ReachError, Refusal
from reach_contracts.status import Status
from reach_gateway.dashboard.export import audit_as_csv
from reach_gateway.settings import GatewaySettings

READS = {
    *("capability.board", "capability.report", "trace.get", "trace.list", "task.list", "task.get"),
    *("approval.list", "dead_letter.list", "dead_letter.get", "audit.find", "identity.list"),
    *("alert.list", "digest.get"),
}
ACTIONS = {"task.cancel", "task.replay", "task.resolve", "approval.decide", "dead_letter.replay"}
BODY_BYTES = 64 * limits.KIB
PIPELINE_WAIT_MS = 2_500
WAIT_MS = 10_000
EXPORTED_RECORDS = 10_000
PROOF_HEADER = "x-reach-csrf"
HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}
_SILENT = finding(
    "critical",
    "control_silent",
    "The control pool does not answer",
    "It is connected, but overloaded or stalled. See its log, or add a worker: `reach worker control`.",
    "control",
)


class Api:
    def __init__(self, settings: GatewaySettings, agent: ReachAgent) -> None:
        self._settings = settings
        self._agent = agent
        self._operator = agent.bind(on_behalf_of="operator")
        self._logins = Logins(settings)

    async def log_in(self, request: Request) -> Response:
        session = self._logins.trade(str((await _body(request)).get("token")))
        response = _json({"csrf": self._logins.proof_of(session)})
        response.set_cookie(
            self._logins.cookie_name,
            session,
            max_age=SESSION_SECONDS,
            path="/api",
            httponly=True,
            samesite="strict",
            secure=request.headers.get("origin", "").startswith("https:"),
        )
        return response

    async def log_out(self, request: Request) -> Response:
        await self._admit(request)
        response = _json({})
        response.delete_cookie(self._logins.cookie_name, path="/api")
        return response

    async def _admit(self, request: Request) -> dict[str, Any]:
        """The request's parameters, if it comes from a logged-in page."""
        self._logins.check(request.cookies.get(self._logins.cookie_name), request.headers.get(PROOF_HEADER))
        return await _body(request)

    async def _ask(self, method: str, params: dict[str, Any], wait_ms: int = WAIT_MS) -> Any:
        try:
            return (await asyncio.wait_for(self._operator.ask(method, params, None), wait_ms / 1000)).unwrap()
        except TimeoutError:
            doubt = " The action may still be carried out." if method in ACTIONS else ""
            raise Refusal(Status.TIMEOUT, f"The control pool does not answer.{doubt}") from None

    async def control(self, request: Request) -> Response:
        params, method = await self._admit(request), request.path_params["method"]
        if method not in READS | ACTIONS:
            raise Refusal(Status.NOT_FOUND, "The dashboard has no such method.")
        return _json(await self._ask(method, params))

    async def pipeline(self, request: Request) -> Response:
        """Without the control pool there are no figures, but the servers can still say what is wrong."""
        params = await self._admit(request)
        try:
            return _json(await self._ask("pipeline.get", params, PIPELINE_WAIT_MS))
        except ReachError as error:
            if error.result.status_code < 500:
                raise
        return _json({"at": ids.now_ms(), "findings": await examine(self._settings) or [_SILENT]})

    async def discover(self, request: Request) -> Response:
        params = await self._admit(request)
        asking = self._agent.bind(on_behalf_of=str(params.get("identity") or "operator"))
        found = await asking.discover(str(params.get("query") or ""), top_k=10, context={"learn": False})
        shown = {"capability_id", "description", "score", "health", "hints"}
        return _json(
            {"verdict": found.verdict, "candidates": [one.model_dump(include=shown) for one in found]}
        )

    async def export(self, request: Request) -> Response:
        query = await self._admit(request) | {"limit": 1_000}
        records: list[dict[str, Any]] = []
        while len(records) < EXPORTED_RECORDS and (page := await self._ask("audit.find", query)):
            records += page
            query["after"] = page[-1]["id"]
        return Response(await asyncio.to_thread(audit_as_csv, records), media_type="text/csv")


async def _body(request: Request) -> dict[str, Any]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > BODY_BYTES:
            raise Refusal(Status.TOO_LARGE, f"The request is over the limit of {BODY_BYTES:,} bytes.")
    try:
        params = from_json(body, allow_inf_nan=False)
    except ValueError:
        params = None
    if not isinstance(params, dict):
        raise Refusal(Status.BAD_REQUEST, "The body must be a JSON object.")
    return params


def _json(data: Any, status_code: int = 200) -> Response:
    return Response(to_json(data), status_code, media_type="application/json")


def _refused(_request: Request, error: Exception) -> Response:
    assert isinstance(error, ReachError)
    result = error.result
    return _json(
        {"status": result.status, "message": result.error and result.error.message}, result.status_code
    )


def create_dashboard(settings: GatewaySettings, agent: ReachAgent) -> ASGIApp:
    """`agent` is connected as the gateway. The listener around this app checks Host and Origin."""
    api = Api(settings, agent)
    handlers = {
        "login": api.log_in,
        "logout": api.log_out,
        "pipeline": api.pipeline,
        "discover": api.discover,
        "audit.csv": api.export,
        "{method}": api.control,
    }
    app = Starlette(
        routes=[
            *(Route(f"/api/{path}", handle, methods=["POST"]) for path, handle in handlers.items()),
            Mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True)),
        ],
        exception_handlers={ReachError: _refused},
    )

    async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
        async def stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-store" if scope["method"] == "POST" else "no-cache"
                MutableHeaders(scope=message).update(HEADERS | {"cache-control": caching})
            await send(message)

        await app(scope, receive, stamped)

    return with_headers
