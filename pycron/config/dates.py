"""Holds what is shared by the two readers of calendar files, for date lists and for iCalendar."""

import codecs
import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from pycron.errors import PycronError
from pycron.schedule.calendar import BEGINNING, END
from pycron.schedule.zones import Zone
from pycron.text import one_line

MAX_EVENTS = 20_000


class Event(NamedTuple):
    """Holds one entry of a calendar: its first and last second, in Unix time, and its title."""

    first: int
    last: int
    title: str


class Dates(NamedTuple):
    """Holds a calendar file's events. All times are Unix seconds, with both ends included."""

    events: list[Event]
    # Repeating events are worked out for these seconds only.
    known_from: int = BEGINNING
    known_through: int = END
    warnings: Sequence[tuple[str, str]] = ()  # each with its hint


class CalendarError(PycronError):
    """Reports a bad calendar file. With `is_temporary`, reading the same file again may work."""

    def __init__(
        self, message: str, hint: str | None = None, line: int = 0, *, is_temporary: bool = False
    ) -> None:
        super().__init__(message, hint)
        self.line = line  # 0 if the error is about the whole file
        self.is_temporary = is_temporary


def decode(data: bytes) -> str:
    """Return a file's text, guessing its encoding.

    Dates are written in ASCII, so a wrong guess can garble a title, but cannot change a date.
    """
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    else:
        data = data.removeprefix(codecs.BOM_UTF8)
        try:
            # Some exporters break a long line in the middle of a character. Put it back together.
            text = re.sub(rb"(\r?\n[ \t])([\x80-\xbf]+)", rb"\2\1", data).decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    # Turn every kind of line ending into a newline.
    text = re.sub(r"(?<!\r)\r++\n|\r", "\n", text)
    # Drop byte-order marks, and the end-of-file mark of DOS.
    return text.replace("\ufeff", "").rstrip("\x1a")


def whole_days(first: date, last: date, zone: Zone) -> tuple[int, int]:
    """Return the first second of the day `first`, and the last second of the day `last`."""
    start = datetime.combine(first, time())
    end = datetime.combine(last + timedelta(1), time())
    return int(zone.instant_of(start)), int(zone.instant_of(end)) - 1


def title_of(text: str) -> str:
    """Return the text as one printable line, cut to 100 characters."""
    return one_line(" ".join(text.split())[:100])
