import pytest

from reach_broker.importers.documents import DocumentError
from reach_broker.sources.imports import import_mcp, import_openapi, register_document
from reach_contracts.answers import ReachError
from tests.bridges.mocks import add_agent, agent_file, done, mock, redirect, set_secret
from tests.world import eventually


async def team(world, name="team", **rights):
    return await world.agent(name, **{"provide": [world.id("*")], **rights})


async def sources(world):
    return [each for each in await world.operator.control("source.list") if each["domain"] == world.domain]


async def test_only_allowed_hosts_secrets_and_names_can_be_registered(world):
    own, other = await mock(world, done), await mock(world, done)
    owner = await team(world, hosts=[own.host], secrets=["OWN_*"])
    oauth2 = {"type": "oauth2", "token_url": other.url, "client_id": "a", "client_secret": "env:OWN_A"}
    operation = {"get": {"servers": [{"url": other.url}]}}
    api = f"openapi: 3.0.0\nservers: [{{url: '{own.url}'}}]\npaths: {{/a: {operation}}}".encode()
    attempts = [
        (add_agent(world, other.url, by=owner), "--host"),
        (add_agent(world, {"url": own.url, "health_url": other.url}, by=owner), "--host"),
        (add_agent(world, own.url, by=owner, auth=oauth2), "--host"),
        (add_agent(world, own.url, by=owner, auth={"type": "bearer", "token": "env:OTHER"}), "--secret"),
        (import_openapi(owner, api, world.domain), "--host"),
        (import_mcp(owner, other.url, world.domain), "--host"),
        (
            owner.control("source.put", source={"kind": "local", "domain": world.domain}, tools=[], names=[]),
            "operator",
        ),
    ]
    for attempt, fix in attempts:
        with pytest.raises(ReachError, match=f"403 denied.*{fix}"):
            await attempt

    stranger = await world.agent(hosts=["*"])
    outcome = await add_agent(world, own.url, by=stranger)
    assert (outcome.registered, [each.status for each in outcome.skipped]) == ([], ["denied"])
    assert await sources(world) == other.seen == own.seen == []
    assert len(await world.audit(len(attempts), caller=f"{world.domain}-team", status="denied")) == len(
        attempts
    )


async def test_no_reference_names_the_brokers_own_secrets(world):
    service = await mock(world, done)
    for name in ("REACH_SECRET", "reach_amqp_url", "../broker.env"):
        auth = {"type": "bearer", "token": f"env:{name}"}
        with pytest.raises(DocumentError):
            await add_agent(world, service.url, auth=auth)
        source = {"kind": "mcp", "domain": world.domain, "url": service.url, "options": {"auth": auth}}
        assert (await world.operator.ask("source.tools", {"source": source})).status == "bad_request"
    assert service.seen == []


async def test_a_source_is_its_registrants_alone(world):
    service, other = await mock(world, done), await mock(world, done)
    owner, rival = await team(world, hosts=[service.host]), await team(world, "rival", hosts=["*"])
    outcome = await add_agent(world, service.url, by=owner)
    with pytest.raises(ReachError, match="someone else"):
        await add_agent(world, other.url, by=rival)
    renamed = await register_document(rival, agent_file(world, other.url, name="renamed"), world.domain)
    assert [each.status for each in renamed.skipped] == ["denied"]
    assert await rival.control("source.get", domain=world.domain) is None
    assert await rival.control("source.list") == []
    assert (await rival.ask("source.remove", {"name": outcome.source})).status == "not_found"

    slipped = {"domain": world.domain, "source": outcome.source}
    for agent, name in ((owner, "extra"), (world.operator, "look"), (world.operator, "another")):
        await agent.control("register", capabilities=[slipped | {"name": name}])
    assert [(await owner.call(world.id(name))).ok for name in ("extra", "another", "look")] == [
        False,
        False,
        True,
    ]
    assert [seen.json["payload"]["tools"] for seen in service.seen] == [["look"]]

    await owner.control("source.remove", name=outcome.source)
    assert (await owner.call(world.id("look"))).status == "retired"
    await add_agent(world, other.url, by=rival)
    assert (await owner.call(world.id("look"))).ok and len(other.seen) == 1


async def test_a_source_runs_only_while_its_registrant_has_the_rights(world):
    service = await mock(world, done)
    secret, name = set_secret(world, "key"), f"{world.domain}-team"
    rights = {"hosts": [service.host], "secrets": [secret], "provide": [world.id("*")]}
    await add_agent(
        world, service.url, by=await team(world, **rights), auth={"type": "bearer", "token": f"env:{secret}"}
    )

    async def answers(status):
        return (await world.operator.propose(world.id("look"))).status == status

    for right, globs in rights.items():
        await world.operator.control("identity.revoke", name=name, rights={right: globs})
        await eventually(lambda: answers("no_provider"))
        assert [each["state"] for each in await sources(world)] == ["halted"]
        await world.operator.control("identity.grant", name=name, rights={right: globs})
        await eventually(lambda: answers("ok"))
        assert (await world.operator.call(world.id("look"))).ok
    await world.operator.control("identity.remove", name=name)
    await eventually(lambda: answers("no_provider"))


async def test_redirects_stay_on_allowed_hosts_and_carry_no_credentials_away(world):
    allowed, forbidden = await mock(world, done), await mock(world, done)
    targets = {"near": "/moved", "allowed": allowed.url, "forbidden": forbidden.url, "loop": "/"}

    def answer(seen):
        return (
            done(seen) if seen.url == "/moved" else redirect(307, targets[seen.json["payload"]["tools"][0]])
        )

    service, secret = await mock(world, answer), set_secret(world, "key")
    owner = await team(world, hosts=[service.host, allowed.host], secrets=[secret])
    await add_agent(world, service.url, targets, by=owner, auth={"type": "api_key", "key": f"env:{secret}"})
    statuses = [(await owner.call(world.id(name))).status for name in targets]
    assert statuses == ["ok", "ok", "tool_error", "tool_error"] and forbidden.seen == []
    assert service.seen[1].headers["X-API-Key"] == "key"
    assert not {"x-api-key", "x-reach-token", "authorization"} & set(map(str.lower, allowed.seen[0].headers))

    await add_agent(world, service.url, targets)
    assert (await owner.call(world.id("forbidden"))).status == "tool_error" and forbidden.seen == []
