"""Reloads, crashes, and journals that misbehave."""

import os
import signal
import sqlite3
import subprocess
from contextlib import closing
from datetime import datetime

import psutil
import pytest

from tests.harness import EVERY_SECOND, entry, is_gone, need_namespaces, need_root, until

TICK = entry("tick", EVERY_SECOND, "echo $PYCRON_SCHEDULED_AT >> ticks")


def ticks(box):
    return [int(datetime.fromisoformat(line).timestamp()) for line in box.lines("ticks")]


def more_ticks(box, count=2):
    goal = len(ticks(box)) + count
    until(lambda: len(ticks(box)) >= goal)


def assert_no_tick_lost_or_doubled(box):
    seen = sorted(ticks(box))
    assert seen == list(range(seen[0], seen[-1] + 1))


@pytest.mark.short_waits
def test_every_way_of_changing_a_file_loads(box):
    def swap(version):
        box.write(f"..{version}/crontab", TICK + entry(version, "@manual", "true"))
        os.symlink(f"..{version}", box.folder / "..new")
        os.replace(box.folder / "..new", box.folder / "..data")

    def loaded(name):
        until(lambda: name in [job["name"] for job in box.jobs()])

    swap("v0")
    os.symlink("..data/crontab", box.folder / "crontab")
    box.start()
    for version in ("v1", "v2", "v3"):
        swap(version)
        loaded(version)
    os.replace(box.write("new", TICK + entry("renamed", "@manual", "true")), box.folder / "crontab")
    loaded("renamed")
    os.unlink(box.folder / "crontab")
    until(lambda: "cannot read the file" in box.log)
    box.write("crontab", TICK + entry("recreated", "@manual", "true"))
    loaded("recreated")
    assert_no_tick_lost_or_doubled(box)


def test_a_reload_keeps_guards_and_history_and_a_broken_one_changes_nothing(box):
    text = TICK + "# pycron: overlap=skip\n* * * * * * sleep 99\n"
    box.start(text)
    box.wait_for("sleep", "running")
    box.write("crontab", "@daily true\n" + text)
    box.scheduler.send_signal(signal.SIGHUP)
    until(lambda: "reloaded 3 jobs" in box.log)
    box.write("crontab", "61 * * * * x\n")
    assert "minute 61" in box.run("reload", expect=1).stderr
    more_ticks(box)
    assert [run["state"] for run in box.runs("sleep")] == ["running", "skipped"]
    assert "minute 61" in box.run("ls").stdout
    assert_no_tick_lost_or_doubled(box)


def test_a_broken_file_at_start_and_a_second_scheduler_are_refused(box):
    box.write("bad", "0 25 * * * x\n")
    assert "bad:1: error: hour 25" in box.run("run", "bad", expect=1).stderr
    first = box.start(TICK)
    refusal = box.run("run", "crontab", expect=1).stderr
    assert f"pid {first.pid}" in refusal
    assert "--state-dir" in refusal
    assert box.state.stat().st_mode & 0o777 == 0o700


def test_a_crontab_on_standard_input_survives_a_reload(box):
    with open(box.write("piped", TICK)) as source:
        box.start(file="-", stdin=source)
    assert box.json("reload")["jobs"] == 1
    more_ticks(box)


def test_a_survivor_of_kill_9_still_counts_and_is_retried_only_when_gone(box):
    options = "overlap=skip retries=1 retry-delay=0 lock=db"
    box.start(
        entry("a", "@manual", "echo $$ >> pids; exec sleep 99", options)
        + entry("b", "@manual", "echo $$ > other; exec sleep 99", "timeout=4")
    )
    box.run("trigger", "a")
    box.run("trigger", "b")
    survivor, other = (int(until(lambda name=name: box.read(name))) for name in ("pids", "other"))
    box.adopt(survivor)
    box.stop(signal.SIGKILL)
    assert [run["state"] for run in box.runs()] == ["interrupted"] * 2
    box.start()
    assert "still running" in box.run("trigger", "a", expect=1).stderr
    box.wait_for("b", "timed_out")
    assert is_gone(other)
    assert len(box.lines("pids")) == 1
    os.kill(survivor, signal.SIGKILL)
    until(lambda: len(box.lines("pids")) == 2)
    box.wait_for_journal()
    assert box.runs("a")[0]["state"] == "interrupted"


def test_a_restart_with_the_same_pid_is_not_fooled(box):
    need_namespaces()
    container = ["unshare", "-pf", "--mount-proc"]
    outer = box.start(TICK + entry("a", "@reboot", "sleep 99"), prefix=container)
    box.wait_for("a", "running")
    psutil.Process(outer.pid).children()[0].kill()
    outer.wait()
    box.start(prefix=container)
    more_ticks(box)
    first, second = box.runs("a")
    assert (first["state"], first["reason"], second["state"]) == (
        "interrupted",
        "the scheduler died",
        "running",
    )
    assert len(set(ticks(box))) == len(ticks(box))


def test_retries_pauses_and_queued_runs_survive_kill_9(box):
    box.start(
        TICK
        + entry("a", "@manual", 'test "$PYCRON_ATTEMPT" = 2', "retries=1 retry-delay=3")
        + entry("late", EVERY_SECOND, "true", "catch-up=all")
    )
    box.run("pause", "tick")
    box.run("trigger", "a")
    until(lambda: box.job("a")["state"] == "retrying")
    box.stop(signal.SIGKILL)
    until(lambda: "was down" in box.run("why", "late").stdout)
    box.start()
    assert box.wait_for("a", "succeeded")[0]["attempt"] == 2
    assert box.job("tick")["state"] == "paused"
    slots = [datetime.fromisoformat(run["scheduled_at"]).timestamp() for run in box.runs("late")]
    assert slots == [slots[0] + index for index in range(len(slots))]


def test_a_locked_journal_stops_no_job_and_loses_no_record(box):
    box.start(TICK)
    with closing(sqlite3.connect(box.state / "journal.db", timeout=10)) as other:
        other.execute("BEGIN EXCLUSIVE")
        more_ticks(box, 4)
        assert box.run("health").stdout.startswith("healthy")
    until(lambda: "recording again" in box.log)
    box.stop()
    assert box.log.count("locked") == 1
    assert len(box.runs("tick", "succeeded")) == len(ticks(box))


def test_a_damaged_journal_is_set_aside(box):
    box.write("state/journal.db", "not a database" * 1000)
    assert "not a database" in box.run("ls", expect=1).stderr
    box.start(TICK)
    box.wait_for("tick", "succeeded")
    [aside] = box.state.glob("journal.db.damaged-*")
    assert aside.read_text() == "not a database" * 1000


def test_waiting_tasks_are_rescued_from_a_damaged_journal(box):
    box.run("submit", "--", "touch", "done")
    with closing(sqlite3.connect(path := box.state / "journal.db")) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'job_states'")
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), b"\xff" * 4096, (page - 1) * 4096)
    box.start(TICK)
    until((box.folder / "done").exists)
    assert "was damaged" in box.log


def test_a_stop_waits_for_a_locked_journal_or_says_what_is_lost(make_box):
    for box, is_released in ((make_box(), True), (make_box(), False)):
        box.start(entry("a", "@reboot", "until test -e go; do sleep 0.05; done"))
        box.wait_for("a", "running")
        with closing(sqlite3.connect(box.state / "journal.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            box.write("go", "")
            box.scheduler.terminate()
            if is_released:
                until(lambda box=box: "pycron stopped" in box.log or "locked" in box.log)
                other.execute("ROLLBACK")
            assert box.scheduler.wait(10) == 0
        assert ("records are lost" in box.log) != is_released
        assert bool(box.runs("a", "succeeded")) == is_released


def test_a_deleted_journal_is_begun_again(box):
    box.start(TICK)
    for path in box.state.glob("journal.db*"):
        path.unlink()
    until(lambda: "was removed" in box.log)
    box.wait_for("tick", "succeeded")
    assert box.job("tick")["next"]


def test_a_newer_journal_is_left_untouched(box):
    box.state.mkdir()
    with closing(sqlite3.connect(box.state / "journal.db")) as future:
        future.execute("PRAGMA user_version = 99")
    before = (box.state / "journal.db").read_bytes()
    box.start(TICK)
    more_ticks(box)
    assert "newer pycron" in box.run("ls", expect=1).stderr
    assert "newer pycron" in box.log
    assert (box.state / "journal.db").read_bytes() == before


def test_a_disk_that_fills_and_frees(box):
    need_namespaces()
    box.state.mkdir()
    mount = f'mount -t tmpfs -o size=2m none {box.state} && exec "$@"'
    scheduler = box.start(TICK, prefix=["unshare", "-m", "sh", "-c", mount, "-"], wait=False)
    more_ticks(box, 1)
    filler = f"/proc/{scheduler.pid}/root{box.state}/filler"
    subprocess.run(["sh", "-c", f"cat /dev/zero > {filler}"], stderr=subprocess.DEVNULL)
    until(lambda: "full" in box.log)
    more_ticks(box)
    os.unlink(filler)
    until(lambda: "recording again" in box.log)
    assert box.log.count("warning") == 1
    box.python = ["nsenter", "-m", "-t", str(scheduler.pid), *box.python]
    assert len(ticks(box)) <= len(box.runs("tick"))
    assert_no_tick_lost_or_doubled(box)


def test_any_uid_with_no_environment_and_root_beside_it(box, public_pycron):
    need_namespaces()
    box.write("crontab", entry("tick", EVERY_SECOND, "id -u"))
    pycron = " ".join(public_pycron)
    stranger = f"env -i /usr/bin/setpriv --reuid 54321 --regid 54321 --clear-groups {pycron}"
    # In namespaces of its own, so that root sees no scheduler but this one.
    script = f"""
        mkdir -m 1777 tmp; export HOME=$PWD/nothing TMPDIR=$PWD/tmp
        {stranger.replace("env -i", "env -i TMPDIR=$TMPDIR")} run crontab & pid=$!
        until {stranger.replace("env -i", "env -i TMPDIR=$TMPDIR")} logs --raw | grep 54321
        do :; done
        {pycron} ls --names && {pycron} submit --wait -- id -u
        kill $pid; wait; find tmp/* ! -uid 54321; echo finished
    """
    argv = ["unshare", "-pf", "--mount-proc", "sh", "-c", script]
    with open(box.folder / "out", "w") as out:
        assert box.spawn(argv, env={"PATH": box.env["PATH"]}, stdout=out).wait(40) == 0
    assert [line for line in box.lines("out") if not line.startswith("20")][-3:] == [
        "tick",
        "54321",
        "finished",
    ]
    assert box.read("out").count("may not last") == 1


def test_with_nothing_writable_jobs_still_run(box, public_pycron):
    need_root()
    box.python = public_pycron
    box.start(entry("tick", EVERY_SECOND, "echo ran"), user=54321, wait=False)
    until(lambda: box.log.count("| ran") >= 2)
    assert box.log.count("warning") == 1


def test_a_planted_temporary_folder_is_not_used(box):
    box.env["PYCRON_STATE_DIR"] = "/dev/null/state"
    (box.folder / "elsewhere").mkdir(0o700)
    os.symlink("elsewhere", box.folder / f"pycron-{os.geteuid()}")
    box.start(TICK, wait=False)
    more_ticks(box, 1)
    assert not list((box.folder / "elsewhere").iterdir())


def test_zones_work_with_no_system_zone_files(box):
    box.env |= {"PYTHONTZPATH": "", "TZ": "Europe/Stockholm"}
    box.start(TICK)
    assert box.wait_for("tick", "succeeded")[0]["scheduled_at"][-6:] in ("+01:00", "+02:00")
    box.env["TZ"] = "Europe/Stokholm"
    assert "Europe/Stockholm" in box.run("run", "crontab", expect=1).stderr


def test_a_long_state_path_and_no_secret_in_the_journal(box):
    box.state = box.folder / ("long" * 40)
    box.env |= {"PYCRON_STATE_DIR": str(box.state), "INHERITED": "hunter1"}
    box.start("PASSWORD=hunter2$x\n" + TICK, "--debug")
    box.run("trigger", "tick", "--wait")
    box.stop()
    assert b"hunter" not in b"".join(
        path.read_bytes() for path in [*box.state.iterdir(), box.folder / "log"]
    )


def test_making_room_in_the_journal_does_not_load_it_into_memory(box):
    scheduler = box.start("", "--quiet", "--max-journal-size", "128M")
    box.write("batch", "head -c 1000000 /dev/zero; sleep 0.05\n" * 160)
    box.run("submit", "--batch", "batch")
    box.wait_until_idle(60)
    assert box.runs(None, None, "--run", 1)[0]["truncated"]
    assert psutil.Process(scheduler.pid).memory_info().rss < 70 << 20
