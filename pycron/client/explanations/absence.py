"""Explains why the journal has no record of a job for some moment, for `pycron why`.

The moment is the `span` seconds from `at`. A slot is a time at which the job is due. In a job's
state, `since` is when its present schedule was loaded, and `mark` is the time up to which the
scheduler has dealt with its slots. Functions return sentences, with the main reason first.
"""

import time

from pycron.client.connection import Connection
from pycron.client.explanations.notices import lag_notice
from pycron.client.explanations.runs import tell
from pycron.client.queries.jobs import JobView
from pycron.client.queries.pruned import pruned_since
from pycron.client.queries.runs import view_of
from pycron.model.history import Topic
from pycron.model.left_out import why_left_out
from pycron.model.pause import has_own_pause
from pycron.model.reason import Why
from pycron.model.run import RUNNING
from pycron.model.state import JobState
from pycron.schedule.cron import Cron
from pycron.schedule.describe import mismatches
from pycron.schedule.triggers import Delay

_OF_REDIS = (Topic.REDIS_AWAY, Topic.REDIS_BACK, Topic.STARTED)
PRUNED = "its history from that time has been pruned; --keep sets how much is kept"
_LOST = "the journal from that time was lost"
_LAGGING = "the journal has not been written since before then"
UNKNOWN = (_LOST, _LAGGING)  # whether it ran


def explain(
    connection: Connection, name: str, job: JobView | None, at: int, span: int, has_slot: bool
) -> list[str]:
    """Return the reasons why a job has no record for that moment, the main one first."""
    may_have_run = has_slot or not (job and isinstance(job.schedule, Cron))
    losses = connection.journal.losses(since=at) if may_have_run else []
    if losses:
        return [_LOST, f"at {connection.zone_of(name).readable(losses[0].at)}, {losses[0].text}"]
    if job is None:
        return _not_loaded(connection, name, at, span)
    if may_have_run and job.stored.mark < at <= job.now and lag_notice(connection):
        return [_LAGGING]
    return _without_a_record(connection, job, at, span)


def removal(connection: Connection, name: str) -> str:
    """Return " (at TIME)" for when a job was removed, or "" if that is not known."""
    at = connection.journal.jobs.removed_at(name)
    return f" (at {connection.zone.readable(at)})" if at else ""


def _without_a_record(connection: Connection, job: JobView, at: int, span: int) -> list[str]:
    """Explain from its schedule and its state why a loaded job has no record for that moment."""
    job_state = job.stored
    schedule = job.schedule
    end = at + span - 1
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
            return [_unclaimed(connection, job, job_state.due)]
    # A calendar tells that it was not due. Of other triggers, only history could.
    if not isinstance(schedule, Cron) and _is_pruned(connection, job_state, at):
        return [PRUNED]
    return _no_slot(job, at, span)


def _slot_without_a_record(connection: Connection, job: JobView, slot: int) -> str:
    """Explain why a slot that the job's schedule does have has left no record."""
    if slot > job.stored.mark and (interval := job.listing.calendar.at(slot)):
        return f"that slot is {why_left_out(interval)}"
    runs_at = job.calendar.run_time(slot)
    if runs_at != slot and runs_at > max(job.now, job.pause_end):
        return f"that slot is left out, so if-left-out moves it to {job.zone.readable(runs_at)}"
    if runs_at > job.now:
        is_held = job.pause_end > runs_at
        return (
            f"{_paused(job, runs_at)} until after then" if is_held else "that slot is still to come"
        )
    if slot > job.stored.mark:
        return _unclaimed(connection, job, slot)
    return "its record has been pruned; --keep sets how many are kept"


def _paused(job: JobView, at: int) -> str:
    return "the job is paused" if has_own_pause(job.stored, at) else "everything is paused"


def _is_pruned(connection: Connection, job_state: JobState, at: int) -> bool:
    """Say whether pruning may have removed the job's runs from that time."""
    return at < time.time() - 1 and pruned_since(connection.journal, job_state, at) > 0


def _before_its_schedule(connection: Connection, job: JobView, at: int) -> list[str]:
    """Explain a moment before the job's present schedule was loaded."""
    journal = connection.journal
    since = job.zone.readable(job.stored.since)
    told = [f"the job, with this schedule, is newer than that: it was not loaded until {since}"]
    if earlier := journal.last_started(job.name, at):
        told = [f"the job has been changed since: as it is now, it was not loaded until {since}"]
        definition = journal.definition(earlier)
        if definition and definition.trigger != job.listing.trigger:
            told.append(f"its last run before then had the schedule {definition.trigger}")
    if _is_pruned(connection, job.stored, at):
        told.append(PRUNED)
    notes = journal.notes(until=at, limit=1)
    if notes and notes[0].topic is Topic.STOPPED:
        told.append(f"the scheduler was down: it had stopped at {job.zone.readable(notes[0].at)}")
    return told


def _not_loaded(connection: Connection, name: str, at: int, span: int) -> list[str]:
    """Explain the absence of a task, a removed job, or one in another node's crontab."""
    journal = connection.journal
    zone = connection.zone
    latest = journal.latest(name)
    job_state = journal.job_state(name)
    if latest and latest.is_task:
        return [f"it is a one-off task, which was due at {zone.readable(latest.scheduled_at)}"]
    if job_state.signature and connection.scheduler.cluster:
        return ["the job is not in this node's crontab, and has no record for that time"]
    removed = f"the job was removed{removal(connection, name)}"
    told = [f"{removed}: it is no longer loaded, and has no record for that time"]
    if _is_pruned(connection, job_state, at):
        told.append(PRUNED)
    elif at + span <= job_state.since and not journal.last_started(name, at):
        told.append(
            f"it is also newer than that: it was loaded at {zone.readable(job_state.since)}"
        )
    if latest and latest.state != RUNNING:
        told.append(f"its last record: {tell(view_of(connection, latest), zone)}")
    return told


def _no_slot(job: JobView, at: int, span: int) -> list[str]:
    """Explain why the job's schedule has no slot at that time."""
    schedule = job.schedule
    if not isinstance(schedule, Cron):
        return [f"it was not due then; it runs: {job.in_words[0].lower()}{job.in_words[1:]}"]
    fields = [text for text in mismatches(schedule, at) if span == 1 or "the second" not in text]
    if not fields:
        return ["the clocks went back, and a job with a fixed time runs only on the first pass"]
    in_zone = f" ({job.zone.name})" if any(" hour " in text for text in fields) else ""
    return [f"it was not due: {fields[0]}{in_zone}", *fields[1:]]


def _unclaimed(connection: Connection, job: JobView, slot: float) -> str:
    """Explain why no scheduler has taken a slot that is already due."""
    journal = connection.journal
    if job.is_all_stopping:
        who = "every node" if connection.scheduler.cluster else "the scheduler"
        fate = _paused(job, int(slot)) if job.pause_end > slot else "the slot is owed"
        return f"{who} is stopping, and starts nothing new; {fate}"
    if not journal.is_live:
        stop, stopped = connection.scheduler.stopping, connection.scheduler.stopped_at
        how = f"it stopped at {job.zone.readable(stopped)}" if stopped else "it died"
        # In a cluster, another node may have taken the slot.
        if stop and stopped and slot <= stopped and not connection.scheduler.cluster:
            return f"{Why.WAS_STOPPING()}: {how}, and has not been started since"
        return f"the scheduler was down: {how}, and has not been started since"
    if not connection.is_running():
        return f"no node of cluster {connection.scheduler.cluster} is running"
    news = [note for note in journal.notes(limit=200) if note.topic in _OF_REDIS]
    if news and news[-1].topic is Topic.REDIS_AWAY:
        return news[-1].text
    return "the scheduler has not got to it; `pycron health` says whether it is stalled"
