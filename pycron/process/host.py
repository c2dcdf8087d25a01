"""What this process was given by whoever started it: variables, a directory and CPUs."""

import contextlib
import math
import os
from collections.abc import Iterator

from pycron.process.system import processes
from pycron.schedule.zones import without_quotes


def given_variables() -> dict[str, str]:
    """Return this process's variables as it was given them.

    That leaves out the LC_CTYPE that Python sets for itself when it starts in the C locale.
    """
    variables = dict(os.environ)
    if "TZ" in variables:  # libc would take a quoted name for UTC
        variables["TZ"] = without_quotes(variables["TZ"].strip())
    may_be_pythons_own = variables.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8")
    if may_be_pythons_own:
        with contextlib.suppress(*processes.GONE_OR_HIDDEN, OSError):
            at_exec = processes.variables(os.getpid())
            del variables["LC_CTYPE"]
            if "LC_CTYPE" in at_exec:
                variables["LC_CTYPE"] = at_exec["LC_CTYPE"]
    return variables


def given_directory() -> str | None:
    """Return the working directory as the user named it, or None if no path leads to it.

    PWD comes first, since it keeps the links that `getcwd` resolves.
    """
    named = os.environ.get("PWD", "")
    try:
        paths = [named, os.getcwd()]
    except OSError:  # it was removed, and perhaps made again, under the user's shell
        return named if os.path.isabs(named) and os.path.isdir(named) else None
    for path in filter(os.path.isabs, paths):
        with contextlib.suppress(OSError):
            if os.path.samefile(path, "."):
                return path
    return None


def usable_cpus(root: str = "/") -> int:
    """Count the CPUs that may be used, under any affinity mask and container's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    count = len(affinity(0)) if affinity else os.cpu_count() or 1
    quotas = [_quota_in(cgroup) for cgroup in cgroups(root, "cpu")]
    return min([count, *(quota for quota in quotas if quota)])


def cgroups(root: str, controller: str) -> Iterator[str]:
    """Yield the folder of each cgroup from the top one down to ours. `root` is "/" but in tests.

    In a container, only the top one may exist.
    """
    with contextlib.suppress(OSError):
        for line in read_file(root, "proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            is_v2 = not controllers  # which has one tree for all controllers
            if is_v2 or controller in controllers.split(","):
                mount = os.path.join(root, "sys/fs/cgroup", "" if is_v2 else controller)
                names = path.split("/")
                for depth in range(1, len(names) + 1):
                    yield os.path.join(mount, *names[:depth])


def _quota_in(cgroup: str) -> int | None:
    """Return a cgroup's quota in whole CPUs, or None if it has none (`max` or -1)."""
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # of v2, and of v1
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join(read_file(cgroup, file) for file in files).split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


def read_file(folder: str, name: str) -> str:
    with open(os.path.join(folder, name), errors="surrogateescape") as file:
        return file.read()
