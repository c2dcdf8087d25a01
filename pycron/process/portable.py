"""What `procfs` tells of other processes, on the systems that have no /proc."""

import psutil

GONE_OR_HIDDEN = (psutil.Error, ProcessLookupError, PermissionError)
pids = psutil.pids


def birth_and_parent(pid: int) -> tuple[float, int]:
    """Return when a live process began, and its parent's pid. A zombie counts as gone."""
    process = psutil.Process(pid)
    if process.status() == psutil.STATUS_ZOMBIE:
        raise ProcessLookupError
    return process.create_time(), process.ppid()


def time_of(birth: float) -> float:
    """Turn a birth into a Unix time, which psutil's is already."""
    return birth


def variables(pid: int) -> dict[str, str]:
    return psutil.Process(pid).environ()
