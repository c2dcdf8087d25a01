"""Makes the stored state agree with the jobs that have just been loaded.

A slot is one time at which a job is due, and it is claimed once it has a run or a reason for having
none. In a job's state, `signature` is a checksum of its timing, and 0 once it is removed. `since`
is when that timing began, `mark` the last second claimed, `due` its next timer, and `hold` the end
of its initial delay. `floor` is the second after which new schedules begin. A move is a slot that a
calendar runs at another time. A follower takes its slots from its parents.
"""

import math
import zlib

from pycron.core import clock_steps, concerns, due, endings, moves, standings, watching
from pycron.core.core import Core
from pycron.model.job import Job, initial_delay_end
from pycron.model.left_out import why_left_out
from pycron.model.pause import why_skipped
from pycron.model.reason import Why
from pycron.model.run import FOREVER, MISSED, QUEUED, SKIPPED, TASKS, Cause
from pycron.model.state import MAX_REMOVED_JOBS, JobState
from pycron.schedule.triggers import Delay, aligned_to_delay_end


def put_in_force(core: Core, floor: int, after_downtime: bool) -> None:
    """Create, reschedule, resume or retire each job's state to match the loaded jobs.

    New schedules begin after the second `floor`. The calendars may have been edited too, so their
    moves are taken out of the timers first, and applied afresh at the end.
    """
    is_in_cluster = bool(core.view.peers)
    if not is_in_cluster:
        _forget_the_long_removed(core)
    if after_downtime:
        _notice_clock_back(core)
    old_timers = _take_back_moves(core, floor)
    for job in core.jobs.values():
        _update_timing(core, job, floor, after_downtime)
        _store_traits(core, job)
    _retire_the_rest(core)
    for job in core.jobs.values():
        has_moves = job.calendar.moves or core.state.of(job.name).early_slot
        if has_moves or job.name in old_timers:
            _apply_moves(core, job, old_timers.get(job.name), after_downtime)


def _store_traits(core: Core, job: Job) -> None:
    """Store the hashes by which a later load will recognise a job, should an edit rename it.

    If another job was once renamed away from this name, `renamed_to` still points to that job. The
    name is in use again, so the pointer is cleared.
    """
    job_state = core.state.of(job.name)
    if job_state.traits != job.traits or job_state.renamed_to:
        core.state.put_job(job_state._replace(traits=job.traits, renamed_to=None))


def _update_timing(core: Core, job: Job, floor: int, after_downtime: bool) -> None:
    """Set a loaded job's timer, by whether it is new, rescheduled or unchanged."""
    job_state = core.state.job_states.get(job.name)
    if job_state is None:
        _create(core, job, floor)
        return
    if job_state.signature != _signature(job):
        _reschedule(core, job, job_state, floor, after_downtime)
        return
    # The job's timer may have been set past some days off. An edit may have changed those days, so
    # record the slots skipped so far, and set the timer for the very next slot.
    if job_state.left_out:
        job_state = due.record_left_out(core, job, min(floor, int(core.now)))
    if after_downtime:
        _resume(core, job, job_state)
    elif job.zone.name.startswith("/"):  # the zone is a file, which can change under one name
        _follow_zone_file(core, job, job_state, floor)


def _create(core: Core, job: Job, floor: int) -> None:
    """Store the first state of a job that has never been loaded."""
    first, delay_end = _first_slot_and_delay_end(core, job, floor)
    job_state = JobState(
        job.name,
        _signature(job),
        since=floor,
        mark=floor,
        due=first,
        hold=delay_end,
        created=min(floor, int(core.now)),
        traits=job.traits,
    )
    core.state.put_job(job_state)


def _reschedule(core: Core, job: Job, old: JobState, floor: int, after_downtime: bool) -> None:
    """Begin the new schedule of a job whose timing has changed, or that was removed and is back."""
    since = _end_old_schedule(core, job, floor, after_downtime)
    if _was_disabled(old) and core.graph.followers(job.name):
        # A disabled job records no slots, so the joins below it must be told why it has none.
        core.state.put_ledger(job.name, disabled_through=since)
    # A follower takes only the slots after its mark. So its mark is not moved up, or it would never
    # run the slots that its parents are running now.
    mark = old.mark if core.graph.parents(job.name) else max(since, old.mark)
    first, delay_end = _first_slot_and_delay_end(core, job, mark)
    new = core.state.of(job.name)._replace(
        signature=_signature(job), since=since, mark=mark, due=first, hold=delay_end, left_out=None
    )
    if not old.is_loaded:
        new = new._replace(created=min(floor, int(core.now)))
    core.state.put_job(new)


def _take_back_moves(core: Core, floor: int) -> dict[str, float | None]:
    """Set the timer of each job with moves back to its next slot's own time.

    Return the timers that they had, by name. `_apply_moves` then moves them by the new calendars.
    """
    timers = {}
    for old in list(core.state.job_states.values()):
        job = core.jobs.get(old.job)
        if not (old.moved_slot or (job and job.calendar.moves)):
            continue
        timers[old.job] = old.due
        own_time = old._replace(due=old.next_slot, moved_slot=0)
        core.state.put_job(own_time)
        is_past_its_own_time = 0 < old.moved_slot <= min(floor, core.now)
        if job and is_past_its_own_time and old.signature != _signature(job):
            _abandon_move(core, job, old)
    return timers


def _abandon_move(core: Core, job: Job, old: JobState) -> None:
    """Give up a slot that a calendar had put off, since the job's timing was edited meanwhile.

    The slot belongs to the old schedule. It is recorded as missed, or as skipped if the job is now
    disabled.
    """
    slot = old.moved_slot
    waits_until = max(slot, int(old.due or 0))  # the job had no other slot before then
    following = aligned_to_delay_end(job.schedule, old.hold).next_after(waits_until)
    core.state.put_job(old._replace(mark=slot, due=following, moved_slot=0))
    if job.options.enabled:
        due.pass_over(core, job, slot, slot, MISSED, Why.MOVE_ABANDONED())
    else:
        due.pass_over(core, job, slot, slot, SKIPPED, Why.DISABLED())


def _apply_moves(core: Core, job: Job, was_due: float | None, after_downtime: bool) -> None:
    """Set a job's timer by the calendar now in force, and claim a slot that it makes overdue.

    `was_due` is the timer that the job had before the load.
    """
    job_state = core.state.of(job.name)
    if job_state.due is None or isinstance(job.schedule, Delay):
        return
    slot = moves.unclaimed_schedule(job, job_state).next_after(job_state.mark)
    job_state = moves.awaiting(core, job, job_state, slot)
    core.state.put_job(job_state)
    is_overdue = (job_state.due or FOREVER) <= core.now
    was_overdue = (was_due or FOREVER) <= core.now
    if is_overdue and not was_overdue:  # the edit has moved the slot to a time that has passed
        due.claim(core, job, job_state, due.CALENDAR_EDIT)
    elif is_overdue and after_downtime:
        due.claim(core, job, job_state, due.DOWNTIME)


def _follow_zone_file(core: Core, job: Job, job_state: JobState, floor: int) -> None:
    """Work out a job's next slot again, in case its time zone's file has changed."""
    is_timed_by_a_delay = isinstance(job.schedule, Delay) or job_state.hold
    has_future_slot = (job_state.due or 0) > floor  # one that is due already must not be lost
    if is_timed_by_a_delay or not has_future_slot:
        return
    mark = max(floor, job_state.mark)
    first = job.schedule.next_after(mark)
    if first != job_state.due:
        core.state.put_job(job_state._replace(mark=mark, due=first))


def _forget_the_long_removed(core: Core) -> None:
    """Drop the states of all but the latest removed jobs, as the journal does."""
    removed = [each for each in core.state.job_states.values() if not each.is_loaded]
    latest_first = sorted(removed, key=lambda each: -each.mark)
    for job_state in latest_first[MAX_REMOVED_JOBS:]:
        is_a_job = job_state.job != TASKS  # the state that tasks share is never loaded either
        if is_a_job and not core.index.has_runs(job_state.job):
            core.state.forget_job(job_state.job)


def _end_old_schedule(core: Core, job: Job, floor: int, after_downtime: bool) -> int:
    """Close a rescheduled job's old schedule, and return the second after which the new one begins.

    Slots that had already fallen due under the old schedule are recorded, but not run.
    """
    old = core.state.of(job.name)
    if not old.is_loaded or old.due is None or old.due > floor:
        return floor  # nothing had fallen due
    if old.due > core.now:
        # `floor` came from a node whose clock is ahead. Here the slot is yet to come, so the new
        # schedule begins just before it.
        return math.ceil(old.due) - 1
    until = min(floor, int(core.now))
    _record_unclaimed(core, job, old.due, until, after_downtime)
    return until


def _record_unclaimed(core: Core, job: Job, first: float, until: int, after_downtime: bool) -> None:
    """Record the slots of a job's old schedule from `first` to `until`, as one line of history.

    They are recorded as skipped if a calendar or a pause covers them all, and otherwise as missed.
    The old schedule is not stored, so the new schedule is used to count the slots after `first`.
    """
    start = int(first)
    last = job.schedule.latest(start, until) or first
    count = 1 + job.schedule.count(start, until)
    left_out = job.calendar.at(start)
    is_rest_left_out = not job.calendar.applied_to(job.schedule).count(start, until)
    if left_out and is_rest_left_out:
        due.pass_over(core, job, first, last, SKIPPED, why_left_out(left_out), count)
    elif last < core.pause_end(job.name):
        paused = why_skipped(core.state.of(job.name), last)
        due.pass_over(core, job, first, last, SKIPPED, paused, count)
    else:
        why = Why.DOWN_AND_RESCHEDULED if after_downtime else Why.RESCHEDULED
        due.pass_over(core, job, first, last, MISSED, why(), count)


def _notice_clock_back(core: Core) -> None:
    """Detect that the clock was put back while no scheduler ran, and adjust the jobs for it.

    The sign is a job whose slots have been claimed up to a time that is still in the future.
    """
    behind = max((each.mark for each in core.state.job_states.values()), default=0) - core.now
    if behind > clock_steps.SMALL_STEP_BACK:
        clock_steps.follow_clock_back(core, behind)
        if not core.view.peers:
            clock_steps.shift_delays(core, -behind)
            watching.shift(core, -behind)


def _signature(job: Job) -> int:
    """Return a non-zero checksum of a job's timing, whose lowest bit says if it is enabled."""
    timing = f"{job.trigger} {job.zone.name} {job.origin.dialect} {job.options.initial_delay}"
    signature = (zlib.crc32(timing.encode()) << 1) | job.options.enabled
    return signature or 1


def _was_disabled(job_state: JobState) -> bool:
    """Return whether a job was disabled when last loaded, by the lowest bit of its signature."""
    return job_state.is_loaded and job_state.signature % 2 == 0


def _first_slot_and_delay_end(
    core: Core, job: Job, mark: int, was_due: float | None = None
) -> tuple[float | None, int]:
    """Return when a job is next due after `mark`, and when its initial delay ends.

    A disabled job is never due. For an `@delay` job, `was_due` is the timer that it had before, and
    the job still waits out what is left of that.
    """
    delay = job.options.initial_delay
    delay_end = initial_delay_end(delay, core.now)
    first: float | None = None
    if not isinstance(job.schedule, Delay):
        first = aligned_to_delay_end(job.schedule, delay_end).next_after(mark)
    elif not core.index.has_runs(job.name):  # with a run open, its ending will set the timer
        remaining = min((was_due or 0) - core.now, job.schedule.seconds)
        first = core.now + max(delay or 0, remaining)
    if not job.options.enabled:
        first = None
    return first, delay_end


def _resume(core: Core, job: Job, job_state: JobState) -> None:
    """Claim what a job missed during downtime, and begin its initial delay again."""
    if not isinstance(job.schedule, Delay) and (job_state.due or FOREVER) <= core.now:
        due.claim(core, job, job_state, due.DOWNTIME)
    job_state = core.state.of(job.name)
    mark = job_state.mark
    has_initial_delay = job_state.hold and not core.graph.parents(job.name)
    if has_initial_delay:
        # The new delay shifts an `@every` job's slots. Move the mark up to now, so that no shifted
        # slot falls in the past. If a calendar has put off a slot that has yet to run, the mark
        # stops just before that slot.
        passed = min(int(core.now), job.calendar.due_through(int(core.now)))
        mark = max(mark, passed)
    first, delay_end = _first_slot_and_delay_end(core, job, mark, job_state.due)
    if first != job_state.due or delay_end != job_state.hold:
        core.state.put_job(job_state._replace(mark=mark, due=first, hold=delay_end))


def _retire_the_rest(core: Core) -> None:
    """Retire the states of removed jobs, and skip queued runs of removed or disabled ones."""
    state = core.state
    absent = [each for each in state.job_states.values() if each.job not in core.jobs]
    for job_state in absent:
        if job_state.is_loaded:
            state.put_job(job_state._replace(signature=0, due=None))
            concerns.close_all(core, job_state.job)
            standings.clear(core, job_state.job)
    queued = [run for run in state.runs.values() if run.state is QUEUED and not run.is_task]
    for run in queued:
        was_triggered = run.cause in (Cause.MANUAL, Cause.TRIAL)
        if run.job not in core.jobs:
            endings.cancel(core, run, Why.REMOVED(), SKIPPED)
        elif not core.jobs[run.job].options.enabled and not was_triggered:
            endings.cancel(core, run, Why.DISABLED(), SKIPPED)
