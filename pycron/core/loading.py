"""What changes when jobs are loaded? Making the state agree with them."""

import math
import zlib

from pycron.core import concerns, due, endings, standings, watching
from pycron.core.core import Core
from pycron.model.job import Job, hold_until
from pycron.model.left_out import why_left_out
from pycron.model.pause import why_skipped
from pycron.model.reason import Why
from pycron.model.run import FOREVER, MISSED, QUEUED, SKIPPED, TASKS, Cause
from pycron.model.state import MAX_REMOVED_JOBS, JobState
from pycron.schedule.triggers import Delay, anchored


def put_in_force(core: Core, floor: int, after_downtime: bool) -> None:
    """New schedules begin after the second `floor`."""
    state = core.state
    if not core.view.peers:
        _forget_the_long_removed(core)
    if after_downtime:
        _notice_clock_back(core)
    created = min(floor, int(core.now))
    for job in core.jobs.values():
        job_state, signature = state.job_states.get(job.name), _signature(job)
        if job_state and job_state.left_out and job_state.signature == signature:
            job_state = due.record_left_out(core, job, min(floor, int(core.now)))
        if job_state is None:
            first, hold = _first_slot_and_hold(core, job, floor)
            state.put_job(
                JobState(
                    job.name,
                    signature,
                    since=floor,
                    mark=floor,
                    due=first,
                    hold=hold,
                    created=created,
                )
            )
        elif job_state.signature != signature:
            since = _end_old_schedule(core, job, floor, after_downtime)
            mark = max(since, job_state.mark)
            first, hold = _first_slot_and_hold(core, job, mark)
            fresh = state.of(job.name)._replace(
                signature=signature, since=since, mark=mark, due=first, hold=hold, left_out=None
            )
            state.put_job(fresh if job_state.signature else fresh._replace(created=created))
        elif after_downtime:
            _resume(core, job, job_state)
        elif job.zone.name.startswith("/"):  # a zone's file can change under the same name
            _follow_zone_file(core, job, job_state, floor)
    _retire_the_rest(core)


def _follow_zone_file(core: Core, job: Job, job_state: JobState, floor: int) -> None:
    if isinstance(job.schedule, Delay) or job_state.hold or (job_state.due or 0) <= floor:
        return
    mark = max(floor, job_state.mark)
    if (first := anchored(job.schedule, job_state.hold).next_after(mark)) != job_state.due:
        core.state.put_job(job_state._replace(mark=mark, due=first))


def _forget_the_long_removed(core: Core) -> None:
    """The same ones as the journal does."""
    removed = [each for each in core.state.job_states.values() if not each.signature]
    for job_state in sorted(removed, key=lambda each: -each.mark)[MAX_REMOVED_JOBS:]:
        if job_state.job != TASKS and not core.index.has_runs(job_state.job):
            core.state.forget_job(job_state.job)


def _end_old_schedule(core: Core, job: Job, floor: int, after_downtime: bool) -> int:
    """Record the slots that it left unclaimed, and return the second that the new one follows."""
    old = core.state.of(job.name)
    if not old.signature or old.due is None or old.due > floor:
        return floor
    if old.due > core.now:  # the floor is by a faster clock than this one
        return math.ceil(old.due) - 1
    # Only its next slot is known, so the rest are counted by the new schedule.
    first, until = int(old.due), min(floor, int(core.now))
    last, count = job.schedule.latest(first, until) or old.due, job.schedule.count(first, until)
    why = Why.DOWN_AND_RESCHEDULED if after_downtime else Why.RESCHEDULED
    is_paused = last < core.pause_end(job.name)
    outcome, reason = (SKIPPED, why_skipped(old, last)) if is_paused else (MISSED, why())
    if not job.wanted().count(first, until) and (interval := job.calendar.at(first)):
        outcome, reason = SKIPPED, why_left_out(interval)
    due.pass_over(core, job, old.due, last, outcome, reason, 1 + count)
    return until


def _notice_clock_back(core: Core) -> None:
    behind = max((each.mark for each in core.state.job_states.values()), default=0) - core.now
    if behind > due.SMALL_STEP_BACK:
        due.follow_clock_back(core, behind)
        if not core.view.peers:
            due.shift_delays(core, -behind)
            watching.shift(core, -behind)


def _signature(job: Job) -> int:
    timing = f"{job.trigger} {job.zone.name} {job.origin.dialect} {job.options.initial_delay}"
    return zlib.crc32(timing.encode()) << 1 | job.options.enabled or 1


def _first_slot_and_hold(
    core: Core, job: Job, mark: int, was_due: float | None = None
) -> tuple[float | None, int]:
    delay = job.options.initial_delay
    hold = hold_until(delay, core.now)
    first: float | None = None
    if not isinstance(job.schedule, Delay):
        first = anchored(job.schedule, hold).next_after(mark)
    elif not core.index.has_runs(job.name):
        remaining = min((was_due or 0) - core.now, job.schedule.seconds)
        first = core.now + max(delay or 0, remaining)
    return first if job.options.enabled else None, hold


def _resume(core: Core, job: Job, job_state: JobState) -> None:
    if not isinstance(job.schedule, Delay) and (job_state.due or FOREVER) <= core.now:
        due.claim(core, job, job_state, due.DOWNTIME)
    job_state = core.state.of(job.name)
    mark = max(job_state.mark, int(core.now)) if job_state.hold else job_state.mark
    first, hold = _first_slot_and_hold(core, job, mark, job_state.due)
    if (first, hold) != (job_state.due, job_state.hold):
        core.state.put_job(job_state._replace(mark=mark, due=first, hold=hold))


def _retire_the_rest(core: Core) -> None:
    state = core.state
    for job_state in [each for each in state.job_states.values() if each.job not in core.jobs]:
        if job_state.signature:
            state.put_job(job_state._replace(signature=0, due=None))
            concerns.close_all(core, job_state.job)
            standings.clear(core, job_state.job)
    for run in [run for run in state.runs.values() if run.state is QUEUED and not run.is_task]:
        if run.job not in core.jobs:
            endings.cancel(core, run, Why.REMOVED(), SKIPPED)
        elif not core.jobs[run.job].options.enabled and run.cause not in (
            Cause.MANUAL,
            Cause.TRIAL,
        ):
            endings.cancel(core, run, Why.DISABLED(), SKIPPED)
