"""A compiled schema and all that the broker asks of one."""

from functools import cached_property

from jsonschema_rs import ValidationError

from reach_broker.schemas import messages, shapes
from reach_broker.schemas.cost import MAX_WORK
from reach_broker.schemas.defaults import Defaults
from reach_broker.schemas.engine import Engine
from reach_broker.schemas.keywords import Json
from reach_broker.schemas.patterns import allowance
from reach_broker.schemas.repair import repair
from reach_broker.schemas.sensitive import sensitive_paths
from reach_contracts.problem import Problem

# The validator builds every error before it returns any, so large values get less detail.
_WORK_FOR_ALL_PROBLEMS = 50_000
_WORK_FOR_FIRST_PROBLEM = 100_000


class Schema:
    """Raises SchemaError for a document that is invalid, or unsafe to check values with."""

    def __init__(self, document: dict[str, Json] | bool) -> None:
        engine = self._engine = Engine(document)
        is_plain = engine.cost.is_narrow and not engine.has_heavy_patterns
        self._is_valid = engine.validator.is_valid if is_plain else self._is_valid_within_bounds
        has_defaults = any("default" in node.keywords for node in engine.graph.nodes)
        self._defaults = Defaults(engine) if has_defaults else None

    def problems(self, value: Json) -> list[Problem]:
        """What is wrong with the value, up to 50 problems. No message quotes the value."""
        try:
            return [] if self._is_valid(value) else self._explain(value)
        except ValueError:
            return _whole("json", "holds something that is not JSON, such as a lone surrogate; remove it")

    def with_defaults(self, params: dict[str, Json]) -> dict[str, Json]:
        """The parameters with valid defaults filled in, or the same object if there are none to fill."""
        if self._defaults is None:
            return params
        allowance.renew()
        filled = self._defaults.fill(params)
        # A default that is valid alone may still break a rule of the whole, such as oneOf.
        if filled is not params and not self._accepts(filled) and self._accepts(params):
            return params
        return filled

    def repair(self, params: dict[str, Json]) -> dict[str, Json] | None:
        """The only valid reading of the parameters (themselves, if they are valid), or None."""
        if self._accepts(params):
            return params
        if self._engine.cost.exceeds(params, _WORK_FOR_FIRST_PROBLEM):
            return None
        allowance.renew()
        repaired = repair(self._engine, params)
        return repaired if repaired is not None and self._accepts(repaired) else None

    @cached_property
    def property_names(self) -> tuple[str, ...]:
        return tuple(shapes.names(shapes.possible([self._engine.graph.root])))

    @cached_property
    def sensitive_paths(self) -> tuple[tuple[str, ...], ...]:
        """Where secrets are. "*" stands for any item of an array, or any key of a map."""
        return sensitive_paths(self._engine.graph)

    def _accepts(self, value: Json) -> bool:
        try:
            return self._is_valid(value)
        except ValueError:
            return False

    def _is_valid_within_bounds(self, instance: Json) -> bool:
        allowance.renew()
        if self._is_too_costly(instance):
            return False
        return self._engine.validator.is_valid(instance) and not allowance.overrun

    def _is_too_costly(self, value: Json) -> bool:
        return not self._engine.cost.is_narrow and self._engine.cost.exceeds(value, MAX_WORK)

    def _explain(self, value: Json) -> list[Problem]:
        engine = self._engine
        if self._is_too_costly(value):
            return _whole("size", "is too large or too deeply nested to check against this schema; send less")
        if engine.has_heavy_patterns and allowance.overrun:
            return _whole("pattern", "has text too long or too slow to match against a pattern; shorten it")
        allowance.renew()
        found: list[Problem] = []
        if not engine.cost.exceeds(value, _WORK_FOR_ALL_PROBLEMS, explaining=True):
            found = messages.describe(engine.validator.iter_errors(value), engine.graph.root)
        elif not self._has_unions or not engine.cost.exceeds(value, _WORK_FOR_FIRST_PROBLEM, explaining=True):
            try:
                engine.validator.validate(value)
            except ValidationError as error:
                found = messages.describe([error], engine.graph.root)
        return found or _whole("size", "does not match the schema; check a smaller part of it to see why")

    @cached_property
    def _has_unions(self) -> bool:
        return any(node.under("anyOf", "oneOf") for node in self._engine.graph.nodes)


def _whole(rule: str, message: str) -> list[Problem]:
    return [Problem(pointer="", rule=rule, message=message)]
