"""Writes log lines as text, JSON or logfmt, in pycron's style or in supercronic's (logrus).

An event is a line of the scheduler's own. Output is a chunk of whole lines that a job printed. Each
line of output is "tagged" with the time and the job, by one `replace` for the whole chunk. `at` is
a Unix time, and `fields` are a line's other keys and values.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import lru_cache
from itertools import groupby
from typing import Any

from pycron.log.escaping import for_json, for_terminal, quoted
from pycron.schedule.zones import Zone
from pycron.text import one_line, printable, valid

Fields = Mapping[str, Any]
_BARE = r"[\w./@^+-]++"  # a value that logfmt writes without quotes
_BARE_VALUE = re.compile(_BARE, re.ASCII)
_BARE_LINES = re.compile(rf'(\n"{_BARE}"(?:\n"{_BARE}")*+)'.encode())
_COLOURS = {"error": "31", "warning": "33", "succeeded": "32", "debug": "2"}


def _tagged(prefix: bytes, lines: bytes, suffix: bytes = b"\n") -> bytes:
    """Put `prefix` before each of the lines, and `suffix` in place of each one's newline."""
    return b"".join([prefix, lines[:-1].replace(b"\n", suffix + prefix), suffix])


class Format(ABC):
    """Turns events and jobs' output into the bytes of log lines."""

    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        # The last second that `stamp` formatted, and the result, since many lines share a second.
        self._second = -1
        self._stamp = ""

    def stamp(self, at: float) -> str:
        """Return a time in ISO format, to the second. The last result is cached."""
        if int(at) != self._second:
            self._second = int(at)
            self._stamp = self._zone.iso(self._second)
        return self._stamp

    @abstractmethod
    def event(self, at: float, level: str, message: str, fields: Fields) -> bytes: ...

    @abstractmethod
    def output(self, at: float, lines: bytes, fields: Fields) -> bytes: ...


class Text(Format):
    """Writes lines for people: the time, the job and its run, and then the message."""

    def __init__(self, zone: Zone, colour: bool) -> None:
        super().__init__(zone)
        self._colour = colour

    def _head(self, at: float, fields: Fields) -> str:
        """Return the start of a line, such as `2027-01-04 02:00:00 backup #12`."""
        stamp = self.stamp(at)
        time = f"{stamp[:10]} {stamp[11:19]}"
        who = one_line(fields.get("job", "pycron"))
        run_id = fields.get("run", 0)  # a run that is in no journal has the id 0
        run = f" #{run_id}" if run_id > 0 else ""
        if self._colour:
            return f"\x1b[2m{time}\x1b[0m \x1b[1m{who}\x1b[0m\x1b[2m{run}\x1b[0m"
        return f"{time} {who}{run}"

    def event(self, at: float, level: str, message: str, fields: Fields) -> bytes:
        """Return the line for an event, with its level before a warning or an error."""
        # The end of a run, and a problem in a file, already say how bad they are.
        speaks_for_itself = "state" in fields or "file" in fields
        if level in ("warning", "error") and not speaks_for_itself:
            message = f"{level}: {message}"
        text = printable(message)
        if self._colour:
            code = _COLOURS.get(level) or _COLOURS.get(fields.get("state", ""))
            if code:
                text = f"\x1b[{code}m{text}\x1b[0m"
        return f"{self._head(at, fields)} {text}\n".encode()

    def output(self, at: float, lines: bytes, fields: Fields) -> bytes:
        prefix = f"{self._head(at, fields)} {fields['stream']}| "
        return _tagged(prefix.encode(), for_terminal(lines))


class Json(Format):
    """Writes one JSON object a line. Subclasses write the same records in other notations."""

    _OPEN_MESSAGE = '"msg": "'  # what comes just before the text of a message
    _ENCODER = json.JSONEncoder()

    def __init__(self, zone: Zone, node: str | None = None) -> None:
        super().__init__(zone)
        self._on_every_line = {"node": valid(node)} if node else {}

    def _record(self, at: float, level: str, message: str, fields: Fields) -> Fields:
        head = {"time": self.stamp(at), "level": level, "msg": message}
        return {**head, **fields, **self._on_every_line}

    def _line(self, record: Fields) -> str:
        return self._ENCODER.encode(record)

    def event(self, at: float, level: str, message: str, fields: Fields) -> bytes:
        record = self._record(at, level, valid(message), fields)
        return f"{self._line(record)}\n".encode()

    def output(self, at: float, lines: bytes, fields: Fields) -> bytes:
        prefix, suffix = self._around_message(at, fields)
        return _tagged(prefix, for_json(lines), suffix)

    def _around_message(self, at: float, fields: Fields) -> tuple[bytes, bytes]:
        """Return the bytes that come before and after the message, in a line of output.

        All lines of a chunk share them, which saves encoding a record for each. They are found by
        formatting a line with an empty message, and cutting it between that message's quotes.
        """
        line = self._line(self._record(at, "info", "", fields))
        before, opening, after = line.partition(self._OPEN_MESSAGE)
        return (before + opening).encode(), f"{after}\n".encode()


class Logfmt(Json):
    """Writes each record as `key=value` pairs. Keys whose value is None are left out."""

    _OPEN_MESSAGE = 'msg="'

    def _line(self, record: Fields) -> str:
        pairs = record.items()
        return " ".join([_pair(key, str(value)) for key, value in pairs if value is not None])


@lru_cache(maxsize=64)
def _pair(key: str, text: str) -> str:
    """Return `key=text`, with the text in quotes if it needs them."""
    return f"{key}={text if _BARE_VALUE.fullmatch(text) else quoted(text)}"


class LogrusJson(Json):
    """Writes JSON as supercronic does: with no blanks, and with sorted keys."""

    _OPEN_MESSAGE = '"msg":"'
    _ENCODER = json.JSONEncoder(separators=(",", ":"), sort_keys=True)


class LogrusText(Logfmt):
    """Writes logfmt as supercronic does: a one-word message has no quotes."""

    def output(self, at: float, lines: bytes, fields: Fields) -> bytes:
        """Tag each line of a job's output, as `msg=done` if it is one word, or else `msg="a b"`.

        For speed there is no loop over lines. Every line is put in quotes at once, and then the
        quotes are taken off the lines that are one word.
        """
        # A newline goes before the first line too, since `_BARE_LINES` starts with one.
        all_quoted = b'\n"%b"\n' % for_json(lines)[:-1].replace(b"\n", b'"\n"')
        parts = _BARE_LINES.split(all_quoted)  # the odd parts are stretches of one-word lines
        parts[1::2] = [part.replace(b'"', b"") for part in parts[1::2]]
        messages = b"".join(parts).removeprefix(b"\n")
        # The messages already have any quotes that they need, so take the opening quote off the
        # prefix, and the closing quote off the suffix.
        prefix, suffix = self._around_message(at, fields)
        return _tagged(prefix.removesuffix(b'"'), messages, suffix.removeprefix(b'"'))


def as_json_lines(format: Format, at: float, lines: bytes, fields: Fields) -> bytes:
    """Return a job's output with its JSON objects as they are, and its other lines tagged.

    That lets a job write its own records into a JSON log, in which every line must be JSON.
    """
    parts = []
    for are_json, group in groupby(lines[:-1].split(b"\n"), _is_json_object):
        stretch = b"\n".join(group) + b"\n"
        parts.append(stretch if are_json else format.output(at, stretch, fields))
    return b"".join(parts)


def _is_json_object(line: bytes) -> bool:
    try:
        return line.startswith(b"{") and isinstance(json.loads(line.decode()), dict)
    except (ValueError, RecursionError):
        return False


def go_time(zone: Zone, at: int) -> str:
    """Format a time as Go does, such as `2027-01-04 02:00:00 +0100 CET`."""
    return f"{zone.local(at):%Y-%m-%d %H:%M:%S %z %Z}"


def go_duration(seconds: float) -> str:
    """Format a duration as Go does, to the millisecond, such as `250ms` or `1h0m3.5s`."""
    total_milliseconds = round(seconds * 1000)
    if 0 < total_milliseconds < 1000:
        return f"{total_milliseconds}ms"
    minutes, milliseconds = divmod(total_milliseconds, 60_000)
    hours, minutes = divmod(minutes, 60)
    text = f"{milliseconds / 1000:g}s"
    if hours:
        return f"{hours}h{minutes}m{text}"
    if minutes:
        return f"{minutes}m{text}"
    return text
