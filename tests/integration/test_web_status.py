"""The Status page, in Chromium."""

from playwright.sync_api import expect

from pycron import __version__
from tests.harness import PYCRON, entry, free_port, is_listening, until
from tests.integration.test_web import Site, Viewer, page
from tests.integration.test_web_job import after_an_outage, sign_in
from tests.releases import unpack

__all__ = ["page"]

BROKEN = entry("broken", "@reboot", "exit 3")


def test_acknowledged_concerns_are_counted_apart_with_no_advice(box, page):
    sign_in(page, Site(box, crontab=BROKEN + entry("worse", "@reboot", "exit 4")))
    expect(page.locator("h1")).to_have_text("2 concerns")
    page.get_by_role("button", name="Acknowledge broken").press("Enter")
    expect(page.locator("h1")).to_have_text("1 concern, and 1 quiet one")
    assert "1 concern, and 1 quiet one" in box.run("status", expect=1).stdout.splitlines()
    page.get_by_role("button", name="Acknowledge worse").press("Enter")
    expect(page.locator("h1")).to_have_text("Nothing needs attention")
    expect(page.locator("#concerns h2")).to_have_text("2 quiet concerns")
    assert "2 quiet concerns" in box.run("status").stdout.splitlines()
    expect(page.locator("#concerns li.quiet")).to_have_count(2)
    expect(page.locator("#concerns :is(code, button)")).to_have_count(0)


def test_a_refresh_keeps_the_focus_among_links_to_one_address(box, page):
    sign_in(page, Site(box, crontab=entry("twice", "@reboot", "exit 3", "stale-after=1s")))
    links = page.locator("#concerns").get_by_role("link", name="twice", exact=True)
    expect(links).to_have_count(2)
    links.last.focus()
    page.evaluate("document.querySelector('#concerns h1').append(' before the refresh')")
    expect(page.locator("h1")).not_to_contain_text("before the refresh")
    expect(links.last).to_be_focused()


def test_a_refused_edit_is_said_not_to_be_loaded(box, page):
    site = Site(box, crontab=BROKEN)
    box.write("crontab", BROKEN + "61 * * * * true\n")
    box.run("reload", expect=1)
    sign_in(page, site)
    expect(page.locator("#notices")).to_contain_text("the last good version still runs")


def test_a_cleared_concern_leads_to_its_run(box, page):
    crontab = entry("doubt", "@reboot", "echo 'sh: 1: pg_dump: not found' >&2")
    crontab += entry("long", "@reboot", "sleep 2", "slow-after=1s")
    sign_in(page, Site(box, crontab=crontab))
    accept = page.get_by_role("button", name="Accept as normal")
    expect(accept).not_to_have_class("primary")
    accept.press("Enter")
    for job in ("doubt", "long"):
        link = page.locator("#recent li", has_text=job).get_by_role("link").last
        expect(link).to_have_text(f"Open run #{box.runs(job)[0]['id']}")


def test_a_missed_slot_that_was_late_is_listed_once(box, page):
    site = after_an_outage(box, "late-after=1s")
    [missed] = box.runs("rare", "missed")
    sign_in(page, site)
    page.locator("button.primary").press("Enter")
    expect(page.locator("h1")).to_contain_text("succeeded")
    page.goto(site.url)
    expect(page.locator("#recent .badge")).to_have_text(["missed"])
    expect(page.locator("#recent li")).to_contain_text("mended by a rerun")
    assert [each["kind"] for each in box.json("status")["recent"]] == ["missed"]
    link = page.locator("#recent li").get_by_role("link").last
    expect(link).to_have_text(f"Open run #{missed['id']}")


def test_it_says_when_a_newer_version_is_installed(box, page, tmp_path):
    box.python = unpack("0.2.0", tmp_path)
    box.start(entry("a", "@daily", "true"))
    box.python = PYCRON
    port = free_port()
    box.spawn([*box.python, "web", str(port)])
    until(lambda: is_listening(port))
    page.goto(box.run("web", "--link").stdout.strip())
    notice = f"pycron 0.2.0 is running, but {__version__} is installed"
    expect(page.locator("#concerns")).to_contain_text(notice)


def test_enter_in_the_search_keeps_the_focus_and_shows_the_results(box, page):
    crontab = "".join(entry(f"bad-{number}", "@reboot", "exit 3") for number in range(9))
    sign_in(page, Site(box, crontab=crontab))
    expect(page.locator("h1")).to_contain_text("9")
    page.keyboard.press("/")
    page.keyboard.type("bad-")
    page.keyboard.press("Enter")
    expect(page.locator("#jobs tbody tr").nth(5)).to_be_in_viewport()
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_a_suspect_run_never_looks_like_a_plain_success(box, page):
    site = Site(box, crontab=entry("dump", "@manual", "cat data | gzip > data.gz"))
    box.run("trigger", "dump", "--wait")
    box.write("data", "")
    box.run("trigger", "dump", "--wait")
    sign_in(page, site)
    expect(page.locator(".strip [title]")).to_have_class(["suspect", "succeeded"])
    page.goto(f"{site.url}/jobs/dump")
    expect(page.locator(".job-slots a")).to_have_class(["suspect", "succeeded"])
    expect(page.locator("#history .badge")).to_have_text(["succeeded", "suspect"])
    expect(page.locator(".job-durations use.suspect")).to_have_count(1)
    expect(page.locator(".job-month a.suspect").first).to_be_visible()
    page.goto(f"{site.url}/timeline")
    expect(page.locator(".lane.job rect.suspect")).to_have_count(1)


def test_jobs_in_trouble_come_first(box, page):
    crontab = entry("fine", "@reboot", "true") + entry("old", "@manual", "true", "stale-after=1s")
    site = Site(box, crontab=crontab + BROKEN)
    until(lambda: len(box.concerns()) == 2)
    sign_in(page, site)
    expect(page.locator("#jobs .name a")).to_have_text(["broken", "old", "fine"])
    page.goto(f"{site.url}/timeline")
    expect(page.locator(".lane.job p a")).to_have_text(["broken", "old", "fine"])


def test_a_job_whose_guard_said_no_is_not_shown_as_failing(box, page):
    guarded = entry("guarded", "@reboot", "test -f ready && echo go")
    site = Site(box, crontab=entry("fine", "@reboot", "true") + guarded + BROKEN)
    until(lambda: len(box.concerns()) == 2)
    sign_in(page, site)
    expect(page.locator("#jobs .badge")).to_have_text(["failing", "idle", "guard said no"])
    expect(page.locator("#jobs tr", has_text="guarded").locator(".failed")).to_have_count(0)
    expect(page.locator(".tile", has_text="Failing").locator("dd")).to_have_text("1")
    [row] = [line for line in box.run("ls").stdout.splitlines() if line.startswith("guarded")]
    assert ("guard said no" in row, "failing" in row, "%" in row) == (True, False, False)
    page.goto(f"{site.url}/jobs/guarded")
    expect(page.locator("main")).not_to_contain_text("failing", ignore_case=True)


def test_the_search_finds_a_former_name(box, page):
    site = Site(box, crontab=entry("former", "0 2 * * *", "true"))
    box.write("crontab", entry("new", "0 2 * * *", "true") + BROKEN)
    box.run("reload")
    sign_in(page, site, "/?q=form")
    expect(page.locator("#jobs .name a")).to_have_text(["new"])
    page.goto(f"{site.url}/timeline?q=former")
    expect(page.locator(".lane.job p a")).to_have_text(["new"])


def test_a_stopped_scheduler_is_said_to_have_found_errors(box, page):
    box.start(BROKEN)
    box.write("crontab", BROKEN + "61 * * * * true\n")
    box.run("reload", expect=1)
    box.stop()
    sign_in(page, Viewer(box))
    expect(page.locator("#notices")).to_contain_text("Before it stopped, the scheduler found")
