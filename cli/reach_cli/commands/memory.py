"""`reach learning`, `reach suggest` and `reach digest`: what the broker has learned from use."""

from typing import Annotated, Any

import typer

from reach_cli.connect import ActAs, control, control_as, operator, run
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, print_fields, print_json, print_table, say, when

DRAFT_WAIT_MS = 3_600_000
Identity = Annotated[str | None, typer.Option(metavar="NAME", help="Only this identity.")]
Capability = Annotated[str | None, typer.Option(metavar="GLOB", help="Only these capabilities.")]
learning = typer.Typer(help="Inspect, reset or switch off what Discover learns.", no_args_is_help=True)


def add_to(app: typer.Typer) -> None:
    app.add_typer(learning, name="learning", rich_help_panel="Operate")
    app.command(rich_help_panel="Registry")(suggest)
    app.command(rich_help_panel="Observe")(digest)


def _print_status(status: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(status)
    print_fields(
        {"learning": "on" if status["on"] else "off", "off for": ", ".join(status["off_for"]) or None}
    )
    return print_table(["identity", "lessons"], status["lessons"].items(), empty="There are no lessons.")


@learning.command()
def status(as_json: AsJson = False) -> None:
    """Show whether learning is on, and how many lessons each identity has."""
    _print_status(control("learning.status"), as_json)


@learning.command("list")
def list_lessons(
    identity: Identity = None, capability: Capability = None, limit: int = 100, as_json: AsJson = False
) -> None:
    """Show learned queries, newest first."""
    lessons = control("learning.list", identity=identity, capability=capability, limit=limit)
    if as_json:
        return print_json(lessons)
    rows = [
        (
            when(each["at"]),
            each["learner"],
            each["capability"],
            "yes" if each["positive"] else "no",
            each["query"],
        )
        for each in lessons
    ]
    return print_table(["time", "identity", "capability", "helped", "query"], rows)


@learning.command()
def reset(
    identity: Identity = None,
    capability: Capability = None,
    everything: Annotated[bool, typer.Option("--all", help="Every lesson of every identity.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete lessons."""
    if bool(identity or capability) == everything:
        raise CommandError("Say which lessons to delete: --identity or --capability, or else --all.")
    outcome = control("learning.reset", identity=identity, capability=capability)
    return print_json(outcome) if as_json else say(f"Lessons deleted: {outcome['removed']:,}.")


@learning.command()
def off(identity: Identity = None, as_json: AsJson = False) -> None:
    """Learn nothing more, and rank without the lessons. They are kept."""
    _print_status(control("learning.switch", on=False, identity=identity), as_json)


@learning.command()
def on(identity: Identity = None, as_json: AsJson = False) -> None:
    """Undo `off`."""
    _print_status(control("learning.switch", on=True, identity=identity), as_json)


def suggest(
    accept: Annotated[
        str | None, typer.Option(metavar="ID", help="Use this capability's suggestion.")
    ] = None,
    reject: Annotated[str | None, typer.Option(metavar="ID", help="Drop it.")] = None,
    revert: Annotated[str | None, typer.Option(metavar="ID", help="Take back what was accepted.")] = None,
    draft: Annotated[bool, typer.Option("--draft", help="Draft now, ahead of the schedule.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show better descriptions and trigger phrases, drafted from queries that Discover missed."""
    for action, capability in {"accept": accept, "reject": reject, "revert": revert}.items():
        if capability:
            control(f"suggestion.{action}", capability=capability)
            if not as_json:
                say(f"{action.capitalize()}ed: {capability}")

    async def ask() -> Any:
        async with operator() as agent:
            return (await agent.ask(f"suggestion.{'draft' if draft else 'list'}", {}, DRAFT_WAIT_MS)).unwrap()

    waiting = run(ask())
    if as_json:
        return print_json(waiting)
    rows = [(s["capability"], s["missed"], s["description"], ", ".join(s["triggers"])) for s in waiting]
    return print_table(["capability", "missed", "description", "triggers"], rows, "No suggestion is waiting.")


def digest(
    week: Annotated[str | None, typer.Option(help="Such as 2027-W01, or `current`.")] = None,
    publish: Annotated[bool, typer.Option("--publish", help="Send subscribers the week so far.")] = False,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Show the latest weekly digest of the commonest failures."""
    if publish and (week or act_as):
        raise CommandError("--publish sends the current week, as the operator. Leave out --week and --as.")
    found = control("digest.publish") if publish else control_as(act_as, "digest.get", week=week)
    if as_json:
        return print_json(found)
    say(f"Week {found['week']}{' so far' if found['partial'] else ''}")
    fields = ("capability", "status", "count", "calls", "when", "repair")
    rows = [[each.get(field) for field in fields] for each in found["failures"]]
    return print_table([*fields[:3], "of calls", "mostly on", "what then worked"], rows, "No failures.")
