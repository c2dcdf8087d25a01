"""Explains a job's slot by what other jobs in its pipeline did, for `pycron why`.

A slot is one time at which a job was due, and the window is the second or the minute in question.
A record is a run, or a series of slots that did not run. A follower runs after other jobs, its
parents. A join is a follower with several parents. A slot is open while it has no outcome yet.
"""

from itertools import islice
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.explanations.records import MOST_RUNS_DESCRIBED, account_for
from pycron.client.explanations.runs import describe_run
from pycron.client.explanations.window import Window
from pycron.client.queries.jobs import JobView, view_job
from pycron.client.queries.pipeline import graph_of
from pycron.client.queries.runs import RunView, view_of
from pycron.client.queries.standings import slot_at
from pycron.journal.reader import Journal
from pycron.model.reason import Why
from pycron.model.run import NOT_RUN, QUEUED
from pycron.model.standing import Standing
from pycron.schedule.triggers import After

_MOST_RECORDS_READ = 32
_REASONS_THAT_NAME_A_JOB = (
    Why.HELD_UP,
    Why.STOPPED_BY,
    Why.OVERLAP_ABOVE,
    Why.JOIN_LOST_TO_OVERLAP,
    Why.JOIN_GIVEN_UP,
    Why.NEEDS,
    Why.NEED_UNMET,
    Why.NEED_TOO_LATE,
)


class Upstream(NamedTuple):
    """Says what the jobs above a follower did for one slot."""

    is_awaited: bool  # the follower is still waiting for some of them
    sentences: list[str]  # one for each job above, beginning with the awaited jobs


def explain_upstream(connection: Connection, job: JobView, window: Window) -> Upstream:
    """Explain why a follower has no record, with a sentence on what each parent did in the window.

    If a parent is itself a follower with no record, its own parents are looked at in its place.
    """
    graph = graph_of(connection.journal)
    standings = _standings_in(connection.journal, graph.upstream(job.name), window)
    is_slot_in_progress = Standing.OPEN in standings.values()  # somewhere in the pipeline
    # The sentences, by whether their job is still awaited, will not be done, or is done.
    awaited = []
    not_done = []
    done = []
    to_visit = list(graph.parents(job.name))
    for name in to_visit:  # breadth first: the loop appends to this list
        if standings.get(name) is Standing.DONE:
            done.append(f"{name} is done for that slot")
            continue
        records, sentences = account_for(connection, name, view_job(connection, name), window)
        open_runs = [run for run in records if run.is_open]
        if open_runs:
            progress = describe_run(open_runs[0], connection.zone_of(name))
            awaited.append(f"it waits for {name}: {progress}")
        elif not records and graph.parents(name):
            to_visit += [each for each in graph.parents(name) if each not in to_visit]
        elif not records and is_slot_in_progress:  # this parent may yet run for it
            awaited.append(f"it waits for {name}: {sentences[0]}")
        else:
            not_done.append(f"it follows {name}: {sentences[0]}")
        # Awaited jobs are listed first, so once they fill the list nothing else would be shown.
        if len(awaited) == MOST_RUNS_DESCRIBED:
            break
    return Upstream(
        is_awaited=bool(awaited) or is_slot_in_progress,
        sentences=(awaited + not_done + done)[:MOST_RUNS_DESCRIBED],
    )


def _standings_in(journal: Journal, names: list[str], window: Window) -> dict[str, Standing]:
    """Map each of these jobs to the standing of its last slot in the window, if that is known."""
    standings = {}
    for job_state in journal.job_states(names):
        stretches = window.stretches_of(job_state)
        if stretches:
            standings[job_state.job] = stretches[-1].standing
    return standings


def describe_skipped_join(connection: Connection, job: JobView, record: RunView) -> str | None:
    """Trace a follower that did not run to the nearest join above it that did not run either.

    Return a sentence with that join's reason, which is likely the root cause. Return None if there
    is no such join, or if the record's own reason already names that join.
    """
    reason = record.stored.reason
    is_follower = isinstance(job.schedule, After)
    if not is_follower or record.state not in NOT_RUN or reason is None:
        return None
    graph = graph_of(connection.journal)
    _itself, *jobs_above = graph.upstream(job.name)  # nearest first
    for join in filter(graph.is_join, jobs_above):
        slot = slot_at(connection.journal, join, record.scheduled_at)
        if slot and slot.reason:  # a slot has a reason only if it did not run
            if join == reason.details.get("job"):
                return None
            return f"the join {join}, above it, was {slot.outcome}: {slot.reason}"
    return None


def describe_blocking_job(connection: Connection, record: RunView) -> str | None:
    """If another job held this record's slot up, return a sentence on what became of that job."""
    reason = record.stored.waited if record.state == QUEUED else record.stored.reason
    if reason is None or reason.why not in _REASONS_THAT_NAME_A_JOB:
        return None
    name = str(reason.details["job"])
    # The blocking job may have another schedule, so take its latest slot at or before the record's.
    own_slot = record.until or record.scheduled_at  # for a series of slots, the last
    history = connection.journal.history(name, until=own_slot + 0.001)  # `until` is exclusive
    runs = [run for run in islice(history, _MOST_RECORDS_READ) if not run.is_trial]
    if not runs:
        return f"{name} has no record up to that slot"
    latest = view_of(connection, max(runs, key=lambda run: run.scheduled_at))
    zone = connection.zone_of(name)
    slot = zone.readable(latest.until or latest.scheduled_at)
    return f"{name}, for {slot}: {describe_run(latest, zone)}"
