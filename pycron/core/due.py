"""Turns the passing of time into slots, so that none is lost and none repeated.

A slot is one time at which a job is due. To claim it is to move the job's state past it, and either
give it a run or pass it over (record it with a reason and no run). In a job's state, `mark` is the
last second claimed, `due` is the next timer, and `hold` is the end of its initial delay. A calendar
may leave slots out or move them: `run_time(slot)` is when a slot runs, and `reached(time)` is how
far the slots have got by that time.
"""

import math
from typing import NamedTuple

from pycron.core import admission, days_off, moves, outcomes, standings
from pycron.core.actions import Announce
from pycron.core.core import Core
from pycron.model.job import Job
from pycron.model.ledger import is_scheduled
from pycron.model.left_out import why_left_out
from pycron.model.options import CatchUp, Overlap
from pycron.model.pause import why_skipped
from pycron.model.reason import Reason, Why
from pycron.model.run import FOREVER, MISSED, QUEUED, SKIPPED, Cause, RunState
from pycron.model.slot import Slot
from pycron.model.state import JobState
from pycron.schedule.calendar import LeftOut
from pycron.schedule.triggers import Delay, Reboot, Schedule, anchored
from pycron.units import DAY, HOUR, rough_duration

SMALL_STEP_BACK = 60
_CORRECTION = 3 * HOUR
_FIRST_SETTING = 7 * DAY


class Gap(NamedTuple):
    """Why slots went by, and how old the latest may be and still run late."""

    reason: Reason
    wildcard_grace: int = 300
    fixed_grace: int = _CORRECTION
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
        job_state, job = core.state.job_states.get(name), core.jobs.get(name)
        if job and job_state and job_state.due == due:
            claim(core, job, job_state, gap)


def claim(core: Core, job: Job, job_state: JobState, gap: Gap) -> None:
    """Run, skip or miss a job's due slots, and set its timer for the next.

    `gap` says why the scheduler may be behind, and how late a slot may still run.
    """
    state, second, due = core.state, int(core.now), job_state.due or 0
    if job_state.left_out:
        job_state = record_left_out(core, job, second)
    if isinstance(job.schedule, Delay):
        state.put_job(job_state._replace(mark=max(job_state.mark, second), due=None))
        if not core.index.has_runs(job.name):
            _claim_delayed(core, job, due if core.now - due <= 1 else core.now)
        return
    schedule, calendar = moves.unclaimed_schedule(job, job_state), job.calendar
    first = job_state.moved_slot or int(due)
    runs_at = calendar.run_time(first)
    if job_state.moved_slot and calendar.run_time(due) != due:
        days_off.ping_of_move(core, job, int(due))
    if runs_at > second:
        state.put_job(moves.awaiting(core, job, job_state, first))
        return
    if runs_at <= min(core.unknown_through, second) and core.pause_end(job.name) <= runs_at:
        end = calendar.reached(min(core.unknown_through, second))
        state.put_job(moves.advanced(core, job, job_state, schedule, end))
        miss(core, job, schedule, first, end, Why.LOST_BY_REDIS())
        return
    if second - runs_at > gap.max_lag:
        state.put_job(moves.advanced(core, job, job_state, schedule, calendar.reached(second)))
        if (left := _skip_unwanted(core, job, schedule, first, gap)) is not None:
            _lapse(core, job, schedule, left, gap)
        return
    # One slot at a time: if the next is due too, it is back on the timetable at once.
    state.put_job(moves.advanced(core, job, job_state, schedule, first))
    if runs_at < job_state.hold:
        pass_over(core, job, first, first, SKIPPED, Why.INITIAL_DELAY())
    elif job.calendar and (interval := job.calendar.at(first)):
        _sleep_through(core, job, first, interval)
    elif gap is RESTART and _has_slot_about_to_start(core, job):
        # They would not have overlapped but for the restart, so they take turns.
        admission.open_slot(core, job, first, Cause.CATCH_UP)
    else:
        admission.open_slot(core, job, first, Cause.SCHEDULE)


def _has_slot_about_to_start(core: Core, job: Job) -> bool:
    """Return whether this very decision has queued one of a job's slots, which may not overlap."""
    opened = (run for run in core.index.runs_of(job.name) if run.id in core.state.changed_runs)
    is_new = any(run.state is QUEUED and not core.state.is_stored(run.id) for run in opened)
    return is_new and job.options.overlap is not Overlap.ALLOW


def _claim_delayed(core: Core, job: Job, at: float) -> None:
    """Open an `@delay` job's slot, unless its calendar leaves that time out."""
    if interval := job.calendar.at(at):
        _sleep_through(core, job, at, interval)
    else:
        admission.open_slot(core, job, at, Cause.SCHEDULE)


def _sleep_through(core: Core, job: Job, first: float, interval: LeftOut) -> None:
    """Skip a slot that a calendar leaves out, and put off the timer for up to a day of them.

    `record_left_out` records those later ones once they have gone by. None is recorded ahead of its
    time, since the calendar may still be edited.
    """
    pass_over(core, job, first, first, SKIPPED, reason := why_left_out(interval))
    job_state, last = core.state.of(job.name), min(interval.last, int(first) + DAY - 1)
    # A join and a monitor must hear of each slot as it comes.
    is_awaited = core.graph.feeds_a_join(job.name) or days_off.is_monitored(core, job)
    may_sleep = not (is_awaited or job.calendar.moves or job_state.early_slot)
    if job_state.due is not None and job_state.due <= last and may_sleep:
        schedule = anchored(job.schedule, job_state.hold)
        due = last + 1 if isinstance(schedule, Delay) else schedule.next_after(last)
        if due is not None:
            core.state.put_job(job_state._replace(due=due, left_out=reason))


def record_left_out(core: Core, job: Job, through: int) -> JobState:
    """Record the left-out slots that a job slept through, and return its new state.

    The job becomes due at its next slot after `through`.
    """
    before = core.state.of(job.name)
    schedule, after = anchored(job.schedule, before.hold), before._replace(left_out=None)
    if before.due is not None and isinstance(schedule, Delay):
        after = after._replace(due=min(before.due, core.now + schedule.seconds))
    elif before.due is not None:
        mark = max(before.mark, min(through, int(before.due) - 1))
        after = after._replace(mark=mark, due=schedule.next_after(mark))
    core.state.put_job(after)
    if before.left_out:
        _pass_span(core, job, schedule, before.mark + 1, after.mark, SKIPPED, before.left_out)
    return core.state.of(job.name)


def miss(core: Core, job: Job, schedule: Schedule, first: int, last: int, reason: Reason) -> None:
    """Record the slots of a span as missed, or as skipped where a calendar leaves them out."""
    for start, end, interval in job.calendar.split(first, last):
        outcome, why = (SKIPPED, why_left_out(interval)) if interval else (MISSED, reason)
        _pass_span(core, job, schedule, start, end, outcome, why)


def _pass_span(
    core: Core, job: Job, schedule: Schedule, start: int, end: int, outcome: RunState, why: Reason
) -> None:
    """Pass over the schedule's slots from `start` to `end`, both included, as one record."""
    if (first := schedule.next_after(start - 1)) is not None and first <= end:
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


def _skip_unwanted(core: Core, job: Job, schedule: Schedule, first: int, gap: Gap) -> int | None:
    """Record the slots that an initial delay or a pause covered, and return the first one left."""
    job_state = core.state.of(job.name)
    left: int | None = first
    if gap is not DOWNTIME:  # a restart begins the delay again, and late runs wait that out
        left = _skip_until(core, job, schedule, first, job_state.hold, Why.INITIAL_DELAY())
    for until in (job_state.paused_until, core.pause_end(job.name)):  # its own, then the switch
        if left is not None and until:
            left = _skip_until(core, job, schedule, left, until, why_skipped(job_state, left))
    return left


def _skip_until(
    core: Core, job: Job, schedule: Schedule, first: int, until: float, reason: Reason
) -> int | None:
    """Skip the due slots that run before `until`. Return the next slot that is due, or None."""
    reached = job.calendar.reached
    if (end := reached(min(int(core.now), math.ceil(until) - 1))) < first:
        return first
    _pass_span(core, job, schedule, first, end, SKIPPED, reason)
    following = schedule.next_after(end)
    return following if following is not None and following <= reached(core.now) else None


def _lapse(core: Core, job: Job, schedule: Schedule, first: int, gap: Gap) -> None:
    """Run late the overdue slots that the job's policy allows, and record the rest as missed.

    The work does not grow with the number of slots.
    """
    second, catch_up = int(core.now), job.options.catch_up
    cause = Cause.SCHEDULE if catch_up is CatchUp.NONE else Cause.CATCH_UP
    delay = (job.options.initial_delay or 0) if gap is DOWNTIME else 0
    late = _to_run_late(job, schedule, first, second, gap)
    for at in late:
        _miss_in_gap(core, job, schedule, first, at - 1, gap)
        admission.open_slot(core, job, at, cause, delay)
        first = at + 1
    _miss_in_gap(core, job, schedule, first, job.calendar.reached(second), gap)


def _miss_in_gap(core: Core, job: Job, schedule: Schedule, first: int, last: int, gap: Gap) -> None:
    """Record a span as missed. Downtime begins with the slots that passed during the stop."""
    stopping_through = job.calendar.reached(core.stopping_through)
    if gap is DOWNTIME and first <= stopping_through:
        end = min(last, stopping_through)
        miss(core, job, schedule, first, end, Why.WAS_STOPPING())
        first = end + 1
    miss(core, job, schedule, first, last, gap.reason)


def _to_run_late(job: Job, schedule: Schedule, first: int, second: int, gap: Gap) -> list[int]:
    """Return the overdue slots that `catch-up` and the gap's grace let run, oldest first."""
    options, wanted = job.options, job.calendar.applied_to(schedule)
    oldest = job.calendar.run_time(first)  # a moved slot is as old as its new time
    if options.catch_up is CatchUp.NONE:
        oldest = max(oldest, second - (gap.fixed_grace if schedule.fixed else gap.wildcard_grace))
    if options.catch_up_within:
        oldest = max(oldest, math.ceil(second - options.catch_up_within))
    first = max(first, job.calendar.reached(oldest - 1) + 1)
    second = job.calendar.reached(second)
    most = admission.MAX_CATCH_UP if options.catch_up is CatchUp.ALL else 1
    late: list[int] = []
    while len(late) < most and (slot := wanted.latest(first - 1, second)) is not None:
        late.append(slot)
        second = slot - 1
    return late[::-1]


def boot(core: Core) -> None:
    """Open a slot for each `@reboot` and `run-at-start` job that this node can run."""
    for job in core.jobs.values():
        is_for_here = not core.view.peers or core.node.tags.issuperset(job.options.tags)
        if job.options.enabled and is_for_here and _runs_at_start(core, job):
            at = (
                admission.time_off_schedule(core, job)
                if core.is_timed(job) and is_scheduled(core.now)
                else core.now
            )
            admission.open_slot(core, job, at, Cause.REBOOT, job.options.initial_delay or 0)


def _runs_at_start(core: Core, job: Job) -> bool:
    """Return whether a job needs a run now that the scheduler has started.

    A slot that is about to start anyway stands for the run of `run-at-start`.
    """
    if isinstance(job.schedule, Reboot):
        return True
    if not job.options.run_at_start:
        return False
    is_due = (core.state.of(job.name).due or FOREVER) <= core.now + (job.options.initial_delay or 0)
    is_waiting = any(
        run.state is QUEUED and run.attempt == 1 for run in core.index.runs_of(job.name)
    )
    return not (is_waiting or (is_due and isinstance(job.schedule, Delay)))


def follow_clock_back(core: Core, seconds: float) -> None:
    """Rewind the jobs after the clock went back, so that they have those slots again.

    A job with fixed times is rewound only for a step of over three hours, and others for one of
    over a minute.
    """
    if seconds > _CORRECTION:
        core.actions.append(Announce(f"the clock was corrected, {rough_duration(seconds)} back"))
    elif core.view.peers:
        return  # one node's clock must never reopen a slot that the cluster has claimed
    second = int(core.now)
    for job_state in [each for each in core.state.job_states.values() if each.mark > second]:
        job = core.jobs.get(job_state.job)
        is_fixed = job is None or job.schedule.fixed
        if seconds > (_CORRECTION if is_fixed else SMALL_STEP_BACK):
            hold = job_state.hold and job_state.hold - round(seconds)
            back = job_state._replace(mark=second, since=min(job_state.since, second), hold=hold)
            if job and job.options.enabled and not isinstance(job.schedule, Delay):
                schedule = moves.unclaimed_schedule(job, back)
                back = moves.advanced(core, job, back, schedule, job.calendar.reached(second))
            core.state.put_job(back)
    for name, job_state in list(core.state.job_states.items()):
        if job_state.created > second:
            core.state.put_job(job_state._replace(created=second))
        marks = (core.state.of(head).mark for head in core.graph.roots(name))
        if job_state.ledger and any(mark == second for mark in marks):
            standings.forget_after(core, name, second)


def follow_clock_ahead(core: Core, seconds: float) -> None:
    """Take a long step for the clock's being set, if it comes before a job has ever run.

    A machine may first boot in 1970. Its jobs did not exist then, so they owe nothing since.
    """
    if seconds > _FIRST_SETTING:
        for job_state in list(core.state.job_states.values()):
            if job_state.signature and not job_state.has_run:
                core.state.put_job(job_state._replace(created=int(core.now) - 1))


def shift_delays(core: Core, seconds: float) -> None:
    """Move retry waits, `@delay` timers and timed pauses by a step of the clock.

    They are stored as wall times, but are meant as lengths of real time.
    """
    state = core.state
    for run in list(state.runs.values()):
        if run.not_before is not None and run.not_before < FOREVER:
            state.put_run(run._replace(not_before=run.not_before + seconds))
    for job_state in list(state.job_states.values()):
        job, moved = core.jobs.get(job_state.job), job_state
        if job and isinstance(job.schedule, Delay) and job_state.due is not None:
            moved = moved._replace(due=job_state.due + seconds)
        if job_state.paused_until and job_state.paused_until < FOREVER:
            moved = moved._replace(paused_until=job_state.paused_until + seconds)
        if moved is not job_state:
            state.put_job(moved)
