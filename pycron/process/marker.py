"""How a run's descendants are known, once they have left its session and lost their parent.

They inherit a marker, which is a text unique to the run, in two forms. The first is an environment
variable. That works on every system, but other users cannot read it, and it is lost to `env -i` or
when a process rewrites its title for `ps`. The second is the tag: a number made from the marker,
and set as the soft value of a resource limit that Linux does not enforce. The tag survives both of
those, and anyone can read it.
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
    """Sets a run's tag on the scheduler's own process, just while the run's process is forked.

    The child inherits the tag, and so has it from its very first moment.
    """

    def __init__(self) -> None:
        # Choose the resource limit that will carry tags: the first that is still unlimited, if any.
        # If this scheduler is itself a run of another scheduler, one limit already carries that
        # run's tag. It must stay as it is, so that the other scheduler can find our jobs too.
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
