"""Plans a backfill from the journal, starts it, and watches its progress.

A backfill runs a job for the past slots (scheduled times) at which it has not done its work, or
with `redo` for all of them. A step is a job in a pipeline. A follower is a step that runs after
others, a join follows several, and a head follows none. A stretch is a series of one job's slots
that ended alike. Intervals and spans are (first, last) in Unix seconds, both included.
"""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.orders.past.target import Target, check_size
from pycron.client.orders.past.undone import Stretches, as_spans, undone
from pycron.client.queries.jobs import JobView
from pycron.client.queries.pruned import RAN, pruned
from pycron.client.queries.standings import as_history, read_stretches
from pycron.errors import NoSchedulerError, PycronError, UsageError
from pycron.journal.reader import Journal
from pycron.model.ledger import Span, Stretch
from pycron.model.options import AfterOn
from pycron.model.orders import StartBackfill
from pycron.model.replay import MAX_PARALLEL, Replay, Timing
from pycron.model.run import SKIPPED, SUCCEEDED
from pycron.model.standing import Standing
from pycron.schedule import spans
from pycron.schedule.spans import Interval
from pycron.schedule.triggers import After
from pycron.schedule.zones import Zone
from pycron.text import listing, plural

_MOST_LISTED = 1000
_WAIT_SECONDS = 0.1


class Plan(NamedTuple):
    """Describes a backfill that is ready to start."""

    job: str
    zone: Zone
    backfill: Replay
    slots: list[int]  # the first of them
    notice: str | None = None  # of a follower's slots that the steps above it keep out of reach

    def to_json(self) -> dict[str, Any]:
        slots = list(map(self.zone.iso, self.slots))
        report = {"job": self.job, "count": self.backfill.total, "slots": slots}
        return {**report, "notice": self.notice} if self.notice else report


def plan(
    connection: Connection, name: str, since: float, until: float | None, redo: bool, parallel: int
) -> Plan:
    """Plan a backfill of the slots at which the job, or a step below it, has work left to do."""
    if not 1 <= parallel <= MAX_PARALLEL:
        raise UsageError(f"parallel must be from 1 to {MAX_PARALLEL}")
    # Its state is read before its slots, so that a backfill in between is noticed by its serial.
    target = Target(connection, name)
    journal, job, schedule = connection.journal, target.job, target.schedule
    _require_slots(target)
    whole = _span_asked_for(target, since, until)
    stretches = {
        each: read_stretches(journal, each, schedule, Span(*whole)) for each in target.jobs
    }
    todo = _slots_to_run(journal, target, stretches, whole, redo)
    to_run = tuple(map(Span._make, todo))
    history = [as_history(journal, *each, to_run) for each in stretches.items()] if todo else []
    previous = job.stored.backfill
    backfill = Replay(
        spans=to_run,
        total=_count(target, todo),
        timings=tuple(map(_timing, target.heads_of(name))),
        history=tuple(history),
        repeats_job=redo,
        repeats_followers=redo,
        parallel=parallel,
        serial=previous.serial + 1 if previous else 1,
    )
    listed = list(islice(spans.times(schedule, todo), _MOST_LISTED))
    return Plan(name, job.zone, backfill, listed, _notice(target, stretches[name], whole, todo))


def start(connection: Connection, plan: Plan) -> None:
    """Send the planned backfill to the scheduler, unless it has no slots."""
    if plan.backfill.total:
        check_size(plan.backfill.history, "backfill a shorter span at a time")
        connection.ask(StartBackfill(plan.job, plan.backfill))


def watch(connection: Connection, plan: Plan) -> Iterator[Replay]:
    """Yield the backfill's progress whenever it changes, until the backfill is over."""
    seen = None
    while plan.backfill.total:
        with connection:
            journal = connection.journal
            found = journal.job_state(plan.job).backfill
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


def _timing(head: JobView) -> Timing:
    """Return what the scheduler needs to compute a head's slots."""
    listed = head.listing
    return Timing(head.name, listed.trigger, listed.zone, listed.dialect, head.stored.hold)


def _require_slots(target: Target) -> None:
    """Raise unless every head of the job's pipeline has a schedule to take slots from."""
    hint = "`pycron trigger` runs it now, and `pycron rerun` repeats one of its runs"
    for head in target.heads_of(target.name):
        if head.schedule.next_after(0) is None:
            what = "is" if head is target.job else f"follows {head.name}, which is"
            message = f"{target.name} {what} {head.listing.trigger}, and so has no schedule"
            raise PycronError(message, hint)


def _span_asked_for(target: Target, since: float, until: float | None) -> Interval:
    """Check the requested start and end, and return them as whole seconds in the past."""
    now, iso = target.job.now, target.job.zone.iso
    if since > now or (until and target.schedule.count(int(now), int(until))):
        hint = "a backfill runs only the past; without --until it goes up to now"
        raise PycronError(f"{iso(max(since, until or 0))} is in the future", hint)
    if until is not None and until < since:
        raise UsageError(f"its start ({iso(since)}) is after its end ({iso(until)})")
    first = max(1, math.ceil(since))
    last = target.past_through if until is None else min(int(until), target.past_through)
    return first, max(last, first - 1)


def _slots_to_run(
    journal: Journal, target: Target, stretches: Stretches, whole: Interval, redo: bool
) -> list[Interval]:
    """Return the spans within `whole` at which the job or an enabled step below it must run."""
    graph, name = target.graph, target.name
    left_out = list(_left_out(target, target.job, whole))
    # With `redo`, the job runs wherever it can, and its followers only come after it.
    below = [] if redo else graph.downstream(name)[1:]
    todo: list[Interval] = []
    for step in [name, *(each for each in below if target.jobs[each].is_enabled)]:
        job, schedule = target.jobs[step], target.schedule_of(step)
        times = as_spans(target.schedule, undone(graph, step, stretches, whole, redo))
        holes = left_out if step == name else [*left_out, *_left_out(target, job, whole)]
        slots = [span for each in times for span in spans.cut(schedule, each, holes)]
        if not redo:
            _refuse_unknown(journal, target, job, stretches[step], slots)
        if graph.roots(step) != graph.roots(name):
            # A join may lack some of the job's slots. It is due only at those that have a record.
            slots = [(at, at) for at in spans.times(schedule, slots)]
        todo += slots
    return as_spans(target.schedule, todo)


def _left_out(target: Target, job: JobView, whole: Interval) -> Iterator[Interval]:
    """Yield the intervals within `whole` that the job's calendar leaves out.

    Raise if a slot falls in a part of the calendar that has not been read.
    """
    for each in job.listing.left_out_within(*whole):
        if each.rule == "unread" and target.schedule.count(each.first - 1, each.last):
            message = f"the calendar {each.source} is not read as far back as that"
            raise PycronError(message, f"begin at {job.zone.iso(each.last + 1)} or later")
        yield each.first, each.last


def _count(target: Target, todo: Sequence[Interval]) -> int:
    """Return the exact number of the job's slots in these intervals."""
    if len(target.heads_of(target.name)) == 1:
        return spans.size(target.schedule, todo)
    return sum(1 for _ in spans.times(target.schedule, todo))  # a shared schedule only estimates


def _notice(
    target: Target, own: Sequence[Stretch], whole: Interval, todo: Sequence[Interval]
) -> str | None:
    """Return a warning if the steps above a follower keep it from running at undone slots.

    `own` is the follower's own history, and `todo` is what the backfill will run.
    """
    graph, name = target.graph, target.name
    if not graph.parents(name) or graph.after_on(name) is AfterOn.FAILURE:
        return None
    fine = _intervals(each for each in own if each.standing in (Standing.OPEN, Standing.DONE))
    holes = [*todo, *fine, *_left_out(target, target.job, whole)]
    left = spans.size(target.schedule, spans.cut(target.schedule, whole, holes))
    if not left:
        return None
    heads = listing(graph.roots(name))
    cause = "by what the journal has of the steps above it"
    return f"{name} is not due at {plural(left, 'slot')}, {cause}; backfill {heads} for those"


def _intervals(stretches: Iterable[Stretch]) -> list[Interval]:
    return [(int(each.first), int(each.last)) for each in stretches]


def _refuse_unknown(
    journal: Journal, target: Target, job: JobView, own: Sequence[Stretch], todo: Sequence[Interval]
) -> None:
    """Raise if the job may have done a slot in `todo` although the journal has no record of it.

    `own` is the job's history. A backfill must not repeat work on a guess.
    """
    if not todo:
        return
    schedule, iso = target.schedule_of(job.name), job.zone.iso
    pruned_through = pruned(journal, job.stored, (*RAN, SKIPPED)).through_id
    known = _intervals(each for each in own if each.reason is None and each.record > pruned_through)
    others = spans.cut(schedule, (todo[0][0], todo[-1][1]), todo)
    holes = [*known, *others]
    for (first, last), why in _doubts(journal, job):
        doubted = max(first, todo[0][0]), min(last, todo[-1][1])
        unknown = list(spans.cut(schedule, doubted, holes))
        if unknown:
            count = plural(spans.size(schedule, unknown), "slot")
            when = f"from {iso(unknown[0][0])} to {iso(unknown[-1][1])}"
            raise PycronError(
                f"cannot know whether {job.name} has done {count}, {when}: {why}",
                "--redo runs every slot of the span, done or not",
            )


def _doubts(journal: Journal, job: JobView) -> Iterator[tuple[Interval, str]]:
    """Yield each interval in which a run may have left no record, together with the reason."""
    name, listed = job.name, job.listing
    if not isinstance(job.schedule, After):
        first = journal.slots.first_by_another_schedule(name, listed.trigger, listed.zone)
        if first:
            nearest = job.schedule.latest(0, int(first)) or 0
            yield (nearest, job.stored.since), "it had another schedule then"
    done = (SUCCEEDED, SKIPPED) if job.options.skip_codes else (SUCCEEDED,)
    before = pruned(journal, job.stored, done).before
    if before:
        yield (0, math.ceil(min(before, job.now + 1)) - 1), "its history from then has been pruned"
    for loss in journal.losses(since=0):
        yield (0, int(loss.at)), "the journal of that time was lost"
