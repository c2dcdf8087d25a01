"""Gathers what `pycron status` reports: open concerns, recent setbacks, and pauses.

A concern is a problem that is still open, and a quiet one does not call for attention. A setback is
something that went wrong lately, but is not an open concern. A slot is a time at which a job was
due, and an outage is one cause for which slots were missed. A note is a journal's event.
"""

import time
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.concerns import ConcernView, open_concerns
from pycron.client.queries.health import Health, check_scheduler_and_jobs
from pycron.client.queries.stopping import StopView, stop_under_way
from pycron.client.queries.versions import Versions, read_versions
from pycron.journal.reader import Journal
from pycron.model.concern import Raised, Trouble
from pycron.model.filters import Period
from pycron.model.history import Topic, describe_outcome
from pycron.model.run import FOREVER, MISSED, TASKS_LABEL, Run
from pycron.schedule.zones import Zone
from pycron.text import plural

_BAD_NEWS = (Topic.CONCERN, Topic.CRASHED, Topic.JOURNAL_LOST, Topic.ALERT_FAILED)


class Mishap(StrEnum):
    """Names the ways in which a slot can go wrong."""

    FAILED = "failed"
    RETRIED = "retried"
    MISSED = "missed"


class Setback(NamedTuple):
    """Counts how often one thing went wrong. The time, reason and run are of the latest case."""

    kind: Mishap | Trouble | Topic
    job: str | None
    at: float
    times: int
    reason: str
    run: int | None = None
    made_good: int = 0  # how many of those slots have since been run again with success

    @property
    def remedy(self) -> str:
        """Return words on how many of the slots a rerun has since mended, or "" for none."""
        if not self.made_good:
            return ""
        if self.made_good < self.times:
            return f"{self.made_good:,} of {self.times:,} mended by a rerun"
        return "mended by a rerun"

    def to_json(self, zone: Zone) -> dict[str, Any]:
        shape = self._asdict() | {"at": zone.iso(self.at)}
        shape["count"] = shape.pop("times")
        return shape


class Status(NamedTuple):
    """Holds the whole report of `pycron status`."""

    is_running: bool
    health: Health
    concerns: list[ConcernView]
    recent: list[Setback]  # newest first
    paused: list[tuple[str | None, float]]  # a job, or None for everything, and until when
    zone: Zone
    stop: StopView | None
    versions: Versions
    node: str | None  # None before any scheduler has run, and from outside a cluster

    @property
    def needs_attention(self) -> bool:
        """Say whether a concern is not quiet, or the scheduler is unhealthy or not running."""
        is_loud = any(not concern.is_quiet for concern in self.concerns)
        return is_loud or bool(self.health.problems) or not self.is_running

    @property
    def concern_count(self) -> str:
        """Return words such as "16 concerns, and 2 quiet ones"."""
        quiet = sum(concern.is_quiet for concern in self.concerns)
        loud = len(self.concerns) - quiet
        if loud and quiet:
            return f"{plural(loud, 'concern')}, and {plural(quiet, 'quiet one')}"
        if quiet:
            return plural(quiet, "quiet concern")
        return plural(loud, "concern") if loud else "No open concerns"

    @property
    def rows(self) -> list[list[ConcernView]]:
        """Group the concerns: one to a row, except that an outage has one row for all its jobs."""
        rows: dict[object, list[ConcernView]] = {}  # by outage, or else by a key of its own
        for index, concern in enumerate(self.concerns):
            key = (concern.outage, concern.is_quiet) if concern.outage else index
            rows.setdefault(key, []).append(concern)
        return list(rows.values())

    @property
    def other_setbacks(self) -> list[Setback]:
        """Return the recent setbacks, except missed slots that an outage's row already shows.

        A setback is kept if it counts more slots than the row does. That happens when some of the
        missed slots have been dealt with since, as the row counts only slots that are still undone.
        """
        shown = {}  # how many slots, by job and outage
        for concern in self.concerns:
            if concern.outage:
                shown[concern.job, concern.outage] = concern.owed.slots
        return [each for each in self.recent if each.times > shown.get((each.job, each.reason), 0)]

    def to_json(self, flags: Sequence[str] = ()) -> dict[str, Any]:
        """Return the report, with `flags` in its commands so that they reach the same scheduler."""
        iso = self.zone.iso
        return {
            "node": self.node,
            "running": self.is_running,
            "stopping": self.stop and self.stop.to_json(),
            "versions": self.versions._asdict(),
            "concerns": [concern.to_json(flags) for concern in self.concerns],
            "recent": [setback.to_json(self.zone) for setback in self.recent],
            "paused": [
                {"job": job, "until": iso(end) if end < FOREVER else None}
                for job, end in self.paused
            ],
            **self.health._asdict(),
        }


def read_status(
    connection: Connection, since: float, answer: Health | None = None, enough: int | None = None
) -> Status:
    """Gather the report, with the setbacks from `since` on.

    `answer` is the scheduler's recent reply about its health, which saves asking again. If there
    are more than `enough` setbacks, some may be left out to save work, but more than `enough`
    remain.
    """
    health = check_scheduler_and_jobs(connection, answer=answer)
    concerns = open_concerns(connection)
    recent = _setbacks(connection.journal, since, concerns, enough)
    paused = _pauses(connection.journal, time.time())
    return Status(
        is_running=connection.is_running(),
        health=health,
        concerns=concerns,
        recent=recent,
        paused=paused,
        zone=connection.zone,
        stop=stop_under_way(connection),
        versions=read_versions(connection),
        node=connection.scheduler.node,
    )


def _pauses(journal: Journal, now: float) -> list[tuple[str | None, float]]:
    """List (job, end) for each pause in force. The job is None if everything is paused."""
    paused: list[tuple[str | None, float]] = list(journal.periods.paused(now))
    everything_until = journal.global_pause().paused_until or 0
    if everything_until > now:
        paused.insert(0, (None, everything_until))
    return paused


def _setbacks(
    journal: Journal, since: float, concerns: list[ConcernView], enough: int | None
) -> list[Setback]:
    """Return what has gone wrong from `since` on, newest first, less what open concerns show.

    If there are more than `enough` setbacks, some may be left out to save work, but more than
    `enough` remain.
    """
    still_open = {(each.kind, each.job) for each in concerns}
    failing = [job for kind, job in still_open if job and kind == Trouble.FAILING]
    streaks = {each.job: each.streak for each in journal.job_states(failing)}

    def has_open_concern(setback: Setback) -> bool:
        """Say whether an open concern already reports all of this setback."""
        if setback.job is None:
            return False
        if setback.kind is Mishap.FAILED:
            # A concern covers only the present streak of failures, and not any earlier ones.
            return setback.times <= streaks.get(setback.job, 0)
        return (setback.kind, setback.job) in still_open

    # Each open concern may remove one setback from the list below, so read one extra for each. Read
    # one more still, so that the caller can see that there are more than `enough`.
    most = enough + len(still_open) + 1 if enough else enough
    found = list(_setbacks_in_runs(journal, since, most))
    jobs_with_misses = {each.job for each in found if each.kind is Mishap.MISSED}
    found += _setbacks_in_notes(journal, since, concerns, jobs_with_misses)
    recent = [each for each in found if not has_open_concern(each)]
    return sorted(recent, key=lambda each: -each.at)


def _mishap_of(run: Run) -> Mishap:
    if run.state is MISSED:
        return Mishap.MISSED
    return Mishap.RETRIED if run.retry_at else Mishap.FAILED


def _setbacks_in_runs(journal: Journal, since: float, most: int | None) -> Iterator[Setback]:
    """Yield the setbacks that runs record (failed, retried or missed), at most `most` of them."""
    # One count for each job and kind of mishap, keyed by the id of the latest such run.
    counts = dict(journal.periods.setbacks(since))
    newest_ids = sorted(counts, reverse=True)[:most]
    made_good = journal.periods.made_good(since)  # how many a rerun has mended, by kind and job
    for run in journal.runs_by_id(newest_ids):
        kind = _mishap_of(run)
        name = TASKS_LABEL if run.is_task else run.job
        yield Setback(
            kind=kind,
            job=name,
            at=run.ended_at or run.scheduled_at,
            times=counts[run.id],
            reason=describe_outcome(run),
            run=run.id,
            made_good=made_good[kind, name],
        )


def _setbacks_in_notes(
    journal: Journal, since: float, concerns: list[ConcernView], jobs_with_misses: set[str | None]
) -> list[Setback]:
    """Return the setbacks that the journal's notes record, one for each kind and job.

    These are concerns that were raised, crashes, lost journals and failed alerts. Whatever the
    report lists elsewhere is skipped: failures, open faults, and the missed slots of
    `jobs_with_misses`.
    """
    latest: dict[tuple[Trouble | Topic, str], Setback] = {}
    open_faults = {each.reason for each in concerns if each.job is None}  # the scheduler's own
    for _, note in journal.periods.notes(Period(since), topics=_BAD_NEWS):
        assert note.topic is not None
        kind: Trouble | Topic
        if note.topic is Topic.CONCERN:
            kind, reason = Raised.from_note(note)
        else:
            kind = note.topic
            reason = note.text
        if kind is Trouble.FAILING:  # failures are counted from the runs
            continue
        if reason in open_faults:  # it is listed among the concerns
            continue
        if kind is Trouble.LATE and note.job in jobs_with_misses and _was_missed(journal, note.run):
            continue  # it is listed as missed
        earlier = latest.get((kind, note.job))
        times = earlier.times + 1 if earlier else 1
        latest[kind, note.job] = Setback(kind, note.job or None, note.at, times, reason, note.run)
    return [_without_pruned_run(journal, each) for each in latest.values()]


def _was_missed(journal: Journal, run_id: int | None) -> bool:
    run = journal.run(run_id) if run_id else None
    return run is not None and run.state is MISSED


def _without_pruned_run(journal: Journal, setback: Setback) -> Setback:
    """Drop the id of a setback's run if that run has been deleted, so that nothing links to it."""
    is_pruned = setback.run is not None and not journal.run(setback.run)
    return setback._replace(run=None) if is_pruned else setback
