from reach_contracts import routes
from tests.tasks.bank import BUSY, QUICK_RETRY, ended
from tests.world import eventually


async def test_an_exhausted_task_is_listed_inspected_and_replayed(world, bank, agent):
    pay = await bank.serve(retry=QUICK_RETRY, sensitive=["amount"])
    bank.failures[1] = [BUSY] * 3
    task = await agent.submit(pay, {"order": 1, "amount": 31337})
    assert (await ended(task)).status == "rate_limited"

    [letter] = await world.operator.tasks(capability=pay, dead_letter=True)
    assert (letter.task_id, letter.attempts) == (task.id, 3)
    shown = (await world.operator.task(task.id).status()).params
    assert shown["order"] == 1
    assert shown["amount"] != 31337

    await world.operator.control("task.replay", task_id=task.id)
    assert (await ended(task)).ok
    assert bank.runs[-1][:3] == (1, 31337, task.id)
    assert await agent.tasks(dead_letter=True) == []
    assert (await agent.ask("task.replay", {"task_id": task.id})).status == "conflict"


async def test_an_undecodable_message_is_listed_inspected_and_replayed(world, agent):
    async def letter_other_than(seen):
        letters = await world.operator.control("dead_letter.list", limit=1_000)
        own = [each["id"] for each in letters if each["sender"] == agent.connection.identity]
        return seen not in own and own

    agent.connection.link.send(routes.EXECUTE, "", b"{not json", frame=None)
    [first] = await eventually(lambda: letter_other_than(None))
    assert (await world.operator.control("dead_letter.get", id=first))["body"] == "{not json"
    assert (await agent.ask("dead_letter.get", {"id": first})).status == "denied"

    await world.operator.control("dead_letter.replay", id=first)
    assert len(await eventually(lambda: letter_other_than(first))) == 1
