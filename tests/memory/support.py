"""Catalogs, a mock language model, and the command line."""

import asyncio
import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agent_reach.registration import register_all

JARGON = "will it rain gold on the Friday numbers"
TOOLS = {
    "weather": "Current weather and the forecast for a city.",
    "stock_price": "The latest price of a share.",
    "book_taxi": "Order a taxi to an address.",
    "send_email": "Send an email.",
}


async def register(world, tools=TOOLS, by=None):
    """Each value is a description, or a spec's fields."""
    specs = [
        {"domain": world.domain, "name": name, **({"description": spec} if isinstance(spec, str) else spec)}
        for name, spec in tools.items()
    ]
    return await register_all((by or world.operator).connection, specs, on_batch=lambda _: None)


async def serve(world, tools=TOOLS, failing=()):
    """Tools that take no parameters. `failing` maps a name to the exception that it raises."""
    provider = await world.provider()

    def tool(name):
        async def run() -> str:
            if name in failing:
                raise failing[name]
            return name

        run.__name__, run.__doc__ = name, tools[name]
        return run

    for name in tools:
        provider.capability(idempotent=True)(tool(name))
    return await world.serve(provider)


async def names(agent, query, **options):
    return [each.name for each in await agent.discover(query, **options)]


async def first(agent, query):
    return (await names(agent, query, context={"learn": False}))[0]


async def comes_first(agent, query, name):
    return await first(agent, query) == name


async def reach(world, *arguments):
    """The exit code, standard output and standard error."""
    env = os.environ | {"REACH_HOME": str(world.stack.home)}
    code = "from reach_cli.main import main; main()"
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", code, *arguments, env=env, **pipes)
    output, errors = await process.communicate()
    return process.returncode, output.decode(), errors.decode()


class MockModel(ThreadingHTTPServer):
    """An OpenAI-compatible API on loopback. `answer(task, material)` gives the reply's text."""

    def __init__(self, answer):
        self.requests = []
        server = self

        class Chat(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                server.requests.append((self.path, self.headers["Authorization"], body))
                task, material = (message["content"] for message in body["messages"])
                text = answer(task, json.loads(material))
                self.send_response(500 if text is None else 200)
                self.end_headers()
                self.wfile.write(json.dumps({"choices": [{"message": {"content": text}}]}).encode())

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Chat)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
