"""What a calendar file says, and reading the kind that has one date or range a line."""

import codecs
import re
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from pycron.errors import PycronError
from pycron.schedule.calendar import BEGINNING, END
from pycron.schedule.zones import Zone
from pycron.text import one_line

MAX_EVENTS = 20_000
_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_LINE = re.compile(rf'"?({_DATE})(?:\s*\.\.\s*({_DATE}))?"?[\s,;]*(?:#(.*))?')


class Event(NamedTuple):
    first: int
    last: int
    title: str


class Dates(NamedTuple):
    events: list[Event]
    # Repeating events are worked out for these seconds only.
    known_from: int = BEGINNING
    known_through: int = END


class CalendarError(PycronError):
    def __init__(
        self, message: str, hint: str | None = None, line: int = 0, *, may_pass: bool = False
    ) -> None:
        super().__init__(message, hint)
        self.line, self.may_pass = line, may_pass


def decode(data: bytes) -> str:
    """Guess the encoding. Only titles can hold more than ASCII, so a mistake moves no date."""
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
    return one_line(" ".join(text.split())[:100])


def read_dates(text: str, zone: Zone) -> Dates:
    events = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.strip(",;") and not line.startswith("#"):
            events.append(_read_line(line, number, zone))
        if len(events) > MAX_EVENTS:
            raise CalendarError(f"more than the limit of {MAX_EVENTS:,} dates", line=number)
    return Dates(events)


def _read_line(line: str, number: int, zone: Zone) -> Event:
    """Read a date or range. No error quotes the line: the wrong file may have been named."""
    if not (found := _LINE.fullmatch(line)):
        hint = "write 2027-12-25 or 2027-12-24..2027-12-26, and put # before a comment"
        raise CalendarError("this line is not a date or a range of dates", hint, number)
    written = found[1], found[2] or found[1]
    first, last = (_read_date(each, number) for each in written)
    if last < first:
        raise CalendarError(f"the range {first}..{last} ends before it begins", line=number)
    title = title_of(found[3] or "") or "..".join(dict.fromkeys(written))
    return Event(*whole_days(first, last, zone), title)


def _read_date(text: str, number: int) -> date:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise CalendarError(f"there is no date {text}", "write YEAR-MONTH-DAY", number) from None
    if not 1900 <= day.year <= 2199:
        raise CalendarError(f"year {day.year} is out of range (1900-2199)", line=number)
    return day
