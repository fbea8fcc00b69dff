"""Whom a command speaks as, and running its async code."""

import os
from collections.abc import AsyncIterator, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from reach_cli.errors import CommandError

if TYPE_CHECKING:
    from agent_reach import ReachAgent

Reply = TypeVar("Reply")
ActAs = Annotated[
    str | None,
    typer.Option("--as", metavar="NAME", help="Act as this identity of the local stack, with its grants."),
]


def run(main: Coroutine[Any, Any, Reply]) -> Reply:
    from agent_reach.background import run_loop

    return run_loop(main)


def local_url(identity: str, otherwise: str) -> str:
    """The URL of a built-in identity of the local stack. `otherwise` says what to do if there is none."""
    from agent_reach.home import credential_file, reach_home

    path = credential_file(identity)
    if not path.exists():
        raise CommandError(f"There is no local stack in {reach_home()}. Run `reach up`, or {otherwise}.")
    return path.read_text(encoding="utf-8").strip()


def operator_url() -> str:
    return os.environ.get("REACH_OPERATOR_URL") or local_url("operator", "set REACH_OPERATOR_URL")


def operator() -> "ReachAgent":
    """`async with operator() as agent`."""
    from agent_reach import ReachAgent

    return ReachAgent(operator_url())


@asynccontextmanager
async def caller(act_as: str | None = None) -> AsyncIterator["ReachAgent"]:
    """The identity given with `--as`, else that of $REACH_URL, else the operator."""
    from agent_reach import ReachAgent

    if act_as is not None:
        url = local_url("gateway", "leave out --as and set REACH_URL to that identity's URL")
    else:
        url = os.environ.get("REACH_URL") or operator_url()
    async with ReachAgent(url) as agent:
        yield agent.bind(on_behalf_of=act_as)


def control(method: str, /, **params: Any) -> Any:
    """One control method as the operator. Parameters that are None are left out."""
    return run(_control(operator(), method, params))


def control_as(act_as: str | None, method: str, /, **params: Any) -> Any:
    """The same as `control`, for the identity that `caller` picks."""
    return run(_control(caller(act_as), method, params))


async def _control(
    connecting: "AbstractAsyncContextManager[ReachAgent]", method: str, params: dict[str, Any]
) -> Any:
    async with connecting as agent:
        return await agent.control(
            method, **{name: each for name, each in params.items() if each is not None}
        )
