import pytest

from tests.tasks.bank import Bank


@pytest.fixture
async def bank(world):
    return Bank(world, await world.provider("bank", drain_ms=0))


@pytest.fixture
async def agent(world):
    return await world.agent("caller")
