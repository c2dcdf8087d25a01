"""Finds the tests and locks at the start of a command, which may say that there is nothing to do.

A guard is a test such as `[ -f x ] &&` before the real work. It "refuses" when it says no. That
makes the command exit with an error, though the job has not failed. A `Command`'s `then` is the
operator after it.
"""

import re
from functools import lru_cache
from itertools import dropwhile, takewhile

from pycron.shell.script import Command, read_script
from pycron.shell.wrappers import Argv, layers, program_name

# What `_REPORT` writes to stderr when a guard says no. Ordinary text never has this sequence.
REFUSAL = b"\25\6\25"
# `test` says no with 1, and has 2 for its own errors. In dash, `command -v` says no with 127.
REFUSING_STATUSES = (1, 127)
# This clause saves the guard's status in $1, writes `REFUSAL`, and exits with that status.
_REPORT = r" || { set -- $?; printf '\25\6\25' >&2; exit $1; }"
_MAY_START_WITH_GUARD = re.compile(r"\s*(?:(?:/usr)?/bin/)?(?:test|\[|command)")
_LAST_WORD_OF_TEST = {"[": "]", "[[": "]]"}
_PINGS = ("curl", "wget")
# The flags with which flock gives up on a held lock: at once, or after a timeout.
_GIVES_UP = re.compile(r"-[xeo]*[nw].*|--(?:nonblock(?:ing)?|nb|wait.*|timeout.*)")
# With these, the lock is one that runs can share, or a held lock has another exit status.
_SHARES_OR_SETS_STATUS = re.compile(r"-[a-z]*[sE].*|--shared|--conflict-exit-code.*")


def is_test(command: Command) -> bool:
    """Tell whether a command only asks a question: `test`, `[` or `command -v`."""
    words = [word.written for word in command.words]
    name = program_name(words)
    if name in _LAST_WORD_OF_TEST:
        return words[-1] == _LAST_WORD_OF_TEST[name]
    return name == "test" or words[:2] == ["command", "-v"]


def with_refusal_reported(text: str) -> str | None:
    """Return the command with a clause that writes `REFUSAL` if its guards say no.

    `[ -f x ] && work` exits 1 both if there is no x and if `work` fails. The clause lets the
    scheduler tell which, and keeps the guard's exit status. Return None if the command starts with
    no guard, or if more of it could run after a refusal.
    """
    if not _MAY_START_WITH_GUARD.match(text):  # spares most commands the parser and the cache
        return None
    return _insert_report(text)


@lru_cache(maxsize=256)
def _insert_report(text: str) -> str | None:
    """Insert the clause that writes `REFUSAL` after the leading guards, or return None."""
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
    """Tell whether a command is a test that stands alone and is followed by `&&`."""
    is_plain = not (command.opens or command.keyword or command.assignments)
    return is_plain and command.then == "&&" and is_test(command)


def starts_with_lock(text: str) -> bool:
    """Tell whether all of a command's work is behind a `flock` that exits 1 if its lock is held.

    A silent exit with 1 may then mean only that an earlier run is still going. An example is
    `cd /app && flock -n /tmp/lock ./work && curl URL`: only a ping may follow the locked work.
    """
    script = read_script(text) if "flock" in text else None
    if not script or not script.is_one_chain:
        return False
    commands = [command for command in script.commands if command.words]
    after_preparation = list(dropwhile(_is_preparation, commands))
    if not after_preparation:
        return False
    work, *later = after_preparation
    only_pings_follow = all(program_name([command.name]) in _PINGS for command in later)
    is_status_lost = work.then == "|"  # a pipe exits as its last command does
    if not only_pings_follow or is_status_lost:
        return False
    argv = [word.value or word.written for word in work.words]
    return any(map(_is_refusing_flock, layers(argv)))  # also behind a wrapper such as `nice`


def _is_preparation(command: Command) -> bool:
    return command.name == "cd" or _is_guard(command)


def _is_refusing_flock(argv: Argv) -> bool:
    """Tell whether these words run `flock` so that it gives up on a held lock, with status 1."""
    if program_name(argv) != "flock":
        return False
    words = (word or "" for word in argv[1:])
    # The flags end at the lock file. A number among them is the value of one, as in `-w 5`.
    flags = list(takewhile(lambda word: word.startswith("-") or word.isdigit(), words))
    gives_up = any(map(_GIVES_UP.fullmatch, flags))
    return gives_up and not any(map(_SHARES_OR_SETS_STATUS.fullmatch, flags))
