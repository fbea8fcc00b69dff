"""The real RabbitMQ and MongoDB, as the stack runs them."""

import os
import signal
import stat
from urllib.parse import urlsplit

import aio_pika
import httpx
import psutil
import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure

from reach_broker.settings import Settings
from reach_infra.profile import Profile
from tests.infra.support import assert_all_end, eventually, family


def management(stack):
    settings = stack.settings()
    login = urlsplit(settings.amqp_url)
    auth = (login.username, login.password)
    return httpx.Client(base_url=settings.management_url, auth=auth, trust_env=False)


def test_rabbitmq_has_only_the_brokers_user_and_takes_extra_config(servers):
    with management(servers) as api:
        users = {user["name"]: user["tags"] for user in api.get("/api/users").json()}
        assert users["reach.broker"] == ["administrator"]
        assert "guest" not in users
        assert api.get("/api/cluster-name").json() == {"name": "from-extra-config"}
        assert "RabbitMQ Management" in api.get("/").text


def test_mongodb_needs_a_login(servers):
    with MongoClient(servers.status().addresses["mongodb"]) as anonymous:
        with pytest.raises(OperationFailure, match="auth"):
            anonymous.reach.things.find_one()
        with pytest.raises(OperationFailure, match="auth"):
            anonymous.admin.command("createUser", "second", pwd="password", roles=["root"])


def test_every_listener_is_on_loopback(servers):
    listeners = {
        connection.laddr
        for process in family(servers)
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert {address.ip for address in listeners} <= {"127.0.0.1", "::1"}
    ports = Profile.load(servers.home / "stack.json").ports
    del ports["control-metrics"]  # The stand-in pool serves none.
    assert {address.port for address in listeners} == set(ports.values())


def test_secrets_stay_in_private_files(servers):
    profile = Profile.load(servers.home / "stack.json")
    visible = servers.status().model_dump_json() + str([process.cmdline() for process in family(servers)])
    visible += "".join(log.read_text() for log in (servers.home / "logs").iterdir())
    for secret in (
        profile.secret,
        profile.rabbitmq_password,
        profile.mongodb_password,
        profile.erlang_cookie,
    ):
        assert secret not in visible
    assert stat.S_IMODE(servers.home.stat().st_mode) == 0o700
    assert stat.S_IMODE((servers.home / "broker.env").stat().st_mode) == 0o600
    assert Settings.load(servers.home).dev_identity


async def test_data_and_urls_outlive_sigkill_and_a_restart(servers):
    settings = servers.settings()
    with management(servers) as api:
        api.put("/api/users/kept", json={"password": "kept-password", "tags": ""}).raise_for_status()
    async with await aio_pika.connect(settings.amqp_url) as connection:
        channel = await connection.channel()
        await channel.declare_queue("kept", durable=True, arguments={"x-queue-type": "quorum"})
        await channel.default_exchange.publish(aio_pika.Message(b"hello"), "kept")
    with MongoClient(settings.mongo_url, journal=True) as mongo:
        mongo.reach.things.insert_one({"_id": "kept"})

    # RabbitMQ saves a new quorum queue's name only after a moment.
    (names,) = servers.home.glob("rabbitmq/data/*/quorum/*/names.dets")
    eventually(lambda: b"%2F_kept" in names.read_bytes())

    first = family(servers)
    for name in ("rabbitmq", "mongodb"):
        os.kill(servers.status().process(name).pid, signal.SIGKILL)
    eventually(lambda: all(servers.status().process(name).restarts for name in ("rabbitmq", "mongodb")))
    eventually(lambda: servers.status().ready)

    second = family(servers)
    os.kill(servers.status().supervisor_pid, signal.SIGKILL)
    eventually(lambda: not servers.status().running)
    assert servers.up()
    assert_all_end(first + second)

    assert servers.settings() == settings
    with management(servers) as api:
        assert api.get("/api/users/kept").is_success
    async with await aio_pika.connect(settings.amqp_url) as connection:
        queue = await (await connection.channel()).get_queue("kept")
        assert (await queue.get(no_ack=True, timeout=30)).body == b"hello"
    with MongoClient(settings.mongo_url) as mongo:
        assert mongo.reach.things.find_one() == {"_id": "kept"}
