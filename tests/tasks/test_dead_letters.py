import json

from reach_broker.dead_letters import DeadLetters, without_tokens
from reach_broker.mongo import Database
from reach_contracts import ids, routes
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


async def test_an_old_request_runs_when_replayed_unless_it_lost_a_token(world, bank, agent):
    pay, database = await bank.serve(), Database(world.stack.settings())
    world.cleanup.callback(database.close)

    async def replay(order, **fields):
        call = {"id": ids.new_id(), "capability": pay, "params": {"order": order, "amount": 1}, "sent_at": 1}
        body = without_tokens(json.dumps(call | fields).encode())
        letter = {"id": call["id"], "stage": "execute", "sender": agent.connection.identity, "reason": ""}
        await DeadLetters(database, 1).add(letter | {"size": len(body), "body": body})
        answer = await world.operator.ask("dead_letter.replay", {"id": call["id"]})
        return answer.status, (await world.operator.ask("dead_letter.get", {"id": call["id"]})).status

    assert await replay(1, user_token="a.b.c") == await replay(1, chain_token="abc") == ("conflict", "ok")
    assert await replay(2) == ("ok", "not_found")
    assert [run[0] for run in await eventually(lambda: bank.runs)] == [2]
