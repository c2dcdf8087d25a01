"""What a command loads, and how the CLI's process becomes the scheduler's."""

import sys
from pathlib import Path

import psutil
import pytest

from pycron.cli.commands import COMMANDS
from tests.harness import entry, free_port, until

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
HOOK = "--notify-command", "true hunter2"
REFUSE_PWRITE = """
import os
def refuse(*_):
    open("refused", "w").close()
    raise PermissionError
os.pwrite = refuse
"""


def command_line(process):
    return Path(f"/proc/{process.pid}/cmdline").read_text().rstrip("\0").split("\0")


@on_linux
def test_the_schedulers_command_line_holds_no_secret(box):
    scheduler = box.start("", *HOOK)
    assert command_line(scheduler) == ["pycron", "run", "crontab"]
    assert psutil.Process(scheduler.pid).name() == "pycron"
    assert f"@pycron:{scheduler.pid}:{box.state}" in Path("/proc/net/unix").read_text()


@on_linux
def test_a_command_line_that_cannot_be_overwritten_holds_no_secret_either(box):
    box.write("site/sitecustomize.py", REFUSE_PWRITE)
    box.env["PYTHONPATH"] = str(box.folder / "site")
    scheduler = box.start("", *HOOK, wait=False)
    until((box.folder / "refused").exists)
    assert "hunter2" not in " ".join(command_line(scheduler))
    assert command_line(scheduler)[-1] == str(box.state)


@on_linux
def test_the_title_is_the_same_with_a_dashboard(box):
    scheduler = box.start("", *HOOK, "--web", f"127.0.0.1:{free_port()}")
    assert command_line(scheduler) == ["pycron", "run", "crontab"]


def test_the_scheduler_imports_nothing_from_its_working_directory(box):
    box.write("sqlite3.py", "raise SystemExit('the application was imported')")
    box.python = [sys.executable, "-m", "pycron"]
    box.start(entry("a", "@reboot", "true"))
    assert "the application" not in box.log


def test_a_question_loads_no_slow_library(box):
    box.start(entry("a", "@daily", "true"))
    box.python = [sys.executable, "-X", "importtime", "-P", "-m", "pycron"]
    slow = {"psutil", "pycron.core", "pycron.config.load", "rich"}
    for words in (["next", "@daily"], ["ls"], ["logs"], ["status"], ["health"], ["why", "a"]):
        lines = box.run(*words).stderr.splitlines()
        assert {line.rpartition(" ")[2] for line in lines} & slow == set()


def test_the_help_gives_each_command_one_whole_line(box):
    lines = box.run("--help").stdout.splitlines()
    listed = [line for line in lines[lines.index("Start here:") : -1] if line.startswith("  ")]
    assert [line.split()[0] for line in listed] == list(COMMANDS)
    assert max(map(len, lines)) <= 80
    assert box.run(expect=2).stderr.splitlines() == lines
    assert "did you mean logs?" in box.run("lgos", expect=2).stderr
