"""What the Nodes and Events pages say about a cluster's other nodes, in Chromium."""

import re
import signal

import pytest
from playwright.sync_api import expect

from tests.harness import entry, until
from tests.integration.test_web import Site, page, visit

__all__ = ["page"]
pytestmark = pytest.mark.short_waits

IDLE = entry("idle", "@manual", "true")


@pytest.fixture
def redis(make_redis):
    """A Redis that keeps nothing across a restart."""
    return make_redis()


def states(box, *flags):
    done = box.run("nodes", "--all", *flags, expect=None)
    return sorted(tuple(line.split()[:2]) for line in done.stdout.splitlines()[1:])


@pytest.mark.parametrize("when", ["at once", "once it counts as dead", "with the other node"])
def test_a_dead_node_is_remembered_when_redis_restarts_empty(box, page, cluster, redis, when):
    flags = *cluster.flags, "--node", "a"
    site = Site(box, *flags, crontab=IDLE)
    cluster.add("left", IDLE).stop()
    doomed = cluster.add("b", IDLE)
    until(lambda: states(box) == [("a", "up"), ("b", "up")])
    doomed.stop(signal.SIGKILL)
    wanted = [("a", "up"), ("b", "dead")]
    if when != "at once":
        until(lambda: states(box) == wanted)
    if when == "with the other node":
        box.stop()
    redis.stop()
    redis.start()
    if when == "with the other node":
        site = Site(box, *flags, crontab=IDLE)
    until(lambda: states(cluster.shared, *cluster.flags) == wanted)
    visit(page, site, "/nodes")
    expect(page.locator("tbody .state")).to_have_text(["up", "dead"])


def test_events_tell_of_another_nodes_reload_and_death(box, page, cluster):
    site = Site(box, *cluster.flags, "--node", "a", crontab=IDLE)
    cluster.add("c", IDLE)
    other = cluster.add("b", IDLE)
    other.write("crontab", IDLE + entry("new", "@manual", "true"))
    other.run("reload")
    visit(page, site, "/events?kind=reloaded")
    rows = page.locator("tbody tr")
    expect(rows.last).to_contain_text("node b: reloaded 2 jobs: 1 added")
    other.stop(signal.SIGKILL)
    page.goto(f"{site.url}/events?kind=node")
    expect(rows.first).to_contain_text("node b stopped answering")
    until(lambda: "b stopped answering" in cluster.shared.run("events", *cluster.flags).stdout)
    page.reload()
    expect(rows).to_have_text([re.compile(each) for each in ("b stopped", "b: start", "c: start")])
