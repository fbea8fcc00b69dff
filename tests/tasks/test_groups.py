import pytest

from agent_reach import ToolError
from reach_broker.ledger import groups
from reach_broker.ledger.record import new_record
from tests.core.raw import RawClient
from tests.tasks.bank import BUSY, PATIENT, QUICK_RETRY, ended
from tests.world import eventually


def statuses(group):
    return [member.status for member in group.members]


@pytest.mark.parametrize("wait", [True, False])
async def test_a_thousand_members(bank, agent, wait):
    pay = await bank.serve()
    calls = [(pay, {"order": order}) for order in range(1_000)]
    answer = await agent.gather(calls, wait=wait, timeout_ms=120_000)
    group = answer if wait else await answer.result(120_000)

    assert group.ok
    assert [member.data for member in group.members] == [f"receipt {order}" for order in range(1_000)]
    assert sorted(bank.orders) == list(range(1_000))


async def test_each_member_has_its_own_status(bank, agent):
    pay = await bank.serve()
    bank.failures[2] = [ToolError("No funds.")]
    calls = [(pay, {"order": 1}), (pay, {"order": 2}), (pay, {"order": "x"}), ("other/tool", {})]
    group = await agent.gather(calls, **PATIENT)

    assert statuses(group) == ["ok", "tool_error", "invalid_params", "denied"]
    assert (group.status, group.error.next_action) == ("tool_error", "give_up")


@pytest.mark.parametrize(("until", "needed"), [("any", 1), (2, 2)])
async def test_members_that_are_no_longer_needed_are_cancelled(bank, agent, until, needed):
    quick, read = bank.offer("quick"), await bank.serve("read", idempotent=True)
    calls = [(quick, {"order": order}) for order in range(needed)] + [(read, {"order": 9, "hold": True})]
    group = await agent.gather(calls, until, **PATIENT)

    assert group.ok
    assert statuses(group) == ["ok"] * needed + ["cancelled"]
    await eventually(lambda: (9 in bank.orders) == (9 in bank.stopped))


async def test_a_side_effect_under_way_is_left_to_finish(world, bank, agent):
    @bank.provider.capability(idempotent=True)
    async def winner() -> None:
        await bank.running(1)

    pay = await bank.serve()
    group = await agent.gather(
        [(world.id("winner"), {}), (pay, {"order": 1, "hold": True})], "any", **PATIENT
    )
    assert statuses(group) == ["ok", "accepted"]
    bank.gate.set()
    assert (await ended(agent.task(group.members[1].task_id))).data == "receipt 1"


async def test_a_group_ends_once_it_cannot_succeed(bank, agent):
    read = await bank.serve(idempotent=True)
    bank.failures[1] = [ToolError("No.")]
    group = await agent.gather([(read, {"order": 1}), (read, {"order": 2, "hold": True})], 2, **PATIENT)
    assert (group.status, statuses(group)) == ("tool_error", ["tool_error", "cancelled"])


async def test_a_group_can_be_cancelled_or_run_out_of_time(bank, agent):
    calls = [(await bank.register(), {"order": 1})] * 2
    cancelled = await agent.gather(calls, wait=False)
    late = await agent.gather(calls, wait=False, timeout_ms=200)
    assert len(await agent.tasks(group_id=cancelled.id)) == 2
    await cancelled.cancel()

    for task, status in ((cancelled, "cancelled"), (late, "timeout")):
        group = await ended(task)
        assert (group.status, statuses(group)) == (status, [status] * 2)


async def test_keys_hold_for_groups_and_for_members(bank, agent):
    pay = await bank.serve(retry=QUICK_RETRY)
    bank.failures[9] = [BUSY] * 3
    assert (await agent.call(pay, {"order": 9}, idempotency_key="g", **PATIENT)).status == "rate_limited"
    assert (await agent.call(pay, {"order": 1}, idempotency_key="one", **PATIENT)).ok
    calls = [{"capability": pay, "params": {"order": 1}, "idempotency_key": "one"}, (pay, {"order": 2})]

    for _ in range(2):
        group = await agent.gather(calls, idempotency_key="g", **PATIENT)
        assert [member.data for member in group.members] == ["receipt 1", "receipt 2"]
    assert (await agent.gather(calls[1:], idempotency_key="g", **PATIENT)).status == "conflict"
    assert bank.orders == [9, 9, 9, 1, 2]


async def test_a_group_that_makes_no_sense_is_refused(world, agent):
    call = (world.id("pay"), {})
    for calls, until in (([], "all"), ([call] * 1_001, "all"), ([call], 2), ([call], 0), ([call], "most")):
        assert (await agent.gather(calls, until)).status == "bad_request"


async def test_a_timeout_ends_running_reads_and_members_that_await_approval(bank, agent):
    held, read = bank.offer("held", approval=True), await bank.serve(idempotent=True)
    group = await agent.gather([(read, {"order": 1, "hold": True}), (held, {"order": 2})], timeout_ms=1_000)
    group = await ended(agent.task(group.task_id))
    assert (group.status, statuses(group)) == ("timeout", ["cancelled", "cancelled"])
    await eventually(lambda: bank.stopped == bank.orders)


async def test_a_copy_of_the_request_never_runs_a_member_that_was_refused(world, bank):
    pay = await bank.register()
    raw = await RawClient.connect(world, await world.identity(allow=[world.id("*")]))
    request = {"type": "gather", "id": "g", "calls": [{"capability": pay, "params": {"order": 1}}]}
    first = await raw.ask("reach.execute", request)
    await world.serve(bank.provider)
    again = await raw.ask("reach.execute", request | {"resent": True})

    assert [answer["members"][0]["status"] for answer in (first, again)] == ["no_provider"] * 2
    assert [task["state"] for task in (await raw.control("task.list"))["data"]] == ["settled"]


async def test_a_member_whose_key_is_taken_is_a_conflict_and_not_the_other_call(bank, agent):
    pay = await bank.serve()
    await agent.call(pay, {"order": 1}, idempotency_key="k", **PATIENT)
    taken = {"capability": pay, "params": {"order": 2}, "idempotency_key": "k"}
    assert statuses(await agent.gather([taken, (pay, {"order": 3})], **PATIENT)) == ["conflict", "ok"]
    assert bank.orders == [1, 3]


def test_a_group_whose_maker_died_ends_without_the_members_that_it_never_recorded():
    group = new_record(state="gathering", members=["a", "b"], deadline=9_000, forming_until=1_000)
    assert groups.is_forming(group, 999) and not groups.is_forming(group, 1_000)
    assert groups.conclusion(group, {"a": None}, 1_000) is None
    assert groups.conclusion(group, {"a": "ok"}, 1_000) == "tool_error"
