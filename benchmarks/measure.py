"""Scratch folders, clocks and tables."""

import contextlib
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from tests.harness import Box

MB = 1e6
STAMP = "date +%s.%N >> stamps"


@contextlib.contextmanager
def scratch(kind=Box):
    box = kind(Path(tempfile.mkdtemp(prefix="pycron-bench-")))
    box.python = [shutil.which("pycron", path=box.env["PATH"])]
    try:
        yield box
    finally:
        box.close()
        shutil.rmtree(box.folder, ignore_errors=True)


def cpu_seconds(pid):
    """All of one process's threads and none of its children, to the nanosecond."""
    return time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid(3) gives


def rss(pid):
    return psutil.Process(pid).memory_info().rss / MB


def wake_ups(pid):
    threads = (psutil.Process(thread.id) for thread in psutil.Process(pid).threads())
    return sum(thread.num_ctx_switches().voluntary for thread in threads)


def wait_until_idle(pid):
    """The CPU that it has used by then."""
    before = -1
    while (used := cpu_seconds(pid)) - before > 0.01:
        before = used
        time.sleep(1)
    return used


def sleep_until_phase(period, phase):
    time.sleep((phase - time.time()) % period)


def median_seconds(action, budget=1.5, least=3):
    action()
    times, deadline = [], time.monotonic() + budget
    while len(times) < least or time.monotonic() < deadline:
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def command(box, *argv):
    def run():
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(argv, cwd=box.folder, env=box.env, check=True, **quiet)

    return run


def quiet_jobs(count):
    """Varied schedules, none of which is due in the next hour."""
    pick, hour = random.Random(count), time.gmtime().tm_hour
    for number in range(count):
        days = pick.choice(["* * *"] * 5 + ["* * 1-5", "* * 0", f"{pick.randint(1, 28)} * *"])
        clock = f"{pick.randrange(60)} {(hour + pick.randint(2, 22)) % 24}"
        yield f"0 {clock} {days}", f"./report.sh --customer {number} > /dev/null"


def figure(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:.3g}"


def header(*titles):
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells):
    print(f"| {' | '.join(map(figure, cells))} |")
