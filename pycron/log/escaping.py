"""Escapes control characters and invalid bytes in jobs' output, so that it is safe in a log.

For speed it works on a whole chunk of lines at once: no Python runs for each line or character.
"""

import re
from collections.abc import Callable
from json.encoder import encode_basestring

from pycron.text import printable

_ASCII_CONTROLS = bytes([*range(0x20), 0x7F]).replace(b"\n", b"")
_HIGH_CONTROL = re.compile(rb"\xc2[\x80-\x9f]")  # the control characters U+0080 to U+009F, in UTF-8
_SURROGATE = b"\\udc"  # and then the two digits of the invalid byte
_CONTROLS_THAT_JSON_ALLOWS = re.compile("[\x7f-\x9f]")


def quoted(text: str) -> str:
    """Return the text as a JSON string, with every control character escaped."""
    text = encode_basestring(text)
    if text.isprintable():
        return text
    return _CONTROLS_THAT_JSON_ALLOWS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


class _Escaper:
    """Escapes a chunk of lines by a `rule`, which returns what to write for one character.

    It calls `bytes.replace` once for each kind of character that occurs. Newlines are kept.
    """

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule
        # The backslash must be escaped first, or those that the other escapes add would be doubled.
        candidates = b'\\"' + _ASCII_CONTROLS
        self._codes_to_escape = [code for code in candidates if rule(chr(code)) != chr(code)]
        self._plain_ascii = bytes(range(0x80)).translate(None, bytes(self._codes_to_escape))

    def __call__(self, lines: bytes) -> bytes:
        """Return the lines as valid UTF-8, with the rule applied to the characters that need it.

        There are three kinds to escape, and most output has none, so each is ruled out cheaply.
        """
        unusual = lines.translate(None, self._plain_ascii)  # what is left without the plain ASCII
        if not unusual:
            return lines
        # 1. ASCII characters, such as ESC.
        for code in self._codes_to_escape:
            if code in unusual:
                lines = lines.replace(b"%c" % code, self._rule(chr(code)).encode())
        if unusual.isascii():
            return lines
        # 2. The control characters above ASCII, which all start with the byte 0xC2.
        if 0xC2 in unusual and _HIGH_CONTROL.search(unusual):
            lines = _HIGH_CONTROL.sub(lambda found: self._rule(found[0].decode()).encode(), lines)
        # 3. Bytes that are not UTF-8.
        try:
            lines.decode()
        except UnicodeDecodeError:
            return self._with_invalid_bytes_spelled_out(lines)
        return lines

    def _with_invalid_bytes_spelled_out(self, lines: bytes) -> bytes:
        r"""Write each byte that is not valid UTF-8 in hex: the byte 0xFF becomes the text `\xff`.

        Decoding with `backslashreplace` would do that, but slowly. Encoding with it is fast. So
        this decodes 0xFF to the surrogate U+DCFF, encodes that as the text `\udcff`, and then
        replaces `\udc` with `\x`.
        """
        # The job may have printed the text `\udc` itself, so hide that as a NUL until the end. The
        # lines hold no other NUL, since the caller has already escaped the ASCII controls.
        protected = b"\0".join(lines.rsplit(_SURROGATE))
        text = protected.decode(errors="surrogateescape")
        with_udc_escapes = text.encode(errors="backslashreplace")
        backslash = self._rule("\\").encode()  # doubled in JSON
        with_hex_escapes = with_udc_escapes.replace(_SURROGATE, backslash + b"x")
        return with_hex_escapes.replace(b"\0", _SURROGATE)


_for_terminal = _Escaper(printable)
# The inside of a JSON string, but with real newlines between the lines.
for_json = _Escaper(lambda character: quoted(character)[1:-1])


def for_terminal(lines: bytes) -> bytes:
    """Return the lines with Unix line endings, and nothing that could control a terminal."""
    if b"\r" in lines:
        lines = b"\n".join(lines.rsplit(b"\r\n"))  # twice as fast as `replace`
    return _for_terminal(lines)
