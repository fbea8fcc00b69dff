import asyncio

import pytest

from agent_reach import Provider, ReachError
from agent_reach.registration import register_all


def spec(world, name="tool", **fields):
    return {"domain": world.domain, "name": name, **fields}


async def register(world, *specs):
    return await register_all(world.operator.connection, specs, on_batch=lambda _: None)


async def test_a_contract_never_changes_but_wording_may(world):
    def schema(kind, description):
        return {"type": "object", "properties": {"city": {"type": kind, "description": description}}}

    first = spec(world, version="1.2", input_schema=schema("string", "A city"))
    await register(world, first)
    await register(world, first)
    await register(world, first | {"description": "Better", "input_schema": schema("string", "Any city")})
    changed = await register(world, first | {"input_schema": schema("integer", "A city"), "idempotent": True})

    [conflict] = changed.skipped
    assert conflict.status == "conflict"
    assert all(word in conflict.reason for word in ("city", "string", "integer", "idempotent"))
    history = await world.operator.control("capability.history", capability=world.id("tool"))
    assert [(each["revision"], each["spec"]["description"]) for each in history] == [(1, ""), (2, "Better")]
    assert history[0]["revised_at"] <= history[1]["revised_at"]


async def test_names_from_real_catalogs_get_distinct_stable_ids_and_are_found(world):
    names = ["a.b", "a b", "a:b", "a_b", "A_b", "a/b@1", "查询 天气", "查询天气", "x" * 100, "y" * 300, "*"]
    specs = [spec(world, name, description=f"Tool {number}") for number, name in enumerate(names)]
    registered = (await register(world, *specs)).registered

    assert len(set(registered)) == len(names)
    assert (await register(world, *reversed(specs))).registered == registered[::-1]
    agent = await world.agent()
    for name, capability_id in zip(names, registered, strict=True):
        for query in (name, capability_id):
            best = (await agent.discover(query))[0]
            assert (best.capability_id, best.health) == (capability_id, "offline")


async def test_an_unversioned_call_follows_deploys_and_rollbacks(world):
    old = await world.provider()
    new = Provider(world.domain, old.url)

    @old.capability(name="greet", version="1.9.0", idempotent=True)
    def greet_old(name: str) -> str:
        return "old"

    @new.capability(name="greet", version="1.10.0", idempotent=True)
    def greet_new(name: str = "", language: str = "en") -> str:
        return "new"

    await world.serve(old)
    agent, greet = await world.agent(), world.id("greet")

    async def answer(target=greet, **params):
        result = await agent.call(target, params or {"name": "x"})
        return result.data or result.status

    async def manage(method, **params):
        await world.operator.control(f"capability.{method}", **params)
        agent.connection.view = world.operator.connection.view

    async with new:
        assert (await answer(), await answer(f"{greet}@1.9"), await answer(f"{greet}@1")) == (
            "new",
            "old",
            "new",
        )
        await manage("pin", capability=f"{greet}@1.9.0")
        assert (await answer(), await answer(language="de")) == ("old", "new")
        await manage("pin", capability=greet)
        await manage("set_state", capability=f"{greet}@1.10.0", state="deprecated")
        assert await answer() == "old"
        assert "deprecated" in (await agent.call(f"{greet}@1.10.0")).warnings[0]
        await manage("set_state", capability=f"{greet}@1.10.0", state="active")
    assert (await answer(), await answer(f"{greet}@1.10.0")) == ("old", "no_provider")
    assert await answer(language="de") == "invalid_params"
    await manage("set_state", capability=greet, state="retired")
    assert await answer() == "retired"
    assert await agent.discover("greet") == []


async def test_a_call_in_flight_moves_when_its_version_is_rolled_back(world):
    old, began = await world.provider(), asyncio.Event()
    new = Provider(world.domain, old.url, drain_ms=0)
    old.capability(name="tool", version="1", idempotent=True)(lambda: "old")

    @new.capability(version="2", idempotent=True)
    async def tool():
        began.set()
        await asyncio.Event().wait()

    await world.serve(old)
    async with new:
        call = asyncio.create_task((await world.agent()).call(world.id("tool")))
        await began.wait()
    assert (await call).data == "old"


async def test_only_dev_may_change_a_signature(world):
    def provider_of(url, function, **options):
        provider = Provider(world.domain, url)
        provider.capability(idempotent=True, **options)(function)
        return provider

    def before(a: int): ...
    def after(b: str): ...

    dev = world.built_in_url("dev")
    for function in (before, after):
        async with provider_of(dev, function, name="draft"):
            pass
    async with provider_of(dev, before, name="fixed", version="1"):
        pass
    changed = provider_of(dev, after, name="fixed", version="1")
    with pytest.raises(ReachError, match="conflict"):
        await world.serve(changed)
    changed.draft = True
    await world.serve(changed)

    url = (await world.provider()).url
    async with provider_of(url, after, name="draft"):
        pass
    with pytest.raises(ReachError, match="new version"):
        await world.serve(provider_of(url, before, name="draft"))


async def test_a_capability_has_one_owner(world, echo):
    rival = await world.provider()
    rival.capability(name="echo", version="2")(lambda: None)

    with pytest.raises(ReachError, match="denied"):
        await world.serve(rival)


async def test_discover_filters_by_domain_and_tags(world):
    await register(
        world,
        spec(world, "invoice", description="Send an invoice", tags={"team": "billing"}),
        spec(world, "receipt", description="Send a receipt", tags={"team": "shop"}),
        spec(world, "letter", description="Send a letter") | {"domain": f"{world.domain}.post"},
    )
    agent = await world.agent(allow=[f"{world.domain}/*", f"{world.domain}.*"])

    async def names(**filters):
        return {each.name for each in await agent.discover("send something", **filters)}

    assert await names(domain_filter=[world.domain]) == {"invoice", "receipt", "letter"}
    assert await names(domain_filter=f"{world.domain}.post") == {"letter"}
    assert await names(tags={"team": "billing"}) == {"invoice"}
    for query, status in ((" ", "bad_request"), ("x" * 8_001, "too_large")):
        with pytest.raises(ReachError, match=status):
            await agent.discover(query)
