import asyncio

import pytest

from agent_reach import ReachError, Status
from reach_cli.demo import everyday, shop
from tests.memory.support import TOOLS, first, names, register, serve
from tests.world import eventually

RAIN = "what is the weather forecast for Oslo"


async def test_an_indirect_request_finds_the_demos_weather_tool(world):
    specs = [spec for module in (everyday, shop) for spec in module.provider.capabilities]
    await register(world, {spec.name: spec.model_dump(exclude={"domain"}) for spec in specs})
    agent = await world.agent()
    assert await first(agent, "孩子明天上学要穿雨靴吗") == "weather_query"
    assert await first(agent, "Is the air too dirty for the kids today?") == "air_quality"


async def test_verdicts_are_about_what_is_left_after_filters(world):
    slow = {"description": TOOLS["weather"], "timeout_hint_ms": 9_000}
    await register(world, {**TOOLS, "weather": slow | {"timeout_hint_ms": 900}, "the_weather": slow})
    agent = await world.agent()
    assert (await agent.discover(RAIN, top_k=1)).verdict == "close_call"
    quick = await agent.discover(RAIN, context={"max_latency_ms": 1_000})
    assert (quick[0].name, quick.verdict) == ("weather", "clear")
    quicker = await agent.discover(RAIN, context={"max_latency_ms": 100})
    assert (len(quicker), quicker.verdict) == (3, "no_good_match")
    with pytest.raises(ReachError, match="max_latency_ms must be a number"):
        await agent.discover(RAIN, context={"max_latency_ms": "100"})


async def test_a_ceiling_looks_past_many_slow_matches(world):
    slow = {"description": TOOLS["weather"], "timeout_hint_ms": 9_000}
    await register(world, {f"weather_{n}": slow for n in range(50)} | {"taxi": TOOLS["book_taxi"]})
    assert await names(await world.agent(), RAIN, context={"max_latency_ms": 100}) == ["taxi"]


async def test_locale_and_region_filter_and_follow_a_revision(world):
    def tagged(**tags):
        return {"description": TOOLS["weather"], "tags": tags}

    await register(
        world, {"cn": tagged(locale="zh-CN", region="cn"), "eu": tagged(region="eu, uk"), "any": tagged()}
    )
    agent = await world.agent()
    assert set(await names(agent, RAIN, context={"region": "UK"})) == {"eu", "any"}
    assert set(await names(agent, RAIN, context={"locale": "zh", "region": "cn"})) == {"cn", "any"}
    await register(world, {"cn": tagged(region="uk"), "eu": tagged(region="eu")})
    assert set(await names(agent, RAIN, context={"region": "UK"})) == {"cn", "any"}


async def test_an_offline_tool_loses_to_its_twin_but_not_to_a_worse_match(world):
    await register(world, {"weather": TOOLS["weather"], "stock_price": TOOLS["stock_price"]})
    agent = await world.agent()
    await serve(world, {"the_weather": TOOLS["weather"], "book_taxi": TOOLS["book_taxi"]})
    found = await agent.discover(RAIN)
    assert [(each.name, each.health) for each in found[:2]] == [
        ("the_weather", "healthy"),
        ("weather", "offline"),
    ]
    found = await agent.discover("what does one Apple share cost")
    assert (found[0].name, found[0].health, found.verdict) == ("stock_price", "offline", "clear")


async def test_one_version_shows_and_an_exact_id_picks_it(world):
    for version in ("1", "2"):
        await register(world, {"weather": {"description": TOOLS["weather"], "version": version}})
    agent = await world.agent()
    assert [each.capability_id for each in await agent.discover(RAIN)] == [world.id("weather@2.0.0")]
    (exact,) = await agent.discover(world.id("weather@1"))
    assert (exact.capability_id, exact.score) == (world.id("weather@1.0.0"), 1)


@pytest.mark.slow
async def test_a_new_tool_is_found_while_anothers_catalog_is_being_indexed(world):
    big, small = [await world.agent(provide=[world.id(f"{name}*")]) for name in ("big", "small")]
    words = "ledger orchard violin glacier harbour comet saddle lantern".split()  # noqa: SIM905
    catalog = [
        {"domain": world.domain, "name": f"big_{n}", "description": f"{n} {' '.join(words * 12)}"}
        for n in range(600)
    ]
    await big.control("register", capabilities=catalog)
    await small.control("register", capabilities=[{"domain": world.domain, "name": "small_tool"}])
    waiting = asyncio.ensure_future(big.discover("big_599", timeout_ms=150_000))
    assert (await small.discover("small_tool", timeout_ms=60_000))[0].score == 1
    assert not waiting.done()
    assert (await waiting)[0].name == "big_599"


@pytest.mark.slow
async def test_one_identitys_long_queries_do_not_keep_another_waiting(world):
    await register(world)
    noisy, quiet = await world.agent(), await world.agent()
    flood = [
        asyncio.ensure_future(noisy.discover("雨天气预报 " * 1_300, timeout_ms=90_000)) for _ in range(60)
    ]
    await eventually(lambda: any(each.done() for each in flood))
    assert await first(quiet, RAIN) == "weather"
    assert not all(each.done() for each in flood)
    await asyncio.gather(*flood)
    with pytest.raises(ReachError) as refused:
        await noisy.discover("x" * 8_001)
    assert refused.value.result.status is Status.TOO_LARGE
