"""A job's page, and the buttons that settle what it owes, in Chromium."""

import re
import shutil
import time

import pytest
from playwright.sync_api import expect

from tests.harness import entry, until
from tests.integration.test_web import MARKUP, Site, page

__all__ = ["page"]

GONE = entry("gone", "@reboot", "echo farewell")
PIPELINE = (
    entry("orders", "0 2 * * *", "true")
    + entry("total", "@after orders", "cat mended")
    + entry(f"'{MARKUP}'", "@after orders", "true")
    + entry("report", "@after total,orders", "true")
)


def test_a_backfill_is_previewed_and_its_failed_step_is_put_right(box, page):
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
    page.get_by_role("button", name="Rerun total for").click()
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


FORK = (
    entry("orders", "@manual", "true")
    + entry("total", "@after orders", "cat mended >> total.log 2>&1")
    + entry("count", "@after orders", "true")
    + entry("report", "@after total,count", "true")
)


def sign_in(page, site, path="/"):
    """Open a page, and say yes to every question that it asks."""
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(site.link)
    page.goto(site.url + path)


def broken_fork(box):
    site = Site(box, crontab=FORK)
    site.json("/api/jobs/orders/trigger", "POST")
    box.wait_for("total", "failed")
    box.write("mended", "")
    return site


@pytest.mark.parametrize("path", ["/", "/jobs/total", "/jobs/report", "/runs/{failed}"])
def test_the_button_that_stands_out_finishes_the_broken_slot(box, page, path):
    site = broken_fork(box)
    sign_in(page, site, path.format(failed=box.runs("total")[0]["id"]))
    page.locator("button.primary").press("Enter")
    box.wait_for("report", "succeeded")
    assert [len(box.runs(step, "succeeded")) for step in ("total", "count")] == [1, 1]


def test_run_now_warns_that_it_leaves_the_held_up_steps_undone(box, page):
    site, questions = broken_fork(box), []
    page.on("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    page.goto(site.link)
    page.goto(f"{site.url}/jobs/total")
    page.get_by_role("button", name="Run now").press("Enter")
    assert ["does not finish" in question for question in questions] == [True]


def test_a_trial_settles_nothing_and_owed_slots_can_be_let_go(box, page):
    site = broken_fork(box)
    sign_in(page, site, "/jobs/total")
    expect(page.locator("#facts")).to_contain_text("Output goes tototal.log")
    page.get_by_role("button", name="Trial run").press("Enter")
    expect(page.locator("h1")).to_contain_text("succeeded trial")
    page.get_by_role("link", name="total").press("Enter")
    expect(page.locator(".job-owed")).to_contain_text("Owes the slot of")
    page.get_by_role("button", name="Let go").press("Enter")
    expect(page.locator(".job-concern")).to_have_count(0)
    assert box.runs("report", "succeeded") == []


def test_a_backfill_is_shown_in_the_zone_of_its_job_and_by_its_slots(box, page):
    # The scheduler's clock is 23 hours behind the job's, so they disagree on the day.
    crontab = "CRON_TZ=Pacific/Kiritimati\n" + entry("early", "0 2 * * *", "true")
    sign_in(page, Site(box, "--tz", "Pacific/Gambier", crontab=crontab), "/jobs/early?from=1d")
    day = re.search(r"\d{4}-\d\d-\d\d", page.locator(".job-plan li").inner_text())[0]
    page.get_by_role("button", name="Start backfill").click()
    page.get_by_role("link", name=f"{day}: 1 succeeded").click()
    expect(page.locator("#history tbody")).to_contain_text(f"for {day} 02:00")


def test_a_backfill_keeps_to_its_form_and_says_why_it_waits(box, page):
    site = Site(box, crontab=entry("nightly", "0 2 * * *", "true"))
    box.run("pause", "nightly")
    sign_in(page, site, "/jobs/nightly?from=1d")
    start = page.get_by_role("button", name="Start backfill")
    page.get_by_label("From (").fill("2d")
    expect(start).to_be_hidden()
    page.get_by_label("From (").fill("1d")
    start.click()
    progress = page.locator(".job-progress", has_text="Backfilling")
    expect(progress).to_contain_text("waiting for the job to be resumed")


def test_a_former_name_leads_to_the_job(box, page):
    site = Site(box, crontab=entry("old", "0 2 * * *", "true"))
    box.write("crontab", entry("new", "0 2 * * *", "true"))
    box.run("reload")
    sign_in(page, site, "/jobs/old")
    expect(page.locator("h1")).to_contain_text("new")
    expect(page.locator("#facts")).to_contain_text("Formerlyold")


def after_an_outage(box, options=""):
    """Start a scheduler whose job `rare` has missed two slots, and has no other for a while."""
    for lead in (6, 30):  # a busy machine may need longer to start and stop before the first slot
        first = (int(time.time()) + lead) // 2 * 2  # even, so that the next second is in its minute
        trigger = f"{first % 60},{first % 60 + 1} {first // 60 % 60} * * * *"
        crontab = "CRON_TZ=UTC\n" + entry("rare", trigger, "true", options)
        box.start(crontab)
        box.stop()
        if time.time() < first:
            break
        shutil.rmtree(box.state)
    until(lambda: time.time() > first + 3, timeout=lead + 10)
    site = Site(box, crontab=crontab)
    box.wait_for("rare", "missed")
    return site


def test_missed_slots_can_be_run_from_their_page(box, page):
    site = after_an_outage(box)
    [missed] = box.runs("rare", "missed")
    sign_in(page, site, f"/runs/{missed['id']}")
    expect(page.locator("#facts")).to_contain_text("the slot is owed")
    page.get_by_role("link", name="Backfill all 2").press("Enter")
    expect(page.locator(".job-plan li")).to_have_count(2)
    page.go_back()
    page.locator("button.primary", has_text="Run the last slot").press("Enter")
    expect(page.locator("h1")).to_contain_text("succeeded")


def test_a_waiting_slot_gives_its_reason_once(box, page):
    site = Site(box, crontab=entry("again", "@reboot", "exit 1", "retries=1 retry-delay=20m"))
    sign_in(page, site, "/jobs/again")
    expect(page.locator(".job-steps")).to_contain_text("waiting to retry")
    assert page.locator(".job-steps").inner_text().count("waiting to retry") == 1


def test_let_go_warns_of_what_followers_still_owe(box, page):
    sign_in(page, broken_fork(box), "/jobs/total")
    let_go = page.get_by_role("button", name="Let go")
    expect(let_go).to_have_attribute("data-confirm", re.compile("held up in report .* late"))
    page.goto(page.url.replace("total", "report"))
    expect(let_go).to_have_attribute("data-confirm", re.compile(r"run nothing\?$"))


def test_a_line_that_passes_a_step_keeps_clear_of_its_arrowhead(box, page):
    crontab = entry("a", "@manual", "true") + entry("stock", "@manual", "true")
    crontab += entry("b", "@after a", "true") + entry("c", "@after b", "true", "needs=stock")
    sign_in(page, Site(box, crontab=crontab), "/jobs/b")
    nearest = page.evaluate("""() => {
      const line = document.querySelector("path.needs");
      const step = document.querySelector(".job-pipeline [aria-current] rect").getBBox();
      const away = ({ x, y }) => Math.hypot(x - step.x, y - step.y - step.height / 2);
      const length = line.getTotalLength();
      return Math.min(...Array.from({ length }, (_, at) => away(line.getPointAtLength(at))));
    }""")
    assert nearest > 25
