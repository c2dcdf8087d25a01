"""What a calendar file says, and what the readers of both kinds share."""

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
    """Reports a bad calendar file. With `may_pass`, the cause may be temporary."""

    def __init__(
        self, message: str, hint: str | None = None, line: int = 0, *, may_pass: bool = False
    ) -> None:
        super().__init__(message, hint)
        self.line, self.may_pass = line, may_pass


def decode(data: bytes) -> str:
    """Return a file's text, guessing its encoding.

    Only titles can hold more than ASCII, so a wrong guess moves no date.
    """
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    else:
        data = data.removeprefix(codecs.BOM_UTF8)
        try:  # some exporters fold a line in the middle of a character
            text = re.sub(rb"(\r?\n[ \t])([\x80-\xbf]+)", rb"\2\1", data).decode()
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    return re.sub(r"(?<!\r)\r++\n|\r", "\n", text).replace("\ufeff", "").rstrip("\x1a")


def whole_days(first: date, last: date, zone: Zone) -> tuple[int, int]:
    """Return the first and last second of those days."""
    start, end = (datetime.combine(day, time()) for day in (first, last + timedelta(1)))
    return int(zone.instant_of(start)), int(zone.instant_of(end)) - 1


def title_of(text: str) -> str:
    """Return the text as one printable line, cut to 100 characters."""
    return one_line(" ".join(text.split())[:100])
