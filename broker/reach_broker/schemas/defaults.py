"""Filling in defaults. The schema is read once into plans, since this runs on every call."""

from copy import deepcopy
from functools import cached_property

from reach_broker.schemas import shapes
from reach_broker.schemas.engine import Engine
from reach_broker.schemas.graph import Node
from reach_broker.schemas.keywords import Json

_MAX_PLANS = 4_096
_MAX_FILLED_CHARS = 4_000_000


class Defaults:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._plans: dict[tuple[Node, ...], _Plan] = {}

    def fill(self, params: dict[str, Json]) -> dict[str, Json]:
        try:
            filled: dict[str, Json] = self.plan([self.engine.graph.root]).fill(params, [_MAX_FILLED_CHARS])
        except OverflowError:
            return params
        return filled

    def plan(self, nodes: list[Node]) -> "_Plan":
        key = tuple(dict.fromkeys(nodes))
        if key not in self._plans:
            if len(self._plans) >= _MAX_PLANS:
                self._plans.clear()
            self._plans[key] = _Plan(self, key)
        return self._plans[key]


class _Plan:
    def __init__(self, owner: Defaults, nodes: tuple[Node, ...]) -> None:
        self._owner = owner
        self._nodes = nodes

    @cached_property
    def _object(self) -> list[Node]:
        return shapes.certain_for(self._nodes, "object")

    @cached_property
    def _array(self) -> list[Node]:
        return shapes.certain_for(self._nodes, "array")

    @cached_property
    def _defaults(self) -> list[tuple[str, Json, int]]:
        usable = []
        for name in shapes.names(self._object):
            nodes = shapes.at_key(self._object, name)
            offered = (
                part.keywords["default"] for part in shapes.certain(nodes) if "default" in part.keywords
            )
            for default in offered:
                if all(self._owner.engine.accepts(node, default) for node in nodes):
                    usable.append((name, default, len(name) + len(repr(default))))
                    break
        return usable

    def fill(self, value: Json, room: list[int]) -> Json:
        """`room` keeps a large default, repeated over a long list, from filling the memory."""
        if not self._nodes:
            return value
        if isinstance(value, list):
            items = [
                self._owner.plan(shapes.at_index(self._array, at)).fill(item, room)
                if isinstance(item, dict | list)
                else item
                for at, item in enumerate(value)
            ]
            return items if any(new is not old for new, old in zip(items, value, strict=True)) else value
        changes = {}
        for key, item in value.items():
            if isinstance(item, (dict, list)):
                filled = self._owner.plan(shapes.at_key(self._object, key)).fill(item, room)
                if filled is not item:
                    changes[key] = filled
        for name, default, size in self._defaults:
            if name not in value:
                changes[name] = deepcopy(default) if isinstance(default, (dict, list)) else default
                room[0] -= size
        if room[0] < 0:
            raise OverflowError
        return value | changes if changes else value
