"""Reading a calendar that has one date or range a row: a plain list, or a spreadsheet's CSV."""

import re
from contextlib import suppress
from datetime import date

from pycron.config.dates import MAX_EVENTS, CalendarError, Dates, Event, title_of, whole_days
from pycron.config.picking import Picker
from pycron.schedule.zones import Zone

_DATE = r"[0-9]{4}(?:-[0-9]{2}-[0-9]{2}|/[0-9]{1,2}/[0-9]{1,2})"
_MIDNIGHT = r"[ T]0?0:00(?::00(?:\.0+)?)?"  # as spreadsheets and databases write a day
_DAYS = re.compile(rf"({_DATE})(?:{_MIDNIGHT})?(?:\s*\.\.\s*({_DATE}))?(?:\s+(.*))?")
_ANY_DATE = re.compile(r"(?<![0-9])([0-9]{1,4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,4})(?![0-9])")
_RANGE_END = re.compile(r"(?:[-/~.\u2013\u2014]+|to|until|through)\s*[0-9]{1,2}\b", re.IGNORECASE)
_TIME = re.compile(r"\b[0-9]{1,2}:[0-9]{2}\b")
_YEAR = re.compile(r"\b20[0-9]{2}\b")
_HOW_TO_WRITE = (
    "write 2027-12-25 or 2027-12-24..2027-12-26, and put # before a comment;"
    " in a spreadsheet, give dates the format YYYY-MM-DD, and keep each cell to one line"
)


def read_dates(text: str, zone: Zone, phrases: tuple[str, ...] = ()) -> Dates:
    """Return the days that the phrases pick.

    No error quotes more than a date, since the wrong file may have been named.
    """
    lines = enumerate(text.split("\n"), 1)
    rows = [(number, line) for number, line in lines if _cells(line.partition("#")[0])]
    headings = _count_headings([line.partition("#")[0] for _, line in rows])
    if len(rows) - headings > MAX_EVENTS:
        line = rows[headings + MAX_EVENTS][0]
        raise CalendarError(f"more than the limit of {MAX_EVENTS:,} dates", line=line)
    picker = Picker(phrases)
    events = []
    for number, row in rows[headings:]:
        try:
            first, last, name = _read_row(row, has_header=headings > 0)
        except CalendarError as error:
            raise CalendarError(error.message, error.hint, number) from None
        if picker.picks(name):
            title = title_of(name) or (str(first) if first == last else f"{first}..{last}")
            events.append(Event(*whole_days(first, last, zone), title))
    return Dates(events, warnings=picker.warnings())


def _cells(row: str) -> list[str]:
    """Return the cells that are not empty. A name that is split here is joined again later."""
    cells = (cell.strip().strip('"').strip() for cell in re.split(r"[,;\t|]", row))
    return [cell for cell in cells if cell]


def _count_headings(rows: list[str]) -> int:
    """Count the rows down to the header. None of them may be a date that was written badly.

    So a header has no digit, and a title above it has none but a year's.
    """
    count = 0
    for index, row in enumerate(rows):
        if re.search(r"\d", _YEAR.sub("", row)):
            return count
        if not _YEAR.search(row):
            count = index + 1
    return 0  # with no date below it, it is no header


def _read_row(row: str, *, has_header: bool) -> tuple[date, date, str]:
    """Return a row's first day, its last day and its name."""
    row, _, comment = row.partition("#")
    cells = _cells(row)
    found = _DAYS.fullmatch(cells[0]) if re.match(r'[\s"]*[0-9]', row) else None
    if not found and has_header:  # in a table, the date may be in any column
        found = next((each for each in map(_DAYS.fullmatch, cells) if each and not each[3]), None)
    if not found:
        raise _not_a_date(row)
    first, last = _read_date(found[1]), _read_date(found[2] or found[1])
    if last < first:
        raise CalendarError(f"the range {first}..{last} ends before it begins")
    rest = ", ".join(filter(None, [found[3], *(cell for cell in cells if cell != found[0])]))
    _check_name(rest, first)
    return first, last, " #".join(filter(None, [rest, comment.strip()]))


def _check_name(name: str, day: date) -> None:
    """Refuse a name that may say more about when the event is."""
    if other := _ANY_DATE.search(name) or _RANGE_END.match(name):
        end = other[0] if other.re is _ANY_DATE else "a later day"
        raise CalendarError(
            f"this could mean {day} alone, or every day from {day} to {end}",
            "write a range as FIRST..LAST, give each date a line, or put # before the name",
        )
    if time := _TIME.search(name):
        raise CalendarError(
            f"this could mean all of {day}, or only a part of it, from or until {time[0]}",
            "for the whole day, put # before the time; for hours, use an iCalendar file",
        )


def _not_a_date(row: str) -> CalendarError:
    """Return the error for a row with no date, with each reading of one whose year is last."""
    found = _ANY_DATE.search(row)
    readings = set()
    if found and len(found[3]) in (2, 4):
        one, two, year = map(int, found.groups())
        for month, day in (one, two), (two, one):
            with suppress(ValueError):
                readings.add(date(year if year > 99 else 2000 + year, month, day))
    if not found or not readings:
        return CalendarError("this line is not a date or a range of dates", _HOW_TO_WRITE)
    hint = "write dates as YEAR-MONTH-DAY; in a spreadsheet, give the column the format YYYY-MM-DD"
    meanings = " or ".join(map(str, sorted(readings)))
    return CalendarError(f"{found[0]} does not begin with its year: it could be {meanings}", hint)


def _read_date(text: str) -> date:
    """Parse YEAR-MONTH-DAY or YEAR/MONTH/DAY, within the years 1900 to 2199."""
    try:
        day = date(*map(int, re.split("[-/]", text)))
    except ValueError:
        raise CalendarError(f"there is no date {text}", "write YEAR-MONTH-DAY") from None
    if not 1900 <= day.year <= 2199:
        raise CalendarError(f"year {day.year} is out of range (1900-2199)")
    return day
