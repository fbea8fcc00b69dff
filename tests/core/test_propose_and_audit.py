from typing import Literal

from pydantic import BaseModel

from agent_reach import Provider, ToolError


class Place(BaseModel):
    city: str


async def test_propose_lists_every_problem_and_execute_never_repairs(world):
    provider = await world.provider()

    @provider.capability(idempotent=True, timeout_hint_ms=900)
    def forecast(
        place: Place, days: int, unit: Literal["celsius", "fahrenheit"] = "celsius", hourly: bool = False
    ):
        return [place.city, days, unit, hourly]

    await world.serve(provider)
    agent = await world.agent()

    sloppy = {"place": '{"city": "Oslo"}', "days": "63", "unit": "Celsius", "huorly": True}
    proposal = await agent.propose(world.id("forecast"), sloppy)
    assert (proposal.status_code, proposal.error.next_action, proposal.estimated_ms) == (
        422,
        "fix_params",
        900,
    )
    assert {problem.pointer for problem in proposal.error.problems} == {"/place", "/days", "/unit", "/huorly"}
    assert (await agent.execute(proposal)).status == "invalid_params"
    assert (await agent.execute(proposal.repaired())).data == ["Oslo", 63, "celsius", True]
    assert (await agent.propose(world.id("forecast"), {"days": "soon"})).suggested_params is None


async def test_output_is_checked_against_its_schema(world):
    provider = await world.provider()

    @provider.capability(idempotent=True)
    def locate() -> Place:
        return {"town": "Oslo"}

    await world.serve(provider)
    result = await (await world.agent()).call(world.id("locate"))

    assert (result.status_code, result.status, result.data) == (502, "invalid_output", None)
    assert result.error.problems[0].pointer == "/city"


async def test_no_value_reaches_the_audit_or_a_log(world, caplog):
    provider, planted = await world.provider(), f"planted-{world.domain}"

    def tool(
        how: str, note: str, account: dict | None = None, password: str = "", iban: str = "", size: int = 0
    ):
        if how == "refuse":
            raise ToolError(f"bad {note}")
        if how == "crash":
            raise RuntimeError(f"bad {note}")
        return {note: note}

    options = {"audit_safe": ["how", "password", "account", "iban"], "sensitive": ["iban"]}
    provider.capability(name="fast", idempotent=True, **options)(tool)
    provider.capability(name="recorded", **options)(tool)
    await world.serve(provider)
    agent = (await world.agent("caller")).bind(session_id="s1")

    values = {"note": planted, "password": planted, "iban": planted, "account": {"api_key": planted}}
    calls = [{"how": how} for how in ("ok", "refuse", "crash")] + [
        {"how": "ok", "size": planted},
        {planted: 1},
    ]
    for name in ("fast", "recorded"):
        results = [await agent.call(world.id(name), values | call, context={"a": planted}) for call in calls]
        assert planted in results[1].error.message
        assert results[2].error.message.startswith("The tool raised RuntimeError.")

    records = await world.audit(2 * len(calls), caller=f"{world.domain}-caller")
    assert len(records) == 2 * len(calls)
    assert {record["session_id"] for record in records} == {"s1"}
    logs = [path.read_text(errors="replace") for path in (world.stack.settings().home / "logs").glob("*.log")]
    assert "tool_raised" in caplog.text
    assert planted not in str(records) + "".join(logs) + caplog.text
    assert (
        len(await world.audit(caller=f"{world.domain}-caller", params={"note": planted, "how": "crash"})) == 2
    )


async def test_dev_sees_its_own_exceptions(world):
    url = world.built_in_url("dev")
    provider = Provider(world.domain, url)
    provider.capability(name="divide", idempotent=True)(lambda: 1 / 0)
    await world.serve(provider)

    result = await (await world.connect(url)).call(world.id("divide"))
    assert (result.status, result.error.message) == (
        "tool_error",
        "The tool raised ZeroDivisionError: division by zero",
    )
