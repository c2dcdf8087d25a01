"""Pipelines beside cronstable's DAGs, and `simulate`. The steps time themselves."""

import json
import random
import statistics
import time
from importlib.metadata import version
from itertools import pairwise

from benchmarks import measure
from benchmarks.measure import STAMP, header, row, scratch
from tests.harness import entry, until

ROUNDS = 3
# Each shape gives, for each step in order, the step that it follows.
CHAIN = [None, *range(99)]
FAN = [None, *[0] * 1000]


def pycron(box, shape, schedule):
    triggers = (schedule if parent is None else f"@after s{parent}" for parent in shape)
    lines = (
        entry(f"s{step}", trigger, f"{STAMP} # {step}") for step, trigger in enumerate(triggers)
    )
    box.start("".join(lines), wait=False)


def cronstable(box, shape, schedule):
    """Its DAGs need its state store, as ours need the journal."""
    text = f"state:\n  path: {box.folder / 'store'}\n"
    text += f'dags:\n  - name: steps\n    schedule: "{schedule} *"\n    tasks:\n'
    for step, parent in enumerate(shape):
        text += f"      - id: s{step}\n        command: {json.dumps(f'{STAMP} # {step}')}\n"
        text += "" if parent is None else f"        dependsOn:\n          - s{parent}\n"
    box.spawn(["cronstable", "-c", box.write("jobs.yaml", text)])


def stamps_of(start, shape):
    """When each step ran, for one slot that comes after the scheduler has had time to load."""
    slot = time.gmtime(time.time() + 3 + len(shape) / 200)
    with scratch() as box:
        start(box, shape, f"{slot.tm_sec} {slot.tm_min} {slot.tm_hour} * * *")
        until(lambda: box.read("stamps"), timeout=30)
        until(lambda: len(box.lines("stamps")) >= len(shape), timeout=300)
        stamps = sorted(map(float, box.lines("stamps")))
    assert len(stamps) == len(shape)
    return stamps


def timings(start):
    chain, fan = stamps_of(start, CHAIN), stamps_of(start, FAN)
    step = statistics.median(later - earlier for earlier, later in pairwise(chain))
    return step * 1000, chain[-1] - chain[0], fan[-1] - fan[0]


def steps(options):
    """Pipelines"""
    print(f"cronstable {version('cronstable')}\n")
    header("Workload", "pycron", "cronstable", "Lead over cronstable")
    # The two take turns, so that a slow spell of the machine falls on both.
    count = max(1, round(ROUNDS * options.scale))
    rounds = [(timings(pycron), timings(cronstable)) for _ in range(count)]
    titles = "From one step to the next (ms)", "A chain of 100 (s)", "A fan of 1,000 (s)"
    for index, title in enumerate(titles):
        ours, theirs = (statistics.median(each[side][index] for each in rounds) for side in (0, 1))
        row(title, ours, theirs, f"{theirs / ours:.2f}×")


def ordinary_jobs():
    """A hundred, from every five minutes to once a week."""
    pick = random.Random(1)
    mix = {
        "*/5 * * * *": 2,
        "*/15 * * * *": 5,
        "{minute} * * * *": 18,
        "{minute} {hour} * * *": 50,
        "{minute} {hour} * * 0": 15,
        "@after job{previous}": 10,
    }
    patterns = [pattern for pattern, count in mix.items() for _ in range(count)]
    for number, pattern in enumerate(patterns):
        parts = {"minute": pick.randrange(60), "hour": pick.randrange(24), "previous": number - 50}
        yield entry(f"job{number}", pattern.format(**parts), f"./job {number}")


def simulate(options):
    """`simulate`, for a week of 100 jobs"""
    header("Jobs", "Runs", "The whole command (s)")
    hourly = (entry(f"job{n}", f"{n % 60} * * * *", f"./job {n}") for n in range(100))
    for title, entries in (("A mix", ordinary_jobs()), ("All hourly", hourly)):
        with scratch() as box:
            words = "simulate", box.write("crontab", "".join(entries)), "--from", "2027-01-04"
            runs = sum(job["runs"] for job in box.json(*words)["jobs"])
            row(title, runs, measure.median_seconds(measure.command(box, *box.python, *words)))


WORKLOADS = [steps, simulate]
