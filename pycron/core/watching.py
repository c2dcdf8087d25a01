"""Raises the concerns that come with time alone: `slow`, `stale`, and `late` through `owed`.

A concern is a lasting problem with a job. A job is looked at after each change to it, and again
when something could next go wrong. So a job that is idle and healthy has no timer. A slot is one
time at which a job is due, and it has a share for each shard or node. A job's `watch` holds the
durations of its normal runs. A limit that is `LEARNED` is worked out from those.
"""

from collections.abc import Sequence

from pycron.clock import NEVER
from pycron.core import concerns, owed
from pycron.core.core import Core
from pycron.core.suspicion import SHORTEST_TO_LEARN_FROM
from pycron.model.concern import Concern, Trouble
from pycron.model.history import Entry
from pycron.model.job import Job
from pycron.model.options import LEARNED
from pycron.model.reason import Reason, Why
from pycron.model.run import RUNNING, TASKS, Run
from pycron.model.state import JobState
from pycron.schedule.triggers import Delay, aligned_to_delay_end
from pycron.units import DAY, HOUR, format_duration, rough_duration

_LEAST_SLOW = 900  # seconds; no learned limit is shorter
_TIMES_LONGER = 3  # than its longest normal run, for a run to be slow
_SUCCESSES_REMEMBERED = 20
SUCCESSES_TO_LEARN_FROM = 3


def review(core: Core) -> None:
    """Update the concerns of each job that has changed or is due a look, and set its next timer."""
    index = core.index
    for name in _to_review(core):
        job = core.jobs.get(name)
        if job and core.state.of(name).is_loaded:
            _restore_delay_timer(core, job)
            look_at = _review_job(core, job)
        elif name == TASKS:
            look_at = _review_tasks(core)
        else:
            continue
        if look_at < NEVER:
            index.review_by(look_at, name)
    index.unreviewed.clear()  # last, since the review's own changes mark jobs again


def _restore_delay_timer(core: Core, job: Job) -> None:
    """Set the timer of an `@delay` job that has neither a timer nor a run, and so would stop.

    The timer is normally set when a run ends. But if the run is ended by a node whose crontab lacks
    the job, that node does not know the delay, and sets no timer.
    """
    if isinstance(job.schedule, Delay) and job.options.enabled:
        job_state = core.state.of(job.name)
        if job_state.due is None and not core.index.has_runs(job.name):
            core.state.put_job(job_state._replace(due=core.now + job.schedule.seconds))


def _to_review(core: Core) -> list[str]:
    """Return the jobs that have changed or whose timer has come, from the top of a pipeline down.

    Held-up jobs in the same pipelines are added, since a change above may free them or make them
    late. The order lets each job see the new concerns of those above it.
    """
    names = core.index.take_unreviewed(core.now)
    held_up = core.index.listed
    if held_up:
        pipeline_of = core.graph.pipeline_of
        pipelines = {pipeline_of(name) for name in names if core.graph.has_dependants(name)}
        if pipelines:
            affected = [name for name in held_up if pipeline_of(name) in pipelines]
            names = list(dict.fromkeys([*names, *affected]))
    return sorted(names, key=core.graph.rank)


def note_replacement(core: Core, run: Run) -> None:
    """Track since when every run of a job has been replaced. A run that was not resets that.

    Under `overlap=replace`, a job that hangs is cut off by its next run, so no single run is ever
    slow. An unbroken series of replaced runs is therefore timed as one run.
    """
    since = core.state.of(run.job).watch_or_empty.replaced_since
    if run.reason and run.reason.why is Why.REPLACED:
        core.state.put_watch(run.job, replaced_since=since or _began(run))
    elif since:
        core.state.put_watch(run.job, replaced_since=None)


def note_duration(core: Core, run: Run, *, ends_slot: bool) -> None:
    """Remember how long a normal run took, so that a slow or quick run can be spotted later.

    The list has one duration for each slot. The run that ends a slot adds it, and the run of any
    other shard or node can only lengthen the last duration in the list. A short run counts as 0. If
    all of a job's runs are short, no list is stored.
    """
    job_state = core.state.of(run.job)
    seconds = round(run.duration or 0, 1)
    if seconds <= SHORTEST_TO_LEARN_FROM:
        seconds = 0
    if not (seconds or job_state.watch_or_empty.durations):
        return
    durations = list(job_state.watch_or_empty.durations)
    is_first_long_run = not durations and job_state.successes
    if is_first_long_run:
        durations = [0, seconds]  # the 0 shows that it has also had short runs
    elif ends_slot or not durations:
        durations.append(seconds)
    else:
        durations[-1] = max(durations[-1], seconds)
    kept = tuple(durations[-_SUCCESSES_REMEMBERED:])
    core.state.put_watch(run.job, durations=kept if any(kept) else ())


def discount(core: Core, seconds: float) -> None:
    """Leave these seconds out of how long runs have been running or waiting.

    They are a suspension of the machine or a step of the clock, and must make no job late or slow.
    """
    state = core.state
    for run in [run for run in state.runs.values() if run.state is RUNNING]:
        state.put_run(run._replace(clock_steps=run.clock_steps + seconds))
    for job_state in list(state.job_states.values()):
        if job_state.waiting_since:
            state.put_job(job_state._replace(waiting_since=job_state.waiting_since + seconds))


def shift(core: Core, seconds: float) -> None:
    """Move the stored times that concerns are judged by, along with a step of the clock.

    Otherwise a step ahead would make jobs slow or stale at once, and send reminders early.
    """
    state = core.state

    def moved(at: float | None) -> float | None:
        return at and at + seconds

    discount(core, seconds)
    for job_state in list(state.job_states.values()):
        job = core.jobs.get(job_state.job)
        if job and job.options.stale_after:
            state.put_job(job_state._replace(done_at=moved(_fresh_at(job, job_state))))
        if job_state.concerns:
            shifted = tuple(
                each._replace(alerted_at=moved(each.alerted_at), cleared_at=moved(each.cleared_at))
                for each in job_state.concerns
            )
            state.put_watch(job_state.job, concerns=shifted)


def _review_job(core: Core, job: Job) -> float:
    """Raise or clear all of a job's concerns. Return when to look again.

    This follows every start and end of a run, so a healthy job takes a shortcut: nothing if it is
    idle, and only the check for `slow` if it is running.
    """
    name = job.name
    job_state = core.state.of(name)
    runs = [run for run in core.index.runs_of(name) if not run.is_trial]
    ledger = job_state.ledger_or_empty
    has_undone_work = job_state.waiting_since or ledger.owed_count or ledger.listed_under
    needs_full_review = job_state.watch or has_undone_work or job.options.stale_after
    if not (runs or needs_full_review):
        return NEVER
    running = [run for run in runs if run.state is RUNNING]
    # A queued run may be late, and so may a slot that is split among shards or nodes.
    cannot_be_late = len(running) == len(runs) and all(run.share is None for run in runs)
    if cannot_be_late and not needs_full_review:
        return _judge_slow(core, job, running)
    return min(
        owed.judge(core, job),
        _judge_slow(core, job, running),
        _judge_stale(core, job),
        concerns.send_due_alerts(core, name),
    )


def _review_tasks(core: Core) -> float:
    """Raise or clear `slow` for each task with a `slow-after`. Return when to look again."""
    state = core.state
    look_at = NEVER
    for concern in state.of(TASKS).concerns:
        has_task_ended = concern.entry and concern.entry.run.id not in core.index.timed_tasks
        if has_task_ended:
            concerns.clear(core, TASKS, concern.kind, concern.subject)
    # A task's concern has the task's name as its subject.
    already_slow = {concern.subject for concern in state.of(TASKS).concerns}
    for run_id in sorted(core.index.timed_tasks):
        run = state.runs[run_id]
        limit = run.slow_after or NEVER
        slow_at = _began(run) + limit
        if slow_at > core.now:
            look_at = min(look_at, slow_at)
        elif run.job not in already_slow:
            reason = Why.OVER_SLOW_AFTER(run=run.id, limit=format_duration(limit))
            entry = Entry(run, state.slots[run.slot].task)
            slow = Concern(Trouble.SLOW, run.job, reason, slow_at, entry, subject=run.job)
            concerns.raise_or_update(core, slow)
    return min(look_at, concerns.send_due_alerts(core, TASKS))


def _began(run: Run) -> float:
    """Return when a run started, corrected for clock steps and sleeps since."""
    return (run.started_at or 0) + run.clock_steps


def _judge_slow(core: Core, job: Job, running: Sequence[Run]) -> float:
    """Raise or clear `slow` by the job's oldest running run. Return when to look again."""
    job_state = core.state.of(job.name)
    # Most jobs have no `watch`, and so no concern to look up.
    known = concerns.current(core, job.name, Trouble.SLOW) if job_state.watch else None
    slow_at = NEVER
    if running:
        oldest = min(running, key=_began)
        slow_at, reason = _next_slow_check(core, job, job_state, oldest)
        if reason and slow_at <= core.now:
            is_raised = known and known.entry and known.entry.run.id == oldest.id
            if not is_raised:
                concerns.raise_or_update(
                    core, Concern(Trouble.SLOW, job.name, reason, slow_at, Entry(oldest))
                )
            return NEVER
    if known:
        concerns.clear(core, job.name, Trouble.SLOW)
    return slow_at


def _next_slow_check(
    core: Core, job: Job, job_state: JobState, run: Run
) -> tuple[float, Reason | None]:
    """Return when to check a run for being slow, and the reason to give if it is still going then.

    If the reason is None, the run will not count as slow at that time. The caller should only ask
    again then.
    """
    if job_state.watch and _keeps_being_replaced(job, job_state):  # time the series as one run
        series = run._replace(started_at=job_state.watch_or_empty.replaced_since)
        slow_at, reason = _slow_time(job, job_state, series)
        if reason:
            reason = Why.ALWAYS_REPLACED(limit=reason.details["limit"])
        return slow_at, reason
    earliest = _began(run) + _LEAST_SLOW
    if job.options.slow_after == LEARNED and core.now < earliest:
        return earliest, None  # most runs end sooner, so the real limit is not worked out yet
    return _slow_time(job, job_state, run)


def _keeps_being_replaced(job: Job, job_state: JobState) -> bool:
    """Return whether a job's runs keep being replaced, although they are meant to end.

    A job that has never ended by itself may be meant to run until it is replaced.
    """
    is_meant_to_end = job_state.successes or job.options.slow_after != LEARNED
    return bool(job_state.watch_or_empty.replaced_since and is_meant_to_end)


def _slow_time(job: Job, job_state: JobState, run: Run) -> tuple[float, Reason | None]:
    """Return when a run becomes slow, and the reason to give then.

    The limit is `slow-after`, or else learned from past runs, or else set by the next slot.
    """
    began = _began(run)
    limit = job.options.slow_after
    may_be_a_daemon = limit == LEARNED and job.is_at_boot
    if limit == NEVER or may_be_a_daemon:
        return NEVER, None
    if limit != LEARNED:
        return began + limit, Why.OVER_SLOW_AFTER(run=run.id, limit=format_duration(limit))
    if job_state.successes >= SUCCESSES_TO_LEARN_FROM:
        limit = max(_LEAST_SLOW, _TIMES_LONGER * max(job_state.watch_or_empty.durations, default=0))
        return began + limit, Why.LONGER_THAN_USUAL(run=run.id, limit=rough_duration(limit))
    return _slow_time_of_new_job(job, job_state, run)


def _slow_time_of_new_job(job: Job, job_state: JobState, run: Run) -> tuple[float, Reason]:
    """Return when a run becomes slow, and why, if its job has too few successes to learn from.

    The run may go on until the job's next slot, or for an hour if that is longer. If there is no
    next slot, it may go on for a day.
    """
    began = _began(run)
    schedule = aligned_to_delay_end(job.schedule, job_state.hold)
    next_slot = schedule.next_after(int(began))
    if next_slot and next_slot == run.scheduled_at:  # the clock was put back over its own slot
        next_slot = schedule.next_after(next_slot)
    slow_at = max(began + HOUR, next_slot) if next_slot else began + DAY
    why = Why.PAST_NEXT_SLOT if next_slot else Why.STILL_GOING
    return slow_at, why(run=run.id, limit=rough_duration(slow_at - began))


def _fresh_at(job: Job, job_state: JobState) -> float:
    """Return the time from which `stale-after` counts: when the job last did its work.

    A new or rescheduled job is judged from its first slot.
    """
    done_at = job_state.done_at or job_state.last_success or 0
    if done_at >= job_state.since:
        return done_at
    first = aligned_to_delay_end(job.schedule, job_state.hold).next_after(job_state.since)
    return first or job_state.since


def _judge_stale(core: Core, job: Job) -> float:
    """Raise `stale` once `stale-after` has passed with no work done. Return when to look again."""
    limit = job.options.stale_after
    if not limit:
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
        concerns.raise_or_update(core, Concern(Trouble.STALE, job.name, reason, stale_at))
    return NEVER
