"""The flags of Debian's cron, cronie's crond and BusyBox's crond."""

import contextlib
import getopt
import os
import sys
from typing import Any

from pycron import __version__
from pycron.config.places import CRONIE_SPOOL
from pycron.errors import PycronError, UsageError
from pycron.root import rooted

_CRON = "fL:lnNPx:", "cron [-flnP] [-L MASK] [-x FLAGS]"  # -P is Ubuntu's
_BUSYBOX = "fbl:d:L:Sc:", "crond [-fbS] [-l N] [-d N] [-L FILE] [-c DIR]"
_CRONIE = "hnfpsiPx:m:cV", "crond [-cfhinpPsV] [-m COMMAND|off] [-x FLAGS]"


def read_flags(words: list[str], letters: str, usage: str) -> tuple[dict[str, str], list[str]]:
    try:
        pairs, rest = getopt.gnu_getopt(words, letters)
    except getopt.GetoptError as error:
        raise UsageError(error.msg, f"usage: {usage}") from None
    flags: dict[str, str] = {}
    for flag, value in pairs:
        flags.pop(flag[1], None)  # so that the order says which came last
        flags[flag[1]] = value
    return flags, rest


def _settings(program: str, dialect: str, in_foreground: bool) -> dict[str, Any]:
    found = {"paths": [], "discover": True, "dialect": dialect, "system": False}
    return {**found, "program": program, "detach": not in_foreground}


def cron(words: list[str]) -> dict[str, Any]:
    flags, _ = read_flags(words, *_CRON)  # all three ignore other words, as in `cron start`
    if "N" in flags:
        hint = "try one job with `pycron trigger JOB`, or all with `pycron doctor`"
        raise UsageError("-N, which runs every job now, is not supported", hint)
    return _settings("cron", "debian", "f" in flags) | _debugging(flags)


def crond(words: list[str], dialect: str) -> dict[str, Any]:
    if dialect == "debian":  # it has no crond of its own, so the flags must tell
        dialect = "cronie" if _only_cronie_takes(words) else "busybox"
    return _busybox(words) if dialect == "busybox" else _cronie(words)


def _only_cronie_takes(words: list[str]) -> bool:
    with contextlib.suppress(UsageError):
        flags, rest = read_flags(words, *_CRONIE)
        return bool(flags.keys() - set("fc")) or ("c" in flags and not rest)
    return False


def _last_of(letters: str, flags: dict[str, str]) -> str | None:
    return next((letter for letter in reversed(flags) if letter in letters), None)


def _debugging(flags: dict[str, str]) -> dict[str, Any]:
    return {"log_level": "debug"} if "x" in flags else {}


def _busybox(words: list[str]) -> dict[str, Any]:
    flags, _ = read_flags(words, *_BUSYBOX)
    for letter in "ld":
        if not flags.get(letter, "0").isdecimal():
            raise UsageError(f"option -{letter} takes a number", f"usage: {_BUSYBOX[1]}")
    if "c" in flags and not os.path.isdir(flags["c"]):
        raise PycronError(f"-c: {flags['c']} is not a folder")
    log_file = flags.get("L") or ("/dev/stderr" if "d" in flags else None)
    settings = _settings("crond", "busybox", in_foreground=_last_of("fb", flags) == "f")
    return {**settings, "spool": flags.get("c"), "log_file": log_file}


def _cronie(words: list[str]) -> dict[str, Any]:
    flags, _ = read_flags(words, *_CRONIE)
    if flags.keys() & set("hV"):
        version = f"pycron {__version__}, standing in for cronie"
        print(version if "V" in flags else f"usage: {_CRONIE[1]}")
        sys.exit(0)
    if "c" in flags:
        _refuse_another_hosts_spool()
    settings = _settings("crond", "cronie", in_foreground=bool(flags.keys() & set("nfx")))
    return {**settings, **_debugging(flags), "mailer": "off" if "s" in flags else flags.get("m")}


def _refuse_another_hosts_spool() -> None:
    """With -c, hosts share a spool, and a file there names the one that runs it."""
    path = rooted(f"{CRONIE_SPOOL}/.cron.hostname")
    with contextlib.suppress(FileNotFoundError), open(path, errors="replace") as file:
        if (host := file.readline().strip()) != os.uname().nodename:
            raise PycronError(
                f"-c: {path} gives the users' jobs to '{host}', and they would run here too",
                "to share jobs among hosts, set PYCRON_REDIS and PYCRON_CLUSTER, and drop -c",
            )
