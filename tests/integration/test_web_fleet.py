"""The fleet on the dashboard, in headless Chromium, and its API."""

import contextlib
import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from pycron.fleet.records import ConcernLine, JobLine, Report
from pycron.fleet.store import Beat, SpeakerRank, Store, id_of
from pycron.model import named
from tests.harness import entry
from tests.integration.test_web import MARKUP, Site, Viewer, page  # noqa: F401


def report(redis, name, jobs=(), silent_in=3600, **fields):
    beat = Beat(
        id_of(name, "1"), name, 3600, 3600, 1, silent_in, SpeakerRank.NO_TARGET, is_stopped=False
    )
    with contextlib.closing(Store(redis.url)) as store:
        lines = named.to_json(named.as_json_value(list(jobs)))
        store.beat(beat, Report(job_count=len(jobs), **fields), lines)


def test_a_members_dashboard_shows_the_fleet_and_keeps_its_url_secret(box, redis, page):  # noqa: F811
    redis.call("ACL", "SETUSER", "cron", "on", ">hunter22", "~pycron-fleet:*", "+@all")
    box.env["PYCRON_FLEET"] = redis.url.replace("//", "//cron:hunter22@")
    site = Site(box, "--node", "here", crontab=entry("backup", "@reboot", "exit 3"))
    report(redis, "there", [JobLine("backup", "succeeded", 1e9)], url=f"{site.url}/there")
    page.goto(site.link)
    page.get_by_role("link", name="Fleet").click()
    rows = page.locator("#machines tbody tr")
    expect(rows.locator(".state")).to_have_text(["concerns", "ok"])
    expect(page.get_by_role("link", name="there")).to_have_attribute("href", f"{site.url}/there/")
    page.get_by_role("link", name="backup").click()
    expect(rows.locator("[data-label='Last result']")).to_have_text(["failed", "succeeded"])
    there = page.get_by_role("link", name="there")
    expect(there).to_have_attribute("href", f"{site.url}/there/jobs/backup")

    assert [each["name"] for each in site.json("/api/fleet")] == ["here", "there"]
    printed = box.run("fleet", "backup", "--json", expect=1).stdout
    assert site.json("/api/fleet?job=backup") == json.loads(printed)
    assert site.call("/api/fleet?job=none")[0] == 404
    assert site.call("/api/fleet", Authorization="")[0] == 401
    assert "hunter22" not in page.content() + box.log
    pid = box.scheduler.pid
    if (children := Path(f"/proc/{pid}/task/{pid}/children")).exists():
        [server] = children.read_text().split()
        for part in ("cmdline", "environ"):
            assert b"hunter22" not in Path(f"/proc/{server}/{part}").read_bytes()


def test_the_page_needs_no_scheduler_and_outlasts_an_outage(box, redis, page):  # noqa: F811
    site = Viewer(box, "--fleet", redis.url, root="/cron")
    page.goto(site.link)
    expect(page.locator("h1")).to_have_text("No machine has reported to this fleet")
    assert page.url == f"{site.url}/fleet"
    for number in range(30):
        report(redis, f"db{number:02}", silent_in=0 if number == 29 else 3600)
    rows = page.locator("#machines tbody tr")
    expect(rows.first).to_contain_text("db29 was last heard")
    expect(page.locator("header nav a")).to_have_text(["Fleet"])
    expect(page.locator(".alarm:visible")).to_have_count(0)
    page.get_by_role("link", name="Next").click()
    expect(rows).to_have_count(5)
    page.get_by_label("Machine", exact=True).fill("DB1")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(10)

    redis.stop()
    expect(page.locator("#offline")).to_contain_text("Redis is unreachable")
    expect(rows).to_have_count(10)
    assert site.call("/api/fleet")[0] == 503
    redis.start()
    report(redis, "db100")
    expect(page.locator("#offline")).to_be_hidden()
    expect(page.get_by_text("db100")).to_be_visible()


@pytest.mark.parametrize("url", ["javascript:alert(1)", 'http://127.0.0.1:1/"onclick="alert(1)'])
def test_a_report_is_only_text_and_fits_a_phone(box, redis, page, url):  # noqa: F811
    job, long = f"{MARKUP}/a?b&c#d", MARKUP + "w" * 400
    concerns = [ConcernLine(long, long, job)] * 5
    lines = [JobLine(job, result="alarm unseen " + long)]
    report(redis, long, lines, version=long, cluster=long, url=url, concerns=concerns)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(Viewer(box, "--fleet", redis.url).link)
    for heading in ("Fleet", f"{job} in the fleet"):
        expect(page.locator("h1")).to_have_text(heading)
        expect(page.locator("#machines .name")).to_contain_text(long)
        page.wait_for_load_state()  # of the style sheets
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        planted = "main :is(img, [onclick], [href^=javascript], .alarm)"
        assert page.locator(planted).count() == 0
        if heading == "Fleet":
            page.locator(".concern a").first.click()


def test_without_a_fleet_or_with_a_bad_url_the_dashboard_says_so(box):
    assert "URL is not valid" in box.run("web", "--fleet", "http://x", expect=2).stderr
    site = Site(box)
    assert "/fleet" not in site.call("/")[1]
    status, body = site.call("/fleet")
    assert status == 404 and "--fleet URL" in body
