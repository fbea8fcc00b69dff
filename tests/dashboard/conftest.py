import os
import shutil

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from reach_broker.insight.login import Logins

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def address(stack):
    return stack.status().addresses["operator"]


@pytest.fixture
def link(stack, address):
    return Logins(stack.settings()).link(address)


@pytest.fixture
async def stranger(address):
    async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=30) as client:
        yield client


@pytest.fixture
async def session(address, link):
    """An HTTP client that has logged in as the page does."""
    async with httpx.AsyncClient(base_url=address, trust_env=False, timeout=30) as client:
        answer = await client.post("/api/login", json={"token": link.partition("#login=")[2]})
        client.headers["x-reach-csrf"] = answer.json()["csrf"]
        yield client


@pytest.fixture
async def page(address, link):
    """A logged-in browser. A script error or a breach of the content security policy fails the test."""
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("The browser tests need `chromium` on PATH.")
    expect.set_options(timeout=30_000)
    errors = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        opened = await browser.new_page(base_url=address, viewport={"width": 1440, "height": 900})
        opened.on("pageerror", lambda error: errors.append(str(error)))
        opened.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
        await opened.goto(link)
        await expect(opened.get_by_role("heading", name="Queues")).to_be_visible()
        yield opened
        await browser.close()
    assert errors == []
