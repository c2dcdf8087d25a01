"""Every command of a crontab runs under its shell, in a session of its own, as under cron."""

import contextlib
import fcntl
import os
import pty
import shutil
import signal
import subprocess
import sys
from datetime import datetime

import psutil
import pytest

from tests.harness import EVERY_SECOND, entry, is_gone, lacking, need_program, until

PROBE = '#!/bin/sh\necho "$0" "$@"; pwd -P; umask; nice; ulimit -n; cat\n'
FILES = {
    "bin/probe": (PROBE, 0o755),
    "sub/probe": (PROBE, 0o755),
    "here": (PROBE, 0o755),
    "bin/unmarked": ("echo no first line: $0 $1\n", 0o755),
    "later/unmarked": ("#!/bin/sh\necho the wrong one\n", 0o755),
    "bin/locked": ("#!/bin/sh\necho never\n", 0o644),
    "bin/shadow": ("#!/bin/sh\necho never\n", 0o644),
    "later/shadow": ("#!/bin/sh\necho the later one\n", 0o755),
    "bin/folder/file": ("", 0o644),
    "later/folder": ("#!/bin/sh\necho not the folder\n", 0o755),
    "bin/orphan": ("#!/no/such/interpreter\n", 0o755),
    "bin/dies": ("#!/bin/sh\nulimit -c 0; echo last >&2; kill -$1 $$\n", 0o755),
    "bin/exits": ("#!/bin/sh\nexit $1\n", 0o755),
    **{f"bin/{word}": ("#!/bin/sh\necho impostor\n", 0o755) for word in ("echo", "true", "umask")},
}
COMMANDS = [
    *("probe", "probe  a\t-b --c=d e,f +1 @g:h", "sub/probe", "./here", "here"),
    *("unmarked x", "locked", "shadow", "folder", "orphan", "missing", "./missing", "./sub"),
    *("dies SEGV", "dies KILL", "dies TERM", "dies INT", "dies PIPE", "exits 3", "exits 139"),
    *("echo -e x", "true", "umask", "A=1 probe", "exec probe", "setsid exits 3", "probe ~", "if"),
]


@pytest.fixture
def dash():
    """Unlike other shells, it stays as the parent of a lone command."""
    if os.path.basename(os.path.realpath("/bin/sh")) != "dash":
        lacking("dash as /bin/sh")


def test_a_pgrep_guard_keeps_a_second_copy_out(box, dash):
    """The guard allows for as many matches as one copy has under cron's `sh -c`."""
    name = f"guarded-{os.urandom(4).hex()}"
    count = f"{need_program('pgrep')} -fc {name}"
    box.write(name, f"#!/bin/sh\n{count}\n", 0o755)
    alone = int(subprocess.check_output(["/bin/sh", "-c", f"./{name}"], cwd=box.folder))
    guard = f"{count} > count; read n < count; [ $n -gt {alone} ] && exit 3"
    box.write(name, f"#!/bin/sh\n{guard}\necho $n >> entered\nsleep 60\n", 0o755)
    text = entry("first", "@reboot", f"./{name}") + entry("second", "@yearly", f"./{name}")
    box.start(text, start_new_session=True)
    until(lambda: box.lines("entered"))
    box.run("trigger", "second", expect=None, timeout=20)
    assert box.wait_for("second", "failed")[0]["exit_code"] == 3
    assert box.lines("entered") == [str(alone)]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("crontab", "@reboot ./whose\n"),
        ("jobs.toml", '[jobs.a]\nschedule = "@reboot"\ncommand = ["./whose"]\n'),
    ],
    ids=["line", "list"],
)
def test_a_job_has_a_session_of_its_own(box, dash, file, text):
    box.write("whose", "#!/bin/sh\necho $$ > pid\nsleep 60\n", 0o755)
    box.start(text, file=file, start_new_session=True)
    session = os.getsid(int(until(lambda: box.read("pid"))))
    assert session != os.getsid(box.scheduler.pid)
    leader = psutil.Process(session)
    assert leader.ppid() == box.scheduler.pid
    assert ("-c" in leader.cmdline()) == (file == "crontab")


def test_a_job_cannot_reach_the_terminal_of_the_scheduler(box):
    ours, theirs = pty.openpty()
    box.write("prompts", "#!/bin/sh\necho Password: > /dev/tty\n", 0o755)
    prefix = [need_program("setsid"), "--ctty"]
    box.start(entry("a", "@reboot", "./prompts"), prefix=prefix, stdin=theirs)
    assert "/dev/tty" in box.wait_for("a", "failed")[0]["stderr"]
    os.close(ours)
    os.close(theirs)


def test_a_command_does_what_it_does_under_sh(box, dash):
    for name, (text, mode) in FILES.items():
        box.write(name, text, mode)
    search = f"{box.folder}/bin:{box.folder}/later::/usr/bin:/bin"
    jobs = [entry(f"j{number}", "@reboot", command) for number, command in enumerate(COMMANDS)]
    box.start(f"PATH={search}\n" + "".join(jobs))
    until(lambda: sum(bool(run["ended_at"]) for run in box.runs()) == len(COMMANDS), 60)
    for run in box.runs():
        by_hand = subprocess.run(
            ["/bin/sh", "-c", run["command"]],
            # Tests that run in the background of a script have inherited it as ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            cwd=box.folder,
            env=box.env | {"PATH": search},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        expected = by_hand.returncode, by_hand.stdout, by_hand.stderr
        assert (run["exit_code"], run["stdout"], run["stderr"]) == expected, run["command"]


def test_one_that_gives_up_on_an_outside_term_is_no_success(box, dash):
    gives_up = "trap 'exit 0' TERM; echo ready; sleep 60 & wait\n"
    in_python = "import signal, sys, time\nsignal.signal(15, lambda *_: sys.exit())\n"
    box.write("library", gives_up)
    box.write("traps", f"#!/bin/sh\n{gives_up}", 0o755)
    box.write("sources", "#!/bin/sh\n. ./library\n", 0o755)
    box.write("becomes", "#!/usr/bin/env sh\nexec sh library\n", 0o755)
    box.write("long", f"#!/bin/sh\n#{'-' * 20_000}\n{gives_up}", 0o755)
    in_python += "print('ready', flush=True)\ntime.sleep(60)\n"
    box.write("handles", f"#!{sys.executable}\n{in_python}", 0o755)
    commands = ["./traps", "./sources", "./becomes", "./long", "./handles", "nice ./traps"]
    commands.append("prlimit --nofile=100 ./traps")
    box.start("".join(f"@reboot {each}\n" for each in commands), start_new_session=True)
    until(lambda: sum(bool(run["stdout"]) for run in box.runs()) == len(commands))
    for child in psutil.Process(box.scheduler.pid).children():
        with contextlib.suppress(ProcessLookupError):  # the doctor's may have ended
            os.killpg(child.pid, signal.SIGTERM)
    until(lambda: all(run["ended_at"] for run in box.runs()))
    states = {run["command"]: run["state"] for run in box.runs()}
    assert states == dict.fromkeys(commands, "failed")


def test_a_timeout_ends_what_has_left_its_group(box):
    leaver = f"{sys.executable} -c 'import os, time; os.setpgrp(); time.sleep(60)'"
    box.write("tree", f"#!/bin/sh\n(env -i {leaver} & echo $! > left)\nsleep 60\n", 0o755)
    box.start(entry("a", "@reboot", "./tree", "timeout=1s"), start_new_session=True)
    [run] = box.wait_for("a", "timed_out")
    assert is_gone(int(box.read("left"))) and not run["stderr"]


def test_one_that_outlives_its_scheduler_is_adopted(box):
    text = entry("a", EVERY_SECOND, "sleep 60", "overlap=skip timeout=4s")
    box.start(text, start_new_session=True)
    pid = until(psutil.Process(box.scheduler.pid).children)[0].pid
    box.adopt(pid)
    until(lambda: box.runs("a", "running"))
    box.scheduler.kill()
    box.scheduler.wait()
    box.start(text, start_new_session=True)
    assert box.wait_for("a", "timed_out")[0]["id"] == 1 and is_gone(pid)


def test_none_starts_before_its_second(box):
    jobs = [entry(f"j{n}", EVERY_SECOND, r"date +\%s.\%N") for n in range(30)]
    box.start("".join(jobs), start_new_session=True)
    box.wait_for("j0", "succeeded", 3)
    for run in box.runs(None, "succeeded"):
        assert float(run["stdout"]) >= datetime.fromisoformat(run["scheduled_at"]).timestamp()


@pytest.mark.parametrize("command", ["stuck", "needs-stuck"])
def test_a_program_that_cannot_be_opened_yet_holds_up_no_other_job(box, command):
    """A lease makes `open` and `exec` wait, as a hung mount does when its names are cached."""
    stuck = box.folder / "bin/dash"
    box.write("bin/needs-stuck", f"#! {stuck} -u\n", 0o755)
    shutil.copy(need_program("true"), stuck)
    (box.folder / "bin/stuck").symlink_to(stuck)
    text = f"PATH=/usr/bin:/bin:{stuck.parent}\n" + entry("first", "@reboot", "date", "priority=1")
    text += entry("slow", "@reboot", command) + entry("tick", EVERY_SECOND, "date")
    before = signal.signal(signal.SIGIO, lambda *_: None)
    with open(stuck) as held:
        fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        box.start(text, start_new_session=True, wait=False)
        box.wait_for("tick", "succeeded", timeout=8)
        assert box.runs("slow", "running")
    signal.signal(signal.SIGIO, before)
    box.wait_for("slow", "succeeded")


def test_a_script_that_ends_in_setsid_or_signals_its_parent_fails_alone(box, dash):
    box.write("wrapper", "#!/bin/sh\nexec setsid false\n", 0o755)
    box.write("gives-up", "#!/bin/sh\nkill -TERM $PPID\n", 0o755)
    text = entry("a", "@reboot", "./wrapper") + entry("b", "@reboot", "./gives-up")
    text += entry("c", "@reboot", "nice sh gives-up")
    box.start(text, start_new_session=True)
    box.wait_for("a", "failed", timeout=5)
    box.wait_for("b", "failed", timeout=5)
    box.wait_for("c", "failed", timeout=5)
    assert box.is_up()


def test_one_that_cannot_start_does_not_end_before_its_second(box):
    secrets = box.write("gone.env", "A=1\n")
    box.start(entry("a", EVERY_SECOND, "date", "env-file=gone.env"))
    secrets.unlink()
    for run in box.wait_for("a", "failed", 2):
        assert run["ended_at"] >= run["started_at"] >= run["scheduled_at"][:19]
