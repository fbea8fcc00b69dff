import asyncio
import time

import pytest

from agent_reach import CallContext, RateLimit, RetryPolicy, TimeoutBudget, ToolError
from tests.world import eventually

AT_ONCE = RetryPolicy(base_delay_ms=0)
NEVER = RetryPolicy(max_attempts=1)


def unavailable():
    raise ToolError("The backend is down.", retryable=True)


async def test_a_passing_failure_is_retried_under_one_key(world, idempotent):
    provider, keys = await world.provider(), []

    @provider.capability(idempotent=idempotent, retry=AT_ONCE)
    async def flaky(ctx: CallContext, failures: int) -> int:
        keys.append(ctx.idempotency_key)
        return ctx.attempt if ctx.attempt > failures else unavailable()

    await world.serve(provider)
    agent = await world.agent()

    result = await agent.call(world.id("flaky"), {"failures": 2})
    assert (result.data, result.retry_count, len(set(keys))) == (3, 2, 1)
    [record] = await world.audit(trace_id=result.trace_id)
    assert [attempt[2] for attempt in record["attempts"]] == ["network_error", "network_error", "ok"]
    result = await agent.call(world.id("flaky"), {"failures": 3})
    assert (result.status, result.error.next_action, result.retry_count) == (
        "network_error",
        "retry_later",
        2,
    )


async def test_only_what_is_safe_to_repeat_is_retried(world, idempotent):
    provider, runs = await world.provider(), []
    errors = {"business": ToolError("No such order."), "bug": KeyError(), "network": ConnectionResetError()}

    @provider.capability(idempotent=idempotent, retry=AT_ONCE)
    async def tool(kind: str):
        runs.append(kind)
        raise errors[kind]

    await world.serve(provider)
    agent = await world.agent()

    statuses = [(await agent.call(world.id("tool"), {"kind": kind})).status for kind in errors]
    if idempotent:
        assert (statuses, runs[2:]) == (["tool_error", "tool_error", "network_error"], ["network"] * 3)
    else:
        assert (statuses, runs) == (["tool_error", "outcome_unknown", "outcome_unknown"], list(errors))


async def test_retry_after_is_honoured_but_never_past_the_deadline(world, idempotent):
    provider, times = await world.provider(), []

    @provider.capability(idempotent=idempotent, retry=AT_ONCE)
    async def limited(ctx: CallContext, wait_ms: int):
        times.append(time.time())
        if ctx.attempt == 1:
            raise ToolError("Too many requests.", retry_after_ms=wait_ms)

    await world.serve(provider)
    agent = await world.agent()

    assert (await agent.call(world.id("limited"), {"wait_ms": 300})).ok
    assert times[1] - times[0] >= 0.295
    result = await agent.call(world.id("limited"), {"wait_ms": 60_000})
    assert (result.status_code, result.error.retry_after_ms, len(times)) == (429, 60_000, 3)


async def test_an_unusually_slow_attempt_is_joined_by_another_and_the_first_answer_wins(world):
    provider, second_began, stopped = await world.provider(), asyncio.Event(), []

    @provider.capability(idempotent=True, timeout=TimeoutBudget(warn_threshold_ms=200))
    async def tool(ctx: CallContext, winner: int = 0) -> int:
        try:
            if winner and ctx.attempt == 1:
                await second_began.wait()
            elif winner:
                second_began.set()
            if winner and ctx.attempt != winner:
                await asyncio.Event().wait()
        except asyncio.CancelledError:
            stopped.append(ctx.attempt)
            raise
        return ctx.attempt

    await world.serve(provider)
    agent = await world.agent()

    for winner, loser in ((1, 2), (2, 1)):
        for _ in range(10):
            await agent.call(world.id("tool"))
        second_began.clear()
        stopped.clear()
        result = await agent.call(world.id("tool"), {"winner": winner}, timeout_ms=30_000)
        assert (result.data, result.slow) == (winner, True)
        await eventually(lambda loser=loser: loser in stopped)


async def test_the_hard_limit_ends_a_call(world, idempotent):
    provider, stopped = await world.provider(), asyncio.Event()

    @provider.capability(idempotent=idempotent, timeout=TimeoutBudget(hard_limit_ms=600))
    async def endless():
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    await world.serve(provider)
    agent = await world.agent()

    result = await agent.call(world.id("endless"), timeout_ms=50_000)
    assert result.status in (("timeout",) if idempotent else ("timeout", "outcome_unknown"))
    await asyncio.wait_for(stopped.wait(), 20)


async def test_the_circuit_opens_is_reported_and_closes_after_a_probe(world, idempotent):
    provider, runs, is_down = await world.provider(), [], True

    @provider.capability(idempotent=idempotent, retry=NEVER)
    async def tool():
        runs.append(1)
        return unavailable() if is_down else "up"

    await world.serve(provider)
    agent = await world.agent()

    async def answers(status):
        result = await agent.call(world.id("tool"))
        return result.status == status and result

    async def health_is(health):
        return (
            (await agent.propose(world.id("tool"))).health
            == (await agent.discover("tool"))[0].health
            == health
        )

    for _ in range(5):
        await answers("network_error")
    await eventually(lambda: health_is("degraded"))
    refusal = await eventually(lambda: answers("circuit_open"))
    assert refusal.error.retry_after_ms > 0
    await eventually(lambda: health_is("circuit_open"))
    is_down = False
    await eventually(lambda: answers("ok"))
    await eventually(lambda: health_is("healthy"))


async def test_a_callers_mistakes_never_open_the_circuit(world):
    provider = await world.provider()

    @provider.capability(idempotent=True, retry=NEVER)
    async def tool(how: str):
        if how == "refuse":
            raise ToolError("No.")
        await asyncio.sleep(10 if how == "hurry" else 0)
        return {"fine": 1}[how]

    await world.serve(provider)
    agent = await world.agent()

    for params in ({}, {"how": "refuse"}, {"how": "unknown key"}, {"how": "hurry"}):
        await asyncio.gather(*(agent.call(world.id("tool"), params, timeout_ms=300) for _ in range(25)))
        assert (await agent.call(world.id("tool"), {"how": "fine"})).ok


async def test_an_outage_does_not_multiply_the_load(world):
    provider, runs = await world.provider(), []

    @provider.capability(idempotent=True, retry=AT_ONCE, concurrency=500)
    async def down():
        runs.append(1)
        unavailable()

    await world.serve(provider)
    agent = await world.agent()

    await asyncio.gather(*(agent.call(world.id("down")) for _ in range(250)))
    assert 0 < len(runs) <= 1.2 * 250


async def test_a_fallback_runs_only_without_effect_and_within_the_grants(world, idempotent):
    provider = await world.provider()

    @provider.capability(idempotent=idempotent, retry=NEVER, fallback=world.id("spare"))
    async def first(how: str):
        raise {"down": ToolError("Down.", retryable=True), "no": ToolError("No."), "hung": TimeoutError()}[
            how
        ]

    provider.capability(name="spare", idempotent=idempotent)(lambda how: "spare")
    await world.serve(provider)
    agent, narrow = await world.agent(), await world.agent(allow=[world.id("first")])

    result = await agent.call(world.id("first"), {"how": "down"})
    assert (result.data, result.capability_id) == ("spare", world.id("spare@1.0.0"))
    assert result.fallback_for == world.id("first@1.0.0")
    assert (await narrow.call(world.id("first"), {"how": "down"})).status == "network_error"
    for how in ("no", "hung"):
        assert (await agent.call(world.id("first"), {"how": how})).fallback_for is None
    provider.remove(world.id("first@1.0.0"))
    await provider.refresh()
    agent.connection.view = (await world.operator.ask("pause", {"glob": "none/none"})).view
    await world.operator.control("resume", glob="none/none")
    assert (await agent.call(world.id("first"), {"how": "no"})).data == "spare"


@pytest.mark.parametrize("workers", [1, 2])
async def test_rate_limits_hold_across_workers(world, workers):
    provider, hour = await world.provider(), 3_600_000
    provider.capability(name="scarce", idempotent=True, rate_limit=RateLimit(calls=20, per_ms=hour))(
        lambda: 1
    )
    provider.capability(name="plenty", idempotent=True)(lambda: 1)
    await world.serve(provider)
    for _ in range(workers - 1):
        await world.extra_worker("execution")
    free, limited = await world.agent(), await world.agent(rate_limit={"calls": 10, "per_ms": hour})

    for agent, name, limit in ((free, "scarce", 20), (limited, "plenty", 10)):
        results = [await agent.call(world.id(name)) for _ in range(60)]
        assert 0.9 * limit <= sum(result.ok for result in results) <= 1.1 * limit
        assert (results[-1].status_code, results[-1].error.next_action) == (429, "retry_later")
        assert 0 < results[-1].error.retry_after_ms <= hour
