"""`reach erase`."""

from typing import Annotated, Any

import typer

from reach_cli.connect import operator, run
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, note, print_json, print_table


def erase(
    subject: Annotated[str, typer.Option(help="A request's `subject`, or the `sub` of its user's token.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove one person's data from every store, and pseudonymise the audit."""
    if not yes:
        typer.confirm("Cancel this person's tasks and erase their data for good?", abort=True, err=True)
    report = run(_erase(subject))
    if as_json:
        print_json(report)
    elif any(report["erased"].values()):
        print_table(["store", "erased"], report["erased"].items())
        note(f"The audit now calls this person {report['pseudonym']}. Earlier backups still hold their data.")
    elif not report["still_running"]:
        note("Nothing is stored under that subject. It must match exactly, in case too.")
    if running := report["still_running"]:
        raise CommandError(f"Asked to stop, but still running: {', '.join(running)}. Run this again later.")


async def _erase(subject: str) -> Any:
    async with operator() as agent:
        return (await agent.ask("subject.erase", {"subject": subject}, timeout_ms=None)).unwrap()


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Operate")(erase)
