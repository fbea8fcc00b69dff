"""The tools that a live MCP server lists."""

from pydantic_core import to_json

from reach_broker.importers.catalog import Catalog, read_entry
from reach_broker.importers.documents import Json
from reach_broker.importers.tools import Skipped, Tool
from reach_contracts.wire import StrictModel

# A server describes its tools. The rules for calling them are the operator's.
_DESCRIBING = ("name", "title", "description", "inputSchema", "outputSchema")


class McpBinding(StrictModel):
    tool: str
    headers: dict[str, list[str]] = {}
    """By the name of an `Mcp-Param-*` header, the path of the argument that it repeats."""


def read_mcp_tools(entries: list[Json], *, trust_hints: bool) -> Catalog:
    catalog, names = Catalog(), set()
    for entry in entries:
        name = entry.get("name") if isinstance(entry, dict) else None
        try:
            if not isinstance(name, str):
                raise ValueError("it has no name")
            if name in names:
                raise ValueError("the server lists this name twice")
            catalog.tools.append(_tool(entry, trust_hints))
            names.add(name)
        except ValueError as error:
            catalog.skipped.append(Skipped(str(error), name if isinstance(name, str) else "a tool"))
    return catalog


def _tool(entry: dict[str, Json], trust_hints: bool) -> Tool:
    tool = read_entry({key: entry[key] for key in _DESCRIBING if key in entry})
    headers = _mirrored(tool["input_schema"])
    hints = entry.get("annotations")
    is_hinted = isinstance(hints, dict) and True in (hints.get("readOnlyHint"), hints.get("idempotentHint"))
    return tool | {
        "idempotent": trust_hints and is_hinted,
        "strict_output": False,
        "binding": McpBinding(tool=tool["name"], headers=headers).model_dump(),
    }


def _mirrored(schema: Json) -> dict[str, list[str]]:
    if b'"x-mcp-header"' not in to_json(schema):
        return {}
    # Here, since importing `mcp` costs 25 MB and few tools need it.
    from mcp.shared.inbound import find_invalid_x_mcp_header, x_mcp_header_map

    if fault := find_invalid_x_mcp_header(schema):
        raise ValueError(fault)
    return {name: list(path) for path, name in x_mcp_header_map(schema).items()}
