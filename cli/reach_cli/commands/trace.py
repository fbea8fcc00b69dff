"""`reach trace`: one request as a waterfall."""

from collections.abc import Iterator
from typing import Annotated, Any

import typer

from reach_cli.connect import control
from reach_cli.output import AsJson, cell, note, print_json, print_table, say, status_cell, when
from reach_cli.readings import duration

BAR_COLUMNS = 24
DEEPEST_INDENT = 8


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Observe")(trace)


def trace(
    wanted: Annotated[str, typer.Argument(metavar="ID", help="A trace id, or a task id.")],
    as_json: AsJson = False,
) -> None:
    """Show one request across agents, retries and handoffs."""
    found = control("trace.get", id=wanted)
    if as_json:
        print_json(found)
        return
    say(f"Trace {found['trace_id']}  {when(found['started_at'])}  {duration(found['duration_ms'])}")
    rows = [row for span in found["spans"] for row in _rows(span, found["duration_ms"])]
    print_table(["call", "caller", "status", "took", "timeline", "notes"], rows)
    if found["cut"]:
        note(f"The trace is longer than this. See `reach audit --trace {found['trace_id']}`.")


def _rows(span: dict[str, Any], total_ms: float) -> Iterator[tuple[object, ...]]:
    indent = "  " * min(span["depth"], DEEPEST_INDENT)
    name = span["capability"] or span["method"] or "?"
    yield (
        indent + (name if span["stage"] == "execute" else f"{span['stage']} {name}"),
        span["caller"],
        status_cell(span["status_code"], span["status"]),
        *_timing(span, total_ms),
        ", ".join(span["notes"]),
    )
    for number, attempt in enumerate(span["attempts"], 1):
        yield (
            cell(f"{indent}  attempt {number}", "dim"),
            "",
            attempt["status"],
            *_timing(attempt, total_ms),
            "",
        )


def _timing(part: dict[str, Any], total_ms: float) -> tuple[str, object]:
    scale = BAR_COLUMNS / (total_ms or 1)
    start = min(max(0, int(part["start_ms"] * scale)), BAR_COLUMNS - 1)
    width = min(max(1, round(part["elapsed_ms"] * scale)), BAR_COLUMNS - start)
    bar = ("·" * start + "█" * width).ljust(BAR_COLUMNS, "·")
    return duration(part["elapsed_ms"]), cell(bar, "cyan" if part["status"] == "ok" else "red")
