"""An HTTP tool through our gateway and through `/mcp`, beside ContextForge."""

import contextlib
import json
import secrets
import subprocess
import sys
import time
import uuid
from functools import partial

import httpx
import jwt

from benchmarks.bench import free_port, peer_python, rate_row, wait_for_port

LOAD = (sys.executable, "-m", "benchmarks.http_load")
PARAMS = {"text": "TEXT", "number": 1}
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}, "number": {"type": "integer"}}}


def _request(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": "TEXT", "method": method, "params": params})


def compare(bench):
    port = free_port()
    with bench.running(*LOAD, "serve", port), contextlib.ExitStack() as servers:
        wait_for_port(port)
        ours = _ours(bench, f"http://127.0.0.1:{port}")
        figures = bench.in_turns(ours | _context_forge(bench, servers, f"http://127.0.0.1:{port}/echo"))
    gateway, mcp = figures.pop("gateway"), figures.pop("mcp")
    rate_row("an HTTP tool through the gateway, 64 in flight", gateway, figures, 40)
    rate_row("the same through `/mcp`", mcp, figures, 15)


def _ours(bench, base_url):
    """The operation is a POST, which is not idempotent, unless the import says that it is."""
    operation = {
        "operationId": "echo",
        "requestBody": {"content": {"application/json": {"schema": SCHEMA}}},
        "responses": {"200": {"description": "The body."}},
    }
    document = {
        "openapi": "3.1.0",
        "info": {"title": "Echo", "version": "1"},
        "paths": {"/echo": {"post": operation}},
    }
    (path := bench.settings.home / "echo.json").write_text(json.dumps(document))
    (overrides := bench.settings.home / "overrides.json").write_text(
        '{"overrides": {"echo": {"idempotent": true}}}'
    )
    reach = (sys.executable, "-m", "reach_cli")
    arguments = (
        "import",
        "openapi",
        path,
        "--domain",
        "web",
        "--base-url",
        base_url,
        "--options",
        overrides,
    )
    subprocess.run([*reach, *arguments], env=bench.env, check=True, stdout=subprocess.DEVNULL)
    caller = bench.operate("identity.add", name="web-caller", rights={"allow": ["web/*"]})
    call = {"capability": "web/echo", "params": PARAMS}
    ways = {
        "gateway": _request("execute", **call),
        "mcp": _request("tools/call", name="call_capability", arguments=call),
    }
    url = caller["gateway"].rstrip("/")
    return {
        path: partial(bench.ours, *LOAD, "call", f"{url}/{path}", caller["token"], body, 64, bench.seconds)
        for path, body in ways.items()
    }


def _context_forge(bench, servers, tool_url):
    """On SQLite, with its rate limits, metrics and usage logs off, with one worker and with two."""
    python, secret = peer_python("contextforge"), secrets.token_urlsafe(48)
    env = {
        "JWT_SECRET_KEY": secret,
        "AUTH_ENCRYPTION_SECRET": secrets.token_urlsafe(48),
        **dict.fromkeys(
            ("BASIC_AUTH_PASSWORD", "PLATFORM_ADMIN_PASSWORD", "DEFAULT_USER_PASSWORD"), f"Aa1!{secret}"
        ),
        "DATABASE_URL": f"sqlite:///{bench.settings.home}/contextforge.db",
        "CACHE_TYPE": "memory",
        "SSRF_ALLOW_LOCALHOST": "true",
        "TOOL_RATE_LIMIT": "100000000",
        "TOOL_CONCURRENT_LIMIT": "1000",
        "RATE_LIMITING_ENABLED": "false",
        "RATE_LIMITING_REDIS_ENABLED": "false",
        "TOKEN_USAGE_LOGGING_ENABLED": "false",
        "DB_METRICS_RECORDING_ENABLED": "false",
        "COMPRESSION_ENABLED": "false",
    }
    claims = {
        "iss": "mcpgateway",
        "aud": "mcpgateway-api",
        "jti": uuid.uuid4().hex,
        "exp": int(time.time()) + 3_600,
    }
    token = jwt.encode(claims | {"sub": "admin@example.com", "is_admin": True, "teams": None}, secret)
    tool = {
        "name": "echo",
        "url": tool_url,
        "integration_type": "REST",
        "request_type": "POST",
        "input_schema": SCHEMA,
    }
    runs = {}
    for workers in (1, 2):
        port = free_port()
        server = (
            "-m",
            "uvicorn",
            "mcpgateway.main:app",
            "--port",
            port,
            "--workers",
            workers,
            "--no-access-log",
        )
        servers.enter_context(bench.running(python, *server, **env))
        wait_for_port(port)
        url, headers = f"http://127.0.0.1:{port}", {"authorization": f"Bearer {token}"}
        httpx.get(f"{url}/health", timeout=120).raise_for_status()
        if workers == 1:
            httpx.post(f"{url}/tools", json={"tool": tool}, headers=headers, timeout=60).raise_for_status()
        body = _request("tools/call", name="echo", arguments=PARAMS)
        load = (*LOAD, "call", f"{url}/rpc", token, body, 64, 3 * bench.seconds)
        runs[f"ContextForge (--workers {workers})"] = partial(bench.run, *load)
    return runs
