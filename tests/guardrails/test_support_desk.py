import asyncio
import os
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "support_desk" / "run.py"


async def test_the_example_shows_what_it_says(world):
    env = os.environ | {"REACH_HOME": str(world.stack.settings().home)}
    process = await asyncio.create_subprocess_exec(
        sys.executable, EXAMPLE, env=env, stdout=asyncio.subprocess.PIPE
    )
    handoff, loop, scoped, compliance, injected, last = (
        (await process.communicate())[0].decode().strip().split("\n\n")
    )

    session_id = last.split()[-1]
    assert f"'session': '{session_id}'" in handoff
    assert "route: desk.service/answer@1.0.0 → desk.orders/status@1.0.0" in handoff
    assert "508 loop_detected" in loop
    assert "desk.service/answer → desk.orders/dispute → desk.compliance/review → desk.service/answer" in loop
    assert "outside the scope of this chain" in scoped
    assert "424 tool_error" in compliance
    assert "403 denied" in injected
    records = await world.audit(12, session_id=session_id)
    assert {record["caller"] for record in records} == {
        "desk-chat",
        "desk-service",
        "desk-orders",
        "desk-compliance",
    }
