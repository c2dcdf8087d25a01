"""Cuts a span of slots into pieces, so that one decision does for every slot of a piece.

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
    """Split a span into pieces of this job's own slots, each of which one decision covers."""
    first, last, _ = whole
    if first == last:
        if is_own_slot(core, job, first):
            yield whole
        return
    if not (is_scheduled(first) and core.is_timed(job)):  # there is no schedule to cut it by
        yield whole
        return
    edges = _edges_within(core, job, Span(first, last))
    if not edges and not core.graph.is_join(job.name):  # a join may have fewer of the slots
        yield whole
        return
    schedule = core.schedule_of(job)
    for start, end in pairwise([int(first), *edges, int(last) + 1]):
        first_slot = schedule.next_after(start - 1)
        if first_slot is not None and first_slot < end:
            last_slot = schedule.latest(first_slot, end - 1) or first_slot
            yield Piece(first_slot, last_slot, 1 + schedule.count(first_slot, last_slot))


def steps_that_matter(core: Core, job: Job) -> Collection[str]:
    """Return the steps whose slots decide a follower's.

    That is its parent, or for a join or `after-on=any` every step above it.
    """
    if core.graph.is_join(job.name) or job.options.after_on is AfterOn.ANY:
        return core.graph.above(job.name)
    return core.graph.parents(job.name)


def first_unclaimed(core: Core, job: Job) -> float:
    """Return the earliest slot that a head of this job's pipeline has yet to come to."""
    if not core.is_timed(job):
        return NEVER
    next_slots = (core.state.of(head).next_slot for head in core.graph.roots(job.name))
    return min((at for at in next_slots if at), default=NEVER)


def is_own_slot(core: Core, job: Job, at: float) -> bool:
    """Return whether a follower has this slot of a step above it.

    Any follower does, but for a join, which has only the scheduled slots that all its heads share.
    """
    if not (core.graph.is_join(job.name) and is_scheduled(at) and core.is_timed(job)):
        return True
    own = standings.at(core, job.name, at)
    # The schedules may have changed since, so the join's own record counts too. Only the ends of
    # a stretch prove a slot, since its inside also spans the slots of a more frequent head.
    is_on_record = own is not None and at in (own.first, own.last)
    return is_on_record or core.has_slot(job, at)


def _edges_within(core: Core, job: Job, span: Span) -> list[int]:
    """Return the seconds within a span at which anything that bears on this job changes."""
    above = steps_that_matter(core, job)
    job_state = core.state.of(job.name)
    # The job's slots begin after it was created, and after the last that its own schedule ran.
    edges = {job_state.created + 1, job_state.mark + 1, first_unclaimed(core, job)}
    for name in (job.name, *above):
        for each in core.state.of(name).ledger_or_empty.stretches:
            edges.update((each.first, each.last + 1))
    for interval in job.calendar.within(int(span.first), int(span.last)):
        edges.update((interval.first, interval.last + 1))
    for at in core.index.open_jobs:  # a slot that any job has open is a piece by itself
        edges.update((at, at + 1))
    return sorted(int(at) for at in edges if span.first < at <= span.last and is_scheduled(at))
