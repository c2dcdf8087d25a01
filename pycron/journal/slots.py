"""What became of a job's slots, by their times.

A slot is one time at which a job was due. Slots that were skipped or missed have no run, and are
called passed over. One record stands for a stretch of `size` of them, from `scheduled_at` to
`until`. A slot with runs has the id of its first run. A trial is a run that only tries a job out.
"""

import json
from collections.abc import Sequence
from typing import Any

from pycron.journal import rows
from pycron.journal.schema import IS_FAILURE, IS_NO_TRIAL, IS_PASSED_OVER, Fetch
from pycron.model.reason import Why
from pycron.model.slot import Slot

# A test for the slots with runs of the job ?1, from the time ?2 to ?3.
_WITH_RUNS = "id IN (SELECT slot FROM runs WHERE job = ?1 AND scheduled_at BETWEEN ?2 AND ?3)"


class Slots:
    """Reads a job's slots, both those with runs and those that were passed over."""

    def __init__(self, fetch: Fetch) -> None:
        self._rows = fetch

    def _select(self, test: str, *values: Any) -> list[Slot]:
        return rows.SLOTS.read(self._rows(f"{rows.SLOTS.select} WHERE {test}", *values))

    def with_runs(self, job: str, first: float, last: float) -> list[Slot]:
        """Return the slots in [first, last] that had runs, in the order of their opening.

        A rerun opens a new slot with the same time, so a time may appear more than once.
        """
        return self._select(f"{_WITH_RUNS} ORDER BY id", job, first, last)

    def at(self, job: str, at: float) -> list[Slot]:
        """Return the slots at this time, and any passed-over stretch that covers it."""
        test = f"{IS_PASSED_OVER} AND job = ?1 AND ?2 BETWEEN scheduled_at AND until"
        found = self.with_runs(job, at, at) + self._select(test, job, at)
        return sorted(found, key=lambda slot: slot.id)

    def within(self, job: str, first: float, last: float) -> list[Slot]:
        """Return a job's slots from the time `first` to `last`, leaving out trials.

        Those with runs come first, and then each passed-over stretch that overlaps the period.
        """
        passed = f"{IS_PASSED_OVER} AND job = ?1 AND scheduled_at <= ?3"
        passed += " AND coalesce(until, scheduled_at) >= ?2"
        with_runs = self._select(f"{_WITH_RUNS} AND {IS_NO_TRIAL}", job, first, last)
        passed_over = self._select(f"{passed} AND {IS_NO_TRIAL}", job, first, last)
        return with_runs + passed_over

    def first_reruns(self, job: str, after: int) -> list[int]:
        """Return the ids of the runs that began the job's first rerun after the run id `after`.

        The `rerun` command polls this to find the runs that it has asked for. There are several if
        the slot runs as several shards, or on several nodes. Retries are left out.
        """
        test = "job = ?1 AND id > ?2 AND cause = 'rerun' AND attempt = 1"
        first_slot = f"SELECT min(id) FROM runs WHERE {test}"
        sql = f"SELECT id FROM runs WHERE {test} AND slot = ({first_slot})"
        return [run for (run,) in self._rows(sql, job, after)]

    def lost_to_pause(self, jobs: Sequence[str], end: float) -> list[tuple[str, int, float, float]]:
        """Return what each job skipped in the pause that ended at `end`, for `resume` to report.

        Each row is (job, number of slots, first time, last time). To leave out earlier pauses, only
        slots after the job's last automatic run before `end` are counted. A run that a user ordered
        is not taken as the last run, since it may have been made during the pause.
        """
        is_automatic = "coalesce(cause, '') NOT IN ('manual', 'rerun', 'backfill', 'trial')"
        last_run = f"SELECT scheduled_at FROM runs WHERE job = names.value AND {is_automatic}"
        last_run += " AND scheduled_at < ?2 ORDER BY id DESC LIMIT 1"
        columns = "job, sum(size), min(scheduled_at), max(until)"
        test = f"job = names.value AND {IS_PASSED_OVER} AND reason IN (?3, ?4)"
        test += f" AND scheduled_at > coalesce(({last_run}), 0)"
        tables = "json_each(?1) AS names CROSS JOIN slots"
        sql = f"SELECT {columns} FROM {tables} WHERE {test} GROUP BY job"
        return self._rows(sql, json.dumps(jobs), end, Why.PAUSED(), Why.ALL_PAUSED())

    def runs_of(self, slots: Sequence[int]) -> list[int]:
        """Return the ids of these slots' runs: failures first, and then the rest, newest first.

        A slot can have very many runs (shards and retries), and a caller may show only the first
        few. With failures first, the runs that need attention are the last to be cut.
        """
        listed = "IN (SELECT value FROM json_each(?1))"
        # A slot's first run has the slot's own id. Its later runs are found through an index that
        # holds only later runs, and `slot != id` lets SQLite use that index.
        first = f"SELECT id, state FROM runs WHERE id {listed}"
        later = f"SELECT id, state FROM runs WHERE slot {listed} AND slot != id"
        sql = f"SELECT id FROM ({first} UNION {later}) ORDER BY {IS_FAILURE} DESC, id DESC"
        return [run for (run,) in self._rows(sql, json.dumps(slots))]

    def outcomes(self, job: str, limit: int) -> list[tuple[float, str | None]]:
        """Return (time, outcome) for each slot of a job's last `limit` runs, oldest first.

        Several runs, such as retries, may share a slot. If a slot has not ended, its outcome is
        None.
        """
        latest = f"SELECT slot FROM runs WHERE job = ? AND {IS_NO_TRIAL}"
        latest += " ORDER BY id DESC LIMIT ?"
        sql = f"SELECT scheduled_at, outcome FROM slots WHERE id IN ({latest}) ORDER BY id"
        return self._rows(sql, job, limit)

    def passed_over(self, job: str, limit: int) -> list[tuple[float, float, int, str]]:
        """Return the start, end, size and outcome of a job's latest passed-over stretches."""
        columns = "scheduled_at, coalesce(until, scheduled_at), coalesce(size, 1), outcome"
        test = f"{IS_PASSED_OVER} AND job = ? ORDER BY id DESC LIMIT ?"
        return self._rows(f"SELECT {columns} FROM slots WHERE {test}", job, limit)

    def last_success(self, job: str, before: float) -> float | None:
        """Return the time of the job's latest slot before this time that succeeded."""
        sql = f"SELECT max(scheduled_at) FROM slots WHERE {_WITH_RUNS}"
        sql += f" AND outcome = 'succeeded' AND scheduled_at < ?3 AND {IS_NO_TRIAL}"
        latest: float | None = self._rows(sql, job, 0, before)[0][0]
        return latest

    def first_by_another_schedule(self, job: str, trigger: str, zone: str) -> float | None:
        """Return the slot time of the job's earliest run under another schedule or time zone.

        Runs under another schedule do not line up with today's slots, so a backfill uses this to
        learn where that part of the job's history begins. `trigger` is today's schedule, as it is
        written. Manual runs and trials do not count.
        """
        others = "SELECT digest FROM definitions WHERE job = ?1 AND (trigger != ?2 OR zone != ?3)"
        test = f"job = ?1 AND cause IS NOT 'manual' AND {IS_NO_TRIAL} AND definition IN ({others})"
        sql = f"SELECT min(scheduled_at) FROM runs WHERE {test}"
        first: float | None = self._rows(sql, job, trigger, zone)[0][0]
        return first
