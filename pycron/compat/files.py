"""Writes files so that a reader, such as a running scheduler, never acts on half of one."""

import errno
import os
import stat


def write_atomically(path: str, text: str, mode: int, owner: tuple[int, int] | None = None) -> None:
    """Write a temporary file and rename it over `path`. `owner` is (uid, gid)."""
    temporary = os.path.join(os.path.dirname(path), f".pycron-{os.urandom(6).hex()}")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
            file.flush()
            os.fchmod(descriptor, mode)
            if owner:
                os.fchown(descriptor, *owner)
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


def save(path: str, text: str) -> None:
    """Write a user's file, keeping its mode, its owner and any links to it.

    The file is replaced atomically where that is possible, and otherwise overwritten in place.
    """
    path = os.path.realpath(path)
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        write_atomically(path, text, 0o600)
        return
    status = os.stat(path)
    if status.st_nlink == 1:  # replacing the file would cut it off from other hard links
        try:
            owner = status.st_uid, status.st_gid
            write_atomically(path, text, stat.S_IMODE(status.st_mode), owner)
            return
        except OSError as error:
            # Fall back on overwriting if we may not write to the folder, if the file belongs to
            # another user, or if the file is itself a mount point.
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY):
                raise
    overwrite(path, text)


def overwrite(path: str, text: str) -> None:
    """Write over an existing file in place, without following a symbolic link.

    This is not atomic, but a scheduler reads a file only once it has stopped changing.
    """
    descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW)
    with open(descriptor, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(text)
        file.truncate()
        os.fsync(descriptor)
