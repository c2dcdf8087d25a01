"""Stopping the scheduler."""

import time

from pycron.client.connection import Connection
from pycron.clock import wait_until
from pycron.errors import NoSchedulerError, PycronError
from pycron.journal import location
from pycron.model.requests import Shutdown
from pycron.units import format_duration


def stop_scheduler(connection: Connection, at_once: bool, timeout: float | None) -> None:
    """Stop the scheduler, and return when it has gone.

    It is asked by its socket, since its pid may mean another process outside its container.
    """
    folder = connection.folder
    if not (folder and location.is_owned(folder)):
        raise NoSchedulerError(folder)
    try:
        connection.ask(Shutdown(now=at_once))
    except NoSchedulerError:
        time.sleep(1)  # it holds the lock without a socket while it starts, and while it ends
        if location.is_owned(folder):
            connection.ask(Shutdown(now=at_once))
    if not wait_until(lambda: not location.is_owned(folder), timeout):
        hint = "it stops when its runs end; `pycron stop --now` ends them"
        raise PycronError(f"it is still stopping after {format_duration(timeout or 0)}", hint)
