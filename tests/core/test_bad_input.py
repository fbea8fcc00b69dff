import datetime
import json

import pytest

from reach_contracts import limits
from reach_contracts.ids import now_ms
from tests.core.raw import RawClient
from tests.world import eventually


@pytest.fixture
async def client(world):
    return await RawClient.connect(
        world, await world.identity(allow=[world.id("*")], provide=[world.id("x*")])
    )


def nested(depth):
    return "[" * depth + "]" * depth


async def test_each_bad_envelope_fails_alone_in_its_frame(client, echo):
    def call(name, value="1", extra=""):
        return f'{{"id":"{name}","capability":"{echo}","params":{{"value":{value}}}{extra}}}'

    cases = {
        "good": (call("good"), "ok"),
        "huge": (call("huge", "1" + "0" * 400), "ok"),
        "endless": (call("endless", "9" * 5_000), "bad_request"),
        "nan": (call("nan", "NaN"), "bad_request"),
        "overflow": (call("overflow", "1e999"), "bad_request"),
        "surrogate": (call("surrogate", r'"\ud800"'), "bad_request"),
        "surrogate key": (call("surrogate key", r'{"\ud800":1}'), "bad_request"),
        "nul": (call("nul", r'{"\u0000":"\u0000","$ref":"a","$id":1}'), "ok"),
        "deep enough": (call("deep enough", nested(99)), "ok"),
        "deep": (call("deep", nested(101)), "too_large"),
        "deeper": (call("deeper", nested(400)), "too_large"),
        "large": (call("large", f'"{"x" * limits.PARAMS_BYTES}"'), "too_large"),
        "context": (call("context", extra=f',"context":{{"a":"{"x" * limits.CONTEXT_BYTES}"}}'), "too_large"),
        "version": (call("version", extra=',"v":2'), "bad_request"),
        "type": (call("type", extra=',"type":["execute"]'), "bad_request"),
        "typo": (call("typo", extra=',"idempotencyKey":"k"'), "bad_request"),
        "timeout": (call("timeout", extra=f',"timeout_ms":{10**30}'), "bad_request"),
        "session": (call("session", extra=r',"session_id":"\udfff"'), "bad_request"),
        "name": ('{"id":"name","capability":"no slash"}', "bad_request"),
        "shape": (f'{{"id":"shape","capability":"{echo}","params":[1]}}', "bad_request"),
    }
    await client.send("reach.execute", f"[{','.join(body for body, _ in cases.values())}]".encode())

    answers = {answer["id"]: answer for answer in [await client.answer() for _ in cases]}
    assert {name: answer["status"] for name, answer in answers.items()} == {
        n: s for n, (_, s) in cases.items()
    }
    assert answers["huge"]["data"] == 10**400
    assert "idempotencyKey" in answers["typo"]["error"]["message"]


@pytest.mark.parametrize("exchange", ["reach.discover", "reach.propose", "reach.execute", "reach.control"])
async def test_an_unreadable_message_is_answered_audited_and_kept(world, client, exchange):
    bodies = [b"", b"\xff\xfe not json", b"42", nested(100_000).encode(), b'{"user_token":"s3cret","id":']
    for body in bodies:
        assert (await client.ask(exchange, body))["status"] in ("bad_request", "too_large")

    await world.audit(len(bodies), caller=client.name)

    async def letters():
        found = await world.operator.control("dead_letter.list")
        own = [letter for letter in found if letter["sender"] == client.name]
        return len(own) == len(bodies) and own

    kept = [
        await world.operator.control("dead_letter.get", id=each["id"]) for each in await eventually(letters)
    ]
    assert "not json" in str(kept)
    assert "s3cret" not in str(kept)


async def test_a_message_without_user_id_is_dead_lettered_and_not_run(world, client, echo):
    body = {"id": world.domain, "capability": echo}
    await client.send("reach.execute", body, user_id=None, app_id="operator")

    async def letter():
        letters = await world.operator.control("dead_letter.list")
        return next(
            (each for each in letters if each["size"] == len(json.dumps(body, separators=",:"))), None
        )

    assert (await eventually(letter))["reason"] == "The message has no user_id."
    assert client.answers.empty()


async def test_a_side_effect_does_not_start_after_its_sender_stopped_waiting(world, client):
    provider = await world.provider()
    provider.capability(name="pay", timeout_hint_ms=30_000)(lambda: "paid")
    await world.serve(provider)

    await client.send(
        "reach.execute", {"id": "1", "capability": world.id("pay"), "sent_at": now_ms() - 9_000}
    )
    assert [(await client.answer()).get("status") for _ in range(2)] == [None, "timeout"]


async def test_odd_amqp_properties_stall_nothing(client, echo):
    moment = datetime.datetime.fromtimestamp(0x11223344, datetime.UTC)
    oddities = [
        (b"\0\0\0\0\x11\x22\x33\x44", (1_798_000_000 * 10**9).to_bytes(8), {"timestamp": moment}),
        (b"\0\0\0\0\x11\x22\x33\x44", b"\x7f" * 8, {"headers": {"at": moment}}),
        (b"ODD!", b"\xff\xfe\xfd\xfc", {"correlation_id": "ODD!"}),
        (b"ODD!", b"\xff\xfe\xfd\xfc", {"headers": {"ODD!": 1}}),
        (b"ODD!", b"\xff\xfe\xfd\xfc", {"headers": {"name": "ODD!"}}),
        (b"ODD!", b"\xff\xfe\xfd\xfc", {"routing_key": "ODD!"}),
    ]
    for number, (old, new, properties) in enumerate(oddities):
        call = {"id": str(number), "capability": echo, "params": {"value": number}}
        await client.send_patched("reach.execute", call, old, new, **properties)
        assert (await client.answer())["data"] == number


async def test_garbage_on_the_outcome_exchange_stalls_nothing(world, client):
    provider = await world.provider()
    provider.capability(name="write")(lambda: "written")
    await world.serve(provider)
    for body in (
        b"\xff",
        b"[1, null, []]",
        b'{"type":"outcome","id":{}}',
        b'{"id":"a","attempt":1,"data":NaN}',
    ):
        await client.send("reach.outcome", body, routing_key="ledger")

    assert (await (await world.agent()).call(world.id("write"))).data == "written"


async def test_a_bad_schema_is_skipped_alone_and_a_slow_pattern_is_quick(world, client):
    def spec(name, schema):
        return {"domain": world.domain, "name": name, "input_schema": schema}

    slow = {"properties": {"text": {"type": "string", "pattern": "^(a+)+$"}}}
    specs = [
        spec("x_remote", {"$ref": "http://127.0.0.1:9/schema.json"}),
        spec("x_endless", {"$ref": "#"}),
        spec("x_nan", {"const": float("nan")}),
        spec("x_slow", slow),
    ]
    outcome = (await client.control("register", capabilities=specs))["data"]

    assert outcome["registered"] == [world.id("x_slow@1.0.0")]
    assert [each["name"] for each in outcome["skipped"]] == ["x_remote", "x_endless", "x_nan"]
    call = {"id": "1", "capability": world.id("x_slow"), "params": {"text": "a" * 10_000 + "!"}}
    assert (await client.ask("reach.propose", call))["status"] == "invalid_params"


async def test_the_sdk_answers_what_it_cannot_send(world, echo):
    agent, circular = await world.agent(), []
    circular.append(circular)

    for value, status in [
        (float("nan"), "bad_request"),
        ("\ud800", "bad_request"),
        (object(), "bad_request"),
        (circular, "too_large"),
        ("x" * (16 * limits.MIB), "too_large"),
    ]:
        assert (await agent.call(echo, {"value": value})).status == status
    assert (await agent.call(echo, {"value": "x" * (3 * limits.MIB)})).data == "x" * (3 * limits.MIB)
    with pytest.raises(TypeError, match="timeout"):
        await agent.call(echo, timeout=3)


async def test_a_result_that_json_cannot_carry_is_invalid_output(world):
    provider = await world.provider()
    values = {
        "nan": float("nan"),
        "surrogate": "\ud800",
        "object": object(),
        "large": "x" * limits.RESULT_BYTES,
    }

    @provider.capability(idempotent=True)
    def give(kind: str):
        return values[kind]

    await world.serve(provider)
    agent = await world.agent()
    for kind in values:
        assert (await agent.call(world.id("give"), {"kind": kind})).status == "invalid_output"
