import pytest

from tests.tasks.bank import PATIENT, ended, refusal
from tests.world import eventually

OVER_100 = {"properties": {"amount": {"exclusiveMinimum": 100}}, "required": ["amount"]}


@pytest.fixture
async def approver(world):
    return await world.agent("approver", approve=[world.id("*")])


async def test_what_was_approved_runs_and_what_was_rejected_does_not(world, bank, agent, approver):
    refund = await bank.serve("refund", approval=OVER_100)
    assert (await agent.call(refund, {"order": 1, "amount": 100}, **PATIENT)).ok
    held = await agent.call(refund, {"order": 2, "amount": 101}, context={"note": "urgent"}, **PATIENT)
    unwanted = await agent.submit(refund, {"order": 3, "amount": 500})
    assert (held.status_code, held.status) == (202, "awaiting_approval")

    shown = {each.task_id: each for each in await approver.approvals()}
    assert shown.keys() == {held.task_id, unwanted.id}
    assert shown[held.task_id].params == {"order": 2, "amount": 101, "hold": False}
    assert shown[held.task_id].context == {"note": "urgent"}
    assert await agent.approvals() == []
    assert (await refusal((await world.agent()).approve(held.task_id))).status == "denied"
    assert bank.orders == [1]

    await approver.reject(unwanted.id, "too much")
    await approver.approve(held.task_id)
    assert (await ended(agent.task(held.task_id))).ok
    assert "too much" in (await ended(unwanted)).error.message
    assert (await refusal(approver.approve(unwanted.id))).status == "conflict"
    assert [run[:2] for run in bank.runs] == [(1, 100), (2, 101)]
    [record] = await world.audit(task_id=held.task_id, status="ok")
    assert record["approved_by"] == approver.connection.identity


async def test_a_grant_can_require_approval_and_nobody_approves_their_own_call(world, bank, approver):
    read = await bank.serve(idempotent=True)
    agent = await world.agent(allow=[{"glob": read, "approval": True}], approve=[read])
    held = await agent.call(read, {"order": 1}, **PATIENT)
    assert held.status == "awaiting_approval"
    assert (await refusal(agent.approve(held.task_id))).status == "denied"
    await approver.approve(held.task_id)
    assert (await ended(agent.task(held.task_id))).ok


async def test_an_id_that_an_approver_has_seen_never_means_another_call(bank, agent):
    refund = await bank.serve("refund", approval=True)
    modest = await agent.submit(refund, {"order": 1, "amount": 5}, idempotency_key="k", timeout_ms=50)
    assert (await ended(modest)).status == "timeout"

    swap = agent.submit(refund, {"order": 1, "amount": 5_000}, idempotency_key="k")
    assert (await refusal(swap)).status == "conflict"
    again = await agent.submit(refund, {"order": 1, "amount": 5}, idempotency_key="k")
    assert again.receipt.status == "awaiting_approval"


async def test_approval_required_after_a_task_was_queued_still_applies(world, bank, agent, approver):
    pay = await bank.register()
    task = await agent.submit(pay, {"order": 1})
    rights = {"allow": [{"glob": world.id("*"), "approval": True}]}
    await world.operator.control("identity.grant", name=agent.connection.identity, rights=rights)
    await world.serve(bank.provider)

    await eventually(approver.approvals)
    assert bank.runs == []
    await approver.approve(task.id)
    assert (await ended(task)).ok
