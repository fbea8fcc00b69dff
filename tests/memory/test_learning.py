import json

import pytest

from agent_reach import ReachError, ToolError
from tests.memory.support import JARGON, TOOLS, comes_first, first, reach, register, serve
from tests.world import eventually


def lessons_of(world, agent):
    return world.operator.control("learning.list", identity=agent.connection.identity)


async def test_a_call_after_a_discover_teaches_its_caller_alone(world):
    await serve(world)
    ann, bob = await world.agent(), await world.agent()
    await ann.discover("tell Bob that I am late", context={"learn": False})
    await ann.discover("send_email")
    await ann.call(world.id("send_email"))
    before = await bob.discover(JARGON)
    assert (await ann.discover(JARGON))[0].name != "book_taxi"
    await ann.call(world.id("book_taxi"))
    await eventually(lambda: comes_first(ann, JARGON, "book_taxi"))
    assert [each["query"] for each in await lessons_of(world, ann)] == [JARGON]
    after = await bob.discover(JARGON)
    assert [(each.name, each.score) for each in after] == [(each.name, each.score) for each in before]


async def test_a_failure_that_another_tool_repairs_becomes_a_counter_example(world):
    await serve(world, failing={"weather": ToolError("not my field")})
    agent, query = await world.agent(), "what is the forecast for Apple"
    await agent.discover(query)
    assert not (await agent.call(world.id("weather"))).ok
    assert (await agent.call(world.id("stock_price"))).ok
    lessons = await eventually(lambda: lessons_of(world, agent))
    assert {(each["capability"], each["positive"]) for each in lessons} == {
        (world.id("weather"), False),
        (world.id("stock_price"), True),
    }


async def test_feedback_counts_at_once_until_switched_off_reset_or_erased(world):
    await register(world)
    agent = await world.agent()
    name, untaught = agent.connection.identity, await first(agent, JARGON)
    await agent.feedback(JARGON, world.id("book_taxi@1.0.0"))
    assert await first(agent, JARGON) == "book_taxi" != untaught

    await world.operator.control("learning.switch", on=False, identity=name)
    await agent.feedback("pumpkin time", world.id("book_taxi"))
    assert await first(agent, JARGON) == untaught
    await world.operator.control("learning.switch", on=True, identity=name)
    assert await first(agent, JARGON) == "book_taxi"

    _, output, _ = await reach(world, "learning", "reset", "--capability", world.id("book*"), "--json")
    assert json.loads(output) == {"removed": 1}
    assert await first(agent, JARGON) == untaught

    await agent.bind(subject=world.domain).feedback(JARGON, world.id("book_taxi"))
    assert await first(agent, JARGON) == "book_taxi"
    await world.operator.control("subject.erase", subject=world.domain)
    assert await first(agent, JARGON) == untaught


async def test_feedback_needs_a_grant_and_lessons_need_an_operator(world):
    await register(world)
    agent = await world.agent(allow=[world.id("weather")])
    with pytest.raises(ReachError, match="403"):
        await agent.feedback(JARGON, world.id("book_taxi"))
    for method in ("learning.list", "learning.reset", "suggestion.list", "eval.list", "hint.list"):
        with pytest.raises(ReachError, match="403"):
            await agent.control(method)


async def test_only_the_newest_lessons_for_a_capability_are_stored(world):
    await register(world)
    agent = await world.agent()
    for n in range(26):
        await agent.feedback(f"cab {n}", world.id("book_taxi"))
    assert [each["query"] for each in await lessons_of(world, agent)] == [
        f"cab {n}" for n in range(25, 1, -1)
    ]


async def test_an_accepted_suggestion_helps_everyone_and_survives_registering_again(world):
    await register(world)
    ann, bob, taxi = await world.agent(), await world.agent(), world.id("book_taxi")
    for query in ("pumpkin forecast for Margaret", "the pumpkin forecast tonight"):
        await ann.bind(subject=world.domain).feedback(query, taxi)
    _, output, _ = await reach(world, "suggest", "--draft", "--json")
    (suggestion,) = [each for each in json.loads(output) if each["capability"] == taxi]
    assert suggestion["triggers"] == ["pumpkin", "forecast"]

    async def shown():
        return next(each for each in await bob.discover("pumpkin forecast") if each.name == "book_taxi")

    before = await shown()
    await world.operator.control("suggestion.accept", capability=taxi)
    await register(world, {"book_taxi": {"description": TOOLS["book_taxi"], "tags": {"team": "cars"}}})
    after = await shown()
    assert (after.description, after.tags) == (suggestion["description"], {"team": "cars"})
    assert after.score > before.score + 0.2
    assert taxi not in [each["capability"] for each in await world.operator.control("suggestion.draft")]
    await world.operator.control("suggestion.revert", capability=taxi)
    assert (await shown()).score == before.score

    for query in ("pumpkin coach for Margaret", "a pumpkin coach tonight"):
        await ann.bind(subject=world.domain).feedback(query, taxi)
    await world.operator.control("suggestion.draft")
    await world.operator.control("suggestion.accept", capability=taxi)
    assert "pumpkin" in (await shown()).description
    assert (await world.operator.control("subject.erase", subject=world.domain))["erased"]["wording"] == 1
    assert ((await shown()).description, (await shown()).score) == (before.description, before.score)


@pytest.mark.slow
async def test_workers_share_lessons_and_replay_them_at_start(world):
    await serve(world)
    agent = await world.agent()
    await agent.feedback(JARGON, world.id("book_taxi"))
    await world.replace_pool("discovery")
    await world.extra_worker("discovery")
    assert {await first(agent, JARGON) for _ in range(6)} == {"book_taxi"}
    queries = ["pumpkin time", "carriage at the ball"]
    for query in queries:
        await agent.discover(query)
        await agent.call(world.id("send_email"))

    async def known_everywhere():
        return {await first(agent, query) for query in queries for _ in range(4)} == {"send_email"}

    await eventually(known_everywhere)
    assert len(await lessons_of(world, agent)) == 3
