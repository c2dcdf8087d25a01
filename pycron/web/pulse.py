"""Whether the scheduler answers. It is asked aside, so that pages seldom wait for it."""

import threading
import time

from pycron.client.connection import Connection
from pycron.client.queries.health import Health, ask_for_health
from pycron.runtime.worker import start_thread

_ASK_EVERY = 1.0
_TIMEOUT = 2.0
_TRUSTED_FOR = 4.0  # longer than a page takes to refresh


class Pulse:
    """One question at a time, however many pages are open, and none while no page is."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._asking: threading.Thread | None = None
        self._asked_at = 0.0
        self._heard: tuple[float, Health] | None = None

    def read(self) -> Health:
        asking, asked_at = self._question()
        heard = self._recent()
        if heard and (heard.problems or time.monotonic() - asked_at < _TIMEOUT):
            return heard
        asking.join(max(0, asked_at + _TIMEOUT - time.monotonic()))
        if not asking.is_alive() and (heard := self._recent()):
            return heard
        return Health(problems=["the scheduler is not answering"], warnings=[])

    def _recent(self) -> Health | None:
        heard = self._heard
        return heard[1] if heard and time.monotonic() - heard[0] < _TRUSTED_FOR else None

    def _question(self) -> tuple[threading.Thread, float]:
        with self._lock:
            now = time.monotonic()
            is_due = now - self._asked_at > _ASK_EVERY
            if self._asking is None or (is_due and not self._asking.is_alive()):
                self._asking = start_thread("pulse", self._ask)
                self._asked_at = now
            return self._asking, self._asked_at

    def _ask(self) -> None:
        with self._connection.copy() as connection:
            health = ask_for_health(connection)
        self._heard = time.monotonic(), health
