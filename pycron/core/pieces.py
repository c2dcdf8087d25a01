"""Cuts a span of slots into pieces, so that one decision covers every slot of a piece.

A slot is one time at which a job is due. Scheduled ones fall on whole seconds, and triggered ones
do not. A follower takes its slots from the steps above it, and a pipeline's heads are the jobs at
its top. A join follows several steps. A stretch is a record of consecutive slots that fared alike.
"""

from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

from pycron.clock import NEVER
from pycron.core import standings
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.ledger import Span, is_scheduled
from pycron.model.options import AfterOn


class Piece(NamedTuple):
    """One slot of a follower, or several in a row."""

    first: float
    last: float
    size: int = 1


def split(core: Core, job: Job, whole: Piece) -> Iterator[Piece]:
    """Cut a span of a parent's slots into the pieces of it that this follower can decide at once.

    After an outage a span may hold thousands of slots, too many to decide one by one. It is cut
    only where something changes, and slots that the follower does not have are left out.
    """
    first, last, _ = whole
    if first == last:
        if is_own_slot(core, job, first):
            yield whole
        return
    has_schedule_to_cut_by = is_scheduled(first) and core.is_timed(job)
    if not has_schedule_to_cut_by:
        yield whole
        return
    edges = _edges_within(core, job, Span(first, last))
    may_lack_some_slots = core.graph.is_join(job.name)
    if not edges and not may_lack_some_slots:
        yield whole
        return
    schedule = core.schedule_of(job)
    for start, end in pairwise([int(first), *edges, int(last) + 1]):  # `end` is not included
        first_slot = schedule.next_after(start - 1)
        if first_slot is not None and first_slot < end:
            last_slot = schedule.latest(first_slot, end - 1) or first_slot
            yield Piece(first_slot, last_slot, size=1 + schedule.count(first_slot, last_slot))


def steps_that_matter(core: Core, job: Job) -> Collection[str]:
    """Return the steps whose slots decide a follower's.

    That is its parent, or for a join or `after-on=any` every step above it.
    """
    if core.graph.is_join(job.name) or job.options.after_on is AfterOn.ANY:
        return core.graph.above(job.name)
    return core.graph.parents(job.name)


def first_unclaimed(core: Core, job: Job) -> float:
    """Return the earliest slot that some head of this job's pipeline has not yet dealt with."""
    if not core.is_timed(job):
        return NEVER
    next_slots = (core.state.of(head).next_slot for head in core.graph.roots(job.name))
    return min((at for at in next_slots if at), default=NEVER)


def is_own_slot(core: Core, job: Job, at: float) -> bool:
    """Return whether a slot of a step above is also a slot of this follower.

    It always is, except that a join has only the scheduled slots that all its heads share. A join
    of an hourly and a daily job has one a day.
    """
    joins_schedules = core.graph.is_join(job.name) and core.is_timed(job)  # heads run by the clock
    needs_every_head = joins_schedules and is_scheduled(at)
    if not needs_every_head:
        return True
    # A slot in the join's record still counts after an edit of the schedules. Only a stretch's
    # first and last times are trusted, since a daily join never had the hourly slots between them.
    stretch = standings.at(core, job.name, at)
    is_on_record = stretch is not None and at in (stretch.first, stretch.last)
    return is_on_record or core.has_slot(job, at)


def _edges_within(core: Core, job: Job, span: Span) -> list[int]:
    """Return, in order, the seconds within a span at which a follower's decision could change.

    Each is the first second of a new piece.
    """
    job_state = core.state.of(job.name)
    edges = {
        job_state.created + 1,  # it has no slots from before it existed
        job_state.mark + 1,  # nor those that it had by its own schedule, before it was a follower
        first_unclaimed(core, job),  # from there on, a join waits for a head
    }
    for name in (job.name, *steps_that_matter(core, job)):
        for stretch in core.state.of(name).ledger_or_empty.stretches:
            edges.update((stretch.first, stretch.last + 1))
    for left_out in job.calendar.within(int(span.first), int(span.last)):
        edges.update((left_out.first, left_out.last + 1))
    for at in core.index.open_jobs:  # a slot that any job has open is a piece by itself
        edges.update((at, at + 1))
    return sorted(int(at) for at in edges if span.first < at <= span.last and is_scheduled(at))
