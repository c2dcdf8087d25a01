"""The dashboard's lists: runs, events, nodes and the queue, with the preview and their API."""

import json
import re
import time
from urllib.parse import quote, urlencode

from playwright.sync_api import expect

from tests.harness import entry, until
from tests.integration.test_timeline import record
from tests.integration.test_web import MARKUP, Site, page, visit  # noqa: F401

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
    assert "Since: " in site.call("/events?since=x")[1]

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


def test_the_api_takes_the_filters_of_the_page_and_the_page_those_of_the_api(box):
    site = Site(box, crontab=CRONTAB)
    box.wait_for("broken", "failed")
    box.wait_for("fine", "succeeded")
    for filters, wanted in [
        ({"failed": 1}, ["broken"]),
        ({"state": "any_failure"}, ["broken"]),
        ({"q": "IS WELL", "since": "1h"}, ["fine"]),
        ({"job": "fine", "cause": "reboot", "failed": 0}, ["fine"]),
        ({"until": "1h"}, []),
    ]:
        found = [run["job"] for run in site.json(f"/api/runs?{urlencode(filters)}")]
        assert found == listed(site, **filters) == wanted
    assert site.json("/api/jobs/fine/runs?state=failed") == site.json("/api/runs?n=0") == []
    for bad in ("state=x", "state=queued&failed=1"):
        assert site.call(f"/api/runs?{bad}")[0] == 400


def test_the_api_gives_a_job_whose_name_ends_like_a_route(box):
    names = ["a", *(f"a/{end}" for end in ("runs", "stats", "show", "why", "pause"))]
    site = Site(box, crontab="".join(entry(name, "@daily", "true") for name in names))
    for name in names:
        path = f"/api/jobs/{quote(name, safe='')}"
        assert site.json(path)["name"] == site.json(f"{path}/stats")["job"] == name
    assert site.json("/api/jobs/a/runs") == []
    assert site.json("/api/jobs/a/runs/stats")["job"] == "a/runs"
    assert site.call("/api/jobs/a%2fpause", "POST")[0] == 405


def test_what_went_wrong_says_what_has_been_rerun_with_success(box):
    site = Site(box, crontab=entry("load", "@manual", "test -e fixed"))
    for _ in range(2):
        box.run("trigger", "load", "--wait", expect=1)
    first, second = (run["id"] for run in box.runs("load"))
    box.write("fixed", "")
    box.run("trigger", "load", "--wait")
    assert "mended by a rerun" not in site.call("/")[1] + box.run("status").stdout
    box.run("rerun", first, "--wait")
    assert "1 of 2 mended by a rerun" in site.call("/")[1]
    box.run("rerun", second, "--wait")
    assert "  mended by a rerun (exit 1)" in box.run("status").stdout
    assert [(each["count"], each["made_good"]) for each in box.json("status")["recent"]] == [(2, 2)]


def test_a_clusters_waiting_tasks_are_named(cluster):
    node = cluster.add("a", KEPT)
    later = cluster.shared.json("submit", *cluster.flags, "--in", "1h", "--", "echo", "later")
    due = cluster.shared.json("submit", *cluster.flags, "--", "echo", "no node accepts it")
    wanted = [(due["name"], "echo 'no node accepts it'"), (later["name"], "echo later")]
    for reader, flags in ((cluster.shared, cluster.flags), (node, ())):

        def waiting(reader=reader, flags=flags):
            return [(each["job"], each["command"]) for each in reader.json("ps", *flags)]

        until(lambda: waiting() == wanted, 5)
        assert "more task" not in reader.run("ps", *flags).stdout
    node.run("kill", later["name"])
    until(lambda: waiting() == wanted[:1], 5)


def test_a_search_sees_through_colour(box, page):  # noqa: F811
    box.write("say", r"printf 'fine\n\033[31merror\033[0m: disk full\n'")
    site = Site(box, crontab=entry("loud", "@reboot", "sh say"))
    box.wait_for("loud", "succeeded")
    visit(page, site, "/runs?q=error:+disk+full")
    expect(page.locator(".hit mark")).to_have_text("error: disk full")
    assert listed(site, q="31m") == []
    assert box.run("logs", "--grep", "^error: disk").stdout.endswith("\n  | error: disk full\n")
    assert box.run("logs", "--grep", "31m").stdout == ""


def test_times_on_the_night_that_the_clocks_go_back_are_told_apart(box, page):  # noqa: F811
    change = 1_792_890_000  # 2026-10-25 01:00 UTC
    record(box, [("fine", "failed", time.time() - change + ago, 1) for ago in (1799.5, -1800.5)])
    site = Site(box, "--tz", "Europe/Berlin", crontab=KEPT)
    visit(page, site, "/runs?state=failed")
    wanted = ["2026-10-25 02:30:00 UTC+1", "2026-10-25 02:30:00 UTC+2"]
    expect(page.locator("td.time")).to_have_text(wanted)
    page.goto(f"{site.url}/events")
    expect(page.locator("td.time").first).to_contain_text("UTC+")


def test_the_filters_take_one_day_and_the_start_of_several_names(box, page):  # noqa: F811
    record(box, [("db-dump", "failed", 86400, 0)])
    names = ("db-dump", "db-load", "web")
    site = Site(box, crontab="".join(entry(name, "@reboot", "true") for name in names))
    for name in names:
        box.run("pause", name)
        box.wait_for(name, "succeeded")
    assert sorted(listed(site, job="db", state="succeeded")) == ["db-dump", "db-load"]
    visit(page, site, "/events?kind=pause&job=db")
    expect(page.locator("tbody a")).to_have_text(["db-load", "db-dump"])
    page.goto(f"{site.url}/runs")
    day = box.runs("db-dump")[0]["scheduled_at"][:10]
    for text in ("Yesterday", day):
        page.get_by_label("Since").fill(text)
        page.get_by_label("Until").fill(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("tbody .state")).to_have_text(["failed"])
