"""Holding the journal against what the jobs themselves wrote."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from tests.harness import EVERY_SECOND, entry


def witnesses(count, file="ledger"):
    """Every-second jobs that write down each start."""
    command = f"echo $PYCRON_JOB $PYCRON_SCHEDULED_AT >> {file}"
    return "".join(entry(f"witness{number}", EVERY_SECOND, command) for number in range(count))


def second(text):
    return int(datetime.fromisoformat(text).timestamp())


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


def audit(lines, records):
    """Every slot of every witness, from the first that any of them wrote to the last."""
    starts = Counter((job, second(slot)) for job, slot in map(str.split, lines))
    states = {}
    for record in records:
        first = second(record["scheduled_at"])
        for slot in range(first, second(record["until"] or record["scheduled_at"]) + 1):
            states.setdefault((record["job"], slot), []).append(record["state"])
    seconds = range(min(slot for _, slot in starts), max(slot for _, slot in starts) + 1)
    slots = [(job, slot) for job in {job for job, _ in starts} for slot in seconds]
    # An interrupted run may or may not have got as far as writing.
    truthful = {True: (["succeeded"], ["interrupted"]), False: (["missed"], ["interrupted"])}
    recorded = [slot for slot in slots if slot in states]
    return Audit(
        slots=len(slots),
        ran=len(starts),
        explained=sum(slot not in starts for slot in recorded),
        twice=sum(count > 1 for count in starts.values()),
        unaccounted=len(slots) - len(recorded),
        misreported=sum(states[slot] not in truthful[slot in starts] for slot in recorded),
    )
