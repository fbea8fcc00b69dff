import re
from datetime import date

from agent_reach.testing import ScriptedAgent, ScriptedContext
from reach_cli.demo import everyday, shop
from reach_cli.demo.cast import RIGHTS, SERVED
from reach_cli.demo.tour import CHINESE
from tests.world import eventually


async def leftovers(world):
    identities = [each["name"] for each in await world.operator.control("identity.list")]
    capabilities = await world.operator.control("capability.list", glob="demo.*/*")
    return [name for name in identities if name in RIGHTS] + [
        each["capability_id"] for each in capabilities if each["state"] != "retired"
    ]


async def test_the_tour_and_then_live_traffic_leave_nothing_behind(spawn, world):
    # As a demo that was killed would leave it.
    await world.operator.control("identity.add", name="demo-tools", rights=RIGHTS["demo-tools"])
    tour = spawn("demo")
    assert await tour.ended() == 0, tour.output
    assert re.search(rf"{CHINESE}\s+Discover [\d.]+ +demo.life/weather_query@", tour.output)
    assert not any("雨靴" in spec.model_dump_json() for spec in SERVED)
    for shown in ('"monthly": 1583.51', '"rain": true', "422 invalid_params", "17.22"):
        assert shown in tour.output
    assert re.search(r"refund_order +403 denied +high", tour.output)
    assert await leftovers(world) == []

    live = spawn("demo", "--live", "--seconds", "80")

    async def varied():
        records = await world.operator.control("audit.find", capability="demo.*/*", limit=1_000)
        tasks = await world.operator.tasks(caller="demo-clerk")
        return (
            any(each.get("retry_count") for each in records)
            and any(each["caller"] == "demo-tools" and each["status"] == "ok" for each in records)
            and any(each.state == "awaiting_approval" for each in tasks)
            and any(each.state == "queued" and "print_label" in each.capability_id for each in tasks)
        )

    await eventually(varied, 60)
    second = spawn("demo")
    assert await second.ended() == 1 and "Another `reach demo`" in second.output
    assert await live.stop() == 0, live.output
    assert "200 ok" in live.output and "Traceback" not in live.output
    assert await leftovers(world) == []


async def test_the_tools_compute_their_answers():
    assert everyday.air_quality("北京")["aqi"] == 163
    assert everyday.daylight_hours("Oslo", date(2030, 6, 21)) == 18.5
    assert everyday.city_distance("London", "new york") == {"km": 5570}
    assert everyday.local_time("Nairobi").endswith("+03:00")
    assert everyday.days_between(date(2028, 2, 1), date(2028, 3, 1)) == 29
    assert everyday.convert_temperature(-40, "celsius", "fahrenheit") == -40
    assert everyday.convert_currency(9, "EUR", "CNY") == {"amount": 70, "source": "sample data"}
    assert everyday.split_bill(100, 3) == [33.34, 33.33, 33.33]
    assert everyday.count_words("It's raining 在上海") == 5
    assert shop.refund_order(42, 40)["kept"] == 200
    agent = ScriptedAgent()
    agent.answer("*/weather_query", everyday.weather_query).answer("*/air_quality", everyday.air_quality)
    assert (await everyday.plan_picnic("Beijing", ScriptedContext(agent)))["against"] == ["smog"]
