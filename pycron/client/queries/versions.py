"""Compares the version of pycron that is installed with the one that is running."""

import re
from typing import NamedTuple

from pycron import __version__
from pycron.client.connection import Connection

_CANNOT_RESTART = ("0.1.", "0.2.")


class Versions(NamedTuple):
    """Holds this command's version, and that of this machine's scheduler if one is running."""

    installed: str
    running: str | None

    @property
    def can_restart(self) -> bool:
        return not (self.running or "").startswith(_CANNOT_RESTART)

    @property
    def is_upgrade_waiting(self) -> bool:
        """Say whether the installed version is newer than the running one."""
        return self.running is not None and _numbers(self.running) < _numbers(self.installed)

    @property
    def notice(self) -> str | None:
        """Return advice on switching to the installed version, if another is running."""
        if self.running is None or self.running == self.installed:
            return None
        remedy = "`pycron restart` switches to it"
        if not self.can_restart:
            remedy = "to switch, stop the scheduler and start it again"
        return f"pycron {self.running} is running, but {self.installed} is installed; {remedy}"


def _numbers(version: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"[0-9]+", version)[:3]]


def read_versions(connection: Connection) -> Versions:
    running = connection.scheduler.version if connection.is_live() else None
    return Versions(installed=__version__, running=running)
