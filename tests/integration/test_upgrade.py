"""A cluster of an earlier release opens whole, and its nodes can be replaced one by one."""

import json
from collections import Counter
from contextlib import closing

import pytest
from redis import Redis

from pycron.journal.reader import Journal
from tests.harness import (
    EVERY_SECOND,
    PYCRON,
    entry,
    is_unbroken,
    need_program,
    tick,
    until,
)
from tests.releases import as_released, ended, stored, timeless, unpack

UNTIL_GO = "until [ -e $OUT/go ]; do sleep 0.1; done"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The command that runs the code of 0.1.0 itself."""
    return unpack("0.1.0", tmp_path_factory.mktemp("released"))


@pytest.fixture
def left_behind(box, redis):
    """The keys of a released cluster whose nodes have all stopped."""
    with closing(Redis.from_url(redis.url)) as client:
        for key, held in json.loads(stored("redis.json", box)).items():
            if held["type"] == "stream":
                for position, fields in held["value"].items():
                    client.xadd(key, fields, position)
            else:
                put = {"string": client.set, "zset": client.zadd}.get(held["type"])
                put(key, held["value"]) if put else client.hset(key, mapping=held["value"])
    box.expected = json.loads(stored("redis-expected.json", box))
    return ("--redis", redis.url, "--cluster", "shop")


def test_a_released_cluster_is_read_whole_and_then_taken_over(box, make_box, left_behind):
    history = box.expected["logs"]
    assert as_released(box.runs(None, None, *left_behind)) == history
    assert timeless(box.json("ls", *left_behind)) == timeless(box.expected["ls"])
    text = stored("cluster-crontab.txt", box)
    box.start(text, *left_behind, "--accept-tasks", "--tags", "gpu")
    until(lambda: len(box.lines("ran.txt")) == 2)
    assert sorted(box.lines("ran.txt")) == ["queued task", "render"]
    for reader, flags in ((box, ()), (make_box(), left_behind)):
        now = {run["id"]: run for run in as_released(reader.runs(None, None, *flags))}
        assert [now[run["id"]] for run in ended(history)] == ended(history)
        states = {job["name"]: job["state"] for job in reader.json("ls", *flags)}
        assert (states["tick"], states["patient"]) == ("paused", "retrying")
    until(lambda: "1 more task waiting" in box.run("ps").stdout)  # counted with each heartbeat
    assert len(box.runs("seldom")) == 1


ROLLING = (
    tick()
    + entry("held", EVERY_SECOND, "echo >> $OUT/held")
    + entry("long", "@manual", f"echo long >> $OUT/ran; {UNTIL_GO}; echo done", "retries=1 lock=db")
    + entry("next", "@after long", "echo next $PYCRON_NODE >> $OUT/ran")
    + entry("behind", "@manual", "echo behind $PYCRON_NODE >> $OUT/ran", "lock=db")
    + entry(
        "flaky",
        "@manual",
        f"echo flaky $PYCRON_NODE >> $OUT/ran; {UNTIL_GO}; test $PYCRON_ATTEMPT = 2",
        "retries=1 retry-delay=0",
    )
)


def test_a_cluster_is_upgraded_node_by_node(cluster, released):
    old = cluster.add("old", ROLLING, "--accept-tasks", python=released)
    for name in ("long", "flaky", "behind"):
        old.run("trigger", name)
    old.run("pause", "held")
    task = ["--", "sh", "-c", "echo task $PYCRON_NODE >> $OUT/ran"]
    old.run("submit", *cluster.flags, "--lock", "db", *task)
    cluster.more(2)
    held = cluster.shared.read("held")

    new = cluster.add("new", ROLLING, "--accept-tasks")
    until(lambda: cluster.written()[-1][1] == "new", 5)
    assert {node["name"]: node["state"] for node in new.json("nodes")} == {
        "new": "up",
        "old": "old",
    }
    old.run("health")
    assert sorted(cluster.shared.lines("ran")) == ["flaky old", "long"]
    cluster.shared.write("go", "")
    until(lambda: len(cluster.written("ran")) >= 6)
    assert [(run["node"], run["stdout"]) for run in new.wait_for("long", "succeeded")] == [
        ("old", "done\n")
    ]
    assert cluster.shared.read("held") == held
    old.run("resume", "held")
    until(lambda: cluster.shared.read("held") != held)

    for python in (released, PYCRON):  # it is restarted as it was, and then upgraded
        old.stop()
        old.python = python
        old.start(None, *cluster.flags, "--node", "old")
        cluster.more(3)
    until(lambda: cluster.written()[-1][1] == "old", 30)
    assert Counter(cluster.shared.lines("ran")) == Counter(
        ["long", "flaky old", "flaky new", "next new", "behind new", "task new"]
    )
    assert is_unbroken(cluster.slots())
    assert [run["state"] for run in old.runs("behind") + old.runs("flaky")] == [
        *("succeeded", "failed", "succeeded")
    ]


def test_the_run_of_an_old_node_that_dies_is_retried_once(cluster, released):
    old = cluster.add("old", ROLLING, python=released)
    old.run("trigger", "flaky")
    new = cluster.add("new", ROLLING)
    until(lambda: new.runs("flaky", "running"))
    old.close()
    cluster.shared.write("go", "")
    new.wait_for("flaky", "succeeded", timeout=30)
    assert cluster.shared.lines("ran") == ["flaky old", "flaky new"]


def test_an_old_nodes_run_can_be_killed_and_its_task_retried_there(cluster, released):
    old = cluster.add("old", ROLLING, "--accept-tasks", python=released)
    old.run("trigger", "long")
    command = f"echo task >> $OUT/ran; {UNTIL_GO}; test $PYCRON_ATTEMPT = 2"
    task = old.json("submit", "--retries", 1, "--retry-delay", 0, "--", "sh", "-c", command)["name"]
    until(lambda: len(cluster.written("ran")) == 2)
    new = cluster.add("new", ROLLING, "--accept-tasks")
    until(lambda: len(new.json("ps")) == 2)
    new.run("kill", "long")
    new.wait_for("long", "killed")
    cluster.shared.write("go", "")
    [retry] = new.wait_for(task, "succeeded")
    with Journal.open(str(new.state)) as journal:
        assert journal.slot(journal.run(retry["id"]).slot).outcome == "succeeded"
    assert sorted(cluster.shared.lines("ran")) == ["long", "task", "task"]


def test_a_reader_that_looked_before_the_upgrade_sees_true_history_after_it(cluster, released):
    old, reader = cluster.add("old", ROLLING, python=released), cluster.shared
    old.run("trigger", "long")
    assert reader.runs("long", "running", *cluster.flags)
    reader.write("go", "")
    old.wait_for("next", "succeeded")
    reader.python = released
    reader.run("pause", "held", *cluster.flags)
    cluster.add("new", ROLLING)
    reader.python = PYCRON
    assert [run["state"] for run in reader.runs("long", None, *cluster.flags)] == ["succeeded"]


def test_the_old_health_fails_once_no_upgraded_node_is_left(cluster, released):
    old = cluster.add("old", tick(), python=released)
    new = cluster.add("new", tick())
    until(lambda: cluster.written() and cluster.written()[-1][1] == "new")
    old.run("health")
    new.stop()
    old.python = [need_program("faketime"), "-f", "+70s", *released]
    assert "(upgraded nodes) is overdue" in old.run("health", expect=1).stdout
    old.stop()
    old.python = PYCRON
    old.start(None, *cluster.flags, "--node", "old")
    assert "(upgraded nodes)" not in old.run("stats").stdout + old.run("health").stdout


def test_an_old_node_that_joins_late_claims_nothing(cluster, released):
    cluster.add("new", tick())
    cluster.add("old", tick(), python=released)
    cluster.more(3)
    assert {node for _, node in cluster.written()} == {"new"}
    assert is_unbroken(cluster.slots())
