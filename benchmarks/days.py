"""What a scheduler costs on a day with little to do, which is most days."""

import contextlib
import math
import time
from typing import NamedTuple

from benchmarks import measure
from benchmarks.compare import BARE_LOOP, LEVEL, Row, Target
from benchmarks.measure import cpu_seconds, scratch, total, wake_ups
from benchmarks.schedulers import schedulers
from tests.harness import until

TITLE = "An idle day and an ordinary day"

DAY = 86_400
PERIOD = 300  # pycron looks at its files this often, so a window holds a whole number of these
AFTER_START = 63  # pycron first looks at its jobs' programs a minute after it starts
AFTER_RUN = 15  # the second of the minute at which the window opens and closes
EACH_MINUTE = "0 * * * * *", "date +%s >> runs"


class Cost(NamedTuple):
    cpu: float
    wake_ups: float


def nightly_jobs():
    """Return twenty daily jobs, none of which is due in the next four hours."""
    hour = time.gmtime().tm_hour
    return [
        (f"0 {number * 3} {(hour + 5 + number % 6) % 24} * * *", f"true --customer {number}")
        for number in range(20)
    ]


def cost_so_far(pid, has_run_jobs):
    """Add up every thread of a scheduler and of its helpers. Call it while no job runs.

    The kernel keeps one sum for the CPU of all children that have ended. That is counted only
    where no job has run, so that all of them were helpers.
    """
    cpu = (
        total(pid, cpu_seconds) if has_run_jobs else cpu_seconds(pid) + measure.cpu_of_helpers(pid)
    )
    return Cost(cpu, total(pid, wake_ups))


def watch(options, length):
    """Return the cost of a day for each scheduler, idle and ordinary, from one shared window."""
    starters = schedulers(options)
    del starters[BARE_LOOP]  # it reads no schedule
    with contextlib.ExitStack() as stack:
        boxes, processes = {}, {}
        for name, start in starters.items():
            for is_ordinary in (False, True):
                jobs = nightly_jobs() + ([EACH_MINUTE] if is_ordinary else [])
                boxes[name, is_ordinary] = box = stack.enter_context(scratch())
                processes[name, is_ordinary] = start(box, jobs)

        def runs():
            return {name: len(boxes[name, True].lines("runs")) for name in starters}

        def costs():
            assert all(process.poll() is None for process in processes.values())
            return {side: cost_so_far(process.pid, side[1]) for side, process in processes.items()}

        time.sleep(AFTER_START)
        until(lambda: all(runs().values()), 60, every=0.5)
        measure.sleep_until_phase(60, AFTER_RUN)
        runs_before, before = runs(), costs()
        time.sleep(length)
        after = costs()
        assert runs() == {name: count + length // 60 for name, count in runs_before.items()}
    windows = DAY / length
    return {
        side: Cost(
            (after[side].cpu - before[side].cpu) * windows,
            (after[side].wake_ups - before[side].wake_ups) * windows,
        )
        for side in processes
    }


def idle_and_ordinary(options):
    """Run one round only, with all the schedulers at once, as they hardly use the machine."""
    length = math.ceil((options.seconds or PERIOD) / PERIOD) * PERIOD
    found = watch(options, length)
    idle, ordinary = (
        {name: cost for (name, is_ordinary), cost in found.items() if is_ordinary == wanted}
        for wanted in (False, True)
    )

    def cpu(day):
        return {name: cost.cpu for name, cost in day.items()}

    def woken(day):
        return {name: round(cost.wake_ups) for name, cost in day.items()}

    note = (
        f"A window of {length:,} seconds is scaled to a day. It leaves out the nightly runs, "
        "pycron's look at their programs every 50 minutes, and the wake-ups of threads and "
        "helpers that ended within it."
    )
    half, level = Target("cronstable", 1 / 2), Target("cronstable", LEVEL)
    return [
        Row("An idle day: CPU (s)", cpu(idle), half, note),
        Row("An idle day: wake-ups", woken(idle), half),
        Row("An ordinary day: CPU (s)", cpu(ordinary), level),
        Row("An ordinary day: wake-ups", woken(ordinary)),
    ]


WORKLOADS = [idle_and_ordinary]
