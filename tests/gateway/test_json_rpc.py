import asyncio
import json

import jsonschema_rs
import pytest

from agent_reach import ReachError, protocol
from agent_reach.client import GatewayUnreachable, ReachClient
from tests.gateway.support import request
from tests.world import eventually

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


async def test_the_four_stages(world, shop, http):
    found = await http.result("discover", {"query": "will it rain in Oslo", "domain_filter": world.domain})
    call = {"capability": found["candidates"][0]["capability_id"], "params": {"city": "上海"}}
    assert (await http.result("propose", call))["params"] == {"city": "上海", "days": 1}
    result = await http.result("execute", call)
    assert (result["status_code"], result["data"]) == (200, {"city": "上海", "days": 1})
    [record] = await world.audit(trace_id=result["trace_id"])
    assert (record["caller"], record["via"]) == (f"{world.domain}-buyer", "gateway")

    error = (await http.rpc("propose", call | {"params": {"city": "Oslo", "days": "2"}}))["error"]
    assert error["code"] == protocol.INVALID_PARAMS
    assert error["data"]["suggested_params"] == {"city": "Oslo", "days": 2}
    refused = (await http.rpc("execute", {"capability": world.id("charge"), "params": {"cents": 0}}))["error"]
    assert (refused["code"], refused["message"]) == (424, "Nothing to charge.")


async def test_tasks_are_their_submitters_alone(world, shop, http, http_as):
    receipt = await http.result("submit", {"capability": world.id("linger")})
    task = {"task_id": receipt["task_id"]}
    assert receipt["status"] == "accepted"
    stranger = http_as((await world.identity(allow=["*"]))["token"])
    for method in ("task.get", "task.wait", "task.cancel"):
        assert (await stranger.rpc(method, task))["error"]["code"] == 404
    assert [each["task_id"] for each in (await http.result("task.list"))["data"]] == [task["task_id"]]
    shop.release.set()
    assert (await http.result("task.wait", task))["data"] == "done"
    assert (await http.result("task.get", task))["data"]["state"] == "settled"


async def test_user_session_key_and_trace_travel_by_header_or_by_parameter(world, shop, http, issuer):
    token = issuer.token("ada")
    by_header = await http.result(
        "execute",
        {"capability": world.id("whoami")},
        reach_user_token=token,
        reach_session_id="s1",
        traceparent=f"00-{TRACE}-00f067aa0ba902b7-01",
    )
    assert [by_header["data"][name] for name in ("user", "session_id", "trace_id")] == ["ada", "s1", TRACE]
    assert (await world.audit(trace_id=TRACE))[0]["parent_span"] == "00f067aa0ba902b7"

    context = {"session_id": "s2", "history_window": 10, "user_token": token}
    invoked = await http.result(
        "invoke",
        {"agent": world.id("whoami"), "context": context},
        traceparent=f"00-{'0' * 32}-{'1' * 16}-01",
    )
    seen = invoked["result"]["whoami"]
    assert (seen["user"], seen["session_id"]) == ("ada", "s2")
    assert seen["context"] == {"session_id": "s2", "history_window": 10}
    assert seen["trace_id"] != "0" * 32

    charge = {"capability": world.id("charge"), "params": {"cents": 5}}
    await http.result("execute", charge, idempotency_key="k")
    assert (await http.result("execute", charge | {"idempotency_key": "k"}))["replayed"]
    batch = [request("execute", charge, id) for id in (1, 2)]
    for _ in range(2):
        await http.post(batch, idempotency_key="batch")
    assert shop.charges == [5, 5, 5]


async def test_batches_and_notifications(world, shop, http):
    notification = {
        "jsonrpc": "2.0",
        "method": "execute",
        "params": {"capability": world.id("charge"), "params": {"cents": 7}},
    }
    good = request("execute", {"capability": world.id("forecast"), "params": {"city": "Oslo"}}, "a")
    answers = (await http.post([good, notification, 1, request("nothing", id=0)])).json()
    assert [(each["id"], each.get("error", {}).get("code")) for each in answers] == [
        ("a", None),
        (None, protocol.INVALID_REQUEST),
        (0, protocol.METHOD_NOT_FOUND),
    ]
    for body in (notification, [notification, notification | {"method": "nothing"}]):
        response = await http.post(body)
        assert (response.status_code, response.content) == (204, b"")
    assert shop.charges == [7, 7, 7]


async def test_bad_requests_are_named_and_audited(world, http):
    cases = [
        (b"{", protocol.PARSE_ERROR),
        (b"", protocol.PARSE_ERROR),
        (b'{"a": NaN}', protocol.PARSE_ERROR),
        (b'"\\ud800"', protocol.PARSE_ERROR),
        (b"[" * 100_000, protocol.PARSE_ERROR),
        ([], protocol.INVALID_REQUEST),
        ([request("discover")] * 101, protocol.INVALID_REQUEST),
        ({"method": "discover", "id": 1}, protocol.INVALID_REQUEST),
        (request("discover", id=[1]), protocol.INVALID_REQUEST),
        (request("identity.add"), protocol.METHOD_NOT_FOUND),
        (request("execute", ["a/b"]), protocol.INVALID_PARAMS),
        (request("execute", {"capability": "a/b", "on_behalf_of": "operator"}), protocol.INVALID_PARAMS),
        (request("invoke", {"payload": {"tools": "one"}}), protocol.INVALID_PARAMS),
        (request("invoke"), protocol.INVALID_PARAMS),
    ]
    for body, code in cases:
        assert (await http.post(body)).json()["error"]["code"] == code, body
    await world.audit(len(cases), caller=f"{world.domain}-buyer")
    assert "result" in (await http.post(b"\xef\xbb\xbf" + json.dumps(request("task.list")).encode())).json()


async def test_invoke_routes_by_agent_by_id_and_by_tools(world, shop, http):
    weather = {"city": "Oslo", "days": 1}
    for params in (
        {"agent": world.domain, "payload": {"tools": ["forecast"], "city": "Oslo"}},
        {"agent": world.id("forecast@1"), "payload": {"city": "Oslo"}},
        {"agent": world.id("forecast"), "payload": {"tools": ["forecast"], "city": "Oslo"}},
        {"payload": {"tools": ["forecast"], "city": "Oslo"}},
        {"payload": {"tools": [world.id("forecast")], "city": "Oslo"}},
    ):
        answer = await http.result("invoke", params)
        assert (answer["agent"], answer["tool_name"]) == (world.domain, "forecast")
        assert answer["result"] == {"forecast": weather} and answer["trace_id"]
    by_name = await http.result("invoke", {"agent": "forecast", "payload": {"city": "Oslo"}})
    assert by_name["result"] == {"forecast": weather}

    both = {"agent": world.domain, "payload": {"tools": ["forecast", "charge"], "city": "Oslo", "cents": 3}}
    for _ in range(2):
        answer = await http.result("invoke", both, idempotency_key="once")
        assert answer["result"] == {"forecast": weather, "charge": {"receipt": 1}}
    alone = {"agent": world.domain, "payload": {"tools": ["charge"], "cents": 3}}
    assert (await http.result("invoke", alone, idempotency_key="once"))["replayed"] and shop.charges == [3]
    both["payload"]["cents"] = 0
    partial = (await http.rpc("invoke", both))["error"]["data"]
    assert (partial["tool_name"], partial["result"]) == ("charge", {"forecast": weather})
    assert {each["trace_id"] for each in partial["calls"].values()} == {partial["trace_id"]}


async def test_invoke_never_picks_a_side_effect_among_several_tools(world, shop, http, http_as):
    unlisted = {"agent": world.domain, "payload": {"city": "Oslo", "cents": 3}}
    assert "payload.tools" in (await http.rpc("invoke", unlisted))["error"]["message"]
    mistaken = {"agent": world.domain, "payload": {"city": 7}}
    assert "payload.tools" in (await http.rpc("invoke", mistaken))["error"]["message"]
    assert shop.charges == []

    narrow = http_as((await world.identity(allow=[world.id("forecast"), world.id("charge")]))["token"])
    fitting = await narrow.result("invoke", {"agent": world.domain, "payload": {"city": "Oslo"}})
    assert list(fitting["result"]) == ["forecast"]
    assert "whoami" not in (await narrow.rpc("invoke", unlisted))["error"]["message"]
    for name in ("whoami", "no_such_tool"):
        assert (await narrow.rpc("invoke", {"agent": name}))["error"]["code"] == 403


async def test_streams_are_server_sent_events_and_end_with_their_reader(world, shop, http):
    def counting(up_to):
        return request(
            "execute", {"capability": world.id("count"), "params": {"up_to": up_to}, "stream": True}
        )

    response = await http.post(counting(40))
    assert response.headers["content-type"] == "text/event-stream"
    events = [each.split("\ndata: ") for each in response.text.split("\n\n") if each.startswith("event")]
    assert events[:-1] == [["event: chunk", str(number)] for number in range(1, 41)]
    assert (events[-1][0], json.loads(events[-1][1])["result"]["status"]) == ("event: result", "ok")

    async with http.client.stream("POST", "/gateway", json=counting(10**9)) as endless:
        async for line in endless.aiter_lines():
            if line.startswith("data"):
                break
    await eventually(lambda: shop.stopped == 2)
    assert '"code":-32602' in (await http.post(counting("many"))).text


async def test_the_openapi_document_describes_real_traffic(world, shop, http):
    document = (await http.client.get("/openapi.json")).json()
    operation = document["paths"]["/gateway"]["post"]

    def fits(value, part):
        schema = part["content"]["application/json"]["schema"] | {"components": document["components"]}
        return jsonschema_rs.is_valid(schema, value)

    asked = request("invoke", {"agent": world.domain, "payload": {"tools": ["forecast"], "city": "Oslo"}})
    assert fits(asked, operation["requestBody"])
    assert not fits(request("discover", {"top_k": 1}), operation["requestBody"])
    assert fits((await http.post(asked)).json(), operation["responses"]["200"])


async def test_reach_client(world, shop, buyer, monkeypatch):
    monkeypatch.setenv("REACH_TOKEN", buyer["token"] + "\r\n")

    def use():
        with ReachClient(gateway_url=buyer["gateway"]) as client:
            answer = client.invoke(
                agent=world.domain,
                payload={"tools": ["forecast"], "city": "Oslo"},
                context={"session_id": "s_abc", "history_window": 10},
                timeout=30,
            )
            assert answer.result == {"forecast": {"city": "Oslo", "days": 1}}
            assert client.discover("take a payment").candidates[0].name == "charge"
            assert client.propose(world.id("charge"), {"cents": "4"}).suggested_params == {"cents": 4}
            task_id = client.submit(world.id("charge"), {"cents": 4}).task_id
            assert client.request("task.wait", task_id=task_id).data == {"receipt": 1}
            with pytest.raises(ReachError, match="403"):
                client.invoke("elsewhere").unwrap()
        with ReachClient(buyer["gateway"], "wrong") as client:
            assert client.call(world.id("forecast")).status == "unauthenticated"
        with (
            ReachClient(f"{buyer['gateway']}/wrong") as client,
            pytest.raises(GatewayUnreachable, match="Check the URL"),
        ):
            client.discover("anything")

    await asyncio.to_thread(use)
    monkeypatch.delenv("REACH_TOKEN")
    with pytest.raises(ValueError, match="REACH_TOKEN"):
        ReachClient(buyer["gateway"])
