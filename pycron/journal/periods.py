"""Queries about a stretch of time."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from pycron.journal import rows
from pycron.journal.families import FAMILY, family_filter
from pycron.journal.schema import IS_FAILURE, IS_PASSED_OVER
from pycron.model.history import NOTES_KEPT, Note, Topic
from pycron.model.period import Period


class Periods:
    def __init__(self, fetch: Callable[..., list[Any]]) -> None:
        self._fetch = fetch

    def notes(
        self, period: Period, job: str | None = None, after: int = 0, topics: Sequence[Topic] = ()
    ) -> list[tuple[int, Note]]:
        """With their ids, in the order of writing. What is done to everything is done to a job."""
        test = "id > ?1 AND at >= ?2 AND at < ?3"
        test += " AND (?4 IS NULL OR job = ?4 OR job = '' AND topic IN ('pause', 'resume'))"
        if topics:
            test += f" AND topic IN ({', '.join('?' * len(topics))})"
        sql = f"SELECT id, {', '.join(Note._fields)} FROM notes WHERE {test} ORDER BY id"
        found = self._fetch(sql, after, *period, job, *topics)
        return list(
            zip((row[0] for row in found), rows.NOTES.read(row[1:] for row in found), strict=True)
        )

    def last_note(self) -> int:
        return int(self._fetch("SELECT coalesce(max(id), 0) FROM notes")[0][0])

    def pruned_kinds(self, period: Period) -> list[str]:
        sql = "SELECT coalesce(topic, 'other') FROM notes GROUP BY topic"
        found = self._fetch(f"{sql} HAVING count(*) >= ? AND min(at) > ?", NOTES_KEPT, period.since)
        return [kind for (kind,) in found]

    def totals(self, period: Period, family: str | None) -> dict[str, dict[str, Any]]:
        """By family, how many ended in each state."""
        test = "ended_at >= ?2 AND scheduled_at < ?3 AND "
        test += "?1 IS NULL" if family is None else family_filter(family)
        runs = f"SELECT {FAMILY}, state, count(*) FROM runs WHERE {test} GROUP BY 1, 2"
        passed = f"SELECT {FAMILY}, outcome, sum(size) FROM slots WHERE {IS_PASSED_OVER} AND {test}"
        totals: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, state, count in self._fetch(
            f"{runs} UNION ALL {passed} GROUP BY 1, 2", family, *period
        ):
            totals[name][state] = totals[name].get(state, 0) + count
        return totals

    def setbacks(self, since: float, floor: int) -> list[tuple[int, int]]:
        """For each family, its last failure and its last miss, each with a count of such slots."""
        test = "id >= ?2 AND +ended_at >= ?1"  # the + keeps it to the index of failures
        failed = (
            f"count(DISTINCT slot) FROM runs WHERE {IS_FAILURE} AND retry_at IS NULL AND {test}"
        )
        missed = f"sum(size) FROM slots WHERE {IS_PASSED_OVER} AND outcome = 'missed' AND {test}"
        parts = (f"SELECT max(id), {part} GROUP BY {FAMILY}" for part in (failed, missed))
        return self._fetch(" UNION ALL ".join(parts), since, floor)

    def paused(self, now: float) -> list[tuple[str, float]]:
        """Loaded jobs with a pause of their own, and its end."""
        sql = "SELECT job, paused_until FROM job_states CROSS JOIN jobs ON name = job"
        return self._fetch(f"{sql} WHERE paused_until > ?", now)
