"""Two of everything, on clustered servers, losing parts under load."""

import asyncio
import itertools
from functools import partial

import pytest
from pymongo import MongoClient

from agent_reach import Provider
from reach_infra.services import SERVICES
from reach_infra.stack import Stack
from tests.chaos.local import chaos_on
from tests.conftest import world_on
from tests.ops.cluster import Cluster
from tests.ops.support import call_over_http
from tests.world import eventually

CALLS = 1_600


class HttpLoad:
    """Side effects through both gateways in turn, as a load balancer would send them."""

    def __init__(self, world):
        self.world, self.ran, self.answers = world, [], {}
        self.gateways = {name: world.stack.status().addresses[name] for name in ("gateway", "gateway-2")}
        self.in_service = set(self.gateways)

    async def serve(self):
        everything = [self.world.id("*")]
        self.credentials = await self.world.identity(allow=everything, provide=everything)
        provider = Provider(self.world.domain, self.credentials["url"], drain_ms=1_000)

        @provider.capability()
        async def effect(number: int) -> int:
            """Must never run twice."""
            self.ran.append(number)
            return number

        await self.world.serve(provider)

    async def call(self, gateway):
        number = len(self.answers)
        self.answers[number] = None
        target = self.world.id("effect")
        answer = await call_over_http(self.gateways[gateway], self.credentials, target, {"number": number})
        self.answers[number] = answer
        return answer["status"]

    async def run(self, stop):
        for gateway in itertools.cycle(self.gateways):
            if stop.is_set():
                return
            if gateway in self.in_service:
                await self.call(gateway)
            await asyncio.sleep(0.1)


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_nothing_is_lost_or_run_twice(tmp_path):
    with (
        Cluster(tmp_path / "servers") as cluster,
        Stack(tmp_path / "pools", pools=dict.fromkeys(SERVICES, 2), env=cluster.pool_env()) as stack,
    ):
        async with world_on(stack) as world, chaos_on(stack, tmp_path, seed=1) as chaos:
            http, stop = HttpLoad(world), asyncio.Event()
            await http.serve()

            async def restart(name):
                http.in_service.discard(name)
                await asyncio.sleep(0.3)
                await asyncio.to_thread(stack.hold, name)
                await asyncio.to_thread(stack.release, name)
                http.in_service |= {name} & http.gateways.keys()

            async def kill(find_leader):
                await asyncio.to_thread(lambda: cluster.kill(find_leader()))

            # Neither server comes back, so all that follows runs on the two nodes that are left.
            faults = {
                "kill the ack queue's leader": partial(kill, partial(cluster.leader_of, "reach.ack")),
                "kill MongoDB's primary": partial(kill, cluster.primary),
                **{f"restart {each.name}": partial(restart, each.name) for each in stack.status().processes},
            }
            calling = asyncio.create_task(http.run(stop))
            try:
                report = await chaos.run(CALLS, faults, say=print)
            finally:
                stop.set()
                await calling
            print(report)
            assert not report.violations, str(report)
            assert report.endings["ok"] > CALLS / 2
            assert [await http.call(gateway) for gateway in http.gateways] == ["ok", "ok"]
            assert len(http.ran) == len(set(http.ran))
            assert {number for number, answer in http.answers.items() if answer["status"] == "ok"} <= {
                *http.ran
            }
            with MongoClient(stack.settings().mongo_url) as client:
                await eventually(lambda: not client.reach.ledger.count_documents({"unannounced": True}), 60)
        assert len(cluster.running_nodes()) == 2
        assert [each.name for each in stack.status().processes if each.restarts] == []
