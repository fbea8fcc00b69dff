"""Our side of a comparison: `python -m benchmarks.caller TOOL IN_FLIGHT SECONDS [CONNECTIONS]`."""

import contextlib
import sys

from agent_reach import ReachAgent
from agent_reach.background import run_loop
from benchmarks.load import closed_loop, report


def caller(agent, tool):
    async def call(number):
        params = {"text": "hello", "number": number}
        if tool == "task":
            result = await (await agent.submit("bench/write", params)).result()
        else:
            result = await agent.call(f"bench/{tool}", params)
        if result.unwrap() != params:
            raise AssertionError(f"wrong answer: {result}")

    return call


async def main(tool, in_flight, seconds, connections="1"):
    async with contextlib.AsyncExitStack() as cleanup:
        agents = [await cleanup.enter_async_context(ReachAgent()) for _ in range(int(connections))]
        callers = [caller(agents[place % len(agents)], tool) for place in range(int(in_flight))]
        report(await closed_loop(callers, float(seconds)))


if __name__ == "__main__":
    run_loop(main(*sys.argv[1:]))
