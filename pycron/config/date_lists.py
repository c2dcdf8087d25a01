"""Reads a calendar file that has one date or range a row: a plain list, or a spreadsheet's CSV.

A row's name is the text beside its date, such as "Christmas". The phrases come from
`skip-on-events` or `only-on-events`, and pick rows by their names.
"""

import re
from contextlib import suppress
from datetime import date

from pycron.config.dates import MAX_EVENTS, CalendarError, Dates, Event, title_of, whole_days
from pycron.config.picking import Picker
from pycron.schedule.zones import Zone

_DATE = r"[0-9]{4}(?:-[0-9]{2}-[0-9]{2}|/[0-9]{1,2}/[0-9]{1,2})"
_MIDNIGHT = r"[ T]0?0:00(?::00(?:\.0+)?)?"  # as spreadsheets and databases write a day
_DAYS = re.compile(
    rf"(?P<first>{_DATE})(?:{_MIDNIGHT})?(?:\s*\.\.\s*(?P<last>{_DATE}))?(?:\s+(?P<name>.*))?"
)
_ANY_DATE = re.compile(r"(?<![0-9])([0-9]{1,4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,4})(?![0-9])")
_RANGE_END = re.compile(r"(?:[-/~.\u2013\u2014]+|to|until|through)\s*[0-9]{1,2}\b", re.IGNORECASE)
_TIME = re.compile(r"\b[0-9]{1,2}:[0-9]{2}\b")
_YEAR = re.compile(r"\b20[0-9]{2}\b")
_HOW_TO_WRITE = (
    "write 2027-12-25 or 2027-12-24..2027-12-26, and put # before a comment;"
    " in a spreadsheet, give dates the format YYYY-MM-DD, and keep each cell to one line"
)


def read_dates(text: str, zone: Zone, phrases: tuple[str, ...] = ()) -> Dates:
    """Parse a list of dates, and return the days that the phrases pick.

    Errors quote no more than a date, since a file that was named by mistake may hold secrets.
    """
    lines = enumerate(text.split("\n"), 1)
    rows = [(number, line) for number, line in lines if _cells(_without_comment(line))]
    headings = _count_headings([_without_comment(line) for _, line in rows])
    if len(rows) - headings > MAX_EVENTS:
        first_line_too_many, _ = rows[headings + MAX_EVENTS]
        raise CalendarError(
            f"more than the limit of {MAX_EVENTS:,} dates", line=first_line_too_many
        )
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


def _without_comment(line: str) -> str:
    return line.partition("#")[0]


def _cells(row: str) -> list[str]:
    """Split a row at commas, semicolons, tabs and bars, and return the cells that are not empty.

    Unlike a CSV parser, this also splits inside quotes. That does no harm, since `_read_row` joins
    the cells of a name again.
    """
    cells = (cell.strip().strip('"').strip() for cell in re.split(r"[,;\t|]", row))
    return [cell for cell in cells if cell]


def _count_headings(rows: list[str]) -> int:
    """Return how many rows to skip at the top: a header such as `Date,Name`, and titles above it.

    A header has no digits. A title may hold a year, as in `Holidays 2027`, but no other digits. The
    rule is strict so that a badly written date is an error, and is not skipped in silence.
    """
    rows_through_header = 0
    for row_count, row in enumerate(rows, 1):
        has_other_digit_than_year = re.search(r"\d", _YEAR.sub("", row))
        if has_other_digit_than_year:  # the dates begin here
            return rows_through_header
        is_header = not _YEAR.search(row)
        if is_header:
            rows_through_header = row_count
    return 0  # no row looks like a date, so skip none, and let the first be reported as an error


def _read_row(row: str, *, has_header: bool) -> tuple[date, date, str]:
    """Return a row's first day, its last day and its name.

    The name is all of the row's other text. `2027-12-25,Christmas,UK # closed` has the name
    `Christmas, UK #closed`.
    """
    row, _, comment = row.partition("#")
    cells = _cells(row)
    starts_with_digit = re.match(r'[\s"]*[0-9]', row)
    days = _DAYS.fullmatch(cells[0]) if starts_with_digit else None
    if not days and has_header:  # in a table, the date may be in any column
        days = _find_date_cell(cells)
    if not days:
        raise _not_a_date(row)
    first = _read_date(days["first"])
    last = _read_date(days["last"] or days["first"])
    if last < first:
        raise CalendarError(f"the range {first}..{last} ends before it begins")
    date_cell = days[0]
    other_cells = [cell for cell in cells if cell != date_cell]
    name = ", ".join(filter(None, [days["name"], *other_cells]))
    _check_name(name, first)
    return first, last, " #".join(filter(None, [name, comment.strip()]))


def _find_date_cell(cells: list[str]) -> re.Match[str] | None:
    """Match the first cell that holds a date or a range, and nothing else."""
    for cell in cells:
        days = _DAYS.fullmatch(cell)
        if days and not days["name"]:
            return days
    return None


def _check_name(name: str, day: date) -> None:
    """Refuse a name that holds a second date or a time, since the row may not mean just `day`."""
    other_date = _ANY_DATE.search(name)
    if other_date or _RANGE_END.match(name):
        end = other_date[0] if other_date else "a later day"
        raise CalendarError(
            f"this could mean {day} alone, or every day from {day} to {end}",
            "write a range as FIRST..LAST, give each date a line, or put # before the name",
        )
    time = _TIME.search(name)
    if time:
        raise CalendarError(
            f"this could mean all of {day}, or only a part of it, from or until {time[0]}",
            "for the whole day, put # before the time; for hours, use an iCalendar file",
        )


def _not_a_date(row: str) -> CalendarError:
    """Return the error for a row with no valid date.

    If the row has a date that ends in its year, such as 3/4/2027, the error lists what it may mean.
    """
    found = _ANY_DATE.search(row)
    readings = _readings_with_year_last(found) if found else set()
    if not found or not readings:
        return CalendarError("this line is not a date or a range of dates", _HOW_TO_WRITE)
    hint = "write dates as YEAR-MONTH-DAY; in a spreadsheet, give the column the format YYYY-MM-DD"
    meanings = " or ".join(map(str, sorted(readings)))
    return CalendarError(f"{found[0]} does not begin with its year: it could be {meanings}", hint)


def _readings_with_year_last(numbers: re.Match[str]) -> set[date]:
    """Return the dates that three numbers give as MONTH/DAY/YEAR and as DAY/MONTH/YEAR."""
    ends_in_year = len(numbers[3]) in (2, 4)
    if not ends_in_year:
        return set()
    first, second, year = map(int, numbers.groups())
    if year <= 99:
        year += 2000
    readings = set()
    for month, day in (first, second), (second, first):
        with suppress(ValueError):
            readings.add(date(year, month, day))
    return readings


def _read_date(text: str) -> date:
    """Parse YEAR-MONTH-DAY or YEAR/MONTH/DAY, within the years 1900 to 2199."""
    try:
        day = date(*map(int, re.split("[-/]", text)))
    except ValueError:
        raise CalendarError(f"there is no date {text}", "write YEAR-MONTH-DAY") from None
    if not 1900 <= day.year <= 2199:
        raise CalendarError(f"year {day.year} is out of range (1900-2199)")
    return day
