"""What every importer gives back, and the check that each tool passes first."""

from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from reach_broker.schemas import Schema, SchemaError
from reach_contracts.capability import CapabilitySpec

Tool = dict[str, Any]
"""The fields of a CapabilitySpec, but for its domain."""


@dataclass(frozen=True)
class Skipped:
    reason: str
    name: str | None = None
    line: int | None = None


def check_tool(tool: Tool) -> None:
    """Raises ValueError if the registry would refuse this tool."""
    try:
        CapabilitySpec.model_validate(tool | {"domain": "imported"})
    except ValidationError as error:
        raise ValueError(explain(error)) from None
    for field in ("input_schema", "output_schema"):
        try:
            if tool.get(field) is not None:
                Schema(tool[field])
        except SchemaError as error:
            raise ValueError(f"{field}: {error}") from None


def explain(error: ValidationError) -> str:
    """Pydantic's problems on one line, without the input, which may be a secret."""
    problems = []
    for problem in error.errors(include_input=False)[:10]:
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = "not a known key; check its spelling"
        place = ".".join(map(str, problem["loc"]))
        problems.append(f"{place}: {message}" if place else message)
    return "; ".join(problems)
