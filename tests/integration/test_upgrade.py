"""What the first release stored opens whole, and its nodes can be replaced one by one."""

import json
import signal
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing

import pytest
from redis import Redis

from pycron.journal.reader import Journal
from tests.harness import (
    EVERY_SECOND,
    PYCRON,
    ROOT,
    entry,
    is_gone,
    is_unbroken,
    lacking,
    need_namespaces,
    need_program,
    tick,
    until,
)

RELEASED = ROOT / "tests/data/released"
RELEASED_COMMIT = "7e9a446"
UNTIL_GO = "until [ -e $OUT/go ]; do sleep 0.1; done"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The command that runs the released code itself."""
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASED_COMMIT, "pycron"], cwd=ROOT, stdout=-1)
    if archive.returncode:
        lacking(f"commit {RELEASED_COMMIT} in the git history")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    return ["env", "PYTHONWARNINGS=", f"PYTHONPATH={folder}", *PYCRON]


def stored(name, box):
    return (RELEASED / name).read_text().replace("/tmp/shop", str(box.folder))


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


def as_released(runs):
    """Without the keys that have been added since. Only a task had its command."""
    added = {"reason_code", "warning", "overlapped"}
    return [
        {key: run[key] for key in run.keys() - added if key != "command" or run["cause"] == "task"}
        for run in runs
    ]


def timeless(jobs):
    """Also without what the released code did not give."""
    blank = dict.fromkeys(["next", "states", "concerns"])
    return [job | blank | {"last": job["last"] and as_released([job["last"]])} for job in jobs]


def ended(runs):
    return [run for run in runs if run["ended_at"]]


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
    until(lambda: version_of(shop.state / "journal.db") == 2)
    assert failing() >= expected


def test_migrated_slots_own_their_runs_and_have_one_outcome(shop):
    start(shop)
    shop.run("kill", "patient")
    with Journal.open(str(shop.state)) as journal:
        jobs = ("hello", "flaky", "split", "patient")
        slots = {job: {run.slot for run in journal.history(job)} for job in jobs}
        outcomes = [[journal.slot(slot).outcome for slot in slots[job]] for job in jobs]
    assert outcomes == [["succeeded"], ["succeeded"], ["failed"], ["killed"]]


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
    assert version_of(shop.state / "journal.db") == 2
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
    assert len(shop.wait_for("patient", "failed", 2)) == 2
    shop.run("health")


def test_a_slot_whose_last_attempt_was_pruned_is_over_with_no_outcome(shop):
    with closing(sqlite3.connect(shop.state / "journal.db")) as db, db:
        db.execute("DELETE FROM runs WHERE job = 'flaky' AND attempt = 2")
    start(shop)
    with Journal.open(str(shop.state)) as journal:
        slot = journal.slot(next(journal.history("flaky")).slot)
    assert (slot.outcome, bool(slot.ended_at)) == (None, True)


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
