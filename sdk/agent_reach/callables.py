"""Capabilities as plain async functions, for frameworks that read a tool's name, docstring and signature."""

import inspect
import keyword
import re
from collections import Counter
from collections.abc import Awaitable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal, Protocol, cast

from pydantic import BaseModel, Field, WithJsonSchema
from pydantic_core import to_json

from reach_contracts import ids, prompting
from reach_contracts.capability import JsonSchema

if TYPE_CHECKING:
    from agent_reach.agent import ReachAgent

NAME_CHARS = 64
PAGE = 200
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "object": dict[str, Any]}
Listed = dict[str, Any]


class CapabilityTool(Protocol):
    """Takes the capability's parameters by keyword, and returns `result.for_model()`."""

    __name__: str
    """Fit for any model's API, and unique among the tools that it came with."""
    description: str
    input_schema: JsonSchema
    capability_id: str

    def __call__(self, /, **params: Any) -> Awaitable[str]: ...


async def tools_for(agent: "ReachAgent", glob: str, max_chars: int) -> list[CapabilityTool]:
    """One tool for each capability, on the version that a call would reach."""
    listed: list[Listed] = []
    while len(listed) % PAGE == 0:
        after = listed[-1]["capability_id"] if listed else None
        if not (page := await agent.control("capability.list", glob=glob, limit=PAGE, after=after)):
            break
        listed += page
    in_service = (each for each in listed if each["state"] in ("active", "deprecated"))
    best = {ids.path_of(each["capability_id"]): each for each in sorted(in_service, key=_merit)}
    names = tool_names(best)
    return [_tool(agent, names[path], best[path], "@" in glob, max_chars) for path in sorted(best)]


def _merit(each: Listed) -> tuple[object, ...]:
    version = each["capability_id"].partition("@")[2]
    stable = each["state"] == "active", "-" not in version
    return each["replicas"] > 0, each["pinned"], stable, ids.version_order(version)


def tool_names(paths: Iterable[str]) -> dict[str, str]:
    """The capability's own name; with its domain where that is taken; with a digest where that is too."""

    def plain(text: str) -> str:
        return re.sub(r"[^A-Za-z0-9_-]", "_", text)

    names = {path: plain(path.partition("/")[2]) for path in paths}
    for spell in (plain, lambda path: f"{plain(path)[: NAME_CHARS - 9]}_{ids.digest(path)[:8]}"):
        uses = Counter(names.values())
        for path, name in names.items():
            if uses[name] > 1 or len(name) > NAME_CHARS or not name.strip("_"):
                names[path] = spell(path)
    return names


def _tool(agent: "ReachAgent", name: str, listed: Listed, exact: bool, max_chars: int) -> CapabilityTool:
    capability_id, schema = listed["capability_id"], listed["input_schema"]
    path, _, version = capability_id.partition("@")
    # Within a major version, so that the tool outlives a rolling upgrade.
    target = capability_id if exact else f"{path}@{version.partition('.')[0]}"
    properties, required = schema.get("properties", {}), schema.get("required", ())
    spelt = _identifiers(properties)
    parameters = [_parameter(each, properties[own], own in required) for each, own in spelt.items()]
    # A framework passes None for what the model left out.
    absent_if_none = {each.name for each in parameters if each.default is None}

    async def call(**params: Any) -> str:
        given = {spelt.get(k, k): v for k, v in params.items() if v is not None or k not in absent_if_none}
        return prompting.for_model(await agent.call(target, given), max_chars)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = listed["description"] or listed["name"]
    call.__annotations__ = {each.name: each.annotation for each in parameters} | {"return": str}
    call.__dict__.update(
        __signature__=inspect.Signature(parameters, return_annotation=str),
        description=call.__doc__,
        input_schema=schema,
        capability_id=capability_id,
    )
    return cast(CapabilityTool, call)


def _identifiers(names: Iterable[str]) -> dict[str, str]:
    """Each parameter's name by its name in Python: `from` becomes `from_`, and `page-size` `page_size`."""
    taken, spelt = set(names), {}
    for name in names:
        each = re.sub(r"\W", "_", name, flags=re.ASCII) if not name.isidentifier() else name
        # Frameworks turn a signature into a pydantic model, which keeps some names for itself.
        if not each[:1].isalpha():
            each = f"p{each}"
        while keyword.iskeyword(each) or hasattr(BaseModel, each) or (each != name and each in taken):
            each += "_"
        taken.add(each)
        spelt[each] = name
    return spelt


def _parameter(name: str, schema: JsonSchema | bool, required: bool) -> inspect.Parameter:
    schema = schema if isinstance(schema, dict) else {}
    default = inspect.Parameter.empty if required else schema.get("default")
    kind = _type_of(schema)
    notes: list[object] = [Field(description=schema.get("description"))]
    if b'"$ref"' not in to_json(schema):
        notes.append(WithJsonSchema(schema))
    annotation = Annotated[(kind | None if default is None else kind, *notes)]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _type_of(schema: object) -> Any:
    """As near as Python's types come. The broker checks the schema itself."""
    if not isinstance(schema, dict):
        return Any
    choices, kind = schema.get("enum"), schema.get("type")
    if choices and all(isinstance(choice, str | int) for choice in choices):
        return Literal[tuple(choices)]
    if kind == "array":
        return list[_type_of(schema.get("items"))]  # type: ignore[misc]
    return _TYPES.get(kind, Any) if isinstance(kind, str) else Any
