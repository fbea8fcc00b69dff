"""What the page and the commands share, on a real stack."""

import asyncio
import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from tests.dashboard.scene import reach, set_scene
from tests.memory.support import JARGON, serve
from tests.world import eventually


async def test_calls_are_counted_traced_and_explained(world):
    agent, weather = (await set_scene(world)).agent, world.id("weather")
    planned = await agent.call(world.id("plan"))
    await asyncio.gather(*(agent.call(weather, {"city": "Oslo"}) for _ in range(149)))
    await agent.call(weather, {"city": "nowhere"})
    await agent.call(weather, {})
    tasks = [await agent.submit(world.id("report")) for _ in range(3)]

    async def counted():
        figures = (await world.operator.control("capability.report", capability=weather))["figures"]
        return figures and figures["calls"] >= 152 and figures

    figures = await eventually(counted)
    assert [figures[name] for name in ("calls", "ok", "failed", "refused")] == [152, 150, 1, 1]
    assert figures["success_rate"] == 150 / 151
    assert 0 < figures["p50_ms"] <= figures["p95_ms"]

    board = await world.operator.control("capability.board", search=f"{world.domain.upper()}/", limit=2)
    assert (board["total"], board["capabilities"][0]["id"]) == (5, f"{weather}@1.0.0")
    rest = await world.operator.control("capability.board", search=f"{world.domain}/", offset=2)
    assert len({row["id"] for row in board["capabilities"] + rest["capabilities"]}) == 5

    trace = await world.operator.control("trace.get", id=planned.trace_id)
    assert [(span["depth"], span["notes"]) for span in trace["spans"]] == [
        (0, []),
        (1, []),
        (2, ["handoff", "2 attempts"]),
    ]
    assert [each["status"] for each in trace["spans"][2]["attempts"]] == ["network_error", "ok"]

    commands = [
        ("trace", planned.trace_id),
        ("trace", tasks[0].id),
        ("trace", "0" * 32),
        ("top",),
        ("doctor",),
    ]
    traced, by_task, unknown, top, doctor = await asyncio.gather(
        *(reach(world.stack, *each) for each in commands)
    )
    assert traced[0] == 0 and f"    {weather}@1.0.0" in traced[1] and "attempt 2" in traced[1]
    assert by_task[0] == 0 and "not finished" in by_task[1]
    assert unknown[0] == 1 and "no trace or task" in unknown[1]
    stuck = f"3 tasks waiting, no provider for {world.id('report')}"
    assert top[0] == 0 and stuck in top[1]
    assert (
        doctor[0] == 1
        and stuck in doctor[1]
        and f"Start its provider as '{world.domain}-absent'" in doctor[1]
    )
    await agent.control("task.cancel_all")


async def test_doctor_without_a_stack(tmp_path):
    code, output = await reach(SimpleNamespace(home=tmp_path), "doctor", "--json")
    assert (code, [each["kind"] for each in json.loads(output)["findings"]]) == (1, ["not_running"])


@asynccontextmanager
async def without(stack, name):
    await asyncio.to_thread(stack.hold, name)
    try:
        yield
    finally:
        await asyncio.to_thread(stack.release, name)


@pytest.mark.slow
async def test_a_stopped_stage_shows_its_calls_not_its_frames(world):
    agent = await world.agent()
    await agent.propose(world.id("x"))

    async def waiting():
        pipeline = await world.operator.control("pipeline.get", fresh=True)
        row = next(each for each in pipeline["stages"] if each["stage"] == "propose")
        return 150 <= row["waiting"] <= 250 and row["wait_ms"] and pipeline

    async with without(world.stack, "validation"):
        proposals = asyncio.gather(*(agent.propose(world.id("x")) for _ in range(200)))
        pipeline = await eventually(waiting, 40)
    await proposals
    assert any(each["message"].endswith("waiting, no validation worker") for each in pipeline["findings"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("process", "message"),
    [
        ("control", "no control worker"),
        ("mongodb", "mongodb is unreachable"),
        ("rabbitmq", "rabbitmq is unreachable"),
    ],
)
async def test_an_outage_is_named(stack, session, process, message):
    async def says():
        return message in (await session.post("/api/pipeline", json={})).text.lower()

    async def recovered():
        return (await session.post("/api/pipeline", json={})).json().get("counts")

    async with without(stack, process):
        await eventually(says, 40)
        code, output = await reach(stack, "doctor")
        assert code == 1 and message in output.lower()
    await eventually(recovered, 60)


async def test_trying_discover_teaches_the_imitated_identity_nothing(world, session):
    await serve(world)
    agent = await world.agent()
    name = agent.connection.identity
    assert (await session.post("/api/discover", json={"identity": name, "query": JARGON})).is_success
    await agent.call(world.id("book_taxi"))
    await agent.discover("write to Bob")
    await agent.call(world.id("send_email"))
    lessons = await eventually(lambda: world.operator.control("learning.list", identity=name))
    assert [each["query"] for each in lessons] == ["write to Bob"]
