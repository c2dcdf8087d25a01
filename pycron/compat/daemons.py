"""The flags of Debian's cron, cronie's crond and BusyBox's crond."""

import getopt
import os
from typing import Any

from pycron.errors import PycronError, UsageError

_CRON = "fL:ln", "cron [-f] [-L MASK] [-l] [-n]"
_BUSYBOX = "fbl:d:L:Sc:", "crond [-fbS] [-l N] [-d N] [-L FILE] [-c DIR]"
_CRONIE = "nfsm:pPix:", "crond [-nfspPi] [-m COMMAND|off] [-x FLAGS]"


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


def _daemon_flags(words: list[str], letters: str, usage: str, numeric: str = "") -> dict[str, str]:
    flags, rest = read_flags(words, letters, usage)
    if rest:
        raise UsageError(f"unexpected argument '{rest[0]}'", f"usage: {usage}")
    for letter in numeric:
        if not flags.get(letter, "0").isdecimal():
            raise UsageError(f"option -{letter} takes a number", f"usage: {usage}")
    return flags


def _settings(program: str, dialect: str, in_foreground: bool) -> dict[str, Any]:
    found = {"paths": [], "discover": True, "dialect": dialect, "system": False}
    return {**found, "program": program, "detach": not in_foreground}


def cron(words: list[str]) -> dict[str, Any]:
    # Many images pass BusyBox's `-l 2` to Debian's cron, which ignores the number.
    before = ["", *words]
    words = [
        word
        for previous, word in zip(before, words, strict=False)
        if not (word.isdecimal() and previous.startswith("-") and previous.endswith("l"))
    ]
    return _settings("cron", "debian", "f" in _daemon_flags(words, *_CRON, numeric="L"))


def crond(words: list[str], dialect: str) -> dict[str, Any]:
    if dialect == "debian":  # it has no crond of its own, so the flags must tell
        is_cronie = any(word[:2] in ("-n", "-s", "-m", "-p", "-P", "-i", "-x") for word in words)
        dialect = "cronie" if is_cronie else "busybox"
    return _busybox(words) if dialect == "busybox" else _cronie(words)


def _busybox(words: list[str]) -> dict[str, Any]:
    flags = _daemon_flags(words, *_BUSYBOX, numeric="ld")
    if "c" in flags and not os.path.isdir(flags["c"]):
        raise PycronError(f"-c: {flags['c']} is not a folder")
    mode = [letter for letter in flags if letter in "fb"]
    log_file = flags.get("L") or ("/dev/stderr" if "d" in flags else None)
    settings = _settings("crond", "busybox", in_foreground=mode[-1:] == ["f"])
    return {**settings, "spool": flags.get("c"), "log_file": log_file}


def _cronie(words: list[str]) -> dict[str, Any]:
    flags = _daemon_flags(words, *_CRONIE)
    settings = _settings("crond", "cronie", in_foreground=bool(flags.keys() & set("nfx")))
    debugging = {"log_level": "debug"} if "x" in flags else {}
    return {**settings, **debugging, "mailer": "off" if "s" in flags else flags.get("m")}
