"""Turns the passing of time into slots, so that none is lost and none repeated.

A slot is one time at which a job is due. To claim it is to move the job's state past it, and either
give it a run or pass it over (record it with a reason and no run). In a job's state, `mark` is the
last second claimed, `due` is the next timer, and `hold` is the end of its initial delay. A calendar
may leave slots out or move them: `run_time(slot)` is when a slot runs, and `due_through(time)` is
how far the slots have got by that time. A job "sleeps through" left-out slots by setting its timer
past them, and keeps the reason in `left_out` until they are recorded.
"""

import math
from typing import NamedTuple

from pycron.core import admission, days_off, moves, outcomes
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.left_out import why_left_out
from pycron.model.options import CatchUp, Overlap
from pycron.model.pause import why_skipped
from pycron.model.reason import Reason, Why
from pycron.model.run import MISSED, QUEUED, SKIPPED, Cause, RunState
from pycron.model.slot import Slot
from pycron.model.state import JobState
from pycron.schedule.calendar import LeftOut
from pycron.schedule.triggers import Delay, Schedule, aligned_to_delay_end
from pycron.units import DAY, HOUR

CLOCK_CORRECTION = 3 * HOUR  # a longer jump of the clock is taken to be a correction


class Gap(NamedTuple):
    """Why the scheduler fell behind, and how old a slot may be and still run late."""

    reason: Reason
    wildcard_grace: int = 300  # seconds, for a schedule such as `*/5 * * * *`
    fixed_grace: int = CLOCK_CORRECTION  # for one with fixed times of day
    # Up to this far behind, the scheduler was merely busy, and every slot still runs.
    max_lag: int = 0


DOWNTIME = Gap(Why.DOWN(), wildcard_grace=0, fixed_grace=0)
STALL = Gap(Why.STALLED(), max_lag=5)
UPGRADE = STALL._replace(reason=Why.UPGRADING())
CALENDAR_EDIT = Gap(Why.MOVED_TO_THE_PAST(), wildcard_grace=0, fixed_grace=0, max_lag=5)
RESTART = Gap(Why.RESTARTING(), max_lag=60)
OUTAGE = Gap(Why.REDIS_AWAY(), wildcard_grace=1, fixed_grace=1, max_lag=1)


def claim_due(core: Core, gap: Gap) -> None:
    """Claim the slots of every job whose timer has come."""
    for due, name in core.index.due.pop_due(core.now):
        job = core.jobs.get(name)
        job_state = core.state.job_states.get(name)
        if job and job_state and job_state.due == due:  # otherwise the timer is out of date
            claim(core, job, job_state, gap)


def claim(core: Core, job: Job, job_state: JobState, gap: Gap) -> None:
    """Run, skip or miss a job's due slots, and set its timer for the next.

    Normally one slot is due, and it is on time. If that slot is overdue, all the slots up to now
    are claimed together. `gap` then says why the scheduler is behind, and how late a slot may still
    run.
    """
    state = core.state
    second = int(core.now)
    due = job_state.due or 0
    if job_state.left_out:
        job_state = record_left_out(core, job, second)
    if isinstance(job.schedule, Delay):
        _claim_delay_job(core, job, job_state, due)
        return

    calendar = job.calendar
    # The job's monitor expects a ping at a moved slot's own time, so the timer may be for that.
    is_own_time_of_moved_slot = job_state.moved_slot and calendar.run_time(due) != due
    if is_own_time_of_moved_slot:
        days_off.ping_of_move(core, job, int(due))
    first = job_state.moved_slot or int(due)  # the earliest unclaimed slot
    runs_at = calendar.run_time(first)
    if runs_at > second:  # a calendar has moved it to a later time
        state.put_job(moves.awaiting(core, job, job_state, first))
        return

    schedule = moves.unclaimed_schedule(job, job_state)
    # If Redis has lost writes, another node may have run the slots up to then. None runs again.
    unknown_through = min(core.unknown_through, second)
    may_have_run = runs_at <= unknown_through and core.pause_end(job.name) <= runs_at
    is_overdue = second - runs_at > gap.max_lag
    if may_have_run:
        last = calendar.due_through(unknown_through)
        state.put_job(moves.advanced(core, job, job_state, schedule, last))
        miss(core, job, schedule, first, last, Why.LOST_BY_REDIS())
    elif is_overdue:
        state.put_job(moves.advanced(core, job, job_state, schedule, calendar.due_through(second)))
        first_wanted = _skip_delayed_and_paused(core, job, schedule, first, gap)
        if first_wanted is not None:
            _run_late_or_miss(core, job, schedule, first_wanted, gap)
    else:
        # If the next slot is due too, the timer that this sets will fire at once.
        state.put_job(moves.advanced(core, job, job_state, schedule, first))
        if runs_at < job_state.hold:
            pass_over(core, job, first, first, SKIPPED, Why.INITIAL_DELAY())
        else:
            _open_on_time(core, job, first, gap)


def _open_on_time(core: Core, job: Job, slot: int, gap: Gap) -> None:
    """Open a slot that has just fallen due, unless the job's calendar leaves it out."""
    left_out = job.calendar.at(slot) if job.calendar else None
    if left_out:
        _sleep_through(core, job, slot, left_out)
    elif gap is RESTART and _has_slot_about_to_start(core, job):
        # Two slots fell due during the restart, and the first has only just been queued. Open this
        # one as a catch-up, so that it waits its turn and is not skipped as an overlap.
        admission.open_slot(core, job, slot, Cause.CATCH_UP)
    else:
        admission.open_slot(core, job, slot, Cause.SCHEDULE)


def _has_slot_about_to_start(core: Core, job: Job) -> bool:
    """Return whether a job that forbids overlap has a run that was queued only a moment ago.

    Such a run was created by the present decision, and so has had no chance to start.
    """
    state = core.state
    changed = (run for run in core.index.runs_of(job.name) if run.id in state.changed_runs)
    has_new_run = any(run.state is QUEUED and not state.is_stored(run.id) for run in changed)
    return has_new_run and job.options.overlap is not Overlap.ALLOW


def _claim_delay_job(core: Core, job: Job, job_state: JobState, due: float) -> None:
    """Open an `@delay` job's slot, unless it has an open run or its calendar leaves it out.

    Its timer is cleared, since the next delay counts from the end of the run.
    """
    mark = max(job_state.mark, int(core.now))
    core.state.put_job(job_state._replace(mark=mark, due=None))
    if core.index.has_runs(job.name):
        return
    is_on_time = core.now - due <= 1
    at = due if is_on_time else core.now
    left_out = job.calendar.at(at)
    if left_out:
        _sleep_through(core, job, at, left_out)
    else:
        admission.open_slot(core, job, at, Cause.SCHEDULE)


def _sleep_through(core: Core, job: Job, first: float, interval: LeftOut) -> None:
    """Skip a slot that a calendar leaves out, and set the timer past the left-out ones after it.

    So a frequent job does not wake for each slot of a holiday. It sleeps for up to a day, and
    `record_left_out` then records what it slept through. Nothing is recorded ahead of its time,
    since the calendar may still be edited.
    """
    reason = why_left_out(interval)
    pass_over(core, job, first, first, SKIPPED, reason)
    job_state = core.state.of(job.name)
    sleep_until = min(interval.last, int(first) + DAY - 1)
    is_next_slot_left_out = job_state.due is not None and job_state.due <= sleep_until
    if is_next_slot_left_out and _may_sleep(core, job, job_state):
        schedule = aligned_to_delay_end(job.schedule, job_state.hold)
        due = sleep_until + 1 if isinstance(schedule, Delay) else schedule.next_after(sleep_until)
        if due is not None:
            core.state.put_job(job_state._replace(due=due, left_out=reason))


def _may_sleep(core: Core, job: Job, job_state: JobState) -> bool:
    """Return whether a job's left-out slots may be recorded later, rather than one by one.

    They may not if each slot must be reported as it comes: to an outside monitor, or to a later job
    in the pipeline that follows several jobs. They also may not if the calendar moves slots, since
    the job's one timer is then needed for the moved slots.
    """
    is_each_slot_awaited = core.graph.feeds_a_join(job.name) or days_off.is_monitored(core, job)
    has_moves = job.calendar.moves or job_state.early_slot
    return not (is_each_slot_awaited or has_moves)


def record_left_out(core: Core, job: Job, through: int) -> JobState:
    """Wake a job that sleeps through left-out slots, and record those up to `through` as skipped.

    Return its new state, in which it is due at the next slot after those. An `@delay` job is due
    after one more delay at the latest.
    """
    before = core.state.of(job.name)
    schedule = aligned_to_delay_end(job.schedule, before.hold)
    after = before._replace(left_out=None)
    if before.due is not None and isinstance(schedule, Delay):
        after = after._replace(due=min(before.due, core.now + schedule.seconds))
    elif before.due is not None:
        slept_through = min(through, int(before.due) - 1)  # the slot at `due` is still to be run
        mark = max(before.mark, slept_through)
        after = after._replace(mark=mark, due=schedule.next_after(mark))
    core.state.put_job(after)
    if before.left_out:
        _pass_span(core, job, schedule, before.mark + 1, after.mark, SKIPPED, before.left_out)
    return core.state.of(job.name)


def miss(core: Core, job: Job, schedule: Schedule, first: int, last: int, reason: Reason) -> None:
    """Record the slots of a span as missed, or as skipped where a calendar leaves them out."""
    for start, end, interval in job.calendar.split(first, last):
        if interval:
            _pass_span(core, job, schedule, start, end, SKIPPED, why_left_out(interval))
        else:
            _pass_span(core, job, schedule, start, end, MISSED, reason)


def _pass_span(
    core: Core, job: Job, schedule: Schedule, start: int, end: int, outcome: RunState, why: Reason
) -> None:
    """Pass over the schedule's slots from `start` to `end`, both included, as one record."""
    first = schedule.next_after(start - 1)  # a schedule's searches leave out their lower bound
    if first is not None and first <= end:
        last = schedule.latest(first - 1, end) or first
        pass_over(core, job, first, last, outcome, why, schedule.count(first - 1, end))


def pass_over(
    core: Core,
    job: Job,
    first: float,
    last: float,
    outcome: RunState,
    reason: Reason,
    count: int = 1,
) -> None:
    """Record `count` slots, from `first` to `last`, as having had no run."""
    slot = Slot(id=core.state.next_id, job=job.name, scheduled_at=first, size=count, until=last)
    outcomes.pass_over(core, job, slot, outcome, reason)


def _skip_delayed_and_paused(
    core: Core, job: Job, schedule: Schedule, first: int, gap: Gap
) -> int | None:
    """Skip the overdue slots that an initial delay or a pause covered.

    Return the first overdue slot that remains, or None.
    """
    job_state = core.state.of(job.name)
    remaining: int | None = first
    # After downtime the initial delay begins anew. Late runs then wait it out, and are not skipped.
    if gap is not DOWNTIME:
        remaining = _skip_until(core, job, schedule, first, job_state.hold, Why.INITIAL_DELAY())
    # Skip the slots of the job's own pause first, and then those of a pause of all jobs. The two
    # are recorded with different reasons.
    for until in (job_state.paused_until, core.pause_end(job.name)):
        if remaining is not None and until:
            reason = why_skipped(job_state, remaining)
            remaining = _skip_until(core, job, schedule, remaining, until, reason)
    return remaining


def _skip_until(
    core: Core, job: Job, schedule: Schedule, first: int, until: float, reason: Reason
) -> int | None:
    """Record as skipped the due slots, from `first` on, that would have run before `until`.

    Return the first due slot that is left, or None if there is none.
    """
    last_second = min(int(core.now), math.ceil(until) - 1)
    end = job.calendar.due_through(last_second)
    if end < first:
        return first
    _pass_span(core, job, schedule, first, end, SKIPPED, reason)
    following = schedule.next_after(end)
    is_due = following is not None and following <= job.calendar.due_through(core.now)
    return following if is_due else None


def _run_late_or_miss(core: Core, job: Job, schedule: Schedule, first: int, gap: Gap) -> None:
    """Run late the overdue slots that the job's policy allows, and record the rest as missed.

    Missed slots in a row become one record, so a long outage takes no longer than a short one.
    """
    second = int(core.now)
    cause = Cause.SCHEDULE if job.options.catch_up is CatchUp.NONE else Cause.CATCH_UP
    has_just_started = gap is DOWNTIME
    delay = (job.options.initial_delay or 0) if has_just_started else 0
    for at in _to_run_late(job, schedule, first, second, gap):
        _miss_in_gap(core, job, schedule, first, at - 1, gap)
        admission.open_slot(core, job, at, cause, delay)
        first = at + 1
    _miss_in_gap(core, job, schedule, first, job.calendar.due_through(second), gap)


def _miss_in_gap(core: Core, job: Job, schedule: Schedule, first: int, last: int, gap: Gap) -> None:
    """Record a span of slots as missed, for the gap's reason.

    After downtime, slots that fell due while the previous scheduler was still stopping get
    `WAS_STOPPING` as their reason instead.
    """
    stopping_through = job.calendar.due_through(core.stopping_through)
    if gap is DOWNTIME and first <= stopping_through:
        end = min(last, stopping_through)
        miss(core, job, schedule, first, end, Why.WAS_STOPPING())
        first = end + 1
    miss(core, job, schedule, first, last, gap.reason)


def _to_run_late(job: Job, schedule: Schedule, first: int, second: int, gap: Gap) -> list[int]:
    """Return the slots from `first` to `second` that `catch-up` and the gap let run late.

    That is the latest one that is not too old, or under `catch-up=all` the latest `MAX_CATCH_UP`.
    The oldest comes first.
    """
    options = job.options
    cutoff = job.calendar.run_time(first)  # slots that should have run before this are too old
    if options.catch_up is CatchUp.NONE:
        grace = gap.fixed_grace if schedule.is_fixed_time else gap.wildcard_grace
        cutoff = max(cutoff, second - grace)
    if options.catch_up_within:
        cutoff = max(cutoff, math.ceil(second - options.catch_up_within))
    too_old_through = job.calendar.due_through(cutoff - 1)
    earliest = max(first, too_old_through + 1)
    latest = job.calendar.due_through(second)

    not_left_out = job.calendar.applied_to(schedule)
    most = admission.MAX_CATCH_UP if options.catch_up is CatchUp.ALL else 1
    newest_first: list[int] = []
    while len(newest_first) < most:
        slot = not_left_out.latest(earliest - 1, latest)
        if slot is None:
            break
        newest_first.append(slot)
        latest = slot - 1
    return newest_first[::-1]
