"""A command is a function, and each annotated parameter is one of its flags or arguments.

The words are split by getopt. typer, click and argparse each take longer to load than most
commands take to answer, and argparse refuses a value that starts with a dash.
"""

import os
from collections.abc import Callable, Sequence
from getopt import GetoptError, getopt
from typing import Any, NamedTuple

from pycron.errors import UsageError, suggest

REQUIRED = object()
_TRUTHS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "on"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", "off", ""], False),
}


class Parameter(NamedTuple):
    """A flag or, with no names, an argument. A flag with no metavar takes no value."""

    names: list[str]  # unhashable, or typing's cache would keep the CLI in the scheduler
    text: str  # with none, the help leaves it out
    metavar: str = ""
    env: bool = False  # --some-flag can also be set by PYCRON_SOME_FLAG
    least: int = 0
    most: int = 10**9
    otherwise: Callable[[], str | None] | None = None
    ends_flags: bool = False  # every word from this argument on is another program's
    # The function's signature gives these.
    kind: Any = str
    default: Any = REQUIRED

    @property
    def is_list(self) -> bool:
        return bool(self.kind == list[str] | None)

    @property
    def variable(self) -> str:
        return "PYCRON_" + self.names[-1][2:].upper().replace("-", "_")


def option(names: str, text: str, metavar: str = "", **more: Any) -> Parameter:
    return Parameter(names.split(), text, metavar, **more)


def argument(metavar: str, text: str, **more: Any) -> Parameter:
    return Parameter([], text, metavar, **more)


def parameters(command: Any) -> dict[str, Parameter]:
    """Without `inspect`, which is slow to load too."""
    keys = command.__code__.co_varnames[: command.__code__.co_argcount]
    defaults = dict(zip(reversed(keys), reversed(command.__defaults__ or ()), strict=False))
    hints = {key: command.__annotations__[key] for key in keys}
    return {
        key: hint.__metadata__[0]._replace(
            kind=hint.__origin__, default=defaults.get(key, REQUIRED)
        )
        for key, hint in hints.items()
    }


def parse(declared: dict[str, Parameter], words: list[str]) -> dict[str, Any] | None:
    """The command's keyword arguments, or None if its help was asked for."""
    pairs, rest = _split([*declared.values(), HELP], words)
    if any(name in HELP.names for name, _ in pairs):
        return None
    values = {}
    for key, each in declared.items():
        if each.names:
            values[key] = _flag_value(each, [text for name, text in pairs if name in each.names])
        elif each.is_list:
            values[key], rest = rest or None, []
        else:
            values[key] = rest.pop(0) if rest else each.default
        if values[key] is REQUIRED:
            raise UsageError(f"{' '.join([*each.names[-1:], each.metavar])} is missing")
    if rest:
        raise UsageError(f"'{rest[0]}' is one argument too many")
    return values


def name_the_source(error: UsageError, declared: dict[str, Parameter], words: list[str]) -> None:
    """A complaint about a flag's value goes to its variable, if the flag was not typed."""
    name, colon, complaint = error.message.partition(": ")
    typed = {name for name, _ in _split([*declared.values()], words)[0]}
    for flag in declared.values():
        if name in flag.names and flag.env and typed.isdisjoint(flag.names):
            error.message = flag.variable + colon + complaint


def _split(
    declared: Sequence[Parameter], words: list[str]
) -> tuple[list[tuple[str, str]], list[str]]:
    flags = {name: bool(each.metavar) for each in declared for name in each.names}
    short = "".join(name[1] + ":" * flags[name] for name in flags if name[1] != "-")
    long = [name[2:] + "=" * flags[name] for name in flags if name[1] == "-"]
    long += [f"{name}\0" for name in long]  # with a twin for each, no abbreviation is unique
    pairs: list[tuple[str, str]] = []
    arguments: list[str] = []
    while words:  # not gnu_getopt, whose rules change with POSIXLY_CORRECT
        try:
            found, rest = getopt(words, short, long)
        except GetoptError as error:
            raise _refusal(error, flags) from None
        pairs += found
        dashes = words[: len(words) - len(rest)].count("--")
        has_ended = dashes > sum(text == "--" for _, text in found)
        if has_ended or any(each.ends_flags for each in declared):
            return pairs, arguments + rest
        arguments, words = arguments + rest[:1], rest[1:]
    return pairs, arguments


def _refusal(error: GetoptError, flags: dict[str, bool]) -> UsageError:
    name = ("--" if f"--{error.opt}" in error.msg else "-") + error.opt
    if name in flags:
        return UsageError(f"{name} {'needs a' if flags[name] else 'takes no'} value")
    return UsageError(f"there is no flag {name}", suggest(name, flags))


def _flag_value(flag: Parameter, given: list[str]) -> Any:
    source = flag.names[-1]
    if given and flag.kind is bool:
        return True
    if not given and flag.env:
        source = flag.variable
        if text := os.environ.get(source):
            given = text.split() if flag.is_list else [text]
    if not given:
        return flag.otherwise() if flag.otherwise else flag.default
    return given if flag.is_list else _convert(flag, given[-1], source)


def _convert(flag: Parameter, text: str, source: str) -> Any:
    if flag.kind is bool:
        if (truth := _TRUTHS.get(text.strip().lower())) is None:
            raise UsageError(f"{source}: '{text}' is not true or false")
        return truth
    if flag.kind not in (int, int | None):
        return text
    try:
        if flag.least <= int(text) <= flag.most:
            return int(text)
    except ValueError:
        pass
    raise UsageError(f"{source}: '{text}' is not a whole number from {flag.least} to {flag.most:,}")


HELP = option("-h --help", "Show this help.", kind=bool, default=False)
