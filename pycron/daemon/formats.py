"""Log lines. Output is tagged a chunk at a time: one `replace` does thousands of lines."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from json.encoder import encode_basestring
from typing import Any

from pycron.schedule.zones import Zone
from pycron.text import decode, one_line, printable, valid

Fields = Mapping[str, Any]
_PRINTABLE = bytes(range(0x20, 0x7F)) + b"\n\t"
_NEEDS_NO_ESCAPE = _PRINTABLE.translate(None, b'"\\\t')
_CONTROLS_THAT_JSON_ALLOWS = re.compile("[\x7f-\x9f]")
_BARE_VALUE = r"[\w./@^+-]+"
_COLOURS = {"error": "31", "warning": "33", "succeeded": "32", "debug": "2"}


def _tagged(prefix: bytes, lines: bytes, suffix: bytes = b"\n") -> bytes:
    return b"".join([prefix, lines[:-1].replace(b"\n", suffix + prefix), suffix])


class Format(ABC):
    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._second, self._stamp = 0, ""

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
        if lines.translate(None, _PRINTABLE):
            lines = printable(decode(lines).replace("\r\n", "\n")).encode()
        return _tagged(f"{self._head(at, fields)} {fields['stream']}| ".encode(), lines)


class Json(Format):
    _OPEN_MESSAGE = '"msg": "'

    def _line(self, record: Fields) -> str:
        return json.dumps(record)

    def event(self, at: float, level: str, message: str, fields: Fields) -> bytes:
        record = {"time": self.stamp(at), "level": level, "msg": valid(message), **fields}
        return f"{self._line(record)}\n".encode()

    def output(self, at: float, lines: bytes, fields: Fields) -> bytes:
        line = self._line({"time": self.stamp(at), "level": "info", "msg": "", **fields})
        before, opening, after = line.partition(self._OPEN_MESSAGE)
        if lines.translate(None, _NEEDS_NO_ESCAPE):
            lines = _escaped(lines)
        return _tagged((before + opening).encode(), lines, f"{after}\n".encode())


class Logfmt(Json):
    _OPEN_MESSAGE = 'msg="'

    def _line(self, record: Fields) -> str:
        pairs = ((key, str(value)) for key, value in record.items() if value is not None)
        return " ".join(
            f"{key}={text if re.fullmatch(_BARE_VALUE, text, re.ASCII) else _quoted(text)}"
            for key, text in pairs
        )


class LogrusJson(Json):
    """As supercronic writes it: no blanks, and keys in order."""

    _OPEN_MESSAGE = '"msg":"'

    def _line(self, record: Fields) -> str:
        return json.dumps(record, separators=(",", ":"), sort_keys=True)


class LogrusText(Logfmt):
    """As supercronic writes it: a one-word message has no quotes."""

    def output(self, at: float, lines: bytes, fields: Fields) -> bytes:
        tagged = super().output(at, lines, fields)
        return re.sub(f' msg="({_BARE_VALUE})" '.encode(), rb" msg=\1 ", tagged)


def as_json_lines(format: Format, at: float, lines: bytes, fields: Fields) -> bytes:
    """Lines that are JSON objects stay as they are, and the others are tagged."""
    return b"".join(
        line + b"\n" if _is_json_object(line) else format.output(at, line + b"\n", fields)
        for line in lines[:-1].split(b"\n")
    )


def _is_json_object(line: bytes) -> bool:
    try:
        return line.startswith(b"{") and isinstance(json.loads(line.decode()), dict)
    except (ValueError, RecursionError):
        return False


def _quoted(text: str) -> str:
    quoted: str = encode_basestring(text)
    return _CONTROLS_THAT_JSON_ALLOWS.sub(lambda found: f"\\u{ord(found[0]):04x}", quoted)


def _escaped(lines: bytes) -> bytes:
    """As the inside of a JSON string, but with real newlines between the lines."""
    # A NUL, which is escaped by now, keeps a backslash and an n from looking like a newline.
    text = _quoted(decode(lines))[1:-1].replace("\\\\", "\0")
    return text.replace("\\n", "\n").replace("\0", "\\\\").encode()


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
