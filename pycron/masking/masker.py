"""Replaces secrets in a stream of bytes, wherever its writes happen to be split.

A spelling is one of the forms in which a secret may be printed, such as URL-encoded. An anchor is
the longest part of a secret that all its spellings have in common. A span is the start and end of
something to mask. Colour codes may stand anywhere inside a secret. The value of an `Authorization`
header is masked too, even if it is not one of the known secrets.

Bytes that may be the start of a secret are normally held back until more arrive. `is_complete`
says not to wait for more: the data is judged as it stands, and nothing is held back.
"""

import json
import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from pycron.masking import MASK, SHORTEST
from pycron.shell.fragments import Span

_MASK = MASK.encode()
# A terminal's control code. The escape byte before a bracket is left out, as it may be spelled out.
_CODE = rb"(?:\[[0-?]{0,48}[ -/]?[A-Za-z]|\x1b[ -/]?\w)"
_NAME_END = rb"""(?:[\\"']|\x1b?%b){0,6}:(?!:)""" % _CODE  # two colons are a path in some code
# The searches leave out the name's first letter, so that they find it in either case.
_HEADER = re.compile(rb"(?i)uthorization%b[ \t]{0,8}+([^\r\n]+)" % _NAME_END)
# In a sentence, such as "Error in authorization: account locked", only a scheme shows a header.
_IN_A_SENTENCE = re.compile(rb"[A-Za-z] a\Z")
_CREDENTIALS = re.compile(rb"(?i)[\"']?(?:basic|bearer|digest|token|negotiate) +([^\r\n]+)")
_COLOURS = rb"(?:\x1b\[[0-9;]{0,48}[mK]){0,4}"
_COLOUR = re.compile(rb"\x1b(?:\[[0-9;]{0,48}[mK]|(?:\[[0-9;]{0,48})?\Z)")
_IN_COLOURS = b"\x1b[0123456789;mK"
_LONGEST_COLOURING = 256  # bytes of codes within one secret that is still being written
# A key is often kept on one line, with its breaks spelled out, and `echo` puts them back.
_LINE_END = re.compile(rb"[\r\n]|(?<=[\w+/=-]{5})\\n(?=[\w+/-]{5})")
_REST_OF_LINE = re.compile(rb"[^\r\n]*")
_WORD = re.compile(rb"\w")
_QUOTED_BYTE = rb"(?:%|\\x)[0-9A-Fa-f]{2}|\\[nrt]|\\u[0-9A-Fa-f]{4}"  # in a URL or a string
_END_OF_LONG_CODE = rb"[;:?][0-9]+[A-Za-z]"
# An escape ends in a letter or a digit, but is no part of the next word.
_ESCAPE = re.compile(rb"(?:%b|%b|%b)\Z" % (_QUOTED_BYTE, _CODE, _END_OF_LONG_CODE))
_CONTEXT = 128  # bytes, enough for a header's coloured name or the end of an escape
_HARMLESS = 2  # bytes of a secret's start that may be shown, rather than held back for long
_LARGE = 16 << 10  # bytes; in data this long, trying `_has_each_byte` before a search saves time


def _spellings(line: bytes) -> set[bytes]:
    """Return a secret as it is, URL-encoded, JSON-escaped, and as shells trace it."""
    if re.fullmatch(rb"[\w.-]+", line):  # nothing in it is ever escaped
        return {line}
    return {line} | _url_spellings(line) | _json_spellings(line) | _shell_spellings(line)


def _url_spellings(line: bytes) -> set[bytes]:
    """Return a secret as the common URL encoders write it. They differ in what they escape."""
    found = set()
    for unsafe in (rb"[^\w.~-]", rb"[^\w.~/-]", rb"[^\w.~!*'()-]", rb"[^\w.*-]", rb"[^\w.-]"):
        upper = re.sub(unsafe, lambda byte: b"%%%02X" % ord(byte[0]), line)
        lower = re.sub(b"%..", lambda code: code[0].lower(), upper)
        for encoded in (upper, lower):
            found |= {encoded, encoded.replace(b"%20", b"+")}
    return found


def _json_spellings(line: bytes) -> set[bytes]:
    """Return a secret as the common JSON encoders write it inside a string."""
    found = set()
    for only_ascii in (True, False):
        escaped = os.fsencode(json.dumps(os.fsdecode(line), ensure_ascii=only_ascii)[1:-1])
        for_html = re.sub(b"[<>&]", lambda byte: b"\\u%04x" % ord(byte[0]), escaped)
        found |= {escaped, escaped.replace(b"/", b"\\/"), for_html}
    return found


def _shell_spellings(line: bytes) -> set[bytes]:
    """Return a secret as shells quote it under `set -x`."""
    ansi = re.sub(rb"['\\]", rb"\\\g<0>", line).replace(b"\t", b"\\t")  # bash's $'...'
    ansi_in_octal = re.sub(b"[^ -~]", lambda byte: b"\\%03o" % ord(byte[0]), ansi)
    found = {ansi, ansi_in_octal}
    if b"'" in line:
        found.add(line.replace(b"'", b"'\\''"))  # bash
        found.add(re.sub(b"'+", b"'\"\\g<0>\"'", line).strip(b"'"))  # dash and BusyBox
    return found


class Secrets:
    """Every spelling of some values, ready to be searched for."""

    def __init__(self, values: frozenset[str]) -> None:
        """Index the values. Each line of a value counts as a secret, unless it is very short."""
        lines = {line.strip() for value in values for line in _LINE_END.split(os.fsencode(value))}
        # The spellings, grouped by anchor. If data lacks the anchor, it has none of that group.
        self._by_anchor: dict[bytes, set[bytes]] = {}
        for line in lines:
            if len(line) >= SHORTEST:
                anchor = max(re.split(rb"[^\w.-]", line), key=len)
                self._by_anchor.setdefault(anchor, set()).update(_spellings(line))
        # With these two, `undecided_from` quickly tells whether some bytes begin any spelling.
        self._sorted = sorted(set().union(*self._by_anchor.values()))
        self._first_bytes = {spelling[0] for spelling in self._sorted}
        self.longest = max(map(len, self._sorted), default=0)

    def spans(self, data: bytes, is_complete: bool) -> Iterator[Span]:
        """Yield the start and end of each secret in the data.

        A secret that is all letters or all digits may be part of an innocent word, so it counts
        only where it stands alone. If such a secret ends the data, the next write may continue
        the word, so it is yielded only with `is_complete`.
        """
        has_colour = bool(self._by_anchor) and b"\x1b" in data
        for spelling in self._spellings_in(data, has_colour):
            is_word = _is_word(spelling)
            for start, end in _occurrences(data, spelling, has_colour):
                is_end_known = is_complete or end < len(data)
                if not is_word or (is_end_known and _stands_alone(data, start, end)):
                    yield start, end

    def _spellings_in(self, data: bytes, has_colour: bool) -> Iterator[bytes]:
        """Yield the spellings that may be in the data, as a cheap filter before the exact search.

        Most output has no secret, and one failed search for an anchor rules out all its spellings.
        """
        anchors = list(self._by_anchor)
        if has_colour or len(data) >= _LARGE:
            anchors = [anchor for anchor in anchors if _has_each_byte(data, anchor)]
        # Colour codes may split a secret. Dropping every byte that a code can have, from both the
        # data and the secret, makes the two match again. Without colour, `bytes` changes nothing.
        simplified = _without_colour_bytes if has_colour and anchors else bytes
        text = simplified(data)
        for anchor in anchors:
            sought = simplified(anchor)
            last = text.rfind(sought)
            if last >= 0:
                first = text.find(sought)
                nearby = text[max(0, first - self.longest) : last + self.longest]
                yield from (each for each in self._by_anchor[anchor] if simplified(each) in nearby)

    def undecided_from(self, data: bytes) -> int:
        """Return where the end of the data starts to look like the beginning of a secret.

        The bytes from there on must be held back until more arrive. If nothing needs to be held
        back, return the data's length.
        """
        first = max(0, len(data) - self.longest - _LONGEST_COLOURING)
        first = max(first, data.rfind(b"\n", first) + 1)  # no spelling spans two lines
        has_colour = data.find(b"\x1b", first) >= 0
        if not has_colour:
            first = max(first, len(data) - self.longest)
        for start in range(first, len(data)):
            if data[start] in self._first_bytes:
                tail = _COLOUR.sub(b"", data[start:]) if has_colour else data[start:]
                # Two candidates are enough: in sorted order, a spelling that equals the tail comes
                # first, and one that only begins with it comes next.
                index = bisect_left(self._sorted, tail)
                for spelling in self._sorted[index : index + 2]:
                    # A complete match is undecided too if it is all letters or all digits. The
                    # next byte may make it part of a longer, innocent word.
                    if spelling.startswith(tail) and (spelling != tail or _is_word(spelling)):
                        return start
        return len(data)

    def masked(self, text: str) -> str:
        """Return a whole text with its secrets replaced by the mask."""
        return os.fsdecode(Masker(self).feed(os.fsencode(text), is_complete=True))

    def masked_json(self, text: str) -> str:
        """Return JSON with its secrets masked value by value, so that it stays JSON."""
        if self.masked(text) == text:
            return text

        def replace(token: re.Match[str]) -> str:
            """Mask one string or number. A number that is masked becomes a string."""
            value: Any = json.loads(token[0]) if token[0][0] == '"' else token[0]
            plain = value.encode(errors="backslashreplace").decode()
            masked = self.masked(plain)
            return token[0] if masked == plain else json.dumps(masked)

        # A header's value is known only by its key, which `replace` does not see beside it.
        text = re.sub(r'(?i)(authorization": )"(?:\\.|[^"\\])*+"', rf'\1"{MASK}"', text)
        return re.sub(r'"(?:\\.|[^"\\])*+"|-?[0-9][0-9.eE+-]*', replace, text)


# Working out the spellings is slow, so runs with the same secrets share the result.
compile_secrets = lru_cache(maxsize=64)(Secrets)


def _occurrences(data: bytes, spelling: bytes, has_colour: bool) -> Iterator[Span]:
    """Yield each place where a spelling stands in the data, even where two overlap."""
    if has_colour:
        pattern = _in_any_colours(spelling)
        found = pattern.search(data)
        while found:
            yield found.span()
            found = pattern.search(data, found.start() + 1)
    else:
        start = data.find(spelling)
        while start >= 0:
            yield start, start + len(spelling)
            start = data.find(spelling, start + 1)


def _without_colour_bytes(data: bytes) -> bytes:
    return data.translate(None, _IN_COLOURS)


@lru_cache(maxsize=256)
def _in_any_colours(spelling: bytes) -> re.Pattern[bytes]:
    """Return a pattern for a secret with colour codes anywhere in it, as `grep --color` leaves."""
    return re.compile(_COLOURS.join(re.escape(bytes([byte])) for byte in spelling))


def _is_word(spelling: bytes) -> bool:
    """Return whether a spelling is all letters or all digits, and so may be part of plain text."""
    return spelling.isalpha() or spelling.isdigit()


def _stands_alone(data: bytes, start: int, end: int) -> bool:
    """Return whether a span is a whole word. An escape such as `%20` may come right before it."""
    follows_word_character = start > 0 and _WORD.match(data, start - 1)
    if follows_word_character and not _ESCAPE.search(data, max(0, start - _CONTEXT // 2), start):
        return False
    return not _WORD.match(data, end)


class MaskerState(NamedTuple):
    """Where in its stream a masker is."""

    recent: bytes = b""  # unmasked: the last bytes that were passed on, then any that are held back
    passed: int = 0  # how many bytes of `recent` have been passed on
    ends_in_mask: bool = False  # the last thing that was passed on was a mask
    is_in_header: bool = False  # the data ended within an `Authorization` value


_AT_THE_START = MaskerState()


class Masker:
    """Masks one stream, holding back only an ending that may be the start of a secret."""

    def __init__(self, secrets: Secrets, state: MaskerState = _AT_THE_START) -> None:
        """Start a stream, or go on from another masker's `state`. See `MaskerState` for fields."""
        self._secrets = secrets
        self._recent, self._passed, self._ends_in_mask, self._is_in_header = state

    @property
    def state(self) -> MaskerState:
        return MaskerState(self._recent, self._passed, self._ends_in_mask, self._is_in_header)

    @property
    def is_holding(self) -> bool:
        """Return whether some bytes have been fed in and not yet passed on."""
        return self._passed < len(self._recent)

    def release_if_harmless(self) -> bytes:
        """Return the held-back bytes if there are at most two. Otherwise go on holding them.

        This is for a stream that has gone quiet, as at a prompt. One or two bytes that match the
        start of a secret most likely do so by chance. Colour codes are not counted.

        `is_complete` only makes `feed` let go of the bytes, and does not end the stream. The masker
        remembers them, so if they did begin a secret, the rest of that secret is still masked.
        """
        held = _COLOUR.sub(b"", self._recent[self._secrets.undecided_from(self._recent) :])
        return self.feed(b"", is_complete=True) if len(held) <= _HARMLESS else b""

    def feed(self, data: bytes, is_complete: bool = False) -> bytes:
        """Take the next bytes of the stream, and return all that can be passed on, masked.

        The last bytes of earlier writes are searched again, to find a secret that spans two writes.
        With `is_complete`, nothing is held back. The masker can still be fed afterwards.
        """
        data = self._recent + data
        position = self._passed  # all before this has been passed on
        parts: list[bytes] = []
        # From `limit` on, the bytes may be the start of a secret, and are held back.
        limit = len(data) if is_complete else self._secrets.undecided_from(data)
        for start, end in sorted([*self._secrets.spans(data, is_complete), *self._headers(data)]):
            is_passed_on = end <= position
            is_held_back = start >= max(limit, position)
            if not (is_passed_on or is_held_back):
                extends_last_mask = start < position and self._ends_in_mask
                if not extends_last_mask:
                    parts += data[position:start], _MASK
                position = end
                self._ends_in_mask = True
        if position < limit:
            parts.append(data[position:limit])
            position = limit
            self._ends_in_mask = False
        # Of the bytes passed on, remember enough for the longest secret and the text before it.
        forgotten = max(0, position - self._secrets.longest - _CONTEXT)
        self._recent = data[forgotten:]
        self._passed = position - forgotten
        return b"".join(parts)

    def _headers(self, data: bytes) -> list[Span]:
        """Return the spans of `Authorization` values, including one that an earlier write began.

        Also set `_is_in_header` if a value reaches the end of the data, since the next write may
        continue that value.
        """
        spans = []
        rest = _REST_OF_LINE.match(data, self._passed) if self._is_in_header else None
        if rest:  # start the span a byte early, so that `feed` extends the earlier write's mask
            spans.append((self._passed - 1, rest.end()))
        # Without its first letter, the name matches whether or not that is a capital.
        if contains(data, b"uthorization") or contains(data, b"UTHORIZATION"):
            spans += _authorizations(data)
        self._is_in_header = any(end == len(data) for _, end in spans)
        return spans


def _authorizations(data: bytes) -> Iterator[Span]:
    """Yield each `Authorization` header's value. In prose, it needs a scheme such as `Bearer`."""
    for header in _HEADER.finditer(data):
        is_in_prose = _IN_A_SENTENCE.search(data, max(0, header.start() - 3), header.start())
        if not is_in_prose:
            yield header.span(1)
            continue
        credentials = _CREDENTIALS.search(data, *header.span(1))
        if credentials:
            yield credentials.span(1)


def contains(data: bytes, part: bytes) -> bool:
    """Return `part in data`, by a way that is quicker for large data."""
    if len(data) < _LARGE:
        return part in data
    return _has_each_byte(data, part) and data.rfind(part) >= 0


def _has_each_byte(data: bytes, part: bytes) -> bool:
    """Return whether each of the first 32 bytes of `part` occurs somewhere in the data.

    If not, the data cannot contain `part`. A single byte is found many times faster than a word.
    """
    return all(map(data.__contains__, part[:32]))
