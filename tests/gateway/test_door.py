import asyncio

import jwt
import pytest

from agent_reach import CallContext, ReachError
from agent_reach.registry import RegistryClient
from reach_broker.credentials import built_in_token
from tests.gateway.support import request
from tests.world import eventually

LIST = request("task.list")


@pytest.fixture
def operator_url(world):
    return world.stack.status().addresses["operator"]


async def test_tokens_work_at_once_and_stop_when_rotated(world, buyer, http, http_as):
    assert (await http.post(LIST)).status_code == 200
    rotated = await world.operator.control("identity.rotate", name=buyer["name"])
    assert (await http_as(rotated["token"]).post(LIST)).status_code == 200
    assert (await http.post(LIST)).status_code == 401
    await world.operator.control("identity.remove", name=buyer["name"])
    assert (await http_as(rotated["token"]).post(LIST, "/mcp")).status_code == 401


async def test_failed_authentications_are_audited(world, http, issuer):
    own = built_in_token(world.stack.settings(), "gateway")
    forged = jwt.encode({"iss": "agent-reach", "aud": "dev", "exp": 2**40}, None, "none")
    for header in ("", "Basic abc", "Bearer reach_0", "Bearer a.b.c", f"Bearer {own}", f"Bearer {forged}"):
        response = await http.post(LIST, authorization=header)
        assert (response.status_code, response.headers["www-authenticate"][:6]) == (401, "Bearer"), header
        [record] = await world.audit(trace_id=response.json()["error"]["data"]["trace_id"])
        assert (record["status"], record["severity"], record.get("caller")) == (
            "unauthenticated",
            "high",
            None,
        )


async def test_an_oidc_service_token_stands_for_the_identity_it_is_bound_to(world, shop, http_as, issuer):
    subject = f"{world.domain}-service"
    service = http_as(issuer.token(subject))
    assert (await service.post(LIST)).status_code == 401
    bound = await world.identity(allow=[world.id("*")], oidc_subjects=[subject])
    seen = (await service.result("execute", {"capability": world.id("whoami")}))["data"]
    assert (seen["caller"], seen["user"]) == (bound["name"], None)
    for claims in ({"exp": 1}, {"aud": "another"}):
        assert (await http_as(issuer.token(subject, **claims)).post(LIST)).status_code == 401


async def test_the_operators_token_works_only_on_the_operator_listener(world, buyer, http_as, operator_url):
    token = built_in_token(world.stack.settings(), "operator")
    for path in ("/gateway", "/mcp"):
        assert (await http_as(token).post(LIST, path)).status_code == 403
    operator = http_as(token, operator_url)
    listed = (await operator.post(b"", "/control/identity.list")).json()["data"]
    assert buyer["name"] in [each["name"] for each in listed]
    assert (await operator.post(b"", "/control/hello")).status_code == 400
    assert (await operator.post(LIST, "/gateway")).status_code in (401, 404, 405)
    assert (await http_as(buyer["token"], operator_url).post({}, "/control/identity.list")).status_code == 403


async def test_a_chain_token_is_good_only_for_calls_on_its_chain(world, shop, http, http_as, operator_url):
    provider = await world.provider("relay")

    @provider.capability(idempotent=True)
    async def relay(ctx: CallContext) -> dict:
        back, aside = http_as(ctx.token), http_as(ctx.token, operator_url)
        refused = [
            (await aside.post({}, path)).status_code for path in ("/register", "/control/approval.list")
        ]
        return {
            "token": ctx.token,
            "seen": (await back.result("execute", {"capability": world.id("whoami")}))["data"],
            "by_mcp": (await back.tool("call_capability", {"capability": world.id("whoami")}))["data"],
            "loop": (await back.rpc("execute", {"capability": world.id("relay")}))["error"]["code"],
            "refused": [*refused, (await back.rpc("task.list"))["error"]["code"]],
            "task": (await back.tool("get_task", {"task_id": "any"}))["status"],
        }

    await world.serve(provider)
    told = (await http.result("execute", {"capability": world.id("relay"), "session_id": "s"}))["data"]
    for seen in (told["seen"], told["by_mcp"]):
        assert (seen["caller"], seen["hop"], seen["session_id"]) == (f"{world.domain}-relay", 2, "s")
    assert (told["loop"], told["refused"], told["task"]) == (508, [403, 403, 403], "denied")
    [key] = jwt.PyJWKSet.from_dict((await http.client.get("/.well-known/jwks.json")).json()).keys
    claims = jwt.decode(told["token"], key, ["EdDSA"], audience=f"{world.domain}-relay")
    assert claims["caller"] == f"{world.domain}-buyer"


async def test_web_pages_are_kept_out(buyer, http, http_as, operator_url):
    for listener, path in ((http, "/mcp"), (http_as(buyer["token"], operator_url), "/control/task.list")):
        body = request("ping") if path == "/mcp" else {}
        port = listener.url.rpartition(":")[2]
        for headers, status in [
            ({"host": f"rebound.example:{port}"}, 403),
            ({"origin": "http://elsewhere.example"}, 403),
            ({"origin": "null"}, 403),
            ({"host": f"localhost:{port}", "origin": f"http://localhost:{port}"}, 200),
        ]:
            assert (await listener.post(body, path, **headers)).status_code == status
        for probe in ("/healthz", "/readyz"):
            assert (await listener.client.get(probe, headers={"host": "balancer"})).status_code == 200


async def test_large_bodies_are_refused_declared_or_not(http):
    async def undeclared():
        for _ in range(6):
            yield b" " * 2**20

    for content in (b" " * 6 * 2**20, undeclared()):
        response = await http.client.post("/gateway", content=content)
        assert (response.status_code, response.json()["error"]["data"]["status"]) == (413, "too_large")


async def test_a_flood_is_turned_away_at_its_own_expense(world, shop, hasty, http_as):
    lingering = request("execute", {"capability": world.id("linger")})
    flood = [asyncio.ensure_future(hasty.post(lingering)) for _ in range(20)]
    await eventually(lambda: shop.waiting == 8 and sum(each.done() for each in flood) == 12)
    other = http_as((await world.identity(allow=[world.id("*")]))["token"], hasty.url)
    assert (await other.result("execute", {"capability": world.id("whoami")}))["status"] == "ok"
    shop.release.set()
    responses = await asyncio.gather(*flood)
    assert sorted(each.status_code for each in responses) == [200] * 8 + [429] * 12
    assert {each.headers.get("retry-after") for each in responses} == {None, "1"}
    assert (await hasty.post(lingering)).status_code == 200


async def test_registering_one_capability_by_keyword(world, operator_url, monkeypatch, tmp_path):
    owner = await world.identity(provide=[world.id("*")], allow=[world.id("*")])
    monkeypatch.setenv("REACH_TOKEN", owner["token"])
    capability = {
        "name": "weather_query",
        "version": "2.1.0",
        "domain": world.domain,
        "description": "Current weather for a city",
        "parameters": {"city": {"type": "string", "required": True, "min_length": 2}},
        "output_schema": {"type": "object", "properties": {"celsius": {"type": "number"}}},
        "auth": "api_key",
        "timeout_hint_ms": 5_000,
    }

    def register(url, **changes):
        with RegistryClient(url) as client:
            return client.register(**capability | changes).registered

    for url in (operator_url, owner["gateway"]):
        assert await asyncio.to_thread(register, url) == [world.id("weather_query@2.1.0")]
    agent = await world.connect(owner["url"])
    [found] = await agent.discover("is it raining")
    assert (found.auth, found.estimated_ms) == ("api_key", 5_000)
    assert (await agent.propose(found.capability_id, {"city": "x"})).status == "invalid_params"

    for changes, reason in [
        ({"domain": "not-mine"}, "403"),
        ({"idempotant": True}, "idempotant"),
        ({"parameters": {"city": "strng"}}, "city"),
        ({"domain": None}, "domain"),
    ]:
        with pytest.raises(ReachError, match=reason):
            await asyncio.to_thread(register, operator_url, **changes)

    large = tmp_path / "catalog.jsonl"
    large.write_text('{"name": "padded"}' + " " * 6 * 2**20)
    with RegistryClient(owner["gateway"], built_in_token(world.stack.settings(), "operator")) as client:
        outcome = await asyncio.to_thread(client.register, large, domain=world.domain)
    assert outcome.registered == [world.id("padded@1.0.0")]
    with RegistryClient(owner["gateway"], "wrong") as client, pytest.raises(ReachError, match="401"):
        await asyncio.to_thread(client.register, large, domain=world.domain)
    with RegistryClient(owner["gateway"]) as client, pytest.raises(ReachError, match="403"):
        client._http.headers["Origin"] = "null"
        await asyncio.to_thread(client.register, **capability)
