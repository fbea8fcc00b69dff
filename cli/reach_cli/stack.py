"""`reach up`, `reach down` and `reach status`."""

import os
import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from reach_cli.errors import CommandError

if TYPE_CHECKING:
    from reach_infra.stack import Stack, StackStatus

LABELS = {"amqp": "RabbitMQ", "management": "RabbitMQ UI", "mongodb": "MongoDB", "qdrant": "Qdrant"}


def up(
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Keep running in the background.")] = False,
) -> None:
    """Start the local stack: RabbitMQ, MongoDB and the pools."""
    stack = local_stack()
    running = stack.status().running
    if not running:
        typer.echo(f"Starting Agent-Reach in {stack.home}", err=True)
    if detach or running:
        started = stack.up()
        _announce(stack, "Agent-Reach is up." if started else "Agent-Reach is already up.")
        typer.echo("Stop it with `reach down`.")
    else:
        _run_in_foreground(stack)


def down() -> None:
    """Stop the local stack. Its data is kept."""
    stack = local_stack()
    before = stack.status()
    stack.down()
    typer.echo("Agent-Reach is stopped." if before.processes else "Agent-Reach was not running.")


def status(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Show the local stack's processes and addresses. Exits with 1 if it is not running."""
    stack = local_stack()
    current = stack.status()
    if as_json:
        typer.echo(current.model_dump_json(indent=2))
    elif current.running:
        _print_processes(current)
        _print_addresses(current)
    elif current.processes:
        _print_processes(current)
        typer.echo("The supervisor was killed and left these running. Run `reach up` or `reach down`.")
    else:
        typer.echo(f"Agent-Reach is not running in {current.home}. Start it with `reach up`.")
    if not current.running:
        raise typer.Exit(1)


def local_stack() -> "Stack":
    if sys.platform == "win32":
        raise CommandError("The local stack runs on Linux and macOS. On Windows, run it inside WSL 2.")
    from agent_reach.home import reach_home
    from reach_infra.stack import Stack

    return Stack(reach_home())


def _run_in_foreground(stack: "Stack") -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with stack, suppress(KeyboardInterrupt):
        _announce(stack, "Agent-Reach is up.")
        typer.echo("Press Ctrl-C to stop it.")
        supervisor = stack.status().supervisor_pid
        while supervisor and stack.status().supervisor_pid == supervisor:
            time.sleep(1)
    typer.echo("Agent-Reach is stopped.")


def _announce(stack: "Stack", headline: str) -> None:
    from urllib.parse import unquote, urlsplit

    from reach_broker.settings import ENV_FILE

    typer.echo(headline)
    _print_addresses(stack.status())
    user = unquote(urlsplit(stack.settings().amqp_url).username or "")
    # This output often lands in CI logs, so it says where the password is rather than what it is.
    typer.echo(
        f"Log in to the RabbitMQ UI as {user}, with the password in REACH_AMQP_URL in {stack.home / ENV_FILE}"
    )
    if link := login_link(stack):
        typer.echo(
            f"Dashboard (this link logs you in for a short while; `reach dashboard` makes another):\n  {link}"
        )


def login_link(stack: "Stack") -> str | None:
    """None if the stack runs no gateway."""
    from reach_broker.insight.login import Logins

    address = stack.status().addresses.get("operator")
    return address and Logins(stack.settings()).link(os.environ.get("REACH_DASHBOARD_URL") or address)


def _print_addresses(current: "StackStatus") -> None:
    for name, address in current.addresses.items():
        typer.echo(f"  {LABELS.get(name, name.capitalize()):<12} {address}")
    typer.echo(f"  {'Logs':<12} {current.home / 'logs'}")


def _print_processes(current: "StackStatus") -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table("process", "state", "pid", "restarts", box=None, padding=(0, 0, 0, 2))
    for process in current.processes:
        state = "[green]ready" if process.ready else "[yellow]held" if process.held else "[red]starting"
        table.add_row(process.name, state, str(process.pid or "-"), str(process.restarts))
    Console().print(table, end="\n\n")
