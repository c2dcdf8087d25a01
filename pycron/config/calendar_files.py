"""The calendar files that jobs name. One that breaks keeps its last good version."""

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
_MOST_SECONDS = 20
Version = tuple[int, ...]


class _Request(NamedTuple):
    """Identifies one reading of a calendar file, and is the key of every cache here."""

    path: str
    user: str | None  # whose rights it is opened with
    zone: Zone
    phrases: tuple[str, ...]  # that pick its events


class _Parsed(NamedTuple):
    digest: int
    year: int
    result: Dates | CalendarError


class CalendarFiles:
    """Reads each calendar once in a load, and keeps its last good version across loads."""

    def __init__(self) -> None:
        self.seen: dict[str, Version] = {}  # how each looked when it was last read
        self.problems: list[Problem] = []  # of those whose last good version is in use
        self._answers: dict[_Request, tuple[Dates, int] | CalendarError] = {}
        self._parsed: dict[_Request, _Parsed] = {}
        self._last_good: dict[_Request, tuple[Dates, int]] = {}

    def look(self) -> dict[str, Version]:
        """Return the current version of each file that the last load read."""
        return {path: _version(path) for path in self.seen}

    def begin(self) -> None:
        """Start a load. Files that no job named in the last one are forgotten."""
        self._parsed = {key: each for key, each in self._parsed.items() if key in self._answers}
        self._last_good = {k: each for k, each in self._last_good.items() if k in self._answers}
        self.seen, self.problems, self._answers = {}, [], {}

    def read(
        self, path: str, user: str | None, zone: Zone, now: int, phrases: tuple[str, ...]
    ) -> tuple[Dates, int]:
        """Return a calendar's dates, and a digest of its text."""
        if (asked := _Request(path, user, zone, phrases)) not in self._answers:
            self.seen.setdefault(path, _version(path))
            self._answers[asked] = self._answer(asked, now)
        if isinstance(answer := self._answers[asked], CalendarError):
            place = f"{path}:{answer.line}: " if answer.line else ""
            raise PycronError(place + answer.message, answer.hint)
        return answer

    def _answer(self, asked: _Request, now: int) -> tuple[Dates, int] | CalendarError:
        """Read a file, and return its dates and digest, or else its last good ones or the error.

        The text is parsed again only if it or the year has changed, or the last error may be
        temporary.
        """
        try:
            text = decode(read_file("the calendar", asked.path, _MAX_FILE, asked.user))
        except PycronError as error:
            may_pass = isinstance(error.__context__, TimeoutError)
            return self._fall_back(asked, CalendarError(error.message, may_pass=may_pass))
        digest, parsed = zlib.crc32(text.encode()), self._parsed.pop(asked, None)
        year = time.gmtime(now).tm_year
        if not parsed or (parsed.digest, parsed.year) != (digest, year):
            parsed = _Parsed(digest, year, _parse(text, asked, now))
        if isinstance(parsed.result, Dates) or not parsed.result.may_pass:
            self._parsed[asked] = parsed
        if isinstance(parsed.result, CalendarError):
            return self._fall_back(asked, parsed.result)
        self._last_good[asked] = parsed.result, digest
        return parsed.result, digest

    def _fall_back(
        self, asked: _Request, error: CalendarError
    ) -> tuple[Dates, int] | CalendarError:
        """Return the last good version and record the error.

        With no such version, return the error.
        """
        if asked not in self._last_good:
            return error
        number = errno.EAGAIN if error.may_pass else None
        problem = Problem(asked.path, error.line, "error", error.message, error.hint, errno=number)
        if problem not in self.problems:
            self.problems.append(problem)
        return self._last_good[asked]


def _version(path: str) -> Version:
    """Return a value that changes with the file, and each year, to extend repeating events."""
    try:
        status = with_timeout(path, partial(os.stat, path))
    except OSError:
        return ()
    year = time.gmtime().tm_year
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, year


def _parse(text: str, asked: _Request, now: int) -> Dates | CalendarError:
    """Parse a text as iCalendar or as a list of dates. An error is returned, not raised."""
    if not text.strip():  # as a failed download leaves it
        return CalendarError(f"the calendar {asked.path} is empty", "for no dates, write a comment")
    is_ical = asked.path.lower().endswith(".ics") or text.lstrip()[:6].upper() == "BEGIN:"
    try:
        if is_ical:
            return _read_ical(text, asked, now)
        return read_dates(text, asked.zone, asked.phrases)
    except CalendarError as error:
        message = error.message if error.line else f"{asked.path}: {error.message}"
        return CalendarError(message, error.hint, error.line, may_pass=error.may_pass)
    except PycronError as error:
        return CalendarError(error.message, error.hint)


def _read_ical(text: str, asked: _Request, now: int) -> Dates:
    """Parse iCalendar in a child process, which can be timed out and frees its memory on exit."""
    require_extra("calendars", "an iCalendar file", "icalendar", "recurring_ical_events")
    flags = "-EP" if sys.flags.ignore_environment else "-P"
    try:
        output = subprocess.run(
            [sys.executable, flags, "-m", "pycron.config.ical"],
            input=json.dumps([text, asked.zone.name, now, asked.phrases, _MOST_SECONDS]).encode(),
            capture_output=True,
            start_new_session=True,
            timeout=_MOST_SECONDS,
        ).stdout
        answer = json.loads(output)  # the supervisor may have reaped the exit status
    except subprocess.TimeoutExpired:
        hint = "look for an event that repeats very often"
        raise CalendarError(f"its events took over {_MOST_SECONDS}s to work out", hint) from None
    except OSError as error:
        raise CalendarError(f"cannot start its reader: {error.strerror}", may_pass=True) from None
    except ValueError:
        raise CalendarError("the iCalendar library could not read it") from None
    if "error" in answer:
        raise CalendarError(*answer["error"])
    events, known_from, known_through, warnings = answer["dates"]
    return Dates([Event(*each) for each in events], known_from, known_through, warnings)
