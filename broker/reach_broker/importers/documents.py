"""JSON and YAML from users' files, read as plain JSON values and under limits.

YAML is read by the 1.2 core rules: `no`, `on`, `12:30` and dates are text, and so is every key. In either
format a number under the key `version` keeps its spelling, since 1.10 is not 1.1.
"""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

import yaml

from reach_contracts import limits

Json = Any

MAX_BYTES = 64 * limits.MIB
MAX_DEPTH = 128
MAX_ALIASED = 16 * limits.MIB
"""Roughly, how many characters aliases may add."""

# A `version` below one of these is a tool's own data.
_DATA_KEYS = frozenset({"default", "const", "enum", "example", "examples"})
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,999})|0x[0-9a-fA-F]{1,99}|0o[0-7]{1,99}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_CORE_TAG = "tag:yaml.org,2002:"
_TAGS = {None, "!", *(_CORE_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq"))}
_TOO_DEEP = f"the file is nested more than {MAX_DEPTH} levels deep; flatten it"


class DocumentError(ValueError):
    """The file is at fault. The message names the cause."""


def load_document(data: bytes) -> Json:
    text = decode(data)
    refuse_fence(text)
    return load_json(text) if text.lstrip().startswith(("{", "[", "//", "/*")) else _load_yaml(text)


def refuse_fence(text: str) -> None:
    if text.lstrip().startswith("```"):
        raise DocumentError("the file starts with a Markdown fence; remove the ``` lines")


def decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise DocumentError(f"the file is larger than {MAX_BYTES // limits.MIB} MiB; split it")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DocumentError(f"line {line} is not UTF-8 text; save the file as UTF-8") from None


def load_json(text: str, *, first_line: int = 1) -> Json:
    try:
        box = [json.loads(text, parse_float=_Spelt, parse_constant=_Spelt, object_pairs_hook=_unique)]
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise DocumentError(f"not valid JSON at {place}: {_json_fault(error)}") from None
    except RecursionError:
        raise DocumentError(_TOO_DEEP) from None
    except ValueError as error:
        raise DocumentError(f"not valid JSON: {error}") from None
    _settle(box, 0, is_data=False)
    return box[0]


def _json_fault(error: json.JSONDecodeError) -> str:
    before, found = error.doc[: error.pos].rstrip()[-1:], error.doc[error.pos : error.pos + 1]
    if found in ("/", "#"):
        return "JSON has no comments; remove it"
    return "remove the comma before this" if before == "," and found in ("}", "]") else error.msg


class _Spelt:
    """A JSON number with a fraction, until its key is known."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


def _unique(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key[:80]!r} appears twice in one object; keep one")
        found[key] = value
    return found


def _settle(box: Json, depth: int, *, is_data: bool) -> None:
    if depth > MAX_DEPTH:
        raise DocumentError(_TOO_DEEP)
    for key, item in box.items() if isinstance(box, dict) else enumerate(box):
        if isinstance(item, (dict, list)):
            _settle(item, depth + 1, is_data=is_data or key in _DATA_KEYS)
        elif isinstance(item, _Spelt):
            box[key] = item.text if key == "version" and not is_data else _finite(item.text)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise DocumentError(f"{text[:40]} is not a number that JSON can hold; remove or quote it")
    return number


@dataclass(slots=True)
class _Built:
    value: Json
    anchor: str | None = None
    size: int = 1
    height: int = 0
    is_data: bool = False
    key: str | None = None
    """In a mapping that is still open, the key whose value comes next."""


def _load_yaml(text: str) -> Json:
    builder = _Builder()
    line = 0
    try:
        # Events, not PyYAML's own tree: that recurses without a limit, and is several times slower.
        for event in yaml.parse(text, Loader=yaml.CSafeLoader):
            line = event.start_mark.line if event.start_mark else line
            builder.take(event)
    except DocumentError as error:
        raise DocumentError(f"line {line + 1}: {error}") from None
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):
            raise DocumentError(_TOO_DEEP) from None
        line = error.problem_mark.line if error.problem_mark else line
        hint = "check the indentation, and quote text with ': '"
        lines = text.split("\n")
        if "\t" in "".join(lines[line : line + 1]):
            hint = "indent with spaces, not tabs"
        elif "\xa0" in "".join(lines[max(line - 1, 0) : line + 1]):
            hint = "replace the no-break spaces near it with plain ones"
        raise DocumentError(f"not valid YAML at line {line + 1}: {error.problem}; {hint}") from None
    except yaml.YAMLError:
        raise DocumentError("the file holds control characters; save it as plain UTF-8 text") from None
    documents = [document for document in builder.documents if document is not None]
    if len(documents) != 1:
        raise DocumentError(
            "the file holds several YAML documents; keep one" if documents else "the file is empty"
        )
    return documents[0]


class _Builder:
    def __init__(self) -> None:
        self.documents: list[Json] = []
        self._open = [_Built(self.documents)]
        self._anchors: dict[str, _Built] = {}
        self._aliased = 0

    def take(self, event: Any) -> None:
        parent = self._open[-1]
        if getattr(event, "tag", None) not in _TAGS:
            raise DocumentError(f"the YAML tag {event.tag[:80]} is not supported; write the value itself")
        if isinstance(event, yaml.ScalarEvent):
            is_key = parent.key is None and isinstance(parent.value, dict)
            is_text = is_key or event.style or event.tag == _CORE_TAG + "str"
            is_version = parent.key == "version" and not parent.is_data
            value = event.value if is_text else _scalar(event.value, keep_spelling=is_version)
            self._place(_Built(value, event.anchor, 8 + len(event.value)))
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) > MAX_DEPTH:
                raise DocumentError(_TOO_DEEP)
            empty: Json = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Built(empty, event.anchor, 8, 1, parent.is_data or parent.key in _DATA_KEYS))
        elif isinstance(event, yaml.CollectionEndEvent):
            self._place(_merged(self._open.pop()))
        elif isinstance(event, yaml.AliasEvent):
            self._place(self._alias(str(event.anchor)))

    def _alias(self, name: str) -> _Built:
        if (built := self._anchors.get(name)) is None:
            raise DocumentError(f"the alias *{name} has no complete anchor before it; define it, or quote it")
        self._aliased += built.size
        if self._aliased > MAX_ALIASED:
            raise DocumentError(f"aliases expand to more than {MAX_ALIASED // limits.MIB} MiB; use fewer")
        if len(self._open) + built.height > MAX_DEPTH + 1:
            raise DocumentError(_TOO_DEEP)
        return built

    def _place(self, built: _Built) -> None:
        parent = self._open[-1]
        parent.size += built.size
        if built.height >= parent.height:
            parent.height = built.height + 1
        if built.anchor:
            self._anchors[built.anchor] = built
        if isinstance(parent.value, list):
            parent.value.append(built.value)
        elif parent.key is not None:
            parent.value[parent.key] = built.value
            parent.key = None
        elif not isinstance(built.value, str):
            raise DocumentError("a key must be text; quote a value that starts with { or [")
        elif built.value in parent.value:
            raise DocumentError(f"the key {built.value[:80]!r} appears twice; keep one")
        else:
            parent.key = built.value


def _scalar(text: str, *, keep_spelling: bool) -> Json:
    if text in _WORDS:
        return _WORDS[text]
    if keep_spelling or text[0] not in "0123456789+-.":
        return text
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    return _finite(text) if _FLOAT.fullmatch(text) else text


def _merged(built: _Built) -> _Built:
    if isinstance(built.value, dict) and "<<" in built.value:
        sources = built.value.pop("<<")
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise DocumentError("<< merges mappings only")
            built.value = source | built.value
    return built
