import json

import pytest

from tests.memory.support import JARGON, TOOLS, MockModel, comes_first, first, reach, register, serve
from tests.world import eventually

WELL_WORDED = {
    "description": "Translates text. Use it when something is in a foreign language.",
    "examples": ["Say this in French", "这句话什么意思"],
    "counter_examples": ["Fix my spelling"],
}
CASES = [
    {"query": "will it rain in Oslo", "gold": "weather"},
    {"query": "get me a cab to the station", "gold": ["book_taxi"]},
    {"query": "the price of an Apple share", "gold": ["send_email"]},
]


async def test_eval_reports_and_fails_under_a_threshold(world, tmp_path):
    await register(world)
    (tmp_path / "cases").write_text("\r\n".join(map(json.dumps, CASES)), encoding="utf-8-sig")
    options = ("--domain", world.domain, "-k", "1", "--min-top1", "0.7", "--json")
    code, output, errors = await reach(world, "eval", str(tmp_path / "cases"), *options)
    report = json.loads(output)
    assert report["top_1"] == report["recall"] == report["ndcg"] == pytest.approx(2 / 3)
    assert report["confused"] == [{"expected": "send_email", "got": world.id("stock_price"), "count": 1}]
    assert (code, errors.strip()) == (1, "Top-1 is 0.667, under the threshold of 0.7.")


async def alerted(world):
    alerts = await world.operator.control("alert.list")
    return [
        each["message"]
        for each in alerts
        if (each["kind"], each["subject"]) == ("recall_dropped", world.domain)
    ]


async def store_set(world):
    await register(world)
    name = (await world.identity(allow=[world.id("*")]))["name"]
    await world.operator.control("eval.save", name=world.domain, cases=CASES[:2], identity=name, k=1)
    assert (await world.operator.control("eval.run", name=world.domain))["recall"] == 1
    await world.operator.control("capability.set_state", capability=world.id("weather"), state="retired")


async def test_a_stored_set_raises_an_alert_while_recall_is_down(world):
    await store_set(world)
    assert not await alerted(world)
    await world.operator.control("eval.run", name=world.domain)
    assert "is 0.500. Its best was 1.000" in (await alerted(world))[0]
    await world.operator.control("capability.set_state", capability=world.id("weather"), state="active")
    await world.operator.control("eval.run", name=world.domain)
    assert not await alerted(world)


@pytest.mark.slow
async def test_stored_sets_run_on_a_schedule(world):
    await store_set(world)
    await world.extra_worker("discovery", REACH_EVAL_EVERY_HOURS="0.0003")
    await eventually(lambda: alerted(world))


async def test_lint_lists_gaps_and_collisions_among_what_the_caller_sees(world):
    await register(
        world, {"weather": TOOLS["weather"], "the_weather": TOOLS["weather"], "translate": WELL_WORDED}
    )
    wide = (await world.identity(allow=[world.id("*")]))["name"]
    code, output, _ = await reach(world, "lint", "--as", wide, "--json")
    findings = {
        each["capability"]: (len(each["needs"]), each["collides_with"]) for each in json.loads(output)
    }
    weather, twin = world.id("weather"), world.id("the_weather")
    assert (code, findings) == (1, {weather: (3, [twin]), twin: (3, [weather])})
    (alone,) = await (await world.agent(allow=[weather])).control("lint")
    assert (alone["capability"], alone["collides_with"]) == (weather, [])


@pytest.mark.slow
async def test_a_setting_makes_the_wording_mandatory(world):
    await world.replace_pool("control", REACH_REQUIRE_WORDING="true")
    outcome = await register(world, {"weather": TOOLS["weather"], "translate": WELL_WORDED})
    assert outcome.registered == [world.id("translate@1.0.0")]
    assert "two examples, a counter-example" in outcome.skipped[0].reason


async def test_a_language_model_writes_triggers_drafts_and_summaries(world):
    def answer(task, material):
        if "missed" in material:
            return '```json\n{"description": "Use it when you need wheels.", "triggers": ["wheels"]}\n```'
        if "status" in material:
            return (
                json.dumps({"summary": "A taxi is coming. " * 20})
                if material["result"] == "book_taxi"
                else None
            )
        return json.dumps({"triggers": ["pumpkin o'clock"] if material["description"] == cab else []})

    cab = f"Order a taxi ({world.domain})."
    model = world.cleanup.enter_context(MockModel(answer))
    await world.replace_pool(
        "control",
        REACH_LLM_URL=model.url,
        REACH_LLM_MODEL="small",
        REACH_LLM_API_KEY="key",
        REACH_SUGGEST_EVERY_HOURS="0.0002",
    )
    await serve(world, TOOLS | {"book_taxi": cab})
    agent, taxi = await world.agent(), world.id("book_taxi")
    assert await first(agent, "send an email") == "send_email"

    async def triggered():
        found = await agent.discover("pumpkin o'clock", context={"learn": False})
        return await comes_first(agent, "pumpkin o'clock", "book_taxi") and found[0].score > 0.5

    await eventually(triggered)
    path, authorization, body = model.requests[0]
    assert (path, authorization, body["model"]) == ("/v1/chat/completions", "Bearer key", "small")

    for query in (JARGON, "wheels up"):
        await agent.feedback(query, taxi)

    async def drafted():
        return [
            each for each in await world.operator.control("suggestion.list") if each["capability"] == taxi
        ]

    assert (await eventually(drafted))[0]["description"] == "Use it when you need wheels."

    session = agent.session("s")
    for name in ("book_taxi", "weather"):
        await session.agent.call(world.id(name))
    written, fallen_back = (turn.summary for turn in (await session.recall()).turns)
    assert written.startswith("A taxi is coming.")
    assert len(written) == 200
    assert fallen_back == f'{world.id("weather")}() -> "weather"'
