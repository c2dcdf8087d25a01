"""A process: what it takes to start one, and how it ended."""

import signal
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

_SIGNAL_NAMES = {number.value: number.name for number in signal.Signals}


class Identity(NamedTuple):
    """The user and groups that a process runs as."""

    uid: int
    gid: int
    groups: list[int]


class Process(NamedTuple):
    """All that is needed to start a process."""

    argv: Sequence[str]
    variables: Mapping[bytes, bytes]
    directory: str | None = None
    identity: Identity | None = None  # None for the scheduler's own
    stdin: bytes = b""
    # If set, the process gets a pipe for its result. The descriptor's number is its last argument.
    has_result: bool = False
    descriptors: Sequence[int] = ()  # the scheduler's descriptors that the process inherits
    nice: int | None = None
    max_memory: int | None = None
    max_cpu_time: float | None = None
    secrets: Callable[[], frozenset[str]] = frozenset  # to mask in a helper process's output


class Exit(NamedTuple):
    """How a process ended. Whatever is unknown, as for one that never started, is None."""

    code: int | None = None
    signal: int | None = None
    cpu_seconds: float | None = None
    max_rss: int | None = None
    output_bytes: int = 0
    result: str | None = None  # JSON

    @property
    def fatal_signal(self) -> int | None:
        """Return the signal that ended it, if any.

        If a shell's child dies of a signal, the shell exits with 128 plus the signal's number.
        That exit code counts as the signal too.
        """
        reported = (self.code or 0) - 128
        return self.signal or (reported if reported in _SIGNAL_NAMES else None)

    @property
    def is_rss_a_bound(self) -> bool:
        """Return whether its peak memory is only known to be below `max_rss`.

        A measured peak is whole pages, and so even. `rss_below` marks a bound by making it odd.
        """
        return bool((self.max_rss or 0) % 2)


class Pipe(NamedTuple):
    """The scheduler's end of the pipe for one of a child's streams."""

    stream: int
    descriptor: int


class SavedChild(NamedTuple):
    """A process that the scheduler started, and has not heard the last of. See `handover`."""

    pid: int
    marker: str  # the text that it and its descendants are known by
    pipes: Sequence[Pipe] = ()
    unsent_input: bytes = b""
    output_bytes: int = 0
    result: bytes = b""
    exit: Exit | None = None  # if it has been reaped
    kill_at: float | None = None  # if it has had its TERM
    is_over: bool = False  # its end was reported, but a descendant still holds a pipe open
    kill_after: float | None = None  # if its TERM is still to be sent


def signal_name(number: int) -> str | int:
    """Return a name such as SIGTERM, or the number if it has none."""
    return _SIGNAL_NAMES.get(number, number)


def rss_below(floor: int) -> int:
    """Return the `max_rss` for a process whose peak memory is only known to be below `floor`.

    A child inherits its parent's peak, `floor`, so a smaller peak cannot be measured. Real peaks
    are whole pages, and so even. Adding 1 marks the value as a bound, without an extra field.
    """
    return floor + 1
