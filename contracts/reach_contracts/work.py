"""What passes between the broker and a provider."""

from typing import Any, Literal

from pydantic import Field

from reach_contracts import limits
from reach_contracts.answers import Progress
from reach_contracts.requests import Key
from reach_contracts.status import Status
from reach_contracts.wire import Model


class Work(Model):
    """Leave to run one attempt. Fast-lane work comes on a work queue; recorded work, only from `start`."""

    type: str = "work"
    id: str
    attempt: int
    capability_id: str
    params: dict[str, Any]
    context: dict[str, Any] | None = None
    caller: str
    user: str | None = None
    trace_id: str
    session_id: str | None = None
    key: str
    """The same for every attempt of a call."""
    token: str
    """Signed by the broker. Nested calls present it."""
    hop: int = 1
    stop_at: int
    """When the provider stops the attempt."""
    deadline: int
    """When the caller stops waiting. It bounds nested calls."""
    relay: str | None = None
    """The routing key on `reach.outcome` of the worker that awaits this call."""
    stream: bool | None = None


class Offer(Model):
    """A recorded call that is ready. Offers repeat freely; only `start` gives leave to run."""

    type: str = "offer"
    id: str
    attempt: int
    capability_id: str
    hop: int = 1
    deaths: int = 0
    """How many providers died while running it."""


class Outcome(Model):
    type: Literal["outcome"] = "outcome"
    id: Key
    attempt: int
    nonce: Key | None = None
    status: Status = Status.OK
    data: Any = None
    message: str | None = Field(default=None, max_length=limits.MESSAGE_CHARS)
    effect: Literal["done", "none", "unknown"] = "done"
    """`none` only on the tool's own word, or with proof that nothing was sent."""
    unhealthy: bool | None = None
    """The failure is the tool's own, so it counts towards the circuit breaker."""
    released: bool | None = None
    """The provider is shutting down, and hands the attempt back."""
    retry_after_ms: int | None = Field(default=None, ge=0, le=limits.LONGEST_TIMEOUT_MS)
    elapsed_ms: float = Field(default=0, ge=0, le=limits.LONGEST_TIMEOUT_MS)
    confidence: float | None = Field(default=None, ge=0, le=1)
    needs_confirmation: bool | None = None
    chunks: int | None = Field(default=None, ge=0, le=2**53)
    """How many chunks were streamed."""
    route: list[Key] | None = Field(default=None, max_length=limits.MAX_HOPS)
    """Where the call was handed off to."""


class Report(Model):
    """A chunk or progress, for the worker that awaits the call."""

    type: Literal["report"] = "report"
    id: Key
    attempt: int
    sequence: int | None = Field(default=None, ge=1, le=2**53)
    data: Any = None
    progress: Progress | None = None


class Credit(Model):
    """The reader has taken a stream's chunks up to `sequence`."""

    type: Literal["credit"] = "credit"
    id: Key
    sequence: int = Field(ge=0, le=2**53)


class Stop(Model):
    """Stop running this call."""

    type: str = "stop"
    id: str


class Receipt(Model):
    """An outcome is on disk, and need not be sent again."""

    type: str = "receipt"
    id: str
    attempt: int


class Nudge(Model):
    """Tasks are waiting for this capability: `fetch` them."""

    type: str = "nudge"
    capability_id: str
