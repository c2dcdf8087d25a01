"""Where the dashboard's pages lead, and what they offer."""

import html
import re
from urllib.parse import urljoin

from tests.harness import entry
from tests.integration.test_web import MARKUP, Site

KEPT = (
    entry(f"'{MARKUP}/a?b#c'", "0 9 * * 1-5", "true")
    + entry("broken", "@reboot", f"echo '{MARKUP}'; exit 3")
    + entry("long", "@reboot", "sleep 99")
)


def crawl(site, start):
    """One page for each path and set of parameters' names."""
    pages, kinds, waiting = {}, set(), [start]
    while waiting:
        url = waiting.pop()
        if (kind := re.sub("=[^&]*", "", url)) in kinds:
            continue
        kinds.add(kind)
        status, pages[url] = site.call(url)
        assert status == 200, url
        for link in re.findall(r' (?:href|src|action)="([^"#]+)', pages[url]):
            if link.count("&amp;") < 3:
                waiting.append(urljoin(url, html.unescape(link)))
    return pages


def test_every_link_stays_under_the_path_and_a_read_only_page_offers_no_action(box):
    crontab = KEPT + entry("gone", "@reboot", "true") + entry("long-gone", "@manual", "true")
    site = Site(box, "--web-path", "/cron", "--read-only", crontab=crontab)
    box.wait_for("broken", "failed")
    box.wait_for("gone", "succeeded")
    box.run("submit", "--wait", "--", "true")
    box.write("crontab", KEPT)
    box.run("reload")

    pages = crawl(site, "/cron/")
    assert {"/cron/jobs/gone", "/cron/jobs/long-gone", "/cron/queue"} <= set(pages)
    for url, body in pages.items():
        assert "data-post=" not in body, url
        assert MARKUP not in body or url.endswith("/download"), url
    [run] = [each for each in site.json("/cron/api/runs") if each["job"] == "gone"]
    assert 'href="/cron/jobs/gone"' in pages[f"/cron/runs/{run['id']}"]


def test_a_page_past_the_last_shows_the_last(box):
    site = Site(box)
    box.wait_for("broken", "failed")
    for path in ("/", "/timeline"):
        assert 'href="/jobs/broken"' in site.call(f"{path}?q=broken&page=2")[1].split("search")[-1]


def test_the_question_before_a_rerun_says_if_the_slot_has_since_succeeded(box):
    site = Site(box, crontab=entry("a", "@reboot", "ls mended"))
    [failed] = box.wait_for("a", "failed")
    assert "already succeeded" not in site.call(f"/runs/{failed['id']}")[1]
    box.write("mended", "")
    box.run("rerun", failed["id"], "--wait")
    assert "already succeeded" in site.call(f"/runs/{failed['id']}")[1]
