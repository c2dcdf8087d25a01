"""The name and command line that `ps`, `pgrep` and `pidof` see. Health checks look for them."""

import contextlib
import os
from collections.abc import Sequence

_ARGUMENTS = slice(45, 47)  # `arg_start` and `arg_end` in /proc/PID/stat, counted after the name


def encode(words: Sequence[str]) -> bytes:
    """Return a command line as the kernel keeps it."""
    return b"".join(os.fsencode(word) + b"\0" for word in words)


def show(name: str, words: Sequence[str]) -> None:
    """Rename this process and write the words over its command line, where the system allows.

    Unlike setproctitle, this leaves /proc/PID/environ intact. In a container the scheduler is
    often PID 1, and jobs read their variables from /proc/1/environ.
    """
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as comm:
        comm.write(name)
    if not words:
        return
    with contextlib.suppress(OSError, ValueError):
        with open("/proc/self/stat", "rb") as status:
            fields_after_name = status.read().rpartition(b")")[2].split()
        start, end = map(int, fields_after_name[_ARGUMENTS])  # the command line's place in memory
        line = encode(words)
        fits = start and len(line) <= end - start  # the address is 0 where the kernel hides it
        if fits:
            with open("/proc/self/mem", "r+b", buffering=0) as memory:
                os.pwrite(memory.fileno(), line.ljust(end - start, b"\0"), start)
