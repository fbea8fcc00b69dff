"""Light, varied traffic, so that the dashboard has something of every kind to show."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

from agent_reach import ReachError, Result
from agent_reach.background import Background
from reach_cli.demo.cast import UNSERVED, Cast
from reach_cli.demo.samples import CITIES, ORDERS
from reach_cli.output import note, print_table, status_cell

Step = Callable[[], Awaitable[Result]]

APPROVER_SECONDS = 15
UNSERVED_TASK_MS = 60_000
QUESTIONS = ("Will I get wet tomorrow?", "空气好不好", "Is it cold out?", "今天能去公园野餐吗")


class Traffic:
    def __init__(self, cast: Cast) -> None:
        self._cast = cast
        self._answers: Counter[tuple[int, str]] = Counter()

    async def run(self, seconds: float | None) -> None:
        mean_gap_seconds = {
            self._convert: 0.2,
            self._ask: 1,
            self._chain: 2,
            self._retry: 2,
            self._mistake: 5,
            self._trespass: 7,
            self._report: 4,
            self._small_refund: 4,
            self._large_refund: 12,
            self._unserved: 25,
        }
        background = Background()
        try:
            for step, gap in mean_gap_seconds.items():
                background.spawn(self._repeat(step, gap, background))
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.Event().wait(), seconds)
        finally:
            await background.close()
            rows = [(status_cell(*status), count) for status, count in sorted(self._answers.items())]
            print_table(["status", "answers"], rows)

    async def _repeat(self, step: Step, mean_gap: float, background: Background) -> None:
        while True:
            background.spawn(self._count(step))
            await asyncio.sleep(mean_gap * random.uniform(0.5, 1.5))

    async def _count(self, step: Step) -> None:
        try:
            result = await step()
        except ReachError as error:
            result = error.result
        self._answers[result.status_code, result.status] += 1

    async def _convert(self) -> Result:
        params = {"amount": random.randint(1, 500), "currency": "EUR", "to": "CNY"}
        return await self._cast.assistant.call("demo.life/convert_currency", params)

    async def _ask(self) -> Result:
        agent = self._cast.assistant
        candidates = await agent.discover(random.choice(QUESTIONS), context={"learn": False})
        target = candidates[0].capability_id if candidates else "demo.life/weather_query"
        return await agent.execute(await agent.propose(target, _some_city()))

    async def _chain(self) -> Result:
        return await self._cast.assistant.call("demo.life/plan_picnic", _some_city())

    async def _retry(self) -> Result:
        return await self._cast.clerk.call("demo.shop/track_order", {"order_id": min(ORDERS)})

    async def _mistake(self) -> Result:
        params = random.choice([{"city": "Atlantis"}, {"town": "Oslo"}])
        return await self._cast.assistant.call("demo.life/weather_query", params)

    async def _trespass(self) -> Result:
        return await self._cast.assistant.call("demo.shop/refund_order", {"order_id": 42, "amount": 240})

    async def _report(self) -> Result:
        return await (await self._cast.clerk.submit("demo.shop/sales_report")).result()

    async def _small_refund(self) -> Result:
        params = {"order_id": random.choice(list(ORDERS)), "amount": random.randint(1, 30)}
        return await self._cast.clerk.call("demo.shop/refund_order", params)

    async def _large_refund(self) -> Result:
        task = await self._cast.clerk.submit("demo.shop/refund_order", {"order_id": 42, "amount": 180})
        note(
            f"A refund waits {APPROVER_SECONDS} s for demo-manager, or for: reach approvals approve {task.id}"
        )
        await asyncio.sleep(APPROVER_SECONDS)
        # The viewer may have decided first.
        with suppress(ReachError):
            await self._cast.manager.approve(task.id)
        return await task.result()

    async def _unserved(self) -> Result:
        return await (await self._cast.clerk.submit(UNSERVED.id, timeout_ms=UNSERVED_TASK_MS)).result()


def _some_city() -> dict[str, str]:
    return {"city": random.choice(random.choice(CITIES).names)}
