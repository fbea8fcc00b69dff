import asyncio
import json
from datetime import date

import pytest

from agent_reach import ToolError
from reach_broker.memory.settings import MemorySettings
from reach_broker.memory.usage import UsageStore
from reach_broker.memory.week import last_week
from reach_broker.mongo import Database
from reach_contracts import ids
from reach_workers.control.digests import LOOK_SECONDS
from tests.memory.support import TOOLS, reach, serve
from tests.world import eventually


async def test_hints_and_the_digest_tell_what_fails_and_what_then_works(world):
    provider = await world.provider()

    @provider.capability(idempotent=True)
    async def book(day: date) -> str:
        """Book a room."""
        return "booked"

    await world.serve(provider)
    ann, bob, book_id = await world.agent(), await world.agent(), world.id("book")
    outsider = await world.agent(allow=[world.id("other")])
    for _ in range(3):
        await ann.call(book_id, {"day": "my secret birthday"})
        await ann.call(book_id, {"day": "2027-01-04"})
        await outsider.call(book_id, {"day": "denied calls do not count"})
    hint = "`day` is often rejected; YYYY-MM-DD succeeds"

    async def hinted():
        in_discover = (await bob.discover("book a room"))[0].hints
        return in_discover == (await bob.propose(book_id, {"day": "2027-01-04"})).hints == [hint]

    await eventually(hinted)

    async def counted():
        hours = (await world.operator.control("usage.get", capability=book_id))["hours"]
        rejected = sum(hour["failures"].get("invalid_params", 0) for hour in hours)
        return (sum(hour["calls"] for hour in hours), rejected) == (6, 3)

    await eventually(counted)
    subscriptions = [asyncio.ensure_future(anext(agent.digests(ids.now_ms()))) for agent in (bob, outsider)]
    _, output, _ = await reach(world, "digest", "--publish", "--json")
    for_bob, for_outsider = await asyncio.gather(*subscriptions)
    (failure,) = for_bob.failures
    assert (failure.capability, failure.count, failure.repair) == (book_id, 3, "correcting `day`")
    assert (for_outsider.failures, for_outsider.at) == ([], json.loads(output)["at"])
    assert "secret" not in output


async def test_a_tool_that_usually_fails_now_ranks_lower_for_others_only_with_two_witnesses(world):
    twins = {"weather": TOOLS["weather"], "the_weather": TOOLS["weather"]}
    await serve(world, twins, failing={"weather": ToolError("closed")})
    ann, bob, cat = [await world.agent() for _ in range(3)]

    async def score(agent):
        found = await agent.discover("the forecast for Oslo", context={"learn": False})
        return next(each.score for each in found if each.name == "weather")

    async def is_lowered(agent):
        return await score(agent) < before

    before = await score(cat)
    for _ in range(5):
        await ann.call(world.id("weather"))
    await eventually(lambda: is_lowered(ann))
    assert not await is_lowered(cat)
    await bob.call(world.id("weather"))
    await eventually(lambda: is_lowered(cat))
    assert (await cat.discover("the forecast for Oslo"))[0].name == "the_weather"


@pytest.mark.slow
async def test_last_weeks_digest_is_made_once_by_many_workers(world):
    await serve(world)
    agent, settings = await world.agent(), MemorySettings()
    database, then = Database(world.stack.settings()), ids.now_ms() - 7 * 86_400_000 - 300_000
    world.cleanup.callback(database.close)
    usage = UsageStore(database, settings)
    usage.count(world.id("weather"), {"at": then, "status": "timeout", "caller": "ann"})
    await usage.flush()
    subscription = asyncio.ensure_future(anext(agent.digests(ids.now_ms())))
    await asyncio.gather(world.extra_worker("control"), world.extra_worker("control"))
    week = last_week(ids.now_ms() - 300_000, settings.timezone)
    digest = await asyncio.wait_for(subscription, 45)
    await asyncio.sleep(LOOK_SECONDS)
    assert await database["digests"].count_documents({"week": week}) == 1
    assert (digest.week, digest.partial, digest.failures[0].status) == (week, False, "timeout")
