"""Writing the stand-ins, and choosing which one a name means."""

import os
import shlex
import sys
from typing import Any

from pycron.compat.files import write_atomically
from pycron.config.discover import rooted
from pycron.errors import PycronError, UsageError, suggest
from pycron.process.interpreter import needs_pythonpath, own_python

NAMES = ("cron", "crond", "crontab", "supercronic")
CRONDS = ("busybox", "cronie")
_SIGNATURE = "# Written by pycron install-shims."


def install(folder: str, crond: str | None, force: bool) -> list[str]:
    if crond not in (None, *CRONDS):
        raise UsageError(f"--crond: '{crond}' is not busybox or cronie")
    paths = [os.path.join(folder, name) for name in NAMES]
    if not force and (taken := [path for path in paths if os.path.lexists(path)]):
        raise PycronError(
            f"{', '.join(taken)} would be replaced; nothing was written", "pass --force"
        )
    os.makedirs(folder, exist_ok=True)
    pycron = shlex.join(own_python("pycron", is_deaf=not needs_pythonpath()))
    for name, path in zip(NAMES, paths, strict=True):
        target = f"{name}:{crond}" if crond and name in ("crond", "crontab") else name
        launch = f'exec {pycron} compat {target} "$@"'
        # Renamed over, never written through: Alpine's crond is a link to BusyBox itself.
        write_atomically(path, f"#!/bin/sh\n{_SIGNATURE}\n{launch}\n", 0o755)
    return paths


def distribution_dialect() -> str:
    if os.path.exists(rooted("/etc/alpine-release")):
        return "busybox"
    families = ("redhat-release", "system-release", "arch-release", "SUSE-brand")
    is_cronie = any(os.path.exists(rooted(f"/etc/{name}")) for name in families)
    return "cronie" if is_cronie else "debian"


def translate(target: str, words: list[str]) -> dict[str, Any]:
    """The scheduler's settings for that program's flags. One that needs no scheduler exits."""
    name, _, flavour = target.partition(":")
    if name not in NAMES or flavour not in ("", *CRONDS):
        raise UsageError(
            f"there is no stand-in for '{target}'",
            suggest(name, NAMES) or f"use {', '.join(NAMES)}",
        )
    if name == "crontab":
        from pycron.compat.crontab import crontab

        sys.exit(crontab(words, flavour or distribution_dialect()))
    if name == "supercronic":
        from pycron.compat.supercronic import supercronic

        return supercronic(words)
    from pycron.compat import daemons

    if name == "cron":
        return daemons.cron(words)
    return daemons.crond(words, flavour or distribution_dialect())
