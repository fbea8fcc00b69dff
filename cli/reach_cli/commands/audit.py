"""`reach audit`."""

from typing import Annotated, Any

import typer

from reach_cli import arguments
from reach_cli.arguments import Limit
from reach_cli.connect import control, listed, operator
from reach_cli.output import AsJson, print_json, print_table, report, status_cell, when


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Observe")(audit)


def audit(
    caller: Annotated[str | None, typer.Option(metavar="NAME", help="The identity that asked.")] = None,
    capability: Annotated[str | None, typer.Option(metavar="GLOB", help="An id, or a glob.")] = None,
    status: Annotated[str | None, typer.Option(help="Such as ok or denied.")] = None,
    severity: Annotated[str | None, typer.Option(help="info, warning or high.")] = None,
    stage: Annotated[str | None, typer.Option(help="discover, propose, execute or control.")] = None,
    trace: Annotated[str | None, typer.Option(metavar="ID", help="One trace.")] = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="One session.")] = None,
    user: Annotated[str | None, typer.Option(help="One verified end user.")] = None,
    task: Annotated[str | None, typer.Option(metavar="ID", help="One task.")] = None,
    param: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Calls that had this parameter value.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="2030-01-31T09:00, or 2h for ago.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="As --since.")] = None,
    after: Annotated[str | None, typer.Option(metavar="ID", help="Go on from this record's id.")] = None,
    limit: Limit = 50,
    count: Annotated[bool, typer.Option("--count", help="Print only how many records match.")] = False,
    as_json: AsJson = False,
) -> None:
    """Search the audit, newest first."""
    query: dict[str, Any] = {
        "caller": caller,
        "capability": capability,
        "status": status,
        "severity": severity,
        "stage": stage,
        "trace_id": trace,
        "session_id": session,
        "user": user,
        "task_id": task,
        "params": arguments.text_pairs(param, "--param"),
        "since": arguments.moment_ms(since, "--since"),
        "until": arguments.moment_ms(until, "--until"),
        "after": after,
    }
    if count:
        total = control("audit.count", **query)
        return report({"count": total}, as_json, str(total))
    records = listed(operator(), "audit.find", "id", limit, **query)
    if as_json:
        return print_json(records)
    rows = [
        (
            when(each["at"]),
            each.get("caller"),
            each["stage"],
            each.get("capability")
            or " ".join(each[name] for name in ("method", "target") if name in each)
            or None,
            status_cell(each["status_code"], each["status"]),
            f"{each['elapsed_ms']:.0f}",
            each.get("trace_id"),
        )
        for each in records
    ]
    return print_table(
        ["time", "caller", "stage", "what", "status", "ms", "trace"], rows, "No records match."
    )
