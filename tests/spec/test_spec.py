import asyncio
import json
import os
import shutil
import subprocess

import jsonschema_rs
import pytest

from agent_reach.link.amqp import Link
from agent_reach.link.inbox import Inbox
from contracts.generate import generated
from reach_contracts import routes
from reach_contracts.wire import decode_frame
from tests.pages import ROOT

ASYNCAPI = json.loads((ROOT / "contracts/asyncapi.json").read_text())
DEFINITIONS = json.loads((ROOT / "contracts/schemas.json").read_text())["$defs"]


def test_the_generated_files_are_current():
    stale = [path.name for path, text in generated().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "Run `make spec`."


def fits(schema, value):
    local = json.loads(json.dumps(schema).replace("./schemas.json#", "#"))
    return jsonschema_rs.is_valid(local | {"$defs": DEFINITIONS}, value)


def kinds_of(envelope, *channels):
    names = {name for channel in channels for name in ASYNCAPI["channels"][channel]["messages"]}
    return [name for name in names if fits(ASYNCAPI["components"]["messages"][name]["payload"], envelope)]


async def test_what_really_travels_fits_exactly_one_message_of_its_channel(world, monkeypatch):
    sent, received = [], []
    send, deliver = Link.send, Inbox._deliver

    def record_sent(link, exchange, key, body, *more, **options):
        sent.append((exchange.removeprefix("reach."), json.loads(body)))
        return send(link, exchange, key, body, *more, **options)

    def record_received(inbox, delivery):
        received.extend(decode_frame(delivery.body))
        deliver(inbox, delivery)

    provider = await world.provider()
    credentials = await world.identity(allow=[world.id("*")])
    monkeypatch.setattr(Link, "send", record_sent)
    monkeypatch.setattr(Inbox, "_deliver", record_received)
    provider.capability(name="pay")(lambda: 1)

    @provider.capability(idempotent=True)
    async def count():
        for number in range(20):
            yield number

    await world.serve(provider)
    agent = await world.connect(credentials["url"])
    await agent.discover("pay")
    await agent.execute(await agent.propose(world.id("pay")))
    await agent.call(world.id("pay"), {"unknown": 1})
    await agent.gather([(world.id("pay"), {})])
    assert len([chunk async for chunk in agent.stream(world.id("count"))]) == 20

    seen = [(kinds_of(envelope, channel), envelope) for channel, envelope in sent]
    seen += [(kinds_of(envelope, "replies", "work"), envelope) for envelope in received]
    assert [each for each in seen if len(each[0]) != 1] == []
    assert {kinds[0] for kinds, _ in seen} >= {
        *("Discover", "Propose", "Execute", "Gather", "Control", "Outcome", "Report", "Credit"),
        *("Discovery", "Proposal", "Result", "Update", "Work", "Offer"),
    }
    answers = {envelope.get("id"): envelope for envelope in received}
    for channel, request in sent:
        if f"reach.{channel}" == routes.CONTROL and request["id"] in answers:
            method = ASYNCAPI["x-control-methods"][request["method"]]
            assert fits(method["params"], request["params"]), request["method"]
            assert fits(method["data"], answers[request["id"]].get("data")), request["method"]


@pytest.mark.skipif(not shutil.which("npm"), reason="needs Node and npm")
async def test_the_node_example_calls_a_tool(world, tmp_path):
    async def run(*command, **env):
        return await asyncio.to_thread(
            subprocess.run, command, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True
        )

    for name in ("package.json", "client.js"):
        shutil.copy(ROOT / "examples/node" / name, tmp_path)
    installed = await run("npm", "install", "--no-audit", "--no-fund", "--prefer-offline", "--ignore-scripts")
    assert installed.returncode == 0, installed.stderr
    provider = await world.provider()

    @provider.capability
    def weather(city: str, days: int = 1) -> str:
        """The weather forecast."""
        return f"{city} {days}"

    await world.serve(provider)
    url = (await world.identity(allow=[world.id("*")]))["url"]
    called = await run("node", "client.js", "Will it rain?", '{"city": "上海"}', REACH_URL=url)
    assert called.returncode == 0, called.stderr
    assert json.loads(called.stdout)["data"] == "上海 1"
    refused = await run("node", "client.js", "Will it rain?", "{}", REACH_URL=url)
    assert refused.returncode == 1 and "422 invalid_params" in refused.stderr
