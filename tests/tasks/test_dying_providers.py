import asyncio
import signal

import pytest

from tests.processes import python
from tests.tasks.bank import alerts_on, ended
from tests.world import eventually

FOR_EVER = 600


class Mortal:
    def __init__(self, world, url):
        self._world = world
        self._url = url

    async def start(self):
        started = python("tests.tasks.mortal", self._world.domain, REACH_URL=self._url)
        self.process = await self._world.cleanup.enter_async_context(started)

    async def says(self, *words):
        unheard = set(words)
        while unheard:
            line = await self.process.stdout.readline()
            assert line, f"The provider ended without saying {unheard}."
            unheard.discard(line.decode().strip())


@pytest.fixture
async def mortal(world):
    made = Mortal(world, (await world.identity(provide=[world.id("*")], allow=[world.id("*")]))["url"])
    await made.start()
    await made.says("serving")
    return made


async def test_a_poison_task_ends_as_a_dead_letter_and_spares_its_neighbours(world, mortal, agent):
    reading = await agent.submit(world.id("read"), {"name": "innocent", "seconds": 1})
    paying = await agent.submit(world.id("pay"), {"name": "payment", "seconds": FOR_EVER})
    await mortal.says("innocent", "payment")
    poison = await agent.submit(world.id("read"), {"name": "poison", "poison": True})

    async def supervise():
        while True:
            await mortal.process.wait()
            await mortal.start()

    supervisor = asyncio.create_task(supervise())
    try:
        results = await asyncio.gather(*map(ended, (reading, paying, poison)))
    finally:
        supervisor.cancel()
    assert [result.status for result in results] == ["ok", "outcome_unknown", "network_error"]
    assert [(each.task_id, each.attempts) for each in await agent.tasks(dead_letter=True)] == [(poison.id, 2)]


async def test_sigterm_finishes_short_work_and_hands_long_work_back_uncounted(world, mortal, agent):
    long = await agent.submit(world.id("read_once"), {"name": "long", "seconds": FOR_EVER})
    paying = await agent.submit(world.id("pay"), {"name": "payment", "seconds": FOR_EVER})
    await mortal.says("long", "payment")
    short = await agent.submit(world.id("pay"), {"name": "short", "seconds": 0.3})
    await mortal.says("short")
    mortal.process.terminate()

    assert await mortal.process.wait() == 0
    assert (await ended(short)).ok
    assert (await ended(paying)).status == "outcome_unknown"
    await mortal.start()
    await mortal.says("long")
    assert (await long.status()).attempts == 2


async def test_a_late_outcome_replaces_the_unknown_one_of_a_frozen_provider(world, mortal, agent):
    task = await agent.submit(world.id("pay"), {"name": "payment", "seconds": 1})
    await mortal.says("payment")
    mortal.process.send_signal(signal.SIGSTOP)
    assert (await ended(task)).status == "outcome_unknown"
    await eventually(lambda: alerts_on(world, task.id))
    mortal.process.send_signal(signal.SIGCONT)

    async def is_known():
        return (await ended(task)).ok and not await alerts_on(world, task.id)

    await eventually(is_known)
    assert (await task.status()).attempts == 1


async def test_a_superseded_attempt_leaves_its_side_effect_to_its_successor(world, mortal, bank, agent):
    task = await agent.submit(world.id("order"), {"capability": await bank.serve("charge")})
    await bank.running(1)
    mortal.process.send_signal(signal.SIGSTOP)
    await Mortal(world, mortal._url).start()

    async def is_superseded():
        return (await task.status()).attempts == 2

    await eventually(is_superseded)
    mortal.process.send_signal(signal.SIGCONT)
    await mortal.says("order 1 ended")
    await asyncio.sleep(0.2)
    bank.gate.set()
    assert ((await ended(task)).data, bank.orders, bank.stopped) == ("receipt 1", [1], [])
