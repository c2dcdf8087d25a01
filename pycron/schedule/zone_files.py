"""Finds a name for the time zone in a zone file, so that any other machine can look it up.

Such a file lists past clock changes, and ends with a POSIX rule, like `CET-1CEST,M3.5.0,M10.5.0/3`,
for later ones.

A link's name cannot be trusted: a file mounted or copied over `/etc/localtime` lands on the
link's target, which is usually `Etc/UTC`.
"""

import contextlib
import io
import struct
import time
import zoneinfo
from datetime import datetime, timedelta
from importlib.util import find_spec
from pathlib import Path

from pycron.schedule.posix import read_rule
from pycron.units import DAY

_YEAR = 366 * DAY


def last_rule(data: bytes) -> str:
    """Return the POSIX rule that a zone file ends with."""
    return data[:-1].rpartition(b"\n")[2].decode("latin-1")


class _StrictBytes(io.BytesIO):
    """Raises on a short read. Given a damaged count, zoneinfo would read past the end for ever."""

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if len(data) < (size or 0):
            raise ValueError("it is not a whole zone file")
        return data


def rules_in(data: bytes) -> zoneinfo.ZoneInfo:
    """Parse a zone file's bytes. Raise ValueError if they are damaged."""
    try:
        return zoneinfo.ZoneInfo.from_file(_StrictBytes(data))
    except (AssertionError, IndexError, OverflowError, struct.error):
        raise ValueError("it is damaged") from None


def portable_name(data: bytes, real_path: str) -> str | None:
    """Return a name by which other machines can look up the zone in this file, or None.

    `real_path` is the file's path with links followed. The choices, in order, are:

    - The zone name in `real_path`, unless the file was overwritten with another zone.
    - The name of an identical zone file.
    - The file's POSIX rule, if the rule alone gives the right offsets.
    """
    _, is_in_zoneinfo, name_in_path = real_path.rpartition("/zoneinfo/")
    if is_in_zoneinfo and _rule_in_tzdata(name_in_path) == last_rule(data):
        return name_in_path
    name = _name_of_identical_file(data, real_path)
    if name:
        return name
    return last_rule(data) if _rule_is_enough(data) else None


def _rule_in_tzdata(name: str) -> str | None:
    """Return a zone's POSIX rule from the tzdata package. The system's copy may be overwritten."""
    package = find_spec("tzdata")
    if package and package.origin:
        with contextlib.suppress(OSError):
            return last_rule((Path(package.origin).parent / "zoneinfo" / name).read_bytes())
    return None


def _name_of_identical_file(data: bytes, real_path: str) -> str | None:
    """Return the name of another file in the system's zone folders that has the same bytes."""
    for folder in map(Path, zoneinfo.TZPATH):
        for path in sorted(folder.glob("[A-Z]*/**/*")):
            with contextlib.suppress(OSError):
                is_same_size = path.lstat().st_size == len(data)
                if is_same_size and str(path.resolve()) != real_path and path.read_bytes() == data:
                    return str(path.relative_to(folder))
    return None


def _rule_is_enough(data: bytes) -> bool:
    """Tell whether a file's POSIX rule alone gives the same offsets for the years around now.

    Some files list coming changes that no rule describes, such as Morocco's.
    """
    now = int(time.time())
    days = range(now - _YEAR, now + 3 * _YEAR, DAY)

    def offsets(rules: zoneinfo.ZoneInfo) -> list[timedelta | None]:
        return [datetime.fromtimestamp(at, rules).utcoffset() for at in days]

    # This comes first, so that a file with an impossible offset raises even if it has no rule.
    listed = offsets(rules_in(data))
    rule = read_rule(last_rule(data))
    return rule is not None and offsets(rule) == listed
