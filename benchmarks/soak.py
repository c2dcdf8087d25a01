"""A long, busy run, to show whether anything grows."""

import math
import shlex
import subprocess
import time

import psutil

from benchmarks.ledger import CLOCK, lateness_by_slot
from benchmarks.measure import MB, header, row, rss, scratch, window
from tests.harness import EVERY_SECOND, entry

PERIODS = 5
READERS = "ls", "logs -n 50", "logs --failed", "stats", "ps", "health", "why busy0"


def crontab(version):
    """The quiet job comes last, so that it starts behind all the others."""
    busy = "".join(entry(f"busy{number}", EVERY_SECOND, "echo working") for number in range(197))
    return (
        busy
        + entry("stuck", EVERY_SECOND, "sleep 60", "timeout=500ms")
        + entry("failing", EVERY_SECOND, "echo no >&2; exit 1", "retries=1 retry-delay=200ms")
        + entry("flood", "*/2 * * * * *", f"yes {'x' * 69} | head -c 20000000")
        + f"* * * * * * echo version {version}\n"
        + entry("quiet", EVERY_SECOND, CLOCK)
    )


def start_readers(box):
    program = shlex.join(box.python)
    reading = "; ".join(f"{program} {words}" for words in READERS)
    for script in (f"while :; do {reading}; sleep 1; done", f"exec {program} logs -f"):
        box.spawn(["sh", "-c", script], stdout=subprocess.DEVNULL)


def worst_lateness(box, slots):
    """A slot is given five seconds before it counts as lost."""
    while True:
        worst = max(lateness_by_slot(slots, box.lines("stamps")))
        if math.isfinite(worst) or time.time() > slots[-1] + 5:
            return worst
        time.sleep(0.1)


def soak(options):
    """200 runs a second, with reloads, timeouts, output floods and readers"""
    period = max(1, round(1200 * options.scale / PERIODS))
    header(
        "Until minute", "Runs", "Memory (MB)", "Descriptors", "Journal (MB)", "Worst lateness (ms)"
    )
    with scratch() as box:
        scheduler = psutil.Process(box.start(crontab(0), stdout=subprocess.DEVNULL).pid)
        start_readers(box)
        due, reloads, memory = window(period * PERIODS), 0, []
        for first in range(0, len(due), period):
            slots, samples = due[first : first + period], []
            while not samples or time.time() < slots.stop:
                size = sum(path.stat().st_size for path in box.state.glob("journal.db*"))
                samples.append((rss(scheduler.pid), scheduler.num_fds(), size / MB))
                if (time.time() - due.start) // 10 > reloads:
                    box.write("crontab", crontab(reloads := reloads + 1))
                time.sleep(0.37)
            worst = worst_lateness(box, slots) * 1000
            runs = sum(job["runs"] for job in box.json("stats"))
            memory.append(max(samples)[0])
            row((first + period) / 60, runs, *map(max, zip(*samples, strict=True)), worst)
        print(f"\nEach figure is the highest of its period. There were {reloads} reloads.")
        assert worst_lateness(box, due) < 1, "a slot was lost or late"
        assert max(memory) < 1.5 * memory[0]
        assert box.stop() == 0 and "Traceback" not in box.log, box.log[-2000:]


WORKLOADS = [soak]
