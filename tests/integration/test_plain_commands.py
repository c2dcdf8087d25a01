"""A plain command is started without its shell, and does just what it would do with one."""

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

from pycron.daemon import plain
from tests.harness import EVERY_SECOND, entry, is_gone, lacking, need_program, until

PROBE = r"""#!/bin/sh
tr '\0' '\n' < /proc/$$/environ | grep -v ^PYCRON_ | sort
echo "$0" "$@"; pwd -P; umask; nice; ulimit -n; cat
grep ^SigIgn /proc/$$/status
"""
FACTS = """
import os, resource, signal, sys
with open("/proc/self/environ", "rb") as file:
    variables = file.read().split(b"\\0")
print(sorted(each for each in variables if not each.startswith(b"PYCRON_")))
print(sys.argv, os.getcwd(), os.umask(0), os.nice(0), repr(sys.stdin.read()))
print(sorted(os.listdir("/proc/self/fd")), resource.getrlimit(resource.RLIMIT_NOFILE))
print([line for line in open("/proc/self/status") if line.startswith(("SigBlk", "SigIgn"))])
os.setpgrp()
"""
FILES = {
    "bin/probe": (PROBE, 0o755),
    "sub/probe": (PROBE, 0o755),
    "here": (PROBE, 0o755),
    "facts": (FACTS, 0o644),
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
    *("probe", "probe  a\t-b --c=d e,f +1 @g:h", "sub/probe", "./here", "here", "probe%in%put"),
    *("unmarked x", "locked", "shadow", "folder", "orphan", "missing", "./missing", "./sub"),
    *("dies SEGV", "dies KILL", "dies TERM", "dies INT", "dies PIPE", "exits 3", "exits 139"),
    *("echo -e x", "true", "umask", "A=1 probe", "exec probe", "setsid exits 3", "probe ~", "if"),
]
VARIED = ["cwd=sub", "cwd=link", "cwd=sub/..", "nice=3", "max-cpu-time=1m", "env-file=odd.env"]


@pytest.fixture(autouse=True)
def needs_dash():
    if os.path.basename(os.path.realpath("/bin/sh")) != "dash":
        lacking("dash as /bin/sh")


@pytest.mark.parametrize(
    "given", [{}, {"PWD": "/"}, {"a.b": "1"}, {"IFS": "x", "OPTIND": "4"}], ids=str
)
def test_no_job_can_tell(box, given):
    """Each runs twice. A comment at its end makes it shell syntax, and changes nothing else."""
    for name, (text, mode) in FILES.items():
        box.write(name, text, mode)
    box.write("odd.env", "PWD=/nowhere\nEXTRA=1\n")
    (box.folder / "link").symlink_to("sub")
    (box.folder / "bin/compiled").symlink_to(os.path.realpath(sys.executable))
    cases = [(command, "") for command in COMMANDS] * (not given)
    probes = "probe", f"compiled -IS {box.folder}/facts"
    cases += [(probe, options) for probe in probes for options in ["", *VARIED]]
    lines = [f"PATH={box.folder}/bin:{box.folder}/later::/usr/bin:/bin\n"]
    for number, (command, options) in enumerate(cases):
        with_syntax = command.replace("%", " #%", 1) if "%" in command else f"{command} #"
        lines += entry(f"plain{number}", "@reboot", command, options)
        lines += entry(f"shell{number}", "@reboot", with_syntax, options)
    box.start("".join(lines), env=box.env | given, start_new_session=True)
    until(lambda: sum(bool(run["ended_at"]) for run in box.runs()) == 2 * len(cases), 60)
    told = ("state", "exit_code", "signal", "reason", "warning", "stdout", "stderr")
    runs = {run["job"]: [run[key] for key in told] for run in box.runs()}
    for number, case in enumerate(cases):
        assert runs[f"plain{number}"] == runs[f"shell{number}"], case
    for number, (command, _) in enumerate(cases):
        assert command not in probes or "PWD=" in runs[f"plain{number}"][-2]


def parent_of_a_plain_command(box, **how):
    box.write("parent", "#!/bin/sh\ncut -d' ' -f4 /proc/$$/stat > parent.pid\n", 0o755)
    box.start(entry("a", "@reboot", "./parent"), **how)
    return int(until(lambda: box.read("parent.pid")))


def test_no_shell_is_started(box):
    assert parent_of_a_plain_command(box, start_new_session=True) == box.scheduler.pid


def test_the_probes_are_ones_that_get_no_shell(box):
    assert plain._can_do_without_a_shell(str(box.write("probe", PROBE, 0o755)))
    assert plain._can_do_without_a_shell(sys.executable)


@pytest.mark.parametrize("line", ["trap : TERM", "exec a", "eval a", "source a", "a;. b", "$PPID"])
def test_a_script_that_could_hide_a_signal_gets_a_shell(box, line):
    assert not plain._can_do_without_a_shell(str(box.write("script", f"#!/bin/bash\n{line}\n")))


def test_one_that_gives_up_on_an_outside_term_is_no_success(box):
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


def test_in_a_terminal_the_shell_keeps_jobs_away_from_it(box):
    ours, theirs = pty.openpty()
    prefix = [need_program("setsid"), "--ctty"]
    assert parent_of_a_plain_command(box, prefix=prefix, stdin=theirs) != box.scheduler.pid
    os.close(ours), os.close(theirs)


def test_every_word_that_dash_keeps_for_itself_is_known():
    strings = [need_program("grep"), "-aoE", "[a-z]{2,9}", shutil.which("/bin/sh")]
    words = {
        word[n:]
        for word in subprocess.check_output(strings, text=True).split()
        for n in (0, 1, 2, 3)
    }
    ask = 'for word; do PATH=/nowhere command -v "$word"; done; true'
    own = subprocess.check_output(["/bin/sh", "-c", ask, "sh", *filter(None, words)], text=True)
    assert {"echo", "umask", "while"} <= set(own.split()) <= plain._OWN_WORDS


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
    until(lambda: psutil.Process(pid).name() == "sleep")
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


def test_a_script_that_ends_in_setsid_or_signals_its_parent_has_a_shell(box):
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
