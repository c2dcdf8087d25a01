"""Signalling another user's processes, when a container has taken CAP_KILL away from root."""

import contextlib
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable

from pycron.process.procfs import real_owner


def signal_as_owners(number: int, pids: Iterable[int], groups: set[int]) -> None:
    """Send signal `number` to those of `pids` that root may not signal, as each one's own user.

    Root without CAP_KILL can still become a user, who can signal their own processes. Where a
    process's group is in `groups`, that whole group is signalled instead.
    """
    if os.geteuid() != 0:
        return
    targets: dict[tuple[int, int], set[int]] = defaultdict(set)  # by uid and gid
    for pid in pids:
        with contextlib.suppress(OSError):
            if _refuses_us(pid):
                group = os.getpgid(pid)
                target = -group if group in groups else pid  # to `kill`, a negative pid is a group
                targets[real_owner(pid)].add(target)
    for (uid, gid), theirs in targets.items():
        with contextlib.suppress(OSError):  # the caller goes on signalling whatever is left
            _kill_as(uid, gid, number, theirs)


def _refuses_us(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except PermissionError:
        return True
    return False


def _kill_as(uid: int, gid: int, number: int, targets: set[int]) -> None:
    """Send a signal as another user, from a child, since a change of user affects every thread."""
    child = subprocess.Popen(
        ["/bin/sh", "-c", f'for each; do kill -{number:d} "$each"; done', "sh", *map(str, targets)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={},
        cwd="/",
        start_new_session=True,
        user=uid,
        group=gid,
        extra_groups=[],
    )
    child.returncode = 0  # the supervisor reaps it, so Popen must never try to
