"""Writes the AsyncAPI document, the JSON Schemas and the docs' protocol tables from the code: `make spec`."""

import inspect
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from pydantic import BaseModel, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from reach_broker import topology
from reach_contracts import answers, limits, requests, routes, work
from reach_contracts.audit import AckEvent
from reach_contracts.capability import CapabilitySpec
from reach_contracts.status import STATUS_TABLE
from reach_workers.control.methods import Service
from reach_workers.extensions import subclasses_in

ROOT = Path(__file__).resolve().parents[1]
SCHEMAS = "schemas.json"
Json = dict[str, Any]


class Channel(NamedTuple):
    address: str
    kind: str
    """An exchange's type, or `queue`."""
    description: str
    messages: tuple[Any, ...]


RESULTS = (answers.Result, answers.Discovery, answers.Proposal)
CHANNELS = {
    "discover": Channel(routes.DISCOVER, "fanout", "Find capabilities.", (requests.Discover,)),
    "propose": Channel(routes.PROPOSE, "fanout", "Have a call checked.", (requests.Propose,)),
    "execute": Channel(
        routes.EXECUTE, "fanout", "Run a call or a group.", (requests.Execute, requests.Gather)
    ),
    "control": Channel(routes.CONTROL, "fanout", "The methods in `x-control-methods`.", (requests.Control,)),
    "outcome": Channel(
        routes.OUTCOME,
        "direct",
        f"The routing key is `{routes.LEDGER}` for the outcome of work from `start`, and otherwise `relay`.",
        (work.Outcome, work.Report, work.Credit),
    ),
    "replies": Channel(
        routes.reply_prefix("{identity}") + "{key}",
        "queue",
        "One connection's queue, named in the answer to `hello`. Consume it without acks. "
        "Ignore an envelope whose `type` you do not know.",
        (
            *RESULTS,
            *(answers.Pending, answers.Resend, answers.Update),
            *(work.Stop, work.Receipt, work.Nudge, work.Credit),
        ),
    ),
    "work": Channel(
        routes.work_queue("{identity}", "{key}", nested=False),
        "queue",
        "Declared by the `serve` method, with a twin ending in `:nested`; consume both, with acks. "
        "The key is the capability's `source`, or else its id.",
        (work.Work, work.Offer),
    ),
    "ack": Channel(
        topology.ACK, "queue", "Audit and memory. Only the broker's pools can use it.", (AckEvent,)
    ),
}
REPLIED = ("discover", "propose", "execute", "control")
INTRODUCTION = f"""\
The protocol between Agent-Reach and its agents and providers, written from a client's side.

1. Connect with the identity's URL. Declare nothing. Set the AMQP `user_id` property of every message to the \
identity's name.
2. Consume `{routes.DIRECT_REPLY}` without acks. On the same channel, publish the control request `hello` \
with that as `reply_to`. The answer's `data` is a `Welcome`.
3. Consume its `reply_queue` without acks, and set `reply_to` to that on every later request.
4. A body is UTF-8 JSON: one envelope, or an array of up to {limits.FRAME_ENVELOPES}. Match answers to \
requests by `id`. A request ends with a `result`, `discovery` or `proposal`; `pending`, `update` and \
`resend` may come first.
"""


class _Schemas(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class ControlMethod(NamedTuple):
    params: Any
    data: Any
    description: str
    operator_only: bool


def control_methods() -> dict[str, ControlMethod]:
    found = {}
    for service in subclasses_in("reach_workers.control", Service):
        for _, function in inspect.getmembers(service, lambda each: hasattr(each, "control_method")):
            name, operator_only, *_ = function.control_method
            hints = get_type_hints(function)
            # A method that may answer with a whole result promises nothing about its `data`.
            data = Any if hints["return"] in (object, answers.Result) else hints["return"]
            description = " ".join((inspect.getdoc(function) or "").split())
            found[name] = ControlMethod(hints["params"], data, description, operator_only)
    return dict(sorted(found.items()))


def schemas_of(types: Iterable[Any]) -> tuple[dict[Any, Json], Json]:
    """Each type's schema as the AsyncAPI document refers to it, and the definitions behind them."""
    inputs: Any = [(each, "validation", TypeAdapter(each)) for each in dict.fromkeys(types)]
    found, document = TypeAdapter.json_schemas(inputs, schema_generator=_Schemas)
    outside = {
        each: json.loads(json.dumps(schema).replace('"#/$defs/', f'"./{SCHEMAS}#/$defs/'))
        for (each, _), schema in found.items()
    }
    return outside, document["$defs"]


def fix_type(model: Any, definition: Json) -> None:
    """In Python an answer's `type` is only a default. On the wire it is how a reader tells them apart."""
    if issubclass(model, BaseModel) and not issubclass(model, requests.Request):
        definition["properties"]["type"] = {"const": model.model_fields["type"].default}
        definition["required"] = ["type", *definition.get("required", ())]


def describe_channel(channel: Channel) -> Json:
    binding: Json = (
        {"is": "queue", "queue": {"durable": True}}
        if channel.kind == "queue"
        else {
            "is": "routingKey",
            "exchange": {"name": channel.address, "type": channel.kind, "durable": True},
        }
    )
    names = [each.__name__ for each in channel.messages]
    parameters: Json = {name: {} for name in re.findall(r"{(\w+)}", channel.address)}
    return {
        "address": channel.address,
        "description": channel.description,
        **({"parameters": parameters} if parameters else {}),
        "messages": {name: {"$ref": f"#/components/messages/{name}"} for name in names},
        "bindings": {"amqp": binding},
    }


def describe_operation(name: str) -> Json:
    operation: Json = {
        "action": "receive" if CHANNELS[name].kind == "queue" else "send",
        "channel": {"$ref": f"#/channels/{name}"},
    }
    return operation | ({"reply": {"channel": {"$ref": "#/channels/replies"}}} if name in REPLIED else {})


def specification(methods: dict[str, ControlMethod]) -> tuple[Json, Json]:
    messages = list(dict.fromkeys(each for channel in CHANNELS.values() for each in channel.messages))
    of_methods = [each for method in methods.values() for each in (method.params, method.data)]
    schema, definitions = schemas_of([*messages, *of_methods, CapabilitySpec])
    for model in messages:
        fix_type(model, definitions[model.__name__])
    asyncapi = {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Agent-Reach",
            "version": str(limits.PROTOCOL_VERSION),
            "description": INTRODUCTION,
        },
        "defaultContentType": "application/json",
        "servers": {"local": {"host": "127.0.0.1:5672", "protocol": "amqp", "protocolVersion": "0-9-1"}},
        "channels": {name: describe_channel(channel) for name, channel in CHANNELS.items()},
        "operations": {name: describe_operation(name) for name in CHANNELS if name != "ack"},
        "components": {"messages": {each.__name__: {"payload": schema[each]} for each in messages}},
        "x-control-methods": {
            name: {
                **({"description": method.description} if method.description else {}),
                "operatorOnly": method.operator_only,
                "params": schema[method.params],
                "data": schema[method.data],
            }
            for name, method in methods.items()
        },
        "x-statuses": {status: row._asdict() for status, row in STATUS_TABLE.items()},
        "x-limits": {
            name.lower(): value
            for name, value in vars(limits).items()
            if name.isupper() and name not in ("KIB", "MIB")
        },
    }
    return asyncapi, {"$schema": _Schemas.schema_dialect, "$defs": definitions}


def table(columns: list[str], rows: Iterable[Iterable[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *([str(cell or "") for cell in row] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def protocol_page(methods: dict[str, ControlMethod]) -> str:
    tables = {
        "statuses": table(
            ["code", "status", "whose doing", "usual next action", "meaning"],
            (
                (row.code, f"`{status}`", row.fault, row.next_action and f"`{row.next_action}`", row.meaning)
                for status, row in STATUS_TABLE.items()
            ),
        ),
        "methods": table(
            ["method", "parameters", "for"],
            (
                (
                    f"`{name}`",
                    ", ".join(f"`{field}`" for field in method.params.model_fields),
                    "operators" if method.operator_only else "any identity",
                )
                for name, method in methods.items()
            ),
        ),
    }
    page = (ROOT / "docs/protocol.md").read_text(encoding="utf-8")
    for name, text in tables.items():
        before, start, rest = page.partition(f"<!-- generated: {name} -->\n")
        page = before + start + text + rest[rest.index("<!-- end -->") :]
    return page


def generated() -> dict[Path, str]:
    methods = control_methods()
    asyncapi, schemas = (json.dumps(each, indent=1) + "\n" for each in specification(methods))
    return {
        ROOT / "contracts/asyncapi.json": asyncapi,
        ROOT / "contracts" / SCHEMAS: schemas,
        ROOT / "docs/protocol.md": protocol_page(methods),
    }


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content, encoding="utf-8")
