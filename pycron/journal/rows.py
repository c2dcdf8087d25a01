"""Converting records (named tuples) to and from the journal's rows.

A column has its field's name, so no query depends on a table's order.
"""

import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import lru_cache, partial
from itertools import count
from json import loads
from typing import Any, Generic, TypeVar, get_origin

from pycron.model import named
from pycron.model.concern import Watch
from pycron.model.history import Note
from pycron.model.job import Definition, Listing
from pycron.model.ledger import Ledger
from pycron.model.output import Chunk
from pycron.model.process import Exit
from pycron.model.reason import Reason
from pycron.model.replay import Replays
from pycron.model.run import Cause, Run, RunState
from pycron.model.slot import Slot
from pycron.model.state import JobState

R = TypeVar("R", bound=tuple[Any, ...])

# A reason says why a run waited or ended. The same few recur, so their conversions are cached. A
# reason's details are a dict, which a cache cannot take as a key, so they are passed as pairs.
_read_reason = lru_cache(maxsize=256)(partial(named.loads, Reason))
_write_reason = lru_cache(maxsize=256)(lambda why, *details: named.dumps(why(**dict(details))))

sqlite3.register_adapter(Reason, lambda reason: _write_reason(reason.why, *reason.details.items()))
_AS_JSON = (Watch, Replays, Ledger)
for _kind in _AS_JSON:
    sqlite3.register_adapter(_kind, named.dumps)
sqlite3.register_adapter(dict, named.to_json)
# The types below could be stored with no adapter. But sqlite3 searches for an adapter for each such
# value, and a search that fails doubles the cost of a row.
sqlite3.register_adapter(type(None), {None: None}.get)  # a lambda would be slower
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(RunState, str)
sqlite3.register_adapter(Cause, str)


class Table(Generic[R]):
    """Converts between one kind of record and the rows of its table."""

    def __init__(self, name: str, kind: type[R], columns: Sequence[str] = ()) -> None:
        """Prepare the SQL for the table `name`. Its columns default to the fields of `kind`."""
        self._kind: Any = kind
        columns = columns or list(kind.__annotations__)
        names = ", ".join(columns)
        marks = ", ".join("?" * len(columns))
        self.select = f"SELECT {names} FROM {name}"
        self._replace = f"REPLACE INTO {name} ({names}) VALUES ({marks})"
        # The position of each column that needs converting, with the function that does it.
        readers = map(_reader_for, kind.__annotations__.values())
        self._readers = [(index, read) for index, read in enumerate(readers) if read]

    def put(self, db: sqlite3.Connection, records: Iterable[R]) -> None:
        """Insert the records, replacing any rows that have the same key."""
        if records:
            db.executemany(self._replace, map(self._row, records))

    def read(self, rows: Iterable[Sequence[Any]]) -> list[R]:
        """Turn rows, as `select` gives them, into records."""
        return list(map(self._record if self._readers else self._kind._make, rows))

    # Turns a record into a row. Plain tuples bind much faster than named ones.
    _row: Callable[[Any], tuple[Any, ...]] = tuple

    def _record(self, row: Sequence[Any]) -> R:
        """Turn one row into a record, converting the columns that SQLite cannot type."""
        values = list(row)
        for index, read in self._readers:
            if values[index] is not None:
                values[index] = read(values[index])
        record: R = self._kind._make(values)
        return record


class _RunTable(Table[Run]):
    """Stores runs. Their last field, `exit`, is itself a record, with a column for each field."""

    _row = staticmethod(lambda run: run[:-1] + run.exit)

    def __init__(self) -> None:
        exit_columns = [f"exit_{field}" for field in Exit._fields]
        super().__init__("runs", Run, [*Run._fields[:-1], *exit_columns])

    def _record(self, row: Sequence[Any]) -> Run:
        split = len(Run._fields) - 1
        return super()._record((*row[:split], Exit._make(row[split:])))


class _JobTable(Table[Listing]):
    """Stores jobs, with each calendar (`left_out`, the times not to run) written only once.

    The first job with a given calendar holds it as JSON. Later jobs with the same calendar hold
    that first job's position instead.
    """

    def __init__(self) -> None:
        """Make `select` fetch a shared calendar from the row that holds it, so readers get JSON."""
        super().__init__("jobs", Listing)
        shared = "SELECT left_out FROM jobs AS holder WHERE holder.position = jobs.left_out"
        is_position = "left_out GLOB '[0-9]*'"
        calendar = f"CASE WHEN {is_position} THEN ({shared}) ELSE left_out END"
        self.select = self.select.replace("left_out", calendar)

    def put(self, db: sqlite3.Connection, records: Iterable[Listing]) -> None:
        """Insert the jobs, storing each distinct calendar once, since many may share a long one.

        The table must be empty, so that SQLite numbers the rows from 1, as is assumed here.
        """
        holders: dict[str, int] = {}  # the position of the first job with each calendar

        def row(position: int, job: Listing) -> tuple[Any, ...]:
            """Return a job's row. If an earlier job has its calendar, store that job's position."""
            if job.left_out == "[]":  # it has no calendar
                return tuple(job)
            holder = holders.setdefault(job.left_out, position)
            if holder == position:
                return tuple(job)
            return tuple(job._replace(left_out=str(holder)))

        db.executemany(self._replace, map(row, count(1), records))


def _reader_for(hint: Any) -> Callable[[Any], Any] | None:
    """Return the function that turns a stored value into a field with this type hint.

    SQLite gives only numbers, text and bytes. Return None if the field is one of those already.
    """
    kind = named.plain_type(hint)
    if kind is Reason:
        return _read_reason
    if kind is bool:
        return bool
    if kind in _AS_JSON:
        return partial(named.loads, kind)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return {member.value: member for member in kind}.__getitem__  # faster than `kind(value)`
    return loads if get_origin(kind) is Mapping else None


SLOTS = Table("slots", Slot)
RUNS = _RunTable()
JOB_STATES = Table("job_states", JobState)
DEFINITIONS = Table("definitions", Definition)
JOBS = _JobTable()
OUTPUT = Table("output", Chunk)
NOTES = Table("notes", Note)
