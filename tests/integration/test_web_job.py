"""A job's page, in Chromium."""

from playwright.sync_api import expect

from tests.harness import entry
from tests.integration.test_web import MARKUP, Site, page  # noqa: F401

GONE = entry("gone", "@reboot", "echo farewell")
PIPELINE = (
    entry("orders", "0 2 * * *", "true")
    + entry("total", "@after orders", "cat mended")
    + entry(f"'{MARKUP}'", "@after orders", "true")
    + entry("report", "@after total,orders", "true")
)


def test_a_backfill_is_previewed_and_its_failed_step_is_put_right(box, page):  # noqa: F811
    site, questions = Site(box, crontab=PIPELINE + GONE), []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.accept()))
    page.goto(site.link)
    page.goto(f"{site.url}/jobs/orders?from=nonsense")
    expect(page.locator("#backfill .notice")).to_contain_text("nonsense")
    page.get_by_label("From (").fill("2d")
    page.keyboard.press("Enter")
    expect(page.locator(".job-plan li")).to_have_count(2)
    assert box.runs("orders") == []
    page.get_by_role("button", name="Start backfill").click()
    expect(page.locator("#backfill")).to_contain_text("2 of 2 slots, 2 failed")
    assert "2 slots of orders" in questions[0]

    page.goto(f"{site.url}/jobs/total?from=3d")
    expect(page.locator(".job-plan li")).to_have_count(2)
    expect(page.locator("#backfill .notice")).to_contain_text("orders")

    box.run("trigger", "total", "--wait", expect=1)
    page.goto(f"{site.url}/jobs/total")
    expect(page.locator(".job-durations .cross")).to_have_count(3)
    page.get_by_role("navigation", name="Slots").get_by_role("link").first.click()
    expect(page.locator(".job-pipeline [aria-current]")).to_contain_text("✕ failed")
    page.get_by_role("button", name="Acknowledge").click()
    expect(page.locator("#concerns")).to_contain_text("acknowledged")
    chosen = page.url.partition("#")[0]
    box.write("mended", "")
    page.get_by_role("button", name="Rerun total").click()
    box.wait_for("report", "succeeded")
    page.set_viewport_size({"width": 380, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(chosen)
    expect(page.locator(".job-pipeline a.succeeded")).to_have_count(4)
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert page.locator("main img").count() == 0
    page.get_by_role("link", name="1 failed, then succeeded when rerun").click()
    expect(page.locator("#history tbody tr")).to_have_count(2)

    box.write("crontab", PIPELINE.replace("* true", "* exit 9"))
    box.run("reload")
    box.run("trigger", "orders", "--wait", expect=9)
    page.goto(f"{site.url}/jobs/orders")
    expect(page.locator("#concerns li").first).to_contain_text("exit 9")
    page.goto(f"{site.url}/jobs/gone")
    expect(page.locator("h1")).to_contain_text("removed")
    expect(page.locator("#facts")).to_contain_text("echo farewell")
    expect(page.locator("#facts")).not_to_contain_text("not on record")
    bad = ("never", "total?slot=nan", "total?day=0001-01-01", "total?month=x")
    assert [site.call(f"/jobs/{path}")[0] for path in bad] == [404, 400, 400, 400]
