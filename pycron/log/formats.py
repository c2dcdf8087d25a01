"""Log lines. Output is tagged a chunk at a time: one `replace` does thousands of lines."""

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
_BARE = r"[\w./@^+-]++"
_BARE_VALUE = re.compile(_BARE, re.ASCII)
_BARE_LINES = re.compile(rf'(\n"{_BARE}"(?:\n"{_BARE}")*+)'.encode())
_COLOURS = {"error": "31", "warning": "33", "succeeded": "32", "debug": "2"}


def _tagged(prefix: bytes, lines: bytes, suffix: bytes = b"\n") -> bytes:
    return b"".join([prefix, lines[:-1].replace(b"\n", suffix + prefix), suffix])


class Format(ABC):
    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._second, self._stamp = -1, ""

    def stamp(self, at: float) -> str:
        if int(at) != self._second:
            self._second = int(at)
            self._stamp = self._zone.iso(self._second)
        return self._stamp

    @abstractmethod
    def event(self, at: float, level: str, message: str, fields: Fields) -> bytes: ...

    @abstractmethod
    def output(self, at: float, lines: bytes, fields: Fields) -> bytes: ...


class Text(Format):
    def __init__(self, zone: Zone, colour: bool) -> None:
        super().__init__(zone)
        self._colour = colour

    def _head(self, at: float, fields: Fields) -> str:
        stamp = self.stamp(at)
        time, who = f"{stamp[:10]} {stamp[11:19]}", fields.get("job", "pycron")
        run = f" #{fields['run']}" if fields.get("run", 0) > 0 else ""
        if self._colour:
            return f"\x1b[2m{time}\x1b[0m \x1b[1m{one_line(who)}\x1b[0m\x1b[2m{run}\x1b[0m"
        return f"{time} {one_line(who)}{run}"

    def event(self, at: float, level: str, message: str, fields: Fields) -> bytes:
        is_labelled = level in ("warning", "error") and not fields.keys() & {"state", "file"}
        text = printable(f"{level}: {message}" if is_labelled else message)
        if self._colour and (code := _COLOURS.get(level) or _COLOURS.get(fields.get("state", ""))):
            text = f"\x1b[{code}m{text}\x1b[0m"
        return f"{self._head(at, fields)} {text}\n".encode()

    def output(self, at: float, lines: bytes, fields: Fields) -> bytes:
        return _tagged(
            f"{self._head(at, fields)} {fields['stream']}| ".encode(), for_terminal(lines)
        )


class Json(Format):
    _OPEN_MESSAGE = '"msg": "'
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
        line = self._line(self._record(at, "info", "", fields))
        before, opening, after = line.partition(self._OPEN_MESSAGE)
        return (before + opening).encode(), f"{after}\n".encode()


class Logfmt(Json):
    _OPEN_MESSAGE = 'msg="'

    def _line(self, record: Fields) -> str:
        pairs = record.items()
        return " ".join([_pair(key, str(value)) for key, value in pairs if value is not None])


@lru_cache(maxsize=64)
def _pair(key: str, text: str) -> str:
    return f"{key}={text if _BARE_VALUE.fullmatch(text) else quoted(text)}"


class LogrusJson(Json):
    """As supercronic writes it: no blanks, and keys in order."""

    _OPEN_MESSAGE = '"msg":"'
    _ENCODER = json.JSONEncoder(separators=(",", ":"), sort_keys=True)


class LogrusText(Logfmt):
    """As supercronic writes it: a one-word message has no quotes."""

    def output(self, at: float, lines: bytes, fields: Fields) -> bytes:
        prefix, suffix = self._around_message(at, fields)
        # Every line gets quotes, and stretches of one-word lines then lose theirs.
        messages = b'\n"%b"\n' % for_json(lines)[:-1].replace(b"\n", b'"\n"')
        parts = _BARE_LINES.split(messages)
        parts[1::2] = [part.replace(b'"', b"") for part in parts[1::2]]
        return _tagged(prefix[:-1], b"".join(parts)[1:], suffix[1:])


def as_json_lines(format: Format, at: float, lines: bytes, fields: Fields) -> bytes:
    """Lines that are JSON objects stay as they are, and the others are tagged."""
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
    """As Go prints a time."""
    return f"{zone.local(at):%Y-%m-%d %H:%M:%S %z %Z}"


def go_duration(seconds: float) -> str:
    """As Go prints a duration, to the millisecond."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    hours, minutes = divmod(minutes, 60)
    if not (hours or minutes) and 0 < milliseconds < 1000:
        return f"{milliseconds}ms"
    larger = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{larger}{milliseconds / 1000:g}s"
