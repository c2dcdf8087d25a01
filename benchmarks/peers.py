"""pycron with its defaults, beside its peers. Jobs measure their own lateness."""

import random
import resource
import statistics
import subprocess
import sys
import time
from datetime import datetime
from importlib.metadata import version
from zoneinfo import ZoneInfo

from benchmarks import measure
from benchmarks.measure import STAMP, cpu_seconds, header, row, rss, scratch
from benchmarks.schedulers import RIVALS, pycron, schedulers
from pycron.schedule.parse import parse_schedule
from pycron.schedule.zones import get_zone
from tests.harness import EVERY_SECOND, until

ROUNDS = 3
EXPRESSIONS = (
    *("* * * * *", "*/5 * * * *", "0 * * * *", "30 2 * * *", "0 9-17 * * 1-5", "15 3 * * 0"),
    *("0 0 1 * *", "0 0 L * *", "0 12 * * 5#2", "0 0 1 1 *", "7,37 */3 10-20 3-11 *"),
)


def lateness_ms(box, period, skip):
    return statistics.median(float(line) % period for line in box.lines("stamps")[skip:]) * 1000


def one_job(start):
    with scratch() as box:
        start(box, [(EVERY_SECOND, STAMP)])
        until(lambda: box.read("stamps"))
        time.sleep(12)
        return [lateness_ms(box, 1, skip=1)]


def burst(start):
    with scratch() as box:
        pid = start(box, [("*/5 * * * * *", f"{STAMP} # {n}") for n in range(1000)]).pid
        until(lambda: box.read("stamps"), timeout=60)
        measure.sleep_until_phase(5, 4.5)
        before, skip = cpu_seconds(pid), len(box.lines("stamps"))
        time.sleep(15)
        assert len(box.lines("stamps")) - skip == 3000
        return lateness_ms(box, 5, skip), (cpu_seconds(pid) - before) / 3000 * 1000


def ten_jobs(start):
    with scratch() as box:
        pid = start(box, [(EVERY_SECOND, f"{STAMP} # {n}") for n in range(10)]).pid
        until(lambda: len(box.lines("stamps")) >= 30)
        return [rss(pid)]


def ten_thousand_jobs(start):
    with scratch() as box:
        pid = start(box, list(measure.quiet_jobs(10_000))).pid
        used = measure.wait_until_idle(pid)
        return rss(pid), used


def lines_a_second(start, *flags, count=3_000_000):
    flood = f"{STAMP}; yes {'x' * 69} | head -n {count}; {STAMP}"
    with scratch() as box:
        start(box, [(EVERY_SECOND, f"test -e stamps || {{ {flood}; }}")], *flags)
        began, ended = map(float, until(lambda: len(s := box.lines("stamps")) == 2 and s, 120))
        time.sleep(3)
        logged = int(subprocess.check_output(["grep", "-c", "x" * 69, box.folder / "log"]))
        assert logged == count or start is not pycron  # a peer may drop lines
        return [logged / (ended - began) / 1e6]


def scheduling(options):
    """Beside other schedulers"""
    # A burst's pipes must fit for the peers too.
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (16384, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    starters = schedulers(options)
    print(f"cronstable {version('cronstable')}, APScheduler {version('apscheduler')}\n")
    header("Workload", *starters, "Lead over cronstable")
    tagging = [name for name in starters if name not in ("APScheduler", "bare loop")]
    for workload, titles, names in (
        (one_job, ["Lateness, 1 job a second (ms)"], starters),
        (burst, ["Lateness, 1,000 jobs at once (ms)", "CPU a run in that burst (ms)"], starters),
        (ten_jobs, ["Memory, 10 jobs (MB)"], starters),
        (ten_thousand_jobs, ["Memory, 10,000 jobs (MB)", "CPU to load them (s)"], starters),
        (lines_a_second, ["Tagged output (million lines a second)"], tagging),
    ):
        # The schedulers take turns, so that a slow spell of the machine falls on all of them.
        rounds = [{name: workload(starters[name]) for name in names} for _ in range(ROUNDS)]
        for index, title in enumerate(titles):
            values = {n: statistics.median(each[n][index] for each in rounds) for n in names}
            lead = values["cronstable"] / values["pycron"]
            lead = 1 / lead if workload is lines_a_second else lead
            row(title, *(values.get(name, "") for name in starters), f"{lead:.2f}×")
    as_json = [lines_a_second(pycron, "--log-format", "json")[0] for _ in range(ROUNDS)]
    row("The same as JSON", statistics.median(as_json), *[""] * len(starters))


def next_time(options):
    """The next fire time, in microseconds"""
    from croniter import croniter
    from cronsim import CronSim
    from cronstable.cronexpr import CronTab

    zone, pick = "America/New_York", random.Random(1)
    instants = [pick.randrange(1_800_000_000, 1_830_000_000) for _ in range(1000)]
    moments = [datetime.fromtimestamp(instant, ZoneInfo(zone)) for instant in instants]

    def with_croniter(text):
        parsed = croniter(text)
        return lambda moment: parsed.get_next(datetime, moment)

    def with_cronsim(text):
        return lambda moment: next(CronSim(text, moment))  # it can only start by parsing

    libraries = {
        "pycron": (lambda text: parse_schedule(text, get_zone(zone))[0].next_after, instants),
        "cronstable": (lambda text: CronTab(text).next, moments),
        "croniter": (with_croniter, moments),
        "cronsim": (with_cronsim, moments),
    }

    def microseconds(step, inputs):
        return measure.median_seconds(lambda: list(map(step, inputs)), 0.1) / len(inputs) * 1e6

    means = [
        statistics.geometric_mean(microseconds(parse(text), inputs) for text in EXPRESSIONS)
        for parse, inputs in libraries.values()
    ]
    header("", *libraries, "Lead over cronstable")
    row(f"Geometric mean of {len(EXPRESSIONS)} expressions", *means, f"{means[1] / means[0]:.2f}×")


def idle(options):
    """Idle"""
    header("Jobs", "Wake-ups a second", "CPU a second (ms)")
    for count in (10, 10_000):
        with scratch() as box:
            pid = pycron(box, list(measure.quiet_jobs(count))).pid
            used, woken = measure.wait_until_idle(pid), measure.wake_ups(pid)
            time.sleep(20)
            row(count, (measure.wake_ups(pid) - woken) / 20, (cpu_seconds(pid) - used) / 20 * 1000)


def drain(count, work):
    with scratch() as box:
        box.write("batch", "".join(f"{work}echo {number} >> done\n" for number in range(count)))
        done, rates = box.folder / "done", []
        xargs = ["xargs", "-a", "batch", "-d", "\n", "-n", "1", "-P", "2", "sh", "-c"]
        for argv in (xargs, [sys.executable, RIVALS / "bare_queue.py", "batch"]):
            began = time.monotonic()
            measure.command(box, *argv)()
            rates.append(count / (time.monotonic() - began))
            size = done.stat().st_size
            done.write_text("")
        began = time.monotonic()
        box.run("submit", "--batch", "batch")
        accepted, began = time.monotonic() - began, time.monotonic()
        pid, memory = box.start("", "--max-tasks", 2).pid, []
        until(lambda: memory.append(rss(pid)) or done.stat().st_size >= size, timeout=600)
        rate = count / (time.monotonic() - began)
        assert sorted(map(int, box.lines("done"))) == list(range(count))
    levels = f"{memory[len(memory) // 10]:.1f}, {memory[-1]:.1f}"
    return accepted, rate, *rates, f"{rate / rates[0]:.0%}", levels


def tasks(options):
    """One-off tasks, two at a time"""
    rates = "pycron, a second", "`xargs -P 2`", "Bare loop", "Share of `xargs`"
    header("Tasks", "Accepted in (s)", *rates, "Memory, early and late (MB)")
    row("100,000 of `echo`", *drain(100_000, ""))
    row("3,000 of `sleep 0.01`", *drain(3000, "sleep 0.01; "))


WORKLOADS = [scheduling, next_time, idle, tasks]
