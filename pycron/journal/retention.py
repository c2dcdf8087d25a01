"""Keeping the journal bounded, without letting a noisy job evict a quiet one.

A family is one job, or all one-off tasks together. Each keeps its last `keep` records and its
latest failures. If `keep` is not set, a job also keeps all of its last day. A record is a run, or a
slot that was skipped or missed. The WAL is SQLite's write-ahead log.
"""

import sqlite3
import time
from collections import Counter

from pycron.journal import breakages, space
from pycron.journal.batch import Batch
from pycron.journal.families import delete, ended_of, family_filter
from pycron.journal.schema import IS_FAILURE
from pycron.model.run import TASKS
from pycron.model.settings import Settings
from pycron.model.state import MAX_REMOVED_JOBS
from pycron.units import DAY

_DEFAULT_KEEP = 1000
_SECONDS_BETWEEN_SWEEPS = 60


class Retention:
    """Prunes each family's history by count, and the whole journal by size."""

    def __init__(self, settings: Settings) -> None:
        self._keep = settings.keep or _DEFAULT_KEEP
        self._keep_failures = settings.keep_failures
        self._keeps_a_day = settings.keep is None  # if true, a job also keeps all of its last day
        self._next_sweep = 0.0  # when to next delete the unused hashes of environment variables
        self.wal_budget = min(16 << 20, settings.max_journal_size // 8)  # in bytes
        self._budget = settings.max_journal_size - 2 * self.wal_budget  # for the main file
        # Pruning is too slow to do after every run, so a family is pruned once in this many
        # endings.
        self._prune_every = max(1, self._keep // 20)
        self._ended_counts: Counter[str] = Counter()  # by family, to tell when its turn comes

    def due_for_pruning(self, batch: Batch) -> set[str]:
        """Count the batch's endings, and return the families whose turn it is to be pruned.

        Pruning is too slow to do after every run. So a family has a turn at its first ending, and
        then after each `_prune_every` more.
        """
        ended = [run.family for run in batch.runs.values() if run.ended_at is not None]
        skipped_or_missed = [slot.job for slot in batch.slots.values() if slot.reason]
        due = set()
        for family in ended + skipped_or_missed:
            if self._ended_counts[family] % self._prune_every == 0:
                due.add(family)
            self._ended_counts[family] += 1
        return due

    def forget_removed_jobs(self, db: sqlite3.Connection) -> None:
        """Delete the history and state of jobs that left the crontab long ago.

        The latest `MAX_REMOVED_JOBS` to leave are kept, so that they can still be looked up.
        """
        self._ended_counts.clear()  # or the names of removed jobs would stay in it for good
        # A removed job's `signature` is 0. Its `mark`, the time that its schedule had reached,
        # shows about when it left. `LIMIT -1 OFFSET n` selects all but the first n.
        is_removed = f"signature = 0 AND job != '{TASKS}'"
        oldest = f"SELECT job FROM job_states WHERE {is_removed}"
        oldest += f" ORDER BY mark DESC LIMIT -1 OFFSET {MAX_REMOVED_JOBS}"
        for (job,) in db.execute(oldest).fetchall():
            db.execute("DELETE FROM landmarks WHERE job = ?", (job,))
            db.execute("DELETE FROM removals WHERE job = ?", (job,))
            delete(db, job, f"SELECT id FROM ({ended_of(job)})")
            db.execute("DELETE FROM pruned WHERE job = ?", (job,))
            db.execute("DELETE FROM job_states WHERE job = ?", (job,))

    def prune(self, db: sqlite3.Connection, family: str) -> None:
        """Delete a family's old records.

        The family keeps its last `keep` records. If the user has not set `keep`, a job also keeps
        every record of the last 24 hours. The latest `keep_failures` failures stay in either case.
        """
        # In these queries ?1 is the family, and ?2 and ?3 are the last two arguments of `delete`.
        ended = ended_of(family)
        failures = f"SELECT id FROM runs WHERE {family_filter(family)} AND {IS_FAILURE}"
        is_kept_failure = f"id IN ({failures} ORDER BY id DESC LIMIT ?3)"
        first_of_day = self._start_of_a_busy_day(db, family)
        if first_of_day:  # the last day holds more than the count would keep, so keep that day
            older = f"SELECT id FROM ({ended}) WHERE id < ?2 AND NOT {is_kept_failure}"
            delete(db, family, older, first_of_day, self._keep_failures)
            return
        # A record is deleted only if it is old both by id and by end time. By id alone, a long run
        # could be deleted as soon as it ended. By end time alone, the newest runs could be deleted
        # after the clock was put back.
        old_by_id = f"SELECT id FROM ({ended} ORDER BY id DESC LIMIT -1 OFFSET ?2)"
        last_to_end = f"SELECT id FROM ({ended}) ORDER BY ended_at DESC, id DESC LIMIT ?2"
        old = f"{old_by_id} WHERE id NOT IN ({last_to_end}) AND NOT {is_kept_failure}"
        delete(db, family, old, self._keep, self._keep_failures)

    def _start_of_a_busy_day(self, db: sqlite3.Connection, family: str) -> int | None:
        """Return the first id of the last 24 hours, if they hold at least `keep` records.

        A job that runs so often keeps that whole day, and not just `keep` records. Return None for
        any other job, for tasks, and if the user has set `keep`. Instead of counting the day's
        records, which is slow, this compares the day's first id with the oldest of the last `keep`
        ids.
        """
        if not self._keeps_a_day or family == TASKS:
            return None
        ended = ended_of(family)
        now = time.time()
        recent = f"SELECT id FROM ({ended}) WHERE ended_at BETWEEN ?2 AND ?3 ORDER BY id LIMIT 1"
        # An end that is far ahead was stored by a wrong clock, and must not count as recent.
        first_of_day = db.execute(recent, (family, now - DAY, now + DAY)).fetchone()
        counted = f"{ended} ORDER BY id DESC LIMIT 1 OFFSET ?2"
        first_by_count = db.execute(counted, (family, self._keep - 1)).fetchone()
        is_busy = first_of_day and first_by_count and first_of_day[0] <= first_by_count[0]
        return int(first_of_day[0]) if is_busy else None

    def enforce_size(self, db: sqlite3.Connection) -> None:
        """Delete history until the journal fits its size limit.

        Once a minute, also delete the hashes of environment variables that nothing refers to.
        """
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SECONDS_BETWEEN_SWEEPS
            breakages.drop_unused_variables(db)
        space.keep_within(db, self._budget)
