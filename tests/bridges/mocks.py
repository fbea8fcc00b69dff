"""Services on loopback that record what they are sent."""

import inspect
import json
import socket
from dataclasses import dataclass

import yaml
from aiohttp import web

from agent_reach.home import write_private
from reach_broker.sources.imports import register_document


@dataclass
class Seen:
    method: str
    url: str
    headers: dict
    body: bytes
    request: web.BaseRequest

    @property
    def json(self):
        return json.loads(self.body)

    def hang_up(self):
        self.request.transport.close()
        return web.Response()


class Mock:
    """`answer` takes a `Seen`, and gives a response or a value to send as JSON."""

    def __init__(self, answer):
        self.answer = answer
        self.seen = []
        # Bound for the whole test, so that nobody else gets the port while the mock is stopped.
        self._held = self._bound(0)
        self.port = self._held.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"

    def _bound(self, port):
        held = socket.socket()
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        held.bind(("127.0.0.1", port))
        return held

    async def start(self):
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.05
        )
        await self._runner.setup()
        await web.SockSite(self._runner, self._bound(self.port)).start()

    async def stop(self):
        await self._runner.cleanup()

    async def close(self):
        await self.stop()
        self._held.close()

    async def _handle(self, request):
        seen = Seen(request.method, request.raw_path, request.headers, await request.content.read(), request)
        self.seen.append(seen)
        answer = self.answer(seen)
        answer = await answer if inspect.isawaitable(answer) else answer
        return answer if isinstance(answer, web.StreamResponse) else web.json_response(answer)


async def mock(world, answer):
    made = Mock(answer)
    await made.start()
    world.cleanup.push_async_callback(made.close)
    return made


def removed_afterwards(world, outcome):
    """So that no bridge goes on checking a port that another test may get."""
    if outcome.source:
        world.cleanup.push_async_callback(world.operator.ask, "source.remove", {"name": outcome.source})
    return outcome


def agent_file(world, url, capabilities=("look",), **fields):
    listed = [{"id": each} if isinstance(each, str) else each for each in capabilities]
    return yaml.safe_dump({"name": world.domain, "capabilities": listed, "endpoint": url, **fields}).encode()


async def add_agent(world, url, capabilities=("look",), by=None, **fields):
    data = agent_file(world, url, capabilities, **fields)
    return removed_afterwards(world, await register_document(by or world.operator, data))


def done(seen, value="done"):
    return {"result": {seen.json["payload"]["tools"][0]: value}}


def set_secret(world, value):
    name = f"{world.domain.upper()}_KEY"
    write_private(world.stack.settings().home / "secrets" / name, value + "\n")
    return name


def redirect(status, to):
    return web.Response(status=status, headers={"Location": to})
