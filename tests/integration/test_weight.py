"""The scheduler holds no library that it is not using."""

import contextlib
import http.client
import os
import signal
import subprocess
import sys

import psutil
import pytest

from pycron.process import portable, procfs
from tests.harness import entry, free_port, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems need psutil")

LIBRARIES = """
    apprise argparse asyncio dataclasses decimal difflib email hashlib http icalendar
    inspect jinja2 logging pathlib prometheus_client psutil redis requests rich
    sentry_sdk ssl starlette tomllib traceback typer unicodedata urllib uuid zoneinfo
"""
OUR_OWN = """
    cli client cluster compat simulation web config.ical config.toml doctor.jobs journal.migration
"""
HEAVY = {*LIBRARIES.split(), *(f"pycron.{name}" for name in OUR_OWN.split())}
TELL_MODULES = """
import os, signal, sys
usual = set(sys.modules)
path = os.path.join(os.path.dirname(__file__), "../modules")  # the dashboard works in /
def tell(*_):
    with open(path + ".new", "w") as file:
        print(*sys.modules.keys() - usual, file=file)
    os.rename(path + ".new", path)
signal.signal(signal.SIGURG, tell)
"""


def test_after_runs_a_timeout_and_a_reload_it_holds_no_heavy_module(box):
    box.write("site/sitecustomize.py", TELL_MODULES)
    text = entry("a", "@reboot", "sleep 60", "timeout=200ms") + entry("b", "* * * * * *", "echo b")
    scheduler = box.start(text, env=box.env | {"PYTHONPATH": str(box.folder / "site")})
    box.wait_for("a", "timed_out")
    box.wait_for("b", "succeeded")
    box.run("reload")
    scheduler.send_signal(signal.SIGURG)
    modules = set(until(lambda: box.read("modules")).split())
    assert "pycron.core.scheduler" in modules
    assert modules & HEAVY == set()


def test_neither_a_scheduler_nor_its_dashboard_holds_the_cli(box):
    box.write("site/sitecustomize.py", TELL_MODULES)
    address = f"127.0.0.1:{free_port()}"
    scheduler = box.start(
        "", "--web", address, env=box.env | {"PYTHONPATH": str(box.folder / "site")}
    )
    with contextlib.closing(http.client.HTTPConnection(address, timeout=20)) as connection:
        connection.request("GET", "/")  # the dashboard's process starts at the first request
        connection.getresponse().close()
    [dashboard] = psutil.Process(scheduler.pid).children()
    for process, its_own in ((scheduler, "pycron.core.scheduler"), (dashboard, "starlette")):
        process.send_signal(signal.SIGURG)
        modules = set(until(lambda: box.read("modules")).split())
        (box.folder / "modules").unlink()
        assert its_own in modules
        assert modules & {"typer", "pycron.cli"} == set()


def test_proc_and_psutil_agree_about_a_process(box):
    program = box.folder / "a) Z (b"
    program.symlink_to("/bin/sh")
    words = [program, "-c", "echo up; read line"]
    child = box.spawn(words, stdin=subprocess.PIPE, env={"A": "b=c\n", "D": ""})
    until(lambda: box.log)
    times = []
    for system in (procfs, portable):
        birth, parent = system.birth_and_parent(child.pid)
        times.append(system.time_of(birth))
        assert parent == os.getpid()
        assert child.pid in system.pids()
        assert system.variables(child.pid) == {"A": "b=c\n", "D": ""}
    assert times[0] == pytest.approx(times[1], abs=0.01)
    assert procfs.real_owner(child.pid) == (os.getuid(), os.getgid())
    child.stdin.close()
    for reap in (os.WNOWAIT, 0):  # first a zombie, and then gone
        os.waitid(os.P_PID, child.pid, os.WEXITED | reap)
        for system in (procfs, portable):
            with pytest.raises(system.GONE_OR_HIDDEN):
                system.birth_and_parent(child.pid)
