"""Reads the calendar files that jobs name in `skip-on` and `only-on`.

A load is one reading of all of a scheduler's files. A calendar that breaks between loads keeps its
last good dates. The phrases come from `skip-on-events` or `only-on-events`, and pick events by
their text.
"""

import errno
import json
import os
import subprocess
import sys
import time
import zlib
from functools import partial
from typing import NamedTuple

from pycron.config.date_lists import read_dates
from pycron.config.dates import CalendarError, Dates, Event, decode
from pycron.config.problems import Problem
from pycron.config.secret_files import read_file
from pycron.errors import PycronError, require_extra
from pycron.runtime.file_timeout import with_timeout
from pycron.schedule.zones import Zone

_MAX_FILE = 8 << 20
_ICAL_TIMEOUT = 20
Version = tuple[int, ...]  # changes whenever the file does
_Contents = tuple[Dates, int]  # a calendar's dates, and a digest of its text


class _Request(NamedTuple):
    """Identifies one reading of a calendar file, and is the key of every cache here."""

    path: str
    user: str | None  # whose rights it is opened with
    zone: Zone
    phrases: tuple[str, ...]  # these pick the file's events


class _Parsed(NamedTuple):
    """Holds the result of parsing a text. It is reused until the text or the year changes."""

    digest: int
    year: int
    result: Dates | CalendarError


class CalendarFiles:
    """Reads each calendar once in a load, and keeps its last good version across loads."""

    def __init__(self) -> None:
        self.versions_read: dict[str, Version] = {}  # by path, in this load
        self.problems: list[Problem] = []  # of the files whose last good dates are in use
        self._results: dict[_Request, _Contents | CalendarError] = {}  # of this load
        # Kept from one load to the next: each file's latest parse, so that an unchanged file is not
        # parsed again, and its last good contents, to use if the file breaks.
        self._parsed: dict[_Request, _Parsed] = {}
        self._last_good: dict[_Request, _Contents] = {}

    def current_versions(self) -> dict[str, Version]:
        """Return the current version of each file that the last load read."""
        return {path: _version(path) for path in self.versions_read}

    def begin_load(self) -> None:
        """Clear the last load's results, and forget any file that the last load did not use."""
        in_use = self._results
        self._parsed = {key: parsed for key, parsed in self._parsed.items() if key in in_use}
        self._last_good = {key: good for key, good in self._last_good.items() if key in in_use}
        self.versions_read = {}
        self.problems = []
        self._results = {}

    def read(
        self, path: str, user: str | None, zone: Zone, now: int, phrases: tuple[str, ...]
    ) -> tuple[Dates, int]:
        """Return a calendar's dates and a digest of its text. Raise if it has no good version."""
        request = _Request(path, user, zone, phrases)
        if request not in self._results:
            self.versions_read.setdefault(path, _version(path))
            self._results[request] = self._read_or_fall_back(request, now)
        result = self._results[request]
        if isinstance(result, CalendarError):
            place = f"{path}:{result.line}: " if result.line else ""
            raise PycronError(place + result.message, result.hint)
        return result

    def _read_or_fall_back(self, request: _Request, now: int) -> _Contents | CalendarError:
        """Return a file's contents. If it is broken, return its last good ones, or the error."""
        try:
            text = decode(read_file("the calendar", request.path, _MAX_FILE, request.user))
        except PycronError as error:
            timed_out = isinstance(error.__context__, TimeoutError)
            return self._fall_back(request, CalendarError(error.message, is_temporary=timed_out))
        parsed = self._parse_if_changed(text, request, now)
        if isinstance(parsed.result, CalendarError):
            return self._fall_back(request, parsed.result)
        self._last_good[request] = parsed.result, parsed.digest
        return parsed.result, parsed.digest

    def _parse_if_changed(self, text: str, request: _Request, now: int) -> _Parsed:
        """Parse a text, or reuse the last result, since parsing iCalendar is slow.

        A new year needs a new parse too: repeating events are worked out for the years around now.
        """
        digest = zlib.crc32(text.encode())
        year = time.gmtime(now).tm_year
        cached = self._parsed.get(request)
        if cached and cached.digest == digest and cached.year == year:
            return cached
        self._parsed.pop(request, None)
        result = _parse(text, request, now)
        parsed = _Parsed(digest, year, result)
        is_worth_retrying = isinstance(result, CalendarError) and result.is_temporary
        if not is_worth_retrying:
            self._parsed[request] = parsed
        return parsed

    def _fall_back(self, request: _Request, error: CalendarError) -> _Contents | CalendarError:
        """Return a broken file's last good contents, and add its error to `problems`.

        If the file was never good, return the error instead, for `read` to raise.
        """
        if request not in self._last_good:
            return error
        # The scheduler retries a load whose error has EAGAIN, even if no file changes.
        code = errno.EAGAIN if error.is_temporary else None
        problem = Problem(request.path, error.line, "error", error.message, error.hint, errno=code)
        if problem not in self.problems:
            self.problems.append(problem)
        return self._last_good[request]


def _version(path: str) -> Version:
    """Return a value that changes when the file does, or () if the file cannot be looked at.

    The value also changes each year. That causes a reload, which works out the file's repeating
    events for one more year.
    """
    try:
        status = with_timeout(path, partial(os.stat, path))
    except OSError:
        return ()
    year = time.gmtime().tm_year
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, year


def _parse(text: str, request: _Request, now: int) -> Dates | CalendarError:
    """Parse a text as iCalendar or as a list of dates.

    An error is returned and not raised, so that it can be cached like any other result.
    """
    if not text.strip():  # as a failed download leaves it
        return CalendarError(
            f"the calendar {request.path} is empty", "for no dates, write a comment"
        )
    is_ical = request.path.lower().endswith(".ics") or text.lstrip()[:6].upper() == "BEGIN:"
    try:
        if is_ical:
            return _read_ical(text, request, now)
        return read_dates(text, request.zone, request.phrases)
    except CalendarError as error:
        # An error with a line number gets PATH:LINE from `CalendarFiles`. If it has none, put the
        # path in its message here.
        message = error.message if error.line else f"{request.path}: {error.message}"
        return CalendarError(message, error.hint, error.line, is_temporary=error.is_temporary)
    except PycronError as error:
        return CalendarError(error.message, error.hint)


def _read_ical(text: str, request: _Request, now: int) -> Dates:
    """Parse iCalendar in a child process, which can be timed out and frees its memory on exit."""
    require_extra("calendars", "an iCalendar file", "icalendar", "recurring_ical_events")
    # -P keeps the working directory off the import path. -E makes the child ignore PYTHONPATH, and
    # is passed on if this process ignores it too.
    flags = "-EP" if sys.flags.ignore_environment else "-P"
    arguments = [text, request.zone.name, now, request.phrases, _ICAL_TIMEOUT]
    try:
        output = subprocess.run(
            [sys.executable, flags, "-m", "pycron.config.ical"],
            input=json.dumps(arguments).encode(),
            capture_output=True,
            start_new_session=True,
            timeout=_ICAL_TIMEOUT,
        ).stdout
        # Only the output counts: the scheduler reaps every child, so the status may be lost.
        answer = json.loads(output)
    except subprocess.TimeoutExpired:
        hint = "look for an event that repeats very often"
        raise CalendarError(f"its events took over {_ICAL_TIMEOUT}s to work out", hint) from None
    except OSError as error:
        raise CalendarError(
            f"cannot start its reader: {error.strerror}", is_temporary=True
        ) from None
    except ValueError:
        raise CalendarError("the iCalendar library could not read it") from None
    if "error" in answer:
        message, error_hint, line = answer["error"]
        raise CalendarError(message, error_hint, line)
    events, known_from, known_through, warnings = answer["dates"]
    return Dates([Event(*each) for each in events], known_from, known_through, warnings)
