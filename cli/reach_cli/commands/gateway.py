"""`reach gateway` and `reach mcp`."""

import os
from typing import Annotated

import typer

from reach_cli.connect import ActAs, caller, local_url, run


def add_to(app: typer.Typer) -> None:
    app.command(rich_help_panel="Run")(gateway)
    app.command(rich_help_panel="Call")(mcp)


def gateway(
    host: Annotated[str | None, typer.Option(help="The calls listener's address (127.0.0.1).")] = None,
    port: Annotated[int | None, typer.Option(help="The calls listener's port (8080).")] = None,
    operator_host: Annotated[str | None, typer.Option(help="The operator listener's (127.0.0.1).")] = None,
    operator_port: Annotated[int | None, typer.Option(help="The operator listener's (8081).")] = None,
) -> None:
    """Run an HTTP gateway in the foreground. `reach up` starts one already."""
    from reach_gateway.process import run_gateway

    given = {
        "REACH_GATEWAY_HOST": host,
        "REACH_GATEWAY_PORT": port,
        "REACH_OPERATOR_HOST": operator_host,
        "REACH_OPERATOR_PORT": operator_port,
    }
    os.environ.update({name: str(value) for name, value in given.items() if value is not None})
    run_gateway()


def mcp(
    act_as: ActAs = None,
    wait: Annotated[
        float, typer.Option(min=0.1, max=60, help="Seconds after which a call returns a task handle.")
    ] = 25,
) -> None:
    """Be an MCP server on stdio, with the grants of --as, else of $REACH_URL, else of `dev`."""
    from agent_reach import ReachAgent
    from agent_reach.mcp_server.stdio import StdioServer

    async def serve() -> None:
        # Unlike the other commands it never falls back on the operator, because a model drives it.
        is_named = act_as is not None or os.environ.get("REACH_URL")
        async with caller(act_as) if is_named else ReachAgent(local_url("dev", "set REACH_URL")) as agent:
            await StdioServer(agent, round(wait * 1000)).serve()

    run(serve())
