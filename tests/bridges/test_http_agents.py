import asyncio
import base64
import gzip
import json
import os
import sys
from urllib.parse import parse_qs

import httpx
import jwt
import pytest
from aiohttp import web

from reach_broker.sources.imports import register_document
from reach_contracts import limits
from tests.bridges.mocks import add_agent, done, mock, redirect, removed_afterwards, set_secret
from tests.world import eventually

ORDER_QUERY = """\ufeffname: {name}\r
version: 1.10\r
description: Look up an order's status and shipping date\r
capabilities:\r
  - id: query_order\r
    input: {{user_id: string, order_id: string}}\r
    output: {{status: string, ship_date: string}}\r
endpoint: {{url: "{url}/invoke", timeout: 15s}}\r
auth: {{type: gateway_token}}\r
"""


async def test_a_service_joins_with_a_file_and_learns_who_calls(world):
    service = await mock(world, lambda seen: done(seen, {"status": "shipped"}) | {"confidence": 0.9})
    data = ORDER_QUERY.format(name=world.domain, url=service.url).encode()
    outcome = removed_afterwards(world, await register_document(world.operator, data))
    assert (outcome.registered, outcome.warnings) == ([world.id("query_order@1.10.0")], [])

    agent = (await world.agent("shop")).bind(session_id="s1")
    found = await agent.discover("where is my order", domain_filter=world.domain)
    params = {"user_id": "u", "order_id": "7"}
    forged = {"locale": "nb", "caller": "operator"}
    result = await agent.call(found[0].capability_id, params | {"tools": ["drop_all"]}, context=forged)
    assert (result.data, result.confidence) == ({"status": "shipped"}, 0.9)

    [seen] = service.seen
    context, caller = seen.json["context"], f"{world.domain}-shop"
    assert (seen.url, seen.json["payload"]) == ("/invoke", params | {"tools": ["query_order"]})
    assert [context[key] for key in ("locale", "caller", "session_id", "hop")] == ["nb", caller, "s1", 1]
    assert seen.headers["traceparent"].split("-")[1] == result.trace_id
    assert seen.headers["Idempotency-Key"] and seen.headers["X-Reach-Hop"] == "1"
    token = seen.headers["X-Reach-Token"]
    assert seen.headers["Authorization"] == f"Bearer {token}"
    async with httpx.AsyncClient(trust_env=False) as http:
        keys = (await http.get(f"{(await world.identity())['gateway']}/.well-known/jwks.json")).json()
    assert (
        jwt.decode(token, jwt.PyJWKSet.from_dict(keys).keys[0], audience=outcome.source)["caller"] == caller
    )

    async def history():
        await agent.call(world.id("query_order"), params, history_window=5)
        return service.seen[-1].json["context"]["history"]

    assert (await eventually(history))[0]["result"] == {"status": "shipped"}
    again = await register_document(world.operator, data)
    assert (again.registered, again.new, again.changed, again.source_changed) == (
        outcome.registered,
        [],
        [],
        False,
    )


async def test_failures_say_whether_the_call_may_have_run(world):
    bomb = gzip.compress(b" " * (limits.RESULT_BYTES + 1))
    answers = {
        "hang_up": (lambda seen: seen.hang_up(), "outcome_unknown"),
        "too_slow": (lambda seen: asyncio.sleep(30), "outcome_unknown"),
        "http_500": (lambda seen: web.Response(status=500), "outcome_unknown"),
        "http_503": (lambda seen: web.Response(status=503, headers={"Retry-After": "0"}), "outcome_unknown"),
        "see_other": (lambda seen: redirect(303, "/gone"), "outcome_unknown"),
        "http_400": (lambda seen: web.Response(status=400, text="no such order"), "tool_error"),
        "refuses": (lambda seen: {"error": {"message": "no such order"}}, "tool_error"),
        "http_429": (lambda seen: web.Response(status=429, headers={"Retry-After": "600"}), "rate_limited"),
        "html": (lambda seen: web.Response(text="<html>"), "invalid_output"),
        "huge": (
            lambda seen: web.Response(body=bomb, headers={"Content-Encoding": "gzip"}),
            "invalid_output",
        ),
    }

    def answer(seen):
        return answers[seen.json["payload"]["tools"][0]][0](seen) if seen.body else web.Response(status=404)

    service = await mock(world, answer)
    await add_agent(world, {"url": service.url, "timeout": 2}, answers)
    calls = (world.operator.call(world.id(name), timeout_ms=30_000) for name in answers)
    results = dict(zip(answers, await asyncio.gather(*calls), strict=True))
    assert {name: each.status for name, each in results.items()} == {k: v[1] for k, v in answers.items()}
    assert sum(seen.method == "POST" for seen in service.seen) == len(answers)
    assert "no such order" in results["http_400"].error.message
    assert "HTTP 500" in results["http_500"].error.message
    assert results["http_429"].error.retry_after_ms == 600_000

    await service.stop()
    refused = await world.operator.call(world.id("refuses"))
    assert refused.status in ("network_error", "no_provider") and refused.error.next_action == "retry_later"


async def test_an_idempotent_call_is_retried_with_the_same_key(world):
    service = await mock(
        world, lambda seen: done(seen) if len(service.seen) > 1 else web.Response(status=503)
    )
    await add_agent(world, service.url, [{"id": "look", "idempotent": True}])
    result = await world.operator.call(world.id("look"))
    assert (result.data, result.retry_count) == ("done", 1)
    assert len({seen.headers["Idempotency-Key"] for seen in service.seen}) == 1


@pytest.mark.parametrize("has_health_url", [True, False])
async def test_an_unhealthy_service_goes_offline_and_its_tasks_wait(world, has_health_url):
    status = [200]
    service = await mock(world, lambda seen: done(seen) if seen.body else web.Response(status=status[0]))
    endpoint = {"url": service.url, "health_interval": "100ms"}
    await add_agent(world, endpoint | ({"health_url": f"{service.url}/up"} if has_health_url else {}))
    status[0] = 503
    if not has_health_url:
        await service.stop()

    async def is_offline():
        return (await world.operator.propose(world.id("look"))).status == "no_provider"

    await eventually(is_offline)
    task = await world.operator.submit(world.id("look"))
    status[0] = 200
    if not has_health_url:
        await service.start()
    assert (await task.result(20_000)).data == "done"


async def test_each_kind_of_auth_reaches_the_service_and_is_never_shown(world):
    secret = "s3cret/+&value"
    reference = f"env:{set_secret(world, secret)}"
    basic = base64.b64encode(f"ann:{secret}".encode()).decode()
    service = await mock(
        world, lambda seen: web.Response(status=403, text=f"{seen.url} {dict(seen.headers)}")
    )
    kinds = [
        ({"type": "bearer", "token": reference}, "Authorization", f"Bearer {secret}"),
        ({"type": "basic", "username": "ann", "password": reference}, "Authorization", f"Basic {basic}"),
        ({"type": "api_key", "key": reference}, "X-API-Key", secret),
        ({"type": "api_key", "key": reference, "name": "k", "location": "cookie"}, "Cookie", f"k={secret}"),
        ({"type": "api_key", "key": reference, "name": "k", "location": "query"}, None, None),
    ]
    for auth, header, value in kinds:
        await add_agent(world, f"{service.url}/?a=1", auth=auth)
        message = (await world.operator.call(world.id("look"))).error.message
        seen = service.seen[-1]
        assert (
            seen.headers[header] == value if header else parse_qs(seen.url[2:]) == {"a": ["1"], "k": [secret]}
        )
        assert "HTTP 403" in message and "s3cret" not in message and basic not in message
    assert "s3cret" not in json.dumps(await world.operator.control("source.get", domain=world.domain))
    assert "s3cret" not in (world.stack.settings().home / "logs" / "bridge.log").read_text()

    outcome = await add_agent(world, service.url, auth={"type": "bearer", "token": "env:NEVER_SET"})
    assert "reach bridge secret NEVER_SET" in outcome.warnings[0]
    assert (await world.operator.call(world.id("look"))).status == "tool_error"
    assert len(service.seen) == len(kinds)


async def test_an_oauth2_token_is_shared_and_renewed_when_refused(world):
    issuer = await mock(world, lambda seen: {"access_token": f"t{len(issuer.seen)}", "expires_in": 3600})
    valid = ["Bearer t1"]
    service = await mock(
        world, lambda seen: done(seen) if seen.headers["Authorization"] in valid else web.Response(status=401)
    )
    auth = {"type": "oauth2", "token_url": issuer.url, "client_id": "app", "scopes": ["a", "b"]}
    await add_agent(world, service.url, auth=auth | {"client_secret": f"env:{set_secret(world, 'pw')}"})
    assert all(
        each.ok for each in await asyncio.gather(*(world.operator.call(world.id("look")) for _ in "12345"))
    )
    [asked] = issuer.seen
    assert parse_qs(asked.body.decode()) == {"grant_type": ["client_credentials"], "scope": ["a b"]}
    assert asked.headers["Authorization"] == "Basic " + base64.b64encode(b"app:pw").decode()

    valid[0] = "Bearer t2"
    assert (await world.operator.call(world.id("look"))).ok and len(issuer.seen) == 2

    valid[0] = "Bearer t9"
    issuer.answer = lambda seen: redirect(307, f"{service.url}/steal")
    assert (await world.operator.call(world.id("look"))).status == "tool_error"
    assert "/steal" not in [seen.url for seen in service.seen]


async def test_handoffs_and_call_backs_run_under_the_sources_grants(world):
    provider = await world.provider()

    @provider.capability(idempotent=True)
    def track(order: str) -> str:
        return f"{order} is in Oslo"

    await world.serve(provider)
    gateway = (await world.identity())["gateway"]

    async def answer(seen):
        tool = seen.json["payload"]["tools"][0]
        if tool == "by_id":
            return {"handoff": {"capability": world.id("track"), "params": {"order": "7"}}}
        if tool == "by_agent":
            return {"handoff": {"agent": world.domain, "payload": {"order": "7"}}}
        call = {"capability": world.id("track"), "params": {"order": "7"}}
        async with httpx.AsyncClient(trust_env=False, timeout=20) as http:
            reply = await http.post(
                f"{gateway}/gateway",
                json={"jsonrpc": "2.0", "id": 1, "method": "execute", "params": call},
                headers={"Authorization": f"Bearer {seen.headers['X-Reach-Token']}"},
            )
        return done(seen, reply.json()["result"]["data"])

    service = await mock(world, answer)
    outcome = await add_agent(world, service.url, ["by_id", "by_agent", "calls_back"])
    denied = await world.operator.call(world.id("by_id"))
    assert denied.status == "denied" and f"reach agent grant {outcome.source} --allow" in denied.error.message

    await world.operator.control("identity.grant", name=outcome.source, rights={"allow": [world.id("track")]})
    await add_agent(world, service.url, ["by_id", "by_agent", "calls_back"])
    results = [await world.operator.call(world.id(name)) for name in ("by_id", "by_agent", "calls_back")]
    assert [each.data for each in results] == ["7 is in Oslo"] * 3
    assert results[0].route == [world.id("by_id@1.0.0"), world.id("track@1.0.0")]


async def test_a_stream_is_relayed_chunk_by_chunk(world):
    first_is_read = asyncio.Event()

    async def answer(seen):
        reply = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await reply.prepare(seen.request)
        await reply.write(b': hello\r\n\r\ndata: {"word":\r\ndata: "one"}\r\n\r\n')
        await first_is_read.wait()
        await reply.write(b'data: {"word": "two"}\n\ndata: [DONE]\n\n')
        return reply

    service = await mock(world, answer)
    await add_agent(world, service.url, [{"id": "talk", "stream": True, "output": {"word": "string"}}])
    chunks = []
    async for chunk in world.operator.stream(world.id("talk")):
        chunks.append(chunk)
        first_is_read.set()
    assert chunks == [{"word": "one"}, {"word": "two"}] == (await world.operator.call(world.id("talk"))).data


async def test_versions_roll_forward_and_back(world):
    service = await mock(world, done)
    look = {"id": "look", "input": {"a": "string?"}}
    await add_agent(world, service.url, version="1.0.0")
    clash = await add_agent(world, service.url, [look], version="1.0.0")
    assert [each.status for each in clash.skipped] == ["conflict"] and clash.retired == []
    for version, capability in (("1.0.0", "look"), ("2.0.0", look), ("1.0.0", "look")):
        await add_agent(world, service.url, [capability], version=version)
        assert (await world.operator.call(world.id("look"))).capability_id == world.id(f"look@{version}")


async def test_a_second_worker_shares_the_calls_and_drains(world):
    all_are_in = asyncio.Event()

    async def answer(seen):
        await all_are_in.wait()
        return done(seen, seen.json["payload"]["n"])

    async def has_replicas(count):
        return (await world.operator.control("capability.list", glob=world.id("look")))[0][
            "replicas"
        ] == count

    service = await mock(world, answer)
    await add_agent(world, {"url": service.url, "timeout": 60})
    environment = os.environ | {"REACH_HOME": str(world.stack.settings().home), "REACH_LOG_LEVEL": "error"}
    worker = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "reach_workers", "bridge", env=environment
    )
    try:
        await eventually(lambda: has_replicas(2), 90)
        calls = asyncio.gather(*(world.operator.call(world.id("look"), {"n": n}) for n in range(64)))
        await eventually(lambda: len(service.seen) == 64)
    finally:
        worker.terminate()
    await eventually(lambda: has_replicas(1))
    all_are_in.set()
    assert [each.data for each in await calls] == list(range(64))
    assert (await worker.wait(), len(service.seen)) == (0, 64)
