"""The sources that bridges serve, their secrets, and a bridge for the MCP servers of a file."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reach_cli.commands.sources import (
    Exclude,
    Include,
    OptionsFile,
    Reset,
    Timeout,
    TrustHints,
    describe,
    given_options,
)
from reach_cli.connect import ActAs, control_as, operator, run
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, as_json_text, note, print_json, print_table, say

if TYPE_CHECKING:
    from reach_broker.sources.model import Imported


def add_to(app: typer.Typer) -> None:
    bridge = typer.Typer(no_args_is_help=True, help="Bridged services, and stdio MCP servers.")
    bridge.command("mcp")(serve_mcp)
    bridge.command("list")(list_sources)
    bridge.command()(remove)
    bridge.command()(secret)
    app.add_typer(bridge, name="bridge", rich_help_panel="Registry")


def serve_mcp(
    config: Path,
    domain: Annotated[
        str | None, typer.Option(help="One domain for all. By default each server's name.")
    ] = None,
    include: Include = None,
    exclude: Exclude = None,
    trust_hints: TrustHints = None,
    timeout: Timeout = None,
    options_file: OptionsFile = None,
    reset: Reset = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each server.")] = False,
) -> None:
    """Run the servers of an `mcpServers` file, and serve their tools until stopped."""
    import asyncio
    import signal

    from reach_broker.importers.documents import DocumentError
    from reach_broker.importers.mcp_config import read_mcp_config
    from reach_broker.sources.imports import as_skipped
    from reach_broker.sources.model import Imported
    from reach_workers.bridge.mcp.local import LocalServer, serving

    options = given_options(
        options_file, None, include=include, exclude=exclude, trust_hints=trust_hints, timeout=timeout
    )
    try:
        found = read_mcp_config(config.read_bytes(), os.environ)
    except DocumentError as error:
        raise CommandError(f"{config}: {error}") from None

    def report(name: str, outcome: "Imported") -> None:
        if as_json:
            say(as_json_text({"server": name, **outcome.model_dump()}))
        else:
            describe(outcome, f"{name}: serving")

    async def serve() -> None:
        main = asyncio.current_task()
        assert main
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, main.cancel)
        async with operator() as agent:
            servers = [
                LocalServer(agent, *each, domain, options, report, reset=reset)
                for each in found.servers.items()
            ]
            async with serving(servers) as started:
                if not started:
                    raise CommandError(f"{config}: no server could be started.")
                note(f"Serving {started} of {len(servers) + len(found.skipped)} servers. Ctrl-C stops them.")
                await asyncio.Future()

    for skipped in as_skipped(found.skipped):
        report(skipped.name, Imported(skipped=[skipped]))
    try:
        run(serve())
    except asyncio.CancelledError:
        note("Stopped.")


def list_sources(act_as: ActAs = None, as_json: AsJson = False) -> None:
    """List the HTTP agents, OpenAPI services and MCP servers that have been brought in."""
    sources = control_as(act_as, "source.list")
    if as_json:
        return print_json(sources)
    columns = ["source", "kind", "url", "tools", "registrant", "state", "reason"]
    rows = ([each[column] for column in columns] for each in sources)
    return print_table(columns, rows, empty="No sources. See `reach register` and `reach import`.")


def remove(source: str, act_as: ActAs = None, as_json: AsJson = False) -> None:
    """Stop serving a source, retire its tools, and remove its identity."""
    outcome = control_as(act_as, "source.remove", name=source)
    if as_json:
        print_json(outcome)
    else:
        say(f"Removed {source}. Tools retired: {len(outcome['retired']):,}.")


def secret(name: str, delete: Annotated[bool, typer.Option("--delete", help="Delete it.")] = False) -> None:
    """Give this machine's bridge workers a secret, from a prompt or standard input. They need no restart."""
    from agent_reach.home import reach_home, write_private
    from reach_broker.importers.auth import check_secret_name
    from reach_workers.bridge.secrets import BridgeSettings

    try:
        path = BridgeSettings().secrets_folder(reach_home()) / check_secret_name(name)
    except ValueError as error:
        raise CommandError(f"Bad name: {error}.") from None
    if delete:
        path.unlink()
        return say(f"Deleted {path}.")
    value = (typer.prompt(name, hide_input=True) if sys.stdin.isatty() else sys.stdin.read()).strip()
    if not value or not value.isprintable():
        raise CommandError("A secret is one line of text.")
    write_private(path, value)
    return say(f"Saved in {path}. Refer to it as env:{name}.")
