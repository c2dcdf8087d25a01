"""Why a job did or did not run at some moment."""

import time
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from pycron.client.activity import with_pauses_named
from pycron.client.connection import Connection
from pycron.client.jobs import JobView, view_job
from pycron.client.notices import arrears_notice
from pycron.client.pipeline import Links
from pycron.client.pruned import pruned
from pycron.client.runs import RunView, view_of
from pycron.config.graph import shared_schedule
from pycron.model.changes import describe_changes
from pycron.model.history import Topic
from pycron.model.left_out import why_left_out
from pycron.model.pause import has_own_pause
from pycron.model.reason import Why
from pycron.model.run import (
    INTERRUPTED,
    KILLED,
    NOT_RUN,
    QUEUED,
    REPLAYS,
    RUNNING,
    TIMED_OUT,
    Cause,
)
from pycron.model.state import JobState
from pycron.model.task import Task, is_awaited
from pycron.schedule.cron import Cron
from pycron.schedule.describe import mismatches
from pycron.schedule.triggers import After, Delay, Schedule
from pycron.schedule.zones import Zone
from pycron.text import plural
from pycron.units import rough_duration

_MOST_RUNS_TOLD = 5
_OF_REDIS = (Topic.REDIS_AWAY, Topic.REDIS_BACK, Topic.STARTED)
_FOR_A_STEP = (Why.STOPPED_BY, Why.NEEDS, Why.NEED_UNMET, Why.NEED_TOO_LATE, Why.JOIN_GIVEN_UP)
_PRUNED = "its history from that time has been pruned; --keep sets how much is kept"
_LOST = "the journal from that time was lost"
_IN_ARREARS = "the journal has not been written since before then"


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
    is_unknown: bool = False  # whether it ran
    changes: Sequence[str] = ()  # since it last worked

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
            "changes": list(self.changes),
            "runs": [run.to_json() for run in self.runs],
            "next": self.next and self.zone.iso(self.next),
        }


def explain(connection: Connection, name: str, at: float | None, span: int) -> Explanation:
    journal, zone, now = connection.journal, connection.zone_of(name), time.time()
    job = view_job(connection, name)
    runs: list[RunView] = []
    if task := journal.queue.find(name):
        at, told = task.due, [f"the task is saved, and waits for {_awaited_by(connection, task)}"]
    else:
        if at is None:
            at, span = _latest_slot(connection, name, job, now), 1
        at = int(at)
        runs, told = _look_up(connection, name, job, at, span)
    is_awaiting = False
    if (
        job
        and isinstance(job.schedule, After)
        and not runs
        and job.is_enabled
        and at >= job.stored.since
    ):
        awaited, above = _upstream(connection, job, int(at), span)
        is_awaiting, told = awaited, above or told
    told += filter(None, (_step_behind(connection, run) for run in runs[:_MOST_RUNS_TOLD]))
    breakage = journal.breakage(name)
    if breakage and runs and max(run.stored.slot for run in runs) < breakage.bad.slot:
        breakage = None  # the question is about a time before that
    return Explanation(
        job=name,
        zone=zone,
        at=at,
        reason=told[0],
        details=told[1:],
        runs=runs,
        changes=describe_changes(breakage),
        is_pending=bool(task)
        or is_awaiting
        or at > now
        or any(run.state == QUEUED for run in runs),
        schedule=job.in_words if job else None,
        next=job.next if job and journal.is_live else None,
        is_unknown=told[0] in (_LOST, _IN_ARREARS)
        or any(run.stored.reason == Why.UNRECORDED() for run in runs),
    )


def _awaited_by(connection: Connection, task: Task) -> str:
    journal, now = connection.journal, time.time()
    if task.due > now:
        return f"its time, {_clock(task.due, connection.zone)}"
    if has_own_pause(journal.switch(), now) and not is_awaited(task.spec):
        return "`pycron resume --all`: everything is paused"
    return "its turn" if journal.is_live else "a scheduler"


def _look_up(
    connection: Connection, name: str, job: JobView | None, start: int, span: int
) -> tuple[list[RunView], list[str]]:
    """The records for that time, and what to say about them or about their absence."""
    zone = connection.zone_of(name)
    has_slot = job is not None and all(
        root.schedule.count(start - 1, start + span - 1) for root in _roots(connection, job)
    )
    journal = connection.journal
    around = [journal.entry(run) for run in journal.around(name, start, start + span)]
    nearby = [
        RunView(each, connection.zone_of, connection.command_of)
        for each in with_pauses_named(journal, around)
    ]
    may_be_covered = has_slot or not job or start < job.stored.since
    records = [
        run
        for run in nearby
        if start <= run.scheduled_at < start + span
        or (run.state in NOT_RUN and not run.had_nothing_to_do and may_be_covered)
    ]
    told = [_tell(run, zone) for run in records[:_MOST_RUNS_TOLD]]
    if len(records) > _MOST_RUNS_TOLD:
        told.append(f"... and {len(records) - _MOST_RUNS_TOLD} more")
    told += filter(None, (_behind(connection, run) for run in records[:_MOST_RUNS_TOLD]))
    if records and not (job or records[0].is_task):
        told.append(
            f"the job is no longer loaded: it has been removed since{_removal(connection, name)}"
        )
    if not records:
        may_have_run = has_slot or not (job and isinstance(job.schedule, Cron))
        if may_have_run and (losses := journal.losses(since=start)):
            told = [_LOST, f"at {_clock(losses[0].at, zone)}, {losses[0].text}"]
        elif (
            may_have_run
            and job
            and job.stored.mark < start <= job.now
            and arrears_notice(connection)
        ):
            told = [_IN_ARREARS]
        elif job:
            told = _without_a_record(connection, job, start, span)
        else:
            told = _not_loaded(connection, name, start, span)
        going_on = [run for run in nearby if run.started_at]
        told += [f"going on at that time: {_tell(run, zone)}" for run in going_on[:3]]
    return records, told


def _behind(connection: Connection, skipped: RunView) -> str | None:
    """How long the run that it gave way to has been going, or went on."""
    reason = skipped.stored.reason
    if not (reason and reason.why is Why.STILL_RUNNING):
        return None
    ahead = connection.journal.run(int(reason.details["run"]))
    if ahead and ahead.started_at and ahead.state == RUNNING:
        age = time.time() - ahead.started_at - ahead.clock_steps
        return f"run {ahead.id} has been going for {rough_duration(max(0, age))}"
    if ahead and ahead.duration is not None:
        return f"run {ahead.id} went on for {rough_duration(ahead.duration)} in all"
    return None


def _removal(connection: Connection, name: str) -> str:
    at = connection.journal.removed_at(name)
    return f" (at {_clock(at, connection.zone)})" if at else ""


def _latest_slot(connection: Connection, name: str, job: JobView | None, now: float) -> float:
    journal, candidates = connection.journal, []
    if recorded := next(journal.history(name, page=1), None):
        if not (job or recorded.is_task):
            return now  # it was removed, and its last run does not say why there are no more
        latest = view_of(connection, recorded)
        candidates.append(latest.until or latest.scheduled_at)
    if job and job.is_enabled:
        # A slot of this very second may not be in the journal yet.
        roots = _roots(connection, job)
        slot = _slots_of(roots).latest(job.stored.since, int(now) - journal.is_live)
        candidates += [slot] if slot else []
        if isinstance(job.schedule, After):  # a triggered slot may be on its way down
            runs = (next(journal.history(root.name, page=1), None) for root in roots)
            candidates += [
                run.scheduled_at for run in runs if run and run.cause is not Cause.SCHEDULE
            ]
    return max(candidates, default=now)


def _roots(connection: Connection, job: JobView) -> list[JobView]:
    """The jobs whose slots it has: itself, unless it is a follower."""
    if not isinstance(job.schedule, After):
        return [job]
    names = Links(connection.journal.jobs()).roots(job.name)
    return list(filter(None, (view_job(connection, name) for name in names)))


def _slots_of(roots: Sequence[JobView]) -> Schedule:
    return shared_schedule([root.schedule for root in roots])


def _upstream(connection: Connection, job: JobView, at: int, span: int) -> tuple[bool, list[str]]:
    """Whether a follower's slot is still on its way, and where that has got to."""
    links, pipeline = Links(connection.journal.jobs()), job.stored.pipeline
    endings = pipeline.endings if pipeline else ()
    ended = {each.job: each for each in endings if each.first < at + span and at <= each.last}
    waits, others = [], []
    names = [name for name in links.after[job.name] if name not in ended]
    for name in names:  # it grows on the way
        step = view_job(connection, name)
        runs, told = _look_up(connection, name, step, at, span)
        if open_runs := [run for run in runs if run.is_open]:
            waits.append(f"it waits for {name}: {_tell(open_runs[0], connection.zone_of(name))}")
        elif runs or not links.after[name]:
            others.append(f"it follows {name}: {told[0]}")
        else:
            names += [each for each in links.after[name] if each not in names]
    others += [f"{name} has already ended for that slot" for name in ended]
    return bool(waits), (waits + others)[:_MOST_RUNS_TOLD]


def _step_behind(connection: Connection, run: RunView) -> str | None:
    """What became of the job that held it up."""
    reason = run.stored.waited if run.state == QUEUED else run.stored.reason
    if not (reason and reason.why in _FOR_A_STEP):
        return None
    name, journal = str(reason.details["job"]), connection.journal
    slots = journal.history(name, until=(run.until or run.scheduled_at) + 0.001)
    if not (last := max(islice(slots, 32), key=lambda each: each.scheduled_at, default=None)):
        return f"{name} has no record up to that slot"
    zone, view = connection.zone_of(name), view_of(connection, last)
    return f"{name}, for {_clock(view.until or view.scheduled_at, zone)}: {_tell(view, zone)}"


def _clock(instant: float | None, zone: Zone) -> str:
    return f"{zone.local(instant or 0):%Y-%m-%d %H:%M:%S}"


def _tell(run: RunView, zone: Zone) -> str:
    outcome = run.outcome
    if run.had_nothing_to_do:
        started = f"run {run.id} started at {_clock(run.started_at, zone)}"
        return f"{started} and found {outcome}, by its skip-codes"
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
    if run.cause in REPLAYS:
        text += f", as a {run.cause},"
    elif run.attempt == 1 and (late >= 1 or run.waited):
        cause = (
            f" after {run.waited}" if run.waited else " to catch up" * (run.cause is Cause.CATCH_UP)
        )
        text += f", {rough_duration(late)} late{cause},"
    if run.state == RUNNING:
        return f"{text} and is still running"
    ending = {KILLED: "was killed", INTERRUPTED: "was interrupted", TIMED_OUT: "timed out"}
    text += f" and {ending.get(run.state, run.state)}"
    text += f" after {rough_duration(run.duration)}" if run.duration is not None else ""
    if run.stored.warning:
        return f"{text}, but is suspect: it wrote: {run.stored.warning}"
    return f"{text}: {outcome}" if outcome else text


def _without_a_record(connection: Connection, job: JobView, at: int, span: int) -> list[str]:
    job_state, zone, schedule, end = job.stored, job.zone, job.schedule, at + span - 1
    if not job.is_enabled and end >= job_state.since:
        return ["the job is disabled (enabled=false)"]
    slot = schedule.next_after(max(at - 1, job_state.since))
    if slot is not None and slot <= end:
        return [_slot_without_a_record(connection, job, slot)]
    if end < job_state.since or schedule.count(at - 1, end):
        return _before_its_schedule(connection, job, at)
    if isinstance(schedule, Delay) and at > job_state.mark:
        if job.pause_end > at:
            return [_paused(job, at)]
        if job_state.due is not None and job_state.due < min(at, job.now - 1):
            return [_unclaimed(connection, zone)]
    # A calendar tells that it was not due. Of other triggers, only history could.
    if not isinstance(schedule, Cron) and _is_pruned(connection, job_state, at):
        return [_PRUNED]
    return _no_slot(job, at, span)


def _slot_without_a_record(connection: Connection, job: JobView, slot: int) -> str:
    if slot > job.stored.mark and (interval := job.listing.calendar.at(slot)):
        return f"that slot is {why_left_out(interval)}"
    if slot > job.now:
        is_held = job.pause_end > slot
        return f"{_paused(job, slot)} until after then" if is_held else "that slot is still to come"
    if slot > job.stored.mark:
        return _unclaimed(connection, job.zone)
    return "its record has been pruned; --keep sets how many are kept"


def _paused(job: JobView, at: int) -> str:
    return "the job is paused" if has_own_pause(job.stored, at) else "everything is paused"


def _is_pruned(connection: Connection, job_state: JobState, at: int) -> bool:
    return at < min(pruned(connection.journal, job_state).before, time.time() - 1)


def _before_its_schedule(connection: Connection, job: JobView, at: int) -> list[str]:
    """Today's schedule says nothing of a time before it was loaded."""
    journal, since = connection.journal, _clock(job.stored.since, job.zone)
    told = [f"the job, with this schedule, is newer than that: it was not loaded until {since}"]
    if earlier := journal.last_started(job.name, at):
        told = [f"the job has been changed since: as it is now, it was not loaded until {since}"]
        definition = journal.definition(earlier)
        if definition and definition.trigger != job.listing.trigger:
            told.append(f"its last run before then had the schedule {definition.trigger}")
    if _is_pruned(connection, job.stored, at):
        told.append(_PRUNED)
    notes = journal.notes(until=at, limit=1)
    if notes and notes[0].topic is Topic.STOPPED:
        told.append(f"the scheduler was down: it had stopped at {_clock(notes[0].at, job.zone)}")
    return told


def _not_loaded(connection: Connection, name: str, at: int, span: int) -> list[str]:
    journal, zone = connection.journal, connection.zone
    latest, job_state = next(journal.history(name, page=1), None), journal.job_state(name)
    if latest and latest.is_task:
        return [f"it is a one-off task, which was due at {_clock(latest.scheduled_at, zone)}"]
    if job_state.signature and connection.scheduler.cluster:
        return ["the job is not in this node's crontab, and has no record for that time"]
    removed = f"the job was removed{_removal(connection, name)}"
    told = [f"{removed}: it is no longer loaded, and has no record for that time"]
    if _is_pruned(connection, job_state, at):
        told.append(_PRUNED)
    elif at + span <= job_state.since and not journal.last_started(name, at):
        told.append(f"it is also newer than that: it was loaded at {_clock(job_state.since, zone)}")
    if latest and latest.state != RUNNING:
        told.append(f"its last record: {_tell(view_of(connection, latest), zone)}")
    return told


def _no_slot(job: JobView, at: int, span: int) -> list[str]:
    schedule = job.schedule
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
    news = [note for note in journal.notes(limit=200) if note.topic in _OF_REDIS]
    if news and news[-1].topic is Topic.REDIS_AWAY:
        return news[-1].text
    return "the scheduler has not got to it; `pycron health` says whether it is stalled"
