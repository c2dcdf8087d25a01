"""Reads an iCalendar file. It runs as a child process, with JSON on stdin and stdout.

A series is an event together with its repeats and its moved occurrences. The phrases come from
`skip-on-events` or `only-on-events`, and pick events by their text.
"""

import contextlib
import json
import re
import resource
import sys
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Any

import icalendar
import recurring_ical_events

from pycron.config.dates import MAX_EVENTS, CalendarError, Dates, Event, title_of, whole_days
from pycron.config.picking import Picker
from pycron.schedule.calendar import BEGINNING, END
from pycron.schedule.zones import Zone, get_zone
from pycron.text import plural

_YEARS_EACH_WAY = 5
_DAY = timedelta(1)
_ANY_OFFSET = timedelta(2)  # more than any two zones differ
_MAX_MEMORY = 1 << 30
_ALL_TIME = date(1971, 1, 1), date(2200, 1, 1)
_TIME_PROPERTIES = ("DTSTART", "DTEND", "DURATION", "RRULE", "RDATE", "EXDATE", "RECURRENCE-ID")
_EXPORT_AGAIN = "export or download it again"


def read_ical(text: str, zone: Zone, now: int, phrases: tuple[str, ...] = ()) -> Dates:
    """Parse iCalendar, and return the occurrences that the phrases pick.

    A series may repeat for ever, so it is worked out only within a window of years around now. If
    any series goes beyond the window, the result's `known_from` or `known_through` is set to that
    edge of the window.
    """
    today = datetime.fromtimestamp(now, UTC).date()
    first_day = date(today.year - _YEARS_EACH_WAY, 1, 1)
    end_day = date(today.year + _YEARS_EACH_WAY, 1, 1)
    first_second, last_second = whole_days(first_day, end_day - _DAY, zone)
    # With a margin, since an event's zone may differ from the job's.
    window_start = first_day - _ANY_OFFSET
    window_end = end_day + _ANY_OFFSET
    picker = Picker(phrases)
    past_flaws: list[CalendarError] = []
    events: list[Event] = []
    known_from = BEGINNING
    known_through = END
    for line, series in _series(text):
        if not _may_be_picked(series, picker):
            continue
        flaw = next(_flaws(series, line), None)
        if flaw:
            # A flaw is an error while the series may still occur, and a warning once it is over.
            if not _is_over(series, today - _ANY_OFFSET):
                raise flaw
            past_flaws.append(flaw)
            continue
        repeating = [event for event in series.subcomponents if "RRULE" in event]
        window = (window_start, window_end) if repeating else _ALL_TIME
        try:
            events += _picked_occurrences(series, window, picker, zone)
        except Exception as error:
            raise CalendarError(f"cannot read this event: {_brief(error)}", line=line) from None
        if len(events) > MAX_EVENTS:
            raise CalendarError(f"more than the limit of {MAX_EVENTS:,} occurrences", line=line)
        if any(_date_of(event["DTSTART"].dt) < window_start for event in repeating):
            known_from = first_second
        if any(_may_outlast(event, window_end) for event in repeating):
            known_through = last_second
    warnings = picker.warnings()
    if past_flaws:
        warnings.append(_warning_about(past_flaws))
    return Dates(events, known_from, known_through, warnings)


def _may_be_picked(series: Any, picker: Picker) -> bool:
    """Tell whether the phrases pick any event of a series.

    An event with a line that could not be parsed counts too, since that line may hold a phrase.
    """
    # Build a list, so that `any` does not stop early. The picker must see every event, since it
    # warns of phrases that no event had.
    picked = [picker.picks(*_texts(event)) for event in series.subcomponents]
    return any(picked) or any(event.errors for event in series.subcomponents)


def _picked_occurrences(
    series: Any, window: tuple[date, date], picker: Picker, zone: Zone
) -> list[Event]:
    """Return a series' occurrences between two days that are picked, and not cancelled."""
    return [
        _as_event(occurrence, zone)
        for occurrence in recurring_ical_events.of(series).between(*window)
        if not _is_cancelled(occurrence) and picker.picks(*_texts(occurrence))
    ]


def _warning_about(past_flaws: list[CalendarError]) -> tuple[str, str]:
    """Return one message and hint for all of the past events that could not be read."""
    first = past_flaws[0]
    count = plural(len(past_flaws), "past event")
    message = f"cannot read {count}, first at line {first.line}: {first.message}"
    return message, "no coming slot is affected, but a backfill or a catch-up may be"


def _series(text: str) -> Iterator[tuple[int, Any]]:
    """Yield the line number of each series, and the series as a calendar of its own.

    A series that is cancelled as a whole is left out.
    """
    # The library keeps no line numbers, so pair its events with the text's, in order.
    rows = [row.rstrip().upper() for row in text.split("\n")]
    event_lines = (number for number, row in enumerate(rows, 1) if row == "BEGIN:VEVENT")
    for calendar in _parse(text):
        for line, events in _group_by_series(calendar, event_lines):
            # An event with a RECURRENCE-ID only changes one occurrence of an original.
            originals = [event for event in events if "RECURRENCE-ID" not in event]
            if originals and all(map(_is_cancelled, originals)):
                continue
            series = icalendar.Calendar(calendar)  # a copy of its properties, such as its zone
            series.subcomponents = events
            yield line, series


def _group_by_series(calendar: Any, event_lines: Iterator[int]) -> list[tuple[int, list[Any]]]:
    """Return the first line and the events of each series. Raise if an event has bad dates.

    The events of a series share a UID. But some holiday sites give every event the same one, so
    an event that does not recur is a series of its own.
    """
    groups: dict[object, tuple[int, list[Any]]] = {}
    for event in calendar.walk("VEVENT"):
        line = next(event_lines, 0)
        _refuse_if_undated(event, line)
        recurs = any(name in event for name in ("RRULE", "RDATE", "RECURRENCE-ID"))
        key = str(event["UID"]) if recurs and "UID" in event else object()  # `object()` is unique
        _, events = groups.setdefault(key, (line, []))
        events.append(event)
    return list(groups.values())


def _parse(text: str) -> Any:
    """Return the calendars in a text. Raise if it is cut short or is not iCalendar."""
    if not text.lstrip().upper().startswith("BEGIN:VCALENDAR"):
        raise CalendarError("this is not iCalendar: BEGIN:VCALENDAR is missing", _EXPORT_AGAIN, 1)
    if not text.rstrip().upper().endswith("END:VCALENDAR"):
        last_line = text.rstrip().count("\n") + 1
        raise CalendarError("it is cut short: END:VCALENDAR is missing", _EXPORT_AGAIN, last_line)
    # Remove the blanks that editors leave at the ends of lines. Keep them if the next line is
    # indented: in iCalendar that continues the line, so the blanks are part of its text.
    tidy = re.sub(r"(?<![ \t])[ \t]++(?=\n(?![ \t]))", "", text.strip()) + "\n"
    try:
        calendars = icalendar.Calendar.from_ical(tidy.encode(), multiple=True)
    except Exception as error:  # an odd TZID or parameter can raise anything
        raise CalendarError(f"this is not valid iCalendar: {_brief(error)}") from None
    if not calendars:
        raise CalendarError("a BEGIN has no END", _EXPORT_AGAIN)
    return calendars


def _refuse_if_undated(event: Any, line: int) -> None:
    """Raise if an event's dates cannot be read, since the library would silently lose its days.

    An event that only cancels one occurrence of a series may lack a DTSTART. That is no error, and
    this function sets its DTSTART to the time of the occurrence that it cancels.
    """
    for name, error in event.errors:
        # A garbled line has no property name, so look for one in the error, which quotes the line.
        possible_names = [name] if name else re.findall(r"[\w-]+", error)
        if any(each.upper() in _TIME_PROPERTIES for each in possible_names):
            message = f"cannot read this event's {name or 'lines'}: {_brief(error)}"
            raise CalendarError(message, line=line)
    if "DTSTART" not in event:
        if "RECURRENCE-ID" not in event or not _is_cancelled(event):
            raise CalendarError("this event has no DTSTART", line=line)
        event["DTSTART"] = event["RECURRENCE-ID"]
    for name in ("DTSTART", "DTEND"):
        value = event.get(name)
        if isinstance(value, list):
            raise CalendarError(f"this event has more than one {name}", line=line)
        if value is not None and not isinstance(getattr(value, "dt", None), date):
            raise CalendarError(f"this event's {name} is not a date or a time", line=line)


def _flaws(series: Any, line: int) -> Iterator[CalendarError]:
    """Yield an error for each broken line, unknown zone and backward event in a series.

    With these flaws the series' dates are still roughly known. So the caller can tell whether the
    series is over, and if it is, gives only a warning.
    """
    for event in series.subcomponents:
        for name, error in event.errors:
            if not name:
                yield CalendarError(f"cannot read this event's lines: {_brief(error)}", line=line)
        for value in filter(None, (event.get("DTSTART"), event.get("DTEND"))):
            zone = value.params.get("TZID")
            # The library drops a TZID that it does not know, and returns a naive time.
            is_zone_unknown = zone and isinstance(value.dt, datetime) and not value.dt.tzinfo
            if is_zone_unknown and not _is_all_day(event):
                hint = f"change its TZID to a name such as Europe/Berlin, or {_EXPORT_AGAIN}"
                yield CalendarError(f"unknown time zone '{title_of(zone)}'", hint, line)
        if _runs_backwards(event):  # the library would swap the two, and cover all between
            yield CalendarError("this event ends before it starts", line=line)


def _is_over(series: Any, day: date) -> bool:
    """Say whether every occurrence is known to have ended before that day."""
    try:
        return next(recurring_ical_events.of(series).after(day), None) is None
    except Exception:  # the series is known to have a flaw, which the caller then raises
        return False


def _texts(event: Any) -> Iterator[str]:
    """Yield an event's name, description and categories."""
    for name in ("SUMMARY", "DESCRIPTION", "CATEGORIES"):
        values = event.get(name, [])
        for value in values if isinstance(values, list) else [values]:
            yield from map(str, getattr(value, "cats", [value]))  # `cats` lists the categories


def _is_all_day(event: Any) -> bool:
    """Tell whether an event covers whole days, as opposed to hours."""
    start = event["DTSTART"].dt
    if not isinstance(start, datetime):
        return True
    # Outlook writes some whole days as midnight to midnight in its own zone.
    is_marked = str(event.get("X-MICROSOFT-CDO-ALLDAYEVENT")).upper() == "TRUE"
    return is_marked and not (start.hour or start.minute)


def _runs_backwards(event: Any) -> bool:
    """Tell whether an event ends before it starts."""
    if "DTEND" not in event:
        length = getattr(event.get("DURATION"), "dt", None)
        return isinstance(length, timedelta) and length < timedelta(0)
    start = event["DTSTART"].dt
    end = event["DTEND"].dt
    try:
        return bool(end < start)
    except TypeError:  # only one of them has a time, or a zone
        return _date_of(end) < _date_of(start)


def _as_event(occurrence: Any, zone: Zone) -> Event:
    """Convert one occurrence to its first second, its last second and its title.

    An occurrence with no length still covers one day if it is all-day, and otherwise one second.
    """
    start = occurrence["DTSTART"].dt
    end = occurrence["DTEND"].dt  # the first moment after the event
    title = title_of(str(occurrence.get("SUMMARY", ""))) or str(_date_of(start))
    if _is_all_day(occurrence):
        first_day = _date_of(start)
        just_before_end = end - (timedelta(seconds=1) if isinstance(end, datetime) else _DAY)
        last_day = max(first_day, _date_of(just_before_end))
        return Event(*whole_days(first_day, last_day, zone), title)
    first = int(zone.instant_of(start))
    last = max(first, int(zone.instant_of(end)) - 1)
    return Event(first, last, title)


def _may_outlast(event: Any, day: date) -> bool:
    """Tell whether a repeating event may still recur on or after that day."""
    rules = event["RRULE"] if isinstance(event["RRULE"], list) else [event["RRULE"]]
    return any("UNTIL" not in rule or _date_of(rule["UNTIL"][0]) >= day for rule in rules)


def _is_cancelled(event: Any) -> bool:
    return str(event.get("STATUS")).upper() == "CANCELLED"


def _date_of(moment: date) -> date:
    return moment.date() if isinstance(moment, datetime) else moment


def _brief(error: object) -> str:
    """Return an error's text as one short line."""
    return title_of(str(error) or type(error).__name__)


def _set_limit(kind: int, most: int) -> None:
    """Set a resource limit of this process, if it may."""
    with contextlib.suppress(ValueError, OSError):  # the limit is lower already
        resource.setrlimit(kind, (most, most))


def main() -> None:
    """Answer the request on stdin with the dates, or the error, as JSON on stdout."""
    _set_limit(resource.RLIMIT_AS, _MAX_MEMORY)
    text, zone, now, phrases, seconds = json.load(sys.stdin)
    # Some RRULEs search for ever. The parent times us out, but it may be killed before it can.
    _set_limit(resource.RLIMIT_CPU, seconds + 1)
    try:
        print(json.dumps({"dates": read_ical(text, get_zone(zone), now, tuple(phrases))}))
    except CalendarError as error:
        print(json.dumps({"error": [error.message, error.hint, error.line]}))


if __name__ == "__main__":
    main()
