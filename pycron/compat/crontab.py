"""Implements the `crontab` command, with the flags of Debian's, cronie's and BusyBox's.

The spool is the folder in which each user's crontab is kept. The dialect names the cron that is
being imitated. Functions return the command's exit status.
"""

import os
import stat
import sys
import time
from typing import TYPE_CHECKING

from pycron import __version__
from pycron.compat.daemons import read_flags
from pycron.compat.files import write_atomically
from pycron.compat.spool import Spool
from pycron.config.dialects import get_dialect
from pycron.config.discover import spool_folders
from pycron.config.files import read_text
from pycron.config.source import Context, Source
from pycron.errors import PycronError, UsageError
from pycron.schedule.zones import default_zone

if TYPE_CHECKING:
    from pycron.config.load import Loaded

_USAGE = "crontab [-u USER] [-c DIR] FILE | - | -l | -e | -r [-i] | -n FILE | -T FILE | -V"
# The last three have no effect: -b is for making no backup, -s for SELinux and -x for debugging.
_LETTERS = "u:c:lerdinThVbsx:"
_ACTIONS = {"l": "list", "e": "edit", "r": "remove", "d": "remove", "n": "check", "T": "check"}


def crontab(words: list[str], dialect: str) -> int:
    """Install, check, edit, list or remove a user's crontab, as these arguments ask."""
    if dialect == "cronie" and _is_about_host(words):
        return _show_or_set_host(words)
    flags, files = read_flags(words, _LETTERS, _USAGE)
    if "h" in flags or "V" in flags:
        print(f"usage: {_USAGE}" if "h" in flags else f"pycron {__version__}")
        return 0
    action = _choose_action(flags, files)
    spool = Spool(flags.get("u"), flags.get("c"), dialect)
    # cron.allow or cron.deny may forbid the user a crontab. That stops every action, except that
    # root may still list, check or remove the crontab.
    if os.geteuid() != 0 or action in ("install", "edit"):
        spool.require_allowed()
    if action in ("install", "check"):
        return _install(spool, dialect, files[0] if files else "-", only_check=action == "check")
    if action == "edit":
        _edit(spool, dialect)
        return 0
    current = spool.read()
    if current is None:
        print(f"no crontab for {spool.user}", file=sys.stderr)
        return 1
    if action == "list":
        sys.stdout.buffer.write(current.encode(errors="surrogateescape"))
    else:
        _remove(spool, asks_first="i" in flags)
    return 0


def _choose_action(flags: dict[str, str], files: list[str]) -> str:
    """Return which of `_ACTIONS` the flags ask for, or "install" if they ask for none.

    Raise a usage error if there are several actions or too many files, or if a crontab would have
    to be read from a terminal.
    """
    actions = {_ACTIONS[letter] for letter in flags if letter in _ACTIONS}
    if "list" in actions and "n" in flags:
        # -n also means "change nothing". A listing changes nothing anyway, so the two agree.
        actions.remove("check")
    mistake = UsageError("give one file, or one of -l, -e and -r", f"usage: {_USAGE}")
    if len(actions) > 1:
        raise mistake
    action = actions.pop() if actions else "install"
    reads_file = action in ("install", "check")
    has_too_many_files = len(files) > (1 if reads_file else 0)
    has_no_input = reads_file and not files and os.isatty(0)
    if has_too_many_files or has_no_input:
        raise mistake
    return action


def _edit(spool: Spool, dialect: str) -> None:
    """Let the user edit their crontab, and install the result if it is valid."""
    from pycron.compat.editing import Document, edit

    document = Document(
        name="crontab",
        read=lambda: spool.read() or "",
        parse=lambda text: _parse(spool.source("crontab"), text, dialect),
        save=spool.install,
    )
    edit(document)


def _remove(spool: Spool, asks_first: bool) -> None:
    from pycron.compat.editing import confirm

    if not asks_first or confirm(f"crontab: really delete {spool.user}'s crontab?"):
        spool.remove()


def _parse(source: Source, text: str, dialect: str) -> "Loaded":
    """Parse a crontab's text into its jobs and its problems."""
    from pycron.config.load import parse_texts

    context = Context(default_zone(), int(time.time()), get_dialect(dialect))
    return parse_texts({source: text}, context)


def _install(spool: Spool, dialect: str, path: str, only_check: bool) -> int:
    """Check the file at `path`, and unless `only_check` is set, make it the user's crontab."""
    from pycron.compat.editing import print_problems

    try:
        text = read_text(Source(path))
    except PycronError as error:
        raise PycronError(f"{path}: {error.message}", error.hint) from None
    loaded = _parse(spool.source(path), text, dialect)
    print_problems(loaded)
    if loaded.errors:
        ending = "" if only_check else ", can't install."
        print(f"errors in crontab file{ending}", file=sys.stderr)
        return 1
    if only_check:
        print("No syntax issues were found in the crontab file.", file=sys.stderr)
    else:
        spool.install(text)
    return 0


def _is_about_host(words: list[str]) -> bool:
    """Say whether the arguments ask, as in cronie, to show or set the host that runs the spool.

    cronie shows that host for a bare `-c`, and sets it for `-n [HOST]`. But Debian's `-n [FILE]`
    checks a crontab. So `-n` is taken to set the host only if no crontab is given, as a file or on
    stdin.
    """
    if words == ["-c"]:
        return True
    if words == ["-n"]:
        # No crontab comes on stdin if that is a character device: a terminal, or /dev/null.
        return stat.S_ISCHR(os.fstat(0).st_mode)
    if len(words) == 2 and words[0] == "-n":
        value = words[1]
        is_file_or_flag = value.startswith("-") or "/" in value or os.path.exists(value)
        return not is_file_or_flag
    return False


def _show_or_set_host(words: list[str]) -> int:
    """Print (-c) or set (-n) which host should run a spool that several hosts share."""
    path = os.path.join(spool_folders("cronie")[0], ".cron.hostname")
    if words == ["-c"]:
        if not os.path.exists(path):
            raise PycronError("no host has been set with `crontab -n`")
        print(read_text(Source(path)).strip())
        return 0
    if os.geteuid() != 0:
        raise PycronError("only root may set the host with -n")
    os.makedirs(os.path.dirname(path), 0o711, exist_ok=True)
    host = words[1] if len(words) > 1 else os.uname().nodename
    write_atomically(path, f"{host}\n", 0o644)
    notice = "the host is noted, but pycron runs these crontabs on every host; see --redis"
    print(f"crontab: {notice}", file=sys.stderr)
    return 0
