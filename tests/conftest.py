"""One real stack serves the whole run. Each test works in its own domain, with its own identities."""

import contextlib
import itertools

import pytest

from agent_reach import ReachAgent
from reach_infra.stack import Stack
from tests.issuer import Issuer
from tests.world import LEASE_MS, World

_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def issuer():
    with Issuer() as running:
        yield running


@pytest.fixture(scope="session")
def stack(tmp_path_factory, issuer):
    with Stack(tmp_path_factory.mktemp("reach"), env={"REACH_LEASE_MS": LEASE_MS, **issuer.env}) as running:
        yield running


@contextlib.asynccontextmanager
async def world_on(stack):
    async with contextlib.AsyncExitStack() as cleanup:
        world = World(stack, f"t{next(_numbers)}", cleanup)
        world.operator = await cleanup.enter_async_context(ReachAgent(world.built_in_url("operator")))
        yield world


@pytest.fixture
async def world(stack):
    async with world_on(stack) as made:
        yield made
