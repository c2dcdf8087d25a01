"""What is worrying? The concerns that time alone raises: late, slow and stale.

A job is looked at after each change to it, and again when something could next go wrong. So a job
that is idle and healthy has no timer.
"""

from collections.abc import Sequence
from operator import attrgetter

from pycron.clock import NEVER
from pycron.core import concerns
from pycron.core.core import Core
from pycron.core.queue import is_ready
from pycron.model.concern import Concern, Trouble
from pycron.model.history import Entry
from pycron.model.job import Job
from pycron.model.left_out import LEFT_OUT
from pycron.model.options import LEARNED, Overlap
from pycron.model.reason import Reason, Why
from pycron.model.run import FOREVER, REPLAYS, RUNNING, SKIPPED, TASKS, Cause, Run
from pycron.model.state import JobState
from pycron.schedule.triggers import anchored
from pycron.units import DAY, HOUR, format_duration, rough_duration

_LEAST_SLOW, _TIMES_LONGER, _SUCCESSES_REMEMBERED = 900, 3, 20
SUCCESSES_TO_LEARN_FROM = 3
_CLOCK_SLACK = 60
# Skips that nobody asked for, and that no other job's concern accounts for.
_OWED = (Why.NEED_IDLE, Why.JOIN_GIVEN_UP, Why.BRANCH_DISABLED)
_RESCHEDULED = (Why.RESCHEDULED, Why.DOWN_AND_RESCHEDULED)


def review(core: Core) -> None:
    index = core.index
    for name in index.take_unreviewed(core.now):
        if (job := core.jobs.get(name)) and core.state.of(name).signature:
            look_at = _review_job(core, job)
        elif name == TASKS:
            look_at = _review_tasks(core)
        else:
            continue
        if look_at < NEVER:
            index.review_by(look_at, name)
    index.unreviewed.clear()  # of the review's own changes


def precedes(core: Core, slot: float, other: float) -> bool:
    """A slot that is still to come dates from before the clock was put back, and outranks none."""
    return slot < other <= core.now + _CLOCK_SLACK


def note_replacement(core: Core, run: Run) -> None:
    """Runs that replace each other, and never get to their end, are timed as one."""
    since = core.state.of(run.job).watched.replaced_since
    if run.reason and run.reason.why is Why.REPLACED:
        core.state.put_watch(run.job, replaced_since=since or _began(run))
    elif since:
        core.state.put_watch(run.job, replaced_since=None)


def note_passed(core: Core, entry: Entry) -> None:
    """Missed slots are owed until a later one starts, or is skipped for a reason of its own."""
    run, job_state = entry.run, core.state.of(entry.run.job)
    missed = job_state.watched.missed
    if run.state is SKIPPED and not (run.reason and run.reason.why in _OWED):
        is_left_out = run.reason is not None and run.reason.why in LEFT_OUT
        if missed and not is_left_out and not concerns.current(core, run.job, Trouble.LATE):
            core.state.put_watch(run.job, missed=None)
        return
    is_excused = run.reason is not None and run.reason.why in (Why.CLOCK_JUMPED, *_RESCHEDULED)
    last = entry.until or run.scheduled_at
    if not (is_excused or precedes(core, last, job_state.started_through)):
        core.state.put_watch(run.job, missed=missed._replace(until=last) if missed else entry)


def note_cancelled(core: Core, entry: Entry) -> None:
    """Taking a late run out of the queue does not get its work done."""
    run, known = entry.run, concerns.current(core, entry.run.job, Trouble.LATE)
    is_unstarted = run.started_at is None or _may_be_refused_again(run)
    if known and is_unstarted and not core.state.of(run.job).watched.missed:
        core.state.put_watch(run.job, missed=entry)
        if known.entry and known.entry.run.id == run.id and (job := core.jobs.get(run.job)):
            concerns.hold(core, known._replace(reason=_why_late(job, entry), entry=entry))


def note_start(core: Core, run: Run) -> None:
    job_state = core.state.of(run.job)
    if _may_be_refused_again(run):
        return
    at, through = run.scheduled_at, job_state.started_through
    through = through if precedes(core, at, through) else at
    core.state.put_job(job_state._replace(started_through=through, waiting_since=None))
    missed = job_state.watched.missed
    if missed and _makes_up_for(core, run, missed):
        core.state.put_watch(run.job, missed=None)


def _makes_up_for(core: Core, run: Run, missed: Entry) -> bool:
    last = missed.until or missed.run.scheduled_at
    is_other_share = run.scheduled_at == last and run.cause not in REPLAYS
    return not (is_other_share or precedes(core, run.scheduled_at, last))


def note_duration(core: Core, run: Run, *, ends_slot: bool) -> None:
    """A slot's duration is that of its longest share."""
    seconds, known = run.duration or 0, core.state.of(run.job).watched.durations
    seconds = round(seconds) if seconds * _TIMES_LONGER > _LEAST_SLOW else 0
    if known or seconds:
        *earlier, latest = (*known, 0) if ends_slot or not known else known
        kept = (*earlier, max(latest, seconds))[-_SUCCESSES_REMEMBERED:]
        core.state.put_watch(run.job, durations=kept if any(kept) else ())


def discount(core: Core, seconds: float) -> None:
    """No run could start or get on in that time, so it makes none late or slow."""
    state = core.state
    for run in [run for run in state.runs.values() if run.state is RUNNING]:
        state.put_run(run._replace(clock_steps=run.clock_steps + seconds))
    for job_state in list(state.job_states.values()):
        if job_state.waiting_since:
            state.put_job(job_state._replace(waiting_since=job_state.waiting_since + seconds))


def shift(core: Core, seconds: float) -> None:
    """The clock has been stepped, which must make nothing look older or newer than it is."""
    state = core.state

    def moved(at: float | None) -> float | None:
        return at and at + seconds

    discount(core, seconds)
    for job_state in list(state.job_states.values()):
        job = core.jobs.get(job_state.job)
        if job and job.options.stale_after:
            state.put_job(job_state._replace(done_at=moved(_fresh_at(job, job_state))))
        if held := job_state.concerns:
            held = tuple(
                each._replace(alerted_at=moved(each.alerted_at), cleared_at=moved(each.cleared_at))
                for each in held
            )
            state.put_watch(job_state.job, concerns=held)


def _review_job(core: Core, job: Job) -> float:
    name, job_state = job.name, core.state.of(job.name)
    runs = core.index.runs_of(name)
    has_past = job_state.watch or job_state.waiting_since
    if not (runs or has_past or job.options.stale_after):
        return NEVER
    running = [run for run in runs if run.state is RUNNING]
    if not has_past and len(running) == len(runs) and not job.options.stale_after:
        return _judge_slow(core, job, running)
    return min(
        _judge_late(core, job, runs),
        _judge_slow(core, job, running),
        _judge_stale(core, job),
        concerns.attend(core, name),
    )


def _review_tasks(core: Core) -> float:
    """Each task is judged alone, and only by a `slow-after` of its own."""
    state, look_at = core.state, NEVER
    for concern in state.of(TASKS).concerns:
        if concern.entry and concern.entry.run.id not in core.index.timed_tasks:
            concerns.clear(core, TASKS, concern.kind, concern.subject)
    known = {concern.subject for concern in state.of(TASKS).concerns}
    for run in map(state.runs.__getitem__, sorted(core.index.timed_tasks)):
        limit = run.slow_after or NEVER
        if (slow_at := _began(run) + limit) > core.now:
            look_at = min(look_at, slow_at)
        elif run.job not in known:
            reason = Why.OVER_SLOW_AFTER(run=run.id, limit=format_duration(limit))
            entry = Entry(run, state.slots[run.slot].task)
            concerns.hold(core, Concern(Trouble.SLOW, run.job, reason, slow_at, entry, run.job))
    return min(look_at, concerns.attend(core, TASKS))


def _judge_late(core: Core, job: Job, runs: Sequence[Run]) -> float:
    name, limit = job.name, job.options.late_after
    waiting = _first_waiting(core, job, runs)
    job_state = core.state.of(name)
    if bool(waiting) != (job_state.waiting_since is not None):
        core.state.put_job(job_state._replace(waiting_since=core.now if waiting else None))
    known = concerns.current(core, name, Trouble.LATE)
    missed = job_state.watched.missed
    if missed and (known or not _is_excused(job, missed, runs)):
        entry, late_at = missed, missed.run.scheduled_at + limit
    elif waiting:
        entry, late_at = Entry(waiting), (job_state.waiting_since or core.now) + limit
    else:
        concerns.clear(core, name, Trouble.LATE)
        return NEVER
    if limit == NEVER:
        concerns.clear(core, name, Trouble.LATE)
    elif not known and late_at <= core.now:
        concerns.hold(core, Concern(Trouble.LATE, name, _why_late(job, entry), late_at, entry))
    return late_at if late_at > core.now else NEVER


def _first_waiting(core: Core, job: Job, runs: Sequence[Run]) -> Run | None:
    """One that waits behind its own job's run is judged by that run."""
    if any(run.state is RUNNING and not _may_be_refused_again(run) for run in runs):
        return None
    ready = (run for run in runs if is_ready(run) or _may_be_refused_again(run))
    ready = (run for run in ready if run.cause not in REPLAYS)
    first = min(ready, key=attrgetter("scheduled_at"), default=None)
    if first and core.is_paused(job.name) and not concerns.current(core, job.name, Trouble.LATE):
        return None
    return first


def _may_be_refused_again(run: Run) -> bool:
    """The machine had no room for it, and it has been tried again and again since."""
    return run.waited is not None and run.waited.why is Why.SHORTAGE and run.pid is None


def _is_excused(job: Job, missed: Entry, runs: Sequence[Run]) -> bool:
    """Whether a later slot is already on its way, or the missed one would have met a run."""
    last = missed.until or missed.run.scheduled_at
    may_overlap = job.options.overlap is Overlap.ALLOW
    live = (run for run in runs if run.cause not in REPLAYS and run.not_before != FOREVER)
    others = (run.scheduled_at for run in live if run.scheduled_at != last)  # not its other shares
    return any(at > last or not may_overlap for at in others)


def _why_late(job: Job, entry: Entry) -> Reason:
    run = entry.run
    if run.reason:
        return Why.SLOT_MISSED(at=job.zone.iso(int(run.scheduled_at)), cause=str(run.reason))
    limit = format_duration(job.options.late_after)
    return Why.UNSTARTED(run=run.id, limit=limit, cause=str(run.waited or "still queued"))


def _began(run: Run) -> float:
    return (run.started_at or 0) + run.clock_steps


def _judge_slow(core: Core, job: Job, running: Sequence[Run]) -> float:
    job_state = core.state.of(job.name)
    known = job_state.watch and concerns.current(core, job.name, Trouble.SLOW)
    run = min(running, key=_began, default=None)
    is_replacement = job_state.watch and _is_replacement(job, job_state)
    if run and is_replacement:
        began = job_state.watched.replaced_since
        slow_at, reason = _slow_time(job, job_state, run._replace(started_at=began))
        reason = reason and Why.ALWAYS_REPLACED(limit=reason.details["limit"])
    elif run and job.options.slow_after == LEARNED and core.now < _began(run) + _LEAST_SLOW:
        slow_at, reason = _began(run) + _LEAST_SLOW, None  # no need to work it out yet
    else:
        slow_at, reason = _slow_time(job, job_state, run) if run else (NEVER, None)
    if not (run and reason and slow_at <= core.now):
        if known:
            concerns.clear(core, job.name, Trouble.SLOW)
        return slow_at
    if not (known and known.entry and known.entry.run.id == run.id):
        concerns.hold(core, Concern(Trouble.SLOW, job.name, reason, slow_at, Entry(run)))
    return NEVER


def _is_replacement(job: Job, job_state: JobState) -> bool:
    """A job that has never ended by itself may be meant to run until it is replaced."""
    is_meant_to_end = job_state.successes or job.options.slow_after != LEARNED
    return bool(job_state.watched.replaced_since and is_meant_to_end)


def _slow_time(job: Job, job_state: JobState, run: Run) -> tuple[float, Reason | None]:
    began, limit = _began(run), job.options.slow_after
    if limit == NEVER or (limit == LEARNED and (run.cause is Cause.REBOOT or job.is_at_boot)):
        return NEVER, None
    if limit != LEARNED:
        return began + limit, Why.OVER_SLOW_AFTER(run=run.id, limit=format_duration(limit))
    if job_state.successes >= SUCCESSES_TO_LEARN_FROM:
        limit = max(_LEAST_SLOW, _TIMES_LONGER * max(job_state.watched.durations, default=0))
        return began + limit, Why.LONGER_THAN_USUAL(run=run.id, limit=rough_duration(limit))
    following = anchored(job.schedule, job_state.hold).next_after(int(began))
    slow_at = max(began + HOUR, following) if following else began + DAY
    why = Why.PAST_NEXT_SLOT if following else Why.STILL_GOING
    return slow_at, why(run=run.id, limit=rough_duration(slow_at - began))


def _fresh_at(job: Job, job_state: JobState) -> float:
    """A new or rescheduled job is judged from its first slot."""
    done_at = job_state.done_at or job_state.last_success or 0
    if done_at >= job_state.since:
        return done_at
    first = anchored(job.schedule, job_state.hold).next_after(job_state.since)
    return first or job_state.since


def _judge_stale(core: Core, job: Job) -> float:
    if not (limit := job.options.stale_after):
        concerns.clear(core, job.name, Trouble.STALE)
        return NEVER
    stale_at = job.calendar.later_by(_fresh_at(job, core.state.of(job.name)), limit)
    known = concerns.current(core, job.name, Trouble.STALE)
    reason = Why.NOTHING_DONE(limit=format_duration(limit))
    if stale_at > core.now:
        if known and known.reason != reason:  # the limit has been raised
            concerns.clear(core, job.name, Trouble.STALE)
        return stale_at
    if not known:
        concerns.hold(core, Concern(Trouble.STALE, job.name, reason, stale_at))
    return NEVER
