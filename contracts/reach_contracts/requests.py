"""What an agent publishes."""

from typing import Annotated, Any, Literal

from pydantic import Field

from reach_contracts import ids, limits
from reach_contracts.identity import Glob
from reach_contracts.policies import Milliseconds
from reach_contracts.wire import StrictModel

Key = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]
TraceId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
Token = Annotated[str, Field(max_length=32_768)]
EpochMs = Annotated[int, Field(ge=0, le=2**45)]


class Request(StrictModel):
    v: Literal[1] = 1
    """The protocol version."""
    type: str
    id: Key
    """Unique for the caller. The answer repeats it, and so does a re-send."""
    trace_id: TraceId | None = None
    parent_span: Key | None = None
    """The span, in `trace_id`, that made this request."""
    session_id: Key | None = None
    subject: Key | None = None
    """The person whose data this is."""
    user_token: Token | None = None
    """An end user's OIDC token. It is verified, and never stored or passed on."""
    chain_token: Token | None = None
    """In a nested call, the token that came with the work."""
    on_behalf_of: Key | None = None
    """The identity that the gateway acts for. Nobody else may set it."""
    min_view: int | None = None
    """The highest `view` that this caller has been answered. No older registry answers it."""


class Discover(Request):
    type: Literal["discover"] = "discover"
    query: str
    top_k: int = Field(default=5, ge=1, le=100)
    domain_filter: list[Key] | None = Field(default=None, max_length=100)
    """Domains to search. `life` also covers `life.info`."""
    tags: dict[Key, Key] | None = Field(default=None, max_length=50)
    context: dict[str, Any] | None = None
    """`locale`, `region` and `max_latency_ms` filter the candidates."""


class Call(StrictModel):
    capability: str = Field(max_length=300)
    """`domain/name`, optionally with `@2`, `@2.1` or `@2.1.0`."""
    params: dict[str, Any] = Field(default_factory=dict)
    context: dict[str, Any] | None = None
    """Free-form. It reaches validation plug-ins and the tool."""
    idempotency_key: Key | None = None


class Propose(Request, Call):
    type: Literal["propose"] = "propose"


class Timed(Request):
    timeout_ms: Milliseconds | None = None
    """For a task, counted from when it is due."""
    sent_at: EpochMs | None = None
    """When the request was first sent, on the broker's clock. The timeout counts from here."""
    resent: bool | None = None
    """Must be true on every copy but the first."""
    run_at: EpochMs | None = None
    max_depth: int | None = Field(default=None, ge=1, le=limits.MAX_HOPS)
    """The most hops that the chain may have, this one included."""
    scope: list[Glob] | None = Field(default=None, max_length=20)
    """Narrows what later hops of the chain may reach."""
    history_window: int | None = Field(default=None, ge=0, le=100)
    """How many turns of the session the provider may read."""
    step: Key | None = None
    """A nested call's place in its parent. Running the parent again joins the same record."""
    parent: Key | None = None
    """The parent's `key`. Cancelling the parent cancels this call."""
    idempotency_key: Key | None = None

    def task_id(self, caller: str) -> str:
        return ids.task_id_for(caller, self.id, self.idempotency_key, self.step)


class Execute(Timed, Call):
    type: Literal["execute"] = "execute"
    mode: Literal["await", "stream", "task"] = "await"


class Gather(Timed):
    type: Literal["gather"] = "gather"
    mode: Literal["await", "task"] = "await"
    calls: list[Call] = Field(min_length=1, max_length=limits.GROUP_MEMBERS)
    until: Literal["all", "any"] | Annotated[int, Field(ge=1)] = "all"
    """`all` waits for every member to end; `any` or a number, for that many successes."""


class Control(Request):
    type: Literal["control"] = "control"
    method: Key
    params: dict[str, Any] = Field(default_factory=dict)
