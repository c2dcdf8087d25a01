"""Reads the past of one job, loaded or not: its runs, and its outcomes day by day.

A slot is one time at which the job was due. A stretch is one record for a series of slots that were
passed over without a run. A slot is owed while its work is undone. A suspect run succeeded, but
shows a sign that it did not work. A pipeline's heads are the jobs that follow no other.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries import pipeline
from pycron.client.queries.jobs import view_job
from pycron.client.queries.owed import NOTHING_OWED, Ledgers, OwedWork
from pycron.client.queries.runs import SUSPECT, RunView, latest_results, verdict_of, view_of
from pycron.errors import NotFoundError
from pycron.journal.reader import Journal
from pycron.model.changes import describe_changes
from pycron.model.job import Definition
from pycron.model.ledger import Stretch, is_scheduled
from pycron.model.pause import why_held
from pycron.model.replay import Replay
from pycron.model.run import FAILURES, SUCCEEDED
from pycron.schedule.triggers import Schedule
from pycron.schedule.zones import Zone
from pycron.shell.redirects import written_files

_RUNS_SEARCHED = 200
_OWED_STRETCHES_LISTED = 5
MENDED = "mended"  # it failed, and succeeded when it was run again
OPEN = "open"
_MOST_SLOTS = 5000
_RUNS_SEARCHED_FOR_SUSPECTS = 1000
_LONGEST_SPLIT = 400  # days; a longer stretch is counted on its first day


class JobHistory:
    """Answers questions about the past of one job, which need not be loaded any more."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._journal = connection.journal
        self.name = self._journal.jobs.current_name(name)
        self.job = view_job(connection, self.name)
        self.zone = self.job.zone if self.job else connection.zone
        jobs = self._journal.jobs
        has_existed = self.job or jobs.knows(name) or jobs.removed_at(name)
        if not has_existed:
            raise NotFoundError(f"no job is named '{name}'")

    def unloaded(self) -> "UnloadedJob":
        """Gather what is known of a job that is not loaded: a removed job, or a one-off task."""
        journal = self._journal
        runs = list(islice(journal.history(self.name), _RUNS_SEARCHED))
        started = next((run for run in runs if run.started_at), None)
        return UnloadedJob(
            removed_at=journal.jobs.removed_at(self.name),
            definition=journal.definition(started) if started else None,
            is_task=runs[0].is_task if runs else bool(journal.queue.find(self.name)),
        )

    def changes(self) -> list[str]:
        """List what changed between the job's last success and first failure, if it is failing."""
        return describe_changes(self._journal.breakage(self.name))

    def backfill(self) -> Replay | None:
        """Return the job's latest backfill, even if it is over."""
        return self.job.stored.backfill if self.job else None

    def backfill_wait(self) -> str | None:
        """If the job is paused, return that as the reason why its backfill waits."""
        job = self.job
        return str(why_held(job.stored, job.now)) if job and job.is_paused else None

    def owed(self) -> OwedWork:
        """Return how many slots the job owes, and how to settle them."""
        if self.job is None:
            return NOTHING_OWED
        return Ledgers(self._journal, [self.job.stored]).owed_by(self.name)

    def latest_owed(self) -> list[Stretch]:
        """Return the latest few stretches of slots that the job owes, newest first."""
        owed = self.job.stored.ledger_or_empty.owed if self.job else ()
        return sorted(owed, key=lambda each: -each.last)[:_OWED_STRETCHES_LISTED]

    def former_names(self) -> list[str]:
        return self._journal.jobs.former_names(self.name)

    def log_files(self) -> list[str]:
        """List the files that the job's command sends output to, as the command spells them."""
        return written_files(self.job.listing.command) if self.job else []

    def can_backfill(self) -> bool:
        """Say whether the job, or else every head of its pipeline, has a schedule."""
        for name in pipeline.graph_of(self._journal).roots(self.name):
            head = self.job if name == self.name else view_job(self._connection, name)
            if head is None or not head.has_schedule:
                return False
        return True

    def days(self) -> "Days":
        """Count its outcomes by day, in its own zone."""
        schedule = self.job.schedule if self.job else None
        return by_day(self._journal, self.name, schedule, self.zone)

    def runs_on(self, day: date, limit: int, *, failed: bool, before: int) -> list[RunView]:
        """Return the runs of one day whose ids are below `before`, newest first."""
        runs = self._journal.around(self.name, *_day_bounds(day, self.zone))
        found = [run for run in reversed(runs) if run.id < before]
        if failed:
            found = [run for run in found if run.state in FAILURES]
        return [view_of(self._connection, run) for run in found[:limit]]

    def slot(self, at: float | None) -> pipeline.SlotView | None:
        """Trace a slot through the job's pipeline, by default the latest.

        Returns None if the job has had no slot, and has no pipeline.
        """
        return pipeline.slot_view(self._connection, self.name, at)


class UnloadedJob(NamedTuple):
    """Holds what is known of a removed job or a one-off task."""

    removed_at: float | None
    definition: Definition | None  # as it last ran
    is_task: bool


class Days(NamedTuple):
    """Holds how many of a job's slots had each outcome, by day."""

    outcomes: dict[date, Counter[str]]
    is_partial: bool  # older slots have been pruned, or were too many to read


def _day_bounds(day: date, zone: Zone) -> tuple[float, float]:
    """Return the instants at which a day begins and ends."""
    midnight = datetime.combine(day, time())
    return zone.instant_of(midnight), zone.instant_of(midnight + timedelta(days=1))


def by_day(journal: Journal, name: str, schedule: Schedule | None, zone: Zone) -> Days:
    """Count a job's slots by day and outcome. A slot counts once, with its latest outcome."""
    # First the slots that ran, which have a record each.
    slots = journal.slots.outcomes(name, _MOST_SLOTS)
    latest = _latest_outcomes(slots)
    for at in _suspect_slots(journal, name):
        if latest.get(at) in (SUCCEEDED, MENDED):
            latest[at] = SUSPECT
    days: dict[date, Counter[str]] = defaultdict(Counter)
    for at, outcome in latest.items():
        days[zone.local(at).date()][outcome] += 1

    # Then the stretches of skipped or missed slots. Some of their slots were run later and so are
    # counted above: subtract these. Only scheduled slots are subtracted, since a slot that was
    # triggered by hand never belongs to a stretch.
    ran = sorted(filter(is_scheduled, latest))
    for first, last, size, outcome in journal.slots.passed_over(name, _MOST_SLOTS):
        for start, end, count in _split_at_midnights(first, last, size, schedule, zone):
            run_later = bisect_right(ran, end) - bisect_left(ran, start)
            if count > run_later:
                days[zone.local(start).date()][outcome] += count - run_later

    is_cut_off = len(slots) == _MOST_SLOTS
    is_partial = is_cut_off or journal.pruned(name, [SUCCEEDED]).runs > 0
    return Days(dict(days), is_partial)


def _suspect_slots(journal: Journal, name: str) -> set[float]:
    """Return the times of a job's recent slots that had a suspect run, and were not rerun since."""
    runs = latest_results(journal, name, _RUNS_SEARCHED_FOR_SUSPECTS)  # oldest first
    # A rerun has the same `scheduled_at` as the run that it repeats, but a new slot id (`slot`).
    newest_slot_id = {run.scheduled_at: run.slot for run in runs}
    times = set()
    for run in runs:
        was_rerun = run.slot != newest_slot_id[run.scheduled_at]
        if verdict_of(run) == SUSPECT and not was_rerun:
            times.add(run.scheduled_at)
    return times


def _latest_outcomes(records: Iterable[tuple[float, str | None]]) -> dict[float, str]:
    """Map each slot's time to its latest outcome, given (time, outcome) pairs, oldest first.

    A success after a failure is MENDED, and no outcome yet is OPEN.
    """
    latest: dict[float, str] = {}
    for at, outcome in records:
        if outcome == SUCCEEDED and latest.get(at) in (*FAILURES, MENDED):
            latest[at] = MENDED
        else:
            latest[at] = outcome or OPEN
    return latest


def _split_at_midnights(
    first: float, last: float, size: int, schedule: Schedule | None, zone: Zone
) -> Iterator[tuple[float, float, int]]:
    """Split a stretch of `size` slots at midnights, and yield (start, end, count) for each day.

    A stretch does not list its slots, so each day's are counted from the job's present schedule. If
    the days' counts do not add up to `size`, as after a change of schedule, yield the stretch
    whole.
    """
    first_day = zone.local(first).date()
    midnights = (zone.local(last).date() - first_day).days
    pieces = []
    if schedule and 0 < midnights < _LONGEST_SPLIT:
        for offset in range(midnights + 1):
            day_start, day_end = _day_bounds(first_day + timedelta(days=offset), zone)
            start = max(day_start, first)
            end = min(day_end - 1, last)
            pieces.append((start, end, schedule.count(int(start) - 1, int(end))))
    is_accounted_for = sum(count for _, _, count in pieces) == size
    yield from pieces if is_accounted_for else [(first, last, size)]
