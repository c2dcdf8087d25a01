"""Reads what a run has added to a log file, even if the file was rotated meanwhile.

A log is marked before the run, which notes where it ends. `is_truncated` says that the command
writes to the log with `>` and not `>>`, so that the whole file is this run's output.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from pycron.model.output import gap_marker
from pycron.shell.redirects import is_special_file

MOST_READ = 8 << 20  # of one file: half from the start of what was added, and half from its end
_ENDING_BYTES = 200
_MOST_LINKS = 40


class Mark(NamedTuple):
    """Describes a log file as it was before the run. One that was not there has no inode."""

    path: str  # with its links followed
    inode: int = 0
    size: int = 0
    modified: int = 0  # in nanoseconds
    ending: str = ""  # its last bytes, as Latin-1, by which it is known again after a rotation


class Added(NamedTuple):
    """Holds what was written to a log after it was marked."""

    data: bytes = b""
    may_be_old: bool = False  # the file was rewritten, with what it held before still in it


def mark_log(path: str, *, may_read: bool) -> Mark:
    """Note where a log ends before a run. Raise OSError if it is there but is no regular file.

    With `may_read`, its last bytes are noted too, by which it can be found after a rotation.
    """
    path = _follow_links(path)
    try:
        found = _require_regular(os.lstat(path))
    except FileNotFoundError:
        return Mark(path)
    ending = b""
    if may_read and found.st_size:
        with _opened(path) as file:
            ending = _ending_at(file, found.st_size)
    return Mark(
        path,
        inode=found.st_ino,
        size=found.st_size,
        modified=found.st_mtime_ns,
        ending=ending.decode("latin-1"),
    )


def bytes_to_read(before: Mark, *, is_truncated: bool) -> int | None:
    """Return about how much `read_added` would read, or None if the file is as it was."""
    try:
        now = os.lstat(before.path)
    except FileNotFoundError:
        return 0 if before.inode else None  # a file that has gone is a change
    is_same_file = now.st_ino == before.inode
    is_untouched = now.st_size == before.size and now.st_mtime_ns == before.modified
    if is_same_file and is_untouched:
        return None
    was_appended_to = is_same_file and now.st_size >= before.size and not is_truncated
    return now.st_size - before.size if was_appended_to else now.st_size


def read_added(before: Mark, *, is_truncated: bool) -> Added:
    """Read what has been written to a log since it was marked.

    Usually that is all past its old end. If it was rotated meanwhile, it is the rest of the old
    file, wherever that went, and then the whole of any new one.
    """
    if bytes_to_read(before, is_truncated=is_truncated) is None:
        return Added()
    try:
        with _opened(before.path) as file:
            if not is_truncated and _is_continuation(before, file):
                return Added(_read_from(file, before.size))
            whole = _read_from(file, 0)
    except OSError:  # it is gone, or a link or a pipe has taken its place
        rotated = b"" if is_truncated else _read_rotated(before)
        if not rotated:
            raise
        return Added(rotated)
    if is_truncated:
        return Added(whole)
    return Added(_read_rotated(before) + whole, may_be_old=_has_old_last_line(before, whole))


def _has_old_last_line(before: Mark, data: bytes) -> bool:
    """Tell whether `data`, a rewritten log, has the line that the log ended with before the run.

    If so, other lines in it may be from before the run too.
    """
    _, _, old_last_line = before.ending.encode("latin-1").strip().rpartition(b"\n")
    return bool(old_last_line) and old_last_line in data


def both_ends(data: bytes, limit: int) -> bytes:
    """Cut the middle out of data that is over the limit."""
    if len(data) <= limit:
        return data
    half = limit // 2
    return _join_with_gap(data[:half], data[len(data) - half :], len(data))


def _join_with_gap(start: bytes, end: bytes, total: int) -> bytes:
    """Join the two ends of `total` bytes, with a line between that says how much is left out.

    Both are cut to whole lines, since half of a secret would not be masked.
    """
    start = start[: start.rfind(b"\n") + 1]
    end = end.partition(b"\n")[2]
    return start + gap_marker(total - len(start) - len(end)).lstrip() + end


def _follow_links(path: str) -> str:
    """Return the path with its links followed, or raise OSError if one leads into /dev or /proc.

    A log that links to /dev/stdout means the job's own output. `realpath` would go on from there to
    this process's output instead, so the links are followed one at a time.
    """
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), name)
        if is_special_file(path) or not os.path.islink(path):
            break
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    if is_special_file(path):
        raise OSError(errno.EINVAL, "it is a link into /dev or /proc")
    return path


def _require_regular(found: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    return found


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    """Open a regular file, and yield its descriptor. Raise OSError for anything else."""
    _require_regular(os.lstat(path))  # even opening a pipe or a device has effects
    # The flags and the second check are in case the file is swapped for one of those meanwhile.
    file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        _require_regular(os.fstat(file))
        yield file
    finally:
        os.close(file)


def _ending_at(file: int, size: int) -> bytes:
    """Return the bytes that the file ended with when it had this size."""
    return os.pread(file, min(size, _ENDING_BYTES), max(0, size - _ENDING_BYTES))


def _is_continuation(before: Mark, file: int) -> bool:
    """Tell whether a file is the marked log or a copy of it, perhaps with more added.

    The file must have the log's old last bytes at the same offset. If the mark has no such bytes,
    the file must have the log's inode instead.
    """
    found = os.fstat(file)
    if found.st_size < before.size:
        return False
    if before.ending:
        return _ending_at(file, before.size) == before.ending.encode("latin-1")
    return found.st_ino == before.inode


def _read_rotated(before: Mark) -> bytes:
    """Find the file that a log was rotated to, such as `job.log.1`, and read on from the mark.

    The candidates are the files with a similar name in the log's folder. Return b"" if none of them
    is the marked log or a copy of it.
    """
    if not before.inode:  # there was no log before the run
        return b""
    folder, name = os.path.split(before.path)
    stem = os.path.splitext(name)[0]
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            may_be_rotated_log = entry.name != name and entry.name.startswith(stem)
            if not may_be_rotated_log:
                continue
            with contextlib.suppress(OSError), _opened(entry.path) as file:
                is_recent = os.fstat(file).st_mtime_ns >= before.modified
                if is_recent and _is_continuation(before, file):
                    return _read_from(file, before.size)
    return b""


def _read_from(file: int, start: int) -> bytes:
    """Read a file from an offset on. If that is over `MOST_READ`, leave out the middle."""
    size = os.fstat(file).st_size - start
    if size <= MOST_READ:
        return os.pread(file, max(0, size), start)
    half = MOST_READ // 2
    return _join_with_gap(
        os.pread(file, half, start), os.pread(file, half, start + size - half), size
    )
