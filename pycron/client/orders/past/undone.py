"""Finds the slots (scheduled times) that a backfill has to run.

A stretch is a series of one job's slots that ended alike. The work here grows with the number of
stretches, not of slots. A step is a job in a pipeline. An interval is (first, last) in Unix
seconds, both included, and `whole` is the interval that was asked for.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

from pycron.client.queries.standings import stretch_at
from pycron.model.graph import Graph
from pycron.model.ledger import Stretch
from pycron.model.settling import is_after_on_met
from pycron.model.standing import Standing
from pycron.schedule import spans
from pycron.schedule.spans import Interval
from pycron.schedule.triggers import Schedule

Stretches = Mapping[str, Sequence[Stretch]]  # by job


def undone(
    graph: Graph, step: str, stretches: Stretches, whole: Interval, redo: bool
) -> Iterator[Interval]:
    """Yield the intervals in which a step is due and still has to run.

    Slots that are open (running or waiting) are left alone. So are slots that are done, unless
    `redo` is set. A step that follows other jobs is due only where the results of those jobs
    satisfy the step's `after-on` option.
    """
    left_alone = (Standing.OPEN,) if redo else (Standing.OPEN, Standing.DONE)
    histories = [stretches[job] for job in graph.upstream(step)]  # of the step and all above it
    for first, last in _pieces(histories, whole):
        # No step's result changes within a piece, so its first second stands for all of it.
        stretch_of = partial(stretch_at, stretches, at=first)  # takes a job's name
        own = stretch_of(step)
        if own and own.standing in left_alone:
            continue
        is_due = not graph.parents(step) or is_after_on_met(graph, step, stretch_of)
        if is_due:
            yield first, last


def as_spans(schedule: Schedule, times: Iterable[Interval]) -> list[Interval]:
    """Merge intervals that have no slot between them, and trim each to its first and last slot."""
    joined: list[Interval] = []
    for first, last in sorted(times):
        if joined and not _has_slot_between(schedule, joined[-1][1], first):
            earlier_first, earlier_last = joined[-1]
            joined[-1] = earlier_first, max(last, earlier_last)
        else:
            joined.append((first, last))
    return [span for each in joined for span in spans.cut(schedule, each, holes=())]


def _has_slot_between(schedule: Schedule, after: int, before: int) -> bool:
    slot = schedule.next_after(after)
    return slot is not None and slot < before


def _pieces(histories: Iterable[Sequence[Stretch]], whole: Interval) -> Iterator[Interval]:
    """Split `whole` wherever any job's stretch begins or ends, so that each piece is uniform."""
    first, last = whole
    edges = {first, last + 1}
    for stretches in histories:
        for stretch in stretches:
            edges.update((int(stretch.first), int(stretch.last) + 1))
    return ((start, stop - 1) for start, stop in pairwise(sorted(edges)))
