"""What a fleet keeps in Redis, and the reading of it as text that nobody vouches for.

Records are JSON by name. A field may be added, with a default: older readers pass over it.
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
# What JSON of the wrong shape raises on its way to becoming a record.
MISSHAPEN = (ValueError, TypeError, RecursionError)


class ConcernLine(NamedTuple):
    kind: str
    reason: str
    job: str | None = None
    since: float | None = None
    is_quiet: bool = False


class JobLine(NamedTuple):
    name: str
    result: str | None = None  # the state of its last run
    succeeded_at: float | None = None
    next_at: float | None = None


class Report(NamedTuple):
    """What a machine says about itself. Its `JobLine`s are kept apart, since few readers ask."""

    version: str = ""
    url: str | None = None  # of its dashboard
    cluster: str | None = None
    concerns: Sequence[ConcernLine] = ()
    job_count: int = 0
    job_names: str = ""  # a digest
    soonest: Sequence[JobLine] = ()  # the jobs that are due first
    is_ephemeral: bool = False
    has_target: bool = False  # for an alert about a silent machine


class Silence(NamedTuple):
    """The concern about a silent machine, kept for whichever member speaks next."""

    reason: str
    since: float
    alerted_at: float | None = None
    reminders: int = 0
    cleared_at: float | None = None
    returns: tuple[float, ...] = ()
    is_flapping: bool = False


def read_record(kind: type[R], fields: Any) -> R:
    """Build a record from parsed JSON, or raise one of `MISSHAPEN`. Text is made safe to print."""
    if not isinstance(fields, dict):
        raise TypeError
    given = ((name, read, fields.get(name)) for name, read in _readers(kind))
    return kind(**{name: read(value) for name, read, value in given if value is not None})


def read_text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError
    return one_line(valid(value[:LONGEST_TEXT]))


def read_number(value: Any) -> float:
    """Accept only what can be shown as a time."""
    if not 0 <= value <= FOREVER:
        raise ValueError
    return float(value)


@cache
def _readers(kind: Any) -> list[tuple[str, Callable[[Any], Any]]]:
    return [(name, _reader(plain_type(hint))) for name, hint in kind.__annotations__.items()]


def _reader(hint: Any) -> Callable[[Any], Any]:
    if get_origin(hint) in (Sequence, tuple):
        read_item = _reader(get_args(hint)[0])
        return lambda items: tuple(map(read_item, list(items)[: MOST_CONCERNS + 1]))
    if hasattr(hint, "_fields"):
        return partial(read_record, hint)
    readers: dict[type, Callable[[Any], Any]] = {
        str: read_text,
        float: read_number,
        int: lambda value: int(read_number(value)),
        bool: lambda value: value is True,
    }
    return readers[hint]
