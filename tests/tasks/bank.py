"""Tools that note each run, and that a test can hold up or make fail."""

import asyncio
from collections import defaultdict
from typing import NamedTuple

from agent_reach import CallContext, ReachError, ToolError
from reach_contracts.policies import RetryPolicy
from tests.world import eventually

PATIENT = {"timeout_ms": 50_000}
QUICK_RETRY = RetryPolicy(max_attempts=3, base_delay_ms=1)
BUSY = ToolError("The bank is busy.", retry_after_ms=1)


class Run(NamedTuple):
    order: int
    amount: int
    key: str
    attempt: int
    version: str


class Bank:
    def __init__(self, world, provider):
        self._world = world
        self.provider = provider
        self.runs = []
        self.stopped = []
        self.gate = asyncio.Event()
        """A call with `hold` waits here."""
        self.failures = defaultdict(list)
        """By order, what its next runs raise."""

    def offer(self, name="pay", **options):
        async def tool(order: int, ctx: CallContext, amount: int = 1, hold: bool = False) -> str:
            self.runs.append(Run(order, amount, ctx.idempotency_key, ctx.attempt, options.get("version")))
            if hold:
                ctx.progress(0.5, "half way")
                try:
                    await self.gate.wait()
                except asyncio.CancelledError:
                    self.stopped.append(order)
                    raise
            if self.failures[order]:
                raise self.failures[order].pop(0)
            return f"receipt {order}"

        self.provider.capability(name=name, **options)(tool)
        return self._world.id(name)

    async def serve(self, name="pay", **options):
        capability = self.offer(name, **options)
        await self._world.serve(self.provider)
        return capability

    async def register(self, name="pay", **options):
        """Known to the broker, with nobody serving it."""
        capability = self.offer(name, **options)
        async with self.provider:
            return capability

    @property
    def orders(self):
        return [run.order for run in self.runs]

    async def running(self, *orders):
        await eventually(lambda: set(orders) <= set(self.orders))


async def refusal(request):
    """The result inside the `ReachError` that a request must raise."""
    try:
        answer = await request
    except ReachError as error:
        return error.result
    raise AssertionError(f"It was not refused: {answer}")


async def ended(task):
    return await task.result(60_000)


async def alerts_on(world, task_id):
    return [each for each in await world.operator.control("alert.list") if each["subject"] == task_id]
