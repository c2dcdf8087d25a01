"""Making users' text safe to show."""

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
    return text if text.isprintable() else _UNPRINTABLE.sub(_spelled_out, text)


def _spelled_out(found: re.Match[str]) -> str:
    return f"\\x{ord(found[0]) & 0xFF:02x}"


def valid(text: str) -> str:
    """Text that JSON and SQLite accept: bytes that were not UTF-8 are spelled out."""
    return text if text.isascii() else _SURROGATE.sub(_spelled_out, text)


def decode(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def one_line(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", "\\n").replace("\t", " ")


def wants_colour() -> bool:
    """On standard output."""
    return os.isatty(1) and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def mask(url: str) -> str:
    """Keep only a URL's scheme: services put tokens in the host and the path too."""
    if url.startswith(("env:", "file:")):
        return url
    scheme = re.match(r"[A-Za-z][A-Za-z0-9+]{0,20}://", url)
    return f"{scheme[0] if scheme else ''}***"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(words: Sequence[str], joiner: str = "and") -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} {joiner} {words[-1]}"
