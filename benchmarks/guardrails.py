"""Retries against a failing tool, and a quiet agent beside a flood."""

import asyncio
import random
import sys

from agent_reach import Provider, ReachAgent, ToolError
from agent_reach.background import run_loop
from benchmarks.load import closed_loop

CALLS = 3_000
IN_FLIGHT = 64
FIXED_ATTEMPTS = 3


class FailingTool:
    def __init__(self, failure_rate):
        self.runs = 0
        self._failure_rate = failure_rate
        self._luck = random.Random(1)

    async def run(self):
        self.runs += 1
        await asyncio.sleep(0.002)
        if self._luck.random() < self._failure_rate:
            raise ToolError("The backend did not answer.", retryable=True)


async def _directly(tool, attempts):
    for attempt in range(attempts):
        await asyncio.sleep(0.2 if attempt else 0)
        try:
            await tool.run()
        except ToolError:
            continue
        return True
    return False


async def _successes(call):
    room = asyncio.Semaphore(IN_FLIGHT)

    async def one():
        async with room:
            return await call()

    return sum(await asyncio.gather(*(one() for _ in range(CALLS))))


async def _brokered(url, tool, name, idempotent):
    provider = Provider("bench", url)
    provider.capability(name=name, idempotent=idempotent)(tool.run)
    async with provider, ReachAgent(url) as agent:

        async def call():
            return (await agent.call(f"bench/{name}")).ok

        return await _successes(call)


async def _retries(url):
    print("\n| tool | caller | success rate | runs for each call |\n|---|---|---|---|")
    for label, rate in (("fails 30% of calls", 0.3), ("down", 1)):
        ways = {
            "direct, no retry": lambda tool: _successes(lambda: _directly(tool, 1)),
            "direct, 3 fixed attempts": lambda tool: _successes(lambda: _directly(tool, FIXED_ATTEMPTS)),
            "Agent-Reach, fast lane": lambda tool, rate=rate: _brokered(url, tool, f"read{rate}", True),
            "Agent-Reach, recorded lane": lambda tool, rate=rate: _brokered(url, tool, f"write{rate}", False),
        }
        for name, way in ways.items():
            tool = FailingTool(rate)
            succeeded = await way(tool)
            print(f"| {label} | {name} | {succeeded / CALLS:.1%} | {tool.runs / CALLS:.2f} |", flush=True)


async def _quiet(url, seconds):
    async with ReachAgent(url) as agent:

        async def call(number):
            (await agent.call("bench/echo", {"text": "quiet", "number": number})).unwrap()

        await asyncio.sleep(1)
        return await closed_loop([call], seconds)


def compare(bench):
    run_loop(_retries(bench.url("dev")))
    print("\n| another agent floods with | a quiet agent's p50 | P95 (target: under 100 ms) |\n|---|---|---|")
    url = bench.operate("identity.add", name="quiet", rights={"allow": ["bench/*"]})["url"]
    with bench.running(sys.executable, "-m", "benchmarks.tools", ready=True):
        for label, tool in (
            ("calls to the same tool", "echo"),
            ("recorded calls", "write"),
            ("tasks", "task"),
        ):
            with bench.running(sys.executable, "-m", "benchmarks.caller", tool, 5_000, bench.seconds + 4):
                quiet = run_loop(_quiet(url, bench.seconds))
            print(
                f"| 5,000 {label} at once | {quiet['p50_ms']:.0f} ms | {quiet['p95_ms']:.0f} ms |", flush=True
            )
