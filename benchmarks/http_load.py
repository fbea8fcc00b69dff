"""Both ends of an HTTP comparison: `serve PORT`, and `call URL TOKEN BODY IN_FLIGHT SECONDS`."""

import json
import sys

import aiohttp
from aiohttp import web

from agent_reach.background import run_loop
from benchmarks.load import closed_loop, report


async def echo(request):
    return web.json_response(await request.json())


async def call_for(url, token, body, in_flight, seconds):
    """`body` is a JSON-RPC request in which TEXT stands for a value that must come back."""
    headers = {
        "authorization": f"Bearer {token}",
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
    }
    sent = iter(range(10**9))
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(headers=headers, connector=connector) as session:

        async def call(_):
            text = f"echo-{next(sent)}-"
            async with session.post(url, data=body.replace("TEXT", text)) as response:
                answer = await response.text()
            # Once as the request's id, and again as the tool's answer.
            if answer.count(text) < 2 or "result" not in json.loads(answer):
                raise AssertionError(f"wrong answer: {answer[:500]}")

        report(await closed_loop([call] * int(in_flight), float(seconds)))


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        app = web.Application()
        app.router.add_post("/echo", echo)
        web.run_app(app, host="127.0.0.1", port=int(sys.argv[2]), access_log=None, print=None)
    else:
        run_loop(call_for(*sys.argv[2:]))
