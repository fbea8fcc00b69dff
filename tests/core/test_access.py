import asyncio

import aiormq
import pytest

from agent_reach import CallContext, Provider, ReachAgent, ReachError
from reach_contracts import routes
from tests.core.raw import RawClient
from tests.world import eventually


async def test_what_is_not_granted_is_denied_whether_or_not_it_exists(world, echo):
    agent = await world.agent("outsider", allow=[world.id("other*")])

    real, imagined = await agent.call(echo), await agent.call(world.id("nope"))
    assert (real.status, imagined.status) == ("denied", "denied")
    assert real.error.message.replace("echo", "nope") == imagined.error.message
    assert (await agent.propose(echo)).status == "denied"
    assert (await agent.call(world.id("other_one"))).status == "not_found"
    assert await agent.discover(echo) == await agent.discover("Return the value") == []
    assert await agent.control("capability.list") == []
    records = await world.audit(3, caller=f"{world.domain}-outsider", status="denied")
    assert {record["severity"] for record in records} == {"high"}


async def test_a_grant_for_one_version_covers_no_other(world):
    provider = await world.provider()
    for version in ("1.4.0", "10.0.0"):
        provider.capability(name="tool", version=version, idempotent=True)(lambda version=version: version)
    await world.serve(provider)
    agent = await world.agent(allow=[world.id("tool@1")])

    assert (await agent.call(world.id("tool"))).data == "1.4.0"
    assert (await agent.call(world.id("tool@10"))).status == "denied"
    assert [each.capability_id for each in await agent.discover("tool")] == [world.id("tool@1.4.0")]


async def test_a_revocation_holds_for_an_open_connection(world, echo):
    agent = await world.agent("caller")
    assert (await agent.call(echo)).ok

    await world.operator.control(
        "identity.revoke", name=f"{world.domain}-caller", rights={"allow": [world.id("*")]}
    )
    await asyncio.sleep(1)
    assert (await agent.call(echo)).status == "denied"
    with pytest.raises(ReachError, match="has no allow grant"):
        await world.operator.control(
            "identity.revoke", name=f"{world.domain}-caller", rights={"allow": ["x/*"]}
        )


async def test_revoking_provide_cuts_the_provider_off_and_granting_brings_it_back(world, echo):
    agent, change = (
        await world.agent(),
        {"name": f"{world.domain}-echo", "rights": {"provide": [world.id("*")]}},
    )

    async def status_is(status):
        return (await agent.call(echo, timeout_ms=1_000)).status == status

    await world.operator.control("identity.revoke", **change)
    await eventually(lambda: status_is("no_provider"))
    await world.operator.control("identity.grant", **change)
    await eventually(lambda: status_is("ok"))


async def test_rotating_and_removing_end_the_old_credentials(world, echo):
    first = await world.identity(allow=[echo])
    second = await world.operator.control("identity.rotate", name=first["name"])

    with pytest.raises(PermissionError, match="refused the password"):
        await world.connect(first["url"])
    async with ReachAgent(second["url"]) as agent:
        assert (await agent.call(echo)).ok
    await world.operator.control("identity.remove", name=first["name"])
    with pytest.raises(PermissionError):
        await world.connect(second["url"])


async def test_dev_provides_anything_new_and_calls_only_that(world, echo):
    url = world.built_in_url("dev")
    provider = Provider(f"{world.domain}.dev", url)
    provider.capability(name="mine", idempotent=True)(lambda: "mine")
    await world.serve(provider)
    dev = await world.connect(url)

    assert (await dev.call(f"{world.domain}.dev/mine")).data == "mine"
    assert (await dev.call(echo)).status == "denied"
    squatter = Provider(world.domain, url)
    squatter.capability(name="echo", version="9")(lambda: None)
    with pytest.raises(ReachError, match="belongs to someone else"):
        await world.serve(squatter)


async def test_only_operators_operate_and_only_the_gateway_acts_for_others(world, echo):
    agent = await world.agent(allow=[])

    for method in ("identity.list", "audit.find", "pause.list", "dead_letter.list", "alert.list"):
        assert (await agent.ask(method, {})).status == "denied"
    assert (await agent.bind(on_behalf_of="operator").call(echo)).status == "denied"
    assert (
        await agent.ask("capability.set_state", {"capability": echo, "state": "retired"})
    ).status == "denied"


async def test_rabbitmq_refuses_a_raw_client_everything_but_its_own(world, echo):
    victim = await RawClient.connect(world, await world.identity("a.b"))
    client = await RawClient.connect(
        world, await world.identity("a", allow=["*"], provide=[world.id("own*")])
    )
    work_queue = routes.work_queue(f"{world.domain}-echo", f"{echo}@1.0.0", nested=False)

    async def ignore(_):
        pass

    def publish(exchange, key="", user=client.name):
        properties = aiormq.spec.Basic.Properties(user_id=user)
        return lambda channel: channel.basic_publish(
            b"{}", exchange=exchange, routing_key=key, properties=properties
        )

    attempts = [
        publish("", work_queue),
        publish("", victim.reply_queue),
        publish("", "reach.ack"),
        publish("reach.events"),
        publish("reach.overflow"),
        publish("amq.direct"),
        publish("reach.execute", user=victim.name),
        publish("reach.execute", user="reach.broker"),
        lambda channel: channel.queue_declare(f"reach.reply:{client.name}:own", durable=True),
        lambda channel: channel.queue_bind(client.reply_queue, "reach.execute"),
        *(
            lambda channel, queue=queue: channel.basic_consume(queue, ignore)
            for queue in (victim.reply_queue, work_queue, "reach.execute", "reach.ack", "reach.ledger")
        ),
    ]
    for attempt in attempts:
        channel = await client.connection.channel()
        with pytest.raises((aiormq.ChannelAccessRefused, aiormq.ChannelPreconditionFailed)):
            await attempt(channel)

    spec = {"domain": world.domain, "name": "elsewhere"}
    [skipped] = (await client.control("register", capabilities=[spec]))["data"]["skipped"]
    assert skipped["status"] == "denied"
    assert (await client.control("serve", instance="x", capabilities=[f"{echo}@1.0.0"]))["data"] == []
    assert (await client.control("fetch", capability_id=f"{echo}@1.0.0", limit=1))["status"] == "denied"


async def test_an_answer_goes_only_to_the_senders_own_queue(world, echo):
    victim = await RawClient.connect(world, await world.identity(allow=[echo]))
    client = await RawClient.connect(world, await world.identity(allow=[echo]))

    await client.send("reach.execute", {"id": "planted", "capability": echo}, reply_to=victim.reply_queue)
    await world.audit(caller=client.name, status="ok", stage="execute")
    assert (await victim.ask("reach.execute", {"id": "own", "capability": echo}))["id"] == "own"


@pytest.mark.parametrize("idempotent", [True, False])
async def test_only_the_owner_can_give_an_outcome(world, idempotent):
    provider, seen, release = await world.provider(), asyncio.Queue(), asyncio.Event()

    @provider.capability(idempotent=idempotent)
    async def tool(ctx: CallContext) -> str:
        seen.put_nowait(ctx.work)
        await release.wait()
        return "real"

    await world.serve(provider)
    agent, forger = await world.agent(), await RawClient.connect(world, await world.identity(provide=["*"]))
    call = asyncio.create_task(agent.call(world.id("tool")))
    work = await seen.get()

    for key in (work.relay, "ledger"):
        for kind in ("outcome", "result", "review"):
            forged = {
                "type": kind,
                "id": work.id,
                "attempt": 1,
                "nonce": "n",
                "data": "forged",
                "task_id": work.id,
            }
            await forger.send("reach.outcome", forged, routing_key=key)
    assert (await forger.answer())["type"] == "receipt"
    release.set()
    assert (await call).data == "real"
