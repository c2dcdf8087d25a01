"""pycron with its defaults, beside other schedulers. Jobs measure their own lateness."""

import contextlib
import math
import re
import statistics
import time
from collections import Counter, defaultdict
from functools import partial

import psutil

from benchmarks import measure
from benchmarks.compare import BARE_LOOP, BEST, LEVEL, OURS, Row, Target, in_turns
from benchmarks.ledger import lateness_in_order
from benchmarks.measure import STAMP, cpu_seconds, fetch, rss, scratch, total
from benchmarks.schedulers import cronstable, only_at, schedulers
from tests.harness import EVERY_SECOND, free_port, is_listening, until

TITLE = "Beside other schedulers"

COMMAND = "date +job{}/%s.%N >> stamps"
WRITTEN = re.compile(r"job(\d+)/(\d+\.\d{9})")

WHOLE_TREE = "Memory is the resident size of all the processes that a scheduler keeps."


def stamps_by_job(box):
    found = defaultdict(list)
    for job, stamp in WRITTEN.findall(box.read("stamps")):
        found[int(job)].append(float(stamp))
    return found


def punctuality(options, start, jobs, slots, step):
    """The median lateness, its own CPU a run and the slots lost, after one slot to warm up."""
    loading = 0.8 + jobs / (500 if start is cronstable else 1000)  # its YAML is slow to read
    due = measure.window(1 + slots, loading * options.patience, step)
    with scratch() as box:
        pid = start(box, [(only_at(due), COMMAND.format(number)) for number in range(jobs)]).pid
        # Readings are taken well ahead of the second, as a scheduler may prepare for it.
        measure.sleep_until(due[1] - 0.2)
        before = cpu_seconds(pid)
        measure.sleep_until(due[-1] + (step - 0.85))
        with contextlib.suppress(AssertionError):
            until(lambda: sum(map(len, stamps_by_job(box).values())) >= jobs * len(due), 5)
        used, stamps = cpu_seconds(pid) - before, stamps_by_job(box)
    late = [each for job in range(jobs) for each in lateness_in_order(due, stamps[job])[1:]]
    lost = late.count(math.inf)
    return statistics.median(late) * 1000, used / max(1, len(late) - lost) * 1000, lost


def for_each_scheduler(options, **shape):
    """The figures, and a note that names whoever left slots unrun in any round."""
    starters, losses = schedulers(options), Counter()

    def take(name):
        late, used, lost = punctuality(options, starters[name], **shape)
        assert not (lost and name == OURS), f"{lost} slots did not run; is the machine busy?"
        losses[name] += lost
        return {"late": late, "cpu": used}

    found = in_turns(options, {name: name for name in starters}, take)
    told = (f"{name} left {n:,} slots unrun, which count as late." for name, n in (+losses).items())
    return found, " ".join(told)


def one_job(options):
    found, losses = for_each_scheduler(options, jobs=1, slots=3, step=1)
    return [Row("Lateness, 1 job (ms)", found["late"], Target(BEST, 1), losses)]


def burst(options):
    found, losses = for_each_scheduler(options, jobs=1000, slots=1, step=3 * options.patience)
    return [
        Row("Lateness, 1,000 at once (ms)", found["late"], Target(BEST, 1), losses),
        Row("Own CPU a run (ms)", found["cpu"], Target(BEST, 1)),
    ]


def is_bound(pid, port):
    """Found without connecting, which might start a server."""
    sockets = (each for process in measure.tree(pid) for each in process.net_connections())
    with contextlib.suppress(psutil.NoSuchProcess):
        return any(each.laddr.port == port for each in sockets)


def ten_jobs(stack, start, service):
    """Starts it, and yields when it has run each job thrice, has been measured, and is done."""
    box, port = stack.enter_context(scratch()), free_port()
    jobs = [(EVERY_SECOND, f"{STAMP} # {number}") for number in range(10)]
    pid = start(box, jobs, **({service: port} if service else {})).pid
    yield
    until(lambda: len(box.lines("stamps")) >= 30 and (not service or is_bound(pid, port)), 60)
    for _ in range(3 if service == "metrics" else 0):
        assert b"# TYPE" in fetch(port, "/metrics")
    yield
    yield total(pid, rss)
    if service == "dashboard":
        assert b"<html" in fetch(port, "/").lower()
    yield


def memory(options):
    """Sizes do not depend on the machine's load, so all of these run together."""
    able = {None: (), "metrics": ("supercronic", "cronstable"), "dashboard": ("cronstable",)}
    sizes = {service: defaultdict(list) for service in able}
    for _ in range(options.rounds):
        with contextlib.ExitStack() as stack:
            running = {
                (service, name): ten_jobs(stack, start, service)
                for service, names in able.items()
                for name, start in schedulers(options, *names).items()
            }
            for _ in ("start", "warm up"):
                list(map(next, running.values()))
            time.sleep(0.3)
            measure.sleep_until_phase(1, 0.6)  # when no job runs
            for (service, name), each in running.items():
                sizes[service][name].append(next(each))
            list(map(next, running.values()))
    plain, metrics, dashboard = (
        {name: statistics.median(values) for name, values in each.items()}
        for each in sizes.values()
    )
    unopened = Target(None, round(plain[OURS] * LEVEL, 1))
    between = (
        "With metrics it is read between scrapes, so a process that lasts for one is left out."
    )
    as_without = "An unopened dashboard's target is pycron's own size without it, plus 5%."
    return [
        Row("Memory, 10 jobs (MB)", plain, Target("APScheduler", 1 / 1.4), WHOLE_TREE),
        Row("With metrics, after scrapes (MB)", metrics, Target("cronstable", 1 / 2), between),
        Row("With a dashboard that nobody has open (MB)", dashboard, unopened, as_without),
    ]


def loading(options):
    def take(start):
        with scratch() as box:
            process = start(box, list(measure.quiet_jobs(10_000)))
            # pycron's checks wait for a second or two, which would pass for idle.
            peak = measure.peak_memory(process.pid, seconds=3.5)
            used, helped = measure.wait_until_idle(process.pid)
            assert process.poll() is None, box.log
            size = total(process.pid, rss)
            return {"memory": size, "peak": max(peak, size), "cpu": used, "all": used + helped}

    found = in_turns(options, schedulers(options), take)
    del found["cpu"][BARE_LOOP], found["all"][BARE_LOOP]  # it parses no schedule
    checks = "Once running, pycron checks each job as `doctor` does, in a child. No peer does."
    return [
        Row("Memory, 10,000 jobs (MB)", found["memory"], Target(BEST, 1 / 2), WHOLE_TREE),
        Row("The same, at its highest while loading (MB)", found["peak"], Target(BEST, 1 / 2)),
        Row("CPU to load them (s)", found["cpu"]),
        Row("The same, with their children (s)", found["all"], Target("cronstable", 1), checks),
    ]


def scrape(options):
    def take(start):
        with scratch() as box:
            pid = start(box, list(measure.quiet_jobs(10_000)), metrics=(port := free_port())).pid
            until(partial(is_listening, port), 60)
            measure.wait_until_idle(pid)
            assert fetch(port, "/metrics").count(b"\n") > 10_000
            time.sleep(1.1)  # so that an answer which is kept for a second does not count
            return {"time": measure.seconds(partial(fetch, port, "/metrics")) * 1000}

    found = in_turns(options, schedulers(options, "cronstable"), take)
    note = "None of the 10,000 jobs has run, and supercronic has no metrics for a job until it has."
    return [Row("`/metrics` at 10,000 jobs (ms)", found["time"], Target(None, 150), note)]


WORKLOADS = [one_job, burst, memory, loading, scrape]
