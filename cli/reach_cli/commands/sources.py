"""Bringing in what people already have."""

from pathlib import Path
from typing import Annotated

import typer

from reach_cli.connect import ActAs, caller, run
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, note, print_json, say


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Registry")(register)


def register(
    file: Path,
    domain: Annotated[str | None, typer.Option(help="The domain that the tools join.")] = None,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Register a catalog of tools: JSON Lines, or an MCP tools/list result."""
    from rich.console import Console
    from rich.progress import Progress

    from reach_broker.importers.documents import DocumentError
    from reach_broker.sources.imports import register_document
    from reach_contracts.control import Registered

    async def load() -> Registered:
        async with caller(act_as) as agent:
            with Progress(console=Console(stderr=True), transient=True) as bar:
                task = bar.add_task("Registering", total=None)
                return await register_document(
                    agent,
                    file.read_bytes(),
                    domain,
                    on_progress=lambda done, total: bar.update(task, completed=done, total=total),
                )

    try:
        outcome = run(load())
    except DocumentError as error:
        raise CommandError(f"{file}: {error}") from None
    if as_json:
        print_json(outcome)
    else:
        for skipped in outcome.skipped:
            note(f"Skipped {skipped.name}: {skipped.reason}")
        say(f"Registered {len(outcome.registered):,}, skipped {len(outcome.skipped):,}.")
    if outcome.skipped and not outcome.registered:
        raise typer.Exit(1)
