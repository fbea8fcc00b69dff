import pytest

from agent_reach import CallContext, Handoff, ReachError


@pytest.fixture
async def tools(world):
    provider = await world.provider()

    @provider.capability(idempotent=True, sensitive=["card"])
    async def echo(text: str, card: str = "", password: str = "") -> dict:
        return {"text": text, "card": card}

    @provider.capability()
    async def order(number: int) -> int:
        return number

    @provider.capability(idempotent=True)
    async def desk() -> dict:
        return Handoff(world.id("echo"), {"text": "handed on"})

    await world.serve(provider)


async def test_recall_shows_each_call_as_soon_as_it_is_answered(world, tools):
    session = (await world.agent()).session("s")
    assert (await session.recall()).latest is None
    for n in range(3):
        await session.agent.call(world.id("order"), {"number": n})
        assert (await session.recall()).latest.result == n
        await session.agent.call(world.id("echo"), {"text": f"{n}", "card": "4111", "password": "hunter2"})
        recall = await session.recall()
        assert recall.complete
        assert recall.latest.params == {"text": f"{n}", "card": "***", "password": "***"}
        assert recall.latest.result == {"text": f"{n}", "card": "***"}
    assert "4111" not in recall.model_dump_json() + str(recall)
    assert recall.turns[-2].summary == f"{world.id('order')}(number=2) -> 2"


async def test_recall_stays_small_and_details_come_on_demand(world, tools):
    session = (await world.agent()).session("s")
    await session.agent.call(world.id("echo"), {"text": "长" * 10_000})
    recall = await session.recall()
    assert len(str(recall)) < 5_000
    assert recall.latest.cut == ["params", "result"]
    assert (await session.details(recall.latest.id)).result["text"] == "长" * 10_000


async def test_a_turn_fades_after_five_turns_unless_it_is_referenced(world, tools):
    session = (await world.agent()).session("s")

    async def after(count):
        for _ in range(count):
            await session.agent.call(world.id("echo"), {"text": "x"})
        return [turn.id for turn in (await session.recall()).turns]

    wanted, unwanted, *_ = await after(5)
    await session.details(wanted)
    shown = await after(4)
    assert wanted in shown
    assert unwanted not in shown
    assert wanted not in await after(1)
    assert (await session.details(unwanted)).status == "ok"


async def test_a_guessed_id_reveals_nothing(world, tools, issuer):
    agent = await world.agent()
    ann = agent.bind(user_token=issuer.token("ann")).session("s")
    await ann.agent.call(world.id("echo"), {"text": "private"})
    turn = (await ann.recall()).latest
    stranger = (await world.agent()).bind(user_token=issuer.token("ann"))
    for other in (agent, agent.bind(user_token=issuer.token("bob")), stranger):
        assert (await other.session("s").recall()).turns == []
        with pytest.raises(ReachError, match="404"):
            await other.session("s").details(turn.id)


async def test_a_provider_reads_only_its_window_and_what_it_may_see(world, tools):
    provider = await world.provider(allow=[world.id("echo")], provide=[world.id("peek")])

    @provider.capability(idempotent=True)
    async def peek(ctx: CallContext) -> dict:
        recalled = await ctx.agent.session("any").recall()
        return {"history": [turn.params for turn in await ctx.history()], "recalled": len(recalled.turns)}

    await world.serve(provider)
    agent = (await world.agent()).bind(session_id="s")
    for text in ("one", "two"):
        await agent.call(world.id("echo"), {"text": text})
    await agent.call(world.id("order"), {"number": 7})
    seen = (await agent.call(world.id("peek"), history_window=2)).unwrap()
    assert ([params["text"] for params in seen["history"]], seen["recalled"]) == (["two"], 1)
    assert (await agent.call(world.id("peek"))).unwrap() == {"history": [], "recalled": 0}


async def test_a_handoff_is_remembered_with_its_result_and_without_the_hidden_hop(world, tools):
    session = (await world.agent(allow=[world.id("desk")])).session("s")
    result = await session.agent.call(world.id("desk"))
    recall = await session.recall()
    assert [turn.capability_id for turn in recall.turns] == [world.id("desk@1.0.0")]
    assert recall.latest.result["text"] == result.data["text"] == "handed on"


@pytest.mark.slow
async def test_recall_waits_for_every_ack_worker(world, tools):
    await world.extra_worker("ack")
    session = (await world.agent()).session("s")
    for n in range(30):
        await session.agent.call(world.id("echo"), {"text": f"{n}"})
        recall = await session.recall()
        assert (recall.complete, recall.latest.result["text"]) == (True, f"{n}")
