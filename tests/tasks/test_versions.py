"""Rolling a version back while tasks are queued for it."""

import pytest

from agent_reach import Provider
from tests.tasks.bank import Bank, ended


@pytest.fixture
async def old(world, bank):
    made = Bank(world, Provider(world.domain, bank.provider.url))
    await made.register(version="1.0.0")
    return made


async def test_tasks_follow_a_rollback_unless_they_named_the_version(world, bank, old, agent):
    pay = await bank.register(version="2.0.0")
    loose, exact = await agent.submit(pay, {"order": 1}), await agent.submit(f"{pay}@2", {"order": 2})
    assert loose.receipt.capability_id == f"{pay}@2.0.0"

    await world.serve(old.provider)
    assert (await ended(loose)).capability_id == f"{pay}@1.0.0"
    assert (await exact.status()).state == "queued"
    assert old.orders == [1]


@pytest.mark.parametrize("how", ["pin", "retire"])
async def test_a_version_that_is_still_served_loses_its_queue_when_rolled_back(world, bank, old, agent, how):
    pay = await bank.serve(version="2.0.0")
    await world.operator.control("pause", glob=pay)
    task = await agent.submit(pay, {"order": 1})
    if how == "pin":
        await world.serve(old.provider)
        await world.operator.control("capability.pin", capability=f"{pay}@1.0.0")
        await world.operator.control("resume", glob=pay)
    else:
        await world.operator.control("capability.set_state", capability=f"{pay}@2", state="retired")
        await world.operator.control("resume", glob=pay)
        await world.serve(old.provider)

    assert (await ended(task)).ok
    assert (old.orders, bank.orders) == ([1], [])
