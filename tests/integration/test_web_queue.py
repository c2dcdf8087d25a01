"""The Queue page in Chromium: its order, its search and its reasons."""

import re

import pytest
from playwright.sync_api import expect

from tests.harness import entry, until
from tests.integration.test_web import Site, Viewer, page, visit

__all__ = ["page"]

IDLE = entry("idle", "@manual", "true")


@pytest.fixture(params=["alone", "node", "outside"])
def queue(request, box):
    """A dashboard, and the flags that submit tasks to the queue that it shows."""
    if request.param == "alone":
        return Site(box, crontab=IDLE), ()
    cluster = request.getfixturevalue("cluster")
    if request.param == "node":
        return Site(box, *cluster.flags, crontab=IDLE), cluster.flags
    cluster.add("a", IDLE)
    return Viewer(box, *cluster.flags), cluster.flags


def test_the_soonest_task_leads_and_any_task_or_batch_can_be_cancelled(box, page, queue):
    site, flags = queue
    lines = "".join(f"echo Line-{number}.\n" for number in range(1, 121))
    box.run("submit", *flags, "--in", "1d", "--priority", "5", "--batch", "-", input=lines)
    box.run("submit", *flags, "--in", "10m", "--", "echo", "soon")
    page.on("dialog", lambda dialog: dialog.accept())
    visit(page, site, "/queue")
    rows = page.locator(".queue tbody tr")
    expect(rows.first).to_contain_text("echo soon")
    expect(page.locator(".reach")).to_contain_text("21 more are waiting")

    page.keyboard.press("/")
    page.keyboard.type("ECHO line-117.")
    expect(rows).to_have_text([re.compile("Line-117")])
    rows.get_by_role("button").click()
    expect(page.get_by_text("Nothing in the queue matches")).to_be_visible()
    page.get_by_role("searchbox").fill("")
    page.get_by_role("button", name="Cancel batch").click()
    page.mouse.move(0, 0)
    expect(rows).to_have_text([re.compile("echo soon")])


def test_a_task_says_that_no_node_accepts_it(box, page, cluster):
    site = Site(box, *cluster.flags, crontab=IDLE)
    name = cluster.shared.json("submit", *cluster.flags, "--", "true")["name"]
    visit(page, site, "/queue")
    wanted = "waiting for a node with --accept-tasks"
    expect(page.locator(".queue tbody tr")).to_contain_text(wanted)
    for reader, flags in ((box, ()), (cluster.shared, cluster.flags)):
        assert wanted in reader.json("why", name, *flags)["reason"]
        assert [each["reason"] for each in reader.json("ps", *flags)] == [wanted]


def test_the_search_does_not_find_a_commands_secret(box):
    site = Site(box, crontab=IDLE)
    box.run("submit", "--in", "1h", "--", "echo", "postgres://me:hunter22@db/shop")
    until(lambda: "postgres://" in site.call("/queue?q=postgres")[1])
    assert "Nothing in the queue matches" in site.call("/queue?q=hunter2")[1]
