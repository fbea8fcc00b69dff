import asyncio
import contextlib

import httpx
import pytest

from reach_infra.ports import accepts
from tests.gateway.support import own_gateway
from tests.world import eventually


@pytest.fixture
async def doomed(stack):
    """Started and stopped off the event loop, on which the test's provider must keep its heartbeat."""
    running = contextlib.ExitStack()
    yield await asyncio.to_thread(running.enter_context, own_gateway(stack))
    await asyncio.to_thread(running.close)


async def test_a_gateway_that_is_stopped_finishes_its_calls(world, shop, buyer, http_as, doomed):
    url, process = doomed
    lingering = http_as(buyer["token"], url).result("execute", {"capability": world.id("linger")})
    call = asyncio.ensure_future(lingering)
    await eventually(lambda: shop.waiting)
    process.terminate()
    await eventually(lambda: not accepts(httpx.URL(url).port))
    shop.release.set()
    assert (await call)["data"] == "done"
    assert await asyncio.to_thread(process.wait) == 0


async def test_a_call_broken_by_a_gateways_death_is_joined(world, shop, buyer, http, http_as, doomed):
    url, process = doomed
    charge = {"capability": world.id("charge"), "params": {"cents": 9, "slowly": True}}
    broken = asyncio.ensure_future(http_as(buyer["token"], url).tool("call_capability", charge))
    await eventually(lambda: shop.charges)
    process.kill()
    with pytest.raises(httpx.TransportError):
        await broken
    shop.release.set()
    assert (await http.tool("call_capability", charge))["data"] == {"receipt": 1}
    assert shop.charges == [9]
