import json

import pytest
from pydantic import SecretStr

from reach_broker.insight.login import Logins
from tests.dashboard.scene import reach


def token_of(link):
    return {"token": link.partition("#login=")[2]}


async def test_the_printed_links_log_in(stack, stranger):
    _, printed = await reach(stack, "dashboard", "--json")
    _, announced = await reach(stack, "up")
    for link in (json.loads(printed)["url"], next(word for word in announced.split() if "#login=" in word)):
        answer = await stranger.post("/api/login", json=token_of(link))
        assert {"httponly", "samesite=strict"} <= set(answer.headers["set-cookie"].lower().split("; "))


async def test_other_tokens_do_not(stack, stranger, session):
    elsewhere = stack.settings().model_copy(update={"secret": SecretStr("x" * 32)})
    for body in (
        token_of(Logins(stack.settings()).link("", seconds=-1)),
        token_of(Logins(elsewhere).link("")),
        {"token": next(iter(session.cookies.values()))},
        {"token": "é"},
        {},
    ):
        answer = await stranger.post("/api/login", json=body)
        assert (answer.status_code, "set-cookie" in answer.headers) == (401, False)
        assert "reach dashboard" in answer.json()["message"]


@pytest.mark.parametrize("path", ["pipeline", "discover", "audit.csv", "identity.list", "task.cancel"])
async def test_a_request_needs_both_the_cookie_and_its_proof(stranger, session, path):
    cookie = "=".join(next(iter(session.cookies.items())))
    for headers in ({}, {"cookie": cookie}, {"x-reach-csrf": session.headers["x-reach-csrf"]}):
        assert (await stranger.post(f"/api/{path}", json={}, headers=headers)).status_code == 401


async def test_what_a_session_may_not_do(session):
    async def code(path="identity.list", content=b"{}", **headers):
        return (await session.post(f"/api/{path}", content=content, headers=headers)).status_code

    assert await code() == 200
    assert await code(origin="http://other.example") == 403
    assert await code(host="other.example") in (400, 403, 421)
    assert await code("identity.add", b'{"name": "more"}') == 404
    assert await code(content=b"[") == 400
    assert await code("pipeline", b'{"period": "1y"}') == 400
    assert await code(content=b" " * 70_000) == 413
    assert "default-src 'none'" in (await session.get("/")).headers["content-security-policy"]


async def test_only_operators_see_the_figures(world):
    agent = await world.agent()
    for method in ("pipeline.get", "capability.board", "capability.report", "trace.get", "trace.list"):
        assert (await agent.ask(method, {})).status == "denied"
