"""The Ack stage's message. Only the broker's own pools can publish it."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict


class FieldDigest(TypedDict):
    name: str
    type: str
    size: int
    hash: str
    """Keyed, so a value can be looked up but not recovered. Empty for a sensitive field."""
    value: NotRequired[str]
    """JSON text, only for a field that the capability lists as safe."""


class Digest(TypedDict):
    type: str
    size: int
    fields: list[FieldDigest]
    """Only names that the schema declares: any other name is the caller's data."""


class AuditRecord(TypedDict):
    id: str
    """Made by the broker. A record that arrives twice is stored once."""
    at: int
    stage: Literal["discover", "propose", "execute", "control"]
    caller: str | None
    capability: str | None
    status: str
    status_code: int
    severity: Literal["info", "warning", "high"]
    trace_id: str | None
    elapsed_ms: float
    retry_count: NotRequired[int]
    attempts: NotRequired[list[tuple[int, int, str]]]
    """For a call that was retried: each attempt's start after the call's, its duration, and its status."""
    slow: NotRequired[bool]
    provider: NotRequired[str]
    session_id: NotRequired[str]
    user: NotRequired[str]
    subject: NotRequired[str]
    via: NotRequired[str]
    """The identity that sent the request for the caller."""
    task_id: NotRequired[str]
    span: NotRequired[str]
    parent_span: NotRequired[str]
    root: NotRequired[str]
    """The first identity of a chain."""
    chain: NotRequired[list[str]]
    chain_hash: NotRequired[str]
    route: NotRequired[list[str]]
    fallback_for: NotRequired[str]
    replayed: NotRequired[bool]
    approved_by: NotRequired[str]
    rejected: NotRequired[list[str]]
    """Declared parameters that failed validation, each as `name:rule`."""
    method: NotRequired[str]
    target: NotRequired[str]
    """What a control method acted on."""
    params: NotRequired[Digest]
    result: NotRequired[Digest]


class AckEvent(TypedDict):
    audit: AuditRecord
    memory: NotRequired[dict[str, Any]]
    """The masked parameters and result, for a call that belongs to a session."""
