"""Reading what people type: JSON, `name=value`, times and rates."""

import json
import re
import sys
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from reach_cli.errors import CommandError

Limit = Annotated[int, typer.Option("--limit", "-n", min=1, help="The most to show.")]

_UNIT_MS = {"ms": 1, "s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?)(ms|s|m|h|d)")


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _loads(text: str | bytes) -> Any:
    return json.loads(text, parse_constant=_refuse_constant)


def json_object(given: str, what: str) -> dict[str, Any]:
    """JSON text, `@FILE`, or `-` for standard input."""
    text: str | bytes = given
    if given == "-":
        text = sys.stdin.buffer.read()
    elif given.startswith("@"):
        text = Path(given[1:]).expanduser().read_bytes()
    try:
        value = _loads(text)
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{what}: not JSON ({error}). Give a JSON object, or @FILE.") from None
    if not isinstance(value, dict):
        raise CommandError(f'{what}: must be a JSON object, such as {{"name": "value"}}.')
    return value


def text_pairs(given: Sequence[str] | None, what: str) -> dict[str, str]:
    found = {}
    for pair in given or ():
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise CommandError(f"{what}: write '{pair[:80]}' as name=value.")
        if name in found:
            raise CommandError(f"{what}: '{name}' is given twice.")
        found[name] = value
    return found


def value_pairs(given: Sequence[str] | None, what: str) -> dict[str, Any]:
    """A value that reads as JSON is JSON, and any other is text."""
    return {name: _value(text) for name, text in text_pairs(given, what).items()}


def _value(text: str) -> Any:
    try:
        return _loads(text)
    except (ValueError, RecursionError):
        return text


def parameters(given: Sequence[str] | None) -> dict[str, Any]:
    """A JSON object, then `name=value` pairs that are laid over it. Either may be left out."""
    first, *rest = given or ["{}"]
    if first == "-" or first.lstrip().startswith(("{", "[", "@")):
        return json_object(first, "The parameters") | value_pairs(rest, "The parameters")
    return value_pairs(given, "The parameters")


def duration_ms(text: str | None, what: str) -> int | None:
    if text is None:
        return None
    found = _DURATION.fullmatch(text)
    if not found or not (milliseconds := round(float(found[1]) * _UNIT_MS[found[2]])):
        raise CommandError(f"{what}: give a length of time with its unit, such as 500ms, 30s, 5m, 2h or 7d.")
    return milliseconds


def moment_ms(text: str | None, what: str, *, ahead: bool = False) -> int | None:
    """An ISO 8601 time, local unless it has an offset; or a length of time, ago or `ahead`."""
    if text is None:
        return None
    if _DURATION.fullmatch(text):
        return round(time.time() * 1000) + (duration_ms(text, what) or 0) * (1 if ahead else -1)
    try:
        return round(datetime.fromisoformat(text).timestamp() * 1000)
    except ValueError:
        raise CommandError(f"{what}: give a time such as 2030-01-31T09:00, or a length such as 2h.") from None


def rate(text: str | None) -> dict[str, int | None] | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,9})/(\d*)(ms|s|m|h|d)", text)
    if not found:
        raise CommandError("--rate-limit: give calls per length of time, such as 10/s, 600/m or 5/30s.")
    return {"calls": int(found[1]), "per_ms": duration_ms(f"{found[2] or 1}{found[3]}", "--rate-limit")}
