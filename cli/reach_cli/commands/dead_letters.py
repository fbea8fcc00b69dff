"""`reach dead-letters`: tasks that used up their attempts, and messages that could not be read."""

from typing import Annotated, Any

import typer

from reach_cli.connect import operator, run
from reach_cli.errors import CommandError
from reach_cli.groups import add_group
from reach_cli.output import AsJson, print_fields, print_json, print_table, report, when
from reach_cli.task_views import print_task

LetterId = Annotated[str, typer.Argument(metavar="ID", help="A task's id, or a message's.")]


def add_to(app: typer.Typer) -> None:
    commands: dict[str, Any] = {"list": list_letters, "show": show, "replay": replay}
    add_group(
        app, "dead-letters", "Operate", "Inspect and replay exhausted tasks and bad messages.", commands
    )


def list_letters(
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=1, max=1_000, help="The most of each kind.")
    ] = 100,
    as_json: AsJson = False,
) -> None:
    """List dead letters, newest first."""

    async def read() -> dict[str, Any]:
        async with operator() as agent:
            return {
                "tasks": await agent.control("task.list", dead_letter=True, limit=limit),
                "messages": await agent.control("dead_letter.list", limit=limit),
            }

    found = run(read())
    if as_json:
        return print_json(found)
    rows = [
        (
            each["task_id"],
            "task",
            when(each.get("settled_at")),
            each["caller"],
            f"{each['capability_id']}: {each['status']} after attempt {each['attempts']}",
        )
        for each in found["tasks"]
    ]
    rows += [
        (each["id"], "message", when(each["at"]), each.get("sender"), f"{each['stage']}: {each['reason']}")
        for each in found["messages"]
    ]
    return print_table(["id", "kind", "time", "from", "reason"], rows, "No dead letters.")


def show(letter_id: LetterId, as_json: AsJson = False) -> None:
    """Show a task with its last error, or a message with its body."""
    letter = run(_either(letter_id, "task.get", "dead_letter.get"))
    if "task_id" in letter:
        print_task(letter, as_json)
    elif as_json:
        print_json(letter)
    else:
        print_fields(letter | {"at": when(letter["at"])})


def replay(letter_id: LetterId, as_json: AsJson = False) -> None:
    """Run a task again, or send a message through its stage again."""
    report(run(_either(letter_id, "task.replay", "dead_letter.replay")), as_json, f"Replayed {letter_id}.")


async def _either(letter_id: str, for_task: str, for_message: str) -> Any:
    from agent_reach import Status

    async with operator() as agent:
        result = await agent.ask(for_task, {"task_id": letter_id})
        if result.status is Status.NOT_FOUND:
            result = await agent.ask(for_message, {"id": letter_id})
    if result.status is Status.NOT_FOUND:
        raise CommandError(f"There is no dead letter {letter_id}. See `reach dead-letters`.")
    return result.unwrap()
