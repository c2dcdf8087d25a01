"""One scheduler to a state directory, even while that directory is missing.

Two things keep a rival out: a lock on a file in the directory, and a claim, which is an abstract
socket named after the directory and survives its removal. The descriptor store carries both across
a restart in place. The bookmark is a small file that says how far the scheduler has got.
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

_OPEN = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
_TRIES = 25  # a reader's probe holds a lock for a moment
_CREDENTIALS = struct.Struct("3i")


class TakenError(PycronError):
    def __init__(self, folder: str, pid: object) -> None:
        super().__init__(
            f"another scheduler (pid {pid}) is using {folder}",
            "pass both files to one scheduler, or give this one its own --state-dir",
        )


class Ownership:
    """Holds a state directory's lock and its bookmark's file until this process ends."""

    def __init__(self, folder: str) -> None:
        self.folder, self._path = folder, os.path.join(folder, LOCK)
        self._claims = [*filter(None, map(_kept_claim, {folder, os.path.realpath(folder)}))]
        self._lock = descriptor_store.keep(
            "lock", descriptor_store.take("lock") or self._take(_TRIES)
        )
        self._bookmark = self._open_bookmark()
        self.write(self.read().ljust(ROOM))

    def announce(self) -> None:
        """Say where the state is in a socket's name, since a stand-in's command line cannot."""
        with contextlib.suppress(OSError):  # after a restart, it is bound already
            self._announcement = socket.socket(
                socket.AF_UNIX, fileno=descriptor_store.take("announcement")
            )
            descriptor_store.keep("announcement", self._announcement.fileno())
            self._announcement.bind(f"\0{ANNOUNCEMENT}:{os.getpid()}:{self.folder}")

    def keep(self) -> bool:
        """Put back the lock and the bookmark if they were removed. Return whether the lock was."""
        for claim in self._claims:
            with contextlib.suppress(OSError):  # or those who were refused would fill its backlog
                claim.accept()[0].close()
        is_lost = identity(self._path) != identity(self._lock)
        if is_lost:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            lost, self._lock = self._lock, self._take(tries=3)
            descriptor_store.keep("lock", self._lock)
            os.close(lost)
        if identity(os.path.join(self.folder, BOOKMARK)) != identity(self._bookmark):
            content, lost, self._bookmark = self.read(), self._bookmark, self._open_bookmark()
            os.close(lost)
            self.write(content)
        return is_lost

    def read(self) -> bytes:
        """Return the bookmark's bytes."""
        return os.pread(self._bookmark, ROOM, 0)

    def write(self, bookmark: bytes) -> None:
        """Overwrite the bookmark in place. Its room was taken at the start, so a full disk will do."""
        with contextlib.suppress(OSError):
            os.pwrite(self._bookmark, bookmark, 0)

    def _open_bookmark(self) -> int:
        return os.open(os.path.join(self.folder, BOOKMARK), _OPEN, 0o600)

    def _take(self, tries: int) -> int:
        """Lock the lock file, write this pid in it and return its descriptor, or raise
        `TakenError`.
        """
        lock = os.open(self._path, _OPEN, 0o600)
        if take_lock(lock, tries):
            with contextlib.suppress(OSError):  # a full disk must not stop the start
                os.pwrite(lock, f"{os.getpid():<10}\n".encode(), 0)
            return lock
        with open(lock, "rb") as held:
            raise TakenError(self.folder, held.read(10).decode(errors="replace").strip())


def take_lock(descriptor: int, tries: int = _TRIES) -> bool:
    """Try a few times to lock a file exclusively, and return whether that worked."""
    for _ in range(tries):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.02)
        else:
            return True
    return False


def _kept_claim(folder: str) -> socket.socket | None:
    """Return the claim on a folder, inherited or new, and keep it for the next restart."""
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
    place = repr((folder, os.geteuid(), identity("/"), identity("/proc/self/ns/mnt")))
    name = f"\0pycron-{fingerprint(place):x}"
    claim = socket.socket(socket.AF_UNIX)
    claim.setblocking(False)
    try:
        claim.bind(name)
        claim.listen()
    except OSError as error:
        with claim:
            if error.errno == errno.EADDRINUSE and claim.connect_ex(name) == 0:
                peer = claim.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                pid, uid, _ = _CREDENTIALS.unpack(peer)
                if uid == os.geteuid():  # anyone can take a name, but only we can be our rival
                    raise TakenError(folder, pid) from None
        return None
    return claim
