"""agent.yaml: an existing HTTP service and the capabilities that it offers."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AliasChoices,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from reach_broker.importers.auth import Auth, HttpUrl, NoAuth
from reach_broker.importers.documents import DocumentError, load_document
from reach_broker.importers.short_form import to_schema
from reach_broker.importers.tools import Tool, check_tool, explain
from reach_contracts import ids, limits
from reach_contracts.capability import CapabilityOptions, JsonSchema
from reach_contracts.policies import Milliseconds
from reach_contracts.wire import StrictModel

_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?(ms|s|sec|seconds?|m|min|minutes?|h|hours?)?")
_UNIT_MS = {"s": 1_000, "m": 60_000, "h": 3_600_000}
_CONFIG = ConfigDict(hide_input_in_errors=True, coerce_numbers_to_str=True)


def milliseconds(written: Any) -> int:
    if not (match := _DURATION.fullmatch(str(written).strip().lower())):
        raise ValueError("a duration looks like 15s, 500ms or 2m; a bare number is seconds")
    unit = match[2] or "s"
    return round(float(match[1]) * (1 if unit == "ms" else _UNIT_MS[unit[0]]))


def _duration(written: Any) -> str:
    if not 0 < (length := milliseconds(written)) <= limits.LONGEST_TIMEOUT_MS:
        raise ValueError("a duration is more than nothing, and at most a year")
    return f"{length}ms" if length % 1_000 else f"{length // 1_000}s"


Duration = Annotated[str, BeforeValidator(_duration)]


class AgentBinding(StrictModel):
    tool: str
    stream: bool = False


class _Section(StrictModel):
    model_config = _CONFIG

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, section: Any) -> Any:
        """A key with nothing after it, such as `description:`, is as good as absent."""
        return {k: v for k, v in section.items() if v is not None} if isinstance(section, dict) else section


class Endpoint(_Section):
    url: HttpUrl
    timeout_ms: Milliseconds = 15_000
    """Written as `timeout: 15s`."""
    health_url: HttpUrl | None = None
    health_interval: Duration = "5s"

    @model_validator(mode="before")
    @classmethod
    def _read_short_forms(cls, endpoint: Any) -> Any:
        if isinstance(endpoint, str):
            return {"url": endpoint}
        if isinstance(endpoint, dict) and "timeout" in endpoint and "timeout_ms" not in endpoint:
            endpoint = dict(endpoint)
            endpoint["timeout_ms"] = milliseconds(endpoint.pop("timeout"))
        return endpoint


class AgentCapability(_Section, CapabilityOptions):
    model_config = _CONFIG

    id: str = Field(min_length=1, validation_alias=AliasChoices("id", "name"))
    input: Annotated[JsonSchema, BeforeValidator(lambda fields: to_schema(fields))] = Field(
        default={"type": "object"}, validation_alias=AliasChoices("input", "input_schema", "parameters")
    )
    output: JsonSchema | None = Field(default=None, validation_alias=AliasChoices("output", "output_schema"))
    stream: bool = False
    """The service answers with a series of chunks, and `output` describes one."""

    @field_validator("output", mode="before")
    @classmethod
    def _read_output(cls, fields: Any) -> JsonSchema | None:
        # A service leaves out what it does not know, such as the ship date of an open order.
        return None if fields is None else to_schema(fields, require=False)


class AgentFile(_Section):
    name: str
    version: str | None = None
    domain: str | None = None
    description: str = ""
    tags: dict[str, str] = Field(default={})
    capabilities: list[AgentCapability] = Field(min_length=1)
    endpoint: Endpoint
    auth: Auth = NoAuth()

    @field_validator("name", "domain")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        if name is not None and not ids.DOMAIN.fullmatch(name):
            raise ValueError("use 1 to 64 letters, digits, dots, dashes or underscores")
        return name

    @field_validator("version")
    @classmethod
    def _complete_version(cls, version: str | None) -> str | None:
        return None if version is None else ids.full_version(version)

    @model_validator(mode="after")
    def _check_capabilities(self) -> Self:
        seen = set()
        for capability, tool in zip(self.capabilities, self.tools(), strict=True):
            try:
                if (key := (capability.id, tool.get("version"))) in seen:
                    raise ValueError("it is listed twice; rename one")
                if capability.auth not in ("none", self.auth.type):
                    raise ValueError("auth belongs at the top of the file")
                if "tools" in capability.input.get("properties", ()):
                    raise ValueError("no input can be named `tools`, which the payload uses; rename it")
                check_tool(tool)
            except (ValueError, TypeError) as error:
                raise ValueError(f"capability {capability.id!r}: {error}") from None
            seen.add(key)
        return self

    def tools(self) -> list[Tool]:
        return [self._tool(capability) for capability in self.capabilities]

    def _tool(self, capability: AgentCapability) -> Tool:
        tool = capability.model_dump(
            mode="json", exclude_defaults=True, exclude={"id", "input", "output", "stream"}
        ) | {
            "name": capability.id,
            "description": capability.description or self.description,
            "version": capability.version or self.version,
            "input_schema": capability.input,
            "output_schema": _list_of(capability.output) if capability.stream else capability.output,
            "tags": self.tags | capability.tags,
            "auth": self.auth.type,
            "timeout_hint_ms": capability.timeout_hint_ms or self.endpoint.timeout_ms,
        }
        if capability.guards:
            # Each guard's `kind` is a default, yet it is what tells them apart.
            tool["guards"] = [guard.model_dump(mode="json") for guard in capability.guards]
        return {field: value for field, value in tool.items() if value is not None}


def _list_of(chunk: JsonSchema | None) -> JsonSchema | None:
    # References are resolved from the root, so definitions must be found there too.
    return chunk and {key: chunk[key] for key in ("$defs", "definitions") if key in chunk} | {
        "type": "array",
        "items": chunk,
    }


def read_agent_file(data: bytes) -> AgentFile:
    """Raises DocumentError. The file is one service, so a mistake anywhere refuses all of it."""
    document = load_document(data)
    if not isinstance(document, dict):
        raise DocumentError("an agent file is a mapping with name, capabilities and endpoint")
    try:
        return AgentFile.model_validate(document)
    except ValidationError as error:
        raise DocumentError(explain(error)) from None
