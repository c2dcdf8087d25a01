"""How a run's descendants are known, once they have left its session and lost their parent.

They inherit a marker, which is a text unique to the run, in two forms. A variable works on every
system, but is lost to `env -i` or a new title, and is hidden from other users. The soft value of a
resource limit that Linux does not enforce survives all of that, and anyone can read it. That value
is called the tag.
"""

import contextlib
import os
import re
import resource
import sys

VARIABLE = "PYCRON_RUN_MARKER"
_RLIMIT_LOCKS = 10  # `resource` has no name for it
_LIMITS = (_RLIMIT_LOCKS, resource.RLIMIT_RSS) if sys.platform == "linux" else ()
_SOFT_VALUES = re.compile(rb"Max (?:file locks|resident set) +(\d+)")
_LEAST_TAG = 1 << 62  # so large that a program which heeds the limit is not held back
_PRIME = (1 << 62) - 57  # hashes a marker, so that its tag stays below 2**63


def tag_of(marker: str) -> int:
    """Turn a marker into a number that can be the value of a limit."""
    return _LEAST_TAG + int.from_bytes(os.fsencode(marker)) % _PRIME


def tags_on(pid: int) -> list[int]:
    """Return the numbers in a process's limits that may be a run's tag, or none if it has gone.

    The caller compares them with `tag_of(marker)`, to find the processes of a run.
    """
    try:
        with open(f"/proc/{pid}/limits", "rb") as limits:
            return list(map(int, _SOFT_VALUES.findall(limits.read())))
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return []


class Tagger:
    """Sets a run's tag on this process while the child is forked, so that it never lacks it."""

    def __init__(self) -> None:
        # Use the first limit that is free. If this scheduler is itself a job, one holds that run's
        # tag, which its own jobs must keep too.
        untouched = (resource.RLIM_INFINITY, resource.RLIM_INFINITY)
        self._limit = next((n for n in _LIMITS if resource.getrlimit(n) == untouched), None)

    def put_on(self, marker: str) -> None:
        self._set(tag_of(marker))

    def take_off(self) -> None:
        self._set(resource.RLIM_INFINITY)

    def _set(self, value: int) -> None:
        if self._limit is not None:
            with contextlib.suppress(OSError, ValueError):  # a sandbox may forbid it
                resource.setrlimit(self._limit, (value, resource.RLIM_INFINITY))
