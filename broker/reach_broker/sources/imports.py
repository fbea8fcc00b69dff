"""Registering what people bring. The command line, the gateway and `reach apply` all come through here.

Every function is safe to repeat, and raises DocumentError or ReachError. Once it returns, Discover finds the
tools and, unless a warning says otherwise, a bridge serves them. With `dry_run` nothing is stored.
"""

import asyncio
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError
from yarl import URL

from agent_reach import ReachAgent
from agent_reach.registration import REGISTER_WAIT_MS, batches, until_discoverable
from reach_broker.importers import tools as importer
from reach_broker.importers.agent_file import AgentBinding, milliseconds, read_agent_file
from reach_broker.importers.auth import ApiKeyAuth
from reach_broker.importers.catalog import Catalog, read_catalog
from reach_broker.importers.documents import MAX_BYTES, DocumentError, Json, decode, load_json
from reach_broker.importers.mcp_tools import read_mcp_tools
from reach_broker.importers.openapi import Api, read_openapi
from reach_broker.sources import selection
from reach_broker.sources.model import MOST_TOOLS, Imported, ImportOptions, Source, SourceRef, StoredSource
from reach_contracts.control import Skipped
from reach_contracts.status import Status

OnProgress = Callable[[int, int], object]
"""Called with how many tools are done, and how many there are."""
Options = Mapping[str, Any]
"""Fields of `ImportOptions`. Each replaces what the last import had; `overrides` does so glob by glob."""
Checked = TypeVar("Checked", bound=BaseModel)
MCP_TIMEOUT_HINT_MS = 15_000
_YAML_KEY = re.compile(r"^[\"']?(name|capabilities|endpoint|openapi|swagger)[\"']?[ \t]*:", re.MULTILINE)


async def register_document(
    agent: ReachAgent,
    data: bytes,
    domain: str | None = None,
    *,
    dry_run: bool = False,
    on_progress: OnProgress | None = None,
) -> Imported:
    """An agent.yaml, a catalog, or one catalog entry."""
    fields = await asyncio.to_thread(_top_level, data)
    if "openapi" in fields or "swagger" in fields:
        raise DocumentError("this is an OpenAPI document; use `reach import openapi`")
    if "mcpServers" in fields:
        raise DocumentError("this file names MCP servers; use `reach bridge mcp`")
    if "capabilities" in fields:
        source, catalog = await asyncio.to_thread(_read_agent, data, domain)
        return await put_source(agent, source, catalog, dry_run=dry_run, on_progress=on_progress)
    catalog = await asyncio.to_thread(read_catalog, data)
    domain = domain or fields.get("domain")
    if not domain:
        raise DocumentError("a catalog needs a domain for its tools; give one with --domain")
    _checked(SourceRef, domain=domain)
    outcome, done = Imported(skipped=as_skipped(catalog.skipped)), 0
    for batch in batches([tool | {"domain": domain} for tool in catalog.tools]):
        outcome.extend(await _send(agent, "register.preview" if dry_run else "register", capabilities=batch))
        done += len(batch)
        if on_progress:
            on_progress(done, len(catalog.tools))
    return outcome


def _top_level(data: bytes) -> dict[str, Any]:
    """Enough of a file to tell its kind. Any YAML that is not OpenAPI is read as an agent file."""
    text = decode(data)
    if not text.lstrip().startswith(("{", "[")):
        keys = _YAML_KEY.findall(text)
        return dict.fromkeys([*keys, "capabilities"] if keys else [])
    try:
        document = load_json(text)
    except DocumentError:
        return {}
    return document if isinstance(document, dict) else {}


def _read_agent(data: bytes, domain: str | None) -> tuple[Source, Catalog]:
    file = read_agent_file(data)
    source = _checked(
        Source,
        kind="agent",
        domain=domain or file.domain or file.name,
        name=file.name,
        url=file.endpoint.url,
        health_url=file.endpoint.health_url,
        health_interval_ms=milliseconds(file.endpoint.health_interval),
        options={"auth": file.auth.model_dump(), "timeout": f"{file.endpoint.timeout_ms}ms"},
    )
    tools = file.tools()
    for tool, capability in zip(tools, file.capabilities, strict=True):
        tool["binding"] = AgentBinding(tool=capability.id, stream=capability.stream).model_dump()
        if source.domain != file.name:
            # The gateway's `invoke` finds an agent by its domain, or else by this tag.
            tool["tags"]["agent"] = file.name
    return source, Catalog(tools)


async def fetch_document(url: str) -> bytes:
    """For the command line only: it goes wherever its user says."""
    data = bytearray()
    try:
        async with (
            httpx.AsyncClient(follow_redirects=True, timeout=30) as http,
            http.stream("GET", url) as reply,
        ):
            if not reply.is_success:
                raise DocumentError(
                    f"the server answered {reply.status_code}; save the file, and import that"
                )
            async for chunk in reply.aiter_bytes():
                data += chunk
                if len(data) > MAX_BYTES:
                    break  # Reading it will name the limit.
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DocumentError(f"it could not be fetched: {error or type(error).__name__}") from None
    return bytes(data)


async def import_openapi(
    agent: ReachAgent,
    data: bytes,
    domain: str,
    options: Options | None = None,
    *,
    name: str | None = None,
    document_url: str = "",
    reset: bool = False,
    dry_run: bool = False,
    on_progress: OnProgress | None = None,
) -> Imported:
    """`document_url` is where the document came from. `reset` forgets the last import's options."""
    given = options or {}
    last, merged = await recall(agent, domain, name, given, reset=reset)
    api = await asyncio.to_thread(_read_api, data, document_url, merged)
    if not (url := api.base_url):
        raise DocumentError("the document names no absolute server; give one with --base-url")
    catalog, warnings = choose(Catalog(api.tools, api.skipped), merged, given)
    servers = sorted({tool["binding"]["server"] for tool in catalog.tools} - {None})
    source = _checked(
        Source, kind="openapi", domain=domain, name=name, url=url, other_servers=servers, options=merged
    )
    _guard_secret(last, source, given)
    outcome = await put_source(agent, source, catalog, dry_run=dry_run, on_progress=on_progress)
    outcome.warnings += warnings + api.warnings
    return outcome


def _read_api(data: bytes, url: str, options: ImportOptions) -> Api:
    auth, omitted = options.auth, options.omit_parameters
    read = partial(
        read_openapi,
        data,
        url=url,
        base_url=options.base_url,
        api_key=(auth.location, auth.name) if isinstance(auth, ApiKeyAuth) else None,
        prefer_media_types=options.prefer_media_types,
    )
    api = read(omit_parameters=omitted)
    asking = sum("token" in tool["input_schema"].get("properties", ()) for tool in api.tools)
    # Some APIs, such as Slack's, declare their credential as a parameter of nearly every operation.
    if auth.secret_names and asking > max(len(api.tools) / 2, 5):
        api = read(omit_parameters=[*omitted, "token"])
        api.warnings.append("The parameter `token` is left out of every operation, since auth supplies it.")
    return api


async def import_mcp(
    agent: ReachAgent,
    url: str,
    domain: str,
    options: Options | None = None,
    *,
    name: str | None = None,
    reset: bool = False,
    dry_run: bool = False,
    on_progress: OnProgress | None = None,
) -> Imported:
    """A bridge worker asks the server for its tools, since only a bridge holds the secrets."""
    given = options or {}
    last, merged = await recall(agent, domain, name, given, reset=reset)
    if not url.startswith(("http://", "https://")):
        raise DocumentError("this is not an http(s) URL; `reach bridge mcp CONFIG` runs stdio servers")
    source = _checked(Source, kind="mcp", domain=domain, name=name, url=url, options=merged)
    _guard_secret(last, source, given)
    listing = (await agent.ask("source.tools", {"source": source}, REGISTER_WAIT_MS)).unwrap()
    outcome = await put_mcp_tools(agent, source, listing["tools"], given, dry_run, on_progress)
    outcome.warnings += listing["warnings"]
    return outcome


async def put_mcp_tools(
    agent: ReachAgent,
    source: Source,
    entries: list[Json],
    given: Options,
    dry_run: bool = False,
    on_progress: OnProgress | None = None,
) -> Imported:
    listed = await asyncio.to_thread(read_mcp_tools, entries, trust_hints=source.options.trust_hints)
    listed.tools = [tool | {"timeout_hint_ms": MCP_TIMEOUT_HINT_MS} for tool in listed.tools]
    catalog, warnings = choose(listed, source.options, given)
    outcome = await put_source(agent, source, catalog, dry_run=dry_run, on_progress=on_progress)
    outcome.warnings += warnings
    return outcome


async def recall(
    agent: ReachAgent, domain: str, name: str | None, given: Options, *, reset: bool = False
) -> tuple[Source | None, ImportOptions]:
    """The source as it was last imported, and its options with those given now laid over them."""
    found = await agent.control("source.get", **_checked(SourceRef, domain=domain, name=name).model_dump())
    last = StoredSource.model_validate(found).source if found and not reset else None
    kept = last.options.model_dump() if last else {}
    overrides = given.get("overrides") or {}
    if isinstance(overrides, dict):
        overrides = {glob: each for glob, each in (kept.get("overrides", {}) | overrides).items() if each}
    return last, _checked(ImportOptions, **{**kept, **given, "overrides": overrides})


def choose(catalog: Catalog, options: ImportOptions, given: Options) -> tuple[Catalog, list[str]]:
    """The tools that the options select, and warnings. A glob given now must match some tool."""
    unmatched = selection.unmatched(catalog.tools, options)
    for field in ("include", "exclude", "overrides"):
        if wrong := [glob for glob in given.get(field) or () if glob in unmatched]:
            raise DocumentError(f"{field}: no tool matches {wrong[0]!r}; check its spelling")
    warnings = [f"No tool matches {glob!r} any more." for glob in unmatched]
    return Catalog(selection.select(catalog.tools, options), catalog.skipped), warnings


def _guard_secret(last: Source | None, source: Source, given: Options) -> None:
    """A secret that is only remembered never goes to a server that is new."""
    if last and "auth" not in given and source.options.auth.type != "none":
        known = {URL(url).origin() for url in last.urls}
        if moved := [origin for url in source.urls if (origin := URL(url).origin()) not in known]:
            raise DocumentError(f"the source's credentials would now go to {moved[0]}; give its auth again")


async def put_source(
    agent: ReachAgent,
    source: Source,
    catalog: Catalog,
    *,
    dry_run: bool = False,
    on_progress: OnProgress | None = None,
) -> Imported:
    """Make these tools, each with its `binding`, all that the source offers."""
    if len(catalog.tools) > MOST_TOOLS:
        raise DocumentError(f"a source has at most {MOST_TOOLS:,} tools; choose some with --include")
    outcome, done = Imported(skipped=as_skipped(catalog.skipped)), 0
    names = [tool["name"] for tool in catalog.tools]
    for batch in list(batches(catalog.tools)) or [[]]:
        done += len(batch)
        part = await _send(
            agent,
            "source.put",
            source=source,
            tools=batch,
            names=names,
            earlier=outcome.registered + outcome.kept,
            is_last=done == len(names),
            dry_run=dry_run,
        )
        outcome.extend(part)
        if on_progress:
            on_progress(done, len(names))
    return outcome


async def _send(agent: ReachAgent, method: str, **params: Any) -> Imported:
    outcome = Imported.model_validate((await agent.ask(method, params, REGISTER_WAIT_MS)).unwrap())
    is_stored = method != "register.preview" and not params.get("dry_run")
    if is_stored and not await until_discoverable(agent.connection, REGISTER_WAIT_MS):
        outcome.warnings.append("Discover has not indexed the tools yet. Check `reach status`.")
    return outcome


def as_skipped(found: list[importer.Skipped]) -> list[Skipped]:
    return [
        Skipped(name=each.name or f"line {each.line}", status=Status.BAD_REQUEST, reason=each.reason)
        for each in found
    ]


def _checked(model: type[Checked], /, **fields: Any) -> Checked:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise DocumentError(importer.explain(error)) from None
