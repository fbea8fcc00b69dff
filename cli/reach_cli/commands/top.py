"""`reach top`: the pipeline, live."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reach_cli.connect import control, operator, run
from reach_cli.output import AsJson, cell, console, print_json, table, when
from reach_cli.readings import duration, findings_text

if TYPE_CHECKING:
    from rich.console import RenderableType

REFRESH_SECONDS = 2
_BARS = "▁▂▃▄▅▆▇█"


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Observe")(top)


def top(
    once: Annotated[bool, typer.Option("--once", help="Print once, as it does into a pipe.")] = False,
    as_json: AsJson = False,
) -> None:
    """Watch the queues: what waits where, how fast it moves, and why it is stuck."""
    if as_json:
        print_json(control("pipeline.get", fresh=True))
    elif once or not console().is_terminal:
        console().print(_screen(control("pipeline.get", fresh=True)))
    else:
        with suppress(KeyboardInterrupt):
            run(_watch())


async def _watch() -> None:
    from rich.live import Live

    async with operator() as agent:
        with Live(console=console(), auto_refresh=False, screen=True) as live:
            while True:
                answer = await agent.ask("pipeline.get", {"fresh": True}, 5_000)
                silent = cell(f"No figures ({answer.status}). Run `reach doctor`.", "red")
                live.update(_screen(answer.data) if answer.ok else silent, refresh=True)
                await asyncio.sleep(REFRESH_SECONDS)


def _screen(pipeline: dict[str, Any]) -> "RenderableType":
    from rich.console import Group

    totals = pipeline["totals"]
    headline = (
        f"{when(pipeline['at'])}  last 5 min: {totals['calls']:,} calls, {totals['failed']:,} failed, "
        f"P50 {duration(totals['p50_ms'])}, P95 {duration(totals['p95_ms'])}"
    )
    rows = [
        (
            row["stage"],
            cell(f"{row['waiting']:,}", "yellow" if row["waiting"] else ""),
            duration(row["wait_ms"] or None),
            None if row["rate"] is None else f"{row['rate']:,.1f}",
            row["consumers"],
            ""
            if row["rate"] is None
            else cell(_sparkline(pipeline["history"]["rate"][row["stage"]][-24:]), "cyan"),
        )
        for row in pipeline["stages"]
    ]
    stages = table(["stage", "waiting", "wait", "calls/s", "consumers", "last 2 min"], rows)
    problems = findings_text(pipeline["findings"]) or [cell("Nothing is stuck.", "green")]
    return Group(cell(headline, "bold"), "", stages, "", *problems)


def _sparkline(values: list[float]) -> str:
    highest = max(values, default=0) or 1
    return "".join(_BARS[round(value / highest * (len(_BARS) - 1))] for value in values)
