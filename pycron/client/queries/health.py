"""Checks whether the scheduler is doing its job, for `pycron health` and the probes.

A problem makes it unhealthy, and a warning does not. A concern is something open that `pycron
status` shows. A mirror is the copy of a cluster's journal that a client outside it reads.
"""

import contextlib
import time
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.concerns import open_concerns
from pycron.client.queries.stopping import stop_under_way
from pycron.errors import PycronError, with_hint
from pycron.journal.reader import Journal
from pycron.model.pause import pause_end
from pycron.model.reason import Why
from pycron.model.requests import GetStatus
from pycron.units import DAY, rough_duration

_UNCLAIMED_SECONDS = 60  # a job is overdue if it has been due for this long, and has no run
_OVERDUE_SECONDS = 900  # or, by default, if its run has been queued for this long
_MOST_LISTED = 20
# Waiting for these reasons is not unhealthy. A restart would only interrupt the job waited for.
_WAITS_FOR_ANOTHER_JOB = (Why.LOCK, Why.BEHIND, Why.MAX_PARALLEL, Why.MAX_TASKS, Why.NODES_FULL)


class Health(NamedTuple):
    """Lists what is wrong with a scheduler. Only `problems` make it unhealthy."""

    problems: list[str]
    # Faults that leave the scheduler healthy: jobs still run, so a restart would only do harm.
    warnings: list[str]

    def to_json(self) -> dict[str, object]:
        return {"healthy": not self.problems, **self._asdict()}


def check_health(
    connection: Connection, failures: int = 0, overdue: float = _OVERDUE_SECONDS
) -> Health:
    """Check the scheduler and its jobs, and add the open concerns as warnings.

    `failures` and `overdue` are the limits that `check_scheduler_and_jobs` takes.
    """
    health = check_scheduler_and_jobs(connection, failures, overdue)
    with contextlib.suppress(PycronError):  # a fault of the journal is among the warnings already
        is_down = health.problems and not connection.journal.is_live
        if is_down:
            return health
        if connection.has_stopped_node():
            health.warnings.append(
                "this machine's node is not running; the answer is the cluster's"
            )
        health.warnings.extend(_concern_warnings(connection, health))
    return health


def _concern_warnings(connection: Connection, health: Health) -> list[str]:
    """Return a sentence for each of the first few open concerns that `health` does not cover."""
    already_said = "\n".join(health.problems + health.warnings)
    lines = []
    for concern in open_concerns(connection):
        # A concern with no job is the scheduler's own, and the scheduler may have reported it.
        is_repeat = not concern.job and concern.reason in already_said
        if not is_repeat:
            lines.append(concern.sentence)
    unlisted = len(lines) - _MOST_LISTED
    if unlisted > 0:
        return [*lines[:_MOST_LISTED], f"and {unlisted:,} more; see `pycron status`"]
    return lines


def check_liveness(connection: Connection) -> Health:
    """Check only for what a restart mends: the scheduler does not answer, or reports a `failure`.

    A failure is an error in pycron itself. Other faults, such as a Redis that is out of reach or a
    full disk, would outlast a restart, and so are only warnings.
    """
    try:
        status = connection.ask(GetStatus())
    except PycronError as error:
        return Health(problems=[with_hint(error.message, error.hint)], warnings=[])
    if status.failure:
        return Health(problems=[status.failure], warnings=[])
    faults = [fault for fault in (status.fault, status.journal_fault) if fault]
    return Health(problems=[], warnings=faults)


def ask_for_health(connection: Connection) -> Health:
    """Ask the scheduler how it is, and return its faults, or the failure to reach it.

    From outside a cluster, only check that some node is up.
    """
    health = Health(problems=[], warnings=[])
    try:
        if connection.mirror:
            connection.mirror.require_node()
        else:
            status = connection.ask(GetStatus())
            if status.fault:  # jobs may not be running
                health.problems.append(status.fault)
            if status.journal_fault:  # they run, but are not being recorded
                health.warnings.append(status.journal_fault)
    except PycronError as error:
        health.problems.append(with_hint(error.message, error.hint))
    return health


def check_scheduler_and_jobs(
    connection: Connection,
    failures: int = 0,
    overdue: float = _OVERDUE_SECONDS,
    answer: Health | None = None,
) -> Health:
    """Check the scheduler and its jobs, without listing the open concerns.

    A job is a problem after `failures` failures in a row (0 turns that off), or once queued for
    `overdue` seconds. Pass a recent result of `ask_for_health` as `answer` to save asking again.
    """
    answer = answer or ask_for_health(connection)
    health = Health(problems=[*answer.problems], warnings=[*answer.warnings])
    if health.problems or health.warnings:
        # The scheduler is down or has a fault, so the journal may be out of date. Skip its checks.
        return health
    try:
        stop = stop_under_way(connection)
        if stop:  # that explains any overdue job too
            return Health(problems=[stop.sentence], warnings=[])
        _add_journal_findings(health, connection, failures, overdue)
    except PycronError as error:
        health.warnings.append(error.message)
    return health


def _add_journal_findings(
    health: Health, connection: Connection, failures: int, overdue: float
) -> None:
    """Add to `health` what the journal records as wrong with the cluster, jobs or journal."""
    upgrade_wait = connection.upgrade_wait()  # says that nodes of an older release must stop first
    if upgrade_wait:
        health.warnings.append(upgrade_wait)
    displaced = connection.cluster().displaced  # says that another crontab has replaced this node's
    if displaced and connection.scheduler.cluster:
        health.warnings.append(displaced)
    # During an upgrade wait this node's journal is not updated, so jobs would look overdue there.
    is_journal_current = connection.mirror or not upgrade_wait
    if is_journal_current:
        health.problems.extend(_job_problems(connection.journal, failures, overdue))
    health.warnings.extend(connection.scheduler.errors)
    # A loss is a note that the whole journal was lost, and had to be replaced.
    recent_losses = connection.journal.losses(time.time() - DAY)
    health.warnings.extend(note.text for note in recent_losses)


def _job_problems(journal: Journal, failures: int, overdue: float) -> list[str]:
    """Return a sentence for each job that is overdue, or has failed `failures` times in a row.

    A job is overdue in two cases. It has been due for `_UNCLAIMED_SECONDS` and still has no run. Or
    its run has been queued for `overdue` seconds, and is waiting neither for a pause to end nor for
    another job.
    """
    now = time.time()
    problems = [
        f"{job_state.job} is overdue by {rough_duration(now - (job_state.due or 0))}"
        for job_state in journal.overdue(now - _UNCLAIMED_SECONDS)
    ]
    stuck = {}  # a run that has been queued for too long, by job
    for run in journal.queued_before(now - overdue):
        waits_for_another_job = run.waited and run.waited.why in _WAITS_FOR_ANOTHER_JOB
        if not waits_for_another_job:
            stuck[run.job] = run
    global_pause = journal.global_pause()
    for job_state in journal.job_states(stuck):
        is_paused = pause_end(job_state, global_pause) > now
        if not is_paused:
            run = stuck[job_state.job]
            waited = rough_duration(now - run.scheduled_at)
            problems.append(f"{run.job} is overdue by {waited}: {run.waited or 'still queued'}")
    if failures:
        for job_state in journal.failing(failures):
            problems.append(f"{job_state.job} has failed {job_state.streak} times in a row")
    return problems[:_MOST_LISTED]
