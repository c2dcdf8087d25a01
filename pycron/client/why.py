"""Why a job did or did not run at some moment."""

import time
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.jobs import JobView, view_job
from pycron.client.runs import RunView, view_of
from pycron.model.history import Topic
from pycron.model.run import INTERRUPTED, KILLED, NOT_RUN, QUEUED, RUNNING, TIMED_OUT, Cause
from pycron.schedule.cron import Cron
from pycron.schedule.describe import mismatches
from pycron.schedule.triggers import After, Delay
from pycron.schedule.zones import Zone
from pycron.text import plural
from pycron.units import rough_duration

_MOST_RUNS_TOLD = 5


class Explanation(NamedTuple):
    job: str
    zone: Zone
    at: float
    reason: str
    details: list[str]
    runs: list[RunView]
    is_pending: bool
    schedule: str | None = None  # in words, if the job is loaded
    next: float | None = None

    @property
    def ran(self) -> bool:
        return any(run.started_at and run.state != QUEUED for run in self.runs)

    def to_json(self) -> dict[str, Any]:
        return {
            "job": self.job,
            "at": self.zone.iso(self.at),
            "ran": self.ran,
            "reason": self.reason,
            "details": self.details,
            "runs": [run.to_json() for run in self.runs],
            "next": self.next and self.zone.iso(self.next),
        }


def explain(connection: Connection, name: str, at: float | None, span: int) -> Explanation:
    journal, zone, now = connection.journal, connection.zone_of(name), time.time()
    job = view_job(connection, name)
    runs: list[RunView] = []
    if task := journal.queue.find(name):
        cause = "its turn" if journal.is_live else "a scheduler"
        cause = f"its time, {_clock(task.due, zone)}" if task.due > now else cause
        at, told = task.due, [f"the task is saved, and waits for {cause}"]
    else:
        if at is None:
            at, span = _latest_slot(connection, name, job, now), 1
        at = int(at)
        runs, told = _look_up(connection, name, job, at, span)
    return Explanation(
        job=name,
        zone=zone,
        at=at,
        reason=told[0],
        details=told[1:],
        runs=runs,
        is_pending=bool(task) or at > now or any(run.state == QUEUED for run in runs),
        schedule=job.in_words if job else None,
        next=job.next if job and journal.is_live else None,
    )


def _look_up(
    connection: Connection, name: str, job: JobView | None, start: int, span: int
) -> tuple[list[RunView], list[str]]:
    """The records for that time, and what to say about them or about their absence."""
    zone = connection.zone_of(name)
    has_slot = job is not None and job.schedule.count(start - 1, start + span - 1) > 0
    around = connection.journal.around(name, start, start + span)
    nearby = [view_of(connection, run) for run in around]
    records = [
        run
        for run in nearby
        if start <= run.scheduled_at < start + span
        or (run.state in NOT_RUN and (has_slot or not job or start < job.stored.since))
    ]
    told = [_tell(run, zone) for run in records[:_MOST_RUNS_TOLD]]
    if len(records) > _MOST_RUNS_TOLD:
        told.append(f"... and {len(records) - _MOST_RUNS_TOLD} more")
    if not records:
        gone = f"{name} is no longer loaded, and has no record for that time"
        told = _without_a_record(connection, job, start, has_slot, span) if job else [gone]
        going_on = [run for run in nearby if run.started_at]
        told += [f"going on at that time: {_tell(run, zone)}" for run in going_on[:3]]
    return records, told


def _latest_slot(connection: Connection, name: str, job: JobView | None, now: float) -> float:
    journal, candidates = connection.journal, []
    if recorded := next(journal.history(name, page=1), None):
        latest = view_of(connection, recorded)
        candidates.append(latest.until or latest.scheduled_at)
    if job and job.is_enabled:
        # A slot of this very second may not be in the journal yet.
        slot = job.schedule.latest(job.stored.since, int(now) - journal.is_live)
        candidates += [slot] if slot else []
    return max(candidates, default=now)


def _clock(instant: float | None, zone: Zone) -> str:
    return f"{zone.local(instant or 0):%Y-%m-%d %H:%M:%S}"


def _tell(run: RunView, zone: Zone) -> str:
    outcome = run.outcome
    if run.state in NOT_RUN:
        span = f"{_clock(run.scheduled_at, zone)} to {_clock(run.until, zone)}"
        stretch = f" ({plural(run.count, 'slot')}, {span})" if run.count > 1 else ""
        return f"{'the retry' if run.attempt > 1 else 'it'} was {run.state}: {outcome}{stretch}"
    subject = f"run {run.id}" + (f" (attempt {run.attempt})" if run.attempt > 1 else "")
    if run.state == QUEUED:
        until = f" until {_clock(run.not_before, zone)}" if run.not_before else ""
        return f"{subject} is {outcome or 'queued'}{until}"
    if run.started_at is None:
        meanwhile = f", while {run.waited}" if run.waited else ""
        return f"{subject} never started: {outcome}{meanwhile}"
    text = f"{subject} started at {_clock(run.started_at, zone)}"
    late = run.started_at - run.scheduled_at
    if run.attempt == 1 and (late >= 1 or run.waited):
        cause = (
            f" after {run.waited}" if run.waited else " to catch up" * (run.cause is Cause.CATCH_UP)
        )
        text += f", {rough_duration(late)} late{cause},"
    if run.state == RUNNING:
        return f"{text} and is still running"
    ending = {KILLED: "was killed", INTERRUPTED: "was interrupted", TIMED_OUT: "timed out"}
    text += f" and {ending.get(run.state, run.state)}"
    text += f" after {rough_duration(run.duration)}" if run.duration is not None else ""
    return f"{text}: {outcome}" if outcome else text


def _without_a_record(
    connection: Connection, job: JobView, at: int, has_slot: bool, span: int
) -> list[str]:
    job_state, zone, told = job.stored, job.zone, []
    if not job.is_enabled and at >= job_state.since:
        return ["the job is disabled (enabled=false)"]
    if isinstance(job.schedule, Delay) and at > job_state.mark:
        if (job_state.paused_until or 0) > at:
            return ["the job is paused"]
        if job_state.due is not None and job_state.due < min(at, job.now - 1):
            return [_unclaimed(connection, zone)]
    if not has_slot:
        told += _no_slot(job, at, span)
    if at + span - 1 <= job_state.since:
        since = _clock(job_state.since, zone)
        told.append(f"the job, with this schedule, was not loaded until {since}")
        notes = connection.journal.notes(until=at, limit=1)
        if notes and notes[0].topic is Topic.STOPPED:
            told.append(f"the scheduler was down: it had stopped at {_clock(notes[0].at, zone)}")
    elif has_slot and at > job.now:
        held = (job_state.paused_until or 0) > at
        told.append("the job is paused until after then" if held else "that slot is still to come")
    elif has_slot and at + span - 1 > job_state.mark:
        told.append(_unclaimed(connection, zone))
    elif has_slot:
        told.append("its record has been pruned; --keep sets how many are kept")
    return told


def _no_slot(job: JobView, at: int, span: int) -> list[str]:
    schedule = job.schedule
    if isinstance(schedule, After):
        return [f"it runs when {schedule.job} succeeds, and that did not happen then"]
    if not isinstance(schedule, Cron):
        return [f"it was not due then; it runs: {job.in_words[0].lower()}{job.in_words[1:]}"]
    fields = [text for text in mismatches(schedule, at) if span == 1 or "the second" not in text]
    if not fields:
        return ["the clocks went back, and a job with a fixed time runs only on the first pass"]
    in_zone = f" ({job.zone.name})" if any(" hour " in text for text in fields) else ""
    return [f"it was not due: {fields[0]}{in_zone}", *fields[1:]]


def _unclaimed(connection: Connection, zone: Zone) -> str:
    journal = connection.journal
    if not journal.is_live:
        stopped = connection.scheduler.stopped_at
        how = f"it stopped at {_clock(stopped, zone)}" if stopped else "it died"
        return f"the scheduler was down: {how}, and has not been started since"
    news = [note for note in journal.notes(limit=20) if note.topic]
    if news and news[-1].topic is Topic.REDIS_AWAY:
        return news[-1].text
    return "the scheduler has not got to it; `pycron health` says whether it is stalled"
