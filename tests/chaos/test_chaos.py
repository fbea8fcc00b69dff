import asyncio

import pytest

from tests.chaos.local import LEASE_MS, all_faults, chaos_on, chaos_stack
from tests.processes import python
from tests.world import eventually


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    pools = dict.fromkeys(("control", "ack", "execution", "discovery"), 1)
    with chaos_stack(tmp_path_factory.mktemp("chaos"), pools) as running:
        yield running


@pytest.mark.timeout(400)
async def test_every_promise_holds_through_every_fault(stack, tmp_path):
    async with chaos_on(stack, tmp_path, seed=1) as chaos:
        report = await chaos.run(600, all_faults(stack, chaos))

    assert not report.violations, str(report)
    assert report.endings["ok"] > 300


async def test_the_checker_fails_without_the_start_handshake(stack, tmp_path):
    ready = tmp_path / "ready"
    env = {"REACH_HOME": str(stack.home), "REACH_READY_FILE": str(ready), "REACH_LEASE_MS": str(LEASE_MS)}
    await asyncio.to_thread(stack.hold, "control")
    try:
        async with python("tests.chaos.no_handshake", **env):
            await eventually(ready.exists, 60)
            async with chaos_on(stack, tmp_path, seed=1) as chaos:
                faults = {"kill a provider": chaos.fleet.kill}
                report = await chaos.run(300, faults, rounds=2, mix={"call pay": 1})
    finally:
        await asyncio.to_thread(stack.release, "control")

    assert "run twice" in report.violations, str(report)
