"""Queries about a stretch of time.

A family is one job, or all one-off tasks together. A slot is one time at which a job was due; one
that was skipped or missed has no run, and is called passed over. A setback is a slot that failed,
needed a retry or was missed. A note is a line of the event log, of which the last `NOTES_KEPT` of
each topic are kept.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from pycron.journal import rows
from pycron.journal.families import FAMILY, family_filter
from pycron.journal.schema import (
    IS_FAILURE,
    IS_FOR_EVERY_JOB,
    IS_NO_TRIAL,
    IS_PASSED_OVER,
    IS_REPLAY,
    Fetch,
)
from pycron.model.filters import Period
from pycron.model.history import NOTES_KEPT, Note, Topic

# Tests for the three kinds of setback since the time ?1. A failure is final if it has no retry.
_IS_SETBACK = f"{IS_FAILURE} AND {IS_NO_TRIAL}"
_FAILED = f"{_IS_SETBACK} AND retry_at IS NULL AND ended_at >= ?1"
_RETRIED = f"{_IS_SETBACK} AND retry_at NOT NULL AND ended_at >= ?1"
_MISSED = f"{IS_PASSED_OVER} AND outcome = 'missed' AND ended_at >= ?1"


class Periods:
    """Reads the notes, totals and setbacks of a period."""

    def __init__(self, fetch: Fetch) -> None:
        self._rows = fetch

    def notes(
        self, period: Period, job: str | None = None, after: int = 0, topics: Sequence[Topic] = ()
    ) -> list[tuple[int, Note]]:
        """Return (id, note) for each of a period's notes, in the order of writing.

        Only ids above `after` count, so that a caller can poll for new ones. `job` and `topics`
        narrow the search. Notes about pausing or resuming all jobs at once count as every job's.
        """
        test = "id > ?1 AND at >= ?2 AND at < ?3"
        test += f" AND (?4 IS NULL OR job = ?4 OR {IS_FOR_EVERY_JOB})"
        if topics:
            test += f" AND topic IN ({', '.join('?' * len(topics))})"
        sql = f"SELECT id, {', '.join(Note._fields)} FROM notes WHERE {test} ORDER BY id"
        found = self._rows(sql, after, *period, job, *topics)
        ids = [row[0] for row in found]
        notes = rows.NOTES.read(row[1:] for row in found)
        return list(zip(ids, notes, strict=True))

    def last_note(self) -> int:
        """Return the id of the newest note, or 0."""
        return int(self._rows("SELECT coalesce(max(id), 0) FROM notes")[0][0])

    def pruned_kinds(self, period: Period) -> list[str]:
        """Return the topics that may have lost notes of this period, so that a user can be warned.

        A topic may have lost notes if it is full (it has `NOTES_KEPT` of them), and its oldest note
        is later than the period's start.
        """
        is_full_and_begins_later = "count(*) >= ? AND min(at) > ?"
        sql = "SELECT coalesce(topic, 'other') FROM notes GROUP BY topic"
        found = self._rows(f"{sql} HAVING {is_full_and_begins_later}", NOTES_KEPT, period.since)
        return [kind for (kind,) in found]

    def totals(self, period: Period, family: str | None) -> dict[str, dict[str, Any]]:
        """Count how a period's runs and passed-over slots ended. A `family` of None means all.

        For example: {"backup": {"succeeded": 6, "missed": 1}}.
        """
        # The parameters are the family (?1) and the period (?2 and ?3).
        of_family = "?1 IS NULL" if family is None else family_filter(family)
        test = f"ended_at >= ?2 AND scheduled_at < ?3 AND {IS_NO_TRIAL} AND {of_family}"
        # One passed-over record stands for `size` slots.
        runs = f"SELECT {FAMILY}, state, count(*) FROM runs WHERE {test} GROUP BY 1, 2"
        passed = f"SELECT {FAMILY}, outcome, sum(size) FROM slots"
        passed += f" WHERE {IS_PASSED_OVER} AND {test} GROUP BY 1, 2"
        totals: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, state, count in self._rows(f"{runs} UNION ALL {passed}", family, *period):
            totals[name][state] = totals[name].get(state, 0) + count
        return totals

    def setbacks(self, since: float) -> list[tuple[int, int]]:
        """Count each family's failed, retried and missed slots from the time `since`, for `status`.

        Each family and kind of setback gives one pair: the id of the latest such record, and the
        number of slots. The caller reads that record to learn the job and the kind. A slot that was
        retried and failed in the end counts only as failed.
        """
        failed = f"count(DISTINCT slot) FROM runs WHERE {_FAILED}"
        retried = f"count(DISTINCT slot) FROM runs WHERE {_RETRIED}"
        retried += f" AND slot NOT IN (SELECT slot FROM runs WHERE {_FAILED})"
        missed = f"sum(size) FROM slots WHERE {_MISSED}"
        parts = (f"SELECT max(id), {part} GROUP BY {FAMILY}" for part in (failed, retried, missed))
        return self._rows(" UNION ALL ".join(parts), since)

    def made_good(self, since: float) -> Counter[tuple[str, str]]:
        """Count the failed and missed slots from `since` on that a rerun or backfill has put right.

        `status` shows such slots as mended. The keys are ("failed", job) and ("missed", job).
        """
        failed = f"DISTINCT 'failed', slot, scheduled_at, NULL FROM runs WHERE {_FAILED}"
        missed = f"'missed', id, scheduled_at, until FROM slots WHERE {_MISSED}"
        setbacks = f"SELECT {failed} AND job = ?2 UNION ALL SELECT {missed} AND job = ?2"
        counts: Counter[tuple[str, str]] = Counter()
        for job, replay_ids in self._successful_replays(since).items():
            replayed_times = sorted(replay_ids)
            for kind, setback_id, first, last in self._rows(setbacks, since, job):
                # A missed record covers the slots from `first` to `last`. A failure has no `last`.
                start = bisect_left(replayed_times, first)
                stop = bisect_right(replayed_times, last or first)
                replayed = replayed_times[start:stop]
                # Ids only grow, so a replay with a higher id came after the setback.
                counts[kind, job] += sum(replay_ids[at] > setback_id for at in replayed)
        return counts

    def _successful_replays(self, since: float) -> dict[str, dict[float, int]]:
        """Return the id of the latest rerun or backfill that succeeded, by job and slot time."""
        test = f"{IS_REPLAY} AND ended_at >= ? AND outcome = 'succeeded'"
        # The rows come in order of id, so that the latest replay of a slot overwrites the others in
        # the result. With a bare `id`, SQLite would scan the whole table to get that order. The +
        # makes it use the index of replays instead.
        sql = f"SELECT job, scheduled_at, id FROM slots WHERE {test} ORDER BY +id"
        replay_ids: dict[str, dict[float, int]] = defaultdict(dict)
        for job, at, slot_id in self._rows(sql, since):
            replay_ids[job][at] = slot_id
        return replay_ids

    def paused(self, now: float) -> list[tuple[str, float]]:
        """Return each loaded job that has a pause of its own, with the time that the pause ends."""
        sql = "SELECT job, paused_until FROM job_states CROSS JOIN jobs ON name = job"
        return self._rows(f"{sql} WHERE paused_until > ?", now)
