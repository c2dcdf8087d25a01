"""Explains why the journal has no record of a job for some time, for `pycron why`.

The window is the second or the minute in question. A slot is a time at which the job is due. In a
job's stored state, `since` is when its present schedule was loaded, and `mark` is the time up to
which the scheduler has dealt with its slots. A job's calendar may leave a slot out, or move it to
another time. To prune is to delete old history. Functions return sentences, the main reason first.
"""

import time

from pycron.client.connection import Connection
from pycron.client.explanations.notices import lag_notice
from pycron.client.explanations.runs import describe_run
from pycron.client.explanations.window import Window
from pycron.client.queries.jobs import JobView
from pycron.client.queries.pruned import pruned_since
from pycron.client.queries.runs import view_of
from pycron.model.history import Topic
from pycron.model.left_out import why_left_out
from pycron.model.pause import has_own_pause
from pycron.model.reason import Why
from pycron.model.run import RUNNING
from pycron.schedule.cron import Cron
from pycron.schedule.describe import mismatches
from pycron.schedule.triggers import Delay

# The latest note on any of these tells whether Redis is out of reach.
_REDIS_TOPICS = (Topic.REDIS_AWAY, Topic.REDIS_BACK, Topic.STARTED)
PRUNED = "its history from that time has been pruned; --keep sets how much is kept"
_LOST = "the journal from that time was lost"
_LAGGING = "the journal has not been written since before then"
MAY_HAVE_RUN = (_LOST, _LAGGING)  # the reasons that leave open whether the job ran


def explain(
    connection: Connection, name: str, job: JobView | None, window: Window, was_due: bool
) -> list[str]:
    """Return the reasons why a job has no record for the window, the main one first.

    `job` is None if it is not loaded. `was_due` says that today's schedule has a slot there. If
    the job may have run, first check whether the journal itself is at fault: lost, or lagging.
    """
    # If a cron expression has no slot in the window, the job was certainly not due. Other
    # schedules, such as @delay, give no such proof.
    has_cron_schedule = job is not None and isinstance(job.schedule, Cron)
    may_have_run = was_due or not has_cron_schedule
    # A loss is a note that the whole journal, with all records until then, had to be replaced.
    losses = connection.journal.losses(since=window.start) if may_have_run else []
    if losses:
        return [_LOST, f"at {connection.zone_of(name).readable(losses[0].at)}, {losses[0].text}"]
    if job is None:
        return _explain_unloaded_job(connection, name, window)
    recorded_until = job.stored.mark
    is_not_yet_recorded = recorded_until < window.start <= job.now
    if may_have_run and is_not_yet_recorded and lag_notice(connection):
        return [_LAGGING]
    return _explain_loaded_job(connection, job, window)


def removal_time_clause(connection: Connection, name: str) -> str:
    """Return " (at TIME)" for when a job was removed, or "" if that is not known."""
    at = connection.journal.jobs.removed_at(name)
    return f" (at {connection.zone.readable(at)})" if at else ""


def _explain_loaded_job(connection: Connection, job: JobView, window: Window) -> list[str]:
    """Explain why a loaded job has no record for the window, by the first cause that applies."""
    schedule = job.schedule
    loaded_at = job.stored.since
    at = window.start
    was_loaded = window.last_second >= loaded_at
    if was_loaded and not job.is_enabled:
        return ["the job is disabled (enabled=false)"]
    slot = schedule.next_after(max(at - 1, loaded_at))
    if slot is not None and slot <= window.last_second:  # it was loaded, and due in the window
        return [_explain_unrecorded_slot(connection, job, slot)]
    # From here on, any slot that the schedule has in the window came before the schedule was
    # loaded.
    if not was_loaded or window.has_slot_of(schedule):
        return _explain_time_before_loading(connection, job, at)
    if isinstance(schedule, Delay) and at > job.stored.mark:
        reason = _explain_waiting_delay(connection, job, at)
        if reason:
            return [reason]
    # Only a cron expression proves that the job was not due. With any other schedule it may have
    # run, and had its record pruned.
    if not isinstance(schedule, Cron) and _is_pruned(connection, job.name, at):
        return [PRUNED]
    return _explain_not_due(job, window)


def _explain_waiting_delay(connection: Connection, job: JobView, at: int) -> str | None:
    """Explain why an `@delay` job has not started by `at`, if it is paused or overdue.

    Such a job has no fixed times. It is due once its delay has passed since its last run ended.
    """
    if job.pause_end > at:
        return _describe_pause(job, at)
    due = job.stored.due
    overdue_before = min(at, job.now - 1)  # the scheduler gets a second to start it
    if due is not None and due < overdue_before:
        return _explain_untaken_slot(connection, job, due)
    return None


def _explain_unrecorded_slot(connection: Connection, job: JobView, slot: int) -> str:
    """Explain why a slot that the job's schedule does have has left no record.

    Either the scheduler has yet to deal with the slot, or the slot's record has been pruned.
    """
    is_dealt_with = slot <= job.stored.mark
    left_out = None if is_dealt_with else job.listing.calendar.at(slot)
    if left_out:
        return f"that slot is {why_left_out(left_out)}"
    runs_at = job.calendar.run_time(slot)  # the option `if-left-out` may move it to another time
    if runs_at > job.now:
        is_moved = runs_at != slot
        if is_moved and runs_at > job.pause_end:
            return f"that slot is left out, so if-left-out moves it to {job.zone.readable(runs_at)}"
        if job.pause_end > runs_at:
            return f"{_describe_pause(job, runs_at)} until after then"
        return "that slot is still to come"
    if not is_dealt_with:
        return _explain_untaken_slot(connection, job, slot)
    return "its record has been pruned; --keep sets how many are kept"


def _describe_pause(job: JobView, at: int) -> str:
    return "the job is paused" if has_own_pause(job.stored, at) else "everything is paused"


def _is_pruned(connection: Connection, name: str, at: int) -> bool:
    """Say whether pruning may have removed the job's runs from that time."""
    is_past = at < time.time() - 1
    return is_past and pruned_since(connection.journal, name, at) > 0


def _explain_time_before_loading(connection: Connection, job: JobView, at: int) -> list[str]:
    """Explain a moment before the job's present schedule was loaded.

    The job was either different then, or did not exist. Further sentences say so if the history of
    that time is pruned, or if the scheduler was down.
    """
    journal = connection.journal
    since = job.zone.readable(job.stored.since)
    not_loaded = f"it was not loaded until {since}"
    earlier_run = journal.last_started(job.name, at)
    if earlier_run:
        sentences = [f"the job has been changed since: as it is now, {not_loaded}"]
        definition = journal.definition(earlier_run)
        if definition and definition.trigger != job.listing.trigger:
            sentences.append(f"its last run before then had the schedule {definition.trigger}")
    else:
        sentences = [f"the job, with this schedule, is newer than that: {not_loaded}"]
    if _is_pruned(connection, job.name, at):
        sentences.append(PRUNED)
    notes = journal.notes(until=at, limit=1)  # the last event before then
    if notes and notes[0].topic is Topic.STOPPED:
        sentences.append(
            f"the scheduler was down: it had stopped at {job.zone.readable(notes[0].at)}"
        )
    return sentences


def _explain_unloaded_job(connection: Connection, name: str, window: Window) -> list[str]:
    """Explain the absence of a task, a removed job, or one in another node's crontab."""
    journal = connection.journal
    zone = connection.zone
    latest = journal.latest(name)
    job_state = journal.job_state(name)
    if latest and latest.is_task:
        return [f"it is a one-off task, which was due at {zone.readable(latest.scheduled_at)}"]
    is_loaded_by_another_node = job_state.is_loaded and connection.scheduler.cluster
    if is_loaded_by_another_node:
        return ["the job is not in this node's crontab, and has no record for that time"]
    removed = f"the job was removed{removal_time_clause(connection, name)}"
    sentences = [f"{removed}: it is no longer loaded, and has no record for that time"]
    is_before_loading = window.end <= job_state.since
    if _is_pruned(connection, name, window.start):
        sentences.append(PRUNED)
    elif is_before_loading and not journal.last_started(name, window.start):
        loaded_at = zone.readable(job_state.since)
        sentences.append(f"it is also newer than that: it was loaded at {loaded_at}")
    if latest and latest.state != RUNNING:
        sentences.append(f"its last record: {describe_run(view_of(connection, latest), zone)}")
    return sentences


def _explain_not_due(job: JobView, window: Window) -> list[str]:
    """Explain why the job's schedule has no slot in the window, field by field."""
    schedule = job.schedule
    if not isinstance(schedule, Cron):
        return [f"it was not due then; it runs: {job.in_words[0].lower()}{job.in_words[1:]}"]
    objections = mismatches(schedule, window.start)  # a sentence for each field that does not match
    if window.seconds > 1:  # any second of that minute would do
        objections = [text for text in objections if "the second" not in text]
    # Every field matches, and yet there is no slot. That happens only in the hour that is repeated
    # when the clocks go back.
    if not objections:
        return ["the clocks went back, and a job with a fixed time runs only on the first pass"]
    is_hour_wrong = any(" hour " in text for text in objections)
    # Name the job's time zone if the hour is wrong, since the user may have another zone in mind.
    zone_note = f" ({job.zone.name})" if is_hour_wrong else ""
    return [f"it was not due: {objections[0]}{zone_note}", *objections[1:]]


def _explain_untaken_slot(connection: Connection, job: JobView, slot: float) -> str:
    """Explain why no scheduler has started or skipped a slot that is already due.

    These causes are tried in turn: the scheduler is stopping, it is down, its cluster has no node,
    or Redis is out of reach.
    """
    journal = connection.journal
    scheduler = connection.scheduler
    if job.is_all_stopping:
        who = "every node" if scheduler.cluster else "the scheduler"
        fate = _describe_pause(job, int(slot)) if job.pause_end > slot else "the slot is owed"
        return f"{who} is stopping, and starts nothing new; {fate}"
    if not journal.is_live:
        stopped_at = scheduler.stopped_at
        how = f"it stopped at {job.zone.readable(stopped_at)}" if stopped_at else "it died"
        fell_during_stop = scheduler.stopping and stopped_at and slot <= stopped_at
        if fell_during_stop and not scheduler.cluster:  # in a cluster, another node may have run it
            return f"{Why.WAS_STOPPING()}: {how}, and has not been started since"
        return f"the scheduler was down: {how}, and has not been started since"
    if not connection.is_running():  # a cluster's mirror counts as live even with no node
        return f"no node of cluster {scheduler.cluster} is running"
    redis_notes = [note for note in journal.notes(limit=200) if note.topic in _REDIS_TOPICS]
    if redis_notes and redis_notes[-1].topic is Topic.REDIS_AWAY:
        return redis_notes[-1].text
    return "the scheduler has not got to it; `pycron health` says whether it is stalled"
