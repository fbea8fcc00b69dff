"""`reach worker`."""

from typing import Annotated

import typer


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Run")(worker)


def worker(
    pool: Annotated[str, typer.Argument(help="discovery, validation, execution, ack, control or bridge.")],
) -> None:
    """Run one more worker of a pool, against the servers in REACH_* or the local stack."""
    from reach_workers.launch import run_pool

    run_pool(pool)
