"""Finds a job's secrets, among its variables and in its command.

`listed` is the job's `secrets` option: more names to treat as secret, or with `-` to exempt.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from pycron.masking import SHORTEST, names
from pycron.masking.spans import find_secret_spans, hide, secret_forms_in
from pycron.model.options import DEFAULTS, Options
from pycron.shell.fragments import Span


def is_secret(name: str, value: str, options: Options) -> bool:
    return names.is_secret(name, value, options.secrets)


def secrets_among(variables: Iterable[tuple[str, str]], options: Options) -> Iterator[str]:
    """Yield the values that have a secret's name, and the secrets inside any value."""
    for name, value in variables:
        if is_secret(name, value, options):
            yield value
        is_exempt = f"-{name}" in options.secrets
        if not is_exempt:
            yield from secret_forms_in(value)


def secret_values(
    variables: Mapping[str, str] | Mapping[bytes, bytes], options: Options
) -> frozenset[str]:
    """Return the secrets among variables. Runs with the same variables share a cached result."""
    return _secret_values(tuple(variables), tuple(variables.values()), options.secrets)


@lru_cache(maxsize=64)
def _secret_values(
    keys: tuple[str | bytes, ...], values: tuple[str | bytes, ...], listed: tuple[str, ...]
) -> frozenset[str]:
    """Do the work of `secret_values`. It takes tuples, since a cache cannot hash a dict."""
    variables = zip(map(os.fsdecode, keys), map(os.fsdecode, values), strict=True)
    return frozenset(secrets_among(variables, DEFAULTS._replace(secrets=listed)))


@lru_cache(maxsize=1024)
def cached_secret_forms(text: str, listed: tuple[str, ...]) -> frozenset[str]:
    """Return `secret_forms_in` as a set, cached since each run of a job asks the same."""
    return frozenset(secret_forms_in(text, listed))


def masked_command(command: str, options: Options, variables: Mapping[str, str] = {}) -> str:
    """Return a command with its secrets hidden, including the values of secret variables."""
    if not options.mask:
        return command
    spans = secret_spans(command, options.secrets, variables)
    return hide(command, spans) if spans else command


def secret_spans(text: str, listed: tuple[str, ...], variables: Mapping[str, str]) -> list[Span]:
    """Return where a text holds a secret, or the value of a secret variable."""
    spans = find_secret_spans(text, listed)
    if variables:
        for value in _secret_values(tuple(variables), tuple(variables.values()), listed):
            spans += _occurrences(text, value)
    return spans


def _occurrences(command: str, value: str) -> Iterator[Span]:
    """Yield the start and end of each place where a secret's value appears in a command.

    Each line of the value is sought by itself, as in a job's output. To spare innocent text, a very
    short line is ignored, and one that is all letters or all digits must be a whole word.
    """
    for line in map(str.strip, value.splitlines()):
        if len(line.encode(errors="replace")) >= SHORTEST and line in command:
            is_word = line.isascii() and (line.isalpha() or line.isdigit())
            edge = r"\b" if is_word else ""
            pattern = edge + re.escape(line) + edge
            yield from (found.span() for found in re.finditer(pattern, command))
