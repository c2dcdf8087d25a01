"""Making output harmless in a log, by whole chunks: no Python runs for a line or a character."""

import re
from collections.abc import Callable
from json.encoder import encode_basestring

from pycron.text import printable

_ASCII_CONTROLS = bytes([*range(0x20), 0x7F]).replace(b"\n", b"")
_HIGH_CONTROL = re.compile(rb"\xc2[\x80-\x9f]")
_SURROGATE = b"\\udc"  # and then the two digits of the invalid byte
_CONTROLS_THAT_JSON_ALLOWS = re.compile("[\x7f-\x9f]")


def quoted(text: str) -> str:
    """As a JSON string, with no control character in it."""
    text = encode_basestring(text)
    if text.isprintable():
        return text
    return _CONTROLS_THAT_JSON_ALLOWS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class _Escaper:
    """Applies a rule for one character to lines, with one `replace` for each that occurs."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule
        # The backslash is first, since the other escapes bring their own.
        self._escaped = [code for code in b'\\"' + _ASCII_CONTROLS if rule(chr(code)) != chr(code)]
        self._plain = bytes(range(0x80)).translate(None, bytes(self._escaped))

    def __call__(self, lines: bytes) -> bytes:
        if not (odd := lines.translate(None, self._plain)):
            return lines
        for code in filter(odd.__contains__, self._escaped):
            lines = lines.replace(b"%c" % code, self._rule(chr(code)).encode())
        if odd.isascii():
            return lines
        if 0xC2 in odd and _HIGH_CONTROL.search(odd):
            lines = _HIGH_CONTROL.sub(lambda found: self._rule(found[0].decode()).encode(), lines)
        try:
            lines.decode()
        except UnicodeDecodeError:
            return self._with_invalid_bytes_spelled_out(lines)
        return lines

    def _with_invalid_bytes_spelled_out(self, lines: bytes) -> bytes:
        """Decoding with `backslashreplace` would call a handler for each, and encoding does not."""
        # A NUL, which is escaped by now, stands in for what only looks like one of them.
        text = b"\0".join(lines.rsplit(_SURROGATE)).decode(errors="surrogateescape")
        lines = text.encode(errors="backslashreplace")
        return lines.replace(_SURROGATE, self._rule("\\").encode() + b"x").replace(
            b"\0", _SURROGATE
        )


_for_terminal = _Escaper(printable)
# The inside of a JSON string, but with real newlines between the lines.
for_json = _Escaper(lambda character: quoted(character)[1:-1])


def for_terminal(lines: bytes) -> bytes:
    if b"\r" in lines:
        lines = b"\n".join(lines.rsplit(b"\r\n"))  # twice as fast as `replace`
    return _for_terminal(lines)
