"""The state directory: choosing it, owning it, and finding it again from another process.

A stand-in is a scheduler that was started under another cron's name and flags. Its command line
does not show its state directory, so it announces the directory by putting the path in the name of
an abstract socket.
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
    """Return where state should be kept, whether or not that folder exists.

    The first choice is `named`, from `--state-dir`, then $PYCRON_STATE_DIR, and then the XDG
    default. The result is None if the default is not an absolute path, as when the user has no home
    directory.
    """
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

    The fallback folder is trusted only then, since anyone could have planted it in /tmp.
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


def _make_private_if_unused(folder: str) -> None:
    """Close a folder to other users, if it is empty and is not a shared one such as /tmp.

    A folder that already has files is left alone, since other users may need them. The files that
    pycron puts there are private anyway.
    """
    with contextlib.suppress(OSError):
        is_shared = os.stat(folder).st_mode & stat.S_ISVTX  # the sticky bit
        if not os.listdir(folder) and not is_shared:
            os.chmod(folder, 0o700)


def prepare(named: str | None) -> tuple[str | None, str | None]:
    """Create a state directory to write in, and return its path and a warning or None.

    If the preferred folder cannot be written to, this falls back on a private folder in the
    temporary directory, with a warning. If that fails too, the path is None: jobs should run even
    with nowhere to record them.
    """
    preferred = preferred_folder(named)
    if preferred and _create(preferred):
        _make_private_if_unused(preferred)
        return preferred, None
    cause = f"cannot write to {preferred}" if preferred else "there is no home directory"
    fallback = _fallback_folder()
    if _create(fallback) and _is_private(fallback):
        return fallback, f"{cause}, so state is in {fallback} and may not last; set --state-dir"
    return None, f"{cause} or safely to {fallback}: jobs run, but nothing is recorded"


def own_folder(folder: str) -> str:
    """Return a folder that is safe to write in: `folder` if we own it, or else our fallback.

    If another user owns `folder`, they could plant links in it that trick root into writing
    elsewhere.
    """
    if os.stat(folder).st_uid == os.geteuid():
        return folder
    fallback = _fallback_folder()
    if _create(fallback) and _is_private(fallback):
        return fallback
    raise PycronError(f"{folder} belongs to another user", "pass a --state-dir of your own")


def locate(named: str | None) -> str | None:
    """Return the state directory that a reader should look in, without creating anything.

    This lets commands such as `status` find the scheduler with no `--state-dir`. It tries in turn:

    1. The preferred or the fallback folder, if it has a journal. One in use by a scheduler wins.
    2. The folder of the only running scheduler, for root or a user with no writable home.
    3. The preferred folder, though it has no journal.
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
        in_use = (folder for folder in with_journal if is_owned(folder))
        return next(in_use, with_journal[0])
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
    """Return the pid and state directory of each stand-in, from the kernel's list of sockets.

    Each has a socket named "@pycron:PID:FOLDER". Any process can bind such a name, so the caller
    must check the claim.
    """
    with contextlib.suppress(OSError), open("/proc/net/unix", errors="surrogateescape") as sockets:
        found = re.findall(rf" @{ANNOUNCEMENT}:([0-9]+):(/.*)", sockets.read())
        return [(int(pid), folder) for pid, folder in found]
    return []


def _folders_of_running_schedulers(include_own: bool) -> list[str]:
    """Return the state directories of the schedulers that are running on this machine.

    This user's own schedulers count only with `include_own`, and other users' only if we are root.
    The folders come from command lines and announcements, since in a container even root may not
    read another process's environment or open files.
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
            # Any process can name a folder, so believe a process only if its user owns the lock
            # file in that folder.
            with contextlib.suppress(OSError):
                if os.stat(os.path.join(folder, LOCK)).st_uid == uids.effective:
                    found.add(folder)
    return sorted(filter(is_owned, found))


def fingerprint(text: str) -> int:
    """Return a 63-bit hash of the text, without hashlib, which would cost megabytes."""
    data = os.fsencode(text)
    return (zlib.crc32(data) << 31) ^ zlib.adler32(data)


def identity(file: str | int) -> tuple[int, int] | None:
    """Return the device and inode of a path or a descriptor, or None if there is no file.

    Comparing two of these shows whether a path still leads to the file that was opened.
    """
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def is_owned(folder: str) -> bool:
    """Return whether a live scheduler holds this state directory's lock."""
    return is_locked(os.path.join(folder, LOCK))


def is_locked(path: str) -> bool:
    """Return whether some process holds an exclusive lock on this file.

    The test is to take a shared lock for a moment, which an exclusive lock prevents.
    """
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
