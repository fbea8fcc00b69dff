import asyncio

from tests.tasks.bank import PATIENT, ended
from tests.world import eventually


async def test_a_pause_holds_work_until_it_is_resumed(world, bank, agent):
    other, read = bank.offer("other"), bank.offer("bank_read", idempotent=True)
    pay = await bank.serve("bank_pay")
    running = await agent.submit(pay, {"order": 1, "hold": True})
    await bank.running(1)
    glob = world.id("bank_*")
    assert (await agent.ask("pause", {"glob": glob})).status == "denied"
    await world.operator.control("pause", glob=glob)

    queued = await agent.submit(pay, {"order": 2})
    awaited = asyncio.ensure_future(agent.call(read, {"order": 3}, **PATIENT))
    expired = await agent.call(pay, {"order": 4}, timeout_ms=300)
    assert expired.status == "timeout"
    bank.gate.set()
    assert (await ended(running)).ok
    assert (await agent.call(other, {"order": 5}, **PATIENT)).ok
    assert bank.orders == [1, 5]

    await world.operator.control("resume", glob=glob)
    assert (await ended(queued)).ok
    assert (await awaited).ok
    assert sorted(bank.orders) == [1, 2, 3, 5]


async def test_bulk_cancel_takes_only_what_its_filter_and_its_caller_reach(world, bank, agent):
    read, pay = bank.offer("read"), await bank.register()
    other = await world.agent()
    doomed = await asyncio.gather(*(agent.submit(pay, {"order": order}) for order in range(50)))
    spared = await agent.submit(read, {"order": 100})
    theirs = await other.submit(pay, {"order": 101})

    assert await agent.control("task.cancel_all", capability=pay) == {"cancelled": 50}
    assert {result.status for result in await asyncio.gather(*map(ended, doomed))} == {"cancelled"}
    assert (await theirs.status()).state == "queued"
    assert await world.operator.control("task.cancel_all", capability=pay) == {"cancelled": 1}

    await world.serve(bank.provider)
    assert (await ended(spared)).ok
    await eventually(lambda: bank.orders == [100])
