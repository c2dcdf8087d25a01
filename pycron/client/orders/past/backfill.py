"""Plans a backfill from the journal, starts it, and watches its progress.

A backfill runs a job for the past slots (scheduled times) at which it has not done its work, or
with `redo` for all of them. A step is a job in a pipeline. A follower is a step that runs after
others, a join follows several, and a head follows none. A stretch is a series of one job's slots
that ended alike. Intervals and spans are (first, last) in Unix seconds, both included. `whole` is
the interval that the user asked for. A job's calendar leaves slots out, such as those on holidays.
To prune is to delete old records from the journal.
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
from pycron.client.queries.pruned import RAN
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
    slots: list[int]  # the times of its first slots, to show to the user
    notice: str | None = None  # warns that the steps above rule out some of a follower's slots

    def to_json(self) -> dict[str, Any]:
        slots = list(map(self.zone.iso, self.slots))
        report = {"job": self.job, "count": self.backfill.total, "slots": slots}
        return {**report, "notice": self.notice} if self.notice else report


def plan(
    connection: Connection, name: str, since: float, until: float | None, redo: bool, parallel: int
) -> Plan:
    """Plan a backfill of the slots at which the job, or a step below it, has work left to do.

    Nothing is started. The plan holds all that the scheduler will need, including what each step
    has done at those slots, since the scheduler does not read the journal to decide what runs.
    """
    if not 1 <= parallel <= MAX_PARALLEL:
        raise UsageError(f"parallel must be from 1 to {MAX_PARALLEL}")
    target = Target(connection, name)
    journal = connection.journal
    job = target.job
    schedule = target.schedule
    _require_slots(target)
    # A job's backfills are numbered. If another backfill begins during the planning, this number is
    # out of date and the scheduler refuses the plan. That check works only if the number is read
    # before the history of the slots is.
    previous = job.stored.backfill
    serial = previous.serial + 1 if previous else 1

    whole = _span_asked_for(target, since, until)
    stretches = {
        step: read_stretches(journal, step, schedule, Span(*whole)) for step in target.jobs
    }
    planned = _slots_to_run(journal, target, stretches, whole, redo)
    to_run = tuple(Span(first, last) for first, last in planned)
    history = []
    if to_run:
        history = [as_history(journal, step, own, to_run) for step, own in stretches.items()]
    backfill = Replay(
        spans=to_run,
        total=_count(target, planned),
        timings=tuple(map(_timing, target.heads_of(name))),
        history=tuple(history),
        repeats_job=redo,
        repeats_followers=redo,
        parallel=parallel,
        serial=serial,
    )
    first_slots = list(islice(spans.times(schedule, planned), _MOST_LISTED))
    notice = _unreachable_slots_notice(target, stretches[name], whole, planned)
    return Plan(name, job.zone, backfill, first_slots, notice)


def start(connection: Connection, plan: Plan) -> None:
    """Send the planned backfill to the scheduler, unless it has no slots."""
    if plan.backfill.total:
        check_size(plan.backfill.history, "backfill a shorter span at a time")
        connection.ask(StartBackfill(plan.job, plan.backfill))


def watch(connection: Connection, plan: Plan) -> Iterator[Replay]:
    """Yield the backfill's progress whenever it changes, until the backfill is over."""
    if not plan.backfill.total:
        return
    done_when_last_yielded = None
    while True:
        with connection:  # opens the journal afresh for each poll
            journal = connection.journal
            found = journal.job_state(plan.job).backfill  # the job's latest
        # A job's backfills are numbered by `serial`. A lower one means ours is not recorded yet.
        if found and found.serial > plan.backfill.serial:
            hint = f"`pycron events {plan.job}` says how it ended"
            raise PycronError("the backfill is over, and another has begun", hint)
        if found and found.serial == plan.backfill.serial:
            if found.done != done_when_last_yielded or found.is_over:
                done_when_last_yielded = found.done
                yield found
            if found.is_over:
                return
        if not journal.is_live:
            raise NoSchedulerError(journal.folder)
        time.sleep(_WAIT_SECONDS)


def _timing(head: JobView) -> Timing:
    """Return a head's schedule as it is now, so that a later edit cannot change the backfill."""
    listed = head.listing
    delay_end = head.stored.hold  # when the head's `initial-delay` ends
    return Timing(head.name, listed.trigger, listed.zone, listed.dialect, delay_end)


def _require_slots(target: Target) -> None:
    """Raise unless every head of the job's pipeline has a schedule to take slots from."""
    hint = "`pycron trigger` runs it now, and `pycron rerun` repeats one of its runs"
    for head in target.heads_of(target.name):
        if not head.has_schedule:
            what = "is" if head is target.job else f"follows {head.name}, which is"
            message = f"{target.name} {what} {head.listing.trigger}, and so has no schedule"
            raise PycronError(message, hint)


def _span_asked_for(target: Target, since: float, until: float | None) -> Interval:
    """Check the requested start and end, and return them as an interval of whole seconds.

    The interval ends before any slot that the scheduler is still going to run by itself.
    """
    now = target.job.now
    iso = target.job.zone.iso
    # An end in the future is harmless, as long as no slot lies between now and then.
    has_future_slots = until and target.schedule.count(int(now), int(until))
    if since > now or has_future_slots:
        hint = "a backfill runs only the past; without --until it goes up to now"
        raise PycronError(f"{iso(max(since, until or 0))} is in the future", hint)
    if until is not None and until < since:
        raise UsageError(f"the backfill's start ({iso(since)}) is after its end ({iso(until)})")
    first = max(1, math.ceil(since))
    last = target.past_through if until is None else min(int(until), target.past_through)
    return first, max(last, first - 1)  # an empty interval ends one second before it begins


def _slots_to_run(
    journal: Journal, target: Target, stretches: Stretches, whole: Interval, redo: bool
) -> list[Interval]:
    """Return the spans within `whole` at which the job or an enabled step below it must run.

    A step must run at each of its undone slots, unless the step's calendar or the job's calendar
    leaves that slot out.
    """
    graph = target.graph
    name = target.name
    left_out = list(_left_out(target, target.job, whole))
    steps = [name]
    if not redo:  # with `redo` the job runs wherever it can, so the steps below add no slot
        _itself, *steps_below = graph.downstream(name)
        steps += [step for step in steps_below if target.jobs[step].is_enabled]
    planned: list[Interval] = []
    for step in steps:
        job = target.jobs[step]
        schedule = target.schedule_of(step)
        not_done = as_spans(target.schedule, undone(graph, step, stretches, whole, redo))
        holes = left_out if step == name else [*left_out, *_left_out(target, job, whole)]
        slots: list[Interval] = []
        for interval in not_done:
            slots += spans.cut(schedule, interval, holes)
        if not redo:
            _refuse_unknown(journal, target, job, stretches[step], slots)
        joins_another_head = graph.roots(step) != graph.roots(name)
        if joins_another_head:
            # This step is due only when all its heads are, which may be at just some of the job's
            # slots. List the step's slots one by one, since a span would take in the job's other
            # slots between them.
            slots = [(at, at) for at in spans.times(schedule, slots)]
        planned += slots
    return as_spans(target.schedule, planned)


def _left_out(target: Target, job: JobView, whole: Interval) -> Iterator[Interval]:
    """Yield the intervals within `whole` that the job's calendar leaves out.

    A calendar file is loaded only so far back, and earlier times are marked "unread". Raise if a
    slot falls there, since nobody knows whether it should run.
    """
    for each in job.listing.left_out_within(*whole):
        if each.rule == "unread" and target.schedule.count(each.first - 1, each.last):
            message = f"the calendar {each.source} is not read as far back as that"
            raise PycronError(message, f"begin at {job.zone.iso(each.last + 1)} or later")
        yield each.first, each.last


def _count(target: Target, planned: Sequence[Interval]) -> int:
    """Return the exact number of the job's slots in these intervals."""
    if len(target.heads_of(target.name)) == 1:
        return spans.size(target.schedule, planned)
    # For the times that several heads have in common, `size` may be only an estimate.
    return sum(1 for _ in spans.times(target.schedule, planned))


def _unreachable_slots_notice(
    target: Target, own: Sequence[Stretch], whole: Interval, planned: Sequence[Interval]
) -> str | None:
    """Return a warning if the backfill of a follower will leave some of its slots undone.

    A follower runs at a slot only if the results of the jobs that it follows (its parents) allow
    that. For the other slots, the user must backfill the heads of the pipeline. `own` is the
    follower's own history, and `planned` is what the backfill will run.
    """
    graph = target.graph
    name = target.name
    # A job that runs only after a failure is not meant to run at every slot.
    if not graph.parents(name) or graph.after_on(name) is AfterOn.FAILURE:
        return None
    open_or_done = [each for each in own if each.standing in (Standing.OPEN, Standing.DONE)]
    accounted_for = [*planned, *_intervals(open_or_done), *_left_out(target, target.job, whole)]
    unreachable = spans.size(target.schedule, spans.cut(target.schedule, whole, accounted_for))
    if not unreachable:
        return None
    heads = listing(graph.roots(name))
    cause = "because of the recorded results of the jobs that it follows"
    return (
        f"{name} is not due at {plural(unreachable, 'slot')}, {cause}; backfill {heads} for those"
    )


def _intervals(stretches: Iterable[Stretch]) -> list[Interval]:
    return [(int(each.first), int(each.last)) for each in stretches]


def _refuse_unknown(
    journal: Journal,
    target: Target,
    job: JobView,
    own: Sequence[Stretch],
    planned: Sequence[Interval],
) -> None:
    """Raise if the journal cannot tell whether the job has already done a slot in `planned`.

    `planned` holds the slots that the backfill would run, because the journal does not show them as
    done. But the journal's history can have gaps. The job may have done a slot that lies in a gap,
    and a backfill must not repeat work on a guess. `own` is the job's history, as far as the
    journal has it.
    """
    if not planned:
        return
    schedule = target.schedule_of(job.name)
    iso = job.zone.iso
    planned_first = planned[0][0]
    planned_last = planned[-1][1]
    # Two kinds of slot are no problem even in a gap. First, the slots that are not in `planned`.
    not_planned = spans.cut(schedule, (planned_first, planned_last), holes=planned)
    # Second, the slots with a run whose record has a higher id than every pruned record. A rerun of
    # such a slot would have a higher id still, so the journal would still have that rerun too.
    last_pruned_id = journal.pruned(job.name, (*RAN, SKIPPED)).through_id
    runs = [each for each in own if each.reason is None]  # a reason says why a slot did not run
    recent_runs = [each for each in runs if each.record > last_pruned_id]
    certain = [*not_planned, *_intervals(recent_runs)]
    for (first, last), why in _gaps_in_history(journal, job):
        gap = max(first, planned_first), min(last, planned_last)
        unknown = list(spans.cut(schedule, gap, holes=certain))
        if unknown:
            count = plural(spans.size(schedule, unknown), "slot")
            when = f"from {iso(unknown[0][0])} to {iso(unknown[-1][1])}"
            raise PycronError(
                f"cannot know whether {job.name} has done {count}, {when}: {why}",
                "--redo runs every slot of the span, done or not",
            )


def _gaps_in_history(journal: Journal, job: JobView) -> Iterator[tuple[Interval, str]]:
    """Yield each interval in which the journal cannot show what the job did, with the reason.

    There are three reasons: the job had another schedule, its runs were pruned, or the journal was
    lost.
    """
    is_follower = isinstance(job.schedule, After)
    if not is_follower:
        # Runs under an earlier schedule are recorded at that schedule's times, so today's slots
        # look undone even where the work was done.
        trigger = job.listing.trigger
        first_old_run = journal.slots.first_by_another_schedule(job.name, trigger, job.listing.zone)
        if first_old_run:
            # The gap begins at today's last slot up to that run, as the run may have done that
            # slot's work.
            slot_before = job.schedule.latest(0, int(first_old_run)) or 0
            schedule_loaded_at = job.stored.since
            yield (slot_before, schedule_loaded_at), "it had another schedule then"

    # A run that exits with one of its `skip-codes` is stored as skipped, and yet is done.
    done_states = (SUCCEEDED, SKIPPED) if job.options.skip_codes else (SUCCEEDED,)
    kept_from = journal.pruned(job.name, done_states).before
    if kept_from:
        last_pruned_second = math.ceil(min(kept_from, job.now + 1)) - 1
        yield (0, last_pruned_second), "its history from then has been pruned"

    for loss in journal.losses(since=0):
        yield (0, int(loss.at)), "the journal of that time was lost"
