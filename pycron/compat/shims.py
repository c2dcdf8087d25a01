"""Choosing which stand-in a name means."""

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
PATH_FLAG = "--installed-as="


def distribution_dialect() -> str:
    if os.path.exists(rooted("/etc/alpine-release")):
        return "busybox"
    families = ("redhat-release", "system-release", "arch-release", "SUSE-brand")
    is_cronie = any(os.path.exists(rooted(f"/etc/{name}")) for name in families)
    return "cronie" if is_cronie else "debian"


def translate(target: str, words: list[str]) -> dict[str, Any]:
    """The scheduler's settings for that program's flags. One that needs no scheduler exits."""
    name, _, flavour = target.partition(":")
    if name not in (*NAMES, SERVICE) or flavour not in ("", *CRONDS):
        raise UsageError(
            f"there is no stand-in for '{target}'",
            suggest(name, NAMES) or f"use {', '.join(NAMES)}",
        )
    if name == "crontab":
        from pycron.compat.crontab import crontab

        early_signals.unblock_orders()  # it is no scheduler, and its editor would inherit the mask
        sys.exit(crontab(words, flavour or distribution_dialect()))
    if name == SERVICE:
        from pycron.compat.service import service

        return service(words, flavour or distribution_dialect())
    program = name
    if words and words[0].startswith(PATH_FLAG):
        program, words = words[0].removeprefix(PATH_FLAG), words[1:]
    # Anyone can read a command line, and a URL such as Sentry's holds a key.
    title = [program, *(re.sub(r"(?s)://.*", "://...", word) for word in words)]
    return {**_daemon_settings(name, flavour, words), "title": title}


def _daemon_settings(name: str, flavour: str, words: list[str]) -> dict[str, Any]:
    if name == "supercronic":
        from pycron.compat.supercronic import supercronic

        return supercronic(words)
    from pycron.compat import daemons

    if name == "cron":
        return daemons.cron(words)
    return daemons.crond(words, flavour or distribution_dialect())
