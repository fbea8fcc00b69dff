import asyncio
import contextlib
import json
import time

import bson
import pytest
from pymongo import MongoClient

from agent_reach import CallContext, ReachError, ToolError
from reach_contracts import routes
from tests.ops.support import reach
from tests.world import eventually

PLANTED, KEPT = "zebra-7741-planted", "okapi-5520-kept"
ADA, BOB = "adä$.*@example.org", "bob@example.org"


async def collections_with(stack, text):
    """In a thread, so that the test's provider keeps up its heartbeats."""
    return await asyncio.to_thread(_collections_with, stack, text)


async def held_in(stack, text, names):
    return await collections_with(stack, text) >= names


def _collections_with(stack, text):
    settings = stack.settings()
    with MongoClient(settings.mongo_url) as client:
        database = client[settings.mongo_database]
        return {
            name
            for name in database.list_collection_names()
            if any(text.encode() in bson.encode(document) for document in database[name].find())
        }


def files_with(stack, text):
    """The servers' own files are theirs to reuse."""
    files = (path for path in stack.home.rglob("*") if path.is_file())
    ours = (path for path in files if path.relative_to(stack.home).parts[0] not in ("mongodb", "rabbitmq"))
    return [path for path in ours if text.encode() in path.read_bytes()]


async def erase(world, subject):
    done = await asyncio.to_thread(reach, world.stack.home, "erase", "--subject", subject, "--yes", "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def test_a_planted_string_is_gone_everywhere_and_nothing_runs_again(world):
    provider, ran = await world.provider(), []

    @provider.capability(dedupe_on=["order"], audit_safe=["note"])
    async def refund(order: int, note: str, ctx: CallContext) -> dict:
        """Refund an order."""
        ran.append(order)
        if order == 2:
            raise ToolError(f"No refund for {note}")
        if order == 3:
            raise RuntimeError(note)
        return {"note": (await ctx.call(world.id("echo"), {"note": note})).unwrap()}

    @provider.capability(idempotent=True)
    async def echo(note: str) -> str:
        """Repeat a note."""
        return note

    await world.serve(provider)
    agent, target = await world.agent(), world.id("refund")
    ada, bob = agent.bind(subject=ADA, session_id=f"s-{PLANTED}"), agent.bind(subject=BOB, session_id="b")
    for person, order, note in ((ada, 1, PLANTED), (bob, 9, KEPT)):
        await person.discover(f"refund the order of {note}", domain_filter=[world.domain])
        params = {"order": order, "note": note}
        assert (await person.call(target, params, idempotency_key=note, context={"about": note})).ok
    await ada.call(target, {"order": 2, "note": PLANTED})
    unknown = await ada.call(target, {"order": 3, "note": PLANTED})
    await ada.gather([(world.id("echo"), {"note": PLANTED}), (target, {"order": PLANTED})])
    waiting = await ada.submit(target, {"order": 4, "note": PLANTED}, run_at=time.time() + 3_600)
    agent.connection.link.send(routes.EXECUTE, "", json.dumps({"subject": ADA, "x": PLANTED}).encode())
    stores = {"ledger", "audit", "turns", "lessons", "dead_letters"}
    await eventually(lambda: held_in(world.stack, PLANTED, stores))
    assert await world.audit(params={"note": PLANTED})

    await ada.discover(f"repeat the note {PLANTED}", domain_filter=[world.domain])

    report = await erase(world, ADA)

    # This call would be put down to that last query, if anything still remembered it.
    await agent.call(world.id("echo"), {"note": "plain"})
    await bob.discover("a lesson that comes later", domain_filter=[world.domain])
    await bob.call(world.id("echo"), {"note": "plain"})
    await eventually(lambda: held_in(world.stack, "a lesson that comes later", {"lessons"}))
    for text in (PLANTED, ADA):
        assert await collections_with(world.stack, text) == set()
        assert await asyncio.to_thread(files_with, world.stack, text) == []
    assert await world.operator.control("audit.find", params={"note": PLANTED}) == []
    records = await world.operator.control("audit.find", capability=target, limit=100)
    assert {each["subject"] for each in records} == {report["pseudonym"], BOB}
    assert await collections_with(world.stack, KEPT) >= stores - {"dead_letters"}

    assert (await waiting.result()).status == "cancelled"
    again = await agent.call(target, {"order": 1, "note": PLANTED}, idempotency_key=PLANTED)
    assert (again.status, again.data, again.replayed) == ("ok", None, True)
    assert (await agent.call(target, {"order": 1, "note": "under another key"})).status == "conflict"
    assert (await agent.retry(unknown)).status == "conflict"
    assert ran == [1, 9, 2, 3]


async def test_work_in_flight_leaves_nothing_behind(world):
    provider, started, person = await world.provider(), [], f"{world.domain}@example.org"
    words = f"{world.domain}-in-flight"

    @provider.capability()
    async def tidy(note: str) -> str:
        """Tidy up."""
        return note

    @provider.capability(idempotent=True)
    async def ponder(note: str) -> None:
        """Take a long time."""
        started.append(note)
        await asyncio.sleep(50)

    @provider.capability()
    async def book(note: str) -> None:
        """Make one more call, after the first search for this person's tasks."""
        with contextlib.suppress(asyncio.CancelledError):
            await ponder(note)
        started.append((await agent.call(world.id("tidy"), {"note": note})).data)

    await world.serve(provider)
    agent = (await world.agent()).bind(subject=person, session_id="s")
    await agent.submit(world.id("book"), {"note": words})
    fast = asyncio.create_task(agent.call(world.id("ponder"), {"note": words}, timeout_ms=50_000))
    await eventually(lambda: len(started) == 2)

    report = await world.operator.control("subject.erase", subject=person)

    assert (report["erased"]["tasks"], report["still_running"], started) == (2, [], [words] * 3)
    assert fast.done() and fast.result().status == "cancelled"
    for text in (words, person):
        assert await collections_with(world.stack, text) == set()


async def test_only_an_operator_erases_and_the_command_asks_first(world):
    with pytest.raises(ReachError, match="denied"):
        await (await world.agent()).control("subject.erase", subject=BOB)
    unasked = await asyncio.to_thread(reach, world.stack.home, "erase", "--subject", BOB)
    assert unasked.returncode == 1 and "for good?" in unasked.stderr
