"""Making sure that only one scheduler uses a state directory, even while it is missing.

Two things keep a rival out: a lock on a file in the directory, and a claim, which is an abstract
socket named after the directory and survives its removal. The descriptor store carries both across
a restart in place (an `exec`). The bookmark is a small file that says how far the scheduler has
got. A stand-in is a scheduler that was started under another cron's name and flags.
"""

import contextlib
import errno
import fcntl
import os
import socket
import struct
import time

from pycron.errors import PycronError
from pycron.journal.bookmark import ROOM
from pycron.journal.location import ANNOUNCEMENT, BOOKMARK, LOCK, fingerprint, identity
from pycron.runtime import descriptor_store

_OPEN_FLAGS = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
_TRIES = 25  # a command that checks for a running scheduler holds the lock for a moment
_CREDENTIALS = struct.Struct("3i")  # a socket peer's pid, uid and gid


class TakenError(PycronError):
    """Says that another scheduler is using the state directory."""

    def __init__(self, folder: str, pid: object) -> None:
        super().__init__(
            f"another scheduler (pid {pid}) is using {folder}",
            "pass both files to one scheduler, or give this one its own --state-dir",
        )


class Ownership:
    """Holds a state directory's lock and its bookmark's file until this process ends."""

    def __init__(self, folder: str) -> None:
        """Take the directory, or raise `TakenError` if another scheduler has it.

        After a restart in place, the last scheduler's lock and claims are inherited instead.
        """
        self.folder = folder
        self._path = os.path.join(folder, LOCK)
        # A rival may name the folder by the same path, or reach it through a symbolic link. So
        # claim both the given path and the real one.
        claims = [_kept_claim(name) for name in {folder, os.path.realpath(folder)}]
        self._claims = [claim for claim in claims if claim]
        lock = descriptor_store.take("lock") or self._lock_or_raise(_TRIES)
        self._lock = descriptor_store.keep("lock", lock)
        self._bookmark = self._open_bookmark()
        self.write_bookmark(self.read_bookmark().ljust(ROOM))  # reserves its room on the disk

    def announce(self) -> None:
        """Publish this pid and state directory, as the name of an abstract socket.

        Commands find a running scheduler's directory on its command line. A stand-in's command line
        does not show the directory, so commands look for this name in /proc/net/unix.
        """
        inherited = descriptor_store.take("announcement")  # with None, a new socket is made
        with contextlib.suppress(OSError):  # `bind` fails on an inherited socket, which is bound
            self._announcement = socket.socket(socket.AF_UNIX, fileno=inherited)
            descriptor_store.keep("announcement", self._announcement.fileno())
            self._announcement.bind(f"\0{ANNOUNCEMENT}:{os.getpid()}:{self.folder}")

    def restore_files(self) -> bool:
        """Create the lock file and the bookmark again, if somebody has deleted or replaced them.

        Return whether the lock had gone. Raise `TakenError` if another scheduler has it now.
        """
        self._hang_up_on_rivals()
        lock_was_removed = identity(self._path) != identity(self._lock)
        if lock_was_removed:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            removed = self._lock
            self._lock = self._lock_or_raise(tries=3)
            descriptor_store.keep("lock", self._lock)
            os.close(removed)
        if identity(os.path.join(self.folder, BOOKMARK)) != identity(self._bookmark):
            content = self.read_bookmark()
            removed = self._bookmark
            self._bookmark = self._open_bookmark()
            os.close(removed)
            self.write_bookmark(content)
        return lock_was_removed

    def _hang_up_on_rivals(self) -> None:
        """Close one waiting connection on each claim, so that connections do not pile up.

        A rival that finds a claim taken connects to it, to learn this scheduler's pid.
        """
        for claim in self._claims:
            with contextlib.suppress(OSError):  # none is waiting
                connection, _ = claim.accept()
                connection.close()

    def read_bookmark(self) -> bytes:
        return os.pread(self._bookmark, ROOM, 0)

    def write_bookmark(self, bookmark: bytes) -> None:
        """Overwrite the bookmark in place. Its room is reserved, so this works on a full disk."""
        with contextlib.suppress(OSError):
            os.pwrite(self._bookmark, bookmark, 0)

    def _open_bookmark(self) -> int:
        return os.open(os.path.join(self.folder, BOOKMARK), _OPEN_FLAGS, 0o600)

    def _lock_or_raise(self, tries: int) -> int:
        """Take the lock, write this pid in its file and return the descriptor.

        Raise `TakenError` if another process has it.
        """
        lock = os.open(self._path, _OPEN_FLAGS, 0o600)
        if take_lock(lock, tries):
            with contextlib.suppress(OSError):  # a full disk must not stop the start
                os.pwrite(lock, f"{os.getpid():<10}\n".encode(), 0)
            return lock
        with open(lock, "rb") as held:
            raise TakenError(self.folder, held.read(10).decode(errors="replace").strip())


def take_lock(descriptor: int, tries: int = _TRIES) -> bool:
    """Try a few times to lock a file exclusively, and return whether that worked.

    One try is not enough: a command that checks for a running scheduler holds the lock briefly.
    """
    for _ in range(tries):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.02)
        else:
            return True
    return False


def _kept_claim(folder: str) -> socket.socket | None:
    """Return the socket that claims a folder, or None if none can be made.

    The socket is inherited through a restart, or else newly made. Either way it is put in the
    descriptor store, so that it stays open through the next restart and no rival can take the name.
    """
    name = f"claim on {folder}"
    inherited = descriptor_store.take(name)
    claim = socket.socket(fileno=inherited) if inherited else _claim_name(folder)
    if claim:
        claim.setblocking(False)
        descriptor_store.keep(name, claim.fileno())
    return claim


def _claim_name(folder: str) -> socket.socket | None:
    """Bind an abstract socket named after the folder, which no `rm` can take away.

    Raise `TakenError` if a process of this user has the name. Return None for any other failure.
    """
    # Containers can share these names, though the same path is another folder in each. The root
    # and the mount namespace tell them apart.
    place = repr((folder, os.geteuid(), identity("/"), identity("/proc/self/ns/mnt")))
    name = f"\0pycron-{fingerprint(place):x}"
    claim = socket.socket(socket.AF_UNIX)
    claim.setblocking(False)
    try:
        claim.bind(name)
        claim.listen()
    except OSError as error:
        with claim:
            # If the name is taken, connect to its holder to learn who that is.
            if error.errno == errno.EADDRINUSE and claim.connect_ex(name) == 0:
                peer = claim.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                pid, uid, _ = _CREDENTIALS.unpack(peer)
                if uid == os.geteuid():  # another user must not be able to keep us from starting
                    raise TakenError(folder, pid) from None
        return None
    return claim
