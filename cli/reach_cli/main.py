"""The `reach` command: gathers the commands, and turns expected failures into one line."""

import importlib
import io
import pkgutil
import sys
from typing import Annotated

import typer

from reach_cli import commands, stack
from reach_cli.errors import explain
from reach_cli.output import note


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"reach {version('agent-reach')}")
        raise typer.Exit


def build_app() -> typer.Typer:
    # Typer's own tracebacks can print local variables, which hold credentials and callers' values.
    app = typer.Typer(name="reach", no_args_is_help=True, pretty_exceptions_enable=False)

    @app.callback()
    def reach(
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
        ] = False,
    ) -> None:
        """Find, check and call tools and other agents through the Agent-Reach broker."""

    for command in (stack.up, stack.down, stack.status):
        app.command(rich_help_panel="Run")(command)
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").add_to(app)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that cannot show a character gets its escape.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()()
    except Exception as error:
        message = explain(error)
        if message is None:
            raise
        note(message)
        sys.exit(1)
