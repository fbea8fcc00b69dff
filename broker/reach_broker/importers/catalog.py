"""Lists of tools: JSON Lines, a JSON array, or an MCP `tools/list` result."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from reach_broker.importers.documents import DocumentError, Json, decode, load_json, refuse_fence
from reach_broker.importers.short_form import to_schema
from reach_broker.importers.tools import Skipped, Tool, check_tool
from reach_broker.schemas.spelling import intended_names, plain
from reach_contracts.capability import CapabilityOptions
from reach_contracts.ids import full_version

# Not `domain`, `source` or `binding`: a file does not choose where its tools live or what they reach.
_FIELDS = ("name", "input_schema", "output_schema", "strict_output", *CapabilityOptions.model_fields)
_SPELLINGS = {plain(name): name for name in _FIELDS} | {"parameters": "input_schema"}
_FORMS = "JSON Lines of {name, description, input_schema}, a JSON array of them, or an MCP tools/list result"
_BETWEEN_VALUES = re.compile(r"[\s,:]*")


@dataclass
class Catalog:
    tools: list[Tool] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)


def read_catalog(data: bytes) -> Catalog:
    """A bad entry is skipped. A file that is no catalog at all raises DocumentError."""
    catalog = Catalog()
    first_lines: dict[tuple[str, str], int] = {}
    for line, entry in _entries(decode(data)):
        try:
            if isinstance(entry, DocumentError):
                raise entry
            tool = read_entry(entry)
            key = tool["name"], full_version(tool.get("version", "1"))
            if key in first_lines:
                raise ValueError(f"line {first_lines[key]} has the same name and version; rename one")
        except ValueError as error:
            name = entry.get("name") if isinstance(entry, dict) else None
            catalog.skipped.append(Skipped(str(error), name if isinstance(name, str) else None, line))
        else:
            first_lines[key] = line
            catalog.tools.append(tool)
    return catalog


def read_entry(entry: Json) -> Tool:
    """One catalog entry or MCP tool. Raises ValueError with the reason to skip it."""
    if not isinstance(entry, dict):
        raise ValueError("an entry is an object with name, description and input_schema")
    if isinstance(entry.get("function"), dict):
        entry = entry["function"]
    tool: Tool = {}
    for key, value in entry.items():
        if (
            (name := _SPELLINGS.get(plain(key)))
            and value is not None
            and tool.setdefault(name, value) != value
        ):
            raise ValueError(f"{name} is given twice, the second time as {key!r}; keep one")
    if "input_schema" not in tool:
        # Passing over a misspelt schema would let every call through unchecked.
        for key, value in entry.items():
            if value and (intended_names(key, ["input_schema", "parameters"]) or plain(key) == "schema"):
                raise ValueError(f"{key!r} is not a known key; name it input_schema")
    if _is_short_form(entry.get("parameters")):
        tool["input_schema"] = to_schema(entry["parameters"])
    if "inputSchema" in entry:
        # An MCP server's word on this, in any spelling, counts only if the operator says so.
        tool.pop("idempotent", None)
    if type(tool.get("version")) is int:
        tool["version"] = str(tool["version"])
    title = entry.get("title")
    tool.setdefault("description", title if isinstance(title, str) else "")
    tool.setdefault("input_schema", {"type": "object"})
    check_tool(tool)
    return tool


def _is_short_form(parameters: Json) -> bool:
    """Read as a JSON Schema, `{city: {type: string}}` would let every call through unchecked."""
    if not isinstance(parameters, dict) or not parameters or "properties" in parameters:
        return False
    return parameters.get("type") not in ("object", "dict")


def _entries(text: str) -> Iterator[tuple[int, Json]]:
    if not text.strip():
        raise DocumentError(f"the file is empty; a catalog is {_FORMS}")
    refuse_fence(text)
    try:
        document = load_json(text)
    except DocumentError:
        opening = text.lstrip().partition("\n")[0].strip()
        if opening == "{" or opening.startswith("[") or opening.endswith(("[", "{")):
            raise
        yield from _lines(text)
    else:
        yield from _listed(document, text, 1)


def _lines(text: str) -> list[tuple[int, Json]]:
    entries: list[tuple[int, Json]] = []
    # Not splitlines(), which also splits at characters that a JSON string may hold.
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        if line.strip():
            try:
                entries += _listed(load_json(line, first_line=number), line, number)
            except DocumentError as error:
                entries.append((number, error))
    if not any(isinstance(entry, dict) for _, entry in entries):
        cause = next((f" ({entry})" for _, entry in entries if isinstance(entry, DocumentError)), "")
        raise DocumentError(f"no line is a JSON object{cause}; a catalog is {_FORMS}")
    return entries


def _listed(document: Json, text: str, line: int) -> Iterator[tuple[int, Json]]:
    """The entries of one JSON value, each with the line that it starts on."""
    at = len(text) - len(text.lstrip())
    for key in ("result", "tools"):
        if isinstance(document, dict) and key in document and "name" not in document:
            if "openapi" in document or not isinstance(document[key], dict | list):
                break
            # In an object, keys and values alternate.
            at = list(_members(text, at))[2 * list(document).index(key) + 1]
            document = document[key]
    if isinstance(document, dict) and "name" not in document:
        if "openapi" in document or "swagger" in document:
            raise DocumentError("this is an OpenAPI document; use `reach import openapi`")
        if "jsonrpc" in document:
            raise DocumentError("this JSON-RPC message holds no result; save the answer to tools/list")
    places = _members(text, at) if isinstance(document, list) else [at]
    counted = 0
    for place, entry in zip(places, document if isinstance(document, list) else [document], strict=True):
        line += text.count("\n", counted, place)
        counted = place
        yield line, entry


def _members(text: str, at: int) -> Iterator[int]:
    """Where each value starts in the valid JSON array or object that opens at `at`."""
    decoder = json.JSONDecoder()
    at += 1
    while (gap := _BETWEEN_VALUES.match(text, at)) and text[gap.end()] not in "]}":
        yield gap.end()
        at = decoder.raw_decode(text, gap.end())[1]
