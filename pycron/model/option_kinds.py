"""Defines the kinds of value that a job's option can have, such as a duration or a list of URLs.

Each `Kind` reads a value from the text that a user wrote, and raises `PycronError` with a hint if
it is not valid. `options.py` gives each option its kind.
"""

import re
import warnings
from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple

from pycron.errors import PycronError, suggest
from pycron.schedule.zones import get_zone, parse_instant
from pycron.text import listing
from pycron.units import format_duration, format_size, parse_duration, parse_size


class Kind(NamedTuple):
    """Says how a value is read from text, written for TOML or JSON, and restored from that."""

    label: str  # stands for the value in help and manuals
    read: Callable[[str], Any]
    write: Callable[[Any], Any] = lambda value: value
    restore: Callable[[Any], Any] = lambda value: value  # undoes `write`, and checks nothing
    separator: str = " "  # joins the items of a TOML or JSON list into text


def integer(low: int, high: int) -> Kind:
    """Return the kind for a whole number from `low` to `high`, both included."""

    def read(text: str) -> int:
        if not re.fullmatch("[-+]?[0-9]{1,12}", text) or not low <= int(text) <= high:
            raise PycronError(f"'{text}' is not a whole number from {low} to {high}")
        return int(text)

    return Kind("N", read)


def _choice(*words: str) -> Kind:
    """Return the kind for one of these words, in any case."""

    def read(text: str) -> str:
        if text.lower() not in words:
            raise PycronError(f"'{text}' is not {listing(words, 'or')}", suggest(text, words))
        return text.lower()

    return Kind("|".join(words), read)


def member_of(words: type[StrEnum]) -> Kind:
    """Return the kind for a member of this enum, which is written as its value."""
    choice = _choice(*words)
    return Kind(choice.label, lambda text: words(choice.read(text)), str, words)


def list_of(item: Kind) -> Kind:
    """Return the kind for one or more items, separated by commas or blanks."""

    def read(text: str) -> tuple[Any, ...]:
        words = text.replace(",", " ").split() or [""]  # with no word, `item` raises the error
        return tuple(map(item.read, words))

    return Kind(
        label=f"{item.label},...",
        read=read,
        write=lambda values: list(map(item.write, values)),
        restore=lambda values: tuple(map(item.restore, values)),
    )


def _write_paths(paths: tuple[str, ...]) -> str | list[str]:
    """Write several paths as a list, and a lone one as a string.

    Earlier releases wrote a lone path as a string. A job's checksum covers the written form, and
    must not change with an upgrade.
    """
    return paths[0] if len(paths) == 1 else list(paths)


def _restore_paths(written: str | list[str]) -> tuple[str, ...]:
    return (written,) if isinstance(written, str) else tuple(written)


def _read_flag(text: str) -> bool:
    return _choice("true", "false", "yes", "no").read(text) in ("true", "yes")


def _read_factor(text: str) -> float:
    """Read a multiplier of 1 or more."""
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,9})?", text) or float(text) < 1:
        raise PycronError(f"'{text}' is not a number from 1 to 999")
    return float(text)


def _read_name(text: str) -> str:
    if not text.isprintable() or not 0 < len(text) <= 100 or text != text.strip():
        raise PycronError("a name is 1 to 100 printable characters, with no blank at either end")
    return text


def _read_secret_name(text: str) -> str:
    if not re.fullmatch(r"-?[A-Za-z_][\w.-]*", text):
        raise PycronError("this is not a variable's name", "write NAME, or -NAME to exempt one")
    return text


def _read_phrases(text: str) -> tuple[str, ...]:
    """Read comma-separated phrases that pick a calendar's events, or with `-` drop them."""
    phrases = tuple(phrase.strip() for phrase in text.split(","))
    if not all(phrase.removeprefix("-") for phrase in phrases):
        raise PycronError("a phrase is empty", "write TEXT to pick events, or -TEXT to drop them")
    return phrases


def _read_moment(text: str) -> str:
    """Check a date or time, and return it as written, since only the job knows its zone."""
    parse_instant(text, get_zone("UTC"))
    return text


def _positive(read: Callable[[str], float]) -> Callable[[str], float]:
    """Return a reader that does as `read` does, but refuses 0."""

    def read_positive(text: str) -> float:
        value = read(text)
        if not value:
            raise PycronError("a limit must be more than 0", "for no limit, write none")
        return value

    return read_positive


def time_limit_or(**words: float) -> Kind:
    """Return the kind for an option that takes a duration above 0, or else one of some words.

    Each keyword gives a word's value: `time_limit_or(none=NEVER)` reads both `5m` and `none`.
    """
    words_by_value = {value: word for word, value in words.items()}

    def read(text: str) -> float:
        return words[text] if text in words else _positive(parse_duration)(text)

    def write(value: float) -> str:
        return words_by_value.get(value) or format_duration(value)

    return Kind("|".join(["DURATION", *words]), read, write, restore=read)


def _read_urls(text: str) -> tuple[str, ...]:
    """Read URLs, `env:NAME` and `file:PATH`. A comma splits them only before a new one."""
    urls = tuple(filter(None, re.split(r",?\s+|,(?=env:|file:|\w+://)", text)))
    if not all(re.match(r"env:\w+$|file:.|[A-Za-z][A-Za-z0-9+]*://", url) for url in urls):
        raise PycronError(
            "this is not a URL",
            "write SERVICE://..., or env:NAME or file:PATH to read it from there",
        )
    return urls


def _read_pattern(text: str) -> str:
    """Check and return an `error-pattern`: `auto`, `none`, or a regular expression.

    The expression is parsed but never matched here, since matching a bad pattern can take for ever.
    """
    if text in (DEFAULT_PATTERN, NO_PATTERN):
        return text
    seems_to_mean_none = text.lower() in ("off", "no", "false", NO_PATTERN)
    if seems_to_mean_none:
        raise PycronError("write none to turn the check off", f"to match that word, write ({text})")
    if len(text) > _LONGEST_PATTERN:
        raise PycronError(f"a pattern may have at most {_LONGEST_PATTERN:,} characters")
    try:
        with warnings.catch_warnings(action="error"):
            re.compile(text)
            shortest_match = re._parser.parse(text).getwidth()[0]  # type: ignore[attr-defined]
    except FutureWarning:  # which `re` gives for the likes of [[:digit:]]
        hint = "write \\d for [[:digit:]], and put \\ before a [ that is only text"
        raise PycronError("Python's patterns have no sets within sets", hint) from None
    except (re.error, RecursionError, OverflowError, Warning) as error:
        hint = "put \\ before ( ) [ ] * + ? to match them"
        raise PycronError(f"this is not a regular expression: {error}", hint) from None
    if not shortest_match:
        hint = "make it match at least one character, or write none to turn the check off"
        raise PycronError("this can match an empty text, so every line would be an error", hint)
    return text


def _read_produces(text: str) -> str:
    """Check and return the path of `produces`, which may have variables, `~/` and `*`.

    No shell expands it. Other shell syntax would match no file, and so is refused here.
    """
    has_command_or_date = re.search(r"\$\(|`|%[A-Za-z]", text)  # $(date), `date` or %F
    if has_command_or_date:
        raise PycronError(
            "no command or date is filled in here", "write * for the part that varies"
        )
    has_other_expansion = re.search(r"\$(?![A-Za-z_]|\{[A-Za-z_]\w*\})|^~[^/]", text)  # $1 or ~bob
    if has_other_expansion:
        raise PycronError("only $NAME, ${NAME} and ~/ are expanded here")
    if "?" in text or "**" in text:
        raise PycronError("a single * is the only pattern here")
    if text.endswith("/"):
        raise PycronError("this is a folder", f"for the files in it, write {text}*")
    return text


DEFAULT_PATTERN = "auto"
NO_PATTERN = "none"
_LONGEST_PATTERN = 1000
PATTERN = Kind("REGEX|auto|none", _read_pattern)
PRODUCT = Kind("PATH", _read_produces)
TEXT = Kind("TEXT", str)
PATH = Kind("PATH", str)
# A path may hold blanks and commas, so no text is split.
PATHS = Kind("PATH", lambda text: (text,), _write_paths, _restore_paths)
PHRASES = Kind("TEXT,...", _read_phrases, list, tuple, separator=",")
NAME = Kind("NAME", _read_name)
FLAG = Kind("true|false", _read_flag)
ZONE = Kind("ZONE", lambda text: get_zone(text).name)
MOMENT = Kind("DATE|TIME", _read_moment)
FACTOR = Kind("N", _read_factor)
DURATION = Kind("DURATION", parse_duration, format_duration, parse_duration)
TIME_LIMIT = Kind("DURATION", _positive(parse_duration), format_duration, parse_duration)
SIZE = Kind("SIZE", parse_size, format_size, parse_size)
SIZE_LIMIT = Kind("SIZE", _positive(parse_size), format_size, parse_size)
URLS = Kind("URL", _read_urls, list, tuple)
HOOK = Kind("COMMAND", str)
VARIABLES = list_of(Kind("NAME", _read_secret_name))
