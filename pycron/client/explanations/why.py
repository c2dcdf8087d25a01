"""Explains why a job did or did not run at some moment, for `pycron why`.

A slot is one time at which a job was due, and it is owed while its work is undone. A record is a
run, or a stretch of slots that did not run. The moment in question is the `span` seconds from
`start` (or `at`). In a pipeline, a follower runs after other jobs, a join follows several, and a
root follows none. A move is a slot that `if-left-out` shifts to another time.
"""

import time
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.explanations import absence
from pycron.client.explanations.runs import may_not_have_started, tell
from pycron.client.explanations.standing import SlotStanding, standing_of
from pycron.client.queries.jobs import JobView, view_job
from pycron.client.queries.output import last_line
from pycron.client.queries.pipeline import graph_of
from pycron.client.queries.queue import why_task_waits, with_pauses_named
from pycron.client.queries.runs import RunView, view_of, view_of_entry
from pycron.client.queries.standings import slot_at
from pycron.model.changes import describe_changes
from pycron.model.concern import Trouble
from pycron.model.ledger import Stretch
from pycron.model.reason import Why
from pycron.model.run import FAILURES, INTERRUPTED, NOT_RUN, QUEUED, RUNNING, Cause, Run
from pycron.model.standing import Standing
from pycron.model.state import JobState
from pycron.model.task import Task
from pycron.schedule.calendar import NO_CALENDAR, Move
from pycron.schedule.triggers import After, Schedule, shared_schedule
from pycron.schedule.zones import Zone
from pycron.units import rough_duration

_MOST_RUNS_TOLD = 5
# These reasons name another job, whose own slot says more.
_FOR_A_STEP = (
    *(Why.HELD_UP, Why.STOPPED_BY, Why.OVERLAP_ABOVE, Why.JOIN_LOST_TO_OVERLAP),
    *(Why.JOIN_GIVEN_UP, Why.NEEDS, Why.NEED_UNMET, Why.NEED_TOO_LATE),
)


class Explanation(NamedTuple):
    """Tells what became of a job's slot, in sentences, with the runs that they are about."""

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
    slot: SlotStanding | None = None

    @property
    def ran(self) -> bool:
        return bool(self._started())

    @property
    def is_certain(self) -> bool:
        """Say whether `ran` can be relied on."""
        if self.ran:
            return not all(map(may_not_have_started, self._started()))
        return not self.is_unknown

    @property
    def verdict(self) -> str:
        """Return the verb phrase of the headline, as in "backup did not run at 03:00"."""
        if not self.is_certain:
            return "may have run at"
        if self.ran:
            return "ran for"
        return "has not yet run for" if self.is_pending else "did not run at"

    def _started(self) -> list[RunView]:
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
    """Explain what a job did in the `span` seconds from `at`, or at its latest slot for None."""
    journal = connection.journal
    zone = connection.zone_of(name)
    now = time.time()
    job = view_job(connection, name)
    is_about_now = at is None
    move = None
    runs: list[RunView] = []
    if task := connection.waiting_task(name):
        at = task.due
        told = [_tell_waiting_task(connection, task)]
    else:
        if at is None:
            at, span = _latest_slot(connection, name, job, now), 1
        at = int(at)
        if job and (move := _move_within(job, at, span)):
            at, span = move.slot, 1
        runs, told = _look_up(connection, name, job, at, span)
    is_awaiting = False
    if (
        job
        and isinstance(job.schedule, After)
        and not runs
        and job.is_enabled
        and at >= job.stored.since
    ):
        is_awaiting, above = _upstream(connection, job, int(at), span)
        # If its own record may be gone, what happened above does not say that it never ran.
        is_pruned = absence.PRUNED in told and not is_awaiting
        told = told + above if is_pruned else above or told
    told += filter(None, (_step_behind(connection, run) for run in runs[:_MOST_RUNS_TOLD]))
    if move and runs:
        told.append(f"if-left-out moves that slot to {zone.readable(move.at)}")
    is_awaiting = is_awaiting or (move is not None and move.at > now and not runs)
    if job and runs:
        told += filter(None, [_skipped_join(connection, job, runs[-1])])
    failure = next((run.stored for run in reversed(runs) if run.state in FAILURES), None)
    if is_about_now and job and not failure:
        failure = _open_failure(job)
        if failure:
            told.append(f"it is still failing: {tell(view_of(connection, failure), zone)}")
    if failure and (line := last_line(journal, failure)):
        told.append(f"the last line of run {failure.id}: {line}")
    breakage = journal.breakage(name)
    if breakage and runs and max(run.stored.slot for run in runs) < breakage.bad.slot:
        breakage = None  # the question is about a time before that
    is_queued = any(run.state == QUEUED for run in runs)
    is_unrecorded = any(run.stored.reason == Why.UNRECORDED() for run in runs)
    return Explanation(
        job=name,
        zone=zone,
        at=at,
        reason=told[0],
        details=told[1:],
        runs=runs,
        changes=describe_changes(breakage),
        is_pending=bool(task) or is_awaiting or at > now or is_queued,
        schedule=job.in_words if job else None,
        next=job.next if job and connection.is_running() else None,
        is_unknown=told[0] in absence.UNKNOWN or is_unrecorded,
        slot=standing_of(journal, job, _slot_meant(job, runs, int(at), span)) if job else None,
    )


def _slot_meant(job: JobView, runs: Sequence[RunView], start: int, span: int) -> float:
    """Return the exact time of the slot in question. If there are several, prefer an owed one."""
    owed = [each for each in job.stored.standings.owed if _is_within(each, start, span)]
    if owed:
        return max(start, owed[-1].first)
    stretches = _stretches_within(job.stored, start, span)
    recorded = [at for run in runs for at in _ends_within(run, start, span)]
    return max([start, *(recorded or (each.first for each in stretches))])


def _ends_within(run: RunView, start: int, span: int) -> list[float]:
    """Return those of a record's first and last slots that fall in the span."""
    return [at for at in (run.scheduled_at, run.until) if at and start <= at < start + span]


def _is_within(stretch: Stretch, start: int, span: int) -> bool:
    return stretch.first < start + span and start <= stretch.last


def _stretches_within(job_state: JobState, start: int, span: int) -> list[Stretch]:
    return [each for each in job_state.standings.stretches if _is_within(each, start, span)]


def _open_failure(job: JobView) -> Run | None:
    """Return the failed run behind the job's open "failing" concern, if it has one."""
    concerns = (each for each in job.stored.concerns if each.cleared_at is None)
    failing = next((each for each in concerns if each.kind is Trouble.FAILING), None)
    return failing.entry.run if failing and failing.entry else None


def _tell_waiting_task(connection: Connection, task: Task) -> str:
    """Say in one sentence what a task that is still in its queue is waiting for."""
    reason = why_task_waits(connection, task)
    when = f", {connection.zone.readable(task.due)}" if reason == Why.NOT_DUE() else ""
    return f"the task is saved, and is {reason}{when}"


def _move_within(job: JobView, start: int, span: int) -> Move | None:
    """Return the first move that shifts a slot out of that time or into it, if any."""
    moves = (move for move in job.calendar.moves if any(0 <= end - start < span for end in move))
    return next(moves, None)


def _look_up(
    connection: Connection, name: str, job: JobView | None, start: int, span: int
) -> tuple[list[RunView], list[str]]:
    """Return the records for that time, and what to say about them or about their absence."""
    zone = connection.zone_of(name)
    has_slot = job is not None and all(
        root.schedule.count(start - 1, start + span - 1) for root in _roots(connection, job)
    )
    journal = connection.journal
    found = journal.around(name, start, start + span)
    around = [journal.entry(_unless_abandoned(connection, run)) for run in found]
    nearby = [view_of_entry(connection, each) for each in with_pauses_named(journal, around)]
    may_be_covered = has_slot or not job or start < job.stored.since
    records = [
        run
        for run in nearby
        if not run.is_trial
        if _ends_within(run, start, span)
        or (run.state in NOT_RUN and not run.had_nothing_to_do and may_be_covered)
    ]
    calendar = job.calendar if job else NO_CALENDAR
    told = [tell(run, zone, calendar) for run in records[:_MOST_RUNS_TOLD]]
    if len(records) > _MOST_RUNS_TOLD:
        told.append(f"... and {len(records) - _MOST_RUNS_TOLD} more")
    told += filter(None, (_behind(connection, run) for run in records[:_MOST_RUNS_TOLD]))
    if records and not (job or records[0].is_task):
        when = absence.removal(connection, name)
        told.append(f"the job is no longer loaded: it has been removed since{when}")
    if not records:
        told = absence.explain(connection, name, job, start, span, has_slot)
        going_on = [run for run in nearby if run.started_at]
        told += [f"going on at that time: {tell(run, zone)}" for run in going_on[:3]]
    return records, told


def _unless_abandoned(connection: Connection, run: Run) -> Run:
    """Show a run as interrupted if its cluster has no live node left to record that."""
    if run.state is RUNNING and connection.mirror and not connection.is_running():
        return run.become(INTERRUPTED, reason=Why.NODE_GONE())
    return run


def _behind(connection: Connection, skipped: RunView) -> str | None:
    """Return a sentence on the length of the earlier run that this slot was skipped for, if any."""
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


def _latest_slot(connection: Connection, name: str, job: JobView | None, now: float) -> float:
    """Choose the time to explain when none was given."""
    journal = connection.journal
    candidates = []
    if recorded := journal.latest(name):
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
            runs = (journal.latest(root.name) for root in roots)
            candidates += [
                run.scheduled_at for run in runs if run and run.cause is not Cause.SCHEDULE
            ]
    return max(candidates, default=now)


def _roots(connection: Connection, job: JobView) -> list[JobView]:
    """Return the jobs whose schedules give this job its slots: itself, unless it is a follower."""
    if not isinstance(job.schedule, After):
        return [job]
    names = graph_of(connection.journal).roots(job.name)
    return list(filter(None, (view_job(connection, name) for name in names)))


def _slots_of(roots: Sequence[JobView]) -> Schedule:
    """Return the schedule of the times that all these jobs share."""
    return shared_schedule([root.schedule for root in roots])


def _upstream(connection: Connection, job: JobView, at: int, span: int) -> tuple[bool, list[str]]:
    """Explain a follower's slot by what the jobs above it did.

    Return whether the follower is still waiting for them, and a sentence for each of them.
    """
    journal = connection.journal
    graph = graph_of(journal)
    standings = {
        each.job: stretches[-1].standing
        for each in journal.job_states(graph.upstream(job.name))
        if (stretches := _stretches_within(each, at, span))
    }
    # Whatever else it does, a step that a waiting join has not heard from is waited for.
    is_join_waiting = Standing.OPEN in standings.values()
    waits, others, done = [], [], []
    names = list(graph.parents(job.name))
    for name in names:  # it grows on the way
        if standings.get(name) is Standing.DONE:
            done.append(f"{name} is done for that slot")
            continue
        runs, told = _look_up(connection, name, view_job(connection, name), at, span)
        open_runs = [run for run in runs if run.is_open]
        if open_runs:
            waits.append(f"it waits for {name}: {tell(open_runs[0], connection.zone_of(name))}")
        elif not runs and graph.parents(name):
            names += [each for each in graph.parents(name) if each not in names]
        elif not runs and is_join_waiting:
            waits.append(f"it waits for {name}: {told[0]}")
        else:
            others.append(f"it follows {name}: {told[0]}")
        if len(waits) == _MOST_RUNS_TOLD:
            break
    return bool(waits) or is_join_waiting, (waits + others + done)[:_MOST_RUNS_TOLD]


def _skipped_join(connection: Connection, job: JobView, run: RunView) -> str | None:
    """Return a sentence on the nearest join above this job that did not run for the slot.

    Return None if there is none, or if the run's own reason names that join already.
    """
    reason = run.stored.reason
    if not (isinstance(job.schedule, After) and run.state in NOT_RUN and reason):
        return None
    blamed = reason.details.get("job")
    graph = graph_of(connection.journal)
    for name in filter(graph.is_join, graph.upstream(job.name)[1:]):
        slot = slot_at(connection.journal, name, run.scheduled_at)
        if slot and slot.reason:
            told = f"the join {name}, above it, was {slot.outcome}: {slot.reason}"
            return None if name == blamed else told
    return None


def _step_behind(connection: Connection, run: RunView) -> str | None:
    """Return a sentence on what became of the other job that held this run up, if one did."""
    reason = run.stored.waited if run.state == QUEUED else run.stored.reason
    if not (reason and reason.why in _FOR_A_STEP):
        return None
    name = str(reason.details["job"])
    slots = connection.journal.history(name, until=(run.until or run.scheduled_at) + 0.001)
    real = (each for each in islice(slots, 32) if not each.is_trial)
    last = max(real, key=lambda each: each.scheduled_at, default=None)
    if not last:
        return f"{name} has no record up to that slot"
    zone = connection.zone_of(name)
    view = view_of(connection, last)
    return f"{name}, for {zone.readable(view.until or view.scheduled_at)}: {tell(view, zone)}"
