"""What a tool can say besides its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


class ToolError(Exception):
    """The tool's own refusal. The caller sees the message; logs and the audit do not.

    Raising it says that the call had no effect. With `retryable`, or a `retry_after_ms`, the trouble is
    passing, and the broker may try again.
    """

    def __init__(self, message: str, *, retryable: bool = False, retry_after_ms: int | None = None) -> None:
        super().__init__(message)
        self.message = str(message)
        self.retryable = retryable or retry_after_ms is not None
        self.retry_after_ms = retry_after_ms


@dataclass(frozen=True)
class Handoff:
    """Return this to pass the call on. The caller gets that capability's result, and the route taken."""

    capability: str
    params: Mapping[str, Any] = field(default_factory=dict)
