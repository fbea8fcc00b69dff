"""Where a schema holds other schemas, in every draft. Everything else in it is data."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

Json = Any
Path = tuple[str | int, ...]

MAPS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
APPLIED_IN_PLACE = frozenset({"allOf", "anyOf", "oneOf", "not", "if", "then", "else"})
APPLIED_TO_ITEMS = frozenset({"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"})
APPLIED_TO_OTHER_KEYS = frozenset({"additionalProperties", "unevaluatedProperties", "propertyNames"})
ONE_OR_LIST = APPLIED_IN_PLACE | APPLIED_TO_ITEMS | APPLIED_TO_OTHER_KEYS | {"contentSchema"}


def subschemas(schema: dict[str, Json]) -> Iterator[tuple[Path, Json]]:
    """Each schema directly inside this one, with the steps that lead to it."""
    for keyword, held in schema.items():
        if keyword in MAPS and isinstance(held, dict):
            yield from (((keyword, key), sub) for key, sub in held.items() if isinstance(sub, dict | bool))
        elif keyword in ONE_OR_LIST and isinstance(held, list):
            yield from (((keyword, at), sub) for at, sub in enumerate(held) if isinstance(sub, dict | bool))
        elif keyword in ONE_OR_LIST and isinstance(held, dict | bool):
            yield (keyword,), held


def map_subschemas(schema: dict[str, Json], change: Callable[[Json], Json]) -> dict[str, Json]:
    """A copy with `change` applied to each schema directly inside."""
    changed = dict(schema)
    for keyword, held in schema.items():
        if keyword in MAPS and isinstance(held, dict):
            changed[keyword] = {
                key: sub if isinstance(sub, list) else change(sub) for key, sub in held.items()
            }
        elif keyword in ONE_OR_LIST:
            changed[keyword] = [change(sub) for sub in held] if isinstance(held, list) else change(held)
    return changed


def pointer(path: Iterable[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def follow_pointer(document: Json, text: str) -> tuple[Path, Json]:
    """The path and value that a JSON pointer names. Raises LookupError if there is none."""
    path: list[str | int] = []
    for token in text.split("/")[1:]:
        key = token.replace("~1", "/").replace("~0", "~")
        if isinstance(document, list) and key.isdecimal() and len(key) < 10:
            path.append(int(key))
        elif isinstance(document, dict):
            path.append(key)
        else:
            raise LookupError(text)
        document = document[path[-1]]
    return tuple(path), document


def json_type(value: Json) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return "boolean"
        case int():
            return "integer"
        case float():
            return "number"
        case str():
            return "string"
        case dict():
            return "object"
    return "array"
