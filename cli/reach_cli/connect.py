"""Whom a command speaks as, and running its async code."""

import os
from collections.abc import AsyncIterator, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from reach_cli.errors import CommandError
from reach_cli.output import note

if TYPE_CHECKING:
    from agent_reach import ReachAgent

PAGE = 500
Reply = TypeVar("Reply")
ActAs = Annotated[
    str | None,
    typer.Option("--as", metavar="NAME", help="Act as this identity of the local stack, with its grants."),
]


def run(main: Coroutine[Any, Any, Reply]) -> Reply:
    import logging

    from agent_reach.background import run_loop

    # These would log each failed try to connect, which the command reports once.
    for package in ("aiormq", "aio_pika"):
        logging.getLogger(package).setLevel(logging.CRITICAL)
    return run_loop(main)


def local_url(identity: str, otherwise: str) -> str:
    """The URL of a built-in identity of the local stack. `otherwise` says what to do if there is none."""
    from agent_reach.home import credential_file, reach_home

    path = credential_file(identity)
    if path.exists():
        return path.read_text(encoding="utf-8").strip()
    if os.environ.get("REACH_SECRET") and os.environ.get("REACH_AMQP_URL"):
        return _derived_url(identity)
    raise CommandError(f"There is no local stack in {reach_home()}. Run `reach up`, or {otherwise}.")


def _derived_url(identity: str) -> str:
    """Beside a deployed broker there are no credential files, but its settings hold their root."""
    from reach_broker.credentials import built_in_password
    from reach_broker.management import Management
    from reach_broker.settings import Settings

    settings = Settings.load().model_copy(update={"public_amqp_url": None})
    return Management(settings).url_for(identity, built_in_password(settings, identity))


def url_in(variable: str) -> str | None:
    """The broker URL in an environment variable, if it is set."""
    from agent_reach.connection import Connection

    url = os.environ.get(variable) or None
    try:
        if url:
            Connection(url, "check")
    except ValueError:
        raise CommandError(f"{variable} should look like amqp://NAME:PASSWORD@HOST:PORT/.") from None
    return url


def operator_url() -> str:
    return url_in("REACH_OPERATOR_URL") or local_url("operator", "set REACH_OPERATOR_URL")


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
        url = url_in("REACH_URL") or operator_url()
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
        return await agent.control(method, **_given(params))


def listed(
    connecting: "AbstractAsyncContextManager[ReachAgent]", method: str, key: str, limit: int, **query: Any
) -> list[dict[str, Any]]:
    """Up to `limit` items of a method that answers in pages. `key` is the field that `after` takes."""

    async def read() -> list[dict[str, Any]]:
        items: list[dict[str, Any]] = []
        async with connecting as agent:
            while len(items) < limit:
                place = {"limit": min(limit - len(items), PAGE)} | (
                    {"after": items[-1][key]} if items else {}
                )
                if not (page := await agent.control(method, **_given(query | place))):
                    return items
                items += page
        note(f"Showing the first {limit}. --limit shows more, if there are any.")
        return items

    return run(read())


def _given(params: dict[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in params.items() if each is not None}
