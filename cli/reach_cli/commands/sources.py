"""Bringing in what people already have: catalogs, HTTP agents, OpenAPI documents and MCP servers."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach_cli.connect import ActAs, caller, run
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, note, print_json, say

if TYPE_CHECKING:
    from agent_reach import ReachAgent
    from reach_broker.sources.imports import OnProgress
    from reach_broker.sources.model import Imported

GLOBS = "by name, tag:TAG or 'METHOD /path'. Takes globs, and may be repeated."
Domain = Annotated[str, typer.Option(help="The domain that the tools join.")]
Name = Annotated[str | None, typer.Option(help="Tells this source from others in its domain.")]
AuthOption = Annotated[
    str | None,
    typer.Option(
        "--auth", help="As in agent.yaml, such as '{type: bearer, token: env:NAME}', or bearer:NAME."
    ),
]
Include = Annotated[list[str] | None, typer.Option(help=f"Take only these tools, {GLOBS}")]
Exclude = Annotated[list[str] | None, typer.Option(help=f"Leave out these tools, {GLOBS}")]
OptionsFile = Annotated[
    Path | None, typer.Option("--options", help="A YAML or JSON file of options, such as `overrides`.")
]
Timeout = Annotated[str | None, typer.Option(help="The longest that a healthy call takes, such as 90s.")]
TrustHints = Annotated[
    bool | None,
    typer.Option(
        "--trust-hints/--no-trust-hints", help="Believe the server when it calls a tool idempotent."
    ),
]
Reset = Annotated[bool, typer.Option("--reset", help="Forget the options of the last import.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")]


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Registry")(register)
    imports = typer.Typer(no_args_is_help=True, help="Serve an OpenAPI service or an MCP server as tools.")
    imports.command("openapi")(import_openapi)
    imports.command("mcp")(import_mcp)
    app.add_typer(imports, name="import", rich_help_panel="Registry")


def register(
    file: Path,
    domain: Annotated[
        str | None, typer.Option(help="The tools' domain. An agent.yaml's is its name.")
    ] = None,
    dry_run: DryRun = False,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Register an agent.yaml, or a catalog of tools: JSON Lines or an MCP tools/list result."""
    from reach_broker.sources.imports import register_document

    data = _read(file)
    _import(
        str(file),
        lambda agent, progress: register_document(agent, data, domain, dry_run=dry_run, on_progress=progress),
        act_as,
        as_json,
        dry_run,
    )


def import_openapi(
    source: Annotated[str, typer.Argument(metavar="FILE|URL")],
    domain: Domain,
    base_url: Annotated[str | None, typer.Option(help="Call this, not the document's servers.")] = None,
    auth: AuthOption = None,
    include: Include = None,
    exclude: Exclude = None,
    timeout: Timeout = None,
    options_file: OptionsFile = None,
    name: Name = None,
    reset: Reset = False,
    dry_run: DryRun = False,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Import an OpenAPI 3.0, 3.1 or Swagger 2.0 document. Options are kept for the next import."""
    from reach_broker.sources import imports

    options = given_options(
        options_file, auth, base_url=base_url, include=include, exclude=exclude, timeout=timeout
    )
    url = source if source.startswith(("http://", "https://")) else ""

    async def load(agent: "ReachAgent", progress: "OnProgress") -> "Imported":
        data = await imports.fetch_document(url) if url else _read(Path(source))
        return await imports.import_openapi(
            agent,
            data,
            domain,
            options,
            name=name,
            document_url=url,
            reset=reset,
            dry_run=dry_run,
            on_progress=progress,
        )

    _import(source, load, act_as, as_json, dry_run)


def import_mcp(
    url: str,
    domain: Domain,
    auth: AuthOption = None,
    include: Include = None,
    exclude: Exclude = None,
    trust_hints: TrustHints = None,
    timeout: Timeout = None,
    options_file: OptionsFile = None,
    name: Name = None,
    reset: Reset = False,
    dry_run: DryRun = False,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Import the MCP server at a URL, and follow its tool list. For stdio, see `reach bridge mcp`."""
    from reach_broker.sources import imports

    options = given_options(
        options_file, auth, include=include, exclude=exclude, trust_hints=trust_hints, timeout=timeout
    )
    _import(
        url,
        lambda agent, progress: imports.import_mcp(
            agent, url, domain, options, name=name, reset=reset, dry_run=dry_run, on_progress=progress
        ),
        act_as,
        as_json,
        dry_run,
    )


def _read(file: Path) -> bytes:
    from reach_broker.importers.documents import MAX_BYTES

    with file.open("rb") as opened:
        return opened.read(MAX_BYTES + 1)


def given_options(file: Path | None, auth: str | None, **flags: Any) -> dict[str, Any]:
    """Flags win over the file."""
    from reach_broker.importers.documents import DocumentError, load_document

    try:
        options = load_document(_read(file)) if file else {}
    except DocumentError as error:
        raise CommandError(f"{file}: {error}") from None
    if not isinstance(options, dict):
        raise CommandError(f"{file}: options are a mapping, with keys such as auth, exclude and overrides")
    if auth is not None:
        options["auth"] = _auth(auth)
    return options | {flag: value for flag, value in flags.items() if value is not None}


def _auth(written: str) -> Any:
    from reach_broker.importers.documents import DocumentError, load_document

    kind, _, secret = written.partition(":")
    if field := {"bearer": "token", "api_key": "key"}.get(kind):
        return {"type": kind, field: f"env:{secret.removeprefix('env:')}"}
    try:
        # Under a key, since text that starts with a brace would be read as JSON.
        return load_document(f"auth: {written}".encode())["auth"]
    except DocumentError:
        raise CommandError("--auth looks like bearer:NAME or '{type: bearer, token: env:NAME}'.") from None


def _import(
    what: str,
    load: Callable[["ReachAgent", "OnProgress"], Awaitable["Imported"]],
    act_as: str | None,
    as_json: bool,
    dry_run: bool,
) -> None:
    from rich.console import Console
    from rich.progress import Progress

    from reach_broker.importers.documents import DocumentError

    async def with_progress() -> "Imported":
        console = Console(stderr=True)
        async with caller(act_as) as agent:
            with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
                task = bar.add_task("Registering", total=None)
                return await load(agent, lambda done, total: bar.update(task, completed=done, total=total))

    try:
        outcome = run(with_progress())
    except DocumentError as error:
        raise CommandError(f"{what}: {error}") from None
    if as_json:
        print_json(outcome)
    else:
        describe(outcome, "Would register" if dry_run else "Registered")
        if outcome.registered and not dry_run:
            _say_next_steps(outcome)
    if outcome.skipped and not outcome.registered:
        raise typer.Exit(1)


def describe(outcome: "Imported", verb: str) -> None:
    for skipped in outcome.skipped:
        note(f"Skipped {skipped.name}: {skipped.reason}")
    for warning in outcome.warnings:
        note(f"Warning: {warning}")
    counts = [
        f"{len(found):,} {field}"
        for field in ("new", "changed", "disabled", "deprecated", "retired", "skipped")
        if (found := getattr(outcome, field))
    ]
    count = len(outcome.registered)
    say(f"{verb} {count:,} tool{'' if count == 1 else 's'}" + (f" ({', '.join(counts)})." if counts else "."))
    for each in outcome.disabled:
        say(f"Disabled until an operator runs `reach capabilities enable {each}`.")


def _say_next_steps(outcome: "Imported") -> None:
    domain = outcome.registered[0].partition("/")[0]
    say(f"To let an agent call them: reach agent grant NAME --allow '{domain}/*'")
    if outcome.source:
        say(f"To let the service hand off or call back: reach agent grant {outcome.source} --allow GLOB")
