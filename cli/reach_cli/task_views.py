"""Tasks as tables and as fields."""

from typing import Any

from reach_cli.output import print_fields, print_json, print_table, when
from reach_cli.results import progress_text


def print_tasks(tasks: list[dict[str, Any]], empty: str) -> None:
    rows = [
        (
            each["task_id"],
            each.get("capability_id") or "(group)",
            each["caller"],
            _standing(each),
            each["attempts"],
            when(each["created_at"]),
        )
        for each in tasks
    ]
    print_table(["task", "capability", "caller", "state", "attempts", "created"], rows, empty)


def print_task(task: dict[str, Any], as_json: bool) -> None:
    from agent_reach import TaskInfo

    if as_json:
        return print_json(task)
    info = TaskInfo.model_validate(task)
    result, error = info.result, info.result.error if info.result else None
    return print_fields(
        {
            "task": info.task_id,
            "capability": info.capability_id,
            "caller": info.caller,
            "user": info.user,
            "state": _standing(task) + (", dead letter" if info.dead_letter else ""),
            "progress": info.progress and progress_text(info.progress),
            "attempts": info.attempts,
            "created": when(info.created_at),
            "due": when(info.due_at),
            "deadline": when(info.deadline),
            "settled": when(info.settled_at),
            "trace": info.trace_id,
            "group": info.group_id,
            "parameters": info.params,
            "result": result and (result.members or result.data),
            "error": error and error.message,
            "next action": error and error.next_action,
            "warnings": result and result.warnings and " ".join(result.warnings),
        }
    )


def _standing(task: dict[str, Any]) -> str:
    return str(task["status"] if task["state"] == "settled" else task["state"])
