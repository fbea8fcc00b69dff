import asyncio
import io
import json

import pytest
from pymongo import MongoClient
from yarl import URL

from agent_reach import Provider
from reach_broker.backup.archive import ArchiveReader, ArchiveWriter, BackupError
from reach_infra.stack import Stack
from tests.conftest import world_on
from tests.ops.support import call_over_http, reach

PASSPHRASE = "correct horse battery"
POOLS = ("gateway", "execution", "ack", "control")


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


async def command(home, *arguments, **env):
    return await asyncio.to_thread(reach, home, *arguments, REACH_BACKUP_PASSPHRASE=PASSPHRASE, **env)


class Shop:
    """Tools that note each run, and an installation with tasks in every state."""

    def __init__(self, world):
        self.domain, self.ran = world.domain, []

    def provider(self, url):
        provider = Provider(self.domain, url, drain_ms=1_000)

        @provider.capability()
        async def pay(order: str) -> str:
            """Pay for an order."""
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
            await world.operator.control("pause", glob=world.id("*"))
            self.paying = await agent.submit(self.pay, {"order": "unfinished"})
            self.looking = await agent.submit(world.id("look"), {"order": "unfinished"})
            done = await command(world.stack.home, "backup", file)
            assert done.returncode == 0, done.stderr
            await world.operator.control("resume", glob=world.id("*"))
            assert (await self.paying.result()).ok
            assert (await agent.call(self.pay, {"order": "after"}, idempotency_key="after")).ok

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
        assert self.ran == ["before", "unfinished", "after", "new"]
        return agent


async def test_a_deployment_is_restored_after_losing_its_database(spare_stack, tmp_path):
    file, settings = tmp_path / "reach.backup", spare_stack.settings()
    async with world_on(spare_stack) as world:
        shop = Shop(world)
        await shop.fill_and_back_up(world, file)
    assert file.stat().st_mode & 0o777 == 0o600
    env = {"REACH_SECRET": settings.secret.get_secret_value(), "REACH_MONGO_URL": settings.mongo_url}

    async def restore(**changed):
        return await command(spare_stack.home, "restore", file, "--json", **env | changed)

    assert "Workers are running" in (await restore()).stderr
    assert "--secret-to" in (await restore(REACH_SECRET="x" * 32)).stderr
    for name in POOLS:
        spare_stack.hold(name)
    try:
        assert "--replace" in (await restore()).stderr
        with MongoClient(settings.mongo_url) as client:
            client.drop_database(settings.mongo_database)
        done = await restore()
        assert done.returncode == 0, done.stderr
    finally:
        for name in reversed(POOLS):
            spare_stack.release(name)
    assert json.loads(done.stdout)["outcome_unknown"] == 1
    async with world_on(spare_stack) as world:
        agent = await shop.check_restored(world)
        assert (await agent.task(shop.paying.id).result()).status == "outcome_unknown"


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
            assert (await agent.task(shop.paying.id).result()).ok
            assert (await agent.call(shop.pay, {"order": "after"}, idempotency_key="after")).replayed
            with pytest.raises(PermissionError):
                await world.connect(newcomer["url"])
