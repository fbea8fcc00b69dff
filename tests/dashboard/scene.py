"""A small company of tools, with something in each state that an operator looks for."""

import asyncio
import os
import sys
from types import SimpleNamespace

from agent_reach import CallContext, Handoff, ToolError

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


async def set_scene(world):
    provider, failures = await world.provider("tools"), [1]

    @provider.capability(idempotent=True, description=f"Forecast the weather. {MARKUP}")
    async def weather(city: str) -> str:
        if city == "flaky" and failures and failures.pop():
            raise ToolError("Try again.", retryable=True)
        if city == "nowhere":
            raise ToolError("No such city.")
        return "dry"

    @provider.capability(idempotent=True)
    async def desk() -> Handoff:
        return Handoff(world.id("weather"), {"city": "flaky"})

    @provider.capability(idempotent=True)
    async def plan(ctx: CallContext) -> str:
        return (await ctx.call(world.id("desk"))).unwrap()

    @provider.capability(approval=True)
    async def refund(note: str, account: int) -> str:
        return "paid"

    await world.serve(provider)
    absent = await world.provider("absent")

    @absent.capability()
    async def report() -> str:
        return "done"

    async with absent:
        pass
    return SimpleNamespace(agent=await world.agent("caller"), absent=absent)


async def reach(stack, *arguments):
    """The command's exit code and output."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("REACH_")}
    command = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", "from reach_cli.main import main; main()", *arguments),
        env=env | {"REACH_HOME": str(stack.home)},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    output, _ = await command.communicate()
    return command.returncode, output.decode()
