"""What a cluster's jobs wrote while Redis failed, held against what was due."""

import itertools
import math
from collections import Counter, defaultdict
from typing import NamedTuple

from benchmarks.ledger import Finding, explains, judge_slots, second, slots_of

LONG_SECONDS = 5
RESUME_SECONDS = 10
UNSEEN_SECONDS = 0.5
UNSEEN = "Lost before any node saw it"


class Wrong(NamedTuple):
    at: float
    kind: str
    what: str


class Task(NamedTuple):
    name: str
    began: float
    acknowledged: float
    delay: int


class LongRun(NamedTuple):
    job: str
    began: float
    ended: float | None
    node: str


def slots(due, lines, records):
    """How many slots had each finding, and the wrong ones. Any may be missed, with a reason."""
    found = judge_slots(due, lines, records, 0, [(0, math.inf)])
    wrong = [
        Wrong(at, f"slot {each.value.lower()}", job)
        for (job, at), each in found.items()
        if each.is_wrong
    ]
    return Counter(each.value for each in found.values()), wrong


def lost_retries(due, lines, records):
    """The first attempt of each slot in `due` fails, so a second is owed."""
    wrote = {(job, second(slot), attempt) for job, slot, attempt in map(str.split, lines)}
    explained = {slot for record in filter(explains, records) for slot in slots_of(record)}
    return [
        Wrong(at, "retry unexplained", job)
        for job, at in due
        if (job, at, "1") in wrote and (job, at, "2") not in wrote and (job, at) not in explained
    ]


def tasks(accepted, lines, records, losses):
    """Tasks write a token of ours, as a Redis that went back may give out a name again."""
    starts, named = Counter(lines), defaultdict(list)
    for record in records:
        named[record["job"]].append(record)

    def finding(token, task):
        if starts[token]:
            return (Finding.RAN if starts[token] == 1 else Finding.TWICE).value
        span = int(task.began), task.acknowledged + task.delay
        own = [
            each for each in named[task.name] if span[0] <= second(each["scheduled_at"]) <= span[1]
        ]
        if any(map(explains, own)):
            return Finding.EXPLAINED.value
        is_late = any(task.began <= loss <= task.acknowledged + UNSEEN_SECONDS for loss in losses)
        return UNSEEN if is_late and not own else Finding.UNEXPLAINED.value

    found = {token: finding(token, task) for token, task in accepted.items()}
    found |= {token: Finding.TWICE.value for token, count in starts.items() if count > 1}
    wrong = [
        Wrong(float(token.split("/")[0]), f"task {each.lower()}", token)
        for token, each in found.items()
        if each in (Finding.TWICE.value, Finding.UNEXPLAINED.value)
    ]
    return Counter(found.values()), wrong


def long_runs(lines):
    """A run writes its job, node and start, and at its end the same again with the time."""
    ends = {}
    for job, node, began, *ended in map(str.split, lines):
        ends[job, float(began), node] = float(ended[0]) if ended else None
    return sorted(LongRun(job, began, ended, node) for (job, began, node), ended in ends.items())


def disturbed(runs, window, stops):
    """Runs that were cut short or had company. `stops` has each node, from and until."""

    def was_stopped(run):
        return any(
            node == run.node and run.began <= until and since <= run.began + LONG_SECONDS + 1
            for node, since, until in stops
        )

    healthy = [run for run in runs if int(run.began) in window and not was_stopped(run)]
    wrong = [
        Wrong(run.began, "healthy run killed", f"{run.job} on {run.node}")
        for run in healthy
        if run.ended is None
    ]
    return wrong + [
        Wrong(then.began, "overlap despite overlap=skip", f"{then.job} on {then.node}")
        for first, then in itertools.permutations(healthy, 2)
        if first.job == then.job and first.began <= then.began < (first.ended or 0)
    ]


def resumptions(recoveries, stamps):
    """For each moment at which Redis could serve again, the seconds until a slot started."""
    starts = [float(stamp) for stamp in stamps]
    return {
        moment: min((start for start in starts if start > moment), default=math.inf) - moment
        for moment in recoveries
    }


def slow(waits):
    return [
        Wrong(moment, "slow to resume", f"{wait:.1f} s")
        for moment, wait in waits.items()
        if wait > RESUME_SECONDS
    ]
