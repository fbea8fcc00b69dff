"""An operator's round, in headless Chromium."""

import csv

from playwright.async_api import expect

from tests.dashboard.scene import MARKUP, set_scene


async def confirm(page, label):
    await page.locator("main").get_by_role("button", name=label, exact=True).first.click()
    await page.get_by_role("dialog").get_by_role("button", name=label, exact=True).click()


async def test_an_operators_round(world, page):
    scene = await set_scene(world)
    agent, main = scene.agent, page.locator("main")
    caller, outsider = f"{world.domain}-caller", await world.agent("outsider", allow=[])
    stranded = await agent.submit(world.id("report"))
    refund = {"note": MARKUP, "account": 2**63 + 1}
    context = {"ticket": "T-7", "ids": [2**63 + 3], "toString": 1}
    approved = await agent.submit(world.id("refund"), refund, context=context)
    planned = await agent.call(world.id("plan"))
    await outsider.bind(session_id="=1+1").call(world.id("weather"), {"city": "Oslo"})
    await world.audit(3, trace_id=planned.trace_id)
    await world.operator.control("pipeline.get", fresh=True)

    assert "login" not in page.url
    await page.reload()
    stuck = page.locator(".banner", has_text=f"1 task waiting, no provider for {world.id('report')}")
    await expect(page.locator("[data-stage=ledger].critical")).to_be_visible()
    await expect(page.locator("canvas:visible")).to_have_count(6)
    await stuck.get_by_role("link").click()
    await confirm(page, "Cancel task")
    assert (await stranded.result()).status == "cancelled"

    await page.goto("/#/tasks?view=approvals")
    row = main.locator("tr", has_text=caller)
    await expect(row).to_contain_text(str(refund["account"]))
    await expect(row).to_contain_text("<b>bold</b>")
    await expect(row).to_contain_text("T-7")
    await expect(row).to_contain_text(str(2**63 + 3))
    await confirm(page, "Approve")
    assert (await approved.result()).data == "paid"
    rejected = await agent.submit(world.id("refund"), refund | {"note": "again"})
    await page.reload()
    await expect(row).to_contain_text("again")
    await confirm(page, "Reject")
    assert (await rejected.result()).status == "denied"
    for task, method in (
        (stranded, "task.cancel"),
        (approved, "approval.decide"),
        (rejected, "approval.decide"),
    ):
        await page.goto("/#/audit?caller=operator")
        await expect(main.locator("tr", has_text=task.id)).to_contain_text(method)

    await page.goto(f"/#/capabilities?search={world.id('weather')}")
    await expect(main).to_contain_text(MARKUP)
    await page.get_by_label("Request").fill("weather forecast")
    await page.get_by_label("As identity").fill(caller)
    await page.get_by_role("button", name="Discover").click()
    best = (await agent.discover("weather forecast"))[0]
    await expect(main.locator("tr", has_text=f"{best.score:.3f}").first).to_contain_text(world.id("weather"))
    assert await main.locator("img, td b").count() == 0
    await page.get_by_label("As identity").fill(f"{world.domain}-outsider")
    await page.get_by_role("button", name="Discover").click()
    await expect(main).to_contain_text("This identity finds nothing")
    await main.get_by_role("link", name=world.id("weather")).click()
    await expect(main.locator("pre").first).to_contain_text('"city"')

    await page.goto(f"/#/traces?id={planned.trace_id}")
    await expect(main.locator(".track")).to_have_count(5)
    await expect(main).to_contain_text("handoff")

    await page.goto(f"/#/audit?caller={world.domain}-outsider")
    await expect(main.locator("tr.flagged")).to_contain_text("403 denied")
    async with page.expect_download() as saving:
        await page.get_by_role("button", name="Export CSV").click()
    lines = (await (await saving.value).path()).read_text(encoding="utf-8-sig").splitlines()
    assert ("denied", "'=1+1") in [(each["status"], each["session_id"]) for each in csv.DictReader(lines)]

    await page.goto(f"/#/identities?search={caller}")
    await expect(main.locator("tbody")).to_contain_text(world.id("*"))
    await page.goto("/#/alerts")
    await expect(page.get_by_role("heading", name="Weekly digest")).to_be_visible()

    agent.connection.link.send("reach.propose", "", b"<b>not JSON", frame=None)
    expired = await agent.submit(world.id("report"), timeout_ms=300)
    assert (await expired.result()).status == "timeout"
    await page.goto("/#/tasks?view=dead")
    await main.locator("tr", has_text=world.id("report")).get_by_role("button", name="Replay").click()
    await page.get_by_role("dialog").get_by_role("button", name="Replay").click()
    await expect(page.locator("#toasts")).to_contain_text("Queued again")
    await world.serve(scene.absent)
    assert (await expired.result()).data == "done"
    letter = main.locator(".card", has_text="could not be read").locator("tr", has_text=caller)
    await letter.get_by_role("button", name="Details").click()
    await expect(page.get_by_role("dialog")).to_contain_text("<b>not JSON")
    await page.keyboard.press("Escape")
    await letter.get_by_role("button", name="Replay").click()
    await page.get_by_role("dialog").get_by_role("button", name="Replay").click()
    await expect(page.locator("#toasts")).to_contain_text("Sent again")

    await page.get_by_role("button", name="Log out").click()
    await expect(main).to_contain_text("logged out")
    await page.reload()
    await expect(main).to_contain_text("You are not logged in")
