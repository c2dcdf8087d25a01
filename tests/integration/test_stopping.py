"""A scheduler that is stopping says so, and so does one that is not the installed version."""

import signal
import time
from datetime import UTC, datetime

from playwright.sync_api import expect

from pycron import __version__
from pycron.client.queries.versions import Versions
from pycron.journal.bookmark import Bookmark
from tests.harness import EVERY_SECOND, entry, is_unbroken, tick, until
from tests.integration.test_web import Site, page

__all__ = ["page"]

WAIT = "touch began; until test -e done; do sleep 0.05; done"
JOBS = entry("backup", "@reboot", WAIT) + entry("tick", EVERY_SECOND, "true")


def words(box, *command, **keywords):
    return " ".join(box.run(*command, **keywords).stdout.split())


def begin_to_stop(box):
    until(lambda: (box.folder / "began").exists())
    box.scheduler.send_signal(signal.SIGTERM)
    until(lambda: "stopping on" in box.log)
    box.wait_for_journal()


def test_commands_say_so_and_the_slots_are_owed(box):
    scheduler = box.start(JOBS, "--grace", "5m")
    assert box.json("status")["stopping"] is None
    begin_to_stop(box)
    run = box.runs("backup")[0]["id"]
    waits = f"waits for backup (run {run})"
    stopping = box.json("status", expect=1)["stopping"]
    since, grace_ends = (datetime.fromisoformat(stopping[key]) for key in ("since", "grace_ends"))
    assert (grace_ends - since).seconds == 300 and not stopping["others_take_over"]
    assert words(box, "status", expect=1).startswith("Stopping: 2 jobs")
    assert waits in words(box, "health", expect=1) and waits in words(box, "ls")
    assert words(box, "health", "--liveness") == "healthy"
    assert box.job("tick")["next"] is None
    until(lambda: "is stopping" in box.json("why", "tick")["reason"])
    assert waits in box.run("stop", "--max-wait", "1s", expect=1).stderr
    box.write("done", "")
    assert scheduler.wait(15) == 0
    assert box.json("status", expect=1)["stopping"] is None
    passed = datetime.fromtimestamp(int(since.timestamp()) + 2, since.tzinfo).isoformat()
    assert "was stopping" in box.json("why", "tick", "--at", passed)["reason"]
    until(lambda: "was down" in box.json("why", "tick")["reason"])
    seen_down = int(time.time())
    until(lambda: time.time() > seen_down + 1)  # a slot of the very second of a start still runs

    box.start()
    reasons = {run["reason_code"] for run in box.wait_for("tick", "missed", 2)}
    assert reasons >= {"was_stopping", "down"}
    assert box.json("status", expect=None)["stopping"] is None


def test_a_slot_is_owed_even_if_the_stop_ends_in_a_kill(box):
    box.start(entry("backup", "@reboot", WAIT), "--grace", "5m")
    due = datetime.fromtimestamp(int(time.time()) + 3, UTC)
    schedule = f"{due.second} {due.minute} * * * *"
    box.write("crontab", entry("backup", "@reboot", WAIT) + entry("report", schedule, "true"))
    box.run("reload")
    begin_to_stop(box)
    until(lambda: Bookmark.read(str(box.state)).seen_at > due.timestamp() + 1)
    box.stop(signal.SIGKILL)
    box.write("done", "")
    box.start()
    assert box.wait_for("report", "missed")[0]["reason"] == "the scheduler was stopping"
    assert box.json("why", "report")["standing"] == "owed"


def test_a_second_signal_ends_the_grace(box):
    box.start(entry("backup", "@reboot", f"trap '' TERM; {WAIT}", "kill-after=5m"), "--grace", "5m")
    begin_to_stop(box)
    box.scheduler.send_signal(signal.SIGTERM)
    until(lambda: "grace is over, and it is ending backup" in words(box, "health", expect=1))


def test_the_other_nodes_take_the_slots_until_all_are_stopping(cluster):
    text = entry("backup", "@reboot", WAIT) + tick()
    a, b = (cluster.add(name, text, "--grace", "5m") for name in "ab")
    until(lambda: len(a.nodes()) == 2)
    begin_to_stop(a)
    health = words(a, "health", expect=1)
    assert "node a is stopping" in health and "The other nodes take its slots" in health
    assert "backup" in health and " and backup" not in health  # not the other node's run
    assert a.job("tick")["next"]
    b.run("health")
    cluster.shared.run("health", *cluster.flags)
    cluster.more(2)
    assert is_unbroken(cluster.slots())

    begin_to_stop(b)
    until(lambda: "Nothing new starts" in words(a, "health", expect=1))
    outside = words(cluster.shared, "health", *cluster.flags, expect=1)
    assert "every node of cluster shop is stopping" in outside
    assert [job["next"] for job in cluster.shared.json("ls", *cluster.flags)] == [None, None]


def test_the_dashboard_says_so(box, page):
    site = Site(box, "--grace", "5m", crontab=JOBS)
    page.goto(site.link)
    expect(page.locator("#pulse")).to_have_text("Running")
    begin_to_stop(box)
    expect(page.locator("#pulse")).to_have_text("Stopping")
    expect(page.locator("h1")).to_have_text("The scheduler is stopping")
    expect(page.locator(".notice", has_text="waits for backup")).to_have_count(1)
    assert site.json("/api/status")["stopping"]["cause"] == "SIGTERM"


def test_only_another_version_gets_a_notice():
    assert Versions(__version__, running=__version__).notice is None
    assert Versions(__version__, running=None).notice is None
    assert "`pycron restart`" in Versions("0.21.0", running="0.20.0").notice
    assert "stop the scheduler and start it" in Versions("0.3.0", running="0.2.0").notice
