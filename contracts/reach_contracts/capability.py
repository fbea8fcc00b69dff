"""A capability as its owner describes it."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from reach_contracts import ids, limits
from reach_contracts.policies import Guard, Milliseconds, RateLimit, RetryPolicy, TimeoutBudget
from reach_contracts.wire import Model, StrictModel

JsonSchema = dict[str, Any]
Phrases = Annotated[list[Annotated[str, Field(max_length=2_000)]], Field(max_length=100)]
AuthType = Literal["none", "bearer", "api_key", "basic", "oauth2", "gateway_token"]
Lifecycle = Literal["active", "deprecated", "retired", "disabled"]
UNVERSIONED = "1.0.0"


class CapabilityOptions(StrictModel):
    """Everything but the name and the schemas. Of these, only `idempotent` is part of the contract."""

    version: str | None = None
    """Without one, the version is 1.0.0."""
    description: str = Field(default="", max_length=20_000)
    examples: Phrases = []
    """Requests that this capability answers."""
    counter_examples: Phrases = []
    """Requests that sound as if it did."""
    triggers: Phrases = []
    """Keywords and phrases that should find it."""
    tags: dict[str, str] = Field(default={}, max_length=50)
    """Such as `team` and `business_line`. `locale` and `region` also filter by the caller's context."""
    auth: AuthType = "none"
    idempotent: bool = False
    """Whether running a call twice is as harmless as running it once."""
    timeout_hint_ms: Milliseconds | None = None
    """The longest that a healthy call takes."""
    rate_limit: RateLimit | None = None
    retry: RetryPolicy | None = None
    timeout: TimeoutBudget = TimeoutBudget()
    fallback: str | None = None
    """A capability to call with the same parameters when this one fails without effect."""
    dedupe_on: list[str] = []
    """Parameters that name one piece of business. Whoever calls, it is done once."""
    dedupe_for: float = Field(default=7 * 86_400, gt=0, le=10 * limits.LONGEST_TIMEOUT_MS / 1_000)
    """For how many seconds `dedupe_on` holds."""
    approval: bool | JsonSchema = False
    """Whether a person must approve a call: always, or when the parameters match this schema."""
    requires_user: bool = False
    """Refuse calls that carry no verified end user."""
    guards: list[Guard] = []
    audit_safe: list[str] = []
    """Top-level parameter and result fields whose values the audit may keep."""
    sensitive: list[str] = []
    """Field names, at any depth, that are masked wherever the broker would show or remember them."""

    @field_validator("version")
    @classmethod
    def _complete_version(cls, version: str | None) -> str | None:
        return None if version is None else ids.full_version(version)

    @field_validator("fallback")
    @classmethod
    def _check_fallback(cls, target: str | None) -> str | None:
        if target is not None and ids.parse_target(target) is None:
            raise ValueError("a fallback looks like domain/name or domain/name@version")
        return target


class CapabilitySpec(CapabilityOptions):
    domain: str
    name: str = Field(min_length=1, max_length=512)
    """As its catalog spells it. The id holds a stable form of it."""
    input_schema: JsonSchema = {"type": "object"}
    output_schema: JsonSchema | None = None
    strict_output: bool = True
    """If false, a result that departs from `output_schema` is passed on with a warning."""
    source: str | None = Field(default=None, pattern=r"^[\w.-]{1,128}$")
    """Capabilities with one source share a work queue."""

    @field_validator("domain")
    @classmethod
    def _check_domain(cls, domain: str) -> str:
        if not ids.DOMAIN.fullmatch(domain):
            raise ValueError("a domain is 1 to 64 letters, digits, dots, dashes or underscores")
        return domain

    @cached_property
    def id(self) -> str:
        return f"{self.domain}/{ids.stable_name(self.name)}@{self.version or UNVERSIONED}"


class Registration(Model):
    """One revision of a capability version in the registry."""

    spec: CapabilitySpec
    owner: str | None = None
    """None for an operator's catalog entry that no provider has claimed."""
    state: Lifecycle = "active"
    revision: int = 1
    revised_at: int
