"""`reach doctor`: what is wrong, and the fix."""

import typer

from reach_cli.connect import run
from reach_cli.output import AsJson, cell, console, print_json
from reach_cli.readings import findings_text


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Observe")(doctor)


def doctor(as_json: AsJson = False) -> None:
    """Name what is wrong, and the fix. Exits with 1 if anything is."""
    from reach_cli.diagnosis import diagnose

    checked, findings = run(diagnose())
    healthy = all(each["severity"] == "notice" for each in findings)
    if as_json:
        print_json({"healthy": healthy, "checked": checked, "findings": findings})
    else:
        lines = [cell(f"Checked: {', '.join(checked)}.", "dim"), *findings_text(findings)]
        for line in [*lines, *([cell("Nothing is wrong.", "green")] if healthy else [])]:
            console().print(line, soft_wrap=True)
    if not healthy:
        raise typer.Exit(1)
