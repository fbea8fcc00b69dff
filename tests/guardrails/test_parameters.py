import os

from cryptography.hazmat.primitives.asymmetric import ec

from agent_reach import CallContext, HostIn, PathUnder


async def test_a_grant_can_bound_a_parameter_and_a_wider_grant_does_not_lift_it(world, idempotent):
    provider = await world.provider()

    @provider.capability(idempotent=idempotent)
    def refund(amount: int = 500) -> int:
        return amount

    await world.serve(provider)
    bounded = {"glob": world.id("refund"), "params": {"properties": {"amount": {"maximum": 100}}}}
    agent = await world.agent(allow=[world.id("*"), bounded])

    assert (await agent.call(world.id("refund"), {"amount": 100})).data == 100
    for params in ({"amount": 101}, {}):
        for answer in (
            await agent.propose(world.id("refund"), params),
            await agent.call(world.id("refund"), params),
        ):
            assert (answer.status, answer.error.problems[0].pointer) == ("denied", "/amount")


async def test_a_parameter_from_the_users_token_is_hidden_and_always_their_own(world, issuer, idempotent):
    provider = await world.provider()

    @provider.capability(idempotent=idempotent)
    def orders(ctx: CallContext, customer_id: str, limit: int = 5):
        """List a customer's orders."""
        return [customer_id, ctx.user, ctx.caller]

    provider.capability(name="products", idempotent=True)(lambda: "products")
    await world.serve(provider)
    agent = await world.agent(
        "bot", allow=[{"glob": world.id("*"), "from_user": {"customer_id": "customer"}}]
    )
    user = agent.bind(user_token=issuer.token("user-1", customer="c-7"))

    assert "customer_id" not in str((await user.discover("orders"))[0].input_schema)
    assert (await user.call(world.id("products"))).data == "products"
    proposal = await user.propose(world.id("orders"))
    assert proposal.params == {"limit": 5}
    assert (await user.execute(proposal)).data == ["c-7", "user-1", f"{world.domain}-bot"]
    assert (await user.call(world.id("orders"), {"customer_id": "c-8"})).status == "denied"
    assert (await agent.bind(user_token=issuer.token("user-2")).call(world.id("orders"))).status == "denied"
    assert (await agent.call(world.id("orders"), {"customer_id": "c-7"})).status == "unauthenticated"


async def test_a_capability_that_needs_a_user_takes_only_a_valid_token(world, issuer):
    provider = await world.provider()
    provider.capability(name="profile", idempotent=True, requires_user=True)(lambda: "profile")
    await world.serve(provider)
    agent = await world.agent()
    invalid = [
        None,
        "not a token",
        issuer.token("u", exp=1),
        issuer.token("u", aud="another"),
        issuer.token("u", iss="https://other.example"),
        issuer.token("u", key=ec.generate_private_key(ec.SECP256R1())),
    ]

    assert (await agent.bind(user_token=issuer.token("u")).call(world.id("profile"))).ok
    for token in invalid:
        assert (await agent.bind(user_token=token).call(world.id("profile"))).status == "unauthenticated"


async def test_shipped_guards_refuse_at_propose_and_execute(world):
    provider = await world.provider()
    guards = [PathUnder(param="path", folder="/srv/reports"), HostIn(param="url", hosts=["*.example.com"])]

    @provider.capability(idempotent=True, guards=guards)
    def save(path: str = "q4.csv", url: str = "https://data.example.com/q4"):
        return "saved"

    await world.serve(provider)
    agent = await world.agent()

    assert (await agent.call(world.id("save"))).ok
    for params in ({"path": "../secrets"}, {"url": "https://example.org/"}):
        assert (await agent.propose(world.id("save"), params)).status == "denied"
        assert (await agent.call(world.id("save"), params)).status == "denied"


PLUGIN = """
def check(call):
    if call.params["text"] == "crash":
        raise RuntimeError("broken")
    call.params["text"] = "changed by the plug-in"
    return "the context is untrusted" if call.context.get("untrusted") else None
"""


async def test_a_plugin_runs_at_both_stages_and_refuses_when_it_crashes(world, tmp_path):
    (tmp_path / "desk_rules.py").write_text(PLUGIN)
    (info := tmp_path / "desk_rules-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: desk-rules\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[agent_reach.validators]\nrules = desk_rules:check\n")
    provider = await world.provider()
    provider.capability(name="say", idempotent=True)(lambda text: text)
    await world.serve(provider)
    for pool in ("validation", "execution"):
        await world.replace_pool(
            pool, PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
        )
    agent, say = await world.agent(), world.id("say")

    assert (await agent.call(say, {"text": "hello"})).data == "hello"
    for ask in (agent.propose, agent.call):
        assert "untrusted" in (await ask(say, {"text": "hello"}, context={"untrusted": True})).error.message
        assert (await ask(say, {"text": "crash"})).status == "denied"
