"""Finds a run's products: the files that it has written, among those that `produces` names."""

import errno
import glob
import os
import stat
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice

from pycron.model.reason import Reason, Why

_MOST_MATCHES = 10_000
_LARGEST_EMPTY_GZIP = 300  # with a file's name in its header
_GZIP_WBITS = 16 + zlib.MAX_WBITS  # tells zlib to expect a gzip header
# The most bytes that bzip2, xz and zstd write for empty input, keyed by each format's first bytes.
_LARGEST_EMPTY_BY_MAGIC = {b"BZh": 14, b"\xfd7zXZ": 32, b"\x28\xb5\x2f\xfd": 13}


def mark_products(pattern: str) -> list[int]:
    """Return a fingerprint of each matching file, to tell later which files the run has written.

    Comparing a file's time with the run's would not do, since a mount may have another clock.
    """
    return [_fingerprint(found) for _, found in _matches(pattern)]


def measure_products(pattern: str, before: Sequence[int]) -> int | Reason:
    """Return the size of the files that are new or changed, or else why the run has failed.

    It has failed if there is no such file, or if any of them is empty.
    """
    known = set(before)
    written = {path: found for path, found in _matches(pattern) if _fingerprint(found) not in known}
    if not written:
        if os.path.isdir(pattern):
            return Why.PRODUCES_A_FOLDER(file=pattern)
        return Why.NOT_PRODUCED(file=pattern)
    for path, found in written.items():
        if _is_empty(path, found.st_size):
            return Why.PRODUCED_EMPTY(file=path)
    return sum(found.st_size for found in written.values())


def _fingerprint(found: os.stat_result) -> int:
    """Return a number that changes when a file is written, but not when it is renamed."""
    return hash((found.st_ino, found.st_size, found.st_mtime_ns))


def _matches(pattern: str) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path and status of each regular file that matches. Only `*` is a wildcard."""
    only_stars = "*".join(map(glob.escape, pattern.split("*")))
    paths = list(islice(glob.iglob(only_stars), _MOST_MATCHES + 1))
    if len(paths) > _MOST_MATCHES:
        raise OSError(errno.E2BIG, f"it matches more than {_MOST_MATCHES:,} files")
    for path in sorted(paths):
        try:
            found = os.stat(path)
        except FileNotFoundError:  # a link to nothing
            continue
        if stat.S_ISREG(found.st_mode):
            yield path, found


def _is_empty(path: str, size: int) -> bool:
    """Tell whether a file has no bytes, or is a compressed file of no bytes.

    `pg_dump | gzip` leaves the second kind when the dump fails. A gzip file is unpacked to see, and
    the other formats are judged by their size.
    """
    if size == 0:
        return True
    if size > _LARGEST_EMPTY_GZIP:  # the other formats' empty files are smaller still
        return False
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            data = file.read(size)
        is_empty_archive = any(
            data.startswith(magic) and size <= most
            for magic, most in _LARGEST_EMPTY_BY_MAGIC.items()
        )
        return is_empty_archive or zlib.decompress(data, _GZIP_WBITS) == b""
    except (OSError, zlib.error):  # it is unreadable, or no gzip file
        return False
