"""Holding the journal against what the jobs themselves wrote."""

import math
from collections import Counter
from datetime import datetime
from enum import Enum
from typing import NamedTuple

from tests.harness import EVERY_SECOND, entry

CLOCK = 'date "+$PYCRON_SCHEDULED_AT %s.%N" >> stamps'


def witness_names(count):
    return [f"witness{number}" for number in range(count)]


def witnesses(count, file="ledger"):
    """Every-second jobs that write down each start."""
    command = f"echo $PYCRON_JOB $PYCRON_SCHEDULED_AT >> {file}"
    return "".join(entry(name, EVERY_SECOND, command) for name in witness_names(count))


def second(text):
    return int(datetime.fromisoformat(text).timestamp())


def lateness_by_slot(window, lines):
    """Seconds, for each slot, by what CLOCK wrote. One that never ran is infinitely late."""
    started = [(second(slot), float(stamp)) for slot, stamp in map(str.split, lines)]
    assert len(dict(started)) == len(started), "a slot ran twice"
    found = dict(started)
    return [found.get(slot, math.inf) - slot for slot in window]


def lateness_in_order(window, stamps):
    """The same for a job that is not told its slot, and has no slots but these."""
    assert len(stamps) <= len(window), "more runs than slots"
    stamps = sorted(stamps) + [math.inf] * (len(window) - len(stamps))
    late = [stamp - slot for slot, stamp in zip(window, stamps, strict=True)]
    assert min(late) >= 0, "a run came before its slot"
    return late


def slots_of(record):
    first, last = record["scheduled_at"], record["until"] or record["scheduled_at"]
    return [(record["job"], slot) for slot in range(second(first), second(last) + 1)]


class Audit(NamedTuple):
    slots: int
    ran: int
    explained: int
    twice: int
    unaccounted: int
    misreported: int

    TITLES = ("Slots", "Ran", "Did not, with a reason", "Ran twice", "Unaccounted", "Misreported")

    @property
    def is_clean(self):
        return self.ran > 0 and not (self.twice or self.unaccounted or self.misreported)


def audit(jobs, window, lines, records):
    """Every slot of these jobs in a window that was fixed beforehand. A repeat counts anywhere."""
    starts = Counter((job, second(slot)) for job, slot in map(str.split, lines))
    states = {}
    for record in records:
        for slot in slots_of(record):
            states.setdefault(slot, []).append(record["state"])
    slots = [(job, slot) for job in jobs for slot in window]
    # An interrupted run may or may not have got as far as writing.
    truthful = {True: (["succeeded"], ["interrupted"]), False: (["missed"], ["interrupted"])}
    recorded = [slot for slot in slots if slot in states]
    return Audit(
        slots=len(slots),
        ran=sum(slot in starts for slot in slots),
        explained=sum(slot not in starts for slot in recorded),
        twice=sum(count > 1 for count in starts.values()),
        unaccounted=len(slots) - len(recorded),
        misreported=sum(states[slot] not in truthful[slot in starts] for slot in recorded),
    )


class Finding(Enum):
    """What became of one slot or task."""

    RAN = "Ran once"
    EXPLAINED = "Did not, with a reason"
    DESTROYED = "Reason destroyed"
    TWICE = "Ran twice"
    UNEXPLAINED = "Unexplained"
    HELD_UP = "Held up by a fault"

    @property
    def is_wrong(self):
        return self in (Finding.TWICE, Finding.UNEXPLAINED, Finding.HELD_UP)


def explains(record):
    return record["state"] in ("missed", "skipped", "interrupted") and bool(record["reason"])


def finding(starts, is_explained, is_before_history):
    if starts:
        return Finding.RAN if starts == 1 else Finding.TWICE
    if is_explained:
        return Finding.EXPLAINED
    return Finding.DESTROYED if is_before_history else Finding.UNEXPLAINED


def judge_slots(due, lines, records, history_from, outages):
    """Each line is a job, a slot and an attempt. A repeat counts even if it was not in `due`."""
    starts = Counter()
    for line, count in Counter(lines).items():
        job, slot, _ = line.split()
        starts[job, second(slot)] = max(count, starts[job, second(slot)])
    explained = {slot for record in filter(explains, records) for slot in slots_of(record)}
    findings = {slot: Finding.TWICE for slot, count in starts.items() if count > 1}
    for slot in due:
        _, at = slot
        # An outage can also cut short the slot that came just before it.
        if starts[slot] or any(begin - 1 <= at <= end for begin, end in outages):
            findings[slot] = finding(starts[slot], slot in explained, at <= history_from)
        else:
            findings[slot] = Finding.HELD_UP
    return findings


def judge_tasks(accepted, lines, records, history_from):
    """Each line is a task's name. `accepted` says when each was submitted."""
    starts, explained = Counter(lines), {record["job"] for record in filter(explains, records)}
    findings = {task: Finding.TWICE for task, count in starts.items() if count > 1}
    for task, at in accepted.items():
        findings[task] = finding(starts[task], task in explained, at <= history_from)
    return findings
