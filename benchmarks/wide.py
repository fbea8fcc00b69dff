"""Each feature once, at its usual size and at a large one. There is no peer: this looks for what is slow."""

import asyncio
import contextlib
import json
import statistics
import subprocess
import sys
import time

import httpx

from agent_reach import Provider, ReachAgent
from agent_reach.background import run_loop
from benchmarks.load import closed_loop

SMALL = {"text": "hello", "number": 1}


def show(work, figure):
    print(f"| {work} | {figure} |", flush=True)


@contextlib.contextmanager
def timed(work):
    began = time.perf_counter()
    yield
    show(work, f"{time.perf_counter() - began:.2f} s")


async def median_ms(work, action, times=15):
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        await action()
        taken.append(1000 * (time.perf_counter() - began))
    show(work, f"p50 {statistics.median(taken):.1f} ms")


def calling(agent, tool, params=SMALL):
    async def call(_number=0):
        (await agent.call(f"bench/{tool}", params)).unwrap()

    return call


async def _sizes(agent, http):
    large = {"text": "é" * 500_000, "number": 1}
    await median_ms("Propose", lambda: agent.propose("bench/echo", SMALL), 200)
    await median_ms("1 MB parameters and result, fast lane", calling(agent, "echo", large))
    await median_ms("1 MB parameters and result, recorded lane", calling(agent, "write", large))
    for label, params in (("small", SMALL), ("1 MB", large)):
        call = {"capability": "bench/echo", "params": params}
        ways = {
            "gateway": ("execute", call),
            "mcp": ("tools/call", {"name": "call_capability", "arguments": call}),
        }
        for path, (method, arguments) in ways.items():
            body = json.dumps(
                {"jsonrpc": "2.0", "id": 1, "method": method, "params": arguments}, ensure_ascii=False
            )

            async def post(path=path, body=body):
                if "error" in (await http.post(f"/{path}", content=body)).raise_for_status().json():
                    raise AssertionError(f"/{path} refused the call")

            await median_ms(f"{label} call through `/{path}`", post)


async def _features(agent):
    slow = asyncio.ensure_future(closed_loop([calling(agent, "slow")] * 60, 3))
    quick = await closed_loop([calling(agent, "echo")] * 4, 3)
    await slow
    show("4 quick calls in flight beside 60 that take 2 s", f"P95 {quick['p95_ms']:.1f} ms")
    for size in (1_000, 10_000):
        with timed(f"a stream of {size:,} chunks"):
            async for _ in agent.stream("bench/count", {"to": size}, timeout_ms=60_000):
                pass
    for size in (100, 1_000):
        with timed(f"a group of {size:,} recorded calls"):
            (await agent.gather([("bench/write", SMALL)] * size, timeout_ms=60_000)).unwrap()
    for turns in (10, 1_000):
        session = agent.bind(session_id=f"s{turns}")
        await asyncio.gather(*(calling(session, "echo")() for _ in range(turns)))
        await median_ms(f"recall in a session of {turns:,} turns", agent.session(f"s{turns}").recall)


async def _numbers(bench, agent):
    provider = Provider("many", bench.url("dev"))
    for number in range(500):
        provider.capability(name=f"tool{number}", description=f"Tool number {number}", idempotent=True)(
            lambda: 1
        )
    for start in ("first", "second"):
        with timed(f"a provider with 500 capabilities starts and stops, {start} time"):
            async with provider:
                pass
    async with ReachAgent(bench.url("operator")) as operator:
        with timed("1,000 identities are added"):
            for number in range(1_000):
                await operator.control("identity.add", name=f"agent{number}", rights={"allow": ["bench/*"]})
    await median_ms("a call, with those in the directory", calling(agent, "echo"), 200)


def _commands(bench):
    def reach(*arguments):
        subprocess.run(
            [sys.executable, "-m", "reach_cli", *arguments], env=bench.env, check=True, capture_output=True
        )

    with timed("`import agent_reach`, with the interpreter's start"):
        subprocess.run([sys.executable, "-c", "import agent_reach"], check=True)
    for arguments in (["--help"], ["discover", "echo"], ["call", "bench/echo", json.dumps(SMALL)], ["audit"]):
        with timed(f"`reach {arguments[0]}`"):
            reach(*arguments)
    fields = {
        f"field{n}": {"type": "string", "description": f"Field {n} of the record. " * 4} for n in range(32)
    }
    body = {"content": {"application/json": {"schema": {"type": "object", "properties": fields}}}}
    paths = {
        f"/records{n}": {
            "post": {"summary": f"Store a record of kind {n}", "requestBody": body, "responses": {}}
        }
        for n in range(2_150)
    }
    document = bench.settings.home / "large.json"
    document.write_text(
        json.dumps({"openapi": "3.1.0", "info": {"title": "Large", "version": "1"}, "paths": paths})
    )
    with timed(
        f"importing a {document.stat().st_size / 1e6:.0f} MB OpenAPI file of {len(paths):,} operations"
    ):
        reach("import", "openapi", document, "--domain", "large", "--base-url", "http://127.0.0.1:9")


async def _through_sdk_and_http(bench, caller):
    headers = {"authorization": f"Bearer {caller['token']}", "content-type": "application/json"}
    async with (
        ReachAgent(bench.url("dev")) as agent,
        httpx.AsyncClient(base_url=caller["gateway"], headers=headers) as http,
    ):
        await _sizes(agent, http)
        await _features(agent)
        await _numbers(bench, agent)


def compare(bench):
    print("\n| work | time |\n|---|---|")
    bench.stack.down()
    with timed("warm `reach up`"):
        bench.stack.up()
    caller = bench.operate("identity.add", name="web", rights={"allow": ["bench/*"]})
    with bench.running(sys.executable, "-m", "benchmarks.tools", ready=True):
        run_loop(_through_sdk_and_http(bench, caller))
        _commands(bench)
    bench.stack.down()
    with timed("warm `reach up` with all of that stored"):
        bench.stack.up()
