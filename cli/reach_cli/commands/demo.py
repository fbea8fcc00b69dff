"""`reach demo`."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from reach_cli.connect import local_url, run
from reach_cli.errors import CommandError
from reach_cli.output import note, say


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Run")(demo)


def demo(
    live: Annotated[bool, typer.Option("--live", help="Keep varied traffic flowing until Ctrl-C.")] = False,
    seconds: Annotated[float | None, typer.Option(min=0, help="With --live, stop after this long.")] = None,
) -> None:
    """See the four stages at work on example tools. Uses the local stack, or starts and stops it."""
    from reach_cli.stack import local_stack

    if seconds is not None and not live:
        raise CommandError("--seconds goes with --live.")
    stack = local_stack()
    if not stack.status().running:
        note(f"Starting Agent-Reach in {stack.home}. It stops again when the demo ends.")
    with stack:
        url = local_url("operator", "check `reach status`")
        run(_perform(url, live, seconds))


async def _perform(operator_url: str, live: bool, seconds: float | None) -> None:
    import asyncio

    from reach_cli.demo.cast import assembled
    from reach_cli.demo.live import Traffic
    from reach_cli.demo.tour import Tour

    # Only the show is cancelled by a signal, so that the identities are always removed.
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with assembled(operator_url) as cast:
        if live:
            say("Traffic is flowing. Watch it with `reach dashboard` or `reach top`. Ctrl-C stops it.")
        show = asyncio.create_task(Traffic(cast).run(seconds) if live else Tour(cast).run())
        stopper = asyncio.create_task(stopping.wait())
        stopper.add_done_callback(lambda _: show.cancel())
        with suppress(asyncio.CancelledError):
            await show
        stopper.cancel()
