"""`status`, `ack`, `show` and `events`, against a real scheduler."""

import json
import shlex
import signal

from pycron.journal import schema
from pycron.journal.batch import Batch
from pycron.journal.reader import Journal
from pycron.model.history import NOTES_KEPT, Note, Topic
from tests.harness import EVERY_SECOND, entry, until


def events(box, *words):
    return [json.loads(line) for line in box.run("events", "--json", *words).stdout.splitlines()]


def test_a_failure_is_shown_until_acknowledged_and_remembered_after(box):
    box.start("# pycron-defaults: nice=1\n" + entry("a;b", "@yearly", "cat $HOME/f", "timeout=1h"))
    box.run("status")
    box.run("trigger", "a;b", "--wait", expect=1)
    until(lambda: box.job("a;b")["concerns"])
    command = box.run("status", expect=1).stdout.split("$ ")[1].splitlines()[0]
    assert shlex.split(command) == ["pycron", "why", "a;b"] and "'a;b'" in command
    assert "a;b is failing" in box.json("health")["warnings"][0]
    box.run("ack", "a;b")
    until(lambda: box.json("status", expect=None)["concerns"][0]["quiet"])
    box.write("f", "")
    box.run("trigger", "a;b", "--wait")
    assert [(each["kind"], each["count"]) for each in box.json("status")["recent"]] == [
        ("failed", 1)
    ]
    shown = box.json("show", "a;b")
    assert shown["sources"] == {"timeout": "job", "nice": "file"}
    assert shown["runs"][0]["command"] == "cat $HOME/f"
    assert ", by " in next(each["message"] for each in events(box, "a;b") if each["kind"] == "ack")
    assert box.json("stats", "--since", "yesterday")[0]["runs"] == 2
    assert box.json("stats", "--until", "yesterday")[0]["runs"] == 0
    assert not box.runs(None, None, "--until", "yesterday")


def test_events_tell_of_a_crash_and_of_what_changed_meanwhile(box):
    same = entry("same", "@yearly", "true")
    box.start(same + entry("a", "@yearly", "true") + entry("b", "@yearly", "true"))
    box.wait_for_journal()
    box.stop(signal.SIGKILL)
    assert not box.json("status", expect=1)["running"]
    box.start(same + entry("a", "@yearly", "false"))
    box.write("crontab", same + entry("a", "@yearly", "false") + entry("c", "@yearly", "true"))
    box.run("reload")
    box.wait_for_journal()
    told = [(each["kind"], each["job"]) for each in events(box)]
    assert ("crashed", None) in told
    assert [each for each in told if each[1]] == [
        ("removed", "b"),
        ("changed", "a"),
        ("added", "c"),
    ]


def test_notes_are_stored_once_and_a_flood_pushes_out_only_its_own_kind():
    db, batch = schema.open_empty(), Batch()
    batch.notes = [Note(0, "info", "started", Topic.STARTED)]
    batch.write(db)
    batch.notes += [Note(at, "info", "go", Topic.TRIGGER) for at in range(1, 1500)]
    batch.write(db)
    topics = [note.topic for note in Journal(db, is_live=True).notes(limit=5000)]
    assert (topics.count(Topic.STARTED), topics.count(Topic.TRIGGER)) == (1, NOTES_KEPT)


def test_a_cluster_is_watched_and_acknowledged_from_outside(box, make_box, redis):
    where = ("--redis", redis.url, "--cluster", "shop")
    box.start(entry("a", "@yearly", "exit 3", "timeout=1h"), *where)
    outside = make_box()
    until(lambda: not outside.run("trigger", "a", *where, expect=None).returncode)
    until(lambda: outside.json("status", *where, expect=None)["concerns"])
    outside.run("ack", "a", *where)
    assert outside.json("status", *where)["running"]
    kinds = [each["kind"] for each in events(outside, *where)]
    assert kinds == ["node", "trigger", "concern", "ack"]
    assert outside.json("show", "a", *where)["sources"] == {"timeout": "job"}


def test_waiting_for_another_job_is_not_ill_health(box):
    box.start(entry("a", "@reboot", "sleep 30", "lock=x") + entry("b", EVERY_SECOND, ":", "lock=x"))
    until(lambda: any(run["state"] == "queued" and run["age"] > 1 for run in box.json("ps")))
    box.run("health", "--overdue", "1s")
    box.run("kill", "a")


def test_a_failure_that_is_open_hides_none_from_before_the_last_success(box):
    box.start(entry("a", "@yearly", "test ! -e $HOME/broken || exit 3"))
    for is_broken, earlier in ((True, []), (False, [1]), (True, [2])):
        box.write("broken", "") if is_broken else (box.folder / "broken").unlink()
        box.run("trigger", "a", "--wait", expect=None)
        found = box.json("status", expect=int(is_broken))
        assert [each["count"] for each in found["recent"]] == earlier


def test_why_quotes_the_failure_that_status_names_though_a_later_run_is_under_way(box):
    command = "test -e $HOME/ran && exec sleep 60; : > $HOME/ran; echo no disk >&2; echo ok; exit 3"
    box.start(entry("a", EVERY_SECOND, command, "overlap=skip"))
    box.wait_for("a", "skipped")
    details = box.json("why", "a")["details"]
    assert details[-2].startswith("it is still failing: run 1 started")
    assert details[-1] == "the last line of run 1: no disk"
    assert "logs --run 17" in box.run("logs", "17", expect=1).stderr


def test_a_failure_that_a_retry_made_good_is_remembered(box):
    retries = "retries=1 retry-delay=10ms"
    mended = entry("mended", "@yearly", "test $PYCRON_ATTEMPT = 2 || exit 3", retries)
    box.start(mended + entry("broken", "@yearly", "exit 3", retries))
    box.run("trigger", "mended", "--wait")
    box.run("trigger", "broken", "--wait", expect=3)
    [setback] = box.json("status", expect=1)["recent"]
    assert (setback["kind"], setback["job"], setback["reason"]) == ("retried", "mended", "exit 3")


def test_a_cluster_without_its_redis_is_refused(box):
    box.write("crontab", entry("a", "@yearly", "true"))
    refusal = box.run("run", "crontab", env=box.env | {"PYCRON_CLUSTER": "shop"}, expect=2)
    assert "every node would run every slot" in refusal.stderr


def test_why_says_that_a_job_is_flapping_even_after_a_good_run(box):
    fails_three_times = "echo >> count; n=$(wc -l < count); [ $n -gt 7 ] || exit $((n % 2))"
    box.start(entry("a", EVERY_SECOND, fails_three_times))
    until(lambda: len(box.lines("count")) > 8, 30)
    assert "it is flapping" in box.run("why", "a", expect=None).stdout


def test_status_says_that_a_broken_edit_is_not_loaded(box):
    box.start(entry("a", "@yearly", "true"))
    box.write("crontab", "61 * * * * true\n")
    box.run("reload", expect=1)
    assert "the last good version still runs" in box.run("status", expect=None).stdout
