"""`reach approvals`."""

from typing import Annotated, Any

import typer

from reach_cli.arguments import Limit
from reach_cli.commands.tasks import Caller, Capability, TaskId
from reach_cli.connect import ActAs, caller, control_as, listed
from reach_cli.groups import add_group
from reach_cli.output import AsJson, print_json, print_table, report, when


def add_to(app: typer.Typer) -> None:
    commands: dict[str, Any] = {"list": list_waiting, "approve": approve, "reject": reject}
    add_group(app, "approvals", "Access", "Approve or reject calls that wait for a person.", commands)


def list_waiting(
    capability: Capability = None,
    made_by: Caller = None,
    limit: Limit = 50,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """List the calls that you may decide, with their parameters exactly as they would run."""
    waiting = listed(caller(act_as), "approval.list", "task_id", limit, capability=capability, caller=made_by)
    if as_json:
        return print_json(waiting)
    rows = []
    for each in waiting:
        who = each["caller"] + (f" for {each['user']}" if each.get("user") else "")
        rows += [
            (each["task_id"], f"{each['capability_id']} by {who}, open until {when(each['deadline'])}"),
            ("  parameters", each["params"]),
            *([("  context", each["context"])] if each.get("context") else ()),
        ]
    return print_table(["task", "call"], rows, "Nothing waits for your approval.")


def approve(task_id: TaskId, act_as: ActAs = None, as_json: AsJson = False) -> None:
    """Let a call run. Nobody can approve their own."""
    task = control_as(act_as, "approval.decide", task_id=task_id, decision="approve")
    report(task, as_json, f"Approved {task_id}.")


def reject(
    task_id: TaskId,
    reason: Annotated[str | None, typer.Option(help="The caller is told this.")] = None,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Refuse a call. Its caller gets 403."""
    task = control_as(act_as, "approval.decide", task_id=task_id, decision="reject", reason=reason)
    report(task, as_json, f"Rejected {task_id}.")
