"""Starting a plain command without its shell, where the shell would add nothing but a fork.

That is dash: other shells replace themselves with such a command, and add variables of their own.
At the least doubt, and whenever the direct start fails, the shell gets the command.
"""

import os
import re
import stat
import time
from functools import partial

from pycron.config.patience import Probes
from pycron.diagnostics.modified_files import INTERPRETER
from pycron.model.process import Process, Shortcut

_SHELL = "/bin/sh"
_PLAIN = re.compile(r"[ \t]*[\w./][\w./+-]*(?:[ \t]+[\w./+@%=:,-]+)*[ \t]*", re.ASCII)
_NAMES = re.compile(rb"[A-Za-z_]\w*(?:=[A-Za-z_]\w*)*")  # dash drops any other variable
_SET_BY_DASH = frozenset([b"IFS", b"OPTIND", b"PPID", b"LINENO"])
_KEYWORDS = "case do done elif else esac fi for if in then until while"
_BUILTINS = (
    ". alias bg break cd chdir command continue echo eval exec exit export false fc fg getopts "
    "hash jobs kill local printf pwd read readonly return set shift test times trap true type "
    "ulimit umask unalias unset wait"
)
_OWN_WORDS = frozenset(f"{_KEYWORDS} {_BUILTINS}".split())
_PATIENCE = 0.05  # a file system that is slower than this is the shell's to wait for
_REST = 1.0  # or each program on a hung mount would cost a burst that patience
_HEAD = 16 << 10
# They become another program, which is not read. setsid, as the leader of its group, would even
# fork and report a success at once.
_WRAPPER = re.compile(
    "setsid|env|envdir|nice|nohup|ionice|chrt|taskset|choom|prlimit|setarch|stdbuf|time|timeout"
    "|flock|chroot|unshare|nsenter|setpriv|sudo|doas|su|runuser|gosu|su-exec|chpst|s6-setuidgid"
    "|busybox|tini|dumb-init|uv|uvx"
)
_SHELL_SCRIPT = re.compile(rb"#![ \t]*(/\S*/(?:ba|da)?sh(?=\s)|/\S*/env(?=[ \t]+(?:ba|da)?sh\s))")
# Without a shell above it, a script could signal the scheduler, or trap a TERM that would have
# ended that shell, and pass for a success. The other words run code that is not read.
_NEEDS_A_SHELL = re.compile(rb"\b(?:PPID|trap|exec|eval|source)\b|[\s;&|(]\.\s")


class PlainCommands:
    def __init__(self) -> None:
        # They start in the scheduler's session, where a terminal would be theirs too.
        is_dash = os.path.basename(os.path.realpath(_SHELL)) == "dash"
        self._is_possible = is_dash and not _has_terminal()
        self._probes = Probes(_PATIENCE)
        self._rests_until = 0.0

    def with_shortcut(self, process: Process) -> Process:
        if not (self._is_possible and (words := _plain_words(*process.argv))):
            return process
        variables = process.variables
        search = variables[b"PATH"]
        if process.identity or b"%" in search or not _SET_BY_DASH.isdisjoint(variables):
            return process
        if not _NAMES.fullmatch(b"=".join(variables)) or time.monotonic() < self._rests_until:
            return process
        # That one program has just answered says nothing of another, even in the same folder.
        program = f"{words[0]} from {process.directory} in {search!r}"
        try:
            shortcut = self._probes.call(program, partial(_find, words, process))
        except TimeoutError:
            self._rests_until = time.monotonic() + _REST
            return process
        except OSError:
            return process
        return process._replace(shortcut=shortcut)


def _plain_words(*argv: str) -> tuple[str, ...]:
    if argv[:-1] != (_SHELL, "-c") or not _PLAIN.fullmatch(argv[-1]):
        return ()
    words = tuple(argv[-1].split())
    names = (word.rpartition("/")[2] for word in words)
    runs_more = any(_WRAPPER.fullmatch(name) or INTERPRETER.fullmatch(name) for name in names)
    return () if runs_more or words[0] in _OWN_WORDS else words


def _find(words: tuple[str, ...], process: Process) -> Shortcut | None:
    """The first file of that name, whether or not it can be run. Nothing is remembered."""
    here, name = process.directory or ".", words[0]
    for folder in [""] if "/" in name else os.fsdecode(process.variables[b"PATH"]).split(":"):
        path = f"{folder}/{name}" if folder else name
        whole = path if path[0] == "/" else f"{here}/{path}"
        if os.access(whole, os.F_OK) and stat.S_ISREG(os.stat(whole).st_mode):
            # Without a folder, Popen would search again.
            is_direct = "/" in path and _can_do_without_a_shell(whole)
            return Shortcut(path, words, _pwd(process, here)) if is_direct else None
    return None


def _can_do_without_a_shell(path: str) -> bool:
    """It reads each file that `exec` will, since the loop waits for that with no limit."""
    if not (head := _head(path)).startswith(b"#!"):
        return True
    shell = _SHELL_SCRIPT.match(head)
    if not shell or len(head) == _HEAD or _NEEDS_A_SHELL.search(head):
        return False
    return not _head(os.fsdecode(shell[1])).startswith(b"#!")


def _head(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOCTTY)
    try:
        return os.read(descriptor, _HEAD)
    finally:
        os.close(descriptor)


def _pwd(process: Process, here: str) -> bytes:
    given = process.variables.get(b"PWD", b"")
    if given.startswith(b"/") and (given == os.fsencode(here) or os.path.samefile(given, here)):
        return given
    return os.fsencode(os.path.realpath(here))


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True
