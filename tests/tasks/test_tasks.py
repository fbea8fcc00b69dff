import asyncio
import time

from pymongo import MongoClient

from agent_reach import CallContext, ReachAgent
from reach_contracts.policies import TimeoutBudget
from tests.tasks.bank import BUSY, PATIENT, QUICK_RETRY, ended, refusal
from tests.world import eventually


async def test_a_task_outlives_its_agent_and_is_private_to_its_identity(world, bank):
    pay = await bank.serve()
    url = (await world.identity(allow=[pay]))["url"]
    async with ReachAgent(url) as first:
        submitted = await first.submit(pay, {"order": 1, "hold": True})
    assert submitted.receipt.status_code == 202

    later, stranger = await world.connect(url), await world.agent()
    task = later.task(submitted.id)

    async def progress():
        return (await task.status()).progress

    assert (await eventually(progress)).message == "half way"
    assert [(each.task_id, each.state) for each in await later.tasks()] == [(task.id, "running")]
    impatient = await task.result(1)
    assert (impatient.status, impatient.error.next_action) == ("timeout", "wait")

    theirs = stranger.task(task.id)
    assert await stranger.tasks() == []
    assert (await refusal(stranger.tasks(caller=later.connection.identity))).status == "denied"
    assert (await refusal(theirs.status())).status == "not_found"
    assert (await refusal(theirs.cancel())).status == "not_found"
    assert (await ended(theirs)).status == "not_found"

    waiting = asyncio.gather(ended(task), ended(task))
    bank.gate.set()
    assert [result.data for result in await waiting] == ["receipt 1"] * 2
    assert (await task.status()).result.data == "receipt 1"
    assert (await world.audit(task_id=task.id, status="ok"))[0]["capability"] == f"{pay}@1.0.0"


async def test_tasks_wait_for_a_provider_until_their_own_deadline(world, bank):
    pay = await bank.register()
    agent = await world.connect((await world.identity(allow=[pay]))["url"], default_timeout_ms=1)
    waits = await agent.submit(pay, {"order": 1})
    cancelled = await agent.submit(pay, {"order": 2})
    expires = await agent.submit(pay, {"order": 3}, timeout_ms=100)
    assert (await cancelled.cancel()).status == "cancelled"
    assert (await ended(expires)).status == "timeout"
    info = await waits.status()
    assert info.state == "queued"
    assert round((info.deadline - info.due_at) / 3_600_000) == 24

    await world.serve(bank.provider)
    assert (await ended(waits)).ok
    assert bank.orders == [1]


async def test_a_delayed_task_does_not_start_early(world, bank, agent):
    @bank.provider.capability
    def clock() -> float:
        return time.time()

    await world.serve(bank.provider)
    due = time.time() + 0.7
    tomorrow = await agent.submit(world.id("clock"), run_at=due + 86_400)
    assert (await ended(await agent.submit(world.id("clock"), run_at=due))).data >= due - 0.001
    assert (await tomorrow.status()).state == "queued"


async def test_tasks_are_listed_newest_first_in_pages(bank, agent):
    pay = await bank.register()
    tasks = await asyncio.gather(*(agent.submit(pay, {"order": order}) for order in range(7)))
    await tasks[0].cancel()

    first = await agent.tasks(limit=4)
    listed = first + await agent.tasks(limit=4, after=first[-1].task_id)
    assert sorted(each.task_id for each in listed) == sorted(task.id for task in tasks)
    assert [each.created_at for each in listed] == sorted((each.created_at for each in listed), reverse=True)
    assert [each.task_id for each in await agent.tasks(status="cancelled")] == [tasks[0].id]
    assert len(await agent.tasks(state="queued", capability=pay)) == 6
    assert await agent.tasks(capability="other/*") == []


async def test_a_backlog_leaves_room_for_awaited_calls(bank, agent):
    pay = await bank.serve(concurrency=4)
    tasks = await asyncio.gather(*(agent.submit(pay, {"order": order, "hold": True}) for order in range(100)))
    await eventually(lambda: len(bank.runs) >= 3)

    assert (await agent.call(pay, {"order": 999}, **PATIENT)).ok
    assert len(bank.runs) == 4
    bank.gate.set()
    assert all(result.ok for result in await asyncio.gather(*map(ended, tasks)))
    assert sorted(bank.orders) == [*range(100), 999]


async def test_cancelling_stops_a_running_function(bank, agent):
    pay, read = bank.offer("pay"), await bank.serve("read", idempotent=True)
    paying = await agent.submit(pay, {"order": 1, "hold": True})
    reading = await agent.submit(read, {"order": 2, "hold": True})
    await bank.running(1, 2)
    await paying.cancel()
    await reading.cancel()

    assert (await ended(reading)).status == "cancelled"
    assert (await ended(paying)).status == "outcome_unknown"
    await eventually(lambda: sorted(bank.stopped) == [1, 2])


async def test_cancelling_a_task_cancels_the_tasks_that_it_submitted(world, bank, agent):
    children = []

    @bank.provider.capability(idempotent=True)
    async def plan(ctx: CallContext) -> None:
        children.append(await ctx.agent.submit(world.id("pay"), {"order": 1}, run_at=time.time() + 600))
        await bank.gate.wait()

    await bank.serve()
    parent = await agent.submit(world.id("plan"))
    await eventually(lambda: children)
    await parent.cancel()
    assert (await ended((await world.connect(bank.provider.url)).task(children[0].id))).status == "cancelled"


async def test_a_hard_limit_ends_each_attempt(bank, agent):
    read = await bank.serve(idempotent=True, retry=QUICK_RETRY, timeout=TimeoutBudget(hard_limit_ms=50))
    result = await ended(await agent.submit(read, {"order": 1, "hold": True}))
    assert (result.status, result.retry_count) == ("timeout", 2)


async def test_retries_keep_their_key_and_leave_a_timeline(world, bank, agent):
    pay = await bank.serve(retry=QUICK_RETRY)
    bank.failures[1] = [BUSY, BUSY]
    task = await agent.submit(pay, {"order": 1})

    assert ((result := await ended(task)).status, result.retry_count) == ("ok", 2)
    assert [(run.key, run.attempt) for run in bank.runs] == [(task.id, 1), (task.id, 2), (task.id, 3)]
    [record] = await world.audit(task_id=task.id, status="ok")
    assert [status for _, _, status in record["attempts"]] == ["rate_limited", "rate_limited", "ok"]


async def test_a_grant_revoked_while_a_task_waits_stops_it(world, bank, agent):
    pay = await bank.register()
    task = await agent.submit(pay, {"order": 1})
    rights = {"allow": [world.id("*")]}
    await world.operator.control("identity.revoke", name=agent.connection.identity, rights=rights)
    await world.serve(bank.provider)
    assert (await ended(task)).status == "denied"
    assert bank.runs == []


async def test_however_often_a_process_waits_it_is_one_waiter(stack, bank, agent):
    task = await agent.submit(await bank.serve(), {"order": 1, "hold": True})
    patient = [asyncio.ensure_future(ended(task)) for _ in range(3)]
    impatient = [task.result(1) for _ in range(3)]
    assert {result.error.next_action for result in await asyncio.gather(*impatient)} == {"wait"}
    patient.pop(0).cancel()
    with MongoClient(stack.settings().mongo_url) as client:
        ledger = client[stack.settings().mongo_database]["ledger"]
        assert len(await eventually(lambda: ledger.find_one(task.id).get("waiters"))) == 1
    bank.gate.set()
    assert [result.data for result in await asyncio.gather(*patient)] == ["receipt 1"] * 2


async def test_text_that_looks_like_a_query_stays_text_when_many_tasks_settle_together(world, bank, agent):
    @bank.provider.capability
    async def say(text: str) -> str:
        return text

    await world.serve(bank.provider)
    texts = ["$_id", "$$REMOVE", '{"$literal": 1}', "é" * 5_000] * 20
    tasks = await asyncio.gather(*(agent.submit(world.id("say"), {"text": text}) for text in texts))
    assert [result.data for result in await asyncio.gather(*map(ended, tasks))] == texts
    assert [(await task.status()).result.data for task in tasks] == texts
