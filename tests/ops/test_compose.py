"""No Docker engine is needed: Compose resolves the file, and its commands run here as plain processes."""

import json
import os
import secrets
import subprocess
import sys
from types import SimpleNamespace

import pytest
from yarl import URL

from agent_reach import Provider
from reach_broker.settings import default_cache
from reach_infra.install import Package, install
from reach_infra.plan import ProcessSpec, Stage
from reach_infra.ports import LOOPBACK
from reach_infra.probes import PortProbe
from reach_infra.profile import Profile
from reach_infra.stack import Stack
from tests.conftest import world_on
from tests.ops.settings_page import setting_names
from tests.ops.support import ROOT, call_over_http
from tests.world import eventually

COMPOSE = Package("Docker Compose", "docker-compose", "docker-compose >=2.24.4", "PATH")
PASSWORDS = ("REACH_SECRET", "RABBITMQ_PASSWORD", "MONGODB_PASSWORD", "QDRANT_API_KEY")


def resolve(*overlays, **env):
    files = [f"--file={name}" for name in ("docker-compose.yml", *overlays)]
    program = install(COMPOSE, default_cache()) / "bin/docker-compose"
    command = [program, f"--env-file={os.devnull}", *files, "config", "--format=json"]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


def services(*overlays, **env):
    resolved = resolve(*overlays, **{name: secrets.token_hex(24) for name in PASSWORDS} | env)
    assert resolved.returncode == 0, resolved.stderr
    return json.loads(resolved.stdout)["services"]


def published(found):
    return {
        (name, port["host_ip"], port["target"]) for name in found for port in found[name].get("ports", ())
    }


@pytest.mark.parametrize("missing", PASSWORDS)
def test_no_password_has_a_default(missing):
    resolved = resolve(**{name: "given" for name in PASSWORDS if name != missing})
    assert resolved.returncode and missing in resolved.stderr


def test_only_the_agents_ports_can_face_the_network():
    assert {address for _, address, _ in published(services())} == {LOOPBACK}
    expected = {("gateway", "0.0.0.0", 8080), ("gateway", LOOPBACK, 8081)}
    assert published(services(REACH_BIND="0.0.0.0")) == {*expected, ("rabbitmq", "0.0.0.0", 5672)}
    with_tls = services("infra/compose.tls.yml", REACH_BIND="0.0.0.0", TLS_FOLDER="/tls")
    assert published(with_tls) == {*expected, ("rabbitmq", "0.0.0.0", 5671)}


@pytest.mark.parametrize("overlays", [(), ("infra/compose.tls.yml",)])
def test_the_public_addresses_follow_the_host_unless_they_are_set(overlays):
    def settings(**env):
        return services(*overlays, REACH_HOST="reach.test", TLS_FOLDER="/tls", **env)["control"][
            "environment"
        ]

    given = {"REACH_GATEWAY_URL": "https://proxy.test", "REACH_PUBLIC_AMQP_URL": "amqps://proxy.test/"}
    assert given.items() <= settings(**given).items()
    assert {URL(url).host for name, url in settings().items() if name in given} == {"reach.test"}


def test_every_service_is_checked_and_every_setting_exists():
    for name, service in services().items():
        assert "test" in service["healthcheck"] or name == "models"
        assert service["volumes"] and "container_name" not in service
        assert {each for each in service["environment"] if each.startswith("REACH_")} <= setting_names()


class Composed(Stack):
    """The file's processes beside local servers. Only addresses change, and Qdrant runs embedded."""

    def _plan(self, cache, claims):
        plan = super()._plan(cache, claims)
        profile = Profile.load(self._layout.profile)
        self._layout.broker_env.write_text("")
        passwords = {
            "RABBITMQ_PASSWORD": profile.rabbitmq_password,
            "MONGODB_PASSWORD": profile.mongodb_password,
        }
        ports = {5672: profile.ports["amqp"], 15672: profile.ports["management"]}
        ports |= {27017: profile.ports["mongodb"], 8080: claims.claim([])}
        self.checks, self.gateway = {}, f"http://{LOOPBACK}:{ports[8080]}"
        for name, service in services(**passwords).items():
            if "build" not in service:
                continue
            env = os.environ | {"REACH_HOME": str(self.home), "REACH_CACHE": str(cache)}
            env |= {key: _local(key, value, ports) for key, value in service["environment"].items()}
            own = {"METRICS": claims.claim([]), "GATEWAY": ports[8080], "OPERATOR": claims.claim([])}
            env |= {f"REACH_{use}_PORT": str(port) for use, port in own.items()}
            assert service["command"][0] == "python"
            command = [sys.executable, *service["command"][1:]]
            if service["restart"] == "no":
                subprocess.run(command, env=env, check=True)
                continue
            probe = PortProbe(port=own["METRICS"])
            plan.processes.append(
                ProcessSpec(name=name, stage=Stage.POOLS, command=command, env=env, probe=probe)
            )
            self.checks[name] = ([sys.executable, *service["healthcheck"]["test"][2:]], env)
        return plan

    def settings(self):
        return SimpleNamespace(home=self.home)

    def is_healthy(self, name):
        command, env = self.checks[name]
        return subprocess.run(command, env=env, capture_output=True).returncode == 0


def _local(name, value, ports):
    if name.startswith("REACH_QDRANT_"):
        return ""
    if "://" in value:
        return str(URL(value).with_host(LOOPBACK).with_port(ports[URL(value).port]))
    return value.replace("0.0.0.0", LOOPBACK)


@pytest.mark.slow
@pytest.mark.timeout(400)
async def test_its_commands_and_settings_make_a_working_broker(tmp_path):
    with Composed(tmp_path, pools={}) as stack:
        assert len(stack.checks) == 7
        await eventually(lambda: all(map(stack.is_healthy, stack.checks)), 180)
        async with world_on(stack) as world:
            credentials = await world.identity(provide=[world.id("*")], allow=[world.id("*")])
            provider = Provider(world.domain, credentials["url"])

            @provider.capability()
            async def forecast(city: str) -> str:
                """The weather forecast for a city."""
                return f"Dry in {city}"

            await world.serve(provider)
            agent = await world.connect(credentials["url"], default_timeout_ms=60_000)
            [found] = await agent.discover("Will it rain?")
            proposal = await agent.propose(found.capability_id, params={"city": "Oslo"})
            assert (await agent.execute(proposal)).data == "Dry in Oslo"
            assert credentials["gateway"] == stack.gateway
            answer = await call_over_http(stack.gateway, credentials, found.capability_id, {"city": "Rome"})
            assert answer["data"] == "Dry in Rome"
            assert "dev" not in [each["name"] for each in await world.operator.control("identity.list")]
        stack.hold("ack")
        assert not stack.is_healthy("ack")
