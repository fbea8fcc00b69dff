"""The validator's errors as problems. A message is built from the schema alone, never from the value."""

import json
from collections.abc import Iterable, Iterator

from jsonschema_rs import ValidationError

from reach_broker.schemas import formats, shapes
from reach_broker.schemas.graph import Node
from reach_broker.schemas.keywords import Json, json_type, pointer
from reach_broker.schemas.spelling import intended_names
from reach_contracts.problem import Problem

MAX_PROBLEMS = 50
_MAX_LISTED = 30
_MAX_POINTER_STEP = 128
_LIMITS = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be greater than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have at least {} characters",
    "maxLength": "must have at most {} characters",
    "minItems": "must have at least {} items",
    "maxItems": "must have at most {} items",
    "additionalItems": "must have at most {} items",
    "minProperties": "must have at least {} properties",
    "maxProperties": "must have at most {} properties",
    "minContains": "must have at least {} items that match the schema's `contains`",
    "maxContains": "must have at most {} items that match the schema's `contains`",
    "const": "must be {}",
    "not": "must not match {}",
}
_PLAIN = {
    "uniqueItems": "must not repeat an item",
    "contains": "must have an item that matches the schema's `contains`",
    "unevaluatedItems": "has more items than the schema describes; remove them",
    "falseSchema": "is not allowed; remove it",
}


def describe(errors: Iterable[ValidationError], root: Node) -> list[Problem]:
    found: dict[tuple[str, str], Problem] = {}
    for error in errors:
        for problem in _problems(error, root):
            found.setdefault((problem.pointer, problem.message), problem)
            if len(found) == MAX_PROBLEMS:
                return list(found.values())
    return list(found.values())


def _problem(path: Iterable[str | int], rule: str, message: str) -> Problem:
    return Problem(
        pointer=pointer(str(step)[:_MAX_POINTER_STEP] for step in path), rule=rule, message=message
    )


def _problems(error: ValidationError, root: Node) -> Iterator[Problem]:
    rule, detail, path = error.kind.name, error.kind.as_dict(), error.instance_path
    if rule == "required":
        yield _missing(error, detail["property"], root)
    elif rule in ("additionalProperties", "unevaluatedProperties"):
        declared = shapes.names(shapes.at_path(root, path))
        for key in detail["unexpected"]:
            yield _problem([*path, key], rule, _unexpected(key, declared))
    elif rule == "propertyNames":
        inner = detail["error"]
        yield _problem([*path, inner.instance], rule, f"the property's name {_requirement(inner)}")
    elif rule in ("anyOf", "oneOf"):
        yield from _union(error, detail.get("context", []), root)
    else:
        yield _problem(path, detail.get("keyword", rule), _requirement(error))


def _missing(error: ValidationError, name: str, root: Node) -> Problem:
    path = [*error.instance_path, name]
    types = [kind for node in shapes.at_path(root, path) for kind in _as_list(node.keywords.get("type", []))]
    message = f"{_show(name)} is required" + (f" ({_either(types)})" if types else "")
    for keyword in ("dependentRequired", "dependencies"):
        if error.schema_path[-1:] == [keyword]:
            return _problem(path, keyword, f"{message} with the other properties that were given")
    return _problem(path, "required", message)


def _unexpected(key: str, declared: list[str]) -> str:
    if key in declared:
        return "is not allowed with the other properties as they are; remove it or correct them"
    if len(meant := intended_names(key, declared)) == 1:
        return f"is not a known property; did you mean {_show(meant[0])}?"
    return "is not a known property; " + (f"use only {_listed(declared)}" if declared else "remove it")


def _requirement(error: ValidationError) -> str:
    rule, detail = error.kind.name, error.kind.as_dict()
    if rule == "type":
        return f"must be {_either(detail['types'])}, not {json_type(error.instance)}"
    if rule == "enum":
        return f"must be one of {_listed(detail['options'])}"
    if rule == "format":
        example = formats.EXAMPLES.get(detail["format"])
        return f"must be a valid {detail['format']}" + (f", written like {example}" if example else "")
    if rule == "pattern" or detail.get("keyword") == "pattern":
        return f"must match the pattern {(detail.get('pattern') or detail['message'])[:300]}"
    if rule in _LIMITS:
        return _LIMITS[rule].format(_show(next(iter(detail.values()))))
    return _PLAIN.get(rule, f"does not satisfy the schema's `{rule}`")


def _union(error: ValidationError, branches: list[list[ValidationError]], root: Node) -> Iterator[Problem]:
    rule, path = error.kind.name, error.instance_path
    if not all(branches) or not branches:
        yield _problem(path, rule, "matches more than one of the alternatives; it must match exactly one")
        return
    right_type = [branch for branch in branches if not _fails(branch, len(path), "type")]
    if not right_type:
        wrong = (
            e for branch in branches for e in branch if e.kind.name == "type" and e.instance_path == path
        )
        types = [kind for e in wrong for kind in e.kind.as_dict()["types"]]
        yield _problem(path, "type", f"must be {_either(types)}, not {json_type(error.instance)}")
        return
    constants = [
        e for branch in right_type for e in branch[:1] if e.kind.name == "const" and e.instance_path == path
    ]
    if len(constants) == len(right_type):
        yield _problem(path, rule, f"must be one of {_listed([e.kind.value for e in constants])}")
        return
    # A constant property that differs marks a branch of a tagged union that was not meant.
    meant = [branch for branch in right_type if not _fails(branch, len(path) + 1, "const")] or right_type
    if len(meant) == 1:
        yield from describe(meant[0], root)
        return
    here = len(pointer(path))
    options = (
        " and ".join(f"{p.pointer[here:]} {p.message}".strip() for p in describe(branch[:3], root)[:3])
        for branch in meant[:8]
        # Below this place a pointer could quote the caller's own keys.
        if all(_is_declared(e, root, len(path)) for e in branch[:3])
    )
    listed = "; or ".join(dict.fromkeys(options))[:1_000]
    yield _problem(
        path, rule, f"matches none of the {len(branches)} alternatives" + (listed and f": {listed}")
    )


def _is_declared(error: ValidationError, root: Node, depth: int) -> bool:
    path = error.instance_path
    if error.kind.name in (
        "additionalProperties",
        "unevaluatedProperties",
        "propertyNames",
        "anyOf",
        "oneOf",
    ):
        return False
    return all(
        isinstance(path[at], int) or path[at] in shapes.names(shapes.at_path(root, path[:at]))
        for at in range(depth, len(path))
    )


def _fails(branch: list[ValidationError], depth: int, rule: str) -> bool:
    return any(len(error.instance_path) == depth and _rule(error) == rule for error in branch)


def _rule(error: ValidationError) -> str:
    is_constant = error.kind.name == "enum" and len(error.kind.as_dict()["options"]) == 1
    return "const" if is_constant else error.kind.name


def _as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]


def _either(types: list[str]) -> str:
    return " or ".join(dict.fromkeys(map(str, types)))


def _show(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, default=float)[:120]


def _listed(values: list[Json]) -> str:
    more = f" and {len(values) - _MAX_LISTED} more" if len(values) > _MAX_LISTED else ""
    return ", ".join(map(_show, values[:_MAX_LISTED])) + more
