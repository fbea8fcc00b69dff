"""Installing, finding programs, choosing ports and writing settings."""

import platform
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from dotenv import dotenv_values

from reach_infra import external, install, mongodb, rabbitmq
from reach_infra.child import restart_delay_s
from reach_infra.ports import PortClaims
from reach_infra.profile import Profile, write_env
from reach_infra.stack import Stack, StackError


def program(path, output=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{output}'\n")
    path.chmod(0o755)


def test_an_interrupted_install_is_redone_and_concurrent_ones_download_once(tmp_path, monkeypatch):
    attempts = []

    async def download(package, prefix, downloads):
        attempts.append(prefix)
        program(prefix / f"attempt-{len(attempts)}")
        if len(attempts) == 1:
            raise OSError("connection reset")
        time.sleep(0.1)

    monkeypatch.setattr(install, "_download", download)
    with pytest.raises(StackError, match=r"(?s)connection reset.*REACH_MONGO_URL"):
        install.install(mongodb.PACKAGE, tmp_path)
    with ThreadPoolExecutor(3) as threads:
        (prefix,) = set(threads.map(lambda _: install.install(mongodb.PACKAGE, tmp_path), range(3)))
    assert len(attempts) == 2
    assert [file.name for file in prefix.glob("attempt-*")] == ["attempt-2"]


def test_an_unsupported_platform_is_told_the_alternatives(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(StackError, match=r"riscv64.*PATH.*REACH_AMQP_URL"):
        install.install(rabbitmq.PACKAGE, tmp_path)


@pytest.mark.parametrize(("version", "used"), [("8.0.4", True), ("10.1.0", True), ("6.0.1", False)])
def test_mongod_on_path_is_used_if_recent(tmp_path, monkeypatch, version, used):
    program(tmp_path / "mongod", f"db version v{version}")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert mongodb.on_path() == ((tmp_path / "mongod",) if used else None)


@pytest.mark.parametrize("plugins", ["plugins", "lib/rabbitmq/lib/rabbitmq_server-4/plugins"])
@pytest.mark.parametrize(("version", "used"), [("4.2.0", True), ("3.13.7", False)])
def test_rabbitmq_on_path_is_used_if_recent(tmp_path, monkeypatch, plugins, version, used):
    for name in ("rabbitmq-server", "erl", "epmd"):
        program(tmp_path / "sbin" / name)
    (tmp_path / plugins / f"rabbitmq_management-{version}").mkdir(parents=True)
    monkeypatch.setenv("PATH", str(tmp_path / "sbin"))
    found = rabbitmq.on_path()
    assert (found and found.plugins) == (tmp_path / plugins if used else None)


def test_a_port_is_kept_unless_a_program_or_another_stack_has_it(tmp_path):
    with closing(PortClaims(tmp_path)) as first, closing(PortClaims(tmp_path)) as second:
        port = first.claim([])
        assert second.claim([port]) != port
        first.close()
        with socket.create_server(("127.0.0.1", port)):
            assert second.claim([port]) != port
        assert second.claim([port]) == port


def test_broker_env_keeps_the_users_lines(tmp_path):
    path = tmp_path / "broker.env"
    path.write_text("REACH_LOG_LEVEL=debug\nREACH_SECRET=old\nREACH_QDRANT_URL=old\n")
    write_env(path, {"REACH_SECRET": "it's a \\ #secret", "REACH_QDRANT_URL": None})
    assert dotenv_values(path) == {"REACH_LOG_LEVEL": "debug", "REACH_SECRET": "it's a \\ #secret"}


def test_damaged_passwords_are_never_replaced_silently(tmp_path):
    (tmp_path / "stack.json").write_text("{")
    with pytest.raises(StackError, match="Restore it"):
        Profile.load(tmp_path / "stack.json")


def test_existing_servers_must_be_named_fully_and_answer():
    with pytest.raises(StackError, match="Set both"):
        external.given_urls({"REACH_AMQP_URL": "amqp://127.0.0.1"})
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(StackError, match="nothing answers"):
            external.given_urls({"REACH_QDRANT_URL": f"http://127.0.0.1:{silent.getsockname()[1]}"})


def test_an_unknown_pool_is_refused(tmp_path):
    with pytest.raises(StackError, match="Choose from: control"):
        Stack(tmp_path, pools={"kontrol": 1})


def test_restarts_are_immediate_then_back_off_to_a_limit():
    assert [restart_delay_s(deaths) for deaths in (1, 2, 3, 4, 10_000)] == [0, 0.25, 0.5, 1, 10]
