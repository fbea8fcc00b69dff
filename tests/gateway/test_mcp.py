import asyncio
import json
import os

import pytest
from mcp import Client, StdioServerParameters

from tests.gateway.support import REACH, mcp_client, output_of, request
from tests.world import eventually


async def find_and_call(client, world):
    tools = (await client.list_tools()).tools
    assert [tool.name for tool in tools] == ["find_capabilities", "call_capability", "get_task"]
    # A token of JSON is seldom under two characters.
    assert sum(len(tool.model_dump_json(exclude_none=True)) for tool in tools) < 2_000
    found = await client.call_tool("find_capabilities", {"query": "will it rain in Oslo"})
    candidates = found.structured_content["candidates"]
    assert all(each["capability_id"].startswith(world.id("")) for each in candidates)
    assert candidates[0]["input_schema"]["required"] == ["city"]
    call = {"capability": candidates[0]["capability_id"], "params": {"city": "Oslo"}}
    answer = await client.call_tool("call_capability", call)
    assert json.loads(answer.content[0].text) == {"status": "ok", "data": {"city": "Oslo", "days": 1}}
    denied = await client.call_tool("call_capability", {"capability": "elsewhere/tool"})
    assert (denied.is_error, denied.structured_content["status"]) == (True, "denied")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_official_python_client(world, shop, buyer, issuer, mode):
    async with mcp_client(buyer["gateway"], buyer["token"], mode, **{"Reach-Session-Id": "s1"}) as client:
        assert client.protocol_version == {"auto": "2026-07-28", "legacy": "2025-11-25"}[mode]
        await find_and_call(client, world)
        meta = {"agent-reach/user_token": issuer.token("ada"), "traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
        who = await client.call_tool("call_capability", {"capability": world.id("whoami")}, meta=meta)
        seen = who.structured_content["data"]
        assert (seen["user"], seen["session_id"], seen["trace_id"]) == ("ada", "s1", "a" * 32)

        reports = []

        async def on_progress(*report):
            reports.append(report)
            shop.release.set()

        charge = {"capability": world.id("charge"), "params": {"cents": 1, "slowly": True}}
        assert not (await client.call_tool("call_capability", charge, progress_callback=on_progress)).is_error
        assert reports == [(0.5, 1, "asking the bank")]


async def test_reach_mcp_on_stdio(world, shop, buyer):
    server = StdioServerParameters(
        command=REACH[0], args=[*REACH[1:], "mcp"], env={"REACH_URL": buyer["url"]}
    )
    async with Client(server) as client:
        await find_and_call(client, world)


async def test_reach_mcp_is_never_the_operator_and_survives_bad_lines(world, shop):
    call = {"name": "call_capability", "arguments": {"capability": world.id("whoami")}}
    messages = [request("initialize", {"protocolVersion": "2024-11-05"}), request("tools/call", call, 2)]
    lines = b"not json\n\n" + b"".join(json.dumps(each).encode() + b"\r\n" for each in messages)
    env = os.environ | {"REACH_HOME": str(world.stack.home), "REACH_URL": ""}
    printed = await output_of(*REACH, "mcp", stdin=lines, env=env)
    answers = {each["id"]: each for each in map(json.loads, printed.splitlines())}
    assert answers[None]["error"]["code"] == -32700
    assert answers[1]["result"]["protocolVersion"] == "2024-11-05"
    assert "'dev' may not call" in answers[2]["result"]["content"][0]["text"]


async def test_a_malformed_call_gets_the_right_shape(world, shop, http):
    forecast = world.id("forecast")
    for arguments in (
        None,
        [],
        {"capability": forecast, "city": "Oslo"},
        {"capability": forecast, "params": "{}"},
    ):
        answer = await http.tool("call_capability", arguments)
        assert answer["next_action"] == "fix_params"
        assert answer["expected"]["properties"]["params"]["type"] == "object"
    answer = await http.tool(
        "call_capability", {"capability": forecast, "params": {"city": "Oslo", "days": "2"}}
    )
    assert answer["problems"][0]["pointer"] == "/days"
    assert answer["input_schema"]["properties"]["days"]["type"] == "integer"
    assert answer["suggested_params"] == {"city": "Oslo", "days": 2}
    unknown = await http.post(request("tools/call", {"name": ["forecast"]}), "/mcp")
    assert "call_capability" in unknown.json()["error"]["message"]
    assert (await http.client.get("/mcp")).status_code == 405


async def test_a_long_call_returns_a_task_handle(world, shop, hasty, http):
    charge = {"capability": world.id("charge"), "params": {"cents": 1, "slowly": True}}
    calls = (charge, {"capability": world.id("linger")})
    handles = await asyncio.gather(*(hasty.tool("call_capability", each) for each in calls))
    assert [each["next_action"] for each in handles] == ["wait", "wait"]
    again, polled = await asyncio.gather(
        hasty.tool("call_capability", charge), hasty.tool("get_task", {"task_id": handles[1]["task_id"]})
    )
    assert (again["task_id"], polled["next_action"]) == (handles[0]["task_id"], "wait")
    shop.release.set()
    ended = [await http.tool("get_task", {"task_id": each["task_id"]}) for each in handles]
    assert [each["data"] for each in ended] == [{"receipt": 1}, "done"]
    assert (await http.tool("call_capability", charge))["data"] == {"receipt": 2}


async def settled(http):
    async def all_settled():
        return all(task["state"] == "settled" for task in (await http.result("task.list"))["data"])

    await eventually(all_settled)


async def test_a_repeat_of_an_undelivered_call_joins_it_at_any_gateway(world, shop, http, hasty):
    charge = {"capability": world.id("charge"), "params": {"cents": 9, "slowly": True}}
    broken = asyncio.ensure_future(http.tool("call_capability", charge))
    await eventually(lambda: shop.charges)
    broken.cancel()
    await http.result("task.list")
    shop.release.set()
    await settled(http)

    elsewhere = await http.tool("call_capability", charge, reach_session_id="another")
    assert elsewhere["data"] == {"receipt": 2}
    repeat = await hasty.tool("call_capability", charge)
    if repeat.get("next_action") == "wait":
        repeat = await http.tool("get_task", {"task_id": repeat["task_id"]})
    assert repeat["data"] == {"receipt": 1}
    for receipt in (3, 4):
        assert (await http.tool("call_capability", charge))["data"] == {"receipt": receipt}


async def test_a_cancelled_request_was_not_delivered(world, shop, http):
    session = (await http.post(request("initialize"), "/mcp")).headers["mcp-session-id"]
    charge = {"capability": world.id("charge"), "params": {"cents": 9, "slowly": True}}
    given_up = asyncio.ensure_future(http.tool("call_capability", charge, mcp_session_id=session))
    await eventually(lambda: shop.charges)
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    assert (await http.post(cancel, "/mcp", mcp_session_id=session)).status_code == 202
    shop.release.set()
    await given_up
    assert (await http.tool("call_capability", charge))["replayed"]
    assert shop.charges == [9]


async def test_a_model_is_never_offered_the_confirm_retry(world, shop, http):
    charge = {"capability": world.id("charge"), "params": {"cents": 13}}
    first, repeat = [await http.tool("call_capability", charge) for _ in range(2)]
    for answer in (first, repeat, await http.tool("get_task", {"task_id": first["task_id"]})):
        assert (answer["status"], answer["next_action"]) == ("outcome_unknown", "give_up")
        assert "retry" not in json.dumps(answer)
    assert shop.charges == [13]


async def test_a_stateless_request_must_agree_with_its_headers(http):
    def listing(revision):
        meta = {"io.modelcontextprotocol/protocolVersion": revision}
        return request("tools/list", {"_meta": meta | {"io.modelcontextprotocol/clientCapabilities": {}}})

    for body, revision, method, code in [
        (request("tools/list"), "2026-07-28", "tools/list", -32602),
        (listing("2026-07-28"), "2026-07-28", "tools/call", -32020),
        (listing("2099-01-01"), "2099-01-01", "tools/list", -32022),
    ]:
        response = await http.post(body, "/mcp", mcp_protocol_version=revision, mcp_method=method)
        assert (response.status_code, response.json()["error"]["code"]) == (400, code)


async def test_large_results_are_cut_and_images_come_whole(world, buyer):
    provider, picture = (
        await world.provider(),
        {"type": "image", "data": "QUJD" * 9_000, "mimeType": "image/png"},
    )

    @provider.capability()
    async def report(as_picture: bool) -> dict:
        return {"content": [picture]} if as_picture else {"text": "x" * 30_000}

    await world.serve(provider)
    async with mcp_client(buyer["gateway"], buyer["token"]) as client:
        long, drawn = [
            await client.call_tool(
                "call_capability", {"capability": world.id("report"), "params": {"as_picture": each}}
            )
            for each in (False, True)
        ]
        whole = await client.call_tool(
            "get_task", {"task_id": long.structured_content["task_id"], "max_chars": 40_000}
        )
    assert len(long.content[0].text) <= 20_000 and whole.structured_content["data"] == {"text": "x" * 30_000}
    assert drawn.content[1].data == picture["data"] and len(drawn.content[0].text) < 200
