from unittest.mock import AsyncMock

import pytest

from reach_infra.stack import Stack
from tests.conftest import world_on


@pytest.fixture(scope="module")
def spare_stack(tmp_path_factory):
    """For tests that restart workers or replace everything stored."""
    pools = {"control": 1, "ack": 1, "execution": 1, "gateway": 1}
    with Stack(tmp_path_factory.mktemp("spare"), pools=pools) as running:
        yield running


@pytest.fixture
def without_discovery(monkeypatch):
    """A provider would wait ten seconds to be found."""
    monkeypatch.setattr("agent_reach.provider.runtime.until_discoverable", AsyncMock())


@pytest.fixture
async def spare_world(spare_stack, without_discovery):
    async with world_on(spare_stack) as made:
        yield made
