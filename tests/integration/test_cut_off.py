"""A node that loses its way to a real Redis."""

import signal
import sqlite3
import time
from contextlib import closing

import pytest

from tests.harness import Link, entry, is_gone, until

WAIT = "echo $$ >> $OUT/$PYCRON_JOB; until [ -e $OUT/go-$PYCRON_NODE ]; do sleep 0.1; done; echo hi"


@pytest.fixture
def link(redis):
    with closing(Link(redis.port)) as relay:
        yield relay


def held(node):
    [path] = node.state.glob("*.db")
    with closing(sqlite3.connect(path)) as db:
        return len(db.execute("SELECT 1 FROM facts WHERE name GLOB 'ending:*'").fetchall())


def begin(cluster, node, *jobs):
    for name in jobs:
        node.run("trigger", name)
    return [int(until(lambda name=name: cluster.shared.read(name))) for name in jobs]


def restart(node, link):
    node.start(None, "--redis", link.url, "--cluster", "shop", "--node", "a")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_success_during_an_outage_outlasts_a_restart(cluster, link, how):
    a = cluster.add("a", entry("pay", "@manual", WAIT, "retries=1 retry-delay=0"), url=link.url)
    begin(cluster, a, "pay")
    link.cut()
    cluster.shared.write("go-a", "")
    until(lambda: held(a))
    began = time.monotonic()
    a.stop(how)
    assert time.monotonic() - began < 5
    restart(a, link)
    link.is_cut = False
    a.wait_for("pay", "succeeded")
    until(lambda: not held(a))
    for runs in (a.runs("pay"), cluster.shared.runs("pay", None, *cluster.flags)):
        assert [(run["state"], run["stdout"]) for run in runs] == [("succeeded", "hi\n")]
    assert len(cluster.shared.lines("pay")) == 1


@pytest.mark.slow
def test_what_becomes_of_the_runs_of_a_node_that_is_taken_for_dead(cluster, link, hook):
    """It sits through a real lease, where the other tests of a node's death use a short one."""
    alert = f"notify=json://{hook.address} notify-on=scheduler"
    text = entry("twice", "@manual", WAIT, f"retries=1 retry-delay=0 {alert}")
    text += entry("late", "@manual", WAIT, "retries=1 retry-delay=1h")
    stubborn = f"trap '' TERM; {WAIT}"
    text += entry("alone", "@manual", stubborn, "retries=1 retry-delay=0 on-cut-off=stop")
    a = cluster.add("a", text, url=link.url)
    twice, _, alone = begin(cluster, a, "twice", "late", "alone")
    b = cluster.add("b", text)
    link.cut()
    until(lambda: is_gone(alone), 10)
    assert len(cluster.shared.lines("alone")) == 1
    until(lambda: cluster.shared.lines("twice")[1:] and cluster.shared.lines("alone")[1:])
    assert not is_gone(twice)
    cluster.shared.write("go-a", "")
    until(lambda: held(a) == 3)
    a.stop(signal.SIGKILL)
    link.is_cut = False
    restart(a, link)

    b.wait_for("late", "succeeded")
    assert [run["state"] for run in b.runs("late")] == ["succeeded", "skipped"]
    first, retry = b.runs("twice")
    assert (first["state"], first["stdout"]) == ("succeeded", "hi\n")
    assert first["overlapped"] == retry["id"]
    stopped = b.runs("alone")[0]
    assert (stopped["reason_code"], stopped["overlapped"]) == ("cut_off", None)
    assert b.run("events").stdout.count("was cut off") == 1
    assert ["its retry" in each["message"] for each in until(lambda: hook.alerts)] == [True]
