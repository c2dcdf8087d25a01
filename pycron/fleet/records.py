"""The records that a fleet keeps in Redis, and how to read them without trusting them.

A record is a JSON object. A field may be added if it has a default, and older readers ignore it. A
concern is a lasting problem that needs attention. A machine is silent once its reports are overdue.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

from pycron.model.named import plain_type
from pycron.model.run import FOREVER
from pycron.text import one_line, valid

R = TypeVar("R", bound=tuple[Any, ...])
MOST_CONCERNS = 50
MOST_JOBS = 10_000
LONGEST_TEXT = 500
# What reading a record raises if its JSON has the wrong shape.
BAD_RECORD_ERRORS = (ValueError, TypeError, RecursionError)


class ConcernLine(NamedTuple):
    """One thing on a machine that needs attention. A quiet one sends no alert."""

    kind: str
    reason: str
    job: str | None = None
    since: float | None = None
    is_quiet: bool = False


class JobLine(NamedTuple):
    """One job of a machine, with how it last ended and when it is next due."""

    name: str
    result: str | None = None  # the state of its last run
    succeeded_at: float | None = None
    next_at: float | None = None


class Report(NamedTuple):
    """What a machine says about itself. Its full list of jobs is large, and stored apart."""

    version: str = ""
    url: str | None = None  # of its dashboard
    cluster: str | None = None
    concerns: Sequence[ConcernLine] = ()
    job_count: int = 0
    job_names: str = ""  # a digest, which is equal for machines whose jobs have the same names
    soonest: Sequence[JobLine] = ()  # the jobs that are due first
    is_ephemeral: bool = False  # whether it may be forgotten once others have all its jobs
    has_target: bool = False  # whether it has somewhere to send an alert about a silent machine


class Silence(NamedTuple):
    """The concern about a silent machine, stored so that any other machine can follow it up."""

    reason: str
    since: float
    alerted_at: float | None = None
    reminders: int = 0
    cleared_at: float | None = None
    returns: tuple[float, ...] = ()  # when the concern came back after it had cleared
    is_flapping: bool = False  # whether it keeps clearing and coming back


def read_record(kind: type[R], fields: Any) -> R:
    """Build a NamedTuple of this kind from parsed JSON, or raise one of `BAD_RECORD_ERRORS`.

    Another machine wrote it, so each value is checked by its field's type. Unknown fields are
    ignored, and missing or null ones get their defaults.
    """
    if not isinstance(fields, dict):
        raise TypeError
    values = {}
    for name, read in _field_readers(kind):
        if fields.get(name) is not None:
            values[name] = read(fields[name])
    return kind(**values)


def read_text(value: Any) -> str:
    """Return the value as one line of bounded length that is safe to print."""
    if not isinstance(value, str):
        raise TypeError
    return one_line(valid(value[:LONGEST_TEXT]))


def read_number(value: Any) -> float:
    """Return the value as a float. Raise an error unless it could be shown as a time."""
    if not 0 <= value <= FOREVER:
        raise ValueError
    return float(value)


@cache
def _field_readers(kind: Any) -> list[tuple[str, Callable[[Any], Any]]]:
    """Return each field's name, with the function that checks and converts its value."""
    return [(name, _reader_for(plain_type(hint))) for name, hint in kind.__annotations__.items()]


def _reader_for(hint: Any) -> Callable[[Any], Any]:
    """Return the function that checks and converts a JSON value of this type."""
    if get_origin(hint) in (Sequence, tuple):
        read_item = _reader_for(get_args(hint)[0])
        # No valid list is longer than a full list of concerns plus the line that counts the rest.
        most_items = MOST_CONCERNS + 1
        return lambda items: tuple(map(read_item, list(items)[:most_items]))
    is_record = hasattr(hint, "_fields")
    if is_record:
        return partial(read_record, hint)
    readers: dict[type, Callable[[Any], Any]] = {
        str: read_text,
        float: read_number,
        int: lambda value: int(read_number(value)),
        bool: lambda value: value is True,
    }
    return readers[hint]
