"""`/var/run/crond.pid`, locked for as long as pycron runs under the name `cron` or `crond`."""

import contextlib
import os

from pycron.errors import PycronError
from pycron.journal.location import identity, is_locked
from pycron.journal.ownership import take_lock
from pycron.model.settings import Settings
from pycron.root import rooted
from pycron.runtime import descriptor_store

DAEMONS = ("cron", "crond")


def path() -> str:
    return rooted("/var/run/crond.pid")  # below PYCRON_ROOT, if that is set


def holder(lock: str) -> int | None:
    """Return the pid of the daemon that holds this file's lock, if one does.

    A file that a killed daemon left behind is not locked, whoever has that pid now.
    """
    with contextlib.suppress(OSError, ValueError):
        if is_locked(lock):
            with open(lock) as file:
                return int(file.read(20))
    return None


class PidFile:
    """Locks cron's pid file while pycron stands in for cron, and refuses to be a second cron.

    Where the file cannot be written, as on a read-only root, the jobs run all the same.
    """

    def __init__(self, settings: Settings) -> None:
        """Take the lock if pycron was started as `cron` or `crond`. Raise if a rival has it."""
        self._descriptor: int | None = None
        if settings.program not in DAEMONS:
            return
        with contextlib.suppress(OSError):
            from_before_restart = descriptor_store.take("pid file")
            self._descriptor = from_before_restart or _lock_and_write()
        if self._descriptor is not None:
            descriptor_store.keep("pid file", self._descriptor)
            return
        # The lock could not be had, so another cron may be running the same jobs. Refuse to start
        # beside it, unless this one has crontabs of its own or is set up to share the work.
        may_share = settings.spool or settings.redis or settings.shard
        rival = None if may_share else holder(path())
        if rival:
            raise PycronError(f"cron is already running: pid {rival} has locked {path()}")

    def remove(self) -> None:
        """Delete the file, unless another has taken its place."""
        if self._descriptor is None:
            return
        is_same_inode = identity(path()) == identity(self._descriptor)
        if is_same_inode:
            with contextlib.suppress(OSError):
                os.unlink(path())


def _lock_and_write() -> int | None:
    """Lock the file, write our pid in it, and return its descriptor.

    Return None if another process holds the lock.
    """
    os.makedirs(os.path.realpath(os.path.dirname(path())), exist_ok=True)
    descriptor = os.open(path(), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    if not take_lock(descriptor):
        os.close(descriptor)
        return None
    with contextlib.suppress(OSError):
        os.ftruncate(descriptor, 0)
        os.write(descriptor, b"%d\n" % os.getpid())
        os.fchmod(descriptor, 0o644)
    return descriptor
