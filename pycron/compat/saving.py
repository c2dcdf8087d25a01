"""Saving over a file of the user's, which keeps its mode, its owner and its links."""

import errno
import os
import stat

from pycron.compat.files import write_atomically


def save(path: str, text: str) -> None:
    path = os.path.realpath(path)
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        write_atomically(path, text, 0o600)
        return
    status = os.stat(path)
    if status.st_nlink == 1:
        try:
            owner = status.st_uid, status.st_gid
            write_atomically(path, text, stat.S_IMODE(status.st_mode), owner)
            return
        except OSError as error:
            # The folder is closed to us, the file is another's, or it is mounted by itself.
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY):
                raise
    overwrite(path, text)


def overwrite(path: str, text: str) -> None:
    """In place. A scheduler reads a file only once it has stopped changing."""
    descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW)
    with open(descriptor, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
        file.truncate()
        os.fsync(descriptor)
