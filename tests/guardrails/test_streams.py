import asyncio
from collections.abc import AsyncIterator, Iterator

import pytest

from agent_reach import CallContext, ReachError, RetryPolicy, ToolError
from reach_contracts import limits
from tests.world import eventually


async def test_a_slow_reader_holds_the_generator_back_and_leaving_stops_it(world, idempotent):
    provider, made, closed = await world.provider(), [], []

    @provider.capability(idempotent=idempotent)
    def numbers() -> Iterator[int]:
        try:
            for number in range(10_000):
                made.append(number)
                yield number
        finally:
            closed.append(True)

    await world.serve(provider)
    agent, read = await world.agent(), []

    async for number in agent.stream(world.id("numbers"), timeout_ms=50_000):
        read.append(number)
        if number == 40:
            await asyncio.sleep(0.5)
            break
    assert read == list(range(41))
    await eventually(lambda: closed)
    assert len(made) <= 41 + limits.STREAM_WINDOW


async def test_a_stream_is_retried_only_before_its_first_chunk(world, idempotent):
    provider, runs = await world.provider(), []

    @provider.capability(idempotent=idempotent, retry=RetryPolicy(base_delay_ms=0))
    async def words(ctx: CallContext) -> AsyncIterator[str]:
        runs.append(ctx.attempt)
        if ctx.attempt > 1:
            yield "first"
        raise ToolError("The source dropped.", retryable=True)

    await world.serve(provider)
    agent, read = await world.agent(), []

    with pytest.raises(ReachError, match="network_error") as failure:
        async for word in agent.stream(world.id("words")):
            read.append(word)
    assert (read, runs, failure.value.result.error.next_action) == (["first"], [1, 2], "give_up")


async def test_each_chunk_is_checked_against_the_schema(world, idempotent):
    provider = await world.provider()

    @provider.capability(idempotent=idempotent)
    async def numbers() -> AsyncIterator[int]:
        for chunk in (1, "two", 3):
            yield chunk

    await world.serve(provider)
    agent, read = await world.agent(), []

    with pytest.raises(ReachError, match="invalid_output"):
        async for number in agent.stream(world.id("numbers")):
            read.append(number)
    assert read == [1]


async def test_a_stream_that_cannot_be_replayed_says_so(world):
    provider = await world.provider()

    @provider.capability
    async def numbers() -> AsyncIterator[int]:
        yield 1

    await world.serve(provider)
    agent = await world.agent()

    assert [chunk async for chunk in agent.stream(world.id("numbers"), idempotency_key="k")] == [1]
    with pytest.raises(ReachError, match="earlier reader"):
        _ = [chunk async for chunk in agent.stream(world.id("numbers"), idempotency_key="k")]


async def test_progress_reaches_the_caller(world, idempotent):
    provider, seen = await world.provider(), []

    @provider.capability(idempotent=idempotent)
    def work(ctx: CallContext):
        ctx.progress(0.5, "half")
        ctx.progress(1, "all")

    await world.serve(provider)

    assert (await (await world.agent()).call(world.id("work"), on_progress=seen.append)).ok
    await eventually(lambda: len(seen) >= 2)
    assert [(each.fraction, each.message) for each in seen] == [(0.5, "half"), (1, "all")]
