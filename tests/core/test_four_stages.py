import asyncio

from agent_reach import CallContext, Handoff


async def test_discover_propose_execute_and_audit(world):
    provider = await world.provider("weather")

    @provider.capability(version="2.1.0", idempotent=True, audit_safe=["days"])
    async def weather_query(city: str, days: int = 1) -> dict:
        """Current weather and the forecast for a city."""
        return {"city": city, "days": days}

    @provider.capability(idempotent=True)
    def convert_currency(amount: float) -> float:
        """Convert money between currencies."""
        return amount

    await world.serve(provider)
    agent = await world.agent("caller")

    candidates = await agent.discover("上海周末有雨吗")
    assert candidates[0].capability_id == world.id("weather_query@2.1.0")
    proposal = await agent.propose(candidates[0].capability_id, {"city": "上海"})
    assert proposal.params == {"city": "上海", "days": 1}
    result = await agent.execute(proposal)
    assert (result.status_code, result.data) == (200, {"city": "上海", "days": 1})

    [record] = await world.audit(trace_id=result.trace_id)
    assert (record["caller"], record["status"]) == (f"{world.domain}-caller", "ok")
    assert [(each["name"], each.get("value")) for each in record["params"]["fields"]] == [
        ("city", None),
        ("days", "1"),
    ]
    assert "上海" not in str(record)


async def test_a_call_a_task_a_group_a_stream_and_a_handoff(world):
    provider = await world.provider()
    paid = []

    @provider.capability
    async def pay(order: int) -> int:
        paid.append(order)
        return order

    @provider.capability(idempotent=True)
    async def count(to: int):
        for number in range(to):
            yield number

    @provider.capability
    async def front(ctx: CallContext) -> Handoff:
        return Handoff(world.id("pay"), {"order": 4})

    await world.serve(provider)
    agent = await world.agent()

    assert (await agent.call(world.id("pay"), {"order": 1})).unwrap() == 1
    task = await agent.submit(world.id("pay"), {"order": 2}, idempotency_key="two")
    assert (await task.result(5_000)).unwrap() == 2
    assert (await agent.call(world.id("pay"), {"order": 2}, idempotency_key="two")).replayed
    group = await agent.gather([(world.id("pay"), {"order": 3}), (world.id("count"), {"to": 2})])
    assert [member.data for member in group.members] == [3, [0, 1]]
    assert [chunk async for chunk in agent.stream(world.id("count"), {"to": 100})] == list(range(100))
    assert (await agent.call(world.id("front"))).route == [world.id("front@1.0.0"), world.id("pay@1.0.0")]
    many = await asyncio.gather(*(agent.call(world.id("pay"), {"order": 10 + n}) for n in range(300)))
    assert [result.data for result in many] == list(range(10, 310))
    assert sorted(paid) == [1, 2, 3, 4, *range(10, 310)]
