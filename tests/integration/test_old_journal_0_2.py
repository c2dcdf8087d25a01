"""The journal and the bookmark that 0.2.0 left after `kill -9` open whole, and its work goes on."""

import json
import shutil
import sqlite3
import sys
import time
from contextlib import closing
from datetime import datetime

import pytest

from pycron.journal.bookmark import Bookmark
from tests.harness import PYCRON, ROOT, entry, need_program, until
from tests.releases import with_todays_description, without_additions

RELEASE = ROOT / "tests/data/released/0.2.0"
QUESTIONS = list(json.loads((RELEASE / "expected.json").read_text())["printed"])


def reworded(printed):
    """Put today's words where the release's were wrong or vague."""
    printed = with_todays_description(printed)
    if printed.get("details") == ["clean has already ended for that slot"]:
        printed["details"] = ["clean is done for that slot"]
    if printed.get("state") == "queued" and "age" in printed and not printed["reason"]:  # of `ps`
        is_due = printed["age"] >= 0
        code, words = ("no_scheduler", "a scheduler") if is_due else ("not_due", "its time")
        reason = f"waiting for {words}"
        printed |= {"reason": reason, "waited": reason, "reason_code": code}
    return printed


@pytest.fixture
def depot(box):
    """The released state directory, beside the files that it ran."""

    def stored(name):
        return (RELEASE / name).read_text().replace("/tmp/depot", str(box.folder))

    box.state.mkdir()
    with closing(sqlite3.connect(box.state / "journal.db")) as db:
        db.executescript(stored("journal.sql"))
        db.execute("PRAGMA journal_mode = WAL")
    shutil.copy(RELEASE / "bookmark", box.state)
    for name in ("crontab.txt", "jobs.toml", "holidays.txt"):
        box.write(name, stored(name))
    box.expected = json.loads(stored("expected.json"), object_hook=reworded)
    box.env["ALERTS"] = "json://127.0.0.1:9/other"  # of a job that never runs
    return box


def with_clock(setting):
    return [need_program("faketime"), "-m", "--exclude-monotonic", "-f", setting, *PYCRON]


def with_stopped_clock(utc):
    """A clock that faketime has stopped would cut timed waits short, on some builds of Python."""
    at = datetime.fromisoformat(f"{utc}Z").timestamp()
    stop_the_clock = f"import time; time.time = lambda: {at}"
    run_pycron = "import runpy; runpy.run_module('pycron', run_name='__main__')"
    return [sys.executable, "-P", "-c", f"{stop_the_clock}; {run_pycron}"]


def answer(box, question):
    command, *words = question.split()
    printed = box.run(command, "--json", *words, expect=None).stdout
    if command in ("logs", "events"):
        return without_additions([json.loads(line) for line in printed.splitlines()])
    return without_additions(json.loads(printed))


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_reading_command_gives_what_it_gave(depot, question):
    depot.python = with_stopped_clock(depot.expected["printed_at"])
    before = (depot.state / "journal.db").read_bytes()
    assert answer(depot, question) == depot.expected["printed"][question]
    assert (depot.state / "journal.db").read_bytes() == before


def test_a_password_that_it_did_not_mask_in_a_command_is_masked_by_the_upgrade(depot):
    with closing(sqlite3.connect(depot.state / "journal.db")) as db, db:
        db.execute("UPDATE definitions SET command = 'mysqldump -phunter22' WHERE job = 'broken'")
    depot.start(entry("other", "@manual", "true"))
    assert {run["command"] for run in depot.runs("broken")} == {"mysqldump -p***"}


def test_the_slot_that_only_its_bookmark_has_is_known_to_have_started(depot):
    backlog = Bookmark.read(str(depot.state)).backlog
    assert [slot.has_started for slot in backlog.slots if slot.job == "unwritten"] == [True]


@pytest.fixture
def restarted(depot):
    """Today's scheduler, a minute after the crash, with nothing left to hold its runs up."""
    crashed_at = datetime.fromisoformat(depot.expected["printed_at"] + "Z").timestamp()
    depot.python = with_clock(f"{round(crashed_at + 60 - time.time()):+}s")
    depot.write("go", "")
    depot.write("deliver", "")
    depot.start(None, "jobs.toml", "--node", "depot-1", file="crontab.txt")
    yield depot
    depot.python = PYCRON
    depot.run("stop")  # faketime cleans up only after a child that ends
    depot.scheduler.wait(15)


def test_the_work_that_it_left_is_carried_on(restarted):
    box = restarted
    until(lambda: len(box.lines("ran.txt")) >= 6)
    assert sorted(box.lines("ran.txt")) == [
        "index 42",
        "locked task",
        "publish 42",  # the join has the value from the branch that ended before the crash
        "queued task",
        "unwritten 2",  # only the bookmark knew of its first attempt
        "waiter",
    ]

    until(lambda: len(box.lines("loaded.txt")) >= 2)
    rest_of_backfill = ["2026-12-04T02:00:00+00:00", "2026-12-05T02:00:00+00:00"]
    assert box.lines("prices.txt") == box.lines("loaded.txt") == rest_of_backfill
    assert [run["scheduled_at"][:10] for run in box.runs("load", "interrupted")] == ["2026-12-03"]

    until(lambda: box.read("alerts.jsonl"))
    assert json.loads(box.lines("alerts.jsonl")[0])["job"] == "broken"
    # A retry and a task are left, once the backfill, which has no attempt, is over.
    until(lambda: [each.get("attempt") for each in box.json("ps")] == [2, 1])


def test_its_history_pauses_and_concerns_outlast_a_start(restarted):
    box, printed = restarted, restarted.expected["printed"]
    ended = [run for run in printed["logs -n 1000"] if run["ended_at"] and run["job"] != "tick"]
    runs = {run["id"]: run for run in without_additions(box.runs())}
    assert [runs[run["id"]] for run in ended] == ended
    events = answer(box, "events -n 1000")
    assert all(event in events for event in printed["events -n 1000"])
    assert not [event for event in events if event["kind"] == "changed"]

    status = answer(box, "status")
    assert status["paused"] == printed["status"]["paused"]
    assert all(concern in status["concerns"] for concern in printed["status"]["concerns"])
    assert box.read("ticks.txt") == ""
    assert runs[41]["job"] == "unwritten"  # the last id, which the journal lacked
    assert box.json("trigger", "hello")["runs"][0] > max(runs)
