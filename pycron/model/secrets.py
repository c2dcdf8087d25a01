"""What counts as a secret, among variables and in a command."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from pycron.model.options import DEFAULTS, Options
from pycron.shell.fragments import (
    Span,
    assigned_value,
    next_operand,
    starts_with_expansion,
    strip_quotes,
)

MASK = "***"
SHORTEST = 6  # bytes; anything shorter is too likely to be ordinary text
_SHORTEST_KEY = 16
_ENDINGS = ("PASSWORD", "PASSWD", "_PASS", "_PWD", "SECRET", "TOKEN")
_IN_EVERY_NAME = re.compile("|".join(word.strip("_") for word in (*_ENDINGS, "KEY")))
_URL_PASSWORD = re.compile(r"://[^\s/:]{0,200}:([^\s/]{1,2000})@")
_QUERY_PASSWORD = re.compile(r"[?&]\w{0,20}password=([^\s&#'\"]{1,2000})")
_BEARER = re.compile(r"(?i)\b(?:bearer|authorization: *(?:basic|token)) +([\w.~+/=:|-]+)")
_NAME = re.compile(r"(?<![\w-])([\w-]++)=")
_FLAG = re.compile(r"-(?<![\w-]-)[\w-]++(?=[ \t\\])")
# As in --no-password or --ask-vault-pass, which take no value.
_SWITCH = re.compile(r"(?i)-+(?:no|ask|prompt|skip|with|without|use|show|print|generate)[-_]")
_PATH = re.compile(r"(?:~|\.\.?|/[a-z]+)/|.*\.(?:pem|key|json|txt)\Z")


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def is_secret(name: str, value: str, options: Options) -> bool:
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
        if is_secret(name, value, options):
            yield value
        if f"-{name}" not in options.secrets:
            yield from url_passwords(value)


def secret_values(
    variables: Mapping[str, str] | Mapping[bytes, bytes], options: Options
) -> frozenset[str]:
    """Worked out once for all the jobs and runs that have these variables."""
    return _secret_values(tuple(variables), tuple(variables.values()), options.secrets)


@lru_cache(maxsize=64)
def _secret_values(
    names: tuple[str | bytes, ...], values: tuple[str | bytes, ...], listed: tuple[str, ...]
) -> frozenset[str]:
    variables = zip(map(os.fsdecode, names), map(os.fsdecode, values), strict=True)
    return frozenset(secrets_among(variables, DEFAULTS._replace(secrets=listed)))


def secrets_in_command(command: str, options: Options) -> Iterator[str]:
    yield from url_passwords(command)
    for start, end in _spans(command, options):
        yield command[start:end]
        yield strip_quotes(command[start:end])


def masked_command(command: str, options: Options, variables: Mapping[str, str] = {}) -> str:
    parts: list[str] = []
    position = 0
    for start, end in sorted(_spans(command, options, variables)) if options.mask else ():
        if start >= position:
            parts += command[position:start], MASK
        position = max(position, end)
    return "".join(parts) + command[position:]


def _spans(command: str, options: Options, variables: Mapping[str, str] = {}) -> Iterator[Span]:
    upper = command.upper()
    spans: list[Span] = []
    if options.secrets or _IN_EVERY_NAME.search(upper):
        spans += *_assignments(command, options), *_flag_values(command, options)
    for value in secret_values(variables, options) if variables else ():
        spans += _occurrences(command, value)
    if "://" in command:
        spans += (found.span(1) for found in _URL_PASSWORD.finditer(command))
    if "BEARER" in upper or "AUTHORIZATION" in upper:
        spans += (found.span(1) for found in _BEARER.finditer(command))
    for start, end in spans:
        written = command[start:end]
        if _size(strip_quotes(written)) >= SHORTEST and not starts_with_expansion(written):
            yield start, end


def _assignments(command: str, options: Options) -> Iterator[Span]:
    end = 0
    for name in _NAME.finditer(command):
        # The name is tried first, since reading every value would take quadratic time.
        if name.start() < end or not is_secret(name[1], "x" * _SHORTEST_KEY, options):
            continue
        start, stop = assigned_value(command, name.start(), name.end())
        if is_secret(name[1], strip_quotes(command[start:stop]), options):
            end = stop
            yield start, stop


def _flag_values(command: str, options: Options) -> Iterator[Span]:
    """As in `--token VALUE`. Unlike what follows an `=`, the next word may be no value."""
    end = 0
    for flag in _FLAG.finditer(command):
        name = flag[0]
        if flag.start() < end or not is_secret(name, "x" * _SHORTEST_KEY, options):
            continue
        operand = None if _SWITCH.match(name) else next_operand(command, flag.end())
        if not operand:
            continue
        start, stop = operand
        value = strip_quotes(command[start:stop])
        if is_secret(name, value, options) and not _PATH.match(value):
            end = stop
            yield start, stop


def _occurrences(command: str, value: str) -> Iterator[Span]:
    """As in output: line by line, and one of only letters or only digits as a whole word."""
    for line in map(str.strip, value.splitlines()):
        if _size(line) >= SHORTEST and line in command:
            edge = r"\b" if line.isascii() and (line.isalpha() or line.isdigit()) else ""
            pattern = edge + re.escape(line) + edge
            yield from (found.span() for found in re.finditer(pattern, command))
