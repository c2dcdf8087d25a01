"""Pipelines beside cronstable's DAGs, and `simulate`. The steps time themselves."""

import json
import random
import statistics
import time
from functools import partial
from itertools import pairwise

from benchmarks import measure
from benchmarks.compare import OURS, Row, in_turns
from benchmarks.measure import STAMP, scratch
from benchmarks.schedulers import CRONSTABLE
from tests.harness import entry, until

TITLE = "Pipelines"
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
    box.spawn([*CRONSTABLE, "-c", box.write("jobs.yaml", text)])


def stamps_of(options, start, shape):
    """When each step ran, for one slot that comes after the scheduler has had time to load."""
    slot = time.gmtime(measure.window(1, (2 + len(shape) / 300) * options.patience).start)
    with scratch() as box:
        start(box, shape, f"{slot.tm_sec} {slot.tm_min} {slot.tm_hour} * * *")
        until(lambda: box.read("stamps"), timeout=30)
        until(lambda: len(box.lines("stamps")) >= len(shape), timeout=300)
        stamps = sorted(map(float, box.lines("stamps")))
    assert len(stamps) == len(shape)
    return stamps


def timings(options, start):
    chain, fan = stamps_of(options, start, CHAIN), stamps_of(options, start, FAN)
    step = statistics.median(later - earlier for earlier, later in pairwise(chain))
    return {
        "From one step to the next (ms)": step * 1000,
        "A chain of 100 (s)": chain[-1] - chain[0],
        "A fan of 1,000 (s)": fan[-1] - fan[0],
    }


def steps(options):
    found = in_turns(options, {OURS: pycron, "cronstable": cronstable}, partial(timings, options))
    return [Row(title, figures) for title, figures in found.items()]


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
    hourly = (entry(f"job{n}", f"{n % 60} * * * *", f"./job {n}") for n in range(100))
    for title, entries in (("mixed", ordinary_jobs()), ("hourly", hourly)):
        with scratch() as box:
            words = "simulate", box.write("crontab", "".join(entries)), "--from", "2027-01-04"
            runs = sum(job["runs"] for job in box.json(*words)["jobs"])
            taken = measure.median_seconds(measure.command(box, *box.python, *words), 0, least=1)
            yield Row(f"`simulate` a week of 100 {title} jobs, {runs:,} runs (s)", {OURS: taken})


WORKLOADS = [steps, simulate]
