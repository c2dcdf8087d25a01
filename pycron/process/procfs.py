"""Other processes as Linux shows them. psutil would cost the scheduler a tenth of its memory."""

import errno
import os

GONE_OR_HIDDEN = (FileNotFoundError, ProcessLookupError, PermissionError)


def pids() -> list[int]:
    found = [int(name) for name in os.listdir("/proc") if name.isdecimal()]
    if not found:
        raise OSError(errno.ENODEV, "/proc is not mounted")
    return found


def birth_and_parent(pid: int) -> tuple[float, int]:
    """Return when a process began, in seconds since the boot, and its parent's pid.

    Raise one of `GONE_OR_HIDDEN` if it has exited, even if it has not been reaped yet.
    """
    after_name = _read(f"{pid}/stat").rpartition(b")")[2]  # the name may hold spaces and brackets
    state, parent, *rest = after_name.split()
    threads, ticks = int(rest[15]), int(rest[17])  # `num_threads` and `starttime` in proc(5)
    is_zombie_or_dead = state in b"ZX"
    # A process whose main thread has exited also reads as a zombie, though its other threads may
    # run on. So it counts as gone only if it has no other thread.
    if is_zombie_or_dead and threads <= 1:
        raise ProcessLookupError
    return ticks / os.sysconf("SC_CLK_TCK"), int(parent)


def time_of(birth: float) -> float:
    """Turn seconds since the boot into a Unix time."""
    return _first_number("stat", b"btime") + birth


def variables(pid: int | str) -> dict[str, str]:
    """Return a process's variables as they were at its exec. `pid` may be "self"."""
    entries = (each.partition("=") for each in os.fsdecode(_read(f"{pid}/environ")).split("\0"))
    return {name: value for name, equals_sign, value in entries if name and equals_sign}


def real_owner(pid: int) -> tuple[int, int]:
    """Return a process's real uid and gid."""
    return _first_number(f"{pid}/status", b"Uid:"), _first_number(f"{pid}/status", b"Gid:")


def _first_number(name: str, label: bytes) -> int:
    """Return the first number on the line of a file in /proc that starts with this label."""
    return int(_read(name).partition(b"\n" + label)[2].split()[0])


def _read(name: str) -> bytes:
    with open(f"/proc/{name}", "rb", buffering=0) as file:
        return file.read()
