"""Turns the flags of Debian's cron, cronie's crond and BusyBox's crond into pycron's settings.

Settings are returned as a dict of the fields of `Settings` to override. The dialect names the cron
that is being imitated. A spool is a folder of users' crontabs.
"""

import contextlib
import getopt
import os
import sys
from typing import Any, NamedTuple

from pycron import __version__
from pycron.config.places import CRONIE_SPOOL
from pycron.errors import PycronError, UsageError
from pycron.root import rooted


class _Syntax(NamedTuple):
    """Holds one program's flags, as getopt's letters and as a usage line."""

    letters: str
    usage: str


_CRON = _Syntax("fL:lnNPx:", "cron [-flnP] [-L MASK] [-x FLAGS]")  # -P is Ubuntu's
_BUSYBOX = _Syntax("fbl:d:L:Sc:", "crond [-fbS] [-l N] [-d N] [-L FILE] [-c DIR]")
_CRONIE = _Syntax("hnfpsiPx:m:cV", "crond [-cfhinpPsV] [-m COMMAND|off] [-x FLAGS]")


def read_flags(words: list[str], letters: str, usage: str) -> tuple[dict[str, str], list[str]]:
    """Parse arguments with getopt. Return each flag's value by its letter, and the other words.

    The dict is in the order in which each flag was last given, so that a caller can let the later
    of two opposite flags win.
    """
    try:
        pairs, rest = getopt.gnu_getopt(words, letters)
    except getopt.GetoptError as error:
        raise UsageError(error.msg, f"usage: {usage}") from None
    flags: dict[str, str] = {}
    for flag, value in pairs:
        letter = flag.removeprefix("-")
        flags.pop(letter, None)  # a repeated flag moves to the end
        flags[letter] = value
    return flags, rest


def _daemon_settings(program: str, dialect: str, in_foreground: bool) -> dict[str, Any]:
    """Return the settings of a system cron: it is given no files, and finds the crontabs itself."""
    return {
        "paths": [],
        "discover": True,
        "dialect": dialect,
        "system": False,  # True would give every crontab a user column
        "program": program,
        "detach": not in_foreground,
    }


def cron(words: list[str]) -> dict[str, Any]:
    """Return the settings that the arguments of Debian's cron ask for."""
    flags, _ = read_flags(words, *_CRON)  # other words are ignored, as in `cron start`
    if "N" in flags:
        hint = "try one job with `pycron trigger JOB`, or all with `pycron doctor`"
        raise UsageError("-N, which runs every job now, is not supported", hint)
    return _daemon_settings("cron", "debian", "f" in flags) | _debug_settings(flags)


def crond(words: list[str], dialect: str) -> dict[str, Any]:
    """Return the settings that the arguments of crond ask for, as cronie's or as BusyBox's."""
    if dialect == "debian":  # Debian has no crond, so the flags must tell which one is meant
        dialect = "cronie" if _only_cronie_takes(words) else "busybox"
    return _busybox(words) if dialect == "busybox" else _cronie(words)


def _only_cronie_takes(words: list[str]) -> bool:
    """Say whether the arguments make sense to cronie's crond, but not to BusyBox's."""
    try:
        flags, rest = read_flags(words, *_CRONIE)
    except UsageError:
        return False
    has_cronie_flag = any(letter not in "fc" for letter in flags)  # both have -f and -c
    # cronie's -c takes no value, so the folder of BusyBox's `-c DIR` would be left over in `rest`.
    has_c_without_folder = "c" in flags and not rest
    return has_cronie_flag or has_c_without_folder


def _last_of(letters: str, flags: dict[str, str]) -> str | None:
    """Return whichever of these flags was given last, or None if none was."""
    return next((letter for letter in reversed(flags) if letter in letters), None)


def _debug_settings(flags: dict[str, str]) -> dict[str, Any]:
    """Return the setting that turns on the debug log if -x was given, and else none."""
    return {"log_level": "debug"} if "x" in flags else {}


def _busybox(words: list[str]) -> dict[str, Any]:
    """Return the settings that the arguments of BusyBox's crond ask for."""
    flags, _ = read_flags(words, *_BUSYBOX)
    for letter in "ld":  # both take a log level, which is checked but not used
        if not flags.get(letter, "0").isdecimal():
            raise UsageError(f"option -{letter} takes a number", f"usage: {_BUSYBOX.usage}")
    if "c" in flags and not os.path.isdir(flags["c"]):
        raise PycronError(f"-c: {flags['c']} is not a folder")
    # -L logs to a file, and -d to stderr. -f is for the foreground, and -b for the background.
    log_file = flags.get("L") or ("/dev/stderr" if "d" in flags else None)
    settings = _daemon_settings("crond", "busybox", in_foreground=_last_of("fb", flags) == "f")
    return {**settings, "spool": flags.get("c"), "log_file": log_file}


def _cronie(words: list[str]) -> dict[str, Any]:
    """Return the settings that the arguments of cronie's crond ask for. -h and -V exit."""
    flags, _ = read_flags(words, *_CRONIE)
    if "h" in flags or "V" in flags:
        version = f"pycron {__version__}, standing in for cronie"
        print(version if "V" in flags else f"usage: {_CRONIE.usage}")
        sys.exit(0)
    if "c" in flags:
        _refuse_another_hosts_spool()
    in_foreground = any(letter in flags for letter in "nfx")
    mailer = "off" if "s" in flags else flags.get("m")  # -s sends output to the log instead
    settings = _daemon_settings("crond", "cronie", in_foreground)
    return {**settings, **_debug_settings(flags), "mailer": mailer}


def _refuse_another_hosts_spool() -> None:
    """Raise if the spool is meant to be run by another host.

    With cronie's -c, several hosts share a spool, and a file in it names the host that should run
    its crontabs.
    """
    path = rooted(f"{CRONIE_SPOOL}/.cron.hostname")
    with contextlib.suppress(FileNotFoundError), open(path, errors="replace") as file:
        host = file.readline().strip()
        if host != os.uname().nodename:
            raise PycronError(
                f"-c: {path} gives the users' jobs to '{host}', and they would run here too",
                "to share jobs among hosts, set PYCRON_REDIS and PYCRON_CLUSTER, and drop -c",
            )
