"""Tools to call, and plain HTTP callers of the gateway."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from agent_reach import CallContext, ToolError

REACH = [sys.executable, "-c", "from reach_cli.main import main; main()"]
HERE = Path(__file__).parent
# Making one reads the system's certificates, which would cost each test more than its calls do.
NO_TLS = {"verify": False, "trust_env": False}


class Shop:
    """A provider whose slow tools wait until `release` is set."""

    def __init__(self, provider):
        self.charges, self.waiting, self.stopped = [], 0, 0
        self.release = asyncio.Event()

        @provider.capability(idempotent=True)
        async def forecast(city: str, days: int = 1) -> dict:
            """The weather forecast for a city."""
            return {"city": city, "days": days}

        @provider.capability(idempotent=True)
        async def whoami(ctx: CallContext) -> dict:
            """Who is calling."""
            seen = ("caller", "user", "session_id", "trace_id", "context", "hop")
            return {name: getattr(ctx, name) for name in seen}

        @provider.capability()
        async def charge(ctx: CallContext, cents: int, slowly: bool = False) -> dict:
            """Take a payment from a card."""
            self.charges.append(cents)
            if cents == 13:
                raise RuntimeError("the line dropped")
            if cents == 0:
                raise ToolError("Nothing to charge.")
            if slowly:
                ctx.progress(0.5, "asking the bank")
                await self.release.wait()
            return {"receipt": len(self.charges)}

        @provider.capability(idempotent=True)
        async def linger() -> str:
            """Take a long time."""
            self.waiting += 1
            await self.release.wait()
            return "done"

        @provider.capability(idempotent=True)
        async def count(up_to: int):
            """Count aloud."""
            try:
                for number in range(1, up_to + 1):
                    yield number
            finally:
                self.stopped += 1


class Http:
    def __init__(self, url, token):
        self.url, self.token = url, token
        self.client = httpx.AsyncClient(
            base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60, **NO_TLS
        )

    def post(self, body, path="/gateway", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.client.post(
            path, content=body if isinstance(body, bytes) else json.dumps(body), headers=headers
        )

    async def rpc(self, method, params=None, **headers):
        return (await self.post(request(method, params), **headers)).json()

    async def result(self, method, params=None, **headers):
        answer = await self.rpc(method, params, **headers)
        assert "error" not in answer, answer
        return answer["result"]

    async def tool(self, name, arguments, **headers):
        body = request("tools/call", {"name": name, "arguments": arguments})
        return (await self.post(body, "/mcp", **headers)).json()["result"]["structuredContent"]


def request(method, params=None, id=1):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params or {}}


@contextlib.asynccontextmanager
async def mcp_client(url, token, mode="auto", **headers):
    async with (
        httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {token}", **headers}, timeout=60, **NO_TLS
        ) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def output_of(*command, stdin=None, check=True, **options):
    process = await asyncio.create_subprocess_exec(
        *map(str, command), stdin=asyncio.subprocess.PIPE, stdout=asyncio.subprocess.PIPE, **options
    )
    try:
        printed, _ = await process.communicate(stdin or b"")
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0 or not check, printed.decode()[-6_000:]
    return printed.decode()


@contextlib.contextmanager
def own_gateway(stack, **env):
    """One more gateway, run by `reach gateway`: its URL and its process."""
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        port, operator_port = one.getsockname()[1], other.getsockname()[1]
    ready = stack.home / f"gateway-{port}.ready"
    env |= {"REACH_HOME": str(stack.home), "REACH_READY_FILE": str(ready)}
    command = [*REACH, "gateway", f"--port={port}", f"--operator-port={operator_port}"]
    with subprocess.Popen(command, env=os.environ | env) as process:
        try:
            while not ready.exists():
                assert process.poll() is None
                time.sleep(0.05)
            ready.unlink()
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.terminate()
