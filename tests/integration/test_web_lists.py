"""The dashboard's lists: runs, events, nodes and the queue, with the preview and their API."""

import json
import re
from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.harness import entry, until
from tests.integration.test_web import MARKUP, Site, page  # noqa: F401

KEPT = entry("fine", "@reboot", "echo all is well")
CRONTAB = KEPT + entry("broken", "@reboot", f"echo 'ÉCHEC {MARKUP}'; exit 3")


def listed(site, **filters):
    status, body = site.call(f"/runs?{urlencode(filters)}")
    assert status == 200, body
    return re.findall(r'href="/runs/\d+">(\S+) ', body)


def test_runs_are_found_by_their_filters_and_output_also_once_their_job_is_gone(box, page):  # noqa: F811
    site = Site(box, crontab=CRONTAB)
    box.wait_for("broken", "failed")
    box.run("submit", "--wait", "--", "echo", "a task")
    box.write("crontab", KEPT)
    box.run("reload")
    [task] = listed(site, cause="task")
    assert listed(site, state="any_failure") == listed(site, job="broken") == ["broken"]
    assert listed(site, state="succeeded", since="1h") == [task, "fine"]
    assert listed(site, until="1h") == listed(site, node="elsewhere") == []
    assert "is not a state" in site.call("/runs?state=x")[1]
    assert "since: " in site.call("/events?since=x")[1]

    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(site.link)
    page.goto(f"{site.url}/runs")
    page.get_by_label("Output contains").fill("échec")
    page.keyboard.press("Enter")
    expect(page.locator(".hit")).to_have_text(f"ÉCHEC {MARKUP}")
    assert "q=%C3%A9chec" in page.url
    page.get_by_text("Jobs removed lately").click()
    page.get_by_role("link", name="broken", exact=True).click()
    expect(page.locator("tbody tr")).to_have_count(1)
    for path in ("/runs?q=img", "/nodes", "/events?kind=removed"):
        assert page.goto(site.url + path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.locator("main img").count() == 0
    expect(page.locator("tbody tr")).to_have_text([re.compile("broken")])


def test_the_queue_names_the_present_holder_of_a_lock_and_what_a_button_ends(box):
    wait = "until [ -e {} ]; do sleep 0.1; done".format
    names = ("first", "second", "third")
    site = Site(box, crontab="".join(entry(n, "@manual", wait(n), "lock=db") for n in names))
    for name in names:
        site.json(f"/api/jobs/{name}/trigger", "POST")
    until(lambda: site.call("/queue")[1].count("held by first") == 2)
    box.write("first", "")
    until(lambda: "held by second" in site.call("/queue")[1])
    assert "held by second" in site.call("/runs?state=queued")[1]
    box.run("submit", "--at", "1h", "--", "echo", "later")
    body = site.call("/queue")[1]
    assert 'data-confirm="Cancel third #3?"' in body
    assert re.search(r'data-confirm="Cancel task-\w+ \(echo later\)\?"', body)
    assert "waiting for its time" in body


def test_the_api_answers_as_the_commands_do_and_the_preview_asks_for_a_name(box):
    site = Site(box, crontab=CRONTAB)
    box.wait_for("broken", "failed")
    box.wait_for("fine", "succeeded")
    assert site.json("/api/jobs/broken/show") == box.json("show", "broken")
    assert site.json("/api/jobs/broken/why") == box.json("why", "broken")
    assert site.json("/api/doctor") == box.json("doctor", expect=None)
    printed = box.run("events", "--json", "--since", "1h").stdout.splitlines()
    assert site.json("/api/events?since=1h") == list(map(json.loads, printed)) != []
    assert site.json("/api/events?until=1h") == []
    refused = ("status?since=x", "jobs/broken/why?at=x", "jobs/bro/why", "jobs/no/show", "nodes")
    assert [site.call(f"/api/{path}")[0] for path in refused] == [400, 400, 404, 404, 409]

    unnamed = site.call("/preview?expression=H+H+*+*+mon")[1]
    assert "What is the job's name?" in unnamed
    assert "<ol>" not in unnamed
    assert "<li>Mon " in site.call("/preview?expression=H+H+*+*+mon&name=backup")[1]


def test_nodes_shows_what_each_runs(box, redis):
    flags = "--redis", redis.url, "--cluster", "shop"
    site = Site(box, *flags, crontab=entry("long", "@reboot", "sleep 99"))
    until(lambda: re.search(r">long #\d+</a>", site.call("/nodes")[1]))
    [node] = site.json("/api/nodes?all=1")
    assert (node["state"], node["running"]) == ("up", 1)
    assert listed(site, node=node["name"]) == ["long"]
