"""`reach tasks`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach_cli import arguments
from reach_cli.arguments import Limit
from reach_cli.connect import ActAs, caller, control, control_as, listed, run
from reach_cli.errors import CommandError
from reach_cli.groups import add_group
from reach_cli.output import AsJson, print_json, report
from reach_cli.results import print_result
from reach_cli.task_views import print_task, print_tasks

if TYPE_CHECKING:
    from agent_reach import Result

TaskId = Annotated[str, typer.Argument(metavar="ID", help="The task's id.")]
Capability = Annotated[str | None, typer.Option(metavar="GLOB", help="Only tasks of these capabilities.")]
Caller = Annotated[str | None, typer.Option("--caller", metavar="NAME", help="Only this identity's tasks.")]
State = Annotated[str | None, typer.Option(help="awaiting_approval, queued, running, gathering or settled.")]
Group = Annotated[str | None, typer.Option(metavar="ID", help="Only this group's members.")]

POLL_SECONDS = 0.5


def add_to(app: typer.Typer) -> None:
    commands: dict[str, Any] = {
        "list": list_tasks,
        "show": show,
        "wait": wait,
        "cancel": cancel,
        "resolve": resolve,
    }
    add_group(app, "tasks", "Operate", "List, await, cancel and resolve tasks.", commands)


def list_tasks(
    capability: Capability = None,
    made_by: Caller = None,
    state: State = None,
    status: Annotated[str | None, typer.Option(help="Such as ok or outcome_unknown.")] = None,
    group: Group = None,
    limit: Limit = 50,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """List tasks, newest first. An operator sees everyone's."""
    query = {"capability": capability, "caller": made_by, "state": state, "status": status, "group_id": group}
    tasks = listed(caller(act_as), "task.list", "task_id", limit, **query)
    if as_json:
        print_json(tasks)
    else:
        print_tasks(tasks, "No tasks.")


def show(task_id: TaskId, act_as: ActAs = None, as_json: AsJson = False) -> None:
    """Show a task's state, progress and result."""
    print_task(control_as(act_as, "task.get", task_id=task_id), as_json)


def wait(
    task_id: TaskId,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Stop waiting, such as after 30s.")
    ] = None,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Wait for a task to end, and print its result. Exits with 1 if it failed."""
    print_result(run(_result_of(task_id, arguments.duration_ms(timeout, "--timeout"), act_as)), as_json)


async def _result_of(task_id: str, timeout_ms: int | None, act_as: str | None) -> "Result":
    import asyncio

    from agent_reach import NextAction, Result, Status

    async with caller(act_as) as agent:
        task = agent.task(task_id)
        info = await task.status()
        if info.caller == (act_as or agent.connection.identity):
            return await task.result(timeout_ms)
        # The broker pushes a result only to its owner. An operator reads a masked copy.
        try:
            async with asyncio.timeout(timeout_ms and timeout_ms / 1000):
                while info.result is None:
                    await asyncio.sleep(POLL_SECONDS)
                    info = await task.status()
        except TimeoutError:
            return Result.of(
                Status.TIMEOUT, f"The task is {info.state}.", next_action=NextAction.WAIT, task_id=task_id
            )
        return info.result


def cancel(
    task_id: Annotated[str | None, typer.Argument(metavar="ID", help="One task. Or give filters.")] = None,
    capability: Capability = None,
    made_by: Caller = None,
    state: State = None,
    group: Group = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every unfinished task that you can see.")
    ] = False,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Cancel one task, or all unfinished tasks that match the filters."""
    filters = {"capability": capability, "caller": made_by, "state": state, "group_id": group}
    # An empty value, as from an unset shell variable, must not widen a filter to everything.
    if "" in filters.values():
        raise CommandError("A filter is empty. Give it a value, or leave it out.")
    if (task_id is not None) == (everything or any(filters.values())):
        raise CommandError("Give either a task's id, or filters such as --capability GLOB, or --all.")
    if task_id is not None:
        return print_task(control_as(act_as, "task.cancel", task_id=task_id), as_json)

    async def cancel_all() -> int:
        total = 0
        async with caller(act_as) as agent:
            while count := (await agent.control("task.cancel_all", **filters))["cancelled"]:
                total += count
        return total

    total = run(cancel_all())
    return report({"cancelled": total}, as_json, f"Tasks cancelled: {total}")


def resolve(
    task_id: TaskId,
    ran: Annotated[bool, typer.Option("--ran", help="The call had its effect.")] = False,
    not_run: Annotated[bool, typer.Option("--not-run", help="It had none, so it may be made again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Close an unknown outcome, once you have found out whether the call ran."""
    if ran == not_run:
        raise CommandError("Say what you found: either --ran or --not-run.")
    print_task(control("task.resolve", task_id=task_id, ran=ran), as_json)
