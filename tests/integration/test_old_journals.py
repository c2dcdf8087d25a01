"""A journal that an earlier release wrote opens whole."""

import json
import signal
import sqlite3
import subprocess
from contextlib import closing

import pytest

from pycron.journal.reader import Journal
from pycron.journal.store import Store
from pycron.model.settings import Settings
from tests.harness import (
    EVERY_SECOND,
    PYCRON,
    entry,
    is_gone,
    need_namespaces,
    until,
)
from tests.releases import as_released, ended, stored, timeless, unpack


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The command that runs the code of 0.1.0 itself."""
    return unpack("0.1.0", tmp_path_factory.mktemp("released"))


@pytest.fixture
def shop(box):
    """The released journal, beside the files that it ran."""
    box.state.mkdir()
    with closing(sqlite3.connect(box.state / "journal.db")) as db:
        db.execute("PRAGMA journal_mode = WAL")
        db.executescript(stored("journal.sql", box))
    for name in ("crontab.txt", "jobs.toml"):
        box.write(name, stored(name, box))
    box.expected = json.loads(stored("expected.json", box))
    return box


def version_of(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        return db.execute("PRAGMA user_version").fetchone()[0]


def start(shop, **keywords):
    return shop.start(None, "jobs.toml", "--node", "shop-1", file="crontab.txt", **keywords)


def lengthen(shop, count):
    """Many more runs of `hello`, so that a migration takes a while."""
    with closing(sqlite3.connect(shop.state / "journal.db")) as db, db:
        columns = [row[1] for row in db.execute("PRAGMA table_info(runs)")][1:]
        numbers = f"WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
        copies = f"SELECT NULL, {', '.join(columns)} FROM n, runs WHERE id = 3"
        db.execute(f"INSERT INTO runs {numbers} {copies}")


def test_reading_commands_give_what_they_gave_and_change_nothing(shop):
    before = (shop.state / "journal.db").read_bytes()
    assert as_released(shop.runs()) == shop.expected["logs"]
    assert timeless(shop.json("ls")) == timeless(shop.expected["ls"])
    assert shop.json("stats") == shop.expected["stats"]
    assert "waiting to retry" in " ".join(shop.json("why", "patient")["details"])
    assert (shop.state / "journal.db").read_bytes() == before


def test_a_scheduler_goes_on_where_the_release_left_off(shop):
    shop.write("deliver", "")
    start(shop)
    until(lambda: len(shop.lines("ran.txt")) == 3 and shop.read("alerts.jsonl"))
    assert sorted(shop.lines("ran.txt")) == ["locked task", "queued task", "waiter"]
    [stored, *reminders] = map(json.loads, shop.lines("alerts.jsonl"))
    assert (stored["job"], stored["concern"]) == ("alarming", None)
    assert all(reminder["concern"] for reminder in reminders)
    now = {run["id"]: run for run in as_released(shop.runs())}
    assert [now[run["id"]] for run in ended(shop.expected["logs"])] == ended(shop.expected["logs"])
    states = {job["name"]: job["state"] for job in shop.json("ls")}
    assert [states[name] for name in ("tick", "nightly", "patient")] == [
        *("paused", "paused", "retrying")
    ]
    assert len(shop.runs("seldom")) == 1
    until(lambda: [run["attempt"] for run in shop.json("ps")] == [2, 1])
    assert shop.json("trigger", "hello")["runs"][0] > max(now)


def test_a_job_that_was_failing_under_the_release_has_a_concern_before_and_after(shop):
    def failing():
        with Journal.open(str(shop.state)) as journal:
            return {each.job for each in journal.concerns() if each.kind == "failing"}

    with closing(sqlite3.connect(shop.state / "journal.db")) as db:
        rows = db.execute("SELECT job FROM standings WHERE streak AND signature")
        expected = {job for (job,) in rows}
    assert failing() == expected != set()
    start(shop)
    until(lambda: version_of(shop.state / "journal.db") == 3)
    assert failing() >= expected


def test_migrated_slots_own_their_runs_and_have_one_outcome(shop):
    start(shop)
    shop.run("kill", "patient")
    with Journal.open(str(shop.state)) as journal:
        jobs = ("hello", "flaky", "split", "patient")
        slots = {job: {run.slot for run in journal.history(job)} for job in jobs}
        outcomes = [[journal.slot(slot).outcome for slot in slots[job]] for job in jobs]
    assert outcomes == [["succeeded"], ["succeeded"], ["failed"], ["killed"]]


@pytest.mark.parametrize("is_migrated", [False, True])
def test_old_slots_have_their_standings_and_only_failing_jobs_owe(shop, is_migrated):
    if is_migrated:
        Store(str(shop.state / "journal.db"), Settings()).db.close()
    with Journal.open(str(shop.state)) as journal:
        slots = {run.job: journal.slot(run.slot) for run in reversed([*journal.history()])}
        ticks = {(run.state, journal.slot(run.slot).standing) for run in journal.history("tick")}
        states = {each.job: each for each in journal.job_states()}
    expected = {"hello": "done", "broken": "owed", "stuck": "excused", "waiter": "open"}
    assert {job: slots[job].standing for job in expected} == expected
    assert (slots["stuck"].has_started, slots["waiter"].has_started) == (True, False)
    assert ticks - {("succeeded", "done")} == {("skipped", "excused"), ("missed", "owed")}
    failing = {job for job, each in states.items() if job and each.streak}
    assert {job for job, each in states.items() if each.ledger_or_empty.owed} == failing
    assert states["broken"].ledger_or_empty.owed[0].first == slots["broken"].scheduled_at
    assert states["hello"].done_through == slots["hello"].scheduled_at


def test_the_old_journal_is_kept_and_the_release_can_go_back_to_it(shop, released):
    start(shop)
    shop.stop()
    assert "kept as" in shop.log
    assert (shop.state / "journal.db.v1").stat().st_mode & 0o777 == 0o600
    shop.python = released
    assert "newer pycron" in shop.run("ls", expect=1).stderr
    subprocess.run(
        "rm journal.db journal.db-*; mv journal.db.v1 journal.db", shell=True, cwd=shop.state
    )
    assert shop.runs() == shop.expected["logs"]


def test_a_journal_that_the_release_holds_is_used_but_never_migrated(box, released):
    box.python = released
    box.start(entry("a", EVERY_SECOND, "echo tick"))
    box.python = PYCRON
    assert box.run("submit", "--wait", "--", "echo", "task").stdout == "task\n"
    assert box.run("trigger", "a", "--wait").stdout == "tick\n"
    assert "another scheduler" in box.run("run", "crontab", expect=1).stderr
    box.run("health")
    assert version_of(box.state / "journal.db") == 1


def test_a_run_that_outlived_the_release_is_ended_whole(box, released):
    command = "(setsid sh -c 'echo $$ > pid; exec sleep 60' &); sleep 60"
    box.python = released
    box.start(entry("a", "@manual", command))
    box.run("trigger", "a")
    pid = int(until(lambda: box.read("pid")))
    box.stop(signal.SIGKILL)
    box.python = PYCRON
    box.start(None, "--grace", "0s")
    assert box.stop() == 0
    assert is_gone(pid)


def test_kill_9_in_the_middle_leaves_the_old_journal_whole(shop):
    lengthen(shop, 100_000)
    wal = shop.state / "journal.db-wal"
    start(shop, wait=False)
    until(lambda: wal.exists() and wal.stat().st_size > 1 << 20, every=0.005)
    shop.stop(signal.SIGKILL)
    assert version_of(shop.state / "journal.db") == 1
    assert as_released(shop.runs("split")) == [
        run for run in shop.expected["logs"] if run["job"] == "split"
    ]
    start(shop)
    assert version_of(shop.state / "journal.db") == 3
    assert not list(shop.state.glob("*.part*"))


def test_on_a_full_disk_jobs_run_and_the_migration_waits_for_room(shop):
    need_namespaces()
    shop.write("crontab.txt", shop.read("crontab.txt") + entry("new", EVERY_SECOND, "echo >> new"))
    fill = "mv state old; mkdir state; mount -t tmpfs -o size=2m none state; cp old/* state"
    fill += '; cat /dev/zero > state/filler; exec "$@"'
    scheduler = start(shop, prefix=["unshare", "-m", "sh", "-c", fill, "-"], wait=False)
    until(lambda: len(shop.lines("new")) >= 2)
    assert "tick" not in [line.split()[2] for line in shop.log.splitlines() if "started" in line]
    inside = ["nsenter", "-m", "-t", str(scheduler.pid)]
    subprocess.run([*inside, "rm", shop.state / "filler"], check=True)
    until(lambda: "recording again" in shop.log)
    shop.python = [*inside, *PYCRON]
    assert as_released(shop.runs("split")) == [
        run for run in shop.expected["logs"] if run["job"] == "split"
    ]
    assert len(shop.runs("new")) >= 2


def test_a_retry_runs_while_a_locked_journal_delays_the_migration(shop):
    with closing(sqlite3.connect(shop.state / "journal.db", isolation_level=None)) as other:
        other.execute("UPDATE runs SET not_before = 1 WHERE job = 'patient' AND state = 'queued'")
        other.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        other.execute("BEGIN IMMEDIATE")
        start(shop)
        until(lambda: "attempt 2" in shop.log)
    shop.wait_for_journal()
    assert len(shop.wait_for("patient", "failed", 2)) == 2
    shop.run("health")


def test_a_slot_whose_last_attempt_was_pruned_is_over_with_no_outcome(shop):
    with closing(sqlite3.connect(shop.state / "journal.db")) as db, db:
        db.execute("DELETE FROM runs WHERE job = 'flaky' AND attempt = 2")
    start(shop)
    with Journal.open(str(shop.state)) as journal:
        slot = journal.slot(next(journal.history("flaky")).slot)
    assert (slot.outcome, bool(slot.ended_at)) == (None, True)
