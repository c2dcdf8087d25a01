"""Explains why a job did or did not run at some time, for `pycron why`.

A slot is one time at which a job was due, and it is owed while its work is undone. A record is a
run, or a series of slots that did not run. The window is the second or the minute in question. In a
pipeline, a follower runs after other jobs, and a head follows none. A move is a slot that the
option `if-left-out` shifts to another time. A `job` of None is a task, or was removed.
"""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.explanations import absence
from pycron.client.explanations.records import MOST_RUNS_DESCRIBED, account_for, heads_of
from pycron.client.explanations.runs import describe_run, may_not_have_started
from pycron.client.explanations.standing import SlotStanding, standing_of
from pycron.client.explanations.upstream import (
    Upstream,
    describe_blocking_job,
    describe_skipped_join,
    explain_upstream,
)
from pycron.client.explanations.window import Window
from pycron.client.queries.jobs import JobView, view_job
from pycron.client.queries.output import last_line
from pycron.client.queries.queue import why_task_waits
from pycron.client.queries.runs import RunView, view_of
from pycron.journal.reader import Journal
from pycron.model.changes import describe_changes
from pycron.model.concern import Trouble
from pycron.model.reason import Why
from pycron.model.run import FAILURES, QUEUED, Cause, Run
from pycron.model.task import Task
from pycron.schedule.calendar import Move
from pycron.schedule.triggers import After, shared_schedule
from pycron.schedule.zones import Zone


class Explanation(NamedTuple):
    """Tells what became of a job's slot, in sentences, with the runs that they are about."""

    job: str
    zone: Zone
    at: float
    reason: str
    details: list[str]
    runs: list[RunView]
    is_pending: bool  # the slot may yet run
    schedule: str | None = None  # in words, if the job is loaded
    next: float | None = None
    is_unknown: bool = False  # the journal cannot tell whether it ran
    changes: Sequence[str] = ()  # what has changed since the job last worked
    slot: SlotStanding | None = None

    @property
    def ran(self) -> bool:
        return bool(self._recorded_as_started())

    @property
    def is_certain(self) -> bool:
        """Say whether `ran` can be relied on. A crash or a gap in the journal leaves a doubt."""
        if not self.ran:
            return not self.is_unknown
        doubtful = [run for run in self._recorded_as_started() if may_not_have_started(run)]
        return len(doubtful) < len(self._recorded_as_started())

    @property
    def verdict(self) -> str:
        """Return the verb phrase of the headline, as in "backup did not run at 03:00"."""
        if not self.is_certain:
            return "may have run at"
        if self.ran:
            return "ran for"
        return "has not yet run for" if self.is_pending else "did not run at"

    def _recorded_as_started(self) -> list[RunView]:
        return [run for run in self.runs if run.started_at and run.state != QUEUED]

    def to_json(self, flags: Sequence[str] = ()) -> dict[str, Any]:
        return {
            "job": self.job,
            "at": self.zone.iso(self.at),
            "ran": self.ran,
            "certain": self.is_certain,
            "reason": self.reason,
            "details": self.details,
            "standing": self.slot and self.slot.standing,
            "settle": self.slot and self.slot.owed.command(self.zone, flags),
            "changes": list(self.changes),
            "runs": [run.to_json() for run in self.runs],
            "next": self.next and self.zone.iso(self.next),
        }


def explain(
    connection: Connection, name: str, at: float | None = None, span: int = 1
) -> Explanation:
    """Explain what a job did in the `span` seconds from `at`, or with no `at` at its latest slot.

    Begin with the job's records for that window, or the reason why it has none. Then add the
    circumstances: delays, the jobs above it in a pipeline, and failures.
    """
    journal = connection.journal
    task = connection.waiting_task(name)
    if task:
        return _explain_waiting_task(connection, task)

    zone = connection.zone_of(name)
    now = time.time()
    job = view_job(connection, name)
    if at is None:
        window = Window(int(_latest_slot(connection, name, job, now)))
    else:
        window = Window(int(at), span)
    move = _move_within(job, window) if job else None
    if move:  # a moved slot's records are kept under its original time, not its new time
        window = Window(move.slot)

    runs, sentences = account_for(connection, name, job, window)
    is_pending = window.start > now or any(run.state == QUEUED for run in runs)
    if runs:
        sentences += _describe_delays(connection, job, runs, move, zone)
    elif job and _was_follower_then(job, window):
        upstream = explain_upstream(connection, job, window)
        sentences = _combine_with_upstream(sentences, upstream)
        is_pending = is_pending or upstream.is_awaited
    if move and not runs and move.at > now:  # its new time is still to come
        is_pending = True
    # With no time given, the question is also how the job is doing now.
    open_failure = _open_failure(job) if job and at is None else None
    sentences += _describe_failure(connection, runs, open_failure, zone)
    if job and at is None:
        sentences += _describe_flapping(job)

    is_journal_at_fault = sentences[0] in absence.MAY_HAVE_RUN
    is_unrecorded = any(run.stored.reason == Why.UNRECORDED() for run in runs)
    return Explanation(
        job=name,
        zone=zone,
        at=window.start,
        reason=sentences[0],
        details=sentences[1:],
        runs=runs,
        changes=_changes_since_it_worked(journal, name, runs),
        is_pending=is_pending,
        schedule=job.in_words if job else None,
        next=job.next if job and connection.is_running() else None,
        is_unknown=is_journal_at_fault or is_unrecorded,
        slot=standing_of(connection, job, _exact_slot(job, runs, window)) if job else None,
    )


def _explain_waiting_task(connection: Connection, task: Task) -> Explanation:
    """Explain a one-off task that is still in the queue."""
    return Explanation(
        job=task.name,
        zone=connection.zone_of(task.name),
        at=task.due,
        reason=_describe_wait(connection, task),
        details=[],
        runs=[],
        is_pending=True,
    )


def _was_follower_then(job: JobView, window: Window) -> bool:
    """Say whether the job is an enabled follower, and was loaded as such before the window."""
    return isinstance(job.schedule, After) and job.is_enabled and window.start >= job.stored.since


def _combine_with_upstream(own: list[str], upstream: Upstream) -> list[str]:
    """Choose the sentences on why a follower has no record: its own, its parents', or both.

    What its parents did is normally the real reason, and replaces the follower's own sentences.
    """
    # If the follower's record may have been pruned, its parents' records do not prove that it never
    # ran. So keep the follower's own sentences, which mention the pruning.
    may_be_pruned = absence.PRUNED in own and not upstream.is_awaited
    if may_be_pruned:
        return own + upstream.sentences
    return upstream.sentences or own


def _describe_delays(
    connection: Connection, job: JobView | None, runs: list[RunView], move: Move | None, zone: Zone
) -> list[str]:
    """Return sentences on what held these records up: another job, a move or a skipped join."""
    sentences = [describe_blocking_job(connection, run) for run in runs[:MOST_RUNS_DESCRIBED]]
    if move:
        sentences.append(f"if-left-out moves that slot to {zone.readable(move.at)}")
    if job:
        sentences.append(describe_skipped_join(connection, job, runs[-1]))
    return [sentence for sentence in sentences if sentence]


def _describe_failure(
    connection: Connection, runs: list[RunView], open_failure: Run | None, zone: Zone
) -> list[str]:
    """Return sentences that quote a failed run's last line of output, which often holds the error.

    Quote the last of `runs` that failed. If none of them failed, quote `open_failure`, which is the
    run that makes the job still count as failing. That run has not been mentioned yet, so a
    sentence that describes it comes before the quote.
    """
    failures = [run.stored for run in runs if run.state in FAILURES]
    failure = failures[-1] if failures else open_failure
    if failure is None:
        return []
    sentences = []
    if not failures:
        sentences.append(f"it is still failing: {describe_run(view_of(connection, failure), zone)}")
    line = last_line(connection.journal, failure)
    if line:
        sentences.append(f"the last line of run {failure.id}: {line}")
    return sentences


def _changes_since_it_worked(journal: Journal, name: str, runs: list[RunView]) -> list[str]:
    """List what changed between a failing job's last success and its first failure after that.

    The list is empty if all of `runs` came before that failure, since the changes do not explain
    earlier runs.
    """
    breakage = journal.breakage(name)  # that pair of runs, or None
    if breakage and runs:
        first_failure = breakage.bad
        # A run's `slot` is the id of its slot, and ids grow with time.
        if all(run.stored.slot < first_failure.slot for run in runs):
            return []
    return describe_changes(breakage)


def _exact_slot(job: JobView, runs: Sequence[RunView], window: Window) -> float:
    """Return the exact time of the slot to report as done or owed, as a window may have several.

    Prefer an owed slot, since the user can act on it. Otherwise take the last slot in the window
    that the runs have, or failing that the job's state. If neither has a slot there, take the
    window's start.
    """
    # A stretch is a series of slots that ended alike, and it may begin before the window.
    owed = [stretch for stretch in job.stored.ledger_or_empty.owed if window.overlaps(stretch)]
    if owed:
        return max(window.start, owed[-1].first)
    times = [at for run in runs for at in window.slots_of(run)]
    if not times:
        times = [stretch.first for stretch in window.stretches_of(job.stored)]
    return max([window.start, *times])


def _open_failure(job: JobView) -> Run | None:
    """Return the failed run for which `pycron status` lists the job as failing, if it does."""
    for concern in job.stored.concerns:
        if concern.kind is Trouble.FAILING and concern.cleared_at is None:
            return concern.entry.run if concern.entry else None
    return None


def _describe_flapping(job: JobView) -> list[str]:
    """Return a sentence on each problem that has gone for now, but keeps coming back (flaps)."""
    return [
        f"it is flapping, and counts as {each.kind} until an hour passes without trouble; "
        f"last, {each.reason}"
        for each in job.stored.concerns
        if each.is_flapping and each.cleared_at is not None
    ]


def _describe_wait(connection: Connection, task: Task) -> str:
    """Say in one sentence what a task that is still in its queue is waiting for."""
    reason = why_task_waits(connection, task)
    when = f", {connection.zone.readable(task.due)}" if reason == Why.NOT_DUE() else ""
    return f"the task is saved, and is {reason}{when}"


def _move_within(job: JobView, window: Window) -> Move | None:
    """Return the first move that shifts a slot out of the window or into it, if any."""
    for move in job.calendar.moves:
        if window.contains(move.slot) or window.contains(move.at):
            return move
    return None


def _latest_slot(connection: Connection, name: str, job: JobView | None, now: float) -> float:
    """Return the time to explain when none was given: the job's latest slot, recorded or not."""
    journal = connection.journal
    candidates = []
    recorded = journal.latest(name)
    if recorded:
        was_removed = job is None and not recorded.is_task
        if was_removed:
            return now  # its last run would not say why there are no more
        latest = view_of(connection, recorded)
        candidates.append(latest.until or latest.scheduled_at)
    if job and job.is_enabled:
        candidates += _slots_lately_due(connection, job, now)
    return max(candidates, default=now)


def _slots_lately_due(connection: Connection, job: JobView, now: float) -> list[float]:
    """Return candidates for the job's latest slot, which may have left no record of the job.

    The first candidate is the last time at which the job's schedule was due. A follower also gets a
    slot whenever a head is run by hand. So for a follower, each head's latest run is a candidate
    too, unless the head's schedule started that run.
    """
    journal = connection.journal
    heads = heads_of(connection, job)
    schedule = shared_schedule([head.schedule for head in heads])
    # A running scheduler may not have recorded a slot of this very second yet.
    last_second = int(now) - 1 if journal.is_live else int(now)
    loaded_at = job.stored.since
    scheduled = schedule.latest(loaded_at, last_second)
    slots: list[float] = [scheduled] if scheduled else []
    is_follower = isinstance(job.schedule, After)
    if is_follower:
        for head in heads:
            run = journal.latest(head.name)
            if run and run.cause is not Cause.SCHEDULE:
                slots.append(run.scheduled_at)
    return slots
