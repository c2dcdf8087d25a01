"""`pycron restart` replaces the scheduler in place, and running jobs notice nothing."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import urllib.request
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import psutil
import pytest

from pycron import __version__
from pycron.cluster.records import FORMAT
from pycron.journal.location import is_owned
from pycron.model import named
from pycron.model.handover import VERSION, Handover, Rehearsal
from pycron.model.settings import Settings
from pycron.process.interpreter import REHEARSAL_FLAG
from tests.harness import (
    EVERY_SECOND,
    ROOT,
    entry,
    free_port,
    is_gone,
    is_listening,
    is_unbroken,
    need_program,
    until,
)

WAIT = "echo $$ > began-$PYCRON_JOB; until [ -e go ]; do sleep 0.02; done"
TICK = entry("tick", EVERY_SECOND, "echo $PYCRON_SCHEDULED_AT >> ticks")


def restart_under(box, *jobs):
    """Restart once these jobs are waiting, and then let them go on."""
    until(lambda: all((box.folder / f"began-{job}").exists() for job in jobs))
    reply = box.json("restart")
    box.write("go", "")
    return reply


def ticks(box):
    return sorted(int(datetime.fromisoformat(line).timestamp()) for line in box.lines("ticks"))


def test_a_run_keeps_its_output_its_exit_status_and_its_secrets(box):
    halves = f"printf 'one hunt'; {WAIT}; echo er22 two; echo $API_TOKEN >&2; exit 7"
    box.write("job", halves)
    box.start("API_TOKEN=hunter22\n" + entry("a", "@reboot", "sh job"))
    until(lambda: (box.folder / "began-a").exists())
    box.write("crontab", "API_TOKEN=changed1\n" + entry("a", "@reboot", "sh job"))
    reply = restart_under(box, "a")
    [run] = box.wait_for("a", "failed")
    assert reply == {"old_version": __version__, "new_version": __version__, "runs": 1}
    assert (run["exit_code"], run["stdout"], run["stderr"]) == (7, "one *** two\n", "***\n")
    assert box.scheduler.poll() is None and "hunt" not in box.log
    assert len(box.runs()) == 1  # @reboot has not run again
    kinds = [json.loads(line)["kind"] for line in box.run("events", "--json").stdout.splitlines()]
    assert "restarted" in kinds and "crashed" not in kinds


def test_a_python_that_was_built_for_an_old_system_can_restart(box):
    """Conda's has no `os.memfd_create`, even where the system has the call."""
    box.write("site/sitecustomize.py", "import os; vars(os).pop('memfd_create', None)")
    box.env["PYTHONPATH"] = str(box.folder / "site")
    box.start(entry("a", "@reboot", WAIT))
    restart_under(box, "a")
    until(lambda: [run["state"] for run in box.runs()] == ["succeeded"])


def test_a_run_keeps_its_input_its_values_its_lock_and_its_followers(box):
    box.start(
        entry("a", "@reboot", f"{WAIT}; echo N=$(wc -c) >> $PYCRON_OUTPUT%{'x' * 60_000}", "lock=l")
        + entry("b", "@after a", "echo $PYCRON_IN_N")
        + entry("c", "@manual", "test -e go", "lock=l")
    )
    box.run("trigger", "c")
    restart_under(box, "a")
    assert box.wait_for("b", "succeeded")[0]["stdout"] == "60001\n"
    box.wait_for("c", "succeeded")


def test_a_run_keeps_its_evidence(box):
    box.write("old.log", "error: from yesterday\n")
    box.start(
        entry("early", "@reboot", f"echo 'fatal: early' >&2; {WAIT}")
        + entry("logs", "@reboot", f"(echo one; {WAIT}; echo two) >> old.log 2>&1")
        + entry("own", "@reboot", f"echo oddity; {WAIT}", "error-pattern=oddity")
    )
    restart_under(box, "early", "logs", "own")
    runs = {job: box.wait_for(job, "succeeded")[0] for job in ("early", "logs", "own")}
    assert [run["warning"] for run in runs.values()] == ["fatal: early", None, "oddity"]
    assert runs["logs"]["log"].endswith("<==\none\ntwo\n")


def test_a_run_keeps_its_timeout_and_can_be_killed(box):
    box.start(entry("slow", "@reboot", WAIT, "timeout=3s") + entry("long", "@reboot", WAIT))
    until(lambda: (box.folder / "began-long").exists())
    box.write("crontab", entry("slow", "@reboot", WAIT) + entry("long", "@reboot", WAIT))
    box.run("restart")
    box.run("kill", "long")
    box.wait_for("long", "killed")
    assert box.wait_for("slow", "timed_out")[0]["reason"] == "hit timeout (3s)"


def test_a_run_that_is_being_ended_gets_one_term_and_then_its_kill(box):
    stubborn = "trap 'echo term >> terms' TERM; while :; do sleep 0.05; done"
    box.start(entry("a", "@reboot", stubborn, "timeout=0.2s kill-after=4s"))
    until(lambda: box.lines("terms"))
    assert box.json("restart")["runs"] == 1
    box.wait_for("a", "timed_out")
    assert box.lines("terms") == ["term"]


def test_a_term_that_a_busy_machine_holds_up_is_sent_by_the_successor(box, releases):
    [old] = box.folder.glob("7.0/lib/*/site-packages/pycron/process/terminator.py")
    stall = f"def ProcessTable():\n    open('{box.folder}/stalled', 'w')\n    time.sleep(60)\n"
    old.write_text(old.read_text() + stall)
    tidy = "trap 'sleep 0.2; echo term; exit 9' TERM; sleep 60 & wait"
    box.start(entry("a", "@reboot", tidy, "timeout=0.2s"))
    until((box.folder / "stalled").exists)
    install_the_second(box)
    box.run("restart")
    [run] = box.wait_for("a", "timed_out")
    assert (run["exit_code"], run["stdout"]) == (9, "term\n")


def test_what_a_run_left_in_the_background_goes_on_writing(box):
    box.start(entry("a", "@reboot", f"({WAIT}; echo still here; touch done) &"))
    box.wait_for("a", "succeeded")
    restart_under(box, "a")
    until(lambda: "still here" in box.log and (box.folder / "done").exists())


def test_a_run_that_outlived_a_crash_is_still_watched(box):
    box.start(entry("a", "@manual", WAIT))
    box.run("trigger", "a")
    box.adopt(int(until(lambda: box.read("began-a"))))
    box.wait_for_journal()
    box.stop(signal.SIGKILL)
    box.start()
    box.run("restart")
    box.run("kill", "a")
    until(lambda: is_gone(int(box.read("began-a"))))


def test_no_slot_is_missed_or_repeated_and_the_lock_and_port_stay(box):
    port = free_port()
    box.start(TICK + entry("once", "@daily", "true", "run-at-start=true"), "--metrics", port)
    for _ in range(3):
        command = box.spawn([*box.python, "restart"])
        while command.poll() is None:
            assert is_listening(port) and is_owned(str(box.state))
        assert command.returncode == 0, box.log
    until(lambda: len(ticks(box)) > 3)
    assert urllib.request.urlopen(f"http://127.0.0.1:{port}/health").read() == b"OK"
    assert box.stop() == 0
    assert is_unbroken(ticks(box)) and len(box.runs("once")) == 1


def test_a_node_keeps_its_place_and_its_runs(box, redis):
    box.start(TICK + entry("a", "@reboot", f"echo one; {WAIT}; echo two"), *redis_flags(redis))
    until(lambda: ticks(box))
    restart_under(box, "a")
    assert box.wait_for("a", "succeeded")[0]["stdout"] == "one\ntwo\n"
    count = len(ticks(box))
    until(lambda: len(ticks(box)) > count + 1)
    assert [node["state"] for node in box.json("nodes", "--all")] == ["up"]
    assert is_unbroken(ticks(box)) and len(box.runs("a")) == 1


def redis_flags(redis):
    return "--redis", redis.url, "--cluster", "c"


def test_messages_that_were_waiting_are_delivered_once(box, hook):
    hook.status = 503
    sendmail = "#!/bin/sh\n[ -e go ] && cat >> mail\n"
    box.env["PATH"] = f"{box.write('bin/sendmail', sendmail, 0o755).parent}:{box.env['PATH']}"
    slow_hook = "notify-command='touch began-hook; sleep 1; cat >> alerts'"
    box.start(
        "MAILTO=a@b.invalid\n"
        + entry("a", "@reboot", "echo said; exit 3", f"ping-failure=http://{hook.address}/x")
        + entry("b", "@reboot", "exit 1", slow_hook)
    )
    hook.RequestHandlerClass.do_GET = lambda self: (
        hook.requests.append((self.path, b"", hook.status)),
        self.send_error(hook.status) if hook.status != 200 else self.send_response(200),
        self.end_headers(),
    )
    until(lambda: "ping for a not delivered" in box.log)
    restart_under(box, "hook")
    hook.status = 200
    until(lambda: "said" in box.read("mail") and hook.requests[-1] == ("/x", b"", 200))
    box.stop()
    assert len(box.lines("alerts")) == 1 and box.read("mail").count("Subject") == 1


def test_jobs_get_the_same_limits_signals_and_variables(box):
    look = "(ulimit -n; grep ^Sig[BI] /proc/self/status; ls /proc/self/fd; env | grep -v PYCRON_)"
    crowd = entry("crowd", "@manual", WAIT, "shards=30")
    prefix = [need_program("prlimit"), "--nofile=64:4096"]
    box.start(crowd + entry("look", "@manual", look), prefix=prefix)
    box.run("trigger", "crowd")
    box.wait_for("crowd", "running", 30)
    box.run("trigger", "look", "--wait")
    box.run("restart")
    box.run("trigger", "look", "--wait")
    before, after = (sorted(run["stdout"].splitlines()) for run in box.runs("look"))
    assert before == after and "64" in after


@pytest.fixture
def releases(box):
    """Two releases, each with an environment of its own. `current` is a link to the first."""
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    for version in ("7.0", "8.0"):
        folder = box.folder / version
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        [packages] = folder.glob("lib/*/site-packages")
        shutil.copytree(ROOT / "pycron", packages / "pycron")
        (packages / "libraries.pth").write_text("\n".join(libraries))
        (packages / "pycron/__init__.py").write_text(f"__version__ = '{version}'\n")
        script = f"#!{folder}/bin/python\nfrom pycron.__main__ import script\nscript()\n"
        box.write(f"{version}/bin/pycron", script, 0o755)
    (box.folder / "current").symlink_to("7.0")
    box.python = [str(box.folder / "current/bin/pycron")]
    return next(box.folder.glob("8.0/lib/*/site-packages/pycron"))


def install_the_second(box):
    (box.folder / "current").unlink()
    (box.folder / "current").symlink_to("8.0")
    shutil.rmtree(box.folder / "7.0")


def test_an_upgrade_follows_a_link_to_the_new_release(box, releases):
    box.start(entry("a", "@reboot", f"{WAIT}; echo done"))
    install_the_second(box)
    assert "`pycron restart`" in box.run("status").stdout
    reply = restart_under(box, "a")
    assert (reply["old_version"], reply["new_version"]) == ("7.0", "8.0")
    assert box.wait_for("a", "succeeded")[0]["stdout"] == "done\n"


def test_a_restart_warns_if_it_did_not_lead_to_this_commands_version(box, releases):
    box.python = [str(box.folder / "7.0/bin/pycron")]
    box.start(TICK)
    assert box.run("restart").stderr == ""
    box.python = [str(box.folder / "8.0/bin/pycron")]
    assert "this command is pycron 8.0" in box.run("restart").stderr


def test_a_release_that_cannot_take_over_leaves_the_old_one_running(box, releases, redis):
    box.start(TICK, *redis_flags(redis))
    install_the_second(box)
    breakages = {
        "daemon/__main__.py": ("import lost_library", "No module named 'lost_library'"),
        "cluster/backend.py": ("records.FORMAT += 1", "one at a time"),
        "journal/schema.py": ("VERSION -= 1", "newer"),
        "model/handover.py": ("VERSION = 0", "a later release"),
        "daemon/rehearsal.py": ("own_python = lambda _: ['/gone']", "No such file"),
    }
    box.python = [sys.executable, "-P", "-m", "pycron"]
    for name, (line, reason) in breakages.items():
        text = (releases / name).read_text()
        (releases / name).write_text(f"{text}\n{line}\n")
        assert reason in box.run("restart", expect=1).stderr
        (releases / name).write_text(text)
    count = len(ticks(box))
    until(lambda: len(ticks(box)) > count)
    assert is_unbroken(ticks(box))
    assert box.json("restart")["new_version"] == "8.0"


def test_a_broken_crontab_or_a_locked_journal_is_refused(box):
    box.start(TICK)
    box.write("crontab", "61 * * * * true\n")
    assert "crontab:1" in box.run("restart", expect=1).stderr
    box.write("crontab", TICK)
    with closing(sqlite3.connect(box.state / "journal.db", timeout=10)) as db:
        db.execute("BEGIN IMMEDIATE")
        assert "cannot restart" in box.run("restart", expect=1).stderr
    until(lambda: box.run("restart", expect=None).returncode == 0)


def test_a_lost_token_file_is_refused(box):
    token = box.write("token", "x" * 40)
    box.env["PYCRON_WEB_TOKEN_FILE"] = str(token)
    box.start(TICK, "--web", free_port())
    token.unlink()
    assert "PYCRON_WEB_TOKEN_FILE" in box.run("restart", expect=1).stderr
    assert box.is_up()


def test_a_lost_certificate_for_redis_is_refused(box):
    certificate = box.write("ca.pem", "")
    url = f"rediss://127.0.0.1:{free_port()}?ssl_ca_certs={certificate}"
    settings = named.dumps(Settings(redis=url, cluster="c"))
    certificate.unlink()
    asked = named.dumps(Rehearsal(VERSION, settings, FORMAT))
    assert "ca.pem" in json.loads(box.run(REHEARSAL_FLAG, input=asked).stdout)["refusal"]


def test_a_file_that_a_start_passes_over_does_not_prevent_a_restart(box):
    box.write("others/broken", "\0")
    box.start("@daily true\n", "others", "--dialect", "debian")
    assert "NUL bytes" in box.log
    box.run("restart")


def test_a_stop_that_comes_in_the_middle_is_not_lost(box):
    box.start(entry("a", "@reboot", WAIT), "--grace", "0s")
    pid = int(until(lambda: box.read("began-a")))
    status = Path(f"/proc/{box.scheduler.pid}/status")
    command = box.spawn([*box.python, "restart"])
    while "Threads:\t1\n" not in status.read_text():  # the `exec` has ended the others
        assert command.poll() is None, box.log
    for number in (signal.SIGHUP, signal.SIGINT):
        os.kill(box.scheduler.pid, number)
    assert box.scheduler.wait(15) == 0 and is_gone(pid)
    assert "stopping on SIGINT" in box.log


def test_only_the_main_thread_takes_signals(box):
    pid = box.start(TICK).pid
    masks = {
        int(thread.name): int(re.search(r"SigBlk:\s*(\w+)", (thread / "status").read_text())[1], 16)
        for thread in Path(f"/proc/{pid}/task").iterdir()
    }
    assert masks.pop(pid) == 0
    assert masks and all(mask >> (signal.SIGTERM - 1) & 1 for mask in masks.values())


def test_a_signal_that_was_noted_but_not_handled_waits_for_the_successor():
    program = """
import signal
from pycron.runtime.poller import Poller
from pycron.runtime.signals import Signals
signals = Signals(Poller())
signal.raise_signal(signal.SIGTERM)
with signals.left_pending():
    assert signal.sigpending() == {signal.SIGTERM}
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_dashboards_old_server_is_ended(box):
    port = free_port()
    scheduler = psutil.Process(box.start(entry("a", "@daily", "true"), "--web", port).pid)
    asset = f"http://127.0.0.1:{port}/static/live.js"
    urllib.request.urlopen(asset).close()
    [server] = [each for each in scheduler.children() if "pycron.web" in each.cmdline()]
    box.run("restart")
    until(lambda: is_gone(server.pid), timeout=3)
    urllib.request.urlopen(asset).close()


def test_a_crontab_that_breaks_after_the_rehearsal_keeps_its_last_good_jobs(box):
    box.start(
        entry("a", "@reboot", "false", f"notify-command='{WAIT.replace('$PYCRON_JOB', 'hook')}'")
    )
    scheduler = psutil.Process(box.scheduler.pid)
    until(lambda: box.read("began-hook"))
    command = box.spawn([*box.python, "restart"])

    def is_rehearsing():
        with suppress(psutil.Error):
            return any("--rehearse-restart" in each.cmdline() for each in scheduler.children())
        return True

    until(is_rehearsing, every=0.005)
    until(lambda: not is_rehearsing())
    box.write("crontab", "61 * * * * true\n")
    box.write("go", "")
    assert command.wait(20) == 0, box.log
    box.wait_for_journal()
    assert [job["name"] for job in box.jobs()] == ["a"]


def test_the_first_format_of_a_handover_is_still_read():
    stored = (ROOT / "tests/data/handover-1.json").read_text()
    assert json.loads(named.dumps(named.loads(Handover, stored))) == json.loads(stored)
