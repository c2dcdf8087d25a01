"""Turns a job's `starts`, `ends`, `skip-on` and `only-on` into the times that it leaves out.

A slot is a time at which a job is due. Times are Unix seconds, and intervals include both ends.
"""

import zlib
from collections.abc import Callable
from datetime import date

from pycron.config.dates import Dates, whole_days
from pycron.config.problems import Report
from pycron.errors import PycronError
from pycron.model.options import Options
from pycron.schedule.calendar import BEGINNING, END, Calendar, LeftOut, Rule, disjoint
from pycron.schedule.triggers import Schedule
from pycron.schedule.zones import Zone, parse_instant
from pycron.text import valid

# Takes a calendar file's path and the phrases that pick its events. Returns its dates, and a digest
# of its text.
_ReadFile = Callable[[str, tuple[str, ...]], tuple[Dates, int]]


def build_calendar(
    options: Options, zone: Zone, now: int, read: _ReadFile, report: Report
) -> Calendar:
    """Return the times that a job leaves out: before `starts`, after `ends`, and by its files."""
    first = BEGINNING
    last = END
    if options.starts:
        first, _ = _seconds_of(options.starts, zone)
    if options.ends:
        _, last = _seconds_of(options.ends, zone)
    if last < first:
        raise PycronError(f"ends={options.ends} is before starts={options.starts}")
    from_files, digest = _read_files(options, now, read, report)
    before = [LeftOut(BEGINNING, first - 1, "starts", options.starts)] if options.starts else []
    between = Calendar(disjoint(from_files)).cut_to(first, last)
    after = [LeftOut(last + 1, END, "ends", options.ends)] if options.ends else []
    return Calendar([*before, *between, *after], digest)


def _read_files(
    options: Options, now: int, read: _ReadFile, report: Report
) -> tuple[list[LeftOut], int]:
    """Return what the `skip-on` and `only-on` files leave out, and one digest of their texts."""
    intervals = []
    digest = 0
    files: dict[Rule, tuple[str | None, tuple[str, ...]]] = {
        "skip-on": (options.skip_on, options.skip_on_events),
        "only-on": (options.only_on, options.only_on_events),
    }
    for rule, (path, phrases) in files.items():
        if not path:
            continue
        dates, text_digest = read(path, phrases)
        for message, hint in dates.warnings:
            report.warn(f"{path}: {message}", hint)
        if not any(event.last > now for event in dates.events):
            report.warn(f"the calendar {path} has no date in the future", "add the next ones")
        intervals += _left_out_by(rule, valid(path), dates)
        digest = zlib.crc32(text_digest.to_bytes(4), digest)
    return intervals, digest


def warn_if_no_slot(schedule: Schedule, calendar: Calendar, now: int, report: Report) -> None:
    """Warn if a job has slots to come, and its calendar leaves out every one."""
    has_slots = schedule.next_after(now)
    if has_slots and calendar.run_times(schedule).next_after(now) is None:
        hint = "see its starts, ends, skip-on and only-on"
        report.warn("this job will never run: every slot to come is left out", hint)


def _seconds_of(text: str, zone: Zone) -> tuple[int, int]:
    """Return the first and last second of a written date.

    If the text also has a time of day, return that instant twice.
    """
    try:
        day = date.fromisoformat(text)
    except ValueError:
        instant = int(parse_instant(text, zone))
        return instant, instant
    return whole_days(day, day, zone)


def _left_out_by(rule: Rule, path: str, dates: Dates) -> list[LeftOut]:
    """Return the intervals that one calendar file leaves out.

    For `skip-on` those are the file's events, and for `only-on` the gaps between its events.
    Repeating events are worked out for some years only. Any day outside those years might be a day
    off, so all of that time is left out too, under the rule "unread".
    """
    events = disjoint(
        LeftOut(first, last, rule, path, title) for first, last, title in dates.events
    )
    left_out = []
    # `split` cuts the known range into pieces, each with the event that covers it, or None.
    for first, last, event in Calendar(events).split(dates.known_from, dates.known_through):
        if rule == "skip-on" and event:
            left_out.append(event._replace(first=first, last=last))
        elif rule == "only-on" and not event:
            left_out.append(LeftOut(first, last, rule, path))
    if dates.known_from > BEGINNING:
        left_out.append(LeftOut(BEGINNING, dates.known_from - 1, "unread", path))
    if dates.known_through < END:
        left_out.append(LeftOut(dates.known_through + 1, END, "unread", path))
    return left_out
