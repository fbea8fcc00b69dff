import asyncio

import pytest

from agent_reach import CallContext, ToolError
from reach_broker.management import Management
from tests.tasks.bank import BUSY, PATIENT, QUICK_RETRY, alerts_on, ended, refusal
from tests.world import eventually


async def test_a_key_joins_the_call_in_flight_then_returns_its_result(world, bank, agent):
    pay = await bank.serve()
    params, options = {"order": 1, "hold": True}, {"idempotency_key": "k", **PATIENT}
    calls = asyncio.gather(*(agent.call(pay, params, **options) for _ in range(20)))
    await bank.running(1)
    assert (await agent.call(pay, {"order": 2}, **options)).status == "conflict"
    bank.gate.set()

    results = [*await calls, await agent.call(pay, params, **options)]
    assert {result.data for result in results} == {"receipt 1"}
    assert sum(not result.replayed for result in results) == 1
    assert (await ended(await agent.submit(pay, params, **options))).data == "receipt 1"
    assert bank.orders == [1]

    assert (await (await world.agent()).call(pay, {"order": 3}, **options)).data == "receipt 3"
    assert bank.runs[0].key != bank.runs[1].key


async def test_a_refusal_does_not_use_a_key_up(world, bank, agent):
    pay = await bank.register(retry=QUICK_RETRY)
    options = {"idempotency_key": "k", **PATIENT}
    assert (await agent.call(pay, {"order": "one"}, **options)).status == "invalid_params"
    assert (await agent.call(pay, {"order": 1}, **options)).status == "no_provider"
    await world.serve(bank.provider)
    bank.failures[2] = [BUSY] * 3
    assert (await agent.call(pay, {"order": 2}, **options)).error.next_action == "retry_later"

    assert (await agent.call(pay, {"order": 2}, **options)).data == "receipt 2"


async def test_a_business_key_holds_across_callers_and_hides_the_result(world, bank, agent):
    refund = await bank.serve("refund", dedupe_on=["order"])
    other = await world.agent()
    calls = (
        each.call(refund, {"order": 7, "amount": n}, **PATIENT) for n, each in enumerate([agent, other] * 5)
    )
    results = await asyncio.gather(*calls)

    assert sorted(result.status for result in results) == ["conflict"] * 9 + ["ok"]
    winner = next(place for place, result in enumerate(results) if result.ok)
    for theirs in results[(winner + 1) % 2 :: 2]:
        assert theirs.data is None
        assert results[winner].task_id not in theirs.model_dump_json()
    assert (await refusal(other.submit(refund, {"order": 7.0}))).status == "conflict"
    assert bank.orders == [7]


async def test_a_business_key_is_freed_by_a_refusal_and_by_time(bank, agent):
    brief = bank.offer("brief", dedupe_on=["order"], dedupe_for=0.2)
    refund = await bank.serve("refund", dedupe_on=["order"])
    bank.failures[1] = [ToolError("No funds.")]
    assert (await agent.call(refund, {"order": 1}, **PATIENT)).status == "tool_error"
    assert (await agent.call(refund, {"order": 1}, **PATIENT)).ok

    slow = await agent.submit(brief, {"order": 2, "hold": True})
    await asyncio.sleep(0.3)
    assert (await agent.call(brief, {"order": 2}, **PATIENT)).status == "conflict"
    bank.gate.set()
    await ended(slow)

    async def is_free():
        return (await agent.call(brief, {"order": 2}, **PATIENT)).ok

    await eventually(is_free)


async def test_a_call_sent_again_after_a_reconnect_runs_once(world, bank, agent):
    pay = await bank.serve()
    call = asyncio.ensure_future(agent.call(pay, {"order": 1, "hold": True}, **PATIENT))
    await bank.running(1)
    before = agent.connection.link.outbox
    management = Management(world.stack.settings())
    await management.close_connections(agent.connection.identity)
    await management.close()
    await eventually(lambda: agent.connection.link.outbox is not before)
    bank.gate.set()

    assert (await call).data == "receipt 1"
    assert bank.orders == [1]


@pytest.mark.parametrize("error", [ConnectionError(), RuntimeError()])
async def test_an_unknown_outcome_runs_again_only_when_confirmed(world, bank, agent, error):
    pay = await bank.serve()
    bank.failures[1] = [error]
    unknown = await agent.call(pay, {"order": 1}, idempotency_key="k", **PATIENT)
    assert (unknown.status_code, unknown.error.next_action) == (520, "confirm_retry")
    assert (await agent.call(pay, {"order": 1}, idempotency_key="k", **PATIENT)).status_code == 520
    assert bank.orders == [1]

    retried = await asyncio.gather(agent.retry(unknown, **PATIENT), agent.retry(unknown, **PATIENT))
    assert [result.data for result in retried] == ["receipt 1"] * 2
    assert [run.key for run in bank.runs] == [unknown.task_id] * 2
    with pytest.raises(ValueError, match="confirm_retry"):
        await agent.retry(retried[0])


async def test_a_confirmed_retry_that_is_refused_leaves_the_outcome_unknown(bank, agent):
    pay = await bank.serve()
    bank.failures[1] = [RuntimeError(), ToolError("No funds.")]
    unknown = await agent.call(pay, {"order": 1}, **PATIENT)
    assert (await agent.retry(unknown, **PATIENT)).status == "outcome_unknown"


@pytest.mark.parametrize(
    ("ran", "status", "next_call"), [(True, "ok", "conflict"), (False, "network_error", "ok")]
)
async def test_an_operator_resolves_an_unknown_outcome(world, bank, agent, ran, status, next_call):
    refund = await bank.serve("refund", dedupe_on=["order"])
    bank.failures[1] = [RuntimeError()]
    task_id = (await agent.call(refund, {"order": 1}, **PATIENT)).task_id
    [alert] = await eventually(lambda: alerts_on(world, task_id))
    assert f"reach tasks resolve {task_id}" in alert["message"]
    assert (await agent.call(refund, {"order": 1}, **PATIENT)).status == "conflict"
    assert (await agent.ask("task.resolve", {"task_id": task_id, "ran": ran})).status == "denied"

    await world.operator.control("task.resolve", task_id=task_id, ran=ran)

    async def is_closed():
        return not await alerts_on(world, task_id)

    await eventually(is_closed)
    assert (await ended(agent.task(task_id))).status == status
    assert (
        await world.operator.ask("task.resolve", {"task_id": task_id, "ran": not ran})
    ).status == "conflict"
    assert (await agent.call(refund, {"order": 1}, **PATIENT)).status == next_call


async def test_a_late_result_is_kept_under_the_task_id_of_the_timeout(bank, agent):
    pay = await bank.serve()

    async def time_out_while_running():
        result = await agent.call(pay, {"order": 1, "hold": True}, timeout_ms=500, idempotency_key="k")
        return bank.runs and result

    result = await eventually(time_out_while_running)
    assert (result.status, result.error.next_action) == ("timeout", "wait")
    bank.gate.set()
    assert (await ended(agent.task(result.task_id))).data == "receipt 1"
    assert bank.orders == [1]


async def test_running_a_parent_again_does_not_repeat_its_children(world, bank, agent):
    @bank.provider.capability(idempotent=True, retry=QUICK_RETRY)
    async def checkout(ctx: CallContext) -> list[str]:
        paid = [(await ctx.call(world.id("pay"), {"order": order})).unwrap() for order in (1, 1, 2)]
        if ctx.attempt == 1:
            raise ConnectionError
        return paid

    await bank.serve()
    result = await ended(await agent.submit(world.id("checkout")))
    assert (result.data, result.retry_count) == (["receipt 1", "receipt 1", "receipt 2"], 1)
    assert bank.orders == [1, 1, 2]
