"""Makes users' text safe to show or to store, and has small helpers for writing English."""

import os
import re
from collections.abc import Sequence

# Everything that a terminal would act on, and bytes that were not UTF-8. Tab and newline stay.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_TERMINAL_CODE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[ -/]*[0-~])"


def without_terminal_codes(text: str) -> str:
    """Remove the escape sequences that set colours or move the cursor."""
    return re.sub(_TERMINAL_CODE, "", text) if "\x1b" in text else text


def printable(text: str) -> str:
    """Spell out control characters and invalid bytes in hex, so that no terminal acts on them."""
    return text if text.isprintable() else _UNPRINTABLE.sub(_spelled_out, text)


def _spelled_out(found: re.Match[str]) -> str:
    """Return the matched character as a hex escape.

    Python decodes an invalid byte to a surrogate, whose low eight bits are that byte.
    """
    return f"\\x{ord(found[0]) & 0xFF:02x}"


def valid(text: str) -> str:
    """Spell out the bytes that were not UTF-8, so that JSON and SQLite accept the text."""
    return text if text.isascii() else _SURROGATE.sub(_spelled_out, text)


def decode(data: bytes) -> str:
    """Decode UTF-8, and spell out any invalid bytes in hex."""
    return data.decode(errors="backslashreplace")


def one_line(text: str) -> str:
    """Make the text safe to print on one line: newlines are spelled out, and tabs become spaces."""
    return text if text.isprintable() else printable(text).replace("\n", "\\n").replace("\t", " ")


def wants_colour() -> bool:
    """Say whether standard output is a terminal on which the user wants colour."""
    return os.isatty(1) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def mask(url: str) -> str:
    """Hide all of a URL but its scheme, since services put tokens in the host and the path too.

    `env:NAME` and `file:PATH` only point to a URL, and are left as they are.
    """
    if url.startswith(("env:", "file:")):
        return url
    scheme = re.match(r"[A-Za-z][A-Za-z0-9+]{0,20}://", url)
    return f"{scheme[0] if scheme else ''}***"


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 job" or "1,200 jobs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(words: Sequence[str], joiner: str = "and") -> str:
    """Join one or more words as a list in English, such as "a, b and c"."""
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} {joiner} {words[-1]}"
