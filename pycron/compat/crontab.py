"""The `crontab` command, with the flags of Debian's, cronie's and BusyBox's."""

import os
import stat
import sys
import time
from typing import TYPE_CHECKING

from pycron import __version__
from pycron.compat.daemons import read_flags
from pycron.compat.files import write_atomically
from pycron.compat.spool import Spool
from pycron.config.builder import Context, Source
from pycron.config.dialects import get_dialect
from pycron.config.discover import spool_folders
from pycron.config.files import read_text
from pycron.errors import PycronError, UsageError
from pycron.schedule.zones import default_zone

if TYPE_CHECKING:
    from pycron.config.load import Loaded

_USAGE = "crontab [-u USER] [-c DIR] FILE | - | -l | -e | -r [-i] | -n FILE | -T FILE | -V"
# The last three have no effect: -b is for making no backup, -s for SELinux and -x for debugging.
_LETTERS = "u:c:lerdinThVbsx:"


def crontab(words: list[str], dialect: str) -> int:
    if dialect == "cronie" and _is_about_host(words):
        return _cluster_host(words)
    flags, rest = read_flags(words, _LETTERS, _USAGE)
    if "h" in flags or "V" in flags:
        print(f"usage: {_USAGE}" if "h" in flags else f"pycron {__version__}")
        return 0
    modes = {"r" if letter == "d" else letter for letter in flags if letter in "lerdnT"}
    if modes == {"l", "n"}:  # a dry run of a listing is a listing
        modes = {"l"}
    takes_file = modes <= {"n", "T"}
    if len(modes) > 1 or len(rest) > takes_file or (takes_file and not rest and os.isatty(0)):
        raise UsageError("give one file, or one of -l, -e and -r", f"usage: {_USAGE}")
    spool = Spool(flags.get("u"), flags.get("c"), dialect)
    if os.geteuid() != 0 or modes <= {"e"}:  # root may still list or remove what will not run
        spool.require_allowed()
    if takes_file:
        return _install(spool, dialect, rest[0] if rest else "-", only_check=bool(modes))
    if "e" in modes:
        from pycron.compat.editing import Document, edit

        edit(
            Document(
                name="crontab",
                read=lambda: spool.read() or "",
                parse=lambda text: _parse(spool.source("crontab"), text, dialect),
                save=spool.install,
            )
        )
        return 0
    if (current := spool.read()) is None:
        print(f"no crontab for {spool.user}", file=sys.stderr)
        return 1
    if "l" in modes:
        sys.stdout.buffer.write(current.encode(errors="surrogateescape"))
        return 0
    from pycron.compat.editing import agrees

    if "i" not in flags or agrees(f"crontab: really delete {spool.user}'s crontab?"):
        spool.remove()
    return 0


def _parse(source: Source, text: str, dialect: str) -> "Loaded":
    from pycron.config.load import parse_texts

    context = Context(default_zone(), int(time.time()), get_dialect(dialect))
    return parse_texts({source: text}, context)


def _install(spool: Spool, dialect: str, path: str, only_check: bool) -> int:
    from pycron.compat.editing import is_valid

    try:
        text = read_text(Source(path))
    except PycronError as error:
        raise PycronError(f"{path}: {error.message}", error.hint) from None
    if not is_valid(_parse(spool.source(path), text, dialect)):
        print(
            "errors in crontab file" + ("" if only_check else ", can't install."), file=sys.stderr
        )
        return 1
    if only_check:
        print("No syntax issues were found in the crontab file.", file=sys.stderr)
    else:
        spool.install(text)
    return 0


def _is_about_host(words: list[str]) -> bool:
    """cronie's `-c` and `-n [HOST]`, as against BusyBox's `-c DIR` and Debian's `-n FILE`."""
    if len(words) == 2 and words[0] == "-n":
        return not (words[1].startswith("-") or "/" in words[1] or os.path.exists(words[1]))
    if words == ["-n"]:
        return stat.S_ISCHR(os.fstat(0).st_mode)  # a terminal or /dev/null: nothing to check
    return words == ["-c"]


def _cluster_host(words: list[str]) -> int:
    path = os.path.join(spool_folders("cronie")[0], ".cron.hostname")
    if words == ["-c"]:
        if not os.path.exists(path):
            raise PycronError("no host has been set with `crontab -n`")
        print(read_text(Source(path)).strip())
        return 0
    if os.geteuid() != 0:
        raise PycronError("only root may set the host with -n")
    os.makedirs(os.path.dirname(path), 0o711, exist_ok=True)
    write_atomically(path, f"{words[1] if words[1:] else os.uname().nodename}\n", 0o644)
    notice = "the host is noted, but pycron runs these crontabs on every host; see --redis"
    print(f"crontab: {notice}", file=sys.stderr)
    return 0
