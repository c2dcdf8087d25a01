"""The Status page, in Chromium."""

from playwright.sync_api import expect

from pycron import __version__
from tests.harness import PYCRON, entry, free_port, is_listening, until
from tests.integration.test_web import Site, page
from tests.integration.test_web_job import after_an_outage, sign_in
from tests.releases import unpack

__all__ = ["page"]

BROKEN = entry("broken", "@reboot", "exit 3")


def test_acknowledged_concerns_are_counted_apart_with_no_advice(box, page):
    sign_in(page, Site(box, crontab=BROKEN + entry("worse", "@reboot", "exit 4")))
    expect(page.locator("h1")).to_have_text("2 open concerns")
    page.get_by_role("button", name="Acknowledge broken").press("Enter")
    expect(page.locator("h1")).to_have_text("1 open concern")
    page.get_by_role("button", name="Acknowledge worse").press("Enter")
    expect(page.locator("h1")).to_have_text("Nothing needs attention")
    expect(page.locator("#concerns h2")).to_have_text("2 quiet concerns")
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


def test_a_cleared_late_concern_leads_to_its_missed_slot(box, page):
    site = after_an_outage(box, "late-after=1s")
    [missed] = box.runs("rare", "missed")
    sign_in(page, site)
    page.locator("button.primary").press("Enter")
    expect(page.locator("h1")).to_contain_text("succeeded")
    page.goto(site.url)
    link = page.locator("#recent li:has(.badge.late)").get_by_role("link").last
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
