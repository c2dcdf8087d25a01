"""A few numbers about each of many jobs, for the metrics."""

import json
import os
from collections.abc import Sequence
from typing import Any, Self

from pycron.journal.basic_reader import BasicReader, open_for_reading
from pycron.journal.families import FAMILY
from pycron.journal.location import JOURNAL
from pycron.journal.schema import translated
from pycron.model.run import RunState
from pycron.model.state import JobState


class Tallies(BasicReader):
    @classmethod
    def open(cls, folder: str) -> Self:
        with translated("read", path := os.path.join(folder, JOURNAL)):
            db = open_for_reading(path)
            db.execute("PRAGMA cache_size = -128")  # the scheduler would keep what a cache took
        return cls(db, True, folder)

    def columns(self, jobs: Sequence[str], *fields: str) -> list[tuple[Any, ...]]:
        """Those fields of their states, in the jobs' order. Whole records cost five times more."""
        defaults = JobState._field_defaults
        wanted = (f"coalesce({each}, 0)" if defaults[each] == 0 else each for each in fields)
        sql = f"SELECT {', '.join(wanted)} FROM json_each(?) LEFT JOIN job_states ON job = value"
        found = self._rows(f"{sql} ORDER BY json_each.rowid", json.dumps(jobs))
        return list(zip(*found, strict=True))

    def open_by_family(self, state: RunState) -> dict[str, int]:
        """A running one with a reason has been given up, though its end is not recorded yet."""
        test = "ended_at IS NULL AND state = ?1 AND (state = 'queued' OR reason IS NULL)"
        sql = f"SELECT {FAMILY}, count(*) FROM runs WHERE {test} GROUP BY 1"
        return dict(self._rows(sql, state))
