"""`reach gateway` and `reach mcp`."""

from typing import Annotated

import typer

from reach_cli.connect import ActAs, caller, run


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Run")(gateway)
    app.command(rich_help_panel="Call")(mcp)
