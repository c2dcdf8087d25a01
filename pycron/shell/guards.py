"""Guards: tests and locks at the start of a command, which may say that there is nothing to do."""

import re
from functools import lru_cache
from itertools import dropwhile, takewhile

from pycron.shell.script import Command, read_script
from pycron.shell.wrappers import Argv, layers, program_name

# What the shell writes to stderr when a guard says no. No text has these bytes in a row.
REFUSAL = b"\25\6\25"
# `test` says no with 1, and has 2 for its own errors. In dash, `command -v` says no with 127.
REFUSING_STATUSES = (1, 127)
_REPORT = r" || { set -- $?; printf '\25\6\25' >&2; exit $1; }"
_MAY_START_WITH_GUARD = re.compile(r"\s*(?:(?:/usr)?/bin/)?(?:test|\[|command)")
_LAST_WORD_OF_TEST = {"[": "]", "[[": "]]"}
_PINGS = ("curl", "wget")
_GIVES_UP = re.compile(r"-[xeo]*[nw].*|--(?:nonblock(?:ing)?|nb|wait.*|timeout.*)")
_HAS_ANOTHER_MEANING = re.compile(r"-[a-z]*[sE].*|--shared|--conflict-exit-code.*")


def is_test(command: Command) -> bool:
    """Tell whether a command only asks a question: `test`, `[` or `command -v`."""
    words = [word.written for word in command.words]
    name = program_name(words)
    if name in _LAST_WORD_OF_TEST:
        return words[-1] == _LAST_WORD_OF_TEST[name]
    return name == "test" or words[:2] == ["command", "-v"]


def with_refusal_reported(text: str) -> str | None:
    """Return the command with a clause that writes `REFUSAL` if its guards say no.

    The clause runs only then, and exits as the guard would have. None means that there is no guard.
    """
    return _with_refusal_reported(text) if _MAY_START_WITH_GUARD.match(text) else None


@lru_cache(maxsize=256)
def _with_refusal_reported(text: str) -> str | None:
    script = read_script(text)
    # If anything can run after a refusal, then the exit status is not the guard's.
    if not (script and script.is_one_chain):
        return None
    guards = list(takewhile(_is_guard, script.commands))
    if not guards:
        return None
    end = guards[-1].end
    return text[:end] + _REPORT + text[end:]


def _is_guard(command: Command) -> bool:
    is_plain = not (command.opens or command.keyword or command.assignments)
    return is_plain and command.then == "&&" and is_test(command)


def starts_with_lock(text: str) -> bool:
    """Tell whether a command's work is behind a `flock` that exits 1 if its lock is held."""
    script = read_script(text) if "flock" in text else None
    if not (script and script.is_one_chain):
        return False
    work = [each for each in script.commands if each.words] or [Command()]
    first, *rest = list(dropwhile(lambda each: each.name == "cd" or _is_guard(each), work)) or work
    # An earlier run that is alive holds the lock only if nothing that takes long comes after.
    is_all_locked = all(program_name([each.name]) in _PINGS for each in rest)
    argv = [word.value or word.written for word in first.words]
    return is_all_locked and first.then != "|" and any(map(_is_refusing_flock, layers(argv)))


def _is_refusing_flock(argv: Argv) -> bool:
    if program_name(argv) != "flock":
        return False
    words = (word or "" for word in argv[1:])
    flags = list(takewhile(lambda word: word.startswith("-") or word.isdigit(), words))
    return any(map(_GIVES_UP.fullmatch, flags)) and not any(
        map(_HAS_ANOTHER_MEANING.fullmatch, flags)
    )
