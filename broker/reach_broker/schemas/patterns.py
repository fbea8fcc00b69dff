"""Regular expressions under a bound.

A small pattern runs inside the validator, in linear time. A *heavy* one (lookaround, a backreference or a
very large automaton) is too common to refuse, since pydantic and zod write them. It runs here instead,
with limits on the text's length, on backtracking and on the time that one value may use.
"""

import threading
import time
from functools import lru_cache
from typing import Any

import jsonschema_rs

from reach_broker.schemas.errors import SchemaError
from reach_broker.schemas.graph import Graph
from reach_contracts import limits

MAX_PATTERNS = 500
MAX_HEAVY_PATTERNS = 16
MAX_PATTERN_CHARS = 4_000
# Room for a Unicode class in patternProperties, which only the validator can run.
LINEAR = jsonschema_rs.RegexOptions(size_limit=64 * limits.KIB)
_LARGE_BYTES = 10 * limits.MIB
_SECONDS_A_VALUE = 0.25
# Each engine, with the longest text that it is given.
_ENGINES: tuple[tuple[jsonschema_rs.RegexOptions | jsonschema_rs.FancyRegexOptions, int | None], ...] = (
    (jsonschema_rs.RegexOptions(size_limit=16 * limits.KIB), None),
    (jsonschema_rs.RegexOptions(size_limit=_LARGE_BYTES), 16_384),
    (jsonschema_rs.FancyRegexOptions(backtrack_limit=50_000, size_limit=_LARGE_BYTES), 2_048),
)


class _Allowance(threading.local):
    seconds = _SECONDS_A_VALUE
    overrun = False
    """Kept apart from the verdict, which a `not` would turn around."""

    def renew(self) -> None:
        self.seconds, self.overrun = _SECONDS_A_VALUE, False


allowance = _Allowance()


class BoundedPattern:
    """Takes over the `pattern` keyword in a schema that has a heavy one."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self._pattern = value
        self._validator, self._longest = _compile(value)

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._matches(instance):
            raise ValueError(self._pattern)

    def _matches(self, text: str) -> bool:
        if self._longest is None:
            return self._validator.is_valid(text)
        if len(text) > self._longest or allowance.seconds < 0:
            allowance.overrun = True
            return False
        started = time.thread_time()
        error = next(self._validator.iter_errors(text), None)
        allowance.seconds -= time.thread_time() - started
        if error and not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Pattern):
            allowance.overrun = True
        return error is None


def has_heavy_patterns(graph: Graph) -> bool:
    """Raises SchemaError for a pattern that cannot be run under a bound."""
    for_values = {text for node in graph.nodes if isinstance(text := node.keywords.get("pattern"), str)}
    for_keys = {str(child.path[-1]) for node in graph.nodes for child in node.under("patternProperties")}
    if len(for_values | for_keys) > MAX_PATTERNS:
        raise SchemaError(f"the schema has more than {MAX_PATTERNS} different patterns; use fewer")
    heavy = 0
    for pattern in sorted(for_values | for_keys):
        if _compile(pattern)[1] is None:
            continue
        if pattern in for_keys and not _is_linear(pattern):
            raise SchemaError(
                f"patternProperties {pattern[:200]!r} is not a small linear-time pattern; remove lookaround, "
                "backreferences and long repeats, or move it to propertyNames"
            )
        heavy += 1
        if heavy > MAX_HEAVY_PATTERNS:
            raise SchemaError(
                f"more than {MAX_HEAVY_PATTERNS} patterns have lookaround, backreferences or long repeats; "
                "simplify them, and limit lengths with maxLength"
            )
    return heavy > 0


def _is_linear(pattern: str) -> bool:
    try:
        jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=LINEAR)
    except jsonschema_rs.ValidationError:
        return False
    return True


def matches_key(pattern: str, key: str) -> bool:
    return _compile(pattern)[0].is_valid(key)


def is_usable(pattern: str) -> bool:
    try:
        _compile(pattern)
    except SchemaError:
        return False
    return True


@lru_cache(maxsize=256)
def _compile(pattern: str) -> tuple[jsonschema_rs.Validator, int | None]:
    if len(pattern) > MAX_PATTERN_CHARS:
        raise SchemaError(f"a pattern is longer than {MAX_PATTERN_CHARS:,} characters; shorten it")
    for options, longest in _ENGINES:
        try:
            return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options), longest
        except jsonschema_rs.ValidationError:
            continue
    raise SchemaError(
        f"pattern {pattern[:200]!r} is not a valid ECMA-262 regular expression, or is too large"
    )
