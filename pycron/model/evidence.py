"""Holds what shows whether a run really worked, beyond its exit status.

A run is suspect if it succeeded, but the evidence says that it may not have worked. A guard is a
command's own check of whether it should run, as in `test -e flag && work`.
"""

from typing import NamedTuple

from pycron.model.reason import Reason
from pycron.units import rough_duration, rough_size


class ErrorLine(NamedTuple):
    """A line that reads as an error, masked."""

    text: str
    log: str | None = None  # the file that it was read from
    is_own: bool = True  # false if another run may have written it there


class Evidence(NamedTuple):
    """What the scheduler saw of a run's output and of its files. The core judges it."""

    errors: tuple[ErrorLine, ...] = ()
    guard_said_no: bool = False
    may_be_locked_out: bool = False  # the run ended the way `flock` does if the lock is taken
    lost_errors: str | None = None  # where errors went that could not be read
    unread_log: str | None = None  # which log could not be read, and why
    produced: int | None = None  # the size of the files that `produces` names
    not_produced: Reason | None = None
    unchecked: str | None = None  # why a check that the user asked for could not be made


NO_EVIDENCE = Evidence()


class Lesson(NamedTuple):
    """What made a run suspect, which `ack --normal` can declare to be normal for its job."""

    lines: tuple[str, ...] = ()  # their shapes: with `#` for times, counts and the like
    durations: tuple[float, ...] = ()
    sizes: tuple[int, ...] = ()

    @property
    def in_words(self) -> list[str]:
        """Return a phrase for each thing in the lesson."""
        return [
            *(f"a line like: {shape}" for shape in self.lines),
            *(f"a run of {rough_duration(seconds)}" for seconds in self.durations),
            *(f"a file of about {rough_size(size)}" for size in self.sizes),
        ]


NO_LESSON = Lesson()


class Product(NamedTuple):
    """The file that a job's last normal run wrote, to compare the next one's size with."""

    path: str  # as it is written in the job's `produces` option
    size: int
