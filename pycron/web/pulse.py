"""Checks that the scheduler answers, in a thread, so that pages seldom wait for it."""

import threading
import time

from pycron.client.connection import Connection
from pycron.client.queries.health import Health, ask_for_health
from pycron.runtime.worker import start_thread

# All in seconds.
_ASK_EVERY = 1.0  # the least time between two questions
_TIMEOUT = 2.0  # how long a question may go unanswered before pages say so
_TRUSTED_FOR = 4.0  # how long an answer is used, which is longer than a page takes to refresh


class Pulse:
    """Asks one question at a time, however many pages are open, and none while no page is."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._asking: threading.Thread | None = None
        self._asked_at = 0.0
        self._heard: tuple[float, Health] | None = None  # the last answer, and when it came

    def read(self) -> Health:
        """Return the scheduler's recent answer, or wait a moment for a new one."""
        asking, asked_at = self._ask_if_due()
        heard = self._recent_answer()
        # Good news no longer counts once a newer question has gone unanswered for too long.
        is_overdue = time.monotonic() - asked_at >= _TIMEOUT
        if heard and (heard.problems or not is_overdue):
            return heard
        asking.join(max(0, asked_at + _TIMEOUT - time.monotonic()))
        heard = self._recent_answer()
        if heard and not asking.is_alive():
            return heard
        return Health(problems=["the scheduler is not answering"], warnings=[])

    def _recent_answer(self) -> Health | None:
        if not self._heard:
            return None
        heard_at, health = self._heard
        return health if time.monotonic() - heard_at < _TRUSTED_FOR else None

    def _ask_if_due(self) -> tuple[threading.Thread, float]:
        """Start a new question if it is time, and return the latest one's thread and start."""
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
