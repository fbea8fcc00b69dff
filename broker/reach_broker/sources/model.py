"""A source as it is stored, and the parameters and answers of the `source.*` control methods."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from reach_broker.importers.agent_file import Duration, milliseconds
from reach_broker.importers.auth import Auth, HttpUrl, NoAuth, OAuth2Auth
from reach_broker.importers.tools import Tool
from reach_contracts import ids
from reach_contracts.capability import CapabilityOptions
from reach_contracts.control import Registered
from reach_contracts.identity import Glob
from reach_contracts.wire import Model, StrictModel

IDENTITY_PREFIX = "bridge."
LISTING_QUEUE = "reach.bridge"
"""Where the control pool asks any one bridge worker for an MCP server's tools."""
MOST_TOOLS = 10_000
Kind = Literal["agent", "openapi", "mcp", "local"]
"""A `local` source is an MCP server that `reach bridge mcp` serves. Nothing says here how to reach it."""
Name = Annotated[str, Field(min_length=1, max_length=512)]
Bindings = dict[str, dict[str, Any]]
"""How to call each capability, by id."""


class ImportOptions(StrictModel):
    """What an import keeps for the next one."""

    model_config = ConfigDict(hide_input_in_errors=True, coerce_numbers_to_str=True)

    base_url: HttpUrl | None = None
    auth: Auth = NoAuth()
    include: list[Name] = []
    """Globs over a tool's name, `tag:TAG` and `METHOD /path`. With none, every tool is included."""
    exclude: list[Name] = []
    overrides: dict[Name, dict[str, Any]] = {}
    """Capability options for the tools that each glob matches."""
    omit_parameters: list[Name] = []
    prefer_media_types: list[Name] = []
    trust_hints: bool = False
    """Whether an MCP server's word that a tool is idempotent counts."""
    timeout: Duration | None = None

    @field_validator("overrides")
    @classmethod
    def _check_overrides(cls, overrides: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        allowed = CapabilityOptions.model_fields.keys() - {"version", "auth"}
        for glob, fields in overrides.items():
            if unknown := fields.keys() - allowed:
                raise ValueError(f"{glob}: {min(unknown)} is not one of {', '.join(sorted(allowed))}")
            CapabilityOptions.model_validate(fields)
        return overrides

    def patience_seconds(self, default: float) -> float:
        """How long a bridge waits for the service: never less than a tool is said to need."""
        hints = [fields.get("timeout_hint_ms") or 0 for fields in self.overrides.values()]
        own = milliseconds(self.timeout) / 1000 if self.timeout else default
        return max([own, *(float(hint) / 1000 for hint in hints)])


class SourceRef(StrictModel):
    domain: str
    name: str | None = None
    """Tells apart several sources of one domain."""

    @field_validator("domain", "name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        if name is not None and not ids.DOMAIN.fullmatch(name):
            raise ValueError("use 1 to 64 letters, digits, dots, dashes or underscores")
        return name

    @cached_property
    def identity(self) -> str:
        """The identity that owns and serves the source's capabilities."""
        label = self.domain if self.name in (None, self.domain) else f"{self.domain}--{self.name}"
        if "--" not in self.domain and ids.IDENTITY.fullmatch(IDENTITY_PREFIX + label):
            return IDENTITY_PREFIX + label
        readable = re.sub(r"[^A-Za-z0-9_.-]", "", label)[:40]
        return f"{IDENTITY_PREFIX}{readable}-{ids.digest(self.domain, label)[:12]}"


class Source(SourceRef):
    kind: Kind
    url: HttpUrl | None = None
    other_servers: list[HttpUrl] = Field(default=[], max_length=100)
    """The servers that single OpenAPI operations name."""
    health_url: HttpUrl | None = None
    health_interval_ms: int = Field(default=5_000, ge=100)
    options: ImportOptions = ImportOptions()

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        if (self.url is None) != (self.kind == "local"):
            raise ValueError("every source but a local one has a url")
        return self

    @property
    def urls(self) -> list[str]:
        """Every address that a bridge would contact."""
        auth = self.options.auth
        token_url = auth.token_url if isinstance(auth, OAuth2Auth) else None
        return [url for url in (self.url, *self.other_servers, self.health_url, token_url) if url]


class StoredSource(Model):
    source: Source
    registrant: str
    """The source runs only as far as this identity's rights go."""
    bindings: Bindings = {}
    """Kept here, not in the registry, so that only `source.put` can tell a bridge what to call."""
    listed: list[str] = []
    """The ids that the last import named. Other bindings are of their older versions."""
    is_founded: bool = False
    """Whether the first import has finished."""
    revision: int = 0


class PutSource(StrictModel):
    """One batch of an import."""

    source: Source
    tools: list[Tool] = Field(max_length=1_000)
    """Each with its `binding`."""
    names: list[Name] = Field(max_length=MOST_TOOLS)
    """Every tool of the whole import."""
    earlier: list[Glob] = Field(default=[], max_length=MOST_TOOLS)
    """The ids that its earlier batches registered or kept."""
    is_last: bool = True
    dry_run: bool = False


class ListTools(StrictModel):
    source: Source


class Imported(Registered):
    """`registered` has every id that the file stands for, whether or not it is new."""

    source: str | None = None
    """The identity that serves them. A catalog has none."""
    new: list[str] = Field(default_factory=list)
    changed: list[str] = Field(default_factory=list)
    disabled: list[str] = Field(default_factory=list)
    deprecated: list[str] = Field(default_factory=list)
    retired: list[str] = Field(default_factory=list)
    kept: list[str] = Field(default_factory=list)
    """Ids that stay as they were, because what should replace them was skipped."""
    source_changed: bool = False
    """Whether its address, auth or options are new."""
    warnings: list[str] = Field(default_factory=list)

    def extend(self, part: "Imported") -> None:
        self.source = part.source
        self.source_changed |= part.source_changed
        for field, value in part:
            if isinstance(value, list):
                getattr(self, field).extend(value)
