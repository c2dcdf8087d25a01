"""Runs the stand-in that `pycron compat NAME` asks for.

A stand-in imitates another program: cron, crond, crontab, supercronic, or cron's init script. A
dialect says whose rules to follow: Debian's, cronie's or BusyBox's.
"""

import os
import re
import sys
from typing import Any

from pycron.errors import UsageError, suggest
from pycron.root import rooted
from pycron.runtime import early_signals

NAMES = ("cron", "crond", "crontab", "supercronic")
SERVICE = "service"
CRONDS = ("busybox", "cronie")
PATH_FLAG = "--installed-as="  # with which a stand-in script passes its own path, for `ps` to show


def distribution_dialect() -> str:
    """Return the dialect of the cron that this Linux distribution comes with."""
    if os.path.exists(rooted("/etc/alpine-release")):
        return "busybox"
    release_files = ("redhat-release", "system-release", "arch-release", "SUSE-brand")
    is_cronie = any(os.path.exists(rooted(f"/etc/{name}")) for name in release_files)
    return "cronie" if is_cronie else "debian"


def translate(target: str, words: list[str]) -> dict[str, Any]:
    """Turn another cron's arguments into the fields of `Settings` to start a scheduler with.

    `target` is NAME or NAME:DIALECT. A program that needs no scheduler, such as crontab, does its
    work here and exits.
    """
    name, _, dialect = target.partition(":")
    if name not in (*NAMES, SERVICE) or dialect not in ("", *CRONDS):
        raise UsageError(
            f"there is no stand-in for '{target}'",
            suggest(name, NAMES) or f"use {', '.join(NAMES)}",
        )
    if name == "crontab":
        from pycron.compat.crontab import crontab

        # SIGHUP and the like were blocked at start-up, in case this process became a scheduler.
        # Unblock them, or the user's editor would inherit the block.
        early_signals.unblock_orders()
        sys.exit(crontab(words, dialect or distribution_dialect()))
    if name == SERVICE:
        from pycron.compat.service import service

        return service(words, dialect or distribution_dialect())
    program = name
    if words and words[0].startswith(PATH_FLAG):
        program = words[0].removeprefix(PATH_FLAG)
        words = words[1:]
    return {**_daemon_settings(name, dialect, words), "title": _process_title(program, words)}


def _process_title(program: str, words: list[str]) -> list[str]:
    """Return the command line for `ps` to show. URLs are cut short, since Sentry's holds a key."""
    return [program, *(re.sub(r"(?s)://.*", "://...", word) for word in words)]


def _daemon_settings(name: str, dialect: str, words: list[str]) -> dict[str, Any]:
    """Return the settings that the arguments of cron, crond or supercronic ask for."""
    if name == "supercronic":
        from pycron.compat.supercronic import supercronic

        return supercronic(words)
    from pycron.compat import daemons

    if name == "cron":
        return daemons.cron(words)
    return daemons.crond(words, dialect or distribution_dialect())
