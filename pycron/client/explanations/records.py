"""Finds a job's records for the time that `pycron why` is asked about, and describes them.

A slot is one time at which a job was due. A record is a run, or a series of slots that did not run.
The window is the second or the minute in question. In a pipeline, a follower runs after other
jobs, and a head follows none. A `job` of None is not loaded: it is a one-off task, or was removed.
"""

import time
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.explanations import absence
from pycron.client.explanations.runs import describe_run
from pycron.client.explanations.window import Window
from pycron.client.queries.jobs import JobView, view_job
from pycron.client.queries.pipeline import graph_of
from pycron.client.queries.queue import with_pauses_named
from pycron.client.queries.runs import RunView, view_of_entry
from pycron.model.reason import Why
from pycron.model.run import INTERRUPTED, NOT_RUN, RUNNING, Run
from pycron.schedule.calendar import NO_CALENDAR
from pycron.schedule.triggers import After
from pycron.units import rough_duration

MOST_RUNS_DESCRIBED = 5
_MOST_OVERLAPPING_RUNS = 3


class Account(NamedTuple):
    """Holds a job's records for a window, and sentences about them or about why there are none."""

    records: list[RunView]
    sentences: list[str]  # the main one first


def account_for(connection: Connection, name: str, job: JobView | None, window: Window) -> Account:
    """Find and describe the job's records for the window. If it has none, say why."""
    # A follower of several heads is due only when all of them are.
    was_due = job is not None and all(
        window.has_slot_of(head.schedule) for head in heads_of(connection, job)
    )
    # Today's schedule says nothing about a job that is gone, or a time before it was loaded.
    may_have_been_due = was_due or job is None or window.start < job.stored.since
    nearby = _overlapping_records(connection, name, window)
    records = [each for each in nearby if _is_for_window(each, window, may_have_been_due)]
    if records:
        return Account(records, _describe_records(connection, name, job, records))

    sentences = absence.explain(connection, name, job, window, was_due)
    zone = connection.zone_of(name)
    other_runs = [run for run in nearby if run.started_at]
    for run in other_runs[:_MOST_OVERLAPPING_RUNS]:
        sentences.append(f"going on at that time: {describe_run(run, zone)}")
    return Account([], sentences)


def heads_of(connection: Connection, job: JobView) -> list[JobView]:
    """Return the jobs whose schedules give this job its slots: itself, unless it is a follower."""
    if not isinstance(job.schedule, After):
        return [job]
    names = graph_of(connection.journal).roots(job.name)
    heads = [view_job(connection, name) for name in names]
    return [head for head in heads if head]


def _overlapping_records(connection: Connection, name: str, window: Window) -> list[RunView]:
    """Return all the job's records that overlap the window, even runs of earlier slots."""
    journal = connection.journal
    runs = journal.around(name, window.start, window.end)
    entries = [journal.entry(_interrupted_if_abandoned(connection, run)) for run in runs]
    return [view_of_entry(connection, each) for each in with_pauses_named(journal, entries)]


def _interrupted_if_abandoned(connection: Connection, run: Run) -> Run:
    """Return the run, marked as interrupted if it seems to be running in a cluster with no nodes.

    The journal still shows such a run as running, because no node is left to record its end.
    """
    if run.state is RUNNING and connection.mirror and not connection.is_running():
        return run.become(INTERRUPTED, reason=Why.NODE_GONE())
    return run


def _is_for_window(record: RunView, window: Window, may_have_been_due: bool) -> bool:
    """Say whether a record that overlaps the window answers what the job did at that time.

    A run that belongs to an earlier slot, and was merely still going, is no answer.
    `may_have_been_due` says that the job may have had a slot in the window.
    """
    if record.is_trial:  # a test run belongs to no slot
        return False
    if window.slots_of(record):
        return True
    # `slots_of` tests only the record's first and last slot. The window may also lie in the middle
    # of a series of slots that did not run. (A run that started and had nothing to do is stored as
    # skipped too, but is no such series.)
    never_started = record.state in NOT_RUN and not record.had_nothing_to_do
    return never_started and may_have_been_due


def _describe_records(
    connection: Connection, name: str, job: JobView | None, records: list[RunView]
) -> list[str]:
    """Return a sentence for each of the first few records, and then what else explains them."""
    zone = connection.zone_of(name)
    calendar = job.calendar if job else NO_CALENDAR
    described = records[:MOST_RUNS_DESCRIBED]
    sentences = [describe_run(record, zone, calendar) for record in described]
    if len(records) > len(described):
        sentences.append(f"... and {len(records) - len(described)} more")
    for record in described:
        sentence = _describe_blocking_run(connection, record)
        if sentence:
            sentences.append(sentence)
    was_removed = job is None and not records[0].is_task
    if was_removed:
        when = absence.removal_time_clause(connection, name)
        sentences.append(f"the job is no longer loaded: it has been removed since{when}")
    return sentences


def _describe_blocking_run(connection: Connection, record: RunView) -> str | None:
    """If a slot was skipped because an earlier run was still going, say how long that run took."""
    reason = record.stored.reason
    if reason is None or reason.why is not Why.STILL_RUNNING:
        return None
    earlier = connection.journal.run(int(reason.details["run"]))
    if earlier is None:
        return None
    if earlier.started_at and earlier.state == RUNNING:
        # `clock_steps` is how far the clock has been set forward or back during the run.
        age = time.time() - earlier.started_at - earlier.clock_steps
        return f"run {earlier.id} has been going for {rough_duration(max(0, age))}"
    if earlier.duration is not None:
        return f"run {earlier.id} went on for {rough_duration(earlier.duration)} in all"
    return None
