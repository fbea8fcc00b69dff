import json

from agent_reach import RetryPolicy, ToolError
from reach_contracts import routes
from reach_contracts.identity import Grant, Rights
from tests.world import eventually

OVER_100 = {"properties": {"amount": {"exclusiveMinimum": 100}}}


async def test_an_identity_from_add_to_remove(reach, world, monkeypatch):
    name, glob = f"{world.domain}-bot", world.id("*")

    async def rights():
        [found] = [each for each in await reach.json("agent", "list") if each["name"] == name]
        return Rights(**{field: found.get(field) for field in Rights.model_fields})

    added = await reach.json(
        *("agent", "add", name, "--allow", glob, "--provide", glob, "--approve", glob),
        *("--params-schema", '{"maxProperties": 2}', "--approval-if", json.dumps(OVER_100)),
        *("--from-user", "owner=sub", "--rate-limit", "600/m", "--host", "*.example.com"),
        *("--secret", "SHOP_*", "--oidc-subject", name),
    )
    assert {"url", "token", "gateway"} <= added.keys()
    assert await rights() == Rights(
        allow=[Grant(glob=glob, params={"maxProperties": 2}, approval=OVER_100, from_user={"owner": "sub"})],
        provide=[glob],
        approve=[glob],
        rate_limit={"calls": 600, "per_ms": 60_000},
        hosts=["*.example.com"],
        secrets=["SHOP_*"],
        oidc_subjects=[name],
    )
    assert "exists" in await reach.refused("agent", "add", name)

    assert '{"approval": true}' in (await reach("agent", "grant", name, "--allow", glob, "--approval")).out
    await reach(
        *("agent", "revoke", name, "--provide", glob, "--approve", glob, "--rate-limit"),
        *("--host", "*.example.com", "--secret", "SHOP_*", "--oidc-subject", name),
    )
    assert await rights() == Rights(allow=[Grant(glob=glob, approval=True)])

    rotated = await reach.json("agent", "rotate", name)
    monkeypatch.setenv("REACH_URL", added["url"])
    assert "refused the password" in await reach.refused("tasks")
    monkeypatch.setenv("REACH_URL", rotated["url"])
    assert await reach.json("tasks") == []
    await reach("agent", "remove", name)
    assert name not in (await reach("agent")).out.split()


async def test_discover_propose_call_stream_and_audit(reach, world):
    provider = await world.provider()

    @provider.capability(idempotent=True, tags={"team": "post"})
    def track_order(order_id: int, note: str = "") -> str:
        """Where a parcel is. [bold]\x1b[31m"""
        return f"order {order_id}{note}"

    @provider.capability(idempotent=True)
    def count(to: int):
        """List whole numbers."""
        yield from ({"n": n} for n in range(to))

    await world.serve(provider)
    insider = (await world.identity(allow=[world.id("*")]))["name"]
    outsider = (await world.identity())["name"]
    track = world.id("track_order")

    shown = (await reach("discover", "where is my parcel", "--as", insider)).out
    assert track in shown.splitlines()[1] and r"[bold]\u001b[31m" in shown
    tagged = await reach.json("discover", "numbers", "--domain", world.domain, "--tag", "team=post")
    assert [each["name"] for each in tagged["candidates"]] == ["track_order"]
    assert (await reach.json("discover", "parcel", "--as", outsider))["candidates"] == []

    assert '{"order_id": 42}' in (await reach("propose", track, 'order_id="42"', code=1)).out
    assert (await reach.json("propose", track, "order_id=42"))["params"] == {"order_id": 42, "note": ""}
    called = await reach("call", track, "order_id=42", "note=\x1b[2J", "--as", insider, "--session", "s1")
    assert called.out == "order 42\\u001b[2J\n"
    result = await reach.json("call", track, '{"order_id": 7}', "--as", insider)
    assert result["data"] == "order 7"
    assert (await reach.json("call", track, "order_id=7", "--as", outsider, code=1))["status_code"] == 403
    assert (await reach("stream", world.id("count"), "to=2", "--json")).out == '{"n": 0}\n{"n": 1}\n'

    await world.audit(2, caller=insider, stage="execute")
    await world.audit(caller=outsider, stage="execute")
    mine = ("audit", "--caller", insider, "--stage", "execute")
    newest, oldest = await reach.json(*mine, "--since", "1h", "--capability", world.id("*"))
    for typed in ("42", "42.0"):
        assert await reach.json(*mine, "--param", f"order_id={typed}") == [oldest]
    assert await reach.json(*mine, "--session", "s1") == [oldest]
    assert await reach.json(*mine, "--after", newest["id"]) == [oldest]
    assert await reach.json(*mine, "--trace", result["trace_id"]) == [newest]
    assert await reach.json(*mine, "--until", "1h") == []
    assert (await reach(*mine, "--count")).out == "2\n"
    assert "403 denied" in (await reach("audit", "--caller", outsider, "--severity", "high")).out


async def test_versions_are_pinned_retired_and_enabled(reach, world, monkeypatch):
    provider = await world.provider()
    provider.capability(name="which", version="1", idempotent=True)(lambda: "one")
    provider.capability(name="which", version="2", idempotent=True)(lambda: "two")
    await world.serve(provider)
    which = world.id("which")

    async def answer_after(*words):
        await reach("capabilities", *words)
        return (await reach("call", which)).out.strip()

    assert await answer_after("pin", f"{which}@1") == "one"
    assert "active, pinned" in (await reach("capabilities", "list", which)).out
    assert await answer_after("unpin", which) == "two"
    assert await answer_after("deprecate", f"{which}@2") == "one"
    assert await answer_after("retire", f"{which}@1") == "two"
    assert await answer_after("enable", f"{which}@1") == "one"
    history = await reach.json("capabilities", "history", f"{which}@1")
    assert [each["state"] for each in history] == ["active", "retired", "active"]
    assert (await reach("capabilities", "history", f"{which}@2")).out.split()[-2:] == ["deprecated", "state"]
    monkeypatch.setattr("reach_cli.connect.PAGE", 1)
    assert len(await reach.json("capabilities", "list", which)) == 2


async def test_tasks_are_paused_cancelled_approved_and_awaited(reach, world):
    provider = await world.provider()
    paid = []

    @provider.capability(approval=OVER_100)
    def pay(amount: int) -> int:
        paid.append(amount)
        return amount

    await world.serve(provider)
    clerk = (await world.identity(allow=[world.id("*")]))["name"]
    boss = (await world.identity(approve=[world.id("*")]))["name"]

    async def submit(amount, *more):
        return (await reach("submit", world.id("pay"), f"amount={amount}", "--as", clerk, *more)).out.strip()

    await reach("pause", world.id("*"))
    assert world.id("*") in (await reach("pause")).out
    first, *_ = [await submit(amount) for amount in (1, 2, 3)]
    waited = await reach.json("tasks", "wait", first, "--timeout", "10ms", code=1)
    assert waited["error"]["next_action"] == "wait"
    assert (await reach.json("tasks", "cancel", first))["status"] == "cancelled"
    assert await reach.json("tasks", "cancel", "--capability", world.id("*")) == {"cancelled": 2}
    held, later = await submit(4), await submit(5, "--at", "1h")
    await reach("resume", world.id("*"))
    assert (await reach("tasks", "wait", held, "--as", clerk)).out == "4\n"
    assert [
        each["task_id"] for each in await reach.json("tasks", "--caller", clerk, "--state", "queued")
    ] == [later]
    await reach("tasks", "cancel", "--all", "--as", clerk)

    good, bad = await submit(200), await submit(300)
    assert '{"amount": 300}' in (await reach("approvals", "--as", boss)).out
    assert "403" in await reach.refused("approvals", "approve", good, "--as", clerk)
    await reach("approvals", "approve", good, "--as", boss)
    await reach("approvals", "reject", bad, "--reason", "too much", "--as", boss)
    assert (await reach("tasks", "wait", good)).out == "200\n"
    assert "too much" in (await reach("tasks", "show", bad)).out
    assert good in (await reach("tasks", "--as", clerk, "--status", "ok")).out
    assert paid == [4, 200]


async def test_an_unknown_outcome_raises_an_alert_and_is_resolved(reach, world):
    provider = await world.provider()

    @provider.capability
    def pay() -> None:
        raise RuntimeError

    await world.serve(provider)
    for flag, status in (("--ran", "ok"), ("--not-run", "network_error")):
        task = (await reach.json("call", world.id("pay"), code=1))["task_id"]

        async def alerted(task=task):
            return task in (await reach("alerts")).out

        await eventually(alerted)
        assert (await reach.json("tasks", "resolve", task, flag))["status"] == status


async def test_dead_letters_of_both_kinds_are_shown_and_replayed(reach, world):
    provider = await world.provider()
    faults = ["down"]

    @provider.capability(idempotent=True, retry=RetryPolicy(max_attempts=1))
    def fetch() -> str:
        if faults:
            raise ToolError(faults.pop(), retryable=True)
        return "fetched"

    await world.serve(provider)
    agent = await world.agent()
    task = await agent.submit(world.id("fetch"))
    assert not (await task.result(20_000)).ok
    agent.connection.link.send(routes.EXECUTE, "", b"not json \x1b[2J")

    async def letters():
        found = (await reach.json("dead-letters"))["messages"]
        return [each["id"] for each in found if each["sender"] == agent.connection.identity]

    [letter] = await eventually(letters)
    assert {task.id, letter} <= set((await reach("dead-letters")).out.split())
    assert r"not json \u001b[2J" in (await reach("dead-letters", "show", letter)).out
    assert "down" in (await reach("dead-letters", "show", task.id)).out
    await reach("dead-letters", "replay", task.id)
    assert (await reach("tasks", "wait", task.id)).out == "fetched\n"
    await reach("dead-letters", "replay", letter)
    assert "no dead letter" in await reach.refused("dead-letters", "show", letter)


async def test_beside_a_deployed_broker_the_operator_is_derived_from_its_settings(
    offline, stack, monkeypatch
):
    settings = stack.settings()
    monkeypatch.setenv("REACH_SECRET", settings.secret.get_secret_value())
    for name in ("amqp_url", "management_url", "mongo_url"):
        monkeypatch.setenv(f"REACH_{name.upper()}", getattr(settings, name))
    assert "operator" in (await offline("agent", "list")).out


async def test_the_audit_finds_a_value_however_it_was_sent(world, reach):
    provider = await world.provider()

    @provider.capability(idempotent=True)
    def quote(price: str | float) -> None:
        """Quote a price."""

    await world.serve(provider)
    agent = await world.agent()
    for price in ("19.90", "12e45", 20.0, 20, "20"):
        assert (await agent.call(world.id("quote"), {"price": price})).ok
    await world.audit(5, capability=world.id("quote"), stage="execute")
    for typed, count in {"19.90": 1, "12e45": 1, "20": 3, "1e999": 0, "9" * 400: 0}.items():
        found = await reach.json("audit", "--capability", world.id("quote"), "--param", f"price={typed}")
        assert len(found) == count, typed
