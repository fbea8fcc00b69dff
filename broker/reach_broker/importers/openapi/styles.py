"""OpenAPI's ways of writing a value into a path, a query, a header or a form."""

import json
from collections.abc import Callable, Iterator
from urllib.parse import quote

from reach_broker.importers.documents import Json
from reach_broker.importers.openapi.binding import Encoding, Parameter

Escape = Callable[[str], str]
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}


def escape(text: str) -> str:
    return quote(text, safe="")


def as_json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)


def as_text(value: Json) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        # JSON Schema takes 2.0 for an integer; most servers do not.
        value = int(value)
    return value if isinstance(value, str) else as_json(value)


def pairs(name: str, value: Json, encoding: Encoding, escape: Escape) -> list[tuple[str, str]]:
    """For a query, a cookie or a form."""
    if encoding.style == "json":
        return [(escape(name), escape(as_json(value)))]
    if encoding.style == "deepObject":
        return [(escape(key), escape(text)) for key, text in _bracketed(name, value)]
    if encoding.explode and isinstance(value, dict | list):
        entries = value.items() if isinstance(value, dict) else ((name, item) for item in value)
        return [(escape(key), escape(as_text(item))) for key, item in entries if item is not None]
    pieces = _pieces(value, False, escape)
    return [(escape(name), _delimiter(encoding, escape).join(pieces))] if pieces else []


def inline(parameter: Parameter, value: Json, escape: Escape) -> str:
    """For a path or a header."""
    if parameter.style == "json":
        return escape(as_json(value))
    if parameter.style == "matrix":
        return "".join(
            f";{k}={v}" if v else f";{k}" for k, v in pairs(parameter.name, value, parameter, escape)
        )
    pieces = _pieces(value, parameter.explode, escape)
    if parameter.style == "label":
        return "." + ("." if parameter.explode else ",").join(pieces)
    return _delimiter(parameter, escape).join(pieces)


def _delimiter(encoding: Encoding, escape: Escape) -> str:
    return escape(_DELIMITERS[encoding.style]) if encoding.style in _DELIMITERS else ","


def _pieces(value: Json, explode: bool, escape: Escape) -> list[str]:
    if isinstance(value, dict):
        entries = [(escape(key), escape(as_text(item))) for key, item in value.items() if item is not None]
        return (
            ["=".join(entry) for entry in entries]
            if explode
            else [piece for entry in entries for piece in entry]
        )
    return [
        escape(as_text(item)) for item in (value if isinstance(value, list) else [value]) if item is not None
    ]


def _bracketed(name: str, value: Json) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
    elif value is not None:
        yield name, as_text(value)
