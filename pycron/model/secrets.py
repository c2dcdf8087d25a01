"""What counts as a secret, among variables and in a command."""

import re
from collections.abc import Iterable, Iterator

from pycron.model.options import Options

MASK = "***"
SHORTEST = 6  # bytes; anything shorter is too likely to be ordinary text
_SHORTEST_KEY = 16
_ENDINGS = ("PASSWORD", "PASSWD", "_PASS", "_PWD", "SECRET", "TOKEN")
_URL_PASSWORD = re.compile(r"://[^\s/:]{0,200}:([^\s/]{1,2000})@")
_QUERY_PASSWORD = re.compile(r"[?&]\w{0,20}password=([^\s&#'\"]{1,2000})")
_BEARER = re.compile(r"(?i)\b(?:bearer|authorization: *(?:basic|token)) +([\w.~+/=:|-]+)")
_NAME = re.compile(r"(?<![\w-])([\w-]++)=")
_VALUE = re.compile(
    r"""(?:'[^']*'|"(?:\\.|[^"\\])*+"|\\')++[^\s;&|<>()'"]*|(?:\\.|[^\s;&|<>()'"\\])++"""
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*+)"|\\(.)""")
_EXPANSION = re.compile(r'"?(?:\$[\w{(]|\$$|`)')

Span = tuple[int, int]


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _is_secret(name: str, value: str, options: Options) -> bool:
    if f"-{name}" in options.secrets:
        return False
    plain = name.upper().replace("-", "_")
    is_key = plain.endswith(("_KEY", "_KEY_BASE")) and _size(value) >= _SHORTEST_KEY
    return is_key or plain.endswith(_ENDINGS) or name in options.secrets


def url_passwords(text: str) -> Iterator[str]:
    """As written, and as the program that decodes the URL has it."""
    if "://" not in text:
        return
    for password in _URL_PASSWORD.findall(text) + _QUERY_PASSWORD.findall(text):
        yield password
        if "%" in password:
            raw = password.encode(errors="surrogateescape")
            raw = re.sub(b"%([0-9A-Fa-f]{2})", lambda found: bytes([int(found[1], 16)]), raw)
            yield raw.decode(errors="surrogateescape")


def secrets_among(variables: Iterable[tuple[str, str]], options: Options) -> Iterator[str]:
    for name, value in variables:
        if _is_secret(name, value, options):
            yield value
        if f"-{name}" not in options.secrets:
            yield from url_passwords(value)


def secrets_in_command(command: str, options: Options) -> Iterator[str]:
    yield from url_passwords(command)
    for start, end in _spans(command, options):
        yield command[start:end]
        yield _unquoted(command[start:end])


def masked_command(command: str, options: Options) -> str:
    parts: list[str] = []
    position = 0
    for start, end in sorted(_spans(command, options)) if options.mask else ():
        if start >= position:
            parts += command[position:start], MASK
        position = max(position, end)
    return "".join(parts) + command[position:]


def _spans(command: str, options: Options) -> Iterator[Span]:
    spans = list(_assignments(command, options)) if "=" in command else []
    if "://" in command:
        spans += (found.span(1) for found in _URL_PASSWORD.finditer(command))
    if "bearer" in (lower := command.lower()) or "authorization" in lower:
        spans += (found.span(1) for found in _BEARER.finditer(command))
    for start, end in spans:
        written = command[start:end]
        if _size(_unquoted(written)) >= SHORTEST and not _EXPANSION.match(written):
            yield start, end


def _assignments(command: str, options: Options) -> Iterator[Span]:
    end = 0
    for name in _NAME.finditer(command):
        # The name is tried first, since reading every value would take quadratic time.
        if name.start() < end or not _is_secret(name[1], "x" * _SHORTEST_KEY, options):
            continue
        start, before = name.end(), command[max(0, name.start() - 4) : name.start()]
        # In -e "NAME=a b" the value runs to the quote, but in sh -c "NAME=a b" it does not.
        is_quoted = before.endswith(("'", '"')) and not before[:-1].endswith("c ")
        stop = command.find(before[-1], start) if is_quoted else -1
        if stop <= start:
            stop = value.end() if (value := _VALUE.match(command, start)) else start
        if _is_secret(name[1], _unquoted(command[start:stop]), options):
            end = stop
            yield start, stop


def _unquoted(word: str) -> str:
    return _QUOTED.sub(lambda found: found[found.lastindex or 0], word)
