"""An import's filters and overrides."""

from fnmatch import fnmatchcase

from reach_broker.importers.agent_file import milliseconds
from reach_broker.importers.tools import Tool
from reach_broker.sources.model import ImportOptions


def matches(glob: str, tool: Tool) -> bool:
    binding = tool["binding"]
    labels = [tool["name"]]
    if "method" in binding:
        labels.append(f"{binding['method']} {binding['path']}")
    if group := tool.get("tags", {}).get("group"):
        labels.append(f"tag:{group}")
    return any(label == glob or fnmatchcase(label, glob) for label in labels)


def unmatched(tools: list[Tool], options: ImportOptions) -> list[str]:
    """A misspelt name would switch an approval or an exclusion off without a word."""
    globs = dict.fromkeys([*options.include, *options.exclude, *options.overrides])
    return [glob for glob in globs if not any(matches(glob, tool) for tool in tools)]


def select(tools: list[Tool], options: ImportOptions) -> list[Tool]:
    return [
        _overridden(tool, options)
        for tool in tools
        if any(matches(glob, tool) for glob in options.include or ["*"])
        and not any(matches(glob, tool) for glob in options.exclude)
    ]


def _overridden(tool: Tool, options: ImportOptions) -> Tool:
    result = dict(tool)
    if options.timeout:
        result["timeout_hint_ms"] = milliseconds(options.timeout)
    for glob, fields in options.overrides.items():
        if matches(glob, tool):
            result |= fields | {"tags": result.get("tags", {}) | fields.get("tags", {})}
    return result
