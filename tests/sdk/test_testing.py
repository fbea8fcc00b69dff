import os
import subprocess
import sys

import pytest

from agent_reach import CallContext, Proposal, Provider, ReachError, Status, ToolError
from agent_reach.testing import ScriptedAgent, ScriptedContext
from reach_contracts.status import STATUS_TABLE
from tests.pages import snippets

CONFTEST = """
import pathlib
import pytest

pytest_plugins = ["agent_reach.testing.fixtures"]

@pytest.fixture(scope="session")
def reach_home():
    return pathlib.Path({home!r})
"""


async def test_every_status_can_be_answered():
    agent = ScriptedAgent().answer("a/*", *Status)
    for status, row in STATUS_TABLE.items():
        result = await agent.call("a/b@2")
        assert (result.status, result.status_code) == (status, row.code)
        assert (result.error and result.error.next_action) == row.next_action


async def test_discover_propose_repair_and_execute():
    provider = Provider("life.info")

    @provider.capability(idempotent=True)
    def double(n: int) -> int:
        """Twice a number."""
        if n < 0:
            raise ToolError("too small")
        return n * 2

    agent = ScriptedAgent().offer("shop/pay@1.0.0", *provider.capabilities)
    agent.answer("life.info/double", Proposal.of(Status.INVALID_PARAMS, suggested_params={"n": 2}), double)
    [found] = await agent.discover("anything", domain_filter="life")
    assert (found.description, found.input_schema["required"]) == ("Twice a number.", ["n"])
    proposal = await agent.propose(found.capability_id, {"n": "2"})
    assert (await agent.bind(session_id="s").execute(proposal.repaired())).data == 4
    assert agent.requests[-1].session_id == "s"
    refused = await agent.execute(await agent.propose(found.capability_id, {"n": -1}))
    assert (refused.status, refused.error.message) == (Status.TOOL_ERROR, "too small")
    with pytest.raises(ReachError, match="503"):
        await agent.offer(status=Status.OVERLOADED).discover("anything")


async def test_tasks_approvals_retries_groups_and_streams():
    agent = ScriptedAgent()
    agent.answer("a/task", Status.DENIED, Status.AWAITING_APPROVAL, "paid", Status.ACCEPTED)
    with pytest.raises(ReachError, match="403"):
        await agent.submit("a/task")
    task = await agent.submit("a/task")
    assert (await task.status()).state == "awaiting_approval"
    assert (await task.result()).data == (await task.result()).data == "paid"
    assert (await (await agent.submit("a/task")).cancel()).status is Status.CANCELLED
    assert len(await agent.tasks()) == 2

    agent.answer("a/pay", Status.OUTCOME_UNKNOWN, "again").answer("a/bad", Status.TIMEOUT)
    assert (await agent.retry(await agent.call("a/pay"))).data == "again"
    assert (await agent.gather([("a/pay", {}), ("a/bad", {})], "any")).ok
    assert not (await agent.gather([("a/pay", {}), ("a/bad", {})])).ok
    agent.answer("a/count", list(range(20)))
    assert [chunk async for chunk in agent.stream("a/count")] == list(range(20))
    assert await agent.answer_method("pause", lambda glob: glob).control("pause", glob="a/*") == "a/*"


async def test_mistakes_fail_as_they_would_for_real_or_loudly():
    agent = ScriptedAgent().answer("a/b", 1).answer("a/int", lambda text: int(text))
    with pytest.raises(TypeError, match="timeout"):
        await agent.call("a/b", timeout=1)
    assert (await agent.call("a/b", {"file": object()})).status is Status.BAD_REQUEST
    with pytest.raises(AssertionError, match="a/c"):
        await agent.call("a/c")
    with pytest.raises(AssertionError, match="a/int"):
        await agent.call("a/int", {"text": "x"})


def test_a_sync_tool_can_be_called_with_a_context():
    def tool(ctx: CallContext):
        ctx.mark(confidence=0.5)
        return ctx.wait(ctx.call("a/b", {"for": ctx.user})).data, ctx.context, ctx.idempotency_key

    agent = ScriptedAgent().answer("a/b", 7)
    ctx = ScriptedContext(agent, user="u", context={"locale": "zh"}, idempotency_key="k")
    assert tool(ctx) == (7, {"locale": "zh"}, "k")
    assert (ctx.confidence, agent.calls[0].params) == (0.5, {"for": "u"})
    assert agent.requests[0].trace_id == ctx.trace_id


def test_the_documented_tests_pass_in_a_users_project(stack, tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST.format(home=str(stack.home)))
    for number, snippet in enumerate(snippets("docs/testing.md", "python")):
        (tmp_path / f"test_{number}.py").write_text(snippet)
    command = [sys.executable, "-m", "pytest", "-q", "--asyncio-mode=auto", "--basetemp=tmp"]
    env = os.environ | {"REACH_URL": "must not be used"}
    ran = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "3 passed" in ran.stdout and ran.returncode == 0, ran.stdout
    assert stack.status().running
