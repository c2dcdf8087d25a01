"""Queries about the loaded jobs: their listings, their names, and searching them.

A listing is the stored description of one loaded job. A job's streak is its failures in a row. A
task is a one-off command.
"""

import sqlite3
from typing import Any

from pycron.journal import rows
from pycron.journal.schema import Fetch
from pycron.model.job import Listing

# Where a name may be known, in the order of trying: as a loaded job, a removed one, or a task.
_NAMES = ("name", "jobs"), ("job", "job_states"), ("job", "runs"), ("name", "inbox")


class Listings:
    """Reads the table of jobs. Lists are in the order of the files."""

    def __init__(self, db: sqlite3.Connection, fetch: Fetch) -> None:
        self._rows = fetch
        db.create_function("fold", 1, _fold, deterministic=True)

    def _select(self, clause: str, *values: Any) -> list[Listing]:
        return rows.JOBS.read(self._rows(f"{rows.JOBS.select} {clause}", *values))

    def get(self, name: str) -> Listing | None:
        return next(iter(self._select("WHERE name = ?", name)), None)

    def command(self, name: str) -> str:
        """Return a job's command, or for a removed job a command that it once ran, or else ""."""
        loaded = "SELECT command FROM jobs WHERE name = ?1"
        past = "SELECT command FROM definitions WHERE job = ?1"
        found = self._rows(f"{loaded} UNION ALL {past} LIMIT 1", name)
        return (found[0][0] or "") if found else ""

    def count(self) -> int:
        """Return the number of loaded jobs, which is the highest `position` in the table."""
        return int(self._rows("SELECT coalesce(max(position), 0) FROM jobs")[0][0])

    def names(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT name FROM jobs ORDER BY position")]

    def names_with_commas(self) -> frozenset[str]:
        rows = self._rows("SELECT name FROM jobs WHERE instr(name, ',')")
        return frozenset(name for (name,) in rows)

    def find(self, search: str = "", offset: int = 0, limit: int = -1) -> list[Listing]:
        """Return the jobs that have this text in their name or command, ignoring case.

        A `limit` of -1 means no limit.
        """
        clause = f"WHERE {matches(search)} ORDER BY position LIMIT ?2 OFFSET ?3"
        return self._select(clause, search, limit, offset)

    def linked(self) -> list[Listing]:
        """Return the jobs that the graph of pipelines is built from.

        Those are the ones that run `@after` others, or that set `needs`, `enabled` or `catch-up`.
        Reading only these keeps the graph cheap for a large crontab. The options' JSON is searched
        as text, so a few other jobs may match too.
        """
        tests = ["trigger LIKE '@after%'"]
        for option in ("needs", "enabled", "catch-up"):
            tests.append(f"instr(options, '\"{option}\"')")
        return self._select(f"WHERE {' OR '.join(tests)} ORDER BY position")

    def zones_other_than(self, zone: str) -> dict[str, str]:
        """Return, by job name, the time zone of each job whose zone differs from `zone`."""
        return dict(self._rows("SELECT name, zone FROM jobs WHERE zone != ?", zone))

    def names_starting(self, prefix: str, limit: int) -> list[str]:
        """Return up to `limit` names with this prefix, so that a user may type only part of one.

        Loaded jobs win. Removed jobs, and then tasks, are searched only if nothing has matched.
        """
        for column, table in _NAMES:
            # 1114111 is the last character of Unicode. Unlike LIKE, a range can use the index.
            span = f"{column} >= ?1 AND {column} < ?1 || char(1114111)"
            sql = f"SELECT DISTINCT {column} FROM {table} WHERE {span} ORDER BY 1 LIMIT ?2"
            names = self._rows(sql, prefix, limit)
            if names:
                return [name for (name,) in names]
        return []

    def knows(self, name: str) -> bool:
        """Return whether this is the name of a loaded job, a removed one, or a task."""
        tests = (f"SELECT 1 FROM {table} WHERE {column} = ?1" for column, table in _NAMES)
        return bool(name and self._rows(f"{' UNION ALL '.join(tests)} LIMIT 1", name))

    def current_name(self, name: str) -> str:
        """Return the name that a job has now, so that an old name still leads to its history.

        When an edit renames a job, the state stored under the old name gets the new name in
        `renamed_to`.
        """
        sql = "SELECT renamed_to FROM job_states WHERE job = ? AND renamed_to NOT NULL"
        seen = {name}
        while True:
            found = self._rows(sql, name)
            renamed_to = found[0][0] if found else None
            if renamed_to is None or renamed_to in seen:  # renames can go round in a circle
                return name
            name = renamed_to
            seen.add(name)

    def former_names(self, name: str) -> list[str]:
        """Return all the names that a job used to have, by following `renamed_to` backwards."""
        sql = """
            WITH RECURSIVE names (name) AS (
                SELECT ?1 UNION SELECT job FROM job_states JOIN names ON renamed_to = name
            ) SELECT name FROM names WHERE name != ?1
        """
        return [former for (former,) in self._rows(sql, name)]

    def removed_at(self, name: str) -> float | None:
        found = self._rows("SELECT at FROM removals WHERE job = ?", name)
        return found[0][0] if found else None

    def removed_but_running(self) -> list[str]:
        """Return the names of the jobs that have left the crontab, but are still running."""
        live = "ended_at IS NULL AND state = 'running' AND cause IS NOT 'task'"
        # A removed job keeps its state, but the state's `signature` (a checksum of the schedule)
        # becomes 0.
        is_loaded = "EXISTS (SELECT 1 FROM job_states WHERE job = runs.job AND signature != 0)"
        found = self._rows(f"SELECT job FROM runs WHERE {live} AND NOT {is_loaded}")
        return sorted({job for (job,) in found})


def matches(search: str) -> str:
    """Return an SQL test for the jobs whose name or command has the text ?1, ignoring case.

    The caller must pass `search` as ?1. SQLite's own `lower` is fast, but knows only ASCII. Other
    text needs `fold`, which is `_fold` below as an SQL function.
    """
    if not search:
        return "?1 = ''"  # true of every job, and it still takes the parameter
    if search.isascii():
        return "instr(lower(name || ' ' || command), lower(?1))"
    return "instr(fold(CAST(name || ' ' || command AS BLOB)), fold(CAST(?1 AS BLOB)))"


def _fold(text: bytes) -> str:
    return text.decode(errors="replace").casefold()
