"""`pause --all`, as the commands and the dashboard show it."""

import time
from datetime import datetime

from tests.harness import EVERY_SECOND, entry, until
from tests.integration.test_web import Site

JOBS = entry("j", "@daily", "true") + entry("k", "@daily", "echo k")


def test_the_switch_is_shown_outlives_a_restart_and_leaves_own_pauses(box):
    box.start(JOBS)
    box.run("pause", "j")
    box.run("pause", "--all")
    box.stop()
    site = Site(box, crontab=JOBS + entry("new", EVERY_SECOND, "touch ran"))
    assert "everything was paused" in box.wait_for("new", "skipped")[0]["reason"]
    jobs = [(job["name"], job["state"], job["next"]) for job in site.json("/api/jobs")]
    assert jobs == [(name, "paused", None) for name in ("j", "k", "new")]
    for shown in (box.run("ls").stdout, box.run("ps").stderr, site.call("/")[1]):
        assert "Everything is paused" in shown
    assert len(box.json("stats")) == 3
    assert "everything is paused" in box.json("why", "k", "--at", "2099-01-01T00:00")["reason"]
    assert not (box.folder / "ran").exists()
    assert box.run("resume", "--all").stdout.startswith("Resumed 2 jobs; j stays paused\n")
    box.wait_for("new", "succeeded")
    assert box.job("j")["state"] == "paused"


def test_tasks_wait_and_say_so_but_a_person_who_asks_is_served(box):
    box.start(JOBS)
    box.run("pause", "--all")
    until(lambda: box.job("k")["state"] == "paused")
    batch = box.write("batch", "echo >> held\n" * 200)
    assert "everything is paused" in box.run("submit", "--batch", batch).stderr
    assert box.run("submit", "--wait", "--", "echo", "now").stdout == "now\n"
    assert box.run("trigger", "k", "--wait").stdout == "k\n"
    first = box.json("ps")[0]
    assert "everything is paused" in first["reason"]
    assert "everything is paused" in box.json("why", first["job"])["reason"]
    box.run("resume", "k")
    until(lambda: [job["state"] for job in box.jobs()] == ["paused", "idle"])
    assert box.lines("held") == []
    box.run("resume", "--all")
    until(lambda: len(box.lines("held")) == 200)


def test_the_switch_holds_for_every_node_and_the_clusters_queue(cluster):
    outside, flags = cluster.shared, cluster.flags
    jobs = entry("tick", EVERY_SECOND, "true")
    cluster.add("a", jobs)
    outside.run("pause", "--all", *flags)
    batch = outside.write("batch", "echo >> held\n" * 140)
    outside.run("submit", "--batch", batch, *flags)
    late = cluster.add("b", jobs, "--accept-tasks")
    assert outside.run("submit", "--wait", *flags, "--", "echo", "now").stdout == "now\n"
    assert late.job("tick")["state"] == "paused"
    assert outside.lines("held") == []
    outside.run("resume", "--all", *flags)
    until(lambda: len(outside.lines("held")) == 140)


def test_a_cluster_that_was_down_until_after_the_switch_skips_what_it_covered(cluster):
    jobs = entry("tick", EVERY_SECOND, "true", "catch-up=all")
    first = cluster.add("a", jobs)
    first.run("pause", "--all", "--for", "4s")
    end = until(lambda: first.job("tick")["paused_until"])
    first.stop()
    until(lambda: time.time() > datetime.fromisoformat(end).timestamp() + 2)
    second = cluster.add("b", jobs)
    until(lambda: any(run["scheduled_at"] > end for run in second.runs("tick", "succeeded")))
    assert second.runs("tick", "skipped")[-1]["until"] == end


def test_a_run_that_the_switch_holds_is_not_overdue(box, redis):
    box.start(
        entry("tick", EVERY_SECOND, "true", "tags=gpu"), "--redis", redis.url, "--cluster", "shop"
    )
    until(lambda: "is overdue" in box.run("health", "--overdue", "1s", expect=None).stdout)
    box.run("pause", "--all")
    until(lambda: not box.run("health", "--overdue", "1s", expect=None).returncode, 5)
