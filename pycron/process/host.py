"""What this process was given by whoever started it: variables, a directory and CPUs."""

import contextlib
import math
import os
from collections.abc import Iterator

from pycron.process.system import processes
from pycron.schedule.zones import without_quotes


def given_variables() -> dict[str, str]:
    """Return the environment that this process was started with, to be passed on to children.

    In the C locale, Python sets LC_CTYPE for itself. That is undone here, so that jobs do not
    inherit it. TZ also loses any quotes.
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

    PWD is preferred to `getcwd`, which resolves symbolic links: a deploy may point a link such as
    /srv/current at a new release, and the scheduler should follow it.
    """
    pwd = os.environ.get("PWD", "")
    try:
        candidates = [pwd, os.getcwd()]
    except OSError:  # the directory was removed, and perhaps made again, under the user's shell
        return pwd if os.path.isabs(pwd) and os.path.isdir(pwd) else None
    for path in filter(os.path.isabs, candidates):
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
    """Yield the folders of this process's cgroup and of those above it, from the top down.

    A limit on any of them applies to us. `controller` is "cpu" or "memory", and `root` is "/"
    except in tests. In a container, only the top folder may exist.
    """
    with contextlib.suppress(OSError):
        for line in read_file(root, "proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)  # "4:cpu,cpuacct:/a/b", or in v2 "0::/a/b"
            is_v2 = not controllers  # which has one tree for all controllers
            if is_v2 or controller in controllers.split(","):
                mount = os.path.join(root, "sys/fs/cgroup", "" if is_v2 else controller)
                names = path.split("/")
                for depth in range(1, len(names) + 1):
                    yield os.path.join(mount, *names[:depth])


def _quota_in(cgroup: str) -> int | None:
    """Return a cgroup's quota in whole CPUs, or None if it has none (`max` or -1)."""
    v2_files = ["cpu.max"]  # which holds both numbers, as in "150000 100000"
    v1_files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
    for files in (v2_files, v1_files):
        with contextlib.suppress(OSError, ValueError):
            numbers = " ".join(read_file(cgroup, file) for file in files)
            quota, period = map(int, numbers.split())
            return math.ceil(quota / period) if quota > 0 else None
    return None


def read_file(folder: str, name: str) -> str:
    with open(os.path.join(folder, name), errors="surrogateescape") as file:
        return file.read()
