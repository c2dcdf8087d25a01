"""Guards, log files and products, with a real scheduler and real shells."""

import os
import signal

import pytest

from tests.harness import EVERY_SECOND, entry, need_program, need_root, until

HOOK = "notify-command='cat >> alerts'"
ERROR = "pg_dump: error: connection to server failed"
DUMP = f"#!/bin/sh\necho dumping\necho '{ERROR}' >&2\nexit $1\n"
NOBODY = 65534


def once(box, *jobs, flags=()):
    """Run each (name, command, options) at the start, and return the runs by name."""
    box.write("dump", DUMP, 0o755)
    box.start("".join(entry(name, "@reboot", *rest) for name, *rest in jobs), *flags)
    until(lambda: sum(bool(run["ended_at"]) for run in box.runs()) == len(jobs))
    return {run["job"]: run for run in box.runs()}


def loud(box):
    return {each["job"]: each["kind"] for each in box.concerns() if not each["quiet"]}


def test_a_failure_is_quiet_only_if_its_guard_said_no(box):
    runs = once(
        box,
        ("absent", "command -v nope > /dev/null && nope"),
        ("day", r"[ $(date +\%d) -gt 31 ] && ./dump 0 >> day.log 2>&1"),
        ("passed", "[ ! -e lock ] && touch lock && ./dump 1 > /dev/null 2>&1"),
        ("broken", "[ x -gt 1 ] 2>/dev/null && true"),
        ("blind", '[ "$(./dump 1)" = yes ] && true'),
        ("alone", "test -e nope"),
        ("locked", "flock -n lock2 ./dump 1 >> locked.log 2>&1"),
    )
    assert set(loud(box)) == {"passed", "broken", "blind", "alone", "locked"}
    for name in ("absent", "day"):
        assert (runs[name]["state"], runs[name]["reason"]) == ("failed", "its guard said no")
        assert runs[name]["stderr"] == ""
    assert "\25" not in box.log
    assert runs["passed"]["reason"] == "exit 1; its errors went to /dev/null"


def test_flock_is_quiet_while_the_jobs_own_run_holds_the_lock(box):
    box.start(entry("a", EVERY_SECOND, f"{need_program('flock')} -n lock sleep 60 >> log2 2>&1"))
    assert {run["reason_code"] for run in box.wait_for("a", "failed", 2)} == {"locked_out"}
    assert loud(box) == {}


@pytest.mark.parametrize("status", [0, 1])
def test_a_log_reaches_the_journal_and_the_alert_and_nowhere_else(box, hook, status):
    box.write("job.log", "error: last night's\n")
    box.write("bin/sendmail", "#!/bin/sh\ncat >> mail\n", 0o755)
    box.env |= {"PATH": f"{box.folder}/bin:{box.env['PATH']}", "LOGS": str(box.folder)}
    box.write("dump", DUMP.replace("dumping", "with $API_TOKEN"), 0o755)
    command = f"echo seen; cd / && $LOGS/dump {status} >> $LOGS/job.log 2>&1"
    options = f"{HOOK} ping=http://{hook.address}"
    box.start(
        "MAILTO=a@example.org\nAPI_TOKEN=hunter22\n" + entry("a", "@reboot", command, options)
    )
    until(lambda: ERROR in box.read("alerts") and box.read("mail") and len(hook.requests) == 2)
    [run] = box.wait_for("a", "failed" if status else "succeeded")
    assert (run["stdout"], run["log"]) == (
        "seen\n",
        f"==> {box.folder}/job.log <==\nwith ***\n{ERROR}\n",
    )
    assert loud(box) == {"a": "failing" if status else "suspect"}
    assert ERROR in box.run("why", "a").stdout
    assert f"  > {ERROR}" in box.run("logs", "a").stdout
    box.stop()
    assert hook.requests[1][1] == b"seen\n"
    assert "pg_dump" not in box.log + box.read("mail")
    assert "hunter22" not in box.read("alerts")


def test_what_is_read_depends_on_the_redirect(box):
    (box.folder / "link.log").symlink_to("/dev/stdout")
    runs = once(
        box,
        ("data", "./dump 0 > data.sql 2>/dev/null"),
        ("either", "./dump 0 > either.sql 2>&1"),
        ("swapped", "./dump 0 2>&1 > swapped.sql"),
        ("off", "./dump 1 2>> off.log", "read-logs=false"),
        ("unset", "./dump 1 2>> ./$NOPE.log"),
        ("link", "./dump 1 2>> link.log"),
        ("flood", "(seq 300000; ./dump 0; seq 300000) >> flood.log 2>&1", "max-output=8K"),
    )
    assert {name for name in runs if runs[name]["warning"] == ERROR} == {
        "either",
        "swapped",
        "flood",
    }
    assert runs["either"]["log"].splitlines()[1:] == [ERROR]
    assert not any(runs[name]["log"] for name in ("data", "swapped", "off", "unset", "link"))
    assert runs["off"]["reason"] == f"exit 1; its errors went to {box.folder}/off.log"
    assert runs["unset"]["reason"] == "exit 1; its errors went to ./$NOPE.log"
    assert runs["link"]["reason"].endswith("could not be read: it is a link into /dev or /proc")
    assert runs["flood"]["log"].endswith("\n300000\n")
    assert len(runs["flood"]["log"]) < 9000


@pytest.mark.parametrize("redirect", [">> all.log", ">> link.log 2>&1"])
def test_a_shared_log_is_masked_for_all_and_casts_no_doubt(box, redirect):
    (box.folder / "link.log").symlink_to("all.log")
    box.write("env", "API_TOKEN=hunter22\n")
    wait = "until [ -e {} ]; do sleep 0.05; done"
    runs = once(
        box,
        (
            "other",
            f"{wait.format('begun')}; echo error: $API_TOKEN {redirect}; touch done",
            "env-file=env",
        ),
        ("reader", f"(touch begun; {wait.format('done')}) >> all.log 2>&1"),
    )
    heading, line = runs["reader"]["log"].splitlines()
    assert ("other runs" in heading, line, loud(box)) == (True, "error: ***", {})


def test_a_run_that_survived_a_crash_still_has_its_secret_masked_in_a_shared_log(box):
    box.write("env", "API_TOKEN=hunter22\n")
    chatter = "while sleep 0.05; do echo $API_TOKEN; done >> all.log"
    reader = "(until [ $(wc -l < all.log) -gt $(cat n) ]; do sleep 0.05; done) >> all.log 2>&1"
    text = entry("old", "@manual", chatter, "env-file=env")
    text += entry("reader", "@manual", f"expr $(wc -l < all.log) + 2 > n; {reader}")
    box.start(text)
    box.run("trigger", "old")
    box.adopt(until(lambda: box.queue() and box.queue()[0]["pid"]))
    box.stop(signal.SIGKILL)
    box.start()
    box.run("trigger", "reader")
    heading, *lines = box.wait_for("reader", "succeeded")[0]["log"].splitlines()
    assert ("other runs" in heading, set(lines)) == (True, {"***"})


def test_a_log_is_masked_for_a_job_that_names_it_but_has_not_run_here(box):
    box.write("env", "API_TOKEN=hunter22\n")
    box.write("elsewhere", "hunter22\n")
    text = entry("other", "@manual", "./x >> ~/all.log", "env-file=env")
    box.start(text + entry("reader", "@reboot", "cat elsewhere >> all.log 2>&1"))
    assert box.wait_for("reader", "succeeded")[0]["log"].splitlines()[1:] == ["***"]


def test_a_secret_that_a_job_loads_by_itself_is_masked_once_its_log_names_it(box):
    box.write("env", "DB_PASSWORD=hunter22\nBUILD_TOKEN=nightly-7\n")
    command = '(set -x; . ./env; echo "error: $DB_PASSWORD is refused") >> a.log 2>&1'
    run = once(box, ("a", command, f"{HOOK} secrets=-BUILD_TOKEN"))["a"]
    assert {"+ DB_PASSWORD=***", "+ BUILD_TOKEN=nightly-7"} < set(run["log"].splitlines())
    alert = until(lambda: box.read("alerts"))
    assert "error: *** is refused" in alert
    assert "hunter22" not in alert + run["log"]


def test_trigger_with_a_file_shows_the_log_and_the_doubt(box):
    box.write("dump", DUMP, 0o755)
    box.write("crontab", entry("a", "@manual", "./dump 0 >> a.log 2>&1"))
    said = box.run("trigger", "a", "--file", "crontab").stderr.splitlines()
    assert said[1:3] == ["dumping", ERROR]
    assert said[3].startswith("pycron: a succeeded, but it wrote an error to ")


def test_a_log_is_read_with_the_jobs_own_rights(box):
    need_root()
    os.chown(box.write("own.log", "", 0o600), NOBODY, NOBODY)
    box.write("closed.log", "", 0o622)
    options = f"user=nobody cwd={box.folder}"
    runs = once(
        box,
        ("own", "./dump 1 2>> own.log", options),
        ("closed", "./dump 1 2>> closed.log", options),
    )
    assert (ERROR in runs["own"]["log"], runs["closed"]["log"]) == (True, "")
    assert runs["closed"]["reason"].endswith("could not be read: Permission denied")


def test_a_pattern_replaces_the_default_and_cannot_stall_the_scheduler(box):
    box.write("dump", DUMP, 0o755)
    jobs = [
        ("stall", "@reboot", f"echo {'a' * 60}b", "error-pattern=(a+)+$"),
        ("own", "@reboot", "./dump 0; echo 0 rows", r"error-pattern='\b0 rows'"),
        ("logged", "@reboot", "./dump 0 >> a.log 2>&1", "error-pattern=dumping"),
        ("other", "@reboot", "./dump 0", "error-pattern=FATAL"),
        ("off", "@reboot", "./dump 0 2>> b.log; ./dump 0", "error-pattern=none"),
        ("tick", EVERY_SECOND, "true"),
    ]
    box.start("".join(entry(*job) for job in jobs))
    [stalled] = box.wait_for("stall", "succeeded")
    assert stalled["warning"] == "error-pattern could not be tried: no answer in 5s"
    assert len(box.runs("tick", "succeeded")) >= 3
    warnings = {name: box.wait_for(name, "succeeded")[0]["warning"] for name, *_ in jobs[1:]}
    assert warnings == {
        "own": "0 rows",
        "logged": "dumping",
        "other": None,
        "off": None,
        "tick": None,
    }


def test_a_backup_that_shrinks_is_suspect_until_that_is_taught(box):
    command = "head -c $(cat size) /dev/zero > db-$PYCRON_RUN_ID.sql"
    box.start(entry("backup", "@manual", command, f"{HOOK} produces=~/db-*.sql"))

    def back_up(size, expect=0):
        box.write("size", str(size))
        box.run("trigger", "backup", "--wait", expect=expect)
        return box.runs("backup")[-1]

    assert back_up(5000)["warning"] is None
    assert back_up(72)["warning"] == "~/db-*.sql shrank from 4.9 KiB to 72 B"
    until(lambda: "shrank" in box.read("alerts"))
    assert "pycron ack backup --normal" in box.run("status", expect=1).stdout
    assert box.json("ack", "backup", "--normal")["normal"]["sizes"] == [72]
    box.wait_for_journal()
    assert "a file of about 72 B" in box.run("show", "backup").stdout
    assert (back_up(70)["warning"], box.concerns()) == (None, [])
    box.run("ack", "backup", "--forget")
    assert back_up(70)["warning"]
    assert back_up(0, expect=1)["reason_code"] == "produced_empty"


def test_a_run_that_is_stopped_keeps_its_log(box):
    box.write("dump", DUMP, 0o755)
    box.start(entry("a", "@reboot", "(./dump 0; sleep 60) 2>> a.log"), "--grace", "0s")
    until(lambda: box.read("a.log"))
    box.stop(signal.SIGTERM)
    [run] = box.runs("a", "interrupted")
    assert ERROR in run["log"]
