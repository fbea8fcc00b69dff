"""The `mcpServers` files of desktop and editor clients. Only the operator's own command line reads one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from reach_broker.importers.auth import HttpUrl, check_secret_name
from reach_broker.importers.documents import DocumentError, Json, load_document
from reach_broker.importers.tools import Skipped, explain

SECRET_CHARS = 8
"""A shorter value is more likely a setting, such as `1` or `debug`."""
_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]*?)(?::-([^}]*))?\}")


class McpServer(BaseModel):
    """Keys that only some client understands are ignored."""

    model_config = ConfigDict(hide_input_in_errors=True, coerce_numbers_to_str=True)

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: HttpUrl | None = Field(default=None, validation_alias=AliasChoices("url", "serverUrl", "httpUrl"))
    headers: dict[str, str] = {}
    substituted: set[str] = Field(default=set(), repr=False)
    """What each `${NAME}` stood for."""

    @property
    def secrets(self) -> set[str]:
        """What the server must not be heard to repeat."""
        written = [*self.env.values(), *(value.rpartition(" ")[2] for value in self.headers.values())]
        return {value for value in written if len(value) >= SECRET_CHARS} | self.substituted - {""}


@dataclass
class McpConfig:
    servers: dict[str, McpServer] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)


def read_mcp_config(data: bytes, variables: Mapping[str, str]) -> McpConfig:
    """`${NAME}` and `${NAME:-default}` are filled from `variables`. A bad server is skipped alone."""
    document = load_document(data)
    servers = isinstance(document, dict) and (document.get("mcpServers") or document.get("servers"))
    if not isinstance(servers, dict):
        raise DocumentError('it names no servers; write {"mcpServers": {"NAME": {"command": "..."}}}')
    config = McpConfig()
    for name, entry in servers.items():
        try:
            config.servers[name] = _server(entry, variables)
        except ValueError as error:
            reason = explain(error) if isinstance(error, ValidationError) else str(error)
            config.skipped.append(Skipped(reason, name))
    return config


def _server(entry: Json, variables: Mapping[str, str]) -> McpServer:
    if not isinstance(entry, dict):
        raise ValueError("a server is an object with a command or a url")
    if entry.get("disabled") is True or entry.get("enabled") is False:
        raise ValueError("it is disabled in the file")
    known = {*McpServer.model_fields, "serverUrl", "httpUrl"} - {"substituted"}
    given = {key: value for key, value in entry.items() if key in known and value is not None}
    used: set[str] = set()
    server = McpServer.model_validate(_filled(given, variables, used) | {"substituted": used})
    if bool(server.command) == bool(server.url):
        raise ValueError("give it either a command or a url")
    return server


def _filled(value: Json, variables: Mapping[str, str], used: set[str]) -> Json:
    def fill(reference: re.Match[str]) -> str:
        if reference[1].startswith("input:"):
            raise ValueError(f"{reference[0][:80]} is asked for by an editor; write ${{NAME}}, and set NAME")
        found = variables.get(check_secret_name(reference[1]), reference[2])
        if found is None:
            raise ValueError(f"it needs the variable {reference[1][:80]}, which is not set")
        used.add(found)
        return found

    match value:
        case dict():
            return {key: _filled(item, variables, used) for key, item in value.items()}
        case list():
            return [_filled(item, variables, used) for item in value]
        case bool():
            return str(value).lower()
        case str():
            return _VARIABLE.sub(fill, value)
    return value
