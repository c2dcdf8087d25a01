"""`ls`, `why` and `logs --grep` tell all that is so, and say what they cannot know."""

import signal
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.harness import EVERY_SECOND, entry, until
from tests.integration.test_web import Site

OTHER = entry("other", "@manual", "true")


def reload(box, text):
    box.write("crontab", text)
    box.run("reload")


def why(box, job, at):
    answer = box.json("why", job, "--at", at)
    return [answer["reason"], *answer["details"]]


def trigger_until_pruned(box, job):
    for _ in range(4):
        box.run("trigger", job, "--wait")
    until(lambda: len(box.runs(job)) == 2)


def test_ls_gives_every_state_that_holds_and_names_removed_jobs_that_still_run(box):
    kept = entry("paused", "@reboot", "sleep 99")
    kept += entry("retry", "@reboot", "false", "retries=1 retry-delay=1h")
    others = entry("off", "@reboot", "sleep 99") + entry("gone", "@reboot", "sleep 99")
    site = Site(box, crontab=kept + others)
    box.wait_for("retry", "failed")
    box.run("pause", "paused")
    box.run("pause", "retry")
    reload(box, kept + entry("off", "@reboot", "sleep 99", "enabled=false"))
    states = [["paused", "running"], ["paused", "retrying"], ["running", "disabled"]]
    until(lambda: [job["states"] for job in box.json("ls")] == states)
    assert [job["state"] for job in site.json("/api/jobs")] == ["paused", "paused", "running"]
    table, page = box.run("ls").stdout, site.call("/")[1]
    assert all(", ".join(both) in table for both in states)
    assert '>paused</span> <span class="badge running">' in page
    assert all("Removed, but still running: gone" in shown for shown in (table, page))


def test_a_failure_with_exit_0_has_a_reason(box):
    box.start(entry("a", "@reboot", "true", "success-codes=1"))
    box.wait_for("a", "failed")
    assert box.json("why", "a")["reason"].endswith("exit 0, which is not in success-codes")


@pytest.mark.parametrize(("pid", "verdict"), [("pid", "a ran for"), ("NULL", "a may have run at")])
def test_why_is_sure_of_a_start_only_if_its_process_was_seen(box, pid, verdict):
    box.start(entry("a", "@reboot", "sleep 60"))
    box.adopt(until(lambda: [run["pid"] for run in box.queue() if run["pid"]])[0])
    box.stop(signal.SIGKILL)
    with closing(sqlite3.connect(box.state / "journal.db")) as db, db:
        db.execute(f"UPDATE runs SET pid = {pid}")
    assert box.run("why", "a").stdout.startswith(verdict)
    assert box.json("why", "a")["certain"] == (pid == "pid")
    with closing(sqlite3.connect(box.state / "journal.db")) as db, db:
        evicted = "UPDATE runs SET state = 'interrupted', ended_at = started_at, reason = ?"
        db.execute(evicted, ['{"why": "node_silent", "details": {"node": "b"}}'])
    assert box.run("why", "a").stdout.startswith(verdict)


def test_grep_finds_the_end_of_a_windows_line(box):
    box.start(entry("a", "@reboot", r"printf 'done\r\n'"))
    box.wait_for("a", "succeeded")
    assert box.runs("a", None, "--grep", "^done$")


def test_why_says_that_a_job_was_removed(box):
    box.start(OTHER + entry("a", "@reboot", "true"))
    [run] = box.wait_for("a", "succeeded")
    reload(box, OTHER)
    until(lambda: int(time.time()) > datetime.fromisoformat(run["scheduled_at"]).timestamp())
    answer = until(lambda: "was removed" in (answer := box.json("why", "a"))["reason"] and answer)
    assert "succeeded" in answer["details"][0]
    assert box.json("why", "a", "--at", run["scheduled_at"])["ran"]


def test_why_says_that_a_job_is_newer_than_the_time_even_within_its_minute(box):
    before = datetime.now(UTC)
    box.start(entry("a", f"{before.minute} * * * *", "true"))
    until(box.jobs)
    for at in (f"{before:%Y-%m-%dT%H:%M}", f"2020-01-01T00:{(before.minute + 1) % 60:02}"):
        assert "is newer than that" in why(box, "a", at)[0]


def test_why_does_not_judge_the_past_by_a_schedule_that_came_later(box):
    box.start(entry("a", "@reboot", "true"))
    [run] = box.wait_for("a", "succeeded")
    idle = int(datetime.fromisoformat(run["ended_at"]).timestamp()) + 1
    until(lambda: time.time() > idle + 1)
    reload(box, entry("a", EVERY_SECOND, "true"))
    box.wait_for("a", "succeeded", 2)
    reason, detail = why(box, "a", datetime.fromtimestamp(idle, UTC).isoformat())
    assert "has been changed since" in reason
    assert "@reboot" in detail


def test_why_does_not_deny_a_run_that_was_pruned(box):
    box.start(OTHER + entry("a", "@after other", "true"), "--keep", 1)
    box.run("trigger", "other", "--wait")
    at = datetime.fromisoformat(box.wait_for("a", "succeeded")[0]["scheduled_at"])
    until(lambda: time.time() > at.timestamp() + 2)
    box.run("trigger", "other", "--wait")
    until(lambda: "has been pruned" in why(box, "a", at.isoformat())[0], 5)


def test_grep_says_which_output_was_cut_and_does_not_match_the_marker(box):
    noisy = entry("a", "@reboot", "seq 3000; echo needle; seq 3000", "max-output=1K")
    box.start(noisy + entry("b", "@reboot", "echo hay"))
    [run], _ = box.wait_for("a", "succeeded"), box.wait_for("b", "succeeded")
    for words in (["needle"], ["not kept"], ["needle", "--json"], ["needle", "--run", run["id"]]):
        done = box.run("logs", "--grep", *words)
        assert done.stdout == ""
        assert f"could not search all the output of 1 run (#{run['id']})" in done.stderr
    assert box.run("logs", "b", "--grep", "needle").stderr == "No runs match.\n"


def test_grep_counts_the_pruned_runs_that_it_would_have_searched(box):
    box.start(entry("a", "@manual", "echo run $PYCRON_RUN_ID"), "--keep", 2)
    trigger_until_pruned(box, "a")
    for job in ([], ["a"]):
        assert "could not search 2 older runs" in box.run("logs", *job, "--grep", "run 1").stderr
    for flags in (["-n", 1], ["--since", "2199-01-01"], ["--failed"]):
        assert "could not" not in box.run("logs", "--grep", "run", *flags).stderr
