"""What needs a stack of its own: small limits, and servers that can be stopped."""

import asyncio
import contextlib

import pytest
from pymongo import MongoClient

from reach_broker.mongo import FORMAT_VERSION
from reach_infra.stack import Stack
from tests.processes import python
from tests.tasks.bank import PATIENT, ended, refusal
from tests.world import eventually

BACKLOG = 20
QUEUE_LENGTH = 50
LEASE_SECONDS = 2
CONSUMER_TIMEOUT_SECONDS = 4


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    limits = {"MAX_BACKLOG": BACKLOG, "MAX_QUEUE_LENGTH": QUEUE_LENGTH, "LEASE_MS": LEASE_SECONDS * 1000}
    home = tmp_path_factory.mktemp("small")
    (home / "rabbitmq").mkdir()
    # RabbitMQ otherwise looks for overdue consumers only once a minute.
    (home / "rabbitmq/advanced.config").write_text("[{rabbit, [{channel_tick_interval, 250}]}].")
    with Stack(
        home,
        pools=dict.fromkeys(("control", "ack", "execution", "discovery"), 1),
        env={f"REACH_{name}": str(value) for name, value in limits.items()},
        rabbitmq_config={"consumer_timeout": str(CONSUMER_TIMEOUT_SECONDS * 1000)},
    ) as running:
        yield running


@contextlib.asynccontextmanager
async def without(stack, *names):
    for name in names:
        await asyncio.to_thread(stack.hold, name)
    try:
        yield
    finally:
        for name in reversed(names):
            await asyncio.to_thread(stack.release, name)


async def test_a_full_backlog_is_refused_for_its_identity_alone(world, bank, agent):
    pay = await bank.register()
    tasks = [
        await agent.submit(pay, {"order": order}, idempotency_key=str(order)) for order in range(BACKLOG)
    ]

    refused = await refusal(agent.submit(pay, {"order": 99}))
    assert (refused.status, refused.error.next_action) == ("overloaded", "retry_later")
    assert (await agent.submit(pay, {"order": 0}, idempotency_key="0")).id == tasks[0].id
    await (await world.agent()).submit(pay, {"order": 100})

    await world.serve(bank.provider)
    await asyncio.gather(*map(ended, tasks))

    async def has_room():
        return (await agent.gather([(pay, {"order": 101})], **PATIENT)).ok

    await eventually(has_room)
    assert 99 not in bank.orders


async def test_a_full_stage_queue_refuses_without_waiting_for_its_pool(stack, bank, agent):
    pay = await bank.serve()
    calls = []
    async with without(stack, "execution"):
        while not any(call.done() for call in calls):
            calls.append(asyncio.ensure_future(agent.call(pay, {"order": len(calls)}, **PATIENT)))
            await asyncio.sleep(0.005)

    results = await asyncio.gather(*calls)
    assert {result.status for result in results} == {"ok", "overloaded"}
    assert sorted(bank.orders) == [order for order, result in enumerate(results) if result.ok]


async def test_a_retry_under_a_key_is_not_given_the_late_word_of_the_call_before(stack, world, bank, agent):
    pay = await bank.serve()
    await world.operator.control("pause", glob=pay)
    async with without(stack, "ack"):
        first = await agent.call(pay, {"order": 1}, idempotency_key="k", timeout_ms=300)
        assert first.error.next_action == "retry_later"
        second = asyncio.ensure_future(agent.call(pay, {"order": 1}, idempotency_key="k", **PATIENT))
        await world.operator.control("resume", glob=pay)
    assert ((await second).status, bank.orders) == ("ok", [1])


async def test_work_longer_than_the_consumer_timeout_finishes_once(stack, bank, agent):
    pay = await bank.serve()
    task = await agent.submit(pay, {"order": 1, "hold": True})
    await bank.running(1)
    log = stack.status().process("rabbitmq").log
    seen = len(log.read_text())
    # An execution worker holds this request unacked, so RabbitMQ itself says when the time is over.
    call = asyncio.ensure_future(agent.call(pay, {"order": 2, "hold": True}, **PATIENT))
    await eventually(lambda: "timed out" in log.read_text()[seen:])
    bank.gate.set()

    assert [(result.status, result.retry_count) for result in (await ended(task), await call)] == [
        ("ok", 0)
    ] * 2
    assert sorted(bank.orders) == [1, 2]


async def test_with_mongodb_down_only_the_fast_lane_works_and_no_lease_expires(stack, world, bank, agent):
    read, pay = bank.offer("read", idempotent=True), await bank.serve()
    running = await agent.submit(pay, {"order": 1, "hold": True})
    await bank.running(1)

    async with without(stack, "mongodb"):
        waiting = asyncio.ensure_future(ended(running))

        async def refused():
            result = await agent.call(pay, {"order": 2}, timeout_ms=500)
            return result.status == "overloaded" and result

        assert "MongoDB" in (await eventually(refused)).error.message
        refusals = await asyncio.gather(*(refusal(agent.submit(pay, {"order": 3})) for _ in range(40)))
        assert {refused.status for refused in refusals} == {"overloaded"}
        assert (await agent.gather([(pay, {"order": 4})], **PATIENT)).status == "overloaded"
        fast = await agent.call(read, {"order": 5}, **PATIENT)
        assert fast.ok
        await asyncio.sleep(LEASE_SECONDS)

    await world.audit(trace_id=fast.trace_id)
    assert (await running.status()).state == "running"
    bank.gate.set()
    assert (await waiting).ok
    assert not {3, 4} & set(bank.orders)


async def test_results_keys_and_queued_tasks_survive_a_restart(stack, world, bank, agent):
    pay = bank.offer()
    async with bank.provider:
        assert (await agent.call(pay, {"order": 1}, idempotency_key="k", **PATIENT)).ok
    queued = await agent.submit(pay, {"order": 2})

    async with without(stack, "execution", "ack", "control", "mongodb", "rabbitmq"):
        pass

    await world.serve(bank.provider)
    assert (await ended(queued)).ok
    assert (await agent.call(pay, {"order": 1}, idempotency_key="k", **PATIENT)).replayed
    assert bank.orders == [1, 2]


async def test_a_newer_stored_format_is_refused(stack, tmp_path):
    with MongoClient(stack.settings().mongo_url) as client:
        meta = client[stack.settings().mongo_database]["meta"]
        assert meta.find_one("format")["version"] == FORMAT_VERSION
        meta.update_one({"_id": "format"}, {"$inc": {"version": 1}})
        try:
            errors = tmp_path / "errors"
            async with python("reach_workers", "ack", errors=errors, REACH_HOME=str(stack.home)) as worker:
                assert await worker.wait() == 1
        finally:
            meta.update_one({"_id": "format"}, {"$inc": {"version": -1}})

    assert f"format {FORMAT_VERSION + 1}" in errors.read_text()
    assert "Upgrade agent-reach" in errors.read_text()
