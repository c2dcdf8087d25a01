"""Stops the scheduler, and waits until it has gone."""

import contextlib
import time
from collections.abc import Callable

from pycron.client.connection import Connection
from pycron.client.queries.stopping import stop_under_way
from pycron.clock import wait_until
from pycron.errors import NoSchedulerError, PycronError
from pycron.journal import location
from pycron.model.requests import Shutdown
from pycron.units import format_duration

_QUICK_STOP = 1.0  # seconds; a stop that ends within this needs no explaining


def stop_scheduler(
    connection: Connection, at_once: bool, timeout: float | None, report: Callable[[str], None]
) -> None:
    """Stop the scheduler, and return when it has gone.

    If that takes a while, call `report` with the reason. The request goes through the scheduler's
    socket, and not as a signal: if the scheduler is in a container, its pid may belong to another
    process out here.
    """
    folder = connection.folder  # a running scheduler "owns" it, by holding its lock
    if not (folder and location.is_owned(folder)):
        raise NoSchedulerError(folder)
    try:
        connection.ask(Shutdown(now=at_once))
    except NoSchedulerError:
        # While a scheduler is starting or ending, it holds the lock but has no socket. Try again.
        time.sleep(1)
        if location.is_owned(folder):
            connection.ask(Shutdown(now=at_once))

    def has_gone() -> bool:
        return not location.is_owned(folder)

    quiet_wait = min(_QUICK_STOP, timeout or _QUICK_STOP)
    if wait_until(has_gone, quiet_wait):
        return
    with contextlib.suppress(PycronError), connection:  # a bad journal must not fail the stop
        stop = stop_under_way(connection)
        if stop:
            report(f"Stopping. {stop.wait}. {stop.slots}.")
    time_left = None if timeout is None else timeout - quiet_wait
    if not wait_until(has_gone, time_left):
        hint = "it stops when its runs end; `pycron stop --now` ends them"
        raise PycronError(f"it is still stopping after {format_duration(timeout or 0)}", hint)
