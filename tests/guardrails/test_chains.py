import asyncio

import jwt
import pytest

from agent_reach import CallContext, Handoff, Provider, RetryPolicy, ToolError
from tests.world import eventually


async def relays(world, names, idempotent, **options):
    """Each calls the next name on `path`, and returns what the last hop was told."""
    provider = await world.provider("relay")

    async def relay(ctx: CallContext, path: list[str], scope: list[str] | None = None):
        if not path:
            return {"hop": ctx.hop, "session": ctx.session_id, "trace": ctx.trace_id, "user": ctx.user}
        result = await ctx.call(world.id(path[0]), {"path": path[1:]}, scope=scope)
        return result.data if result.ok else {"status": result.status, "message": result.error.message}

    for name in names:
        provider.capability(name=name, idempotent=idempotent, **options)(relay)
    await world.serve(provider)

    async def follow(agent, path, params=None, **call_options):
        params = {"path": list(path[1:]), **(params or {})}
        return (await agent.call(world.id(path[0]), params, **call_options)).unwrap()

    return follow


async def test_a_chain_carries_its_origin_and_ends_at_a_loop_or_its_depth(world, issuer, idempotent):
    follow = await relays(world, "abcde", idempotent)
    agent = (await world.agent("root")).bind(session_id="s1", user_token=issuer.token("user-1"))

    last = await follow(agent, "abcd")
    assert (last["hop"], last["session"], last["user"]) == (4, "s1", "user-1")
    deepest = max(
        await world.audit(4, trace_id=last["trace"]), key=lambda record: len(record.get("chain", ()))
    )
    assert deepest["chain"] == [world.id(f"{name}@1.0.0") for name in "abcd"]
    assert len(deepest["chain_hash"]) == 32
    assert (deepest["root"], deepest["session_id"], deepest["user"]) == (
        f"{world.domain}-root",
        "s1",
        "user-1",
    )

    loop = await follow(agent, "abca")
    assert loop["status"] == "loop_detected"
    assert " → ".join(map(world.id, "abca")) in loop["message"]
    assert (await follow(agent, "abcde"))["status"] == "loop_detected"
    assert (await follow(agent, "ab", max_depth=2))["hop"] == 2
    assert (await follow(agent, "abc", max_depth=2))["status"] == "loop_detected"


async def test_a_scope_narrows_and_never_widens_and_each_hop_needs_its_grant(world):
    follow = await relays(world, "abcd", idempotent=True)
    agent = await world.agent()
    only = [world.id("b"), world.id("c")]

    assert (await follow(agent, "abc", scope=only))["hop"] == 3
    assert (await follow(agent, "abd", scope=only))["status"] == "denied"
    assert (await follow(agent, "abd", {"scope": ["*"]}, scope=only))["status"] == "denied"
    assert (await follow(agent, "abc", {"scope": [world.id("d")]}))["status"] == "denied"
    revoked = await world.operator.ask(
        "identity.set", {"name": f"{world.domain}-relay", "rights": {"provide": [world.id("*")]}}
    )
    agent.connection.view = revoked.view
    assert "may not call" in (await follow(agent, "ab"))["message"]


async def test_the_hop_token_names_the_chain_and_serves_only_its_provider(world, issuer):
    provider, user_token = (
        await world.provider("provider"),
        issuer.token("user-1", email="private@example.com"),
    )

    @provider.capability(idempotent=True)
    async def reveal(ctx: CallContext):
        return ctx.work.model_dump()

    await world.serve(provider)
    agent = await world.agent("caller")

    work = (await agent.bind(user_token=user_token).call(world.id("reveal"), scope=["x/*"])).data
    claims = jwt.decode(work["token"], options={"verify_signature": False})
    assert (claims["caller"], claims["user"], claims["scope"]) == (
        f"{world.domain}-caller",
        "user-1",
        [["x/*"]],
    )
    assert claims["aud"] == f"{world.domain}-provider"
    assert claims["exp"] * 1000 <= work["deadline"] + 30_000
    assert user_token not in str(work)
    assert "private" not in str(claims)
    forged = jwt.encode(claims | {"aud": f"{world.domain}-caller"}, "k" * 32)
    for token in (work["token"], forged):
        assert (await agent.bind(chain_token=token).call(world.id("reveal"))).status == "unauthenticated"


async def test_crossing_chains_and_twin_calls_neither_deadlock_nor_loop(world, idempotent):
    provider, both_hold = await world.provider(), asyncio.Barrier(2)

    async def tool(ctx: CallContext, other: str = ""):
        if not other:
            return 1
        await both_hold.wait()
        twins = await asyncio.gather(ctx.call(world.id(other)), ctx.call(world.id(other)))
        return sum(result.unwrap() for result in twins)

    for name in "ab":
        provider.capability(name=name, idempotent=idempotent, concurrency=1)(tool)
    await world.serve(provider)
    agent = await world.agent()

    calls = (agent.call(world.id(one), {"other": other}) for one, other in ("ab", "ba"))
    assert [result.data for result in await asyncio.gather(*calls)] == [2, 2]


async def test_a_hop_that_usually_takes_longer_than_is_left_does_not_run(world):
    provider, runs = await world.provider(), []

    @provider.capability(idempotent=True)
    async def slow():
        runs.append(1)
        await asyncio.sleep(1.5)

    @provider.capability(idempotent=True)
    async def front(ctx: CallContext):
        return (await ctx.call(world.id("slow"), timeout_ms=60_000)).status

    await world.serve(provider)
    agent = await world.agent()

    assert (await agent.call(world.id("front"))).data == "ok"
    assert (await agent.call(world.id("front"), timeout_ms=1_400)).data == "budget_exceeded"
    assert len(runs) == 1


@pytest.mark.parametrize("is_sync", [False, True])
async def test_cancelling_a_call_cancels_its_children(world, idempotent, is_sync):
    provider, events = await world.provider(), []

    @provider.capability(idempotent=idempotent)
    async def child():
        events.append("began")
        try:
            await asyncio.Event().wait()
        finally:
            events.append("stopped")

    def sync_parent(ctx: CallContext):
        ctx.wait(ctx.call(world.id("child")))

    async def async_parent(ctx: CallContext):
        await ctx.call(world.id("child"))

    provider.capability(name="parent", idempotent=idempotent)(sync_parent if is_sync else async_parent)

    await world.serve(provider)
    call = asyncio.create_task((await world.agent()).call(world.id("parent"), timeout_ms=55_000))
    await eventually(lambda: events)

    call.cancel()
    await eventually(lambda: events == ["began", "stopped"])


async def test_running_a_parent_again_does_not_repeat_its_childs_side_effect(world):
    provider, charges = await world.provider(), []

    @provider.capability
    def charge(amount: int) -> int:
        charges.append(amount)
        return len(charges)

    @provider.capability(idempotent=True)
    def checkout(ctx: CallContext):
        receipts = [ctx.wait(ctx.call(world.id("charge"), {"amount": 5})).data for _ in range(2)]
        if ctx.attempt == 1:
            raise ConnectionError
        return receipts

    await world.serve(provider)
    result = await (await world.agent()).call(world.id("checkout"))

    assert (result.data, result.retry_count, charges) == ([1, 2], 1, [5, 5])


async def test_a_nested_call_that_the_tool_retried_is_not_repeated_either(world):
    provider, charges = await world.provider(), []

    @provider.capability(retry=RetryPolicy(max_attempts=1))
    async def charge():
        charges.append("refused" if not charges else "charged")
        if len(charges) == 1:
            raise ToolError("Busy.", retryable=True)

    @provider.capability(idempotent=True)
    async def checkout(ctx: CallContext):
        while not (await ctx.call(world.id("charge"))).ok:
            pass
        if ctx.attempt == 1:
            raise ConnectionError

    await world.serve(provider)
    assert (await (await world.agent()).call(world.id("checkout"))).retry_count == 1
    assert charges == ["refused", "charged"]


@pytest.mark.parametrize("as_task", [False, True])
async def test_a_failure_above_a_side_effect_does_not_invite_a_retry(world, as_task):
    provider = await world.provider()
    provider.capability(name="charge")(lambda: None)

    async def hop(ctx: CallContext, path: list[str]):
        await ctx.call(world.id(path[0]), {"path": path[1:]} if path[1:] else {})
        await asyncio.Event().wait()

    for name in ("outer", "inner"):
        provider.capability(name=name, idempotent=True)(hop)
    await world.serve(provider)

    agent = await world.agent()
    send = agent.submit if as_task else agent.call
    answer = await send(world.id("outer"), {"path": ["inner", "charge"]}, timeout_ms=1_500)
    result = await answer.result() if as_task else answer
    assert (result.status, result.error.next_action) == ("timeout", "give_up")


async def test_a_nested_refusal_does_not_open_the_parents_circuit(world):
    provider = await world.provider()
    provider.capability(name="child", idempotent=True)(lambda: "child")

    @provider.capability(idempotent=True)
    async def parent(ctx: CallContext):
        return (await ctx.call(world.id("child"))).unwrap()

    await world.serve(provider)
    agent = await world.agent()
    for _ in range(20):
        assert "loop_detected" in (await agent.call(world.id("parent"), max_depth=1)).error.message
    assert (await agent.call(world.id("parent"))).data == "child"


async def test_a_handoff_gives_the_final_result_with_its_route_and_marks(world, idempotent):
    front = await world.provider()
    back = Provider(world.domain, (await world.provider()).url)

    @front.capability(idempotent=idempotent)
    async def desk(to: str) -> str | Handoff:
        return Handoff(world.id(to), {"to": "expert"})

    front.capability(name="middle", idempotent=idempotent)(desk)

    @back.capability(idempotent=idempotent)
    async def expert(ctx: CallContext, to: str) -> int:
        ctx.mark(confidence=0.4, needs_confirmation=True)
        return 42

    await world.serve(front)
    await world.serve(back)
    agent = await world.agent(allow=[world.id("desk")])

    result = await agent.call(world.id("desk"), {"to": "middle"})
    assert (result.data, result.confidence, result.needs_confirmation) == (42, 0.4, True)
    assert result.route == [world.id(f"{name}@1.0.0") for name in ("desk", "middle", "expert")]
    assert (await agent.call(world.id("desk"), {"to": "desk"})).status == "loop_detected"
