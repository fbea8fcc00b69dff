"""`reach pause`, `resume` and `alerts`."""

from typing import Annotated

import typer

from reach_cli.connect import control
from reach_cli.output import AsJson, print_json, print_table, report, when


def add_to(app: typer.Typer) -> None:
    for command in (pause, resume, alerts):
        app.command(rich_help_panel="Operate")(command)


def pause(
    glob: Annotated[
        str | None, typer.Argument(help="Such as 'billing/*'. Without one, list the pauses.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Hold work before it starts. What is running goes on."""
    if glob is not None:
        paused = control("pause", glob=glob)
        report(paused, as_json, f"Paused {glob}. Capabilities that match it now: {paused['capabilities']}")
    elif as_json:
        print_json(control("pause.list"))
    else:
        rows = [(each["glob"], each["by"], when(each["at"])) for each in control("pause.list")]
        print_table(["paused", "by", "since"], rows, "Nothing is paused. To pause: reach pause GLOB")


def resume(glob: Annotated[str, typer.Argument(help="As it was paused.")], as_json: AsJson = False) -> None:
    """Release what a pause held."""
    resumed = control("resume", glob=glob)
    others = ", ".join(resumed["still_paused"])
    report(resumed, as_json, f"Resumed {glob}." + (f" Still paused: {others}" if others else ""))


def alerts(
    closed_too: Annotated[bool, typer.Option("--all", help="Closed alerts too.")] = False,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=1_000, help="The most to show.")] = 100,
    as_json: AsJson = False,
) -> None:
    """List what needs an operator, newest first."""
    found = control("alert.list", open=not closed_too, limit=limit)
    if as_json:
        return print_json(found)
    rows = [
        (when(each["at"]), each["kind"], "open" if each["open"] else "closed", each["message"])
        for each in found
    ]
    return print_table(["time", "kind", "state", "message"], rows, "No alerts.")
