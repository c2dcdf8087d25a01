"""Planning a backfill from the journal, and watching it."""

import math
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.orders.past import planning
from pycron.client.queries.jobs import JobView
from pycron.client.queries.pipeline import graph_of
from pycron.errors import NoSchedulerError, PycronError, UsageError
from pycron.journal.reader import Journal
from pycron.model.graph import Graph
from pycron.model.orders import StartBackfill
from pycron.model.pipeline import MAX_PARALLEL, Backfill, Ending, Span
from pycron.model.run import SKIPPED, SUCCEEDED
from pycron.model.slot import Slot
from pycron.schedule import spans
from pycron.schedule.spans import Interval
from pycron.schedule.triggers import After
from pycron.schedule.zones import Zone
from pycron.text import listing, plural

_MOST_LISTED = 1000
_WAIT_SECONDS = 0.1


class Plan(NamedTuple):
    job: str
    zone: Zone
    backfill: Backfill
    slots: list[int]  # the first of them

    def to_json(self) -> dict[str, Any]:
        slots = list(map(self.zone.iso, self.slots))
        return {"job": self.job, "count": self.backfill.total, "slots": slots}


def plan(
    connection: Connection, name: str, since: float, until: float | None, redo: bool, parallel: int
) -> Plan:
    if not 1 <= parallel <= MAX_PARALLEL:
        raise UsageError(f"parallel must be from 1 to {MAX_PARALLEL}")
    # Its state is read before its slots, so that a backfill in between is noticed by its serial.
    journal, job = connection.journal, planning.loaded_job(connection, name)
    graph, schedule = graph_of(journal), job.schedule
    _require_slots(job, graph)
    whole = _span_asked_for(job, since, until)
    todo = _slots_to_run(journal, job, whole, redo)
    last = job.stored.pipeline and job.stored.pipeline.backfill
    backfill = Backfill(
        trigger=job.listing.trigger,
        zone=job.listing.zone,
        dialect=job.listing.dialect,
        hold=job.stored.hold,
        spans=tuple(map(Span._make, todo)),
        total=spans.size(schedule, todo),
        parallel=parallel,
        beside=tuple(_successes_beside(journal, job, graph, whole)),
        last_success=journal.slots.last_success(name, todo[0][0]) if todo else None,
        serial=last.serial + 1 if last else 1,
    )
    return Plan(name, job.zone, backfill, list(islice(spans.times(schedule, todo), _MOST_LISTED)))


def start(connection: Connection, plan: Plan) -> None:
    if plan.backfill.total:
        planning.check_size(plan.backfill, "backfill a shorter span at a time")
        connection.ask(StartBackfill(plan.job, plan.backfill))


def watch(connection: Connection, plan: Plan) -> Iterator[Backfill]:
    """Its progress whenever that changes, until it is over."""
    seen = None
    while plan.backfill.total:
        with connection:
            journal = connection.journal
            pipeline = journal.job_state(plan.job).pipeline
        found = pipeline.backfill if pipeline else None
        if found and found.serial > plan.backfill.serial:
            hint = f"`pycron events {plan.job}` says how it ended"
            raise PycronError("the backfill is over, and another has begun", hint)
        if found and found.serial == plan.backfill.serial:
            if found.done != seen or found.is_over:
                seen = found.done
                yield found
            if found.is_over:
                return
        if not journal.is_live:
            raise NoSchedulerError(journal.folder)
        time.sleep(_WAIT_SECONDS)


def _require_slots(job: JobView, graph: Graph) -> None:
    if isinstance(job.schedule, After):
        hint = f"backfill {listing(graph.roots(job.name))}, and it follows"
        raise PycronError(f"{job.name} has no schedule of its own", hint)
    if job.schedule.next_after(0) is None:
        hint = "`pycron trigger` runs it now, and `pycron rerun` repeats one of its runs"
        raise PycronError(f"{job.name} is {job.listing.trigger}, and so has no schedule", hint)


def _span_asked_for(job: JobView, since: float, until: float | None) -> Interval:
    now, iso = int(job.now), job.zone.iso
    if since > job.now or (until and job.schedule.count(now, int(until))):
        hint = "a backfill runs only the past; without --until it goes up to now"
        raise PycronError(f"{iso(max(since, until or 0))} is in the future", hint)
    if until is not None and until < since:
        raise UsageError(f"its start ({iso(since)}) is after its end ({iso(until)})")
    # A slot that the scheduler has yet to come to is still its own.
    last = min(now if until is None else until, (job.stored.due or math.inf) - 1)
    return max(1, math.ceil(since)), int(last)


def _latest_slots(journal: Journal, name: str, whole: Interval) -> dict[int, Slot]:
    """By time, leaving out those of triggers, which fall between the seconds."""
    slots = journal.slots.with_runs(name, *whole)
    return {int(slot.scheduled_at): slot for slot in slots if slot.scheduled_at % 1 == 0}


def _slots_to_run(journal: Journal, job: JobView, whole: Interval, redo: bool) -> list[Interval]:
    slots = _latest_slots(journal, job.name, whole)
    holes = [*_left_out(job, whole)]
    holes += [(at, at) for at, slot in slots.items() if slot.outcome is None]
    if not redo:
        needless = journal.slots.started(job.name, SKIPPED, *whole)
        for at, slot in slots.items():
            if slot.outcome is SUCCEEDED or (slot.outcome is SKIPPED and slot.id in needless):
                holes.append((at, at))
        whole_from = journal.slots.whole_from_id(job.name)
        known = holes + [(at, at) for at, slot in slots.items() if slot.id >= whole_from]
        for (first, last), why in _doubts(journal, job):
            doubted = max(first, whole[0]), min(last, whole[1])
            _refuse_unknown(job, list(spans.cut(job.schedule, doubted, known)), why)
    return list(spans.cut(job.schedule, whole, holes))


def _left_out(job: JobView, whole: Interval) -> Iterator[Interval]:
    for each in job.listing.left_out_within(*whole):
        if each.rule == "unread" and job.schedule.count(each.first - 1, each.last):
            message = f"the calendar {each.source} is not read as far back as that"
            raise PycronError(message, f"begin at {job.zone.iso(each.last + 1)} or later")
        yield each.first, each.last


def _doubts(journal: Journal, job: JobView) -> Iterator[tuple[Interval, str]]:
    """The times for which no record does not mean no run."""
    name, listed = job.name, job.listing
    if first := journal.slots.first_by_another_schedule(name, listed.trigger, listed.zone):
        nearest = job.schedule.latest(0, int(first)) or 0
        yield (nearest, job.stored.since), "it had another schedule then"
    done = (SUCCEEDED, SKIPPED) if job.options.skip_codes else (SUCCEEDED,)
    if before := planning.forgotten_before(journal, name, done):
        yield (0, math.ceil(min(before, job.now + 1)) - 1), "its history from then has been pruned"
    for loss in journal.losses(since=0):
        yield (0, int(loss.at)), "the journal of that time was lost"


def _refuse_unknown(job: JobView, unknown: list[Interval], why: str) -> None:
    if unknown:
        count, iso = plural(spans.size(job.schedule, unknown), "slot"), job.zone.iso
        when = f"from {iso(unknown[0][0])} to {iso(unknown[-1][1])}"
        raise PycronError(
            f"cannot know whether {job.name} has done {count}, {when}: {why}",
            "--redo runs every slot of the span, done or not",
        )


def _successes_beside(
    journal: Journal, job: JobView, graph: Graph, whole: Interval
) -> Iterator[Ending]:
    """Of the other jobs that its joins follow. Neighbours with the same values are one range."""
    reached, schedule = planning.downstream(graph, job.name, lambda _: True), job.schedule
    for name in planning.joined_with(graph, job.name, reached):
        ranges: list[Ending] = []
        for at, slot in sorted(_latest_slots(journal, name, whole).items()):
            if slot.outcome is not SUCCEEDED or schedule.next_after(at - 1) != at:
                continue
            values, last = slot.outputs or {}, ranges[-1] if ranges else None
            if last and last.values == values and schedule.next_after(int(last.last)) == at:
                ranges[-1] = last._replace(last=at)
            else:
                ranges.append(Ending(name, at, at, SUCCEEDED, values=values))
        yield from ranges
