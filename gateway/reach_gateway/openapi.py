"""The OpenAPI description of the routes that bypass FastAPI, made from the models that check them."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from agent_reach import protocol
from reach_contracts.answers import Discovery, Proposal, Result
from reach_contracts.control import Registered
from reach_gateway.door import SCOPE_HEADERS

Json = dict[str, Any]
_OBJECT = {"type": "object"}
_ANSWERS: tuple[type[BaseModel], ...] = (protocol.Invocation, Discovery, Proposal, Result)
_MODELS: set[type[BaseModel]] = {*protocol.METHODS.values(), *_ANSWERS, protocol.RpcError, Registered}
_REFUSALS = {
    "401": "The token is missing, unknown or expired.",
    "403": "This token, host or origin may not be used here.",
    "413": "The body is too large.",
    "429": "The identity has too many requests open.",
}


def document(app: FastAPI, paths: Json) -> Json:
    _, schemas = models_json_schema(
        [(model, "validation") for model in _MODELS], ref_template="#/components/schemas/{model}"
    )
    described = FastAPI.openapi(app)
    described["paths"] = paths | described["paths"]
    components = described.setdefault("components", {})
    components.setdefault("schemas", {}).update(schemas["$defs"])
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return described


def call_paths() -> Json:
    request_id = {"type": ["string", "number", "null"]}
    requests = [
        {
            "title": name,
            "type": "object",
            "properties": {
                "jsonrpc": {"const": "2.0"},
                "method": {"const": name},
                "params": _ref(params),
                "id": request_id,
            },
            "required": ["jsonrpc", "method"],
        }
        for name, params in protocol.METHODS.items()
    ]
    response = {
        "type": "object",
        "properties": {
            "jsonrpc": {"const": "2.0"},
            "id": request_id,
            "result": {"anyOf": [_ref(each) for each in _ANSWERS]},
            "error": _ref(protocol.RpcError),
        },
        "required": ["jsonrpc", "id"],
    }
    headers = [_parameter(name, "header") for name in (*SCOPE_HEADERS, "idempotency-key", "traceparent")]
    rpc = _post("rpc", "JSON-RPC 2.0", _or_batch({"oneOf": requests}), _or_batch(response), headers)
    rpc["post"]["responses"]["200"]["content"]["text/event-stream"] = {"schema": {"type": "string"}}
    rpc["post"]["responses"]["204"] = {"description": "The notifications have run."}
    return {"/gateway": rpc, "/mcp": _post("mcp", "MCP over Streamable HTTP", _OBJECT, _OBJECT, headers)}


def operator_paths() -> Json:
    domain, method = [_parameter("domain", "query")], [_parameter("method", "path") | {"required": True}]
    registered, text = _ref(Registered), {"type": "string"}
    return {
        "/register": _post(
            "register", "Register an agent.yaml or a catalog", text, registered, domain, "application/yaml"
        ),
        "/register/capability": _post(
            "register_capability", "Register one capability", _OBJECT, registered, domain
        ),
        "/control/{method}": _post("control", "Call a control method", _OBJECT, _ref(Result), method),
    }


def _post(
    name: str, summary: str, body: Json, answer: Json, parameters: list[Json], media: str = "application/json"
) -> Json:
    responses = {"200": {"description": "The answer.", "content": {"application/json": {"schema": answer}}}}
    operation = {
        "operationId": name,
        "summary": summary,
        "security": [{"token": []}],
        "parameters": parameters,
        "requestBody": {"required": True, "content": {media: {"schema": body}}},
        "responses": responses | {code: {"description": why} for code, why in _REFUSALS.items()},
    }
    return {"post": operation}


def _parameter(name: str, place: str) -> Json:
    return {"name": name, "in": place, "schema": {"type": "string"}}


def _or_batch(one: Json) -> Json:
    return {
        "oneOf": [one, {"type": "array", "items": one, "minItems": 1, "maxItems": protocol.BATCH_REQUESTS}]
    }


def _ref(model: type[BaseModel]) -> Json:
    return {"$ref": f"#/components/schemas/{model.__name__}"}
