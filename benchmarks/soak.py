"""A long, busy run, to show whether anything grows."""

import subprocess
import time

import psutil

from benchmarks.measure import MB, header, row, rss, scratch
from tests.harness import EVERY_SECOND, entry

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
        + entry(
            "quiet",
            EVERY_SECOND,
            "date -d $PYCRON_SCHEDULED_AT +\\%s >> slots; date +%s.%N >> stamps",
        )
    )


def soak(options):
    """200 runs a second, with reloads, timeouts, output floods and readers"""
    length, periods = round(1200 * options.scale), 5
    header(
        "Until minute", "Runs", "Memory (MB)", "Descriptors", "Journal (MB)", "Worst lateness (ms)"
    )
    with scratch() as box:
        scheduler = psutil.Process(box.start(crontab(0), stdout=subprocess.DEVNULL).pid)
        reading = "; ".join(f"pycron {words}" for words in READERS)
        for script in (f"while :; do {reading}; sleep 1; done", "exec pycron logs -f"):
            box.spawn(["sh", "-c", script], stdout=subprocess.DEVNULL)
        began, reloads, seen, worst, memory = time.monotonic(), 0, 0, [], []
        for period in range(1, periods + 1):
            samples = []
            while (age := time.monotonic() - began) < length * period / periods:
                size = sum(path.stat().st_size for path in box.state.glob("journal.db*"))
                samples.append((rss(scheduler.pid), scheduler.num_fds(), size / MB))
                if age // 10 > reloads:
                    box.write("crontab", crontab(reloads := reloads + 1))
                time.sleep(0.37)
            pairs = list(zip(box.lines("slots"), box.lines("stamps"), strict=False))
            worst.append(max(float(stamp) - int(slot) for slot, stamp in pairs[seen:]) * 1000)
            seen, runs = len(pairs), sum(job["runs"] for job in box.json("stats"))
            memory.append(max(samples)[0])
            row(age / 60, runs, *map(max, zip(*samples, strict=True)), worst[-1])
        slots = sorted(map(int, box.lines("slots")))
        print(f"\nEach figure is the highest of its period. There were {reloads} reloads.")
        assert slots == list(range(slots[0], slots[-1] + 1)) and max(worst) < 1000
        assert max(memory) < 1.5 * memory[0]
        assert box.stop() == 0 and "Traceback" not in box.log, box.log


WORKLOADS = [soak]
