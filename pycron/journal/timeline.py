"""History in buckets of time. Failures are always exact; the work on other runs is bounded."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pycron.journal.matching import matches
from pycron.journal.schema import IS_FAILURE, IS_PASSED_OVER, Fetch

_IN_LIST = "IN (SELECT value FROM json_each({}))".format
MOST_COUNTED = 2000
_MOST_PASSED = 5000
_DUE = "FROM job_states WHERE due > ?1 AND signature AND due >= coalesce(paused_until, 0)"
_BEGIN = "coalesce(started_at, ended_at)"
_UNTIL = "coalesce(until, scheduled_at)"


class Stretch(NamedTuple):
    """Runs of one job that came to the same state in one bucket."""

    state: str
    begin: float
    end: float
    size: int = 1  # 0 for a sample, which stands for a number that is not known
    run: int = 0  # the latest


class Buckets(NamedTuple):
    """`start` is a multiple of `step`, so a run is in the same bucket whenever one looks."""

    start: int
    step: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.step * self.size

    @property
    def starts(self) -> range:
        return range(self.start, self.end, self.step)

    def holding(self, instant: float) -> int:
        return int((instant - self.start) // self.step)


class Timeline:
    def __init__(self, fetch: Fetch) -> None:
        self._rows = fetch

    def _each_bucket(self, query: str, buckets: Buckets) -> list[Any]:
        within = "ended_at >= value AND ended_at < value + ?2"
        sql = f"SELECT ({query.format(within=within)}) FROM json_each(?1)"
        found = self._rows(sql, json.dumps(list(buckets.starts)), buckets.step)
        return [answer for (answer,) in found]

    def ends(self, buckets: Buckets) -> list[int]:
        """Past `MOST_COUNTED` in a bucket, an estimate from how far the ids rose during it."""
        ids = "SELECT id FROM runs WHERE {within} ORDER BY ended_at"
        counted = f"SELECT count(*) AS n FROM ({ids} LIMIT {MOST_COUNTED})"
        # The highest of several, since a long run ends among runs with much higher ids.
        edge = f"(SELECT max(id) FROM ({ids} %s LIMIT 20))"
        estimate = f"max(n, {edge % 'DESC'} - {edge % 'ASC'} + 20)"
        query = f"SELECT CASE WHEN n < {MOST_COUNTED} THEN n ELSE {estimate} END FROM ({counted})"
        return self._each_bucket(query, buckets)

    def failed_ends(self, buckets: Buckets) -> list[int]:
        query = f"SELECT count(*) FROM runs WHERE {{within}} AND {IS_FAILURE}"
        return self._each_bucket(query, buckets)

    def first_ids(self, buckets: Buckets) -> list[int]:
        query = "SELECT id FROM runs WHERE {within} ORDER BY ended_at LIMIT 1"
        return [run for run in self._each_bucket(query, buckets) if run]

    def long_runs(self, buckets: Buckets) -> list[tuple[float, float]]:
        """Start and end of those that ended in a later bucket than they began in."""
        crosses = "CAST(started_at / ?3 AS INTEGER) < CAST(ended_at / ?3 AS INTEGER)"
        where = f"ended_at >= ?1 AND ended_at < ?2 AND {crosses}"
        sql = f"SELECT started_at, ended_at FROM runs WHERE {where}"
        return self._rows(sql, buckets.start, buckets.end, buckets.step)

    def troubled_first(
        self, since: float, also: Iterable[str], search: str, offset: int, limit: int
    ) -> list[str]:
        """Jobs that are failing, those that have failed or missed a slot since, and the rest."""
        failing = "SELECT job FROM job_states WHERE streak > 0 UNION ALL "
        failing += "SELECT value FROM json_each(?2)"
        passed = f"SELECT job, outcome FROM slots WHERE {IS_PASSED_OVER} AND ended_at >= ?3"
        passed += f" ORDER BY id DESC LIMIT {_MOST_PASSED}"
        troubled = f"SELECT job FROM runs WHERE ended_at >= ?3 AND {IS_FAILURE} UNION ALL "
        troubled += f"SELECT job FROM ({passed}) WHERE outcome = 'missed'"
        rank = f"CASE WHEN name IN ({failing}) THEN 0 WHEN name IN ({troubled}) THEN 1 ELSE 2 END"
        sql = f"SELECT name FROM jobs WHERE {matches(search)}"
        sql += f" ORDER BY {rank}, position LIMIT ?4 OFFSET ?5"
        found = self._rows(sql, search, json.dumps(list(also)), since, limit, offset)
        return [name for (name,) in found]

    def failures(self, jobs: Sequence[str], buckets: Buckets) -> dict[str, list[Stretch]]:
        # The + keeps it to the index of failures' ends, which has every column that this reads.
        where = f"ended_at >= ?2 AND {IS_FAILURE} AND +job {_IN_LIST('?1')}"
        sql = f"SELECT job, state, min({_BEGIN}), max(ended_at), count(*), max(id) FROM runs"
        sql += f" WHERE {where} GROUP BY +job, state, CAST(ended_at / ?3 AS INTEGER)"
        found = defaultdict(list)
        for job, *stretch in self._rows(sql, json.dumps(jobs), buckets.start, buckets.step):
            found[job].append(Stretch(*stretch))
        return found

    def latest(self, job: str, buckets: Buckets, limit: int) -> list[Stretch]:
        """Of its last `limit` runs those that ended without failing, and as many passed slots."""
        newest = "job = ?1 ORDER BY id DESC LIMIT ?4"
        runs = f"SELECT state, {_BEGIN} AS a, ended_at AS b, 1 AS n, id FROM runs WHERE {newest}"
        passed = f"SELECT outcome, scheduled_at, {_UNTIL}, coalesce(size, 1), id"
        passed += f" FROM slots WHERE {IS_PASSED_OVER} AND {newest}"
        both = f"SELECT * FROM ({runs}) WHERE NOT {IS_FAILURE} UNION ALL SELECT * FROM ({passed})"
        sql = f"SELECT state, min(a), max(b), sum(n), max(id) FROM ({both}) WHERE b >= ?2"
        sql += " GROUP BY state, CAST(b / ?3 AS INTEGER)"
        return list(map(Stretch._make, self._rows(sql, job, buckets.start, buckets.step, limit)))

    def newest_left_out(self, job: str, since: float, limit: int) -> int | None:
        """The id from which, going back, `latest` lacks something that ended since then."""
        beyond = "job = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?3"
        runs = f"SELECT id, ended_at FROM runs WHERE {beyond}"
        passed = f"SELECT id, ended_at FROM slots WHERE {IS_PASSED_OVER} AND {beyond}"
        both = f"SELECT * FROM ({runs}) UNION ALL SELECT * FROM ({passed})"
        sql = f"SELECT max(id) FROM ({both}) WHERE coalesce(ended_at, ?2) >= ?2"
        newest: int | None = self._rows(sql, job, since, limit)[0][0]
        return newest

    def samples(self, job: str, first_ids: Sequence[int], through: int) -> list[Stretch]:
        """Its first run, and first passed slot, from each of those ids on. None is a failure."""
        test = "job = ?1 AND id BETWEEN value AND ?3 ORDER BY id LIMIT 1"
        # The ids come through a subquery, as json_each has an `id` of its own.
        pick = "id IN (SELECT (SELECT id FROM {}) FROM (SELECT value FROM json_each(?2)))".format
        runs = f"SELECT state, {_BEGIN}, ended_at, 0, id FROM runs WHERE NOT {IS_FAILURE}"
        runs += f" AND +ended_at NOT NULL AND {pick(f'runs WHERE {test}')}"
        passed = f"SELECT outcome, scheduled_at, {_UNTIL}, 0, id FROM slots"
        passed += f" WHERE {pick(f'slots WHERE {IS_PASSED_OVER} AND {test}')}"
        found = self._rows(f"{runs} UNION ALL {passed}", job, json.dumps(first_ids), through)
        return list(map(Stretch._make, found))

    def next_slots(self, after: float, before: float) -> list[tuple[float, int]]:
        """When jobs are next due, and how many at each time."""
        return self._rows(f"SELECT due, count(*) {_DUE} AND due < ?2 GROUP BY 1", after, before)

    def soonest(self, after: float, limit: int) -> list[str]:
        found = self._rows(f"SELECT job {_DUE} ORDER BY due, job LIMIT ?2", after, limit)
        return [job for (job,) in found]
