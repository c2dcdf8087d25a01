"""A run ends whole, whatever its processes do, and nothing starts after a stop."""

import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from pycron.process import terminator
from tests.harness import entry, is_gone, need_program, need_root, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and /proc")

CONTAINER = "+chown,+dac_override,+fowner,+kill,+setgid,+setuid"  # of Docker's default rights
TELL_PID = 'open F, ">>pids"; print F "$$\\n"; close F;'
DAEMON = f'$0 = "x" x 9999; $SIG{{TERM}} = "IGNORE"; {TELL_PID} sleep 60'
LOSE_MAIN_THREAD = """
import ctypes, os, threading, time
threading.Thread(target=time.sleep, args=[60]).start()
with open("pids", "a") as pids:
    print(os.getpid(), file=pids)
ctypes.CDLL(None).pthread_exit(None)
"""


@pytest.fixture
def box(box):
    need_program("perl")
    box.write("daemon.pl", DAEMON)
    box.write("threads.py", LOSE_MAIN_THREAD)
    return box


def started(box):
    """The process that wrote its pid, which the box then cleans up after."""
    pid = int(until(lambda: box.lines("pids"))[0])
    box.adopt(pid)
    return pid


def has_ended(pid):
    return is_gone(pid) and len(list(Path(f"/proc/{pid}/task").glob("*"))) <= 1


@pytest.mark.parametrize(
    "escape",
    [
        "(setsid perl daemon.pl &)",
        "(setsid env -i perl daemon.pl &)",
        "(setsid env -i sh -c 'echo $$ >> pids; kill -STOP $$' &)",
        "(setsid python threads.py &)",
    ],
)
def test_a_timeout_ends_a_daemon_whatever_it_has_shed(box, escape):
    box.start(entry("a", "@reboot", f"{escape}; sleep 60", "timeout=2s kill-after=200ms"))
    pid = started(box)
    box.wait_for("a", "timed_out")
    assert has_ended(pid)


def test_another_users_daemon_is_ended_without_the_right_to_trace(box):
    need_root()
    command = "(setsid sh -c 'echo $$; exec sleep 60' &); sleep 60"
    prefix = [need_program("setpriv"), f"--bounding-set=-all,{CONTAINER}"]
    box.start(entry("a", "@reboot", command, "timeout=1s user=nobody"), prefix=prefix)
    assert is_gone(int(box.wait_for("a", "timed_out")[0]["stdout"]))


def test_a_daemon_that_keeps_forking_is_ended(box):
    hop = 'exit if fork; select undef, undef, undef, 0.001; print "hop\\n"'
    box.write("hop.pl", f'$| = 1; $SIG{{TERM}} = "IGNORE"; while (time < $^T + 15) {{ {hop} }}')
    os.mkfifo(box.folder / "hops")
    command = "(setsid env -i perl hop.pl > hops &); sleep 60"
    box.start(entry("a", "@reboot", command, "timeout=1s kill-after=200ms"))
    # The pipe ends when its last writer does.
    assert subprocess.run(["cat", box.folder / "hops"], capture_output=True, timeout=10).stdout


def test_a_daemon_of_a_nested_pycron_is_ended_with_the_outer_run(box):
    box.write("inner", "@reboot (setsid perl daemon.pl &)\n")
    box.start(entry("a", "@reboot", "pycron run --state-dir inner-state inner", "kill-after=1s"))
    pid = started(box)
    box.run("kill", "a")
    box.wait_for("a", "killed")
    assert is_gone(pid)


def test_a_survivor_of_a_crash_is_ended_whole(box):
    command = "[ -e pids ] || { (setsid perl daemon.pl &); sleep 60; }"
    box.start(entry("a", "@manual", command, "kill-after=200ms"))
    box.run("trigger", "a")
    pid = started(box)
    box.stop(signal.SIGKILL)
    box.start(None, "--grace", "0s")
    assert box.stop() == 0
    assert is_gone(pid)


def test_what_an_ended_run_left_behind_outlives_the_next_runs_timeout(box):
    command = "[ -e pids ] && exec sleep 60; (setsid perl daemon.pl &)"
    box.start(entry("a", "@reboot", command, "timeout=1s"))
    pid = started(box)
    box.run("trigger", "a")
    box.wait_for("a", "timed_out")
    assert box.stop() == 0
    assert not is_gone(pid)


def test_a_stop_ends_a_job_whose_main_thread_has_exited(box):
    box.start(entry("a", "@reboot", "exec python threads.py"), "--grace", "0s")
    pid = started(box)
    until(lambda: psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    assert box.stop() == 0
    assert has_ended(pid)


def test_nothing_starts_after_term(box):
    first = entry("first", "@reboot", "kill $PPID", "priority=1")
    rest = "".join(f"@reboot echo >> started; : {number}\n" for number in range(2000))
    assert box.start(first + rest, wait=False).wait(30) == 0
    never_started = [run for run in box.runs() if not run["started_at"]]
    assert len(box.lines("started")) == 2000 - len(never_started) < 50
    assert {run["state"] for run in never_started} == {"missed"}


def test_tasks_that_a_stop_kept_from_starting_run_once_after_a_restart(box):
    box.start("", "--max-tasks", 200)
    box.stop()
    box.run("submit", "--priority", 1, "--", "sh", "-c", "kill $PPID")
    box.run("submit", "--batch", "-", input="".join(f"echo {n} >> done\n" for n in range(150)))
    assert box.start(None, "--max-tasks", 200, wait=False).wait(30) == 0
    assert len(box.lines("done")) < 150
    box.start()
    box.wait_for(None, "succeeded", 151)
    assert sorted(map(int, box.lines("done"))) == list(range(150))
    assert len(box.runs()) == 151


def test_what_a_stopped_node_had_claimed_runs_once_on_another(cluster):
    first = entry("first", "@after go", "kill $PPID", "priority=1 tags=a")
    rest = "".join(entry(f"j{n}", "@after go", f"echo {n} >> $OUT/ticks") for n in range(200))
    text = entry("go", "@manual", "true") + first + rest
    node = cluster.add("a", text, "--tags", "a")
    node.run("trigger", "go")
    assert node.scheduler.wait(15) == 0
    assert len(cluster.written()) < 200
    other = cluster.add("b", text)
    until(lambda: len(cluster.written()) >= 200)
    assert other.stop() == 0
    assert sorted(int(number) for [number] in cluster.written()) == list(range(200))


def test_a_timeout_and_a_stop_load_nothing(box):
    hook = "lambda event, args: event == 'import' and os.path.exists('gone') and 1 / 0"
    is_scheduler = "'pycron.doctor' not in sys.orig_argv"  # its check of the jobs may start late
    site = f"import os, sys\nif {is_scheduler}: sys.addaudithook({hook})\n"
    box.write("site/sitecustomize.py", site)
    box.write("variables", "A=1\n")
    text = entry("a", "@reboot", "touch gone; sleep 60", "timeout=200ms")
    text += entry("b", "* * * * * *", "[ -e gone ] && touch b; sleep 60", "env-file=variables")
    environment = box.env | {"PYTHONPATH": str(box.folder / "site")}
    box.start(text, "--grace", "0s", env=environment)
    box.wait_for("a", "timed_out")
    until((box.folder / "b").exists)
    assert box.stop() == 0
    assert "ZeroDivisionError" not in box.log


def test_an_error_in_finding_processes_is_reported_and_ends_no_later_timeout(box, monkeypatch):
    failures, real = [], terminator.ProcessTable
    monkeypatch.setattr(terminator, "ProcessTable", lambda: real() if failures else 1 / 0)
    monkeypatch.setattr(threading, "excepthook", lambda death: failures.append(death.exc_value))
    ender = terminator.Terminator()
    for _ in range(2):
        child, done = box.spawn(["sleep", "60"], start_new_session=True), threading.Event()
        ender.end(child.pid, "marker", 5, done.set)
        assert done.wait(10)
        assert child.wait(1) == -signal.SIGTERM
    assert [type(failure) for failure in failures] == [ZeroDivisionError]


def test_a_call_that_times_out_keeps_what_it_printed(box):
    box.write("slow.py", "import time\ndef go():\n    print('half', end='')\n    time.sleep(60)\n")
    box.start('[jobs.a]\nschedule = "@reboot"\ncall = "slow:go"\ntimeout = "2s"', file="a.toml")
    assert box.wait_for("a", "timed_out")[0]["stdout"] == "half"


def test_background_children_keep_no_job_from_starting_and_live_on(box):
    os.mkfifo(box.folder / "go")
    child = "(read line < go; echo out; echo err >&2; echo >> survived) &"
    text = "".join(f"@reboot : {number}; {child}\n" for number in range(100))
    with open(box.folder / "go", "r+b", buffering=0) as go:
        box.start(text, prefix=["sh", "-c", 'ulimit -n 128; exec "$@"', "-"])
        box.wait_for(None, "succeeded", 100)
        go.write(b"\n" * 100)
        until(lambda: len(box.lines("survived")) == 100)
    # A child may print, and then be let go as well.
    until(
        lambda: (
            len(set(re.findall(r"(job-\w+) .*(?:\| out$|no longer logged)", box.log, re.M))) == 100
        )
    )
    until(lambda: not psutil.Process(box.scheduler.pid).children())
