"""What people already have, reached by the clients that they already use."""

import asyncio
import json
import os
import sys

from agent_reach.client import ReachClient
from agent_reach.registry import RegistryClient
from reach_broker.sources.imports import import_openapi
from tests.bridges.mocks import done, mock, removed_afterwards
from tests.gateway.support import REACH, mcp_client, output_of, request
from tests.shared_data import shared_data

AGENT_FILE = """\
name: {name}
version: 1.3.0
description: Look up an order's status and shipping date
capabilities:
  - id: query_order
    input: {{user_id: string, order_id: string}}
    output: {{status: string, ship_date: string}}
endpoint: {{url: "{url}/invoke", timeout: 15s}}
auth: {{type: none}}
"""
ORDER = {"user_id": "u1", "order_id": "A7"}
SHIPPED = {"status": "shipped", "ship_date": "2027-01-05"}


async def order_service(world):
    return await mock(world, lambda seen: done(seen, SHIPPED) if seen.method == "POST" else {})


async def register(world, service, *file, **keywords):
    """As its owner would: over HTTP, with leave for that one host."""
    owner = await world.identity(provide=[f"{world.domain}*"], hosts=[service.host])
    with RegistryClient(owner["gateway"], owner["token"]) as registry:
        removed_afterwards(world, await asyncio.to_thread(registry.register, *file, **keywords))


async def serve_time(world, tmp_path):
    server = {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]}
    config = tmp_path / "mcp.json"
    config.write_text(json.dumps({"mcpServers": {f"{world.domain}-time": server}}))
    env = os.environ | {"REACH_OPERATOR_URL": world.built_in_url("operator")}
    process = await asyncio.create_subprocess_exec(
        *REACH, "bridge", "mcp", config, "--json", env=env, stdout=asyncio.subprocess.PIPE
    )
    world.cleanup.push_async_callback(process.wait)
    world.cleanup.callback(process.terminate)
    assert json.loads(await process.stdout.readline())["registered"]


async def test_five_sources_from_three_kinds_of_client(world, tmp_path):
    api, orders = await mock(world, lambda seen: {"path": seen.url}), await order_service(world)
    agent_file = tmp_path / "agent.yaml"
    agent_file.write_text(AGENT_FILE.format(name=f"{world.domain}-orders", url=orders.url))

    async def import_api(file):
        data, domain = shared_data(f"openapi/{file}").read_bytes(), f"{world.domain}-{file.partition('.')[0]}"
        removed_afterwards(world, await import_openapi(world.operator, data, domain, {"base_url": api.url}))

    await asyncio.gather(
        *map(import_api, ("petstore.yaml", "slack.json", "discord.json")),
        register(world, orders, agent_file),
        serve_time(world, tmp_path),
    )
    wishes = [
        ("look up a pet by its id", "petstore/getPetById", {"petId": 7}, '"/pet/7"'),
        (
            "list the custom emoji of my Slack team",
            "slack/emoji_list",
            {"token": "t"},
            '"/emoji.list?token=t"',
        ),
        (
            "list the bans of a Discord guild",
            "discord/list_guild_bans",
            {"guild_id": "5"},
            '"/guilds/5/bans"',
        ),
        ("what time is it in Tokyo now", "time/get_current_time", {"timezone": "Asia/Tokyo"}, "+09:00"),
        ("has my order shipped yet", "orders/query_order", ORDER, json.dumps(SHIPPED)),
    ]
    caller = await world.identity(allow=[f"{world.domain}-*"])
    agent = await world.connect(caller["url"])

    async def curl(method, **params):
        signed = ("-H", f"Authorization: Bearer {caller['token']}", "--noproxy", "*")
        body = json.dumps(request(method, params))
        return json.loads(
            await output_of("curl", "-sS", *signed, "-d", body, f"{caller['gateway']}/gateway")
        )["result"]

    async with mcp_client(caller["gateway"], caller["token"]) as client:
        for query, name, params, expected in wishes:
            by_mcp = (await client.call_tool("find_capabilities", {"query": query})).structured_content
            rankings = [
                [each["capability_id"] for each in by_mcp["candidates"]],
                [each["capability_id"] for each in (await curl("discover", query=query))["candidates"]],
                [each.capability_id for each in await agent.discover(query)],
            ]
            for ranking in rankings:
                found = [each for each in ranking if each.startswith(f"{world.domain}-{name}@")]
                assert found, (query, ranking)
            call = {"capability": found[0], "params": params}
            for data in (
                (await client.call_tool("call_capability", call)).structured_content["data"],
                (await curl("execute", **call))["data"],
                (await agent.call(found[0], params, timeout_ms=30_000)).unwrap(),
            ):
                assert expected in json.dumps(data)


async def test_an_http_agent_is_invoked_by_its_name_in_any_domain(world, buyer, tmp_path):
    orders, name = await order_service(world), f"{world.domain}_order_query"
    agent_file = tmp_path / "agent.yaml"
    agent_file.write_text(AGENT_FILE.format(name=name, url=orders.url).replace("\n", "\r\n"), "utf-8-sig")
    await register(world, orders, agent_file, domain=world.domain)
    await register(
        world, orders, name="track", domain=world.domain, endpoint=orders.url, parameters={"id": "string"}
    )
    with ReachClient(buyer["gateway"], buyer["token"]) as client:
        for payload in (ORDER, ORDER | {"tools": ["query_order"]}):
            answer = await asyncio.to_thread(client.invoke, name, payload, {"session_id": "s_abc"})
            assert (answer.agent, answer.unwrap()) == (name, {"query_order": SHIPPED})
        assert (await asyncio.to_thread(client.invoke, "track", {"id": "7"})).unwrap() == {"track": SHIPPED}
