"""Showing a call's result: its data on standard output, and everything else on standard error."""

from typing import TYPE_CHECKING

import typer

from reach_cli.output import as_json_text, note, print_json, say

if TYPE_CHECKING:
    from agent_reach import Progress, Result


def print_result(result: "Result", as_json: bool) -> None:
    """Exits with 1 if the call failed."""
    if as_json:
        print_json(result)
    else:
        if result.ok:
            say(
                result.data
                if isinstance(result.data, str)
                else as_json_text(result.members or result.data, 2)
            )
        note_outcome(result)
    if result.error:
        raise typer.Exit(1)


def note_outcome(result: "Result") -> None:
    status = f"{result.status_code} {result.status}"
    if error := result.error:
        note(f"{status}: {error.message} (next action: {error.next_action})")
    else:
        facts = [
            result.capability_id,
            f"{result.elapsed_ms:.0f} ms",
            result.retry_count and f"retries: {result.retry_count}",
            result.replayed and "replayed",
            result.fallback_for and f"fallback for {result.fallback_for}",
            result.needs_confirmation and "needs confirmation",
            result.trace_id and f"trace {result.trace_id}",
        ]
        note(", ".join([status, *(str(fact) for fact in facts if fact)]))
    for warning in result.warnings or ():
        note(f"Warning: {warning}")
    if result.task_id and not result.ok:
        note(f"Follow it with: reach tasks show {result.task_id}")


def progress_text(progress: "Progress") -> str:
    share = None if progress.fraction is None else f"{progress.fraction:.0%}"
    return " ".join(filter(None, (share, progress.message)))
