"""Parses and formats durations and sizes. Durations are in seconds, and sizes in bytes."""

import re
from functools import lru_cache

from pycron.errors import PycronError

HOUR = 3600
DAY = 86400
_SECONDS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": 60, "s": 1, "ms": 0.001}
_BYTES = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_PART = re.compile(f"({_NUMBER})(ms|[wdhms])")
_SIZE = re.compile(f"({_NUMBER}) ?(?:([KMGT])(?:i?B)?|B)?", re.IGNORECASE | re.ASCII)
_LONGEST = 100 * 365 * DAY


def parse_duration(text: str) -> float:
    """Parse text such as "1h30m" into seconds. A bare number is a number of seconds."""
    with_unit = text + "s" if re.fullmatch(_NUMBER, text) else text
    is_duration = 0 < len(with_unit) <= 100 and _PART.sub("", with_unit) == ""  # nothing but parts
    if not is_duration:
        raise PycronError(f"'{text}' is not a duration", "write 500ms, 90s, 1h30m or 2d", text)
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(with_unit))
    if seconds > _LONGEST:
        raise PycronError(f"{text} is longer than the limit of 100 years", culprit=text)
    return round(float(seconds), 3)


@lru_cache(maxsize=4096)  # a long listing formats the same few durations again and again
def format_duration(seconds: float) -> str:
    """Format a duration exactly, such as "1h30m", in the form that `parse_duration` reads."""
    left = round(seconds * 1000)  # in milliseconds
    parts = []
    for unit in ("d", "h", "m", "s", "ms"):
        count, left = divmod(left, round(_SECONDS[unit] * 1000))
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


def rough_duration(seconds: float) -> str:
    """Format a duration for people, rounded the more coarsely the longer it is."""
    if seconds < 0.9995:  # any more would round to 1000ms
        return f"{max(seconds, 0) * 1000:.0f}ms"
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    if seconds < 600:
        grain = 1
    elif seconds < DAY:
        grain = 60
    elif seconds < 10 * DAY:
        grain = HOUR
    else:
        grain = DAY
    return format_duration(round(seconds / grain) * grain)


def parse_size(text: str) -> int:
    """Parse text such as "64M" or "1GiB" into bytes. Every unit is a power of 1,024."""
    found = _SIZE.fullmatch(text)
    if not found:
        raise PycronError(f"'{text}' is not a size", "write 512K, 64M or 1GiB", text)
    number, unit = found.groups(default="")
    size = int(float(number) * _BYTES[unit.upper()])
    if size > 1 << 50:
        raise PycronError(f"{text} is larger than the limit of 1024T", culprit=text)
    return size


def format_size(size: int) -> str:
    """Format a size exactly, such as "64M", in the form that `parse_size` reads."""
    for unit, shift in (("G", 30), ("M", 20), ("K", 10)):
        if size and size % (1 << shift) == 0:
            return f"{size >> shift}{unit}"
    return str(size)


def rough_size(size: float) -> str:
    """Format a size for people, such as "1.5 MiB"."""
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >= 1 << shift:
            return f"{size / (1 << shift):.1f} {unit}"
    return f"{size:.0f} B"


def relative(instant: float, now: float) -> str:
    """Return how far a time is from now, such as "in 5m" or "2h ago"."""
    gap = rough_duration(max(1, round(abs(instant - now))))
    return f"in {gap}" if instant > now else f"{gap} ago"


def percent(share: float | None) -> str:
    """Format a fraction as a percentage, rounded down so that 100% means that nothing failed."""
    if share is None:
        return "-"
    return f"{int(share * 100 + 1e-9)}%"  # 0.29 * 100 is a little less than 29 in floating point
