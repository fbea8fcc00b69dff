"""`reach apply`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reach_cli.connect import operator, run
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, note, print_json, say

if TYPE_CHECKING:
    from reach_broker.applying import Step
    from reach_contracts.operations import Credentials

DETAILS_SHOWN = 20


def apply(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="YAML or JSON.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Remove identities that the file lacks.")] = False,
    credentials_to: Annotated[
        Path | None, typer.Option(file_okay=False, help="A folder for new identities' credentials.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Set identities, grants and imported sources from a file."""
    from agent_reach.home import write_private
    from reach_broker.applying import Applying
    from reach_broker.importers.documents import MAX_BYTES, DocumentError
    from reach_broker.manifest import read_manifest

    steps: list[Step] = []

    def keep(issued: "Credentials") -> None:
        # They are never printed, since this command's output tends to end up in a CI log.
        if credentials_to:
            write_private(credentials_to / f"{issued.name}.json", issued.model_dump_json(indent=2))
        else:
            note(f"For the credentials of {issued.name}, run: reach agent rotate {issued.name}")

    def report(step: "Step") -> None:
        steps.append(step)
        if not as_json:
            _print(step)

    async def main() -> None:
        with file.open("rb") as opened:
            manifest = read_manifest(opened.read(MAX_BYTES + 1))
        async with operator() as agent:
            applying = Applying(agent, manifest, file.absolute().parent, prune=prune)
            if dry_run:
                for step in await applying.plan():
                    report(step)
            else:
                async for step in applying.run(keep):
                    report(step)

    try:
        run(main())
    except DocumentError as error:
        raise CommandError(f"{file}: {error}") from None
    changes = sum(step.action != "keep" for step in steps)
    if as_json:
        print_json({"dry_run": dry_run, "changes": changes, "steps": steps})
    else:
        say(f"{'Would change' if dry_run else 'Changed'} {changes:,} of {len(steps):,}.")
    if skipped := sum(len(step.skipped) for step in steps):
        raise CommandError(f"Tools that cannot be registered: {skipped:,}. Mend them, or exclude them.")


def _print(step: "Step") -> None:
    say(f"{step.action} {step.kind} {step.name}")
    for detail in step.details[:DETAILS_SHOWN]:
        say(f"    {detail}")
    if len(step.details) > DETAILS_SHOWN:
        say(f"    and {len(step.details) - DETAILS_SHOWN:,} more, which --json lists")
    for skipped in step.skipped:
        say(f"    skipped {skipped}")


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Operate")(apply)
