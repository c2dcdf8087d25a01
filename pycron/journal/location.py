"""The state directory: choosing it, owning it, and finding it again from another process.

A stand-in is a scheduler that was started under another cron's name and flags. Its command line
does not show its state directory, so it announces that in the name of an abstract socket.
"""

import contextlib
import fcntl
import os
import re
import stat
import zlib

from pycron.errors import PycronError

# The files in a state directory.
JOURNAL = "journal.db"
LOCK = "scheduler.lock"
SOCKET = "control.sock"
BOOKMARK = "bookmark"
WEB_ADDRESS = "web-address"

SCHEDULER_MODULE = "pycron.daemon"
ANNOUNCEMENT = "pycron"


def preferred_folder(named: str | None) -> str | None:
    """Return the directory that the flag, the environment or the home directory gives."""
    chosen = named or os.environ.get("PYCRON_STATE_DIR")
    if chosen:
        return os.path.abspath(chosen)
    base = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(base, "pycron") if os.path.isabs(base) else None


def _fallback_folder() -> str:
    """Return the path of this user's fallback state directory."""
    return os.path.join(os.environ.get("TMPDIR") or "/tmp", f"pycron-{os.geteuid()}")


def _is_private(folder: str) -> bool:
    """Return whether this is a real folder, owned by this user and closed to all others.

    Anyone can make a folder or a link in the temporary directory.
    """
    try:
        status = os.lstat(folder)
    except OSError:
        return False
    is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return is_ours and not status.st_mode & 0o077


def _could_write(folder: str | None) -> bool:
    """Return whether this folder, or else its nearest existing parent, is writable."""
    while folder and not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return bool(folder and os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK))


def _create(folder: str) -> bool:
    """Create the folder if need be, and return whether it is writable."""
    with contextlib.suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
    return os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def prepare(named: str | None) -> tuple[str | None, str | None]:
    """Create the state directory, and return it with a warning if it is not the preferred one.

    The directory is None if not even the temporary one can be used.
    """
    preferred = preferred_folder(named)
    if preferred and _create(preferred):
        # A folder with other things in it is not ours to close; our own files are private anyway.
        with contextlib.suppress(OSError):
            is_sticky = os.stat(preferred).st_mode & stat.S_ISVTX  # shared, as /tmp is
            if not os.listdir(preferred) and not is_sticky:
                os.chmod(preferred, 0o700)
        return preferred, None
    cause = f"cannot write to {preferred}" if preferred else "there is no home directory"
    fallback = _fallback_folder()
    if _create(fallback) and _is_private(fallback):
        return fallback, f"{cause}, so state is in {fallback} and may not last; set --state-dir"
    return None, f"{cause} or safely to {fallback}: jobs run, but nothing is recorded"


def own_folder(folder: str) -> str:
    """Return a folder that is safe to write in: this one if ours, or else the temporary one.

    Another user could plant links in their folder for root to follow.
    """
    if os.stat(folder).st_uid == os.geteuid():
        return folder
    fallback = _fallback_folder()
    if _create(fallback) and _is_private(fallback):
        return fallback
    raise PycronError(f"{folder} belongs to another user", "pass a --state-dir of your own")


def locate(named: str | None) -> str | None:
    """Return the state directory that a reader should look in, without creating anything.

    One with a journal comes first, and a live one before an idle one. Failing that, root or a user
    with no writable home gets the directory of the only scheduler that is running.
    """
    preferred = preferred_folder(named)
    fallback = _fallback_folder()
    was_chosen = bool(named) or "PYCRON_STATE_DIR" in os.environ or "XDG_STATE_HOME" in os.environ
    is_writable = _could_write(preferred)
    folders = [preferred] if preferred else []
    # The fallback is looked at too, unless the user chose a folder that a scheduler could use.
    if _is_private(fallback) and not (was_chosen and is_writable):
        folders.append(fallback)
    with_journal = [folder for folder in folders if os.path.exists(os.path.join(folder, JOURNAL))]
    if with_journal:
        return next(filter(is_owned, with_journal), with_journal[0])
    is_root = os.geteuid() == 0
    if not was_chosen and (is_root or not is_writable):
        live = _folders_of_running_schedulers(include_own=not is_writable)
        if len(live) > 1:
            hint = f"pick a --state-dir: {' '.join(live)}"
            raise PycronError("several schedulers run here", hint)
        if live:
            return live[0]
    return preferred


def announced() -> list[tuple[int, str]]:
    """Return each stand-in's pid and state directory. Anyone can announce, so check them."""
    with contextlib.suppress(OSError), open("/proc/net/unix", errors="surrogateescape") as sockets:
        found = re.findall(rf" @{ANNOUNCEMENT}:([0-9]+):(/.*)", sockets.read())
        return [(int(pid), folder) for pid, folder in found]
    return []


def _folders_of_running_schedulers(include_own: bool) -> list[str]:
    """Return the state directories of running schedulers. Only root gets other users'.

    They come from command lines and announcements, since in a container even root may not read
    another user's environment or open files.
    """
    import psutil

    my_uid = os.geteuid()
    stand_ins = announced()
    found = set()
    for process in psutil.process_iter(["cmdline", "uids"]):
        uids = process.info["uids"]
        if not uids:
            continue
        is_own = uids.effective == my_uid
        is_wanted = include_own if is_own else my_uid == 0
        if not is_wanted:
            continue
        folders = [folder for pid, folder in stand_ins if pid == process.pid]
        words = process.info["cmdline"] or []
        # A scheduler's command ends with its module, perhaps a descriptor, and its state directory.
        if SCHEDULER_MODULE in words[-3:-1]:
            folders.append(words[-1])
        for folder in folders:
            # Any process can name a folder, so believe it only if its user owns the lock there.
            with contextlib.suppress(OSError):
                if os.stat(os.path.join(folder, LOCK)).st_uid == uids.effective:
                    found.add(folder)
    return sorted(filter(is_owned, found))


def fingerprint(text: str) -> int:
    """Return a 63-bit hash of the text, without hashlib, which would cost megabytes."""
    data = os.fsencode(text)
    return (zlib.crc32(data) << 31) ^ zlib.adler32(data)


def identity(file: str | int) -> tuple[int, int] | None:
    """Return the device and inode of a path or a descriptor, or None if there is no file."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def is_owned(folder: str) -> bool:
    """Return whether a live scheduler holds this state directory's lock."""
    return is_locked(os.path.join(folder, LOCK))


def is_locked(path: str) -> bool:
    """Return whether some process holds an exclusive lock on this file."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
