"""A journal or a state directory that fails, followed by a stop or a crash."""

import os
import shutil
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from datetime import datetime

import pytest

from pycron.journal.bookmark import Bookmark
from tests.harness import EVERY_SECOND, entry, is_gone, need_namespaces, need_root, until

TICK = entry("tick", EVERY_SECOND, "echo $PYCRON_SCHEDULED_AT >> ticks", "catch-up=all")
UNTIL_GO = "until test -e go; do sleep 0.05; done"
STOPS = pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=["term", "kill"])


def more_ticks(box, count=2):
    goal = len(box.lines("ticks")) + count
    until(lambda: len(box.lines("ticks")) >= goal)


def assert_no_tick_doubled(box):
    assert len(set(box.lines("ticks"))) == len(box.lines("ticks"))


def submit(box, *names, flags=()):
    box.write("batch", "".join(f"echo {name} >> tasks\n" for name in names))
    box.run("submit", "--batch", "batch", *flags)


@contextmanager
def locked(box):
    with closing(sqlite3.connect(box.state / "journal.db", timeout=10)) as other:
        other.execute("BEGIN EXCLUSIVE")
        yield


@contextmanager
def full(box):
    subprocess.run(["sh", "-c", f"cat /dev/zero > {box.state}/filler"], stderr=subprocess.DEVNULL)
    yield
    (box.state / "filler").unlink()


@pytest.fixture
def small_disk(box):
    """Mounted where nothing else can see it, and reached through the process that holds it."""
    need_namespaces()
    box.state.mkdir()
    mount = f"mount -t tmpfs -o size=2m none {box.state} && touch mounted && exec sleep 999"
    holder = box.spawn(["unshare", "-m", "sh", "-c", mount])
    until((box.folder / "mounted").exists)
    box.python = ["nsenter", "-m", "-t", str(holder.pid), f"--wd={box.folder}", *box.python]
    box.state = type(box.state)(f"/proc/{holder.pid}/root{box.state}")


@STOPS
@pytest.mark.parametrize("fault", [locked, full])
def test_nothing_that_ran_unrecorded_is_run_again(box, request, fault, stop):
    if fault is full:
        request.getfixturevalue("small_disk")
    box.start(TICK + entry("once", "@manual", f"{UNTIL_GO}; echo >> once", "retries=1"))
    box.run("trigger", "once")
    box.run("submit", "--lock", "db", "--", "sh", "-c", UNTIL_GO)
    submit(box, "a", "b", "c", flags=["--lock", "db"])
    until(lambda: len(box.runs(None, "queued")) == 3)
    with fault(box):
        until(lambda: "tasks wait" in box.log)
        box.write("go", "")
        until(lambda: box.read("once"))
        more_ticks(box)
        assert not box.lines("tasks")
        box.stop(stop)
    box.start()
    until(lambda: len(box.lines("tasks")) >= 3)
    more_ticks(box)
    assert_no_tick_doubled(box)
    assert (box.lines("tasks"), box.lines("once")) == (["a", "b", "c"], [""])
    [doubtful] = box.runs("tick", "missed")
    [once] = box.runs("once")
    assert "tick may have run" in box.run("why", "tick", "--at", doubtful["until"]).stdout
    assert (once["state"], once["reason"]) == ("interrupted", doubtful["reason"])


def test_a_restart_on_a_disk_that_is_still_full_keeps_pauses_and_repeats_nothing(box, small_disk):
    box.start(TICK + entry("held", EVERY_SECOND, "echo >> held", "initial-delay=2"))
    box.run("pause", "held")
    held = box.lines("held")
    with full(box):
        until(lambda: "tasks wait" in box.log)
        for _ in range(2):
            more_ticks(box)
            box.stop(signal.SIGKILL)
            box.start()
        more_ticks(box, 4)
    until(lambda: "recording again" in box.log)
    assert_no_tick_doubled(box)
    assert (box.job("held")["state"], box.lines("held")) == ("paused", held)


def test_a_task_starts_once_the_journal_has_its_start(box):
    box.start("", "--max-tasks", 1)
    box.run("submit", "--", "sh", "-c", UNTIL_GO)
    submit(box, "a")
    until(lambda: box.runs(None, "queued"))
    with locked(box):
        box.write("go", "")
        until(lambda: "tasks wait" in box.log)
        assert not box.lines("tasks")
    until(lambda: box.lines("tasks") == ["a"])


def test_a_pause_that_is_not_recorded_says_so(box):
    box.start(TICK)
    with locked(box):
        assert "a restart before it does will undo it" in box.run("pause", "tick").stderr
    until(lambda: not box.run("pause", "tick").stderr)


def test_a_journal_that_has_lost_its_log_repeats_nothing(box):
    box.start(TICK)
    box.stop()
    submit(box, "a", "b")
    box.start()
    until(lambda: len(box.lines("tasks")) == 2)
    more_ticks(box)
    box.stop(signal.SIGKILL)
    (box.state / "journal.db-wal").unlink()
    box.start()
    more_ticks(box)
    assert_no_tick_doubled(box)
    assert sorted(box.lines("tasks")) == ["a", "b"]
    assert sum(run["cause"] == "task" for run in box.runs(None, "missed")) == 2


REMOVALS = {
    "folder": lambda state: shutil.rmtree(state),
    "moved": lambda state: state.rename(state.with_name("elsewhere")),
    **{
        name: lambda state, name=name: (state / name).unlink()
        for name in ("journal.db", "journal.db-wal", "scheduler.lock", "control.sock", "bookmark")
    },
}


@pytest.mark.parametrize("what", REMOVALS)
def test_what_is_removed_is_taken_back_whole_and_a_second_scheduler_is_refused(box, what):
    first = box.start(entry("a", "@reboot", "echo words") + entry("b", "@daily", "true"))
    box.run("pause", "b")
    box.run("submit", "--in", "1h", "--", "true")
    box.wait_for("a", "succeeded")
    first.send_signal(signal.SIGSTOP)
    REMOVALS[what](box.state)
    assert f"(pid {first.pid})" in box.run("run", "crontab", expect=1).stderr
    if what != "journal.db-wal":
        submit(box, "meanwhile")
    first.send_signal(signal.SIGCONT)
    until(lambda: all((box.state / name).exists() for name in list(REMOVALS)[2:]))
    until(lambda: box.run("health", expect=None).returncode == 0)
    box.wait_for("a", "succeeded")
    box.stop(signal.SIGKILL)
    assert box.run("logs", "a", "--raw").stdout == "words\n"
    assert box.job("b")["state"] == "paused"
    box.start()
    until(lambda: "in 1h" in (ps := box.run("ps").stdout) or "in 59m" in ps)
    until(lambda: what == "journal.db-wal" or box.lines("tasks") == ["meanwhile"])


def test_a_scheduler_whose_lock_has_gone_to_another_stops(box):
    need_namespaces()
    first = box.start(TICK)
    first.send_signal(signal.SIGSTOP)
    shutil.rmtree(box.state)
    second = box.start(prefix=["unshare", "-n"])  # as from another container
    first.send_signal(signal.SIGCONT)
    first.wait(15)
    assert f"(pid {second.pid}) is using {box.state}, so this one stops" in box.log
    box.run("health")


@pytest.mark.parametrize("rubbish", [b"", b"\xff" * 200_000], ids=["emptied", "overwritten"])
def test_a_journal_that_is_ruined_in_use_is_replaced(box, rubbish):
    box.start(TICK + entry("a", "@daily", "true"))
    box.run("pause", "a")
    for name in ("journal.db", "journal.db-wal"):
        subprocess.run(["cp", "/dev/stdin", box.state / name], input=rubbish, check=True)
    until(lambda: "damaged" in box.log)
    until(lambda: "paused" in box.run("ls", expect=None).stdout)


def test_a_damaged_journal_gives_up_what_can_still_be_read(box):
    box.start(entry("a", "@daily", "true"), "--max-tasks", 1)
    box.run("pause", "a")
    box.run("submit", "--", "sh", "-c", UNTIL_GO)
    submit(box, "queued")
    until(lambda: box.runs(None, "queued"))
    box.scheduler.terminate()
    until(lambda: "stopping" in box.log)
    box.write("go", "")
    box.scheduler.wait(15)
    with closing(sqlite3.connect(path := box.state / "journal.db")) as db:
        [(page,)] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'notes'")
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), b"\xff" * 4096, (page - 1) * 4096)
    box.start()
    until(lambda: box.lines("tasks") == ["queued"] and "damaged" in box.log)
    until(lambda: "paused" in box.run("ls", expect=None).stdout)


def test_a_run_that_was_cut_short_ends_when_it_was_last_seen(box):
    box.start(entry("a", "@manual", "echo $$ > pid; exec sleep 99"))
    box.run("trigger", "a")
    began = time.time()
    until(lambda: time.time() > began + 2.2)
    box.stop(signal.SIGKILL)
    os.kill(int(box.read("pid")), signal.SIGKILL)
    died = time.time()
    until(lambda: time.time() > died + 1.5)
    box.start()
    ended = until(lambda: box.runs("a")[0]["ended_at"])
    assert began < datetime.fromisoformat(ended).timestamp() <= died


def test_a_reader_who_cannot_write_sees_the_latest_runs_or_is_refused(box, public_pycron):
    need_root()
    box.start(entry("a", "@reboot", "true"))
    box.wait_for("a", "succeeded")
    box.stop(signal.SIGKILL)
    for path in (box.state, *box.state.iterdir()):
        path.chmod(0o755)
    box.python = public_pycron
    assert "succeeded" in box.run("ls", "--json", user=54321).stdout
    (box.state / "journal.db-shm").unlink()
    assert "cannot read" in box.run("ls", user=54321, expect=1).stderr


def test_a_state_directory_may_begin_with_two_slashes(box):
    box.env["PYCRON_STATE_DIR"] = f"/{box.state}"
    box.start(TICK)
    box.wait_for("tick", "succeeded")


def test_a_hundred_megabytes_in_one_second_are_all_stored(box):
    jobs = (entry(f"j{n}", "@reboot", "head -c 1000000 /dev/zero") for n in range(100))
    box.start("".join(jobs), "--quiet")
    box.wait_until_idle(60)
    box.stop()
    with closing(sqlite3.connect(box.state / "journal.db")) as db:
        assert db.execute("SELECT sum(length(data)) FROM output").fetchone() == (100_000_000,)


def test_a_run_that_was_queued_in_quiet_and_ran_unrecorded_is_not_run_again(box):
    command = "echo $PYCRON_ATTEMPT >> ran; test $PYCRON_ATTEMPT = 2"
    box.start(entry("a", "@manual", command, "retries=1 retry-delay=2s"))
    box.run("trigger", "a")
    box.wait_for("a", "queued")
    with locked(box):
        until(lambda: "succeeded" in box.log)
        box.stop(signal.SIGKILL)
    box.start()
    box.wait_until_idle()
    assert box.lines("ran") == ["1", "2"]


def test_what_is_open_but_unrecorded_keeps_its_lock_its_timeout_and_its_retry(box):
    box.start(
        entry("long", "@manual", "echo $$ > pid; exec sleep 99", "lock=db timeout=5s")
        + entry(
            "next", "@manual", "! kill -0 $(cat pid) || grep -q Z /proc/$(cat pid)/stat", "lock=db"
        )
        + entry("flaky", "@manual", "test $PYCRON_ATTEMPT = 2", "retries=1 retry-delay=3s")
    )
    with locked(box):
        box.run("trigger", "flaky")
        until(lambda: "retry after" in box.log)
        box.run("trigger", "long")
        box.adopt(int(until(lambda: box.read("pid"))))
        box.stop(signal.SIGKILL)
    box.start()
    box.run("trigger", "next", "--wait")
    assert box.runs("long")[0]["state"] == "timed_out"
    assert box.wait_for("flaky", "succeeded")[0]["attempt"] == 2


def test_a_plain_crash_after_a_mass_of_endings_writes_nothing_off(box):
    options = "lock=db retries=1"
    box.start(
        entry("holder", "@reboot", UNTIL_GO, "lock=db")
        + entry("many", "@manual", "true", f"{options} shards=200")
        + entry("waiter", "@manual", "touch done", options)
    )
    for order in (("trigger", "many"), ("trigger", "waiter"), ("kill", "many")):
        box.run(*order)
    box.stop(signal.SIGKILL)
    box.write("go", "")
    box.start()
    until((box.folder / "done").exists)


def test_a_restored_journal_repeats_no_task_even_after_an_idle_restart(box):
    submit(box, "a")
    shutil.copy(box.state / "journal.db", box.folder / "backup")
    for _ in range(2):
        box.start("")
        until(lambda: box.runs(None, "succeeded"))
        box.stop()
    shutil.copy(box.folder / "backup", box.state / "journal.db")
    box.start()
    until(lambda: box.runs(None, "missed"))
    assert box.lines("tasks") == ["a"]


def test_a_task_that_waits_for_the_journal_obeys_a_pause(box):
    box.start("", "--max-tasks", 1)
    box.run("submit", "--", "sh", "-c", UNTIL_GO)
    submit(box, "a")
    until(lambda: box.runs(None, "queued"))
    with locked(box):
        box.write("go", "")
        until(lambda: "tasks wait" in box.log)
        box.run("pause", "--all")
    until(lambda: "Everything is paused" in box.run("ls").stdout)
    assert ([run["state"] for run in box.runs()], box.lines("tasks")) == (
        ["succeeded", "queued"],
        [],
    )


def test_a_folder_of_crontabs_is_not_made_again_for_the_state_inside_it(box):
    box.write("app/crontab", TICK)
    box.state = box.folder / "app/.state"
    box.env["PYCRON_STATE_DIR"] = str(box.state)
    box.start(file="app")
    (box.folder / "app").rename(box.folder / "old")
    more_ticks(box, 3)
    assert not (box.folder / "app").exists()
    box.write("app/crontab", TICK)
    until(box.is_up)


def test_commands_say_when_the_journal_is_behind_or_was_lost(box):
    box.start(TICK)
    box.wait_for("tick", "succeeded")
    with locked(box):
        until(lambda: "out of date" in box.run("ls").stdout)
        for command in (["ps"], ["logs"], ["stats"], ["why", "tick"]):
            assert "out of date" in box.run(*command).stderr
        until(lambda: box.run("why", "tick").stdout.startswith("tick may have run"))
    until(lambda: not box.run("ps").stderr)
    box.stop()
    (box.state / "journal.db").unlink()
    box.start()
    until(lambda: "had gone missing" in "".join(box.json("health")["warnings"]))
    answer = box.run("why", "tick", "--at", box.lines("ticks")[0]).stdout
    assert "may have run" in answer
    assert "was lost" in answer


def test_a_survivor_of_two_crashes_and_an_edit_is_still_ended_whole(box):
    command = "(setsid sh -c 'echo $$ > pid; exec sleep 99' &); exec sleep 99"
    box.start(entry("a", "@reboot", command, "timeout=5s"))
    box.adopt(daemon := int(until(lambda: box.read("pid"))))
    for _ in range(2):
        box.stop(signal.SIGKILL)
        box.start("")
        until(lambda: "is still running" in box.runs("a")[0]["reason"])
    until(lambda: is_gone(daemon))


def test_a_crash_between_term_and_kill_spares_nothing(box):
    stubborn = "sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 99' & echo $$ > top; exec sleep 99"
    box.start(entry("a", "@reboot", stubborn, "timeout=1s kill-after=3s"))
    box.adopt(child := int(until(lambda: box.read("pid"))))
    until(lambda: is_gone(int(box.read("top"))))
    ended = time.time()
    until(lambda: Bookmark.read(str(box.state)).seen_at > ended)
    box.stop(signal.SIGKILL)
    box.start("")
    until(lambda: is_gone(child))
