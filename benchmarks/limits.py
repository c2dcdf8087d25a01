"""Each stated limit, at it and just over it."""

import subprocess
import time

from benchmarks.measure import MB, header, quiet_jobs, row, scratch
from benchmarks.schedulers import crontab

CAP = ["prlimit", f"--as={2 << 30}", "timeout", "120"]
CHECK = ["check", "input"]


def padded(size):
    """One job, and comments up to that many bytes."""
    text = "@daily true\n" + ("#" * 99 + "\n") * (size // 100 + 1)
    return text[:size]


def env_file(box, size):
    box.write("env", "A=1\n" + padded(size + 7)[11:])
    return "# pycron: name=a env-file=env\n@daily true\n"


# Each gives the command's words, and the text of the file named `input`.
LIMITS = {
    "A file of 32 MiB": (32 << 20, lambda box, size: (CHECK, padded(size))),
    "A line of 64 KiB": (64 << 10, lambda box, size: (CHECK, "@daily echo ".ljust(size, "x"))),
    "200,000 jobs": (200_000, lambda box, size: (CHECK, crontab(quiet_jobs(size)))),
    "An env-file of 1 MiB": (
        1 << 20,
        lambda box, size: (["trigger", "a", "--file", "input"], env_file(box, size)),
    ),
    "1,000,000 waiting tasks": (
        10**6,
        lambda box, size: (["submit", "--batch", "input"], "true\n" * size),
    ),
    "1,000,000 times from `next`": (
        10**6,
        lambda box, size: (["next", "* * * * * *", "--until", f"{size}s"], ""),
    ),
}


def attempt(prepare, size):
    """The exit status, the seconds and the peak memory."""
    with scratch() as box:
        words, text = prepare(box, size)
        box.write("input", text)
        del text
        # A child's peak starts at its parent's, so a small program stands between.
        timed = ["/usr/bin/env", "time", "-o", "peak", "-f", "%M"]
        began = time.monotonic()
        status = box.spawn([*CAP, *timed, *box.python, *words], stdin=subprocess.DEVNULL).wait()
        seconds = time.monotonic() - began
        assert "Traceback" not in box.log, box.log
        return status, seconds, int(box.lines("peak")[-1]) * 1024 / MB


def limits(options):
    """The limits, under caps of 2 GiB and two minutes"""
    header("Limit", "At it: seconds", "MB", "One over, refused: seconds", "MB")
    for title, (limit, prepare) in LIMITS.items():
        (accepted, *at), (refused, *over) = attempt(prepare, limit), attempt(prepare, limit + 1)
        row(title, *at, *over)
        assert accepted == 0 and refused in (1, 2), (accepted, refused)


WORKLOADS = [limits]
