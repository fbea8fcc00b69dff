import asyncio
import io
import json
import time
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

import aio_pika
import pytest
from pymongo import MongoClient
from yarl import URL

from agent_reach import Provider
from reach_broker import topology
from reach_broker.backup.archive import ArchiveReader, ArchiveWriter, BackupError
from reach_broker.backup.doubt import _with_effects
from reach_cli.main import main
from reach_contracts.identity import Identity
from reach_infra.stack import Stack
from tests.conftest import world_on
from tests.ops.support import call_over_http
from tests.world import eventually

PASSPHRASE = "correct horse battery"
POOLS = ("gateway", "execution", "ack", "control")
pytestmark = pytest.mark.usefixtures("without_discovery")


def test_any_change_to_a_backup_is_noticed():
    file = io.BytesIO()
    writer = ArchiveWriter(file, PASSPHRASE)
    writer.add({"secret": "in plain sight"})
    last_block = file.tell()
    writer.finish()
    whole = file.getvalue()
    reader = ArchiveReader(file := io.BytesIO(whole), PASSPHRASE)
    assert list(reader.blocks()) == [{"secret": "in plain sight"}]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(45, last_block)]
    for damaged in (*flipped, *(whole[:end] for end in range(len(whole)))):
        file.__init__(damaged)
        with pytest.raises(BackupError):
            list(reader.blocks())
    with pytest.raises(BackupError, match="passphrase is wrong"):
        list(ArchiveReader(io.BytesIO(whole), "another passphrase").blocks())
    with pytest.raises(BackupError, match="too short"):
        ArchiveWriter(io.BytesIO(), "short")


def test_an_effect_is_found_through_any_number_of_calls_and_fallbacks():
    def capability(path, idempotent=True, fallback=None):
        spec = SimpleNamespace(idempotent=idempotent, fallback=fallback)
        return SimpleNamespace(id=f"{path}@1.0.0", path=path, owner=path[0], spec=spec)

    risky = [
        capability("a/plan"),
        capability("b/quote"),
        capability("c/charge", idempotent=False),
        capability("d/guess", fallback="a/plan@1"),
        capability("e/ask"),
    ]
    allowed = {"a": ["b/*"], "b": ["c/*"], "c": [], "d": [], "e": ["d/guess"], "f": ["f/*", "d/read"]}
    view = SimpleNamespace(
        capabilities={each.id: each for each in (*risky, capability("d/read"), capability("f/loop"))},
        identities={
            name: Identity(name=name, created_at=0, rights={"allow": globs})
            for name, globs in allowed.items()
        },
    )
    assert _with_effects(view) == {each.id for each in risky}


async def alerted(world):
    alerts = await world.operator.control("alert.list")
    return {each["subject"] for each in alerts if each["kind"] == "outcome_unknown" and each["open"]}


async def command(home, *arguments, **env):
    """In this process, which saves each run its imports."""
    env |= {"REACH_HOME": str(home), "REACH_BACKUP_PASSPHRASE": PASSPHRASE, "COLUMNS": "500"}

    def run():
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0

    with (
        patch.dict("os.environ", env),
        patch("sys.argv", ["reach", *map(str, arguments)]),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
    ):
        code = await asyncio.to_thread(run)
    return SimpleNamespace(returncode=code, stdout=out.getvalue(), stderr=err.getvalue())


class Shop:
    """Tools that note each run, and an installation with tasks in every state."""

    def __init__(self, world):
        self.domain, self.ran = world.domain, []

    def provider(self, url):
        provider = Provider(self.domain, url, drain_ms=1_000)

        @provider.capability()
        async def pay(order: str) -> str:
            """Pay for an order."""
            if order == "crash":
                raise RuntimeError
            self.ran.append(order)
            return f"paid {order}"

        @provider.capability(idempotent=True)
        async def look(order: str) -> str:
            """Look an order up."""
            return f"found {order}"

        return provider

    async def fill_and_back_up(self, world, file):
        self.tools = await world.identity(provide=[world.id("*")])
        self.caller = await world.identity(allow=[world.id("*")])
        self.pay, agent = world.id("pay"), await world.connect(self.caller["url"])
        async with self.provider(self.tools["url"]):
            assert (await agent.call(self.pay, {"order": "before"}, idempotency_key="before")).ok
            await world.audit(params={"order": "before"})
            self.resolved = (await agent.call(self.pay, {"order": "crash"})).task_id
            await eventually(lambda: alerted(world))
            await world.operator.control("pause", glob=world.id("*"))
            self.dead = await agent.submit(self.pay, {"order": "replayed"}, timeout_ms=300)
            assert (await self.dead.result()).status == "timeout"
            self.planned = await agent.submit(self.pay, {"order": "planned"}, run_at=time.time() + 86_400)
            self.paying = await agent.submit(self.pay, {"order": "unfinished"})
            self.looking = await agent.submit(world.id("look"), {"order": "unfinished"})
            done = await command(world.stack.home, "backup", file)
            assert done.returncode == 0, done.stderr
            await world.operator.control("resume", glob=world.id("*"))
            assert (await self.paying.result()).ok
            assert (await agent.call(self.pay, {"order": "after"}, idempotency_key="after")).ok
            await world.operator.control("task.replay", task_id=self.dead.id)
            assert (await self.dead.result()).ok
            await world.operator.control("task.resolve", task_id=self.resolved, ran=True)
            self.crashed = (await agent.call(self.pay, {"order": "crash"})).task_id
            await world.operator.control("pause", glob=world.id("*"))
            self.waiting = await agent.submit(self.pay, {"order": "waiting"})

    async def check_restored(self, world, moved=lambda url: url):
        pauses = [each["glob"] for each in await world.operator.control("pause.list")]
        assert "*" in pauses
        agent = await world.connect(moved(self.caller["url"]))
        await world.serve(self.provider(moved(self.tools["url"])))
        assert await world.audit(params={"order": "before"})
        for glob in pauses:
            await world.operator.control("resume", glob=glob)
        assert (await agent.task(self.looking.id).result()).data == "found unfinished"
        again = await agent.call(self.pay, {"order": "before"}, idempotency_key="before")
        assert (again.data, again.replayed) == ("paid before", True)
        gateway = world.stack.status().addresses["gateway"]
        assert (await call_over_http(gateway, self.caller, self.pay, {"order": "new"}))["data"] == "paid new"
        assert (await agent.task(self.planned.id).status()).state == "queued"
        assert await agent.tasks(dead_letter=True) == []
        once = ["before", "unfinished", "after", "replayed", "new"]
        assert [order for order in self.ran if order != "waiting"] == once
        return agent


async def test_a_deployment_is_restored_after_losing_its_database(spare_stack, tmp_path):
    file, settings = tmp_path / "reach.backup", spare_stack.settings()
    async with world_on(spare_stack) as world:
        shop = Shop(world)
        await shop.fill_and_back_up(world, file)
    assert file.stat().st_mode & 0o777 == 0o600
    env = {"REACH_SECRET": settings.secret.get_secret_value(), "REACH_MONGO_URL": settings.mongo_url}

    async def restore(*options, **changed):
        return await command(spare_stack.home, "restore", file, "--json", *options, **env | changed)

    assert "Workers are running" in (await restore()).stderr
    assert "--secret-to" in (await restore(REACH_SECRET="x" * 32)).stderr
    await asyncio.gather(*(asyncio.to_thread(spare_stack.hold, name) for name in POOLS))
    try:
        # As a crash of RabbitMQ leaves it.
        async with await aio_pika.connect(settings.amqp_url) as connection:
            channel = await (await connection.channel()).get_underlay_channel()
            await topology.declare_private(channel, "reach.events:ack:left")
        assert "--replace" in (await restore()).stderr
        done = await restore("--replace")
        assert done.returncode == 0, done.stderr
        with MongoClient(settings.mongo_url) as client:
            database = client[settings.mongo_database]
            assert database.ledger.find_one(shop.waiting.id)["state"] == "queued"
            assert database.alerts.distinct("subject", {"open": True}) == [shop.crashed]
            client.drop_database(settings.mongo_database)
        done = await restore()
        assert done.returncode == 0, done.stderr
    finally:
        await asyncio.gather(*(asyncio.to_thread(spare_stack.release, name) for name in POOLS))
    assert json.loads(done.stdout)["outcome_unknown"] == 2
    async with world_on(spare_stack) as world:
        agent = await shop.check_restored(world)
        for task in (shop.paying, shop.dead):
            assert (await agent.task(task.id).result()).status == "outcome_unknown"
        assert await alerted(world) == {shop.paying.id, shop.dead.id, shop.resolved}


@pytest.mark.slow
@pytest.mark.timeout(500)
async def test_a_local_stack_is_restored_in_a_new_home_and_over_itself(tmp_path):
    file, pools = tmp_path / "reach.backup", dict.fromkeys(POOLS, 1)
    with Stack(tmp_path / "old", pools=pools) as old:
        async with world_on(old) as world:
            shop = Shop(world)
            await shop.fill_and_back_up(world, file)
            newcomer = await world.identity()
        assert "reach down" in (await command(old.home, "restore", file)).stderr

    assert (await command(tmp_path / "new", "restore", file)).returncode == 0
    with Stack(tmp_path / "new", pools=pools) as new:
        assert new.settings().secret == old.settings().secret
        port = URL(new.settings().amqp_url).port
        async with world_on(new) as world:
            await shop.check_restored(world, lambda url: str(URL(url).with_port(port)))

    shop.ran.remove("new")
    assert (await command(old.home, "restore", file, "--replace")).returncode == 0
    with old:
        async with world_on(old) as world:
            agent = await shop.check_restored(world)
            for task in (shop.paying, shop.waiting):
                assert (await agent.task(task.id).result()).ok
            assert (await agent.call(shop.pay, {"order": "after"}, idempotency_key="after")).replayed
            with pytest.raises(PermissionError):
                await world.connect(newcomer["url"])
