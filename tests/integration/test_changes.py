import json
import sqlite3
import time
from contextlib import closing

import pytest

from pycron.core.actions import Alert, Report
from pycron.diagnostics.changes import Changes
from pycron.diagnostics.modified_files import modified_files
from pycron.environment import Prepared
from pycron.journal.batch import Batch
from pycron.journal.reader import Journal
from pycron.journal.store import Store
from pycron.journal.writer import Writer
from pycron.model.history import Entry, describe_outcome
from pycron.model.job import Job
from pycron.model.options import DEFAULTS, AlertEvent
from pycron.model.process import Exit, Process
from pycron.model.run import FAILED, SUCCEEDED, Run
from pycron.model.settings import Settings
from pycron.model.slot import Slot
from pycron.model.state import Records
from pycron.process.oom import OomWatch
from pycron.runtime.poller import Poller
from pycron.schedule.triggers import Manual
from pycron.schedule.zones import get_zone
from tests.harness import entry, until

YEARLY = "0 0 1 7 *"


def changes(box):
    found = box.json("why", "job")["changes"]
    return found if "not compared" not in str(found) else []


def trigger(box, state):
    box.run("trigger", "job", expect=None)
    until(lambda: [run["state"] for run in box.runs("job")][-1:] == [state])


def test_why_lists_what_changed_after_the_success_is_pruned(make_box):
    box = make_box()
    box.write("job.sh", "true\n")
    box.env["INHERITED"] = "first-value"
    box.start(entry("job", YEARLY, "sh job.sh"), "--keep", 1)
    trigger(box, "succeeded")
    box.stop()
    box.write("job.sh", "exit 3\n")
    box.env["INHERITED"] = "second-value"
    box.start("ADDED=1\n" + entry("job", YEARLY, "sh job.sh -v", "timeout=1h"), "--keep", 1)
    trigger(box, "failed")
    until(lambda: not box.runs("job", "succeeded"))  # pruning follows the write
    assert until(lambda: changes(box)) == [
        "the command changed from `sh job.sh` to `sh job.sh -v`",
        "the option timeout changed from its default to `1h`",
        "variables with a new value: INHERITED",
        "variables newly set: ADDED",
        "the program job.sh was modified",
        "the scheduler was restarted",
    ]
    assert not any(b"-value" in file.read_bytes() for file in box.state.glob("journal*"))
    box.write("crontab", "")
    box.run("reload")
    until(lambda: "was removed (at 2" in box.json("why", "job")["reason"])


def test_nothing_changed_and_a_locked_journal_loses_no_alert(make_box):
    box = make_box()
    box.start(
        entry("job", "* * * * * *", "cat ok"), "--notify-command", "cat >> alerts; echo >> alerts"
    )

    def events():
        return [json.loads(line)["event"] for line in box.lines("alerts") if line.endswith("}")]

    ok = box.write("ok", "")
    box.wait_for("job", "succeeded")
    ok.unlink()
    assert until(lambda: changes(box))[0].startswith("nothing that pycron can see changed")
    box.write("ok", "")
    until(lambda: events()[-2:] == ["failure", "recovery"])
    until(lambda: not box.json("why", "job")["changes"])
    with closing(sqlite3.connect(box.state / "journal.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        ok.unlink()
        until(lambda: events()[-1] == "failure")


@pytest.mark.parametrize(("keep", "kept"), [(None, 1500), (10, 10)])
def test_a_day_of_runs_is_kept_unless_keep_is_given(tmp_path, keep, kept):
    store, batch = Store(str(tmp_path / "journal.db"), Settings(keep=keep)), Batch()
    ends = [time.time() - 90000] * 300 + [time.time() - 80000] * 1500
    runs = [Run(n, n, "job", at, state=SUCCEEDED, ended_at=at) for n, at in enumerate(ends, 1)]
    batch.add(Records(runs=runs))
    store.write(batch)
    store.tidy(batch)
    store.close()
    with Journal.open(str(tmp_path)) as journal:
        assert len(list(journal.history("job"))) == kept


def test_statuses_are_put_in_words():
    runs = [Run(1, 1, "job", 0, state=FAILED, exit=Exit(code)) for code in (126, 127, 139, 255)]
    assert list(map(describe_outcome, runs)) == [
        "exit 126 (command not executable)",
        "exit 127 (command not found)",
        "exit 139 (ended by signal SIGSEGV)",
        "exit 255",
    ]


@pytest.mark.parametrize(
    ("line", "file"), [("0::/a", "a/memory.events"), ("4:memory:/a", "memory/memory.oom_control")]
)
def test_only_a_fresh_kill_is_put_down_to_memory(make_box, line, file):
    box = make_box()
    box.write("proc/self/cgroup", line)
    counter = box.write(f"sys/fs/cgroup/{file}", "oom 9\noom_kill 4\n")
    watch = OomWatch(str(box.folder))
    assert not watch.has_killed(Exit(137))
    counter.write_text("oom 9\noom_kill 5\n")
    endings = Exit(1), Exit(137), Exit(signal=9)
    assert list(map(watch.has_killed, endings)) == [False, True, False]
    counter.write_text("oom 9\noom_kill 6\n")
    for _ in range(3):
        watch.sample()
    assert not watch.has_killed(Exit(137))


def test_the_alert_has_the_changes_and_is_not_overtaken(tmp_path):
    writer, poller, sent = Writer(str(tmp_path / "journal.db"), Settings(), print), Poller(), []
    writer.recover()
    part = Changes(writer, poller, str(tmp_path), sent.append)
    options = DEFAULTS._replace(env_file=(str(tmp_path / "env"),))
    job = Job("job", "@manual", Manual(), get_zone("UTC"), "sh -c true; ./gone", options)
    (tmp_path / "env").touch()
    for number, state in ((1, SUCCEEDED), (2, FAILED)):
        times = {"started_at": time.time() - 9, "ended_at": time.time()}
        run = Run(number, number, "job", 0, state=state, definition=1, **times)
        process = Process([], {b"A": b"%d" % number}, str(tmp_path))
        part.launched(run, job, Prepared(process, process.variables, frozenset))
        writer.batch.add(Records(slots=[Slot(number, "job", 0, outcome=state)], runs=[run]))
        part.ended(Report(Entry(run), job))
    part.alert(Alert(AlertEvent.FAILURE, Entry(run), job))
    part.alert(Alert(AlertEvent.RECOVERY, Entry(run), job))
    until(lambda: poller.poll(0.1) or len(sent) == 2)
    writer.close(0)
    assert [alert.event for alert in sent] == [AlertEvent.FAILURE, AlertEvent.RECOVERY]
    assert sent[0].changes == [
        "variables with a new value: A",
        f"the program {tmp_path}/gone is missing",
        f"the env-file {tmp_path}/env was modified",
    ]


def test_a_variable_that_a_deploy_changed_is_named_from_the_very_first_run(box):
    text = "URL={}\n" + entry("a", "@reboot", 'test "$URL" = old; exit $(($? * 3))')
    box.start(text.format("old"))
    box.wait_for("a", "succeeded")
    box.stop()
    box.start(text.format("new"))
    box.wait_for("a", "failed")
    assert "variables with a new value: URL" in box.json("why", "a")["changes"]


def test_programs_are_found_through_variables_but_no_secret_is_shown(tmp_path):
    for name in ("a", "b", "hunter2two", "4711"):
        (tmp_path / name).touch()
    command = "$APP/a; cd $APP && nice ./b; $INSIDE; ./$PIN"
    job = Job("job", "@manual", Manual(), get_zone("UTC"), command)
    variables = {
        b"APP": bytes(tmp_path),
        b"INSIDE": bytes(tmp_path / "hunter2two"),
        b"PIN": b"4711",
    }
    prepared = Prepared(
        Process([], variables, str(tmp_path)), variables, lambda: {"hunter2two", "4711"}
    )
    assert modified_files(job, prepared, since=0) == [
        f"the program {tmp_path}/{name} was modified" for name in ("a", "b", "***")
    ]
