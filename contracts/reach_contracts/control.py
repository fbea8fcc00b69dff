"""Parameters and answers of the control methods that agents and providers use."""

from typing import Any, Literal

from pydantic import Field

from reach_contracts.answers import Progress, TaskState
from reach_contracts.identity import Glob
from reach_contracts.requests import Key
from reach_contracts.status import Status
from reach_contracts.wire import Model, StrictModel
from reach_contracts.work import Offer, Work


class Nothing(StrictModel):
    pass


class Welcome(Model):
    """The answer to `hello`, which is sent with `reply_to` set to direct reply-to."""

    identity: str
    reply_queue: str
    """Consume it without acks. It is deleted when the connection ends."""
    now: int
    """The broker's clock, in milliseconds since 1970."""
    heartbeat_ms: int


class Register(StrictModel):
    capabilities: list[dict[str, Any]] = Field(max_length=1_000)
    """Each is a `CapabilitySpec`. A bad one is skipped alone."""
    draft: bool = False
    """Lets the `dev` identity change a contract under the same version."""
    disabled: list[str] = []
    """Ids that start disabled if they are new."""


class Skipped(Model):
    name: str
    status: Status
    reason: str


class Registered(Model):
    registered: list[str] = Field(default_factory=list)
    skipped: list[Skipped] = Field(default_factory=list)


class Serve(StrictModel):
    """Says which capabilities this process serves. An empty list withdraws it."""

    instance: Key
    capabilities: list[Key] = Field(max_length=50_000)


class Claim(StrictModel):
    id: Key
    attempt: int = Field(ge=1, le=1_000_000)
    nonce: Key
    """Made up by the provider for this attempt, and never run twice."""
    progress: Progress | None = None
    renew_token: bool | None = None


class Heartbeat(StrictModel):
    instance: Key
    claims: list[Claim] = Field(default_factory=list, max_length=50_000)


class Pulse(Model):
    """The answer to `heartbeat`."""

    known: bool
    """If false, the broker took this process for gone: `serve` again."""
    stop: list[str] = Field(default_factory=list)
    tokens: dict[str, str] = Field(default_factory=dict)


class Fetch(StrictModel):
    capability_id: Key
    limit: int = Field(ge=1, le=1_000)


class Fetched(Model):
    offers: list[Offer]
    more: bool


class Start(StrictModel):
    claims: list[Claim] = Field(max_length=1_000)


class Started(Model):
    granted: list[Work]
    deferred: list[str] = Field(default_factory=list)
    """Granted, but too large for this answer: send these claims again."""


class TaskRef(StrictModel):
    task_id: Key


class ConfirmRetry(TaskRef):
    retry_count: int
    """From the unknown result, so that one confirmation buys one more attempt."""


class TaskFilter(StrictModel):
    capability: Glob | None = None
    caller: Key | None = None
    state: TaskState | None = None
    status: Status | None = None
    group_id: Key | None = None
    dead_letter: bool | None = None


class TaskQuery(TaskFilter):
    limit: int = Field(default=100, ge=1, le=1_000)
    after: Key | None = None
    """The last task of the previous page. Tasks come newest first."""


class Decide(TaskRef):
    decision: Literal["approve", "reject"]
    reason: str | None = Field(default=None, max_length=500)


class Describe(StrictModel):
    glob: Glob = "*"
    limit: int = Field(default=200, ge=1, le=1_000)
    after: Key | None = None
