"""Scratch folders, clocks and tables."""

import contextlib
import itertools
import math
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil

from tests.harness import Box

MB = 1e6
STAMP = "date +%s.%N >> stamps"
TOKEN = "benchmark-token"

program = Path(sys.executable).with_name("pycron")  # --program names another


@contextlib.contextmanager
def scratch(kind=Box):
    box = kind(Path(tempfile.mkdtemp(prefix="pycron-bench-")))
    box.python = [str(program)]
    try:
        yield box
    finally:
        box.close()
        shutil.rmtree(box.folder, ignore_errors=True)


def bare_python():
    """That of the program's own environment, if it is in one."""
    beside = program.with_name("python")
    return [beside if beside.exists() else sys.executable, "-c", "pass"]


def tree(pid):
    top = psutil.Process(pid)
    return [top, *top.children(recursive=True)]


def cpu_seconds(pid):
    """All of one process's threads and none of its children, to the nanosecond."""
    return time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid(3) gives


def total(pid, reading):
    """Over a process and all those below it, so take it while no job runs."""
    found = 0
    for process in tree(pid):
        with contextlib.suppress(psutil.NoSuchProcess, OSError):
            found += reading(process.pid)
    return found


def rss(pid):
    return psutil.Process(pid).memory_info().rss / MB


def peak_memory(pid, seconds):
    """Watch a process and its children, and return the most that they held in two looks running.

    A single look would count a parent twice if it caught a child that has yet to `exec`.
    """
    sizes, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        sizes.append(total(pid, rss))
        time.sleep(0.01)
    return max(map(min, itertools.pairwise(sizes)))


def wake_ups(pid):
    threads = (psutil.Process(thread.id) for thread in psutil.Process(pid).threads())
    return sum(thread.num_ctx_switches().voluntary for thread in threads)


def cpu_of_helpers(pid):
    times = psutil.Process(pid).cpu_times()
    return times.children_user + times.children_system + total(pid, cpu_seconds) - cpu_seconds(pid)


def wait_until_idle(pid):
    """The CPU that it has used by then: its own, and that of the helpers that it ran."""
    before = -1
    while abs((used := cpu_seconds(pid) + cpu_of_helpers(pid)) - before) > 0.01:
        before = used
        time.sleep(1.1)  # work may be put off until the next second
    return cpu_seconds(pid), cpu_of_helpers(pid)


def sleep_until(moment):
    time.sleep(max(0, moment - time.time()))


def sleep_until_phase(period, phase):
    time.sleep((phase - time.time()) % period)


def window(count, after=0.5, step=1):
    """Slots that are fixed now, before anything has run."""
    opening = math.ceil(time.time() + after)
    return range(opening, opening + count * step, step)


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def median_seconds(action, budget=1.5, least=3):
    action()
    times, deadline = [], time.monotonic() + budget
    while len(times) < least or time.monotonic() < deadline:
        times.append(seconds(action))
    return statistics.median(times)


def command(box, *argv, statuses=(0,)):
    def run():
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        done = subprocess.run(argv, cwd=box.folder, env=box.env, stderr=subprocess.PIPE, **streams)
        is_error = done.returncode and done.stderr  # `status` exits with 1 for a mere concern
        assert done.returncode in statuses and not is_error, (
            argv,
            done.returncode,
            done.stderr[-500:],
        )

    return run


def fetch(port, path, method="GET", status=200):
    """The body. No proxy is asked, and no redirection is followed."""
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    headers = {"Authorization": f"Bearer {TOKEN}"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", None, headers, method=method)
    with opener.open(request, timeout=120) as response:
        body = response.read()
    assert response.status == status, (method, path, response.status, body[:300])
    return body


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
    if value == math.inf:
        return "never"
    return f"{value:,.0f}" if isinstance(value, int) or value >= 99.95 else f"{value:.3g}"


def header(*titles):
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells):
    print(f"| {' | '.join(map(figure, cells))} |")
