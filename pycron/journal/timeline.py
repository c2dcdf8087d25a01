"""The queries of the dashboard's timeline, which count history in buckets of time.

A slot is one time at which a job is due. One that was skipped or missed has no run, and is called
passed over. A job's streak is its failures in a row.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pycron.journal.listings import matches
from pycron.journal.schema import IS_FAILURE, IS_NO_TRIAL, IS_PASSED_OVER, Fetch

# The job is loaded (a removed one's signature is 0), and will not be paused when it is next due.
_IS_SCHEDULED = "signature AND due >= coalesce(paused_until, 0)"


class Stretch(NamedTuple):
    """Sums up the runs of one job that ended in the same state and in the same bucket."""

    state: str
    begin: float
    end: float
    size: int = 1  # how many runs, or skipped or missed slots
    run: int = 0  # the id of the latest


class Buckets(NamedTuple):
    """Divides time into equal periods.

    `start` is a multiple of `step`, so a run is in the same bucket whenever one looks.
    """

    start: int
    step: int  # in seconds
    size: int  # how many there are

    @property
    def end(self) -> int:
        return self.start + self.step * self.size

    @property
    def starts(self) -> range:
        return range(self.start, self.end, self.step)

    def index_of(self, instant: float) -> int:
        return int((instant - self.start) // self.step)


class Timeline:
    """Reads what the timeline draws. SQLite does the counting, so every answer is small."""

    def __init__(self, fetch: Fetch) -> None:
        self._rows = fetch

    def count_ends(self, buckets: Buckets, *, only_failures: bool = False) -> list[int]:
        """Return how many runs ended in each bucket."""
        where = "ended_at >= value AND ended_at < value + ?2"  # `value` is each bucket's start
        if only_failures:
            where += f" AND {IS_FAILURE}"
        sql = f"SELECT (SELECT count(*) FROM runs WHERE {where}) FROM json_each(?1)"
        rows = self._rows(sql, json.dumps(list(buckets.starts)), buckets.step)
        return [count for (count,) in rows]

    def count_long_runs(self, buckets: Buckets) -> list[tuple[int, int, int]]:
        """Count the runs that ended in a later bucket than they began in.

        The timeline shows a run in every bucket that it was under way in, but `count_ends` counts
        it only in the bucket where it ended. Each row is (index of the first bucket, index of the
        last, number of runs).
        """
        sql = """
            SELECT CAST((max(started_at, ?1) - ?1) / ?3 AS INTEGER) AS first_bucket,
                CAST((ended_at - ?1) / ?3 AS INTEGER) AS last_bucket, count(*)
            FROM runs WHERE ended_at >= ?1 AND ended_at < ?2 AND first_bucket < last_bucket
            GROUP BY first_bucket, last_bucket
        """
        return self._rows(sql, buckets.start, buckets.end, buckets.step)

    def stretches(self, jobs: Sequence[str], buckets: Buckets) -> dict[str, list[Stretch]]:
        """Return the bars to draw in each job's row: one for each bucket and state.

        A bar sums up the runs, or the skipped or missed slots, that ended in that state and that
        bucket.
        """
        # The parameters are the jobs (?1), the start (?2) and a bucket's length (?3). The bound on
        # ids skips each job's older history. A + keeps SQLite from using that column's index.
        sql = f"""
            SELECT job, state, min(began), max(ended), sum(size), max(id) FROM (
                SELECT id, job, state, coalesce(started_at, ended_at) AS began, ended_at AS ended,
                    1 AS size
                FROM runs WHERE job IN (SELECT value FROM json_each(?1)) AND +ended_at >= ?2
                    AND id >= (SELECT min(+id) FROM runs WHERE ended_at >= ?2)
                UNION ALL
                SELECT id, job, outcome, scheduled_at, coalesce(until, scheduled_at) AS ended,
                    coalesce(size, 1)
                FROM slots WHERE job IN (SELECT value FROM json_each(?1)) AND ended >= ?2
                    AND {IS_PASSED_OVER}
            ) GROUP BY job, state, CAST(ended / ?3 AS INTEGER)
        """
        by_job = defaultdict(list)
        for job, *fields in self._rows(sql, json.dumps(jobs), buckets.start, buckets.step):
            by_job[job].append(Stretch(*fields))
        return by_job

    def troubled_first(
        self, since: float, also_failing: Iterable[str], search: str, offset: int, limit: int
    ) -> list[str]:
        """Return a page of the names of the jobs that match `search`, the most troubled first.

        First come the jobs that have a streak or are in `also_failing`. Next come the jobs that
        have failed or missed a slot since the time `since`, and then the rest.
        """
        sql = f"""
            SELECT name FROM jobs WHERE {matches(search)}
            ORDER BY CASE
                WHEN name IN (
                    SELECT job FROM job_states WHERE streak > 0
                    UNION ALL SELECT value FROM json_each(?2)
                ) THEN 0
                WHEN name IN (
                    SELECT job FROM runs WHERE ended_at >= ?3 AND {IS_FAILURE} AND {IS_NO_TRIAL}
                    UNION ALL SELECT job FROM slots
                    WHERE {IS_PASSED_OVER} AND ended_at >= ?3 AND outcome = 'missed'
                ) THEN 1
                ELSE 2
            END, position LIMIT ?4 OFFSET ?5
        """
        rows = self._rows(sql, search, json.dumps(list(also_failing)), since, limit, offset)
        return [name for (name,) in rows]

    def next_slots(self, after: float, before: float) -> list[tuple[float, int]]:
        """Return the times at which jobs are next due, each with the number of jobs."""
        where = f"due > ?1 AND due < ?2 AND {_IS_SCHEDULED}"
        sql = f"SELECT due, count(*) FROM job_states WHERE {where} GROUP BY due"
        return self._rows(sql, after, before)

    def due_between(self, after: float, before: float) -> list[tuple[str, float]]:
        """Return the jobs that are next due between these times, each with when."""
        where = f"due > ?1 AND due < ?2 AND {_IS_SCHEDULED}"
        return self._rows(f"SELECT job, due FROM job_states WHERE {where}", after, before)

    def soonest(self, after: float, limit: int) -> list[str]:
        """Return the jobs that are due first."""
        where = f"due > ?1 AND {_IS_SCHEDULED}"
        sql = f"SELECT job FROM job_states WHERE {where} ORDER BY due, job LIMIT ?2"
        return [job for (job,) in self._rows(sql, after, limit)]
