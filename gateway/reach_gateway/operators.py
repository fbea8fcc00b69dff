"""Registration and control methods, on the operator listener."""

import asyncio
from typing import Any

from pydantic_core import to_json
from starlette.datastructures import QueryParams

from agent_reach import protocol
from reach_broker.importers.documents import DocumentError
from reach_broker.importers.short_form import to_schema
from reach_broker.sources.imports import register_document
from reach_contracts.answers import ReachError, Refusal
from reach_contracts.capability import CapabilitySpec
from reach_contracts.status import STATUS_TABLE, Status
from reach_gateway.door import Visit

# These concern the sender's own connection, which here is the gateway's.
AMQP_ONLY = ("hello", "serve", "fetch", "start", "heartbeat")
_OF_THE_AGENT = ("version", "endpoint", "auth")


async def register(visit: Visit) -> None:
    if visit.exchange.scope["path"] == "/register/capability":
        await _register_capability(visit)
    else:
        await _register(visit, visit.body, _domain_in(visit))


async def _register_capability(visit: Visit) -> None:
    fields = await asyncio.to_thread(_object_in, visit.body)
    domain = fields.pop("domain", None) or _domain_in(visit)
    try:
        if not (isinstance(domain, str) and isinstance(fields.get("name"), str)):
            raise ValueError("a capability needs a `name` and a `domain`")
        document = await asyncio.to_thread(_document_for, fields, domain)
    except ValueError as error:
        raise Refusal(Status.BAD_REQUEST, f"Nothing was registered: {error}.") from None
    await _register(visit, to_json(document), domain)


def _document_for(fields: dict[str, Any], domain: str) -> Any:
    """With an endpoint it is an HTTP agent of one capability, and otherwise a catalog of one entry."""
    fields = {name: value for name, value in fields.items() if value is not None}
    if "endpoint" in fields:
        agent = {name: fields.pop(name) for name in _OF_THE_AGENT if name in fields}
        return {"name": domain, **agent, "capabilities": [fields]}
    if "parameters" in fields:
        fields["parameters"] = to_schema(fields["parameters"])
    if "output_schema" in fields:
        fields["output_schema"] = to_schema(fields["output_schema"], require=False)
    if isinstance(fields.get("auth"), dict):
        fields["auth"] = fields["auth"].get("type")
    # A catalog passes over keys that it does not know, and a misspelt option must not pass unseen.
    if unknown := fields.keys() - CapabilitySpec.model_fields.keys() - {"parameters"}:
        raise ValueError(f"a capability has no option named {', '.join(sorted(map(str, unknown)))}")
    return [fields]


async def _register(visit: Visit, document: bytes, domain: str | None) -> None:
    try:
        outcome = await register_document(visit.agent(), document, domain)
    except DocumentError as error:
        raise Refusal(Status.BAD_REQUEST, f"Nothing was registered: {error}") from None
    code = STATUS_TABLE[outcome.skipped[0].status].code if outcome.skipped and not outcome.registered else 200
    await visit.exchange.respond(code, {"status_code": code, **outcome.model_dump()})


async def control(visit: Visit) -> None:
    method = visit.exchange.scope["path"].removeprefix("/control/")
    if method in AMQP_ONLY:
        raise Refusal(Status.BAD_REQUEST, f"{method} is for providers, which connect over AMQP.")
    params = await asyncio.to_thread(_object_in, visit.body) if visit.body.strip() else {}
    result = await visit.agent().ask(method, params)
    if result.error:
        raise ReachError(result)
    await visit.exchange.respond(result.status_code, protocol.envelope(result))


def _domain_in(visit: Visit) -> str | None:
    return QueryParams(visit.exchange.scope["query_string"]).get("domain")


def _object_in(body: bytes) -> dict[str, Any]:
    try:
        fields = protocol.parse(body)
    except protocol.RpcFault as fault:
        raise Refusal(Status.BAD_REQUEST, fault.message) from None
    if not isinstance(fields, dict):
        raise Refusal(Status.BAD_REQUEST, "The body is a JSON object.")
    return fields
