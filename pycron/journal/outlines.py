"""A few columns of many rows, for the pictures of one job."""

from collections.abc import Callable
from typing import Any

from pycron.journal import rows
from pycron.journal.schema import IS_PASSED_OVER
from pycron.model.job import Listing


class Outlines:
    def __init__(self, fetch: Callable[..., list[Any]]) -> None:
        self._rows = fetch

    def linked_jobs(self) -> list[Listing]:
        """Every job that follows or needs another, and perhaps a few more."""
        test = """trigger LIKE '@after%' OR instr(options, '"needs"')"""
        return rows.JOBS.read(self._rows(f"{rows.JOBS.select} WHERE {test} ORDER BY position"))

    def outcomes(self, job: str, limit: int) -> list[tuple[float, str | None]]:
        """The time and outcome of the slots of its latest runs, in the order of their opening."""
        latest = "SELECT slot FROM runs WHERE job = ? ORDER BY id DESC LIMIT ?"
        sql = f"SELECT scheduled_at, outcome FROM slots WHERE id IN ({latest}) ORDER BY id"
        return self._rows(sql, job, limit)

    def passed_over(self, job: str, limit: int) -> list[tuple[float, float, int, str]]:
        """The start, end, size and outcome of its latest stretches of slots that had no run."""
        columns = "scheduled_at, coalesce(until, scheduled_at), coalesce(size, 1), outcome"
        test = f"{IS_PASSED_OVER} AND job = ? ORDER BY id DESC LIMIT ?"
        return self._rows(f"SELECT {columns} FROM slots WHERE {test}", job, limit)
