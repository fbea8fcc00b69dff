import asyncio
import inspect
import json
import re
import runpy
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach import Result, Status
from agent_reach.callables import tool_names
from agent_reach.tools import Toolbox, anthropic_tools, mcp_tools, openai_tools

EXAMPLES = Path(__file__).parents[2] / "examples" / "agent_loops"
FORECAST = '{"status":"ok","data":{"city":"Oslo","days":2}}'
quick = settings(max_examples=60, derandomize=True, deadline=None)
values = st.recursive(
    st.none()
    | st.integers()
    | st.builds(lambda text, times: text * times, st.text(max_size=5), st.integers(0, 300)),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.text(max_size=9), inner, max_size=8),
    max_leaves=15,
)


def test_every_format_has_the_same_three_tools():
    formats = [
        [(each["name"], each["input_schema"]) for each in anthropic_tools()],
        [(each["function"]["name"], each["function"]["parameters"]) for each in openai_tools()],
        [(each["name"], each["parameters"]) for each in openai_tools("responses")],
        [(each["name"], each["inputSchema"]) for each in mcp_tools()],
    ]
    assert len(formats[0]) == 3 and all(each == formats[0] for each in formats)


@quick
@given(values, st.integers(200, 3_000))
def test_for_model_is_valid_json_within_its_limit(data, max_chars):
    text = Result(data=data, task_id="f" * 32).for_model(max_chars)
    shown = json.loads(text)
    assert len(text) <= max_chars and shown["status"] == "ok"
    assert shown["task_id"] == "f" * 32 if "truncated" in shown else shown.get("data") == data


def test_for_model_keeps_the_shape_and_says_what_it_cut():
    rows = [{"id": number, "note": "n" * 20} for number in range(50_000)]
    shown = json.loads(Result(data={"rows": rows, "total": 50_000}).for_model(max_chars=1_000))
    *kept, note = shown["data"]["rows"]
    assert len(kept) > 15 and kept == rows[: len(kept)]
    assert (note, shown["data"]["total"]) == (f"… ({50_000 - len(kept):,} more items)", 50_000)
    failure = json.loads(Result.of(Status.TOOL_ERROR, "no " * 600).for_model(200))
    assert failure["next_action"] == "give_up" and failure["error"].startswith("no no")


@quick
@given(st.sets(st.from_regex(r"[ab._]{1,2}/([ab._天]{1,3}|a{60,70})", fullmatch=True), max_size=12))
def test_tool_names_are_unique_and_fit_any_api(paths):
    names = tool_names(paths).values()
    assert len(set(names)) == len(paths)
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in names)


async def test_a_loop_over_the_three_tools(world, shop):
    toolbox = Toolbox(await world.agent())
    found = json.loads((await toolbox.run("find_capabilities", '{"query": "rain in Oslo", "limit": 1}')).text)
    call = {"capability": found["candidates"][0]["capability_id"], "params": {"city": "Oslo", "days": 2}}
    assert (await toolbox.run("call_capability", call)).text == FORECAST
    for name, arguments in (("forecast", {}), ("get_task", "{oops"), ("get_task", {"task_id": "none"})):
        assert (await toolbox.run(name, arguments)).is_error
    for _ in range(2):
        await toolbox.run("call_capability", {"capability": world.id("charge"), "params": {"cents": 2}})
    assert shop.charges == [2, 2]


async def test_capabilities_as_callables(world, shop):
    schema = {
        "type": "object",
        "properties": {"from": {"type": "string"}, "page-size": {"type": "integer"}, "json": {"enum": ["a"]}},
        "required": ["from"],
        "additionalProperties": False,
    }
    odd = {"domain": world.domain, "name": "odd.one", "input_schema": schema}
    await world.operator.control("register", capabilities=[odd, odd | {"version": "2.0.0"}])
    agent = await world.agent(allow=[world.id("forecast"), world.id("odd*")])
    forecast, odd_one = await agent.tools(world.id("*"))
    assert (forecast.__name__, forecast.__doc__) == ("forecast", "The weather forecast for a city.")
    assert await forecast(city="Oslo", days=2) == FORECAST
    assert json.loads(await forecast(city=1))["next_action"] == "fix_params"
    assert (odd_one.__name__, odd_one.capability_id) == ("odd_one", world.id("odd.one@2.0.0"))
    assert list(inspect.signature(odd_one).parameters) == ["from_", "page_size", "json_"]
    assert json.loads(await odd_one(from_="x", page_size=3, json_=None))["status"] == "no_provider"


@pytest.mark.parametrize("example", ["with_langgraph.py", "with_pydantic_ai.py"])
async def test_the_examples(world, shop, buyer, capsys, example):
    # Its imports take seconds, in which the provider on this loop must go on beating.
    loaded = await asyncio.to_thread(runpy.run_path, str(EXAMPLES / example))
    await loaded["main"](world.id("*"), buyer["url"])
    printed = capsys.readouterr().out
    assert FORECAST in printed
    assert example == "with_langgraph.py" or "'required': ['city']" in printed
