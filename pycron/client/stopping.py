"""Stopping the scheduler, and seeing it go."""

import time

from pycron.client.connection import Connection
from pycron.clock import wait_until
from pycron.errors import NoSchedulerError, PycronError
from pycron.journal import location
from pycron.units import format_duration


def stop(connection: Connection, at_once: bool, patience: float | None) -> None:
    """By its socket, since its pid may mean another process outside its container."""
    folder = connection.folder
    if not (folder and location.is_owned(folder)):
        raise NoSchedulerError(folder)
    try:
        connection.order("stop", now=at_once)
    except NoSchedulerError:
        time.sleep(1)  # it holds the lock without a socket while it starts, and while it ends
        if location.is_owned(folder):
            connection.order("stop", now=at_once)
    if not wait_until(lambda: not location.is_owned(folder), patience):
        hint = "it stops when its runs end; `pycron stop --now` ends them"
        raise PycronError(f"it is still stopping after {format_duration(patience or 0)}", hint)
