"""Reads what became of a job's slots from the journal, in the form that the core keeps.

A slot is one time at which a job was due, and a stretch is a series of slots that ended alike.
Lists of stretches are oldest first, and do not overlap. The core is the part of the scheduler that
decides what runs. It reads no journal, so an order to run old slots brings their history along.

One slot may have several records, for example after a rerun. The record that counts is the latest
that is open or has started. If there is no such record, the latest of all counts. A trial never
counts.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter

from pycron.journal.reader import Journal
from pycron.model.ledger import Span, Stretch
from pycron.model.replay import History
from pycron.model.slot import Slot
from pycron.schedule.triggers import Schedule

_FIRST = attrgetter("first")
_LAST = attrgetter("last")


def slot_at(journal: Journal, name: str, at: float) -> Slot | None:
    """Return the record that counts for one slot. It may stand for the slots around it too."""
    records = [slot for slot in journal.slots.within(name, at, at) if slot.as_stretch().covers(at)]
    return max(records, key=_precedence, default=None)


def read_stretches(journal: Journal, name: str, schedule: Schedule, span: Span) -> list[Stretch]:
    """Return what a job did at a schedule's slots, oldest first. Triggered slots are left out."""
    stretches: list[Stretch] = []
    # Each record is laid over those before it, so the one that counts ends up on top.
    for slot in sorted(journal.slots.within(name, *span), key=_precedence):
        for part in _trimmed(slot.as_stretch(), schedule, *span):
            _overlay(stretches, part, schedule)
    return _merged(stretches, schedule)


def read_history(journal: Journal, name: str, schedule: Schedule, slots: Sequence[Span]) -> History:
    """Return what a job did at these slots, for an order that reruns them.

    Unlike a backfill, a rerun may include slots that were triggered by hand.
    """
    stretches = read_stretches(journal, name, schedule, Span(slots[0].first, slots[-1].last))
    # `read_stretches` gives only the scheduled slots, so add the slots that were triggered by hand.
    # Such a slot can only be the first or the last of a span, so only the ends are checked.
    ends = {end for span in slots for end in span}
    triggered = [at for at in ends if not _is_slot_of(schedule, at)]
    for at in triggered:
        slot = slot_at(journal, name, at)
        if slot:
            _overlay(stretches, slot.as_stretch()._replace(first=at, last=at, size=1), schedule)
    return as_history(journal, name, stretches, slots)


def as_history(
    journal: Journal, name: str, stretches: Sequence[Stretch], slots: Sequence[Span]
) -> History:
    """Cut a job's stretches down to what the core needs in order to run these slots again.

    Keep the stretches that overlap the slots. Also keep the latest success before each span of
    slots, since a run is told when its job last succeeded.
    """
    kept: set[int] = set()  # indexes into `stretches`
    previous_stop = 0
    for span in slots:
        start, stop = _overlapping(stretches, span.first, span.last)
        between_spans = range(previous_stop, start)
        successes = [index for index in between_spans if stretches[index].has_succeeded]
        if successes:
            kept.add(successes[-1])
        kept.update(range(start, stop))
        previous_stop = stop
    last_success = journal.slots.last_success(name, slots[0].first)
    return History(name, tuple(stretches[index] for index in sorted(kept)), last_success)


def stretch_at(stretches: Mapping[str, Sequence[Stretch]], name: str, at: float) -> Stretch | None:
    """Return the named job's stretch that covers this time, if it has one."""
    start, stop = _overlapping(stretches[name], at, at)
    return stretches[name][start] if start < stop else None


def _precedence(slot: Slot) -> tuple[bool, int]:
    """Return a sort key that is highest for the record that counts."""
    is_open_or_started = slot.outcome is None or slot.as_stretch().has_started
    return is_open_or_started, slot.id


def _is_slot_of(schedule: Schedule, at: float) -> bool:
    return schedule.next_after(math.ceil(at) - 1) == at


def _overlapping(stretches: Sequence[Stretch], first: float, last: float) -> tuple[int, int]:
    """Return the slice bounds (start, stop) of the stretches that overlap `first` to `last`."""
    return bisect_left(stretches, first, key=_LAST), bisect_right(stretches, last, key=_FIRST)


def _trimmed(stretch: Stretch, schedule: Schedule, first: float, last: float) -> list[Stretch]:
    """Trim a stretch to the schedule's slots from `first` to `last`, both included.

    Return it in a list, which is empty if no slot is left.
    """
    start = math.ceil(max(first, stretch.first))
    end = math.floor(min(last, stretch.last))
    # A schedule's methods exclude their lower bound. Hence each `- 1` below, and the fallback to
    # `first_slot` when `latest` finds no later slot.
    first_slot = schedule.next_after(start - 1) if start <= end else None
    if first_slot is None or first_slot > end:
        return []
    if first_slot == end:
        return [stretch._replace(first=first_slot, last=first_slot, size=1)]
    last_slot = schedule.latest(first_slot, end) or first_slot
    size = schedule.count(first_slot - 1, last_slot)
    return [stretch._replace(first=first_slot, last=last_slot, size=size)]


def _overlay(stretches: list[Stretch], new: Stretch, schedule: Schedule) -> None:
    """Insert `new` into the list in place, trimming or removing the stretches that it overlaps."""
    start, stop = _overlapping(stretches, new.first, new.last)
    before: list[Stretch] = []
    after: list[Stretch] = []
    if start < stop:
        before = _trimmed(stretches[start], schedule, 0, math.ceil(new.first) - 1)
        after = _trimmed(stretches[stop - 1], schedule, math.floor(new.last) + 1, math.inf)
    stretches[start:stop] = [*before, new, *after]


def _merged(stretches: Iterable[Stretch], schedule: Schedule) -> list[Stretch]:
    """Merge neighbouring stretches that ended alike. Each keeps the id of its oldest record."""
    merged: list[Stretch] = []
    for stretch in stretches:
        if merged and _continues(merged[-1], stretch, schedule):
            earlier = merged[-1]
            size = earlier.size + stretch.size
            record = min(earlier.record, stretch.record)
            merged[-1] = earlier._replace(last=stretch.last, size=size, record=record)
        else:
            merged.append(stretch)
    return merged


def _continues(earlier: Stretch, later: Stretch, schedule: Schedule) -> bool:
    """Say whether `later` begins at the slot right after `earlier`, and ended in the same way."""
    fate = attrgetter("standing", "outcome", "has_started", "reason", "values")
    return fate(earlier) == fate(later) and schedule.next_after(int(earlier.last)) == later.first
