"""Starting a plain command without its shell, where the shell would add nothing but a fork.

That is dash: other shells replace themselves with such a command, and add variables of their own.
At the least doubt, and whenever the direct start fails, the shell gets the command.
"""

import os
import re
import stat
from functools import lru_cache, partial

from pycron.config.patience import Probes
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


class PlainCommands:
    def __init__(self) -> None:
        # They start in the scheduler's session, where a terminal would be theirs too.
        is_dash = os.path.basename(os.path.realpath(_SHELL)) == "dash"
        self._is_possible = is_dash and not _has_terminal()
        self._probes = Probes(_PATIENCE)

    def with_shortcut(self, process: Process) -> Process:
        if not (self._is_possible and (words := _plain_words(*process.argv))):
            return process
        variables = process.variables
        search = variables[b"PATH"]
        if process.identity or b"%" in search or not _SET_BY_DASH.isdisjoint(variables):
            return process
        if not _NAMES.fullmatch(b"=".join(variables)):
            return process
        place = words[0].rpartition("/")[0] or os.fsdecode(search)
        try:
            shortcut = self._probes.call(f"programs in {place}", partial(_find, words, process))
        except OSError:
            return process
        return process._replace(shortcut=shortcut)


@lru_cache(maxsize=64)
def _plain_words(*argv: str) -> tuple[str, ...]:
    if argv[:-1] != (_SHELL, "-c") or not _PLAIN.fullmatch(argv[-1]):
        return ()
    words = tuple(argv[-1].split())
    # As the leader of its group, setsid would fork and report a success at once.
    return () if words[0] in _OWN_WORDS or "setsid" in argv[-1] else words


def _find(words: tuple[str, ...], process: Process) -> Shortcut | None:
    """The first file of that name, whether or not it can be run. Nothing is remembered."""
    here, name = process.directory or ".", words[0]
    for folder in [""] if "/" in name else os.fsdecode(process.variables[b"PATH"]).split(":"):
        path = f"{folder}/{name}" if folder else name
        whole = path if path[0] == "/" else f"{here}/{path}"
        if os.access(whole, os.F_OK) and stat.S_ISREG(os.stat(whole).st_mode):
            # Without a folder, Popen would search again.
            return Shortcut(path, words, _pwd(process, here)) if "/" in path else None
    return None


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
