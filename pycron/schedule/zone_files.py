"""Naming the zone in a file, so that a reader on any machine can look it up.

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
    """The POSIX rule that a zone file ends with."""
    return data[:-1].rpartition(b"\n")[2].decode("latin-1")


class _Finite(io.BytesIO):
    """zoneinfo would read past the end for ever, if a damaged count took it there."""

    def read(self, size: int | None = -1, /) -> bytes:
        if len(data := super().read(size)) < (size or 0):
            raise ValueError("it is not a whole zone file")
        return data


def rules_in(data: bytes) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo.from_file(_Finite(data))
    except (AssertionError, IndexError, OverflowError, struct.error):
        raise ValueError("it is damaged") from None


def portable_name(data: bytes, real_path: str) -> str | None:
    """An IANA name if one fits, else the file's POSIX rule if that says the same."""
    _, is_named, linked = real_path.rpartition("/zoneinfo/")
    if is_named and _usual_rule(linked) == last_rule(data):
        return linked
    return _twin(data, real_path) or (last_rule(data) if _rule_is_enough(data) else None)


def _usual_rule(name: str) -> str | None:
    """From the tzdata package, which no mount has covered."""
    package = find_spec("tzdata")
    if package and package.origin:
        with contextlib.suppress(OSError):
            return last_rule((Path(package.origin).parent / "zoneinfo" / name).read_bytes())
    return None


def _twin(data: bytes, real_path: str) -> str | None:
    for folder in map(Path, zoneinfo.TZPATH):
        for path in sorted(folder.glob("[A-Z]*/**/*")):
            with contextlib.suppress(OSError):
                could_be = path.lstat().st_size == len(data) and str(path.resolve()) != real_path
                if could_be and path.read_bytes() == data:
                    return str(path.relative_to(folder))
    return None


def _rule_is_enough(data: bytes) -> bool:
    """Some files list coming changes that no rule describes, such as Morocco's."""
    now = int(time.time())
    days = range(now - _YEAR, now + 3 * _YEAR, DAY)

    def offsets(rules: zoneinfo.ZoneInfo) -> list[timedelta | None]:
        return [datetime.fromtimestamp(at, rules).utcoffset() for at in days]

    listed = offsets(rules_in(data))  # first, since this refuses an impossible offset
    return (rule := read_rule(last_rule(data))) is not None and offsets(rule) == listed
