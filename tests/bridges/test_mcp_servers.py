import asyncio
import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import uvicorn
from aiohttp import web
from mcp.server.mcpserver import Context, MCPServer

from reach_broker.importers.mcp_config import read_mcp_config
from reach_broker.sources.imports import import_mcp
from reach_broker.sources.model import Source
from reach_contracts import ids
from reach_contracts.answers import ReachError
from reach_workers.bridge.failures import ServiceTimeout
from reach_workers.bridge.mcp import service
from reach_workers.bridge.mcp.client import McpClient
from reach_workers.bridge.mcp.over_stdio import OverStdio
from reach_workers.bridge.mcp.transport import Transport
from tests.bridges import scripted_mcp
from tests.bridges.mocks import mock, removed_afterwards, set_secret
from tests.world import eventually


class Sessions:
    """The scripted server over streamable HTTP."""

    def __init__(self):
        self.script = scripted_mcp.Script()
        self.session = "first"

    def __call__(self, seen):
        if seen.method != "POST":
            return web.Response(status=405)
        if seen.json.get("method") != "initialize" and seen.headers.get("Mcp-Session-Id") != self.session:
            return web.Response(status=404)
        if not (messages := self.script.answer(seen.json)):
            return web.Response(status=202)
        text = "".join(f"data: {json.dumps(message)}\n\n" for message in messages)
        return web.Response(
            text=text, content_type="text/event-stream", headers={"Mcp-Session-Id": self.session}
        )


async def load(world, url, options=None, **how):
    return removed_afterwards(world, await import_mcp(world.operator, url, world.domain, options, **how))


async def check_scripted_tools(agent, domain):
    async def call(name, params=None, **options):
        return await agent.call(f"{domain}/{ids.stable_name(name)}", params, **options)

    for name in ("echo", "either", "by ref"):
        assert (await call(name, {"text": "你好"})).data == "你好"
        assert (await call(name)).status == "invalid_params"
    loose = await call("untyped")
    assert loose.data == {"text": 7} and "/text" in loose.warnings[0]
    assert (await call("image")).data == {"content": [scripted_mcp.IMAGE]}
    failed = await call("fail")
    assert (failed.status, failed.error.message) == ("tool_error", "no such file")
    assert (await call("crash")).status == "outcome_unknown"
    reports = []
    assert (await call("slow", on_progress=reports.append)).ok
    assert (await eventually(lambda: reports))[0].fraction == 0.25

    async def has_grown():
        return (await call("grown")).ok

    await call("grow")
    await eventually(has_grown)
    assert (await call("echo", {"text": "a"})).status == "retired"


async def test_a_quirky_http_server_is_imported_and_followed(world):
    sessions = Sessions()
    server = await mock(world, sessions)
    auth = {"type": "bearer", "token": f"env:{set_secret(world, 'mcp-key')}"}
    owner = await world.agent(provide=[world.id("*")], hosts=[server.host], secrets=["*"])
    outcome = removed_afterwards(world, await import_mcp(owner, server.url, world.domain, {"auth": auth}))
    assert (len(outcome.registered), [each.name for each in outcome.skipped]) == (11, ["remote_ref"])
    assert (await owner.call(world.id("slow"))).ok

    sessions.session = "second"
    assert (await owner.call(world.id("slow"))).retry_count == 0
    await check_scripted_tools(owner, world.domain)
    assert {seen.headers["Authorization"] for seen in server.seen} == {"Bearer mcp-key"}
    await eventually(lambda: any(seen.body and seen.json.get("id") == "p" for seen in server.seen))


async def test_hints_count_only_when_trusted_and_a_stuck_cursor_ends(world):
    sessions = Sessions()
    sessions.script.is_stuck = True
    server = await mock(world, sessions)

    async def idempotent(options):
        outcome = await load(world, server.url, options)
        assert len(outcome.registered) == 4 and "cursor" in outcome.warnings[0]
        listed = await world.operator.control("capability.list", glob=world.id("*"))
        return [each["name"] for each in listed if each["idempotent"] and each["state"] != "retired"]

    assert await idempotent({}) == []
    assert await idempotent({"trust_hints": True}) == await idempotent({}) == ["echo"]
    assert await idempotent({"trust_hints": False}) == []


async def test_a_dead_or_wrong_server_is_named_and_not_stored(world):
    server = await mock(world, lambda seen: web.Response(status=404))
    with pytest.raises(ReachError, match="404"):
        await load(world, server.url)
    await server.stop()
    with pytest.raises(ReachError, match="Could not connect"):
        await load(world, server.url)
    assert await world.operator.control("source.get", domain=world.domain) is None


async def official_server(world, transport):
    """One made with the `mcp` package. `stateless` refuses the handshake of earlier revisions."""
    server = MCPServer("sums", log_level="ERROR")

    @server.tool()
    async def add(a: int, b: int, ctx: Context, seconds: float = 0) -> int:
        await ctx.report_progress(1, 2)
        await asyncio.sleep(seconds)
        return a + b

    inner = server.sse_app() if transport == "sse" else server.streamable_http_app()

    async def app(scope, receive, send):
        is_stateless = (b"mcp-protocol-version", b"2026-07-28") in scope.get("headers", [])
        if scope["type"] == "http" and transport == "stateless" and not is_stateless:
            await send({"type": "http.response.start", "status": 400})
            error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32022, "message": "Unsupported"}}
            return await send({"type": "http.response.body", "body": json.dumps(error).encode()})
        return await inner(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    running = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    serving = asyncio.create_task(running.serve([listener]))
    world.cleanup.push_async_callback(asyncio.wait_for, serving, 20)
    world.cleanup.callback(setattr, running, "should_exit", True)
    return f"http://127.0.0.1:{listener.getsockname()[1]}/{'sse' if transport == 'sse' else 'mcp'}"


@pytest.mark.parametrize("transport", ["handshake", "stateless", "sse"])
async def test_official_servers_of_each_era(world, transport):
    outcome = await load(world, await official_server(world, transport))
    reports = []
    result = await world.operator.call(outcome.registered[0], {"a": 1, "b": 2}, on_progress=reports.append)
    assert (result.data, result.warnings) == ({"result": 3}, None)
    assert (await eventually(lambda: reports))[0].fraction == 0.5


@pytest.mark.slow
async def test_a_tool_may_take_more_than_a_minute(world):
    await load(world, await official_server(world, "handshake"), {"timeout": "90s"})
    assert (await world.operator.call(world.id("add"), {"a": 1, "b": 2, "seconds": 65})).data == {"result": 3}


async def test_the_servers_of_a_config_file_run_beside_broken_ones(world, tmp_path):
    remote = await mock(world, Sessions())
    name = (world.domain + "-{}").format
    servers = {
        "time": {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]},
        "quirky": {
            "command": sys.executable,
            "args": [scripted_mcp.__file__],
            "env": {"A": "${GIVEN}", "B": 2},
        },
        "remote": {"type": "http", "url": remote.url, "headers": {"Authorization": "Bearer ${GIVEN}"}},
        "missing": {"command": str(tmp_path / "no-such-program")},
        "dies": {"command": sys.executable, "args": ["-c", "pass"]},
        "off": {"command": sys.executable, "disabled": True},
        "nosy": {"command": sys.executable, "env": {"A": "${REACH_OPERATOR_URL}"}},
    }
    config = tmp_path / "mcp.json"
    config.write_text(
        json.dumps({"mcpServers": {name(key): each for key, each in servers.items()}}), "utf-8-sig"
    )
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", "from reach_cli.main import main; main()", "bridge", "mcp", config, "--json"),
        env=os.environ | {"REACH_OPERATOR_URL": world.built_in_url("operator"), "GIVEN": "given"},
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        lines = [json.loads(await process.stdout.readline()) for _ in servers]
        told = {line["server"].partition("-")[2]: line for line in lines}
        reasons = {key: line["skipped"][0]["reason"] for key, line in told.items() if not line["registered"]}
        expected = {"missing": "No such file", "dies": "exited", "off": "disabled", "nosy": "broker's own"}
        assert reasons.keys() == expected.keys() and all(expected[key] in reasons[key] for key in expected)

        call = world.operator.call
        found = await world.operator.discover("convert a time between timezones", domain_filter=name("time"))
        zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Shanghai"}
        assert "T20:00:00+08:00" in str((await call(found[0].capability_id, zones)).data)
        assert (await call(name("remote/echo"), {"text": "far"})).data == "far"
        assert remote.seen[-1].headers["Authorization"] == "Bearer given"
        before = (await call(name("quirky/env"))).data
        assert (before["A"], before["B"]) == ("given", "2") and "REACH_OPERATOR_URL" not in before
        for server in ("quirky", "remote"):
            refused = await call(name(f"{server}/fail"), {"text": "401 for ?key=given"})
            assert refused.error.message == "401 for ?key=***"

        assert (await call(name("quirky/exit"))).status == "outcome_unknown"
        assert (await call(name("quirky/env"))).data["pid"] != before["pid"]
        await check_scripted_tools(world.operator, name("quirky"))
        children = psutil.Process(process.pid).children()
    finally:
        process.terminate()
        await process.wait()
    assert process.returncode == 0 and len(children) == 2 and not any(each.is_running() for each in children)
    assert (await call(name("time/get_current_time"), {"timezone": "UTC"})).status == "no_provider"


def test_a_config_files_secrets_are_masked_before_the_text_is_cut():
    server = {"command": "x", "args": ["--key=${KEY}", "${PIN}"], "env": {"A": "written-out", "B": "debug"}}
    config = json.dumps({"mcpServers": {"a": server}}).encode()
    quote = OverStdio(read_mcp_config(config, {"KEY": "sk/long+key", "PIN": "40"}).servers["a"]).quote
    assert quote("401 debug: written-out ?k=sk%2Flong%2Bkey pin 40") == "401 debug: *** ?k=*** pin ***"
    assert quote("." * 995 + "sk/long+key" + "." * 50) == "." * 995 + "***.."


class Direct(Transport):
    """A server in this process. `answer` takes a request and gives its result."""

    def __init__(self, answer):
        super().__init__(["a-long-secret"])
        self.answer = answer

    async def connect(self):
        pass

    close = connect

    async def tell(self, message, headers):
        pass

    async def ask(self, request, headers, chain_token=None):
        return {"result": {} if request["method"] == "initialize" else await self.answer(request)}


async def test_only_progress_keeps_a_call_open():
    async def work(request):
        for _ in range(6):
            await asyncio.sleep(0.05)
            if request["params"]["name"] == "talks":
                said = request["params"]["_meta"] | {"message": "using a-long-secret"}
                client.transport.on_message({"method": "notifications/progress", "params": said})
        return {"structuredContent": "done"}

    client, reports = McpClient(Direct(work)), []
    served = service.McpService(Source(kind="local", domain="a", options={"timeout": "250ms"}), client, None)
    ctx = SimpleNamespace(idempotency_key="k", trace_id="", token="", progress=lambda _, m: reports.append(m))
    assert await served.call({"tool": "talks"}, {}, ctx) == "done" and set(reports) == {"using ***"}
    with pytest.raises(ServiceTimeout):
        await served.call({"tool": "silent"}, {}, ctx)
    await served.close()


@pytest.mark.parametrize(
    ("listing", "is_stored"),
    [
        (lambda n: [{"name": name, "description": f"at {n}"} for name in ("ab", "ba")[n % 2]], True),
        (lambda n: [{"name": f"tool{n}"}], False),
    ],
)
async def test_a_restless_tool_list_is_not_polled_in_a_loop(listing, is_stored, monkeypatch):
    monkeypatch.setattr(service, "FIRST_RETRY_SECONDS", 0.005)
    asked, stored = [], []

    async def answer(request):
        asked.append(request)
        return {"tools": listing(len(asked))}

    async def store(tools):
        stored.append(tools)

    served = service.McpService(Source(kind="local", domain="a"), McpClient(Direct(answer)), store)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(served.watch(lambda _: None), 0.2)
    await served.close()
    assert len(stored) == is_stored and len(asked) <= (2 if is_stored else 12)


def test_plain_tools_need_no_mcp_package():
    script = """
import asyncio, sys
import reach_workers.bridge.pool
from reach_broker.importers.mcp_tools import read_mcp_tools
from reach_workers.bridge.mcp.client import _routing_headers
assert read_mcp_tools([{"name": "a", "inputSchema": {}}], trust_hints=False).tools
assert asyncio.run(_routing_headers("a", {}, {})) == {"Mcp-Name": "a"} and "mcp" not in sys.modules
schema = {"properties": {"zone": {"type": "string", "x-mcp-header": "Zone"}}}
[tool] = read_mcp_tools([{"name": "a", "inputSchema": schema}], trust_hints=False).tools
headers = asyncio.run(_routing_headers("a", {"zone": "eu"}, tool["binding"]["headers"]))
assert headers == {"Mcp-Name": "a", "Mcp-Param-Zone": "eu"}
"""
    subprocess.run([sys.executable, "-c", script], check=True)
