"""Repairs that need no guess: a reading of a wrong value is kept only if it alone fits."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from reach_broker.schemas import readings, shapes
from reach_broker.schemas.engine import Engine
from reach_broker.schemas.graph import Node
from reach_broker.schemas.keywords import Json
from reach_broker.schemas.spelling import intended_names, plain

_MAX_STEPS = 20_000
_MAX_ALTERNATIVES = 64
_BETWEEN_LETTERS = re.compile(r"(?<=[a-z])[_-](?=[a-z])")


class _TooHard(Exception):
    pass


def repair(engine: Engine, params: dict[str, Json]) -> dict[str, Json] | None:
    try:
        fits = _Repair(engine).fits(params, [engine.graph.root])
    except (_TooHard, RecursionError, ValueError):
        return None
    return fits[0] if len(fits) == 1 and isinstance(fits[0], dict) else None


class _Repair:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._steps = 0

    def fits(self, value: Json, nodes: list[Node], *, may_wrap: bool = True) -> list[Json]:
        """The value if it is valid, else its distinct valid readings."""
        if self._valid(value, nodes):
            return [value]
        found = {
            json.dumps(reading, sort_keys=True): reading
            for shape in self._alternatives(nodes)
            for reading in self._readings(value, shape, may_wrap)
            if self._valid(reading, nodes)
        }
        return list(found.values())

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise _TooHard

    def _valid(self, value: Json, nodes: list[Node]) -> bool:
        self._spend(1)
        return all(self._engine.accepts(node, value) for node in nodes)

    def _alternatives(self, nodes: list[Node]) -> list[list[Node]]:
        """One flat list of nodes for each way of choosing among the unions."""
        shape = shapes.certain(nodes)
        choices = [shape]
        for branches in (node.under(keyword) for node in shape for keyword in ("anyOf", "oneOf")):
            if branches:
                options = [option for branch in branches for option in self._alternatives([branch])]
                if len(choices) * len(options) > _MAX_ALTERNATIVES:
                    raise _TooHard
                choices = [choice + option for choice in choices for option in options]
        return choices

    def _readings(self, value: Json, shape: list[Node], may_wrap: bool) -> Iterator[Json]:
        if isinstance(value, dict):
            if shapes.admits(shape, "object"):
                yield from self._object(value, shape)
        elif isinstance(value, list):
            if shapes.admits(shape, "array"):
                yield from self._array(value, shape)
            elif len(value) == 1 and not isinstance(value[0], list | None):
                yield from self.fits(value[0], shape, may_wrap=False)
            return
        elif isinstance(value, str):
            text = value.strip()
            yield from _text_readings(text, shape)
            for parsed in readings.as_json(text):
                if shapes.admits(shape, "array" if isinstance(parsed, list) else "object"):
                    yield from self.fits(parsed, shape, may_wrap=False)
            # "a, b" may be one item or two, and "" or "null" may be none.
            if (
                text.lower() in ("", "null", "none")
                or text.startswith("[")
                or any(mark in text for mark in ",;|\n，、；")
            ):
                return
        elif isinstance(value, int | float):
            yield from self.fits(json.dumps(value), shape, may_wrap=False)
        is_typed = any("type" in node.keywords for node in shape)
        if may_wrap and value is not None and is_typed and shapes.admits(shape, "array"):
            yield from ([item] for item in self.fits(value, shapes.at_index(shape, 0), may_wrap=False))

    def _array(self, value: list[Json], shape: list[Node]) -> Iterator[Json]:
        items = []
        for at, item in enumerate(value):
            # Wrapping the items of [1, 2] would choose [[1], [2]] over [[1, 2]].
            fits = self.fits(item, shapes.at_index(shape, at), may_wrap=False)
            if len(fits) != 1:
                return
            items += fits
        yield items

    def _object(self, value: dict[str, Json], shape: list[Node]) -> Iterator[Json]:
        required = {name for node in shape for name in node.keywords.get("required", ())}
        renames = self._renames(value, shape, required)
        repaired = {}
        for key, item in value.items():
            name = renames.get(key, key)
            fits = self.fits(item, shapes.at_key(shape, name))
            if len(fits) == 1:
                repaired[name] = fits[0]
            elif item is not None or name in required:
                return
        yield repaired

    def _renames(self, value: dict[str, Json], shape: list[Node], required: set[str]) -> dict[str, str]:
        declared = shapes.names(shape)
        closed = any(
            child.is_false
            for node in shape
            for child in node.under("additionalProperties", "unevaluatedProperties")
        )
        renames = {}
        for key in value.keys() - declared:
            self._spend(1 + len(declared) // 4)
            meant = intended_names(key, declared)
            if len(meant) != 1 or meant[0] in value:
                continue
            # Where other keys are allowed, a near miss of an optional name may be meant as written.
            if closed or meant[0] in required or plain(key) == plain(meant[0]):
                renames[key] = meant[0]
        claims = Counter(renames.values())
        return {key: name for key, name in renames.items() if claims[name] == 1}


def _text_readings(text: str, shape: list[Node]) -> Iterator[Json]:
    yield from readings.as_number(text)
    if text.lower() in ("true", "false"):
        yield text.lower() == "true"
    for node in shape:
        for option in (*node.keywords.get("enum", ()), node.keywords.get("const")):
            if isinstance(option, str) and _words(option) == _words(text):
                yield option
        if node.keywords.get("format") == "date":
            yield from readings.as_date(text)
        elif node.keywords.get("format") == "date-time":
            yield from readings.as_date_time(text)


def _words(text: str) -> str:
    """A dash beside a digit or at an end has meaning ("-1", "A-"), so only those in words are style."""
    return _BETWEEN_LETTERS.sub(" ", text.casefold())
