"""Judges how a run ended, and plans its retry.

A run is one attempt at a slot, which is one time at which a job is due. The last attempt is handed
on to `outcomes`, which decides what became of the slot. A run's siblings are the other open runs of
its job. A guard is a command's own check of whether it should run. Evidence is what the scheduler
saw of a run's output and files, and a doubt is a sign in it that a success was false.
"""

import re
import signal

from pycron.core import outcomes, suspicion
from pycron.core.actions import Report
from pycron.core.core import Core
from pycron.core.events import Ended
from pycron.core.health import NO_OUTPUT, FinalOutput
from pycron.model.evidence import Evidence
from pycron.model.history import Entry, describe_outcome
from pycron.model.job import Job
from pycron.model.options import Options
from pycron.model.process import signal_name
from pycron.model.reason import Reason, Why
from pycron.model.run import (
    FAILED,
    FAILURES,
    KILLED,
    REPLAYS,
    RUNNING,
    SKIPPED,
    SUCCEEDED,
    Cause,
    Run,
    RunState,
)
from pycron.units import format_duration, format_size

_MAX_PENDING_RETRIES = 100
_OUT_OF_MEMORY = re.compile(
    rb"MemoryError|out of memory|cannot allocate|memory exhausted|bad_alloc|allocation.* failed",
    re.IGNORECASE,
)


def finish(core: Core, run: Run, ended: Ended) -> None:
    """Judge a run whose process has ended, then record it and plan any retry.

    The job may have been edited while the run was going. The run is judged by the options that it
    started with, which are in `ended.job`. Retries and alerts follow the job's current options.
    """
    was_renamed = ended.job.name != run.job
    if was_renamed:
        ended = ended._replace(job=ended.job._replace(name=run.job))
    state, reason = judge(ended.job.options, ended)
    # A quick process may end before its start has been reported.
    start = {"pid": ended.spawned.pid, "started_at": ended.spawned.at} if ended.spawned else {}
    run = run.become(state, reason=reason, ended_at=ended.at, exit=ended.exit, **start)

    evidence = ended.evidence
    output = _final_output(ended)
    has_only_a_symptom = reason == evidence.not_produced  # a missing file says nothing of the cause
    if state is FAILED and (reason is None or has_only_a_symptom):
        run = run._replace(reason=_explain_failure(core, run, evidence))
    elif state is SUCCEEDED:
        doubt = suspicion.find_doubt(core, ended.job, run, evidence)
        if doubt:
            run = run._replace(warning=doubt.warning, reason=doubt.reason)
            output = output._replace(lesson=doubt.lesson)  # what `ack --normal` would accept
    current_job = core.jobs.get(run.job, ended.job)
    end(core, current_job, run, output)


def _final_output(ended: Ended) -> FinalOutput:
    """Gather what alerts, pings and followers need of a run's output.

    An alert quotes `tail`, its last lines, which may come from its log files. A ping sends
    `printed_tail`, the last lines of what the process itself printed.
    """
    return FinalOutput(
        tail=ended.tail,
        printed_tail=ended.tail if ended.printed_tail is None else ended.printed_tail,
        produced=ended.evidence.produced,
        outputs=ended.outputs,
    )


def _explain_failure(core: Core, run: Run, evidence: Evidence) -> Reason | None:
    """Return a reason that tells the user more about a failure than its exit status does.

    That is a guard that said no, a lock that the command's `flock` could not get, or errors that
    went somewhere unreadable. `flock` is blamed only if an earlier run is alive to hold the lock.
    With none of these, the run keeps its own reason.
    """
    if evidence.guard_said_no:
        return Why.GUARD_SAID_NO()
    holder = _earlier_run_alive(core, run) if evidence.may_be_locked_out else None
    if holder:
        return Why.LOCKED_OUT(run=holder.id)
    if evidence.lost_errors:
        return Why.ERRORS_ELSEWHERE(failure=describe_outcome(run), place=evidence.lost_errors)
    return run.reason


def _earlier_run_alive(core: Core, run: Run) -> Run | None:
    """Return a run of the same job that started first and is still going on the same machine."""
    for other in core.index.siblings(run):
        is_alive_here = other.state is RUNNING and other.node == run.node
        if is_alive_here and (other.started_at or 0) <= (run.started_at or 0):
            return other
    return None


def cancel(core: Core, run: Run, reason: Reason, state_if_waiting: RunState = KILLED) -> None:
    """End a waiting run at once, or ask for a running one to be stopped."""
    if run.state is not RUNNING:
        end(core, core.job_of(run), cut_short(core, run, state_if_waiting, reason))
    elif not run.stop_requested:
        core.state.put_run(run._replace(stop_requested=reason))


def cut_short(
    core: Core, run: Run, state: RunState, reason: Reason, seen_at: float | None = None
) -> Run:
    """Return the run as ended in `state`, with no exit status. It is not stored.

    It ends now, or at `seen_at` if that is when it was last known to be alive.
    """
    node = run.node or core.node.name
    at = core.now
    if seen_at is not None and run.started_at is not None:
        last_alive_at = max(seen_at, run.started_at)
        at = min(core.now, last_alive_at)
    return run.become(state, reason=reason, ended_at=at, not_before=None, node=node)


def end(core: Core, job: Job | None, run: Run, output: FinalOutput = NO_OUTPUT) -> None:
    """Record an ended run, and either queue its retry or count it towards its slot's outcome."""
    if job and run.state in FAILURES and not run.is_trial:
        run = _plan_retry(core, job, run)
    record(core, job, run)
    if run.retry_at is None:
        outcomes.share_ended(core, job, run, output)


def record(core: Core, job: Job | None, run: Run) -> None:
    """Store an ended run, add it to its job's totals unless it is a trial, and report it."""
    core.state.put_run(run)
    if not run.is_trial:
        outcomes.tally(core, run)
    core.actions.append(Report(Entry(run), job))


def judge(options: Options, ended: Ended) -> tuple[RunState, Reason | None]:
    """Return the state that a finished process earns, and a reason if its status does not say."""
    status = ended.exit
    if ended.verdict:  # the scheduler has chosen its state, as when it stopped the process
        return ended.verdict, ended.reason
    if status.code in options.skip_codes:
        return SKIPPED, Why.NOTHING_TO_DO(code=status.code or 0)
    if status.code in options.success_codes:
        not_produced = ended.evidence.not_produced
        return (FAILED, not_produced) if not_produced else (SUCCEEDED, None)
    if ended.reason:
        return FAILED, ended.reason
    return FAILED, _limit_or_signal(options, ended)


def _limit_or_signal(options: Options, ended: Ended) -> Reason | None:
    """Return the resource limit or the signal that ended a failed process, if any did."""
    status = ended.exit
    fatal = status.fatal_signal
    cpu_limit = options.max_cpu_time
    if cpu_limit:  # the kernel sends SIGXCPU, and then SIGKILL if the process lives on
        is_used_up = (status.cpu_seconds or 0) >= cpu_limit
        if fatal == signal.SIGXCPU or (fatal == signal.SIGKILL and is_used_up):
            return Why.MAX_CPU_TIME(limit=format_duration(cpu_limit))
    # The memory limit only makes allocations fail, so the output is all there is to go by.
    if options.max_memory and _OUT_OF_MEMORY.search(ended.tail):
        return Why.MAX_MEMORY(limit=format_size(options.max_memory))
    if status.signal:
        return Why.SIGNAL(signal=signal_name(status.signal))
    return None


def _plan_retry(core: Core, job: Job, run: Run) -> Run:
    """Queue the next attempt of a failed run, if it gets one.

    Return the failed run, with `retry_at` set if a retry was queued.
    """
    options = job.options
    if run.attempt > options.retries or not _is_still_wanted(core, job, run):
        return run
    pending = sum(other.attempt > 1 for other in core.index.siblings(run))
    if pending >= _MAX_PENDING_RETRIES:
        reason = Why.TOO_MANY_RETRIES(failure=describe_outcome(run), count=pending)
        return run._replace(reason=reason)
    growth = options.retry_backoff ** min(run.attempt - 1, 100)  # capped, or it could overflow
    retry = Run(
        id=core.state.next_id,
        slot=run.slot,
        job=run.job,
        scheduled_at=run.scheduled_at,
        cause=run.cause,
        attempt=run.attempt + 1,
        shard=run.shard,
        pin=run.pin,
        owner=run.owner if run.pin else None,
        priority=run.priority,
        lock=run.lock,
        not_before=core.now + min(options.retry_delay * growth, options.retry_max_delay),
        waited=Why.RETRY_DELAY(run=run.id),
    )
    core.state.put_run(retry)
    return run._replace(retry_at=retry.not_before)


def _is_still_wanted(core: Core, job: Job, run: Run) -> bool:
    """Return whether a failed run's work is still wanted, and so is worth a retry.

    The work is not wanted if the run was being killed, or if its job has been removed. If the job
    is disabled, only runs that a person asked for are retried.
    """
    if run.stop_requested:
        return False
    if run.is_task:
        return True
    # The state is asked too, as a node with an older crontab does not know a job's new name.
    is_loaded = job.name in core.jobs or core.state.of(job.name).is_loaded
    was_asked_for = run.cause in (Cause.MANUAL, *REPLAYS)
    return is_loaded and (job.options.enabled or was_asked_for)
