import asyncio
import datetime
import enum
import os
import signal
import subprocess
import sys
import threading
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from agent_reach import CallContext, Provider, ReachAgent
from reach_broker.management import Management
from tests.world import eventually


class Size(enum.Enum):
    SMALL = "small"


class Line(BaseModel):
    sku: str


def test_schemas_come_from_hints_and_the_function_stays_plain():
    provider = Provider("shop")

    @provider.capability
    def order(
        lines: list[Line], ctx: CallContext, schema: Annotated[int, Field(ge=1)] = 1, _from: str = ""
    ) -> int:
        """Place an order.

        Args:
            lines: What to buy,
                line by line.
        """
        return len(lines)

    [spec] = provider.capabilities
    assert order([1, 2], None) == 2
    assert (spec.id, spec.description, spec.output_schema) == (
        "shop/order@1.0.0",
        "Place an order.",
        {"type": "integer"},
    )
    assert spec.input_schema["required"] == ["lines"]
    assert spec.input_schema["properties"] == {
        "lines": {
            "type": "array",
            "items": {"$ref": "#/$defs/Line"},
            "description": "What to buy, line by line.",
        },
        "schema": {"type": "integer", "minimum": 1, "default": 1},
        "_from": {"type": "string", "default": ""},
    }
    with pytest.raises(TypeError, match="idempotant"):
        provider.capability(idempotant=True)(order)
    with pytest.raises(ValueError, match="twice"):
        provider.capability(order)


def test_importing_the_sdk_is_light_and_leaves_logging_alone():
    check = (
        "import logging, sys, agent_reach, structlog;"
        "print(sorted({'torch', 'motor', 'pymongo', 'httpx', 'numpy', 'reach_broker'} & set(sys.modules)),"
        "logging.root.handlers, structlog.is_configured())"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "[] [] False"


class Options(BaseModel):
    dry_run: bool = Field(False, alias="dryRun")
    limit: int | None = 100


async def test_a_model_in_the_parameters_arrives_as_it_was_sent(world):
    provider = await world.provider()

    @provider.capability(idempotent=True)
    def purge(options: Options):
        return [options.dry_run, options.limit]

    await world.serve(provider)
    params = {"options": Options(dryRun=True, limit=None)}
    assert (await (await world.agent()).call(world.id("purge"), params)).data == [True, None]


async def test_arguments_arrive_as_their_hinted_types(world):
    provider = await world.provider()

    @provider.capability(idempotent=True)
    def typed(line: Line, day: datetime.date, size: Size = Size.SMALL) -> tuple[Line, datetime.date, bool]:
        return line, day + datetime.timedelta(1), size is Size.SMALL

    await world.serve(provider)
    params = {"line": Line(sku="a"), "day": datetime.date(2027, 1, 31)}
    assert (await (await world.agent()).call(world.id("typed"), params)).data == [
        {"sku": "a"},
        "2027-02-01",
        True,
    ]


@pytest.mark.parametrize("idempotent", [True, False])
async def test_the_limit_holds_and_a_blocked_tool_holds_up_no_other(world, idempotent):
    provider, release, running, most = await world.provider(), threading.Event(), [], []

    @provider.capability(idempotent=idempotent, concurrency=2)
    def blocked():
        running.append(1)
        most.append(len(running))
        release.wait(20)
        running.pop()

    provider.capability(name="quick", idempotent=idempotent)(lambda: "quick")
    await world.serve(provider)
    agent = await world.agent()

    calls = asyncio.gather(*(agent.call(world.id("blocked")) for _ in range(6)))
    assert (await agent.call(world.id("quick"))).data == "quick"
    await eventually(lambda: len(running) == 2)
    release.set()
    assert all(result.ok for result in await calls)
    assert max(most) == 2


async def test_slow_work_spreads_over_replicas(world):
    first, together = await world.provider(), asyncio.Barrier(2)
    for name, provider in (("first", first), ("second", Provider(world.domain, first.url))):

        @provider.capability(name="meet", idempotent=True, concurrency=1, input_schema={"type": "object"})
        async def meet(name=name):
            await together.wait()
            return name

        await world.serve(provider)
    agent = await world.agent()

    results = await asyncio.gather(agent.call(world.id("meet")), agent.call(world.id("meet")))
    assert {result.data for result in results} == {"first", "second"}


@pytest.mark.parametrize("idempotent", [True, False])
async def test_a_call_in_flight_survives_cut_connections(world, idempotent):
    provider, runs, release = await world.provider("provider"), [], asyncio.Event()

    @provider.capability(idempotent=idempotent)
    async def tool() -> str:
        runs.append(1)
        await release.wait()
        return "done"

    await world.serve(provider)
    agent, management = await world.agent("caller"), Management(world.stack.settings())
    world.cleanup.push_async_callback(management.close)
    call = asyncio.create_task(agent.call(world.id("tool"), timeout_ms=30_000))
    await eventually(lambda: runs)

    before = agent.connection.link.outbox
    for name in ("caller", "provider"):
        await management.close_connections(f"{world.domain}-{name}")
    await eventually(lambda: agent.connection.link.outbox is not before)
    release.set()
    assert (await call).data == "done"
    assert idempotent or len(runs) == 1


PROVIDER = """
import asyncio, sys
from agent_reach import Provider
provider = Provider(sys.argv[1])

@provider.capability(idempotent=True)
async def work() -> str:
    print("running", flush=True)
    await asyncio.sleep(0.5)
    return "finished"

provider.run(lambda: print("ready", flush=True))
"""


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGTERM, "ok"), (signal.SIGKILL, "timeout")])
async def test_sigterm_drains_and_the_registry_notices_either_end(world, ending, status):
    env = os.environ | {"REACH_URL": (await world.provider()).url}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", PROVIDER, world.domain, env=env, stdout=-1
    )
    world.cleanup.callback(lambda: process.returncode is None and process.kill())
    agent = await world.agent()
    await process.stdout.readline()

    call = asyncio.create_task(agent.call(world.id("work"), timeout_ms=2_500))
    await process.stdout.readline()
    process.send_signal(ending)
    assert (await call).status == status
    assert await process.wait() == (0 if status == "ok" else -ending)

    async def is_offline():
        return (await agent.propose(world.id("work"))).health == "offline"

    await eventually(is_offline)
    assert (await agent.call(world.id("work"))).status == "no_provider"


async def test_no_broker_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setenv("REACH_HOME", str(tmp_path))
    monkeypatch.delenv("REACH_URL", raising=False)

    with pytest.raises(ConnectionError, match="reach up"):
        await ReachAgent().connect()
    with pytest.raises(ValueError, match="amqp://"):
        await ReachAgent("http://localhost").connect()
