"""Going into the background, as `cron` does without -f."""

import contextlib
import os
import stat
import sys

from pycron.config.discover import absolute
from pycron.errors import PycronError
from pycron.log.logfile import LogFile, open_log
from pycron.model.settings import Settings
from pycron.runtime import descriptor_store

_PR_SET_CHILD_SUBREAPER = 36


def fork_away() -> int:
    """Fork into the background, and return the descriptor to write to once the scheduler runs.

    Only the child returns. The parent waits for that write, and then exits.
    """
    from_child, to_parent = os.pipe()
    if os.fork():
        os.close(to_parent)
        has_started = bool(os.read(from_child, 1))
        os._exit(0 if has_started else 1)
    os.close(from_child)
    os.setsid()
    if sys.platform == "linux":
        import ctypes

        # In `cron && tail -f log`, PID 1 is tail, which would never reap the jobs' orphans.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    return to_parent


def open_log_files(settings: Settings) -> tuple[LogFile, LogFile | None]:
    """Return the log for jobs' output, and one for the scheduler's own lines or else None.

    None means that the scheduler's lines go to the first log too. If a log file is set, what it
    gets depends on the mode. In the foreground, it gets only the scheduler's lines, and jobs'
    output stays on stdout. In the background, the file becomes stdout, and gets both.
    """
    path = settings.log_file
    is_default_file = False  # pycron rotates only a log that it chose for itself
    # In the background, stdout is of use only if it is a container's log.
    has_nowhere_to_log = settings.detach and not path and not _is_container_log()
    if has_nowhere_to_log:
        is_default_file = bool(settings.state_dir)
        path = os.path.join(settings.state_dir, "pycron.log") if settings.state_dir else os.devnull
    if path in (None, "/dev/stdout"):
        return LogFile(1), None
    try:
        descriptor = 2 if path == "/dev/stderr" else _open_or_inherit_log(str(path))
    except OSError as error:
        raise PycronError(f"cannot open the log {path}: {error.strerror}") from None
    path_to_reopen = None if descriptor == 2 else absolute(str(path))  # after logrotate moves it
    if not settings.detach:
        return LogFile(1), LogFile(descriptor, path_to_reopen)
    os.dup2(descriptor, 1)
    return LogFile(1, path_to_reopen, rotates=is_default_file), None


def _open_or_inherit_log(path: str) -> int:
    """Open the log, or take it over after a restart, and keep it open for the next restart."""
    descriptor = descriptor_store.take("log") or _open_without_waiting(path)
    return descriptor_store.keep("log", descriptor)


def _open_without_waiting(path: str) -> int:
    """Open a log, even a FIFO that has no reader yet. Until one comes, lines wait in the pipe."""
    with contextlib.suppress(OSError):
        if stat.S_ISFIFO(os.stat(path).st_mode):
            return os.open(path, os.O_RDWR)  # opening it only to write would need a reader
    return open_log(path)


def release_parent(to_parent: int) -> None:
    """Let go of the terminal's stdin and stderr, and tell the waiting parent to exit."""
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    os.dup2(1, 2)
    os.write(to_parent, b"y")
    os.close(to_parent)


def _is_container_log() -> bool:
    """Return whether stdout is that of process 1, which is what `docker logs` shows."""
    with contextlib.suppress(OSError):
        ours = os.fstat(1)
        is_null = stat.S_ISCHR(ours.st_mode) and not os.isatty(1)  # a device such as /dev/null
        return os.path.samestat(ours, os.stat("/proc/1/fd/1")) and not is_null
    return False
