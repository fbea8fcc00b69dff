import os
import socket
import subprocess
import time

import pytest

from tests.gateway.support import REACH, Http, Shop


@pytest.fixture
async def shop(world):
    provider = await world.provider("shop")
    made = Shop(provider)
    await world.serve(provider)
    yield made
    made.release.set()


@pytest.fixture
def http_as(world):
    def make(token, url=None):
        made = Http(url or world.stack.status().addresses["gateway"], token)
        world.cleanup.push_async_callback(made.client.aclose)
        return made

    return make


@pytest.fixture
async def buyer(world):
    return await world.identity("buyer", allow=[world.id("*")])


@pytest.fixture
def http(buyer, http_as):
    return http_as(buyer["token"], buyer["gateway"])


@pytest.fixture(scope="package")
def hasty_url(stack):
    """A second gateway, run by `reach gateway`, with little patience and little room."""
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        port, operator_port = one.getsockname()[1], other.getsockname()[1]
    ready = stack.home / "hasty.ready"
    env = os.environ | {
        "REACH_HOME": str(stack.home),
        "REACH_READY_FILE": str(ready),
        "REACH_MCP_WAIT_MS": "700",
        "REACH_GATEWAY_OPEN_REQUESTS": "8",
    }
    command = [*REACH, "gateway", f"--port={port}", f"--operator-port={operator_port}"]
    with subprocess.Popen(command, env=env) as process:
        try:
            while not ready.exists():
                assert process.poll() is None
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
    ready.unlink()
    assert process.returncode == 0


@pytest.fixture
def hasty(buyer, http_as, hasty_url):
    return http_as(buyer["token"], hasty_url)
