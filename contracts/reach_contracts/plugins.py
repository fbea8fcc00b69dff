"""What a validation plug-in is given."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class CallToCheck:
    """A plug-in returns None to let the call pass, or its reason to refuse."""

    capability_id: str
    params: dict[str, Any]
    """Valid against the schema, with defaults filled in."""
    context: dict[str, Any]
    caller: str
    user: str | None
    chain: list[str]
    trace_id: str
