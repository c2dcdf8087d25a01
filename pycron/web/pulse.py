"""Checks that the scheduler answers, in a thread, so that pages seldom wait for it."""

import threading
import time

from pycron.client.connection import Connection
from pycron.client.queries.health import Health, ask_for_health
from pycron.runtime.worker import start_thread

# All in seconds.
_ASK_EVERY = 1.0  # the least time between two questions
_TIMEOUT = 2.0  # how long a question may go unanswered before pages say so
_TRUSTED_FOR = 4.0  # how long an answer is used; longer than the time between a page's refreshes


class Pulse:
    """Asks the scheduler for its health, and shares the answer among all pages.

    At most one question is under way, however many pages are open. With no page open, none is
    asked.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._asking: threading.Thread | None = None
        self._asked_at = 0.0
        self._heard: tuple[float, Health] | None = None  # the last answer's time, and the answer

    def read(self) -> Health:
        """Return the scheduler's health for a page to show, waiting at most `_TIMEOUT` for it.

        A recent answer is returned at once, while a thread fetches the next one.
        """
        asking, asked_at = self._ask_if_due()
        deadline = asked_at + _TIMEOUT
        answer = self._recent_answer()
        if answer and answer.problems:
            return answer
        # An earlier "healthy" is trusted only until the deadline: the scheduler may have hung.
        if answer and time.monotonic() < deadline:
            return answer
        asking.join(max(0, deadline - time.monotonic()))
        answer = self._recent_answer()
        has_replied = not asking.is_alive()
        if answer and has_replied:
            return answer
        return Health(problems=["the scheduler is not answering"], warnings=[])

    def _recent_answer(self) -> Health | None:
        """Return the last answer, or None if there is none or it is too old to trust."""
        if not self._heard:
            return None
        heard_at, health = self._heard
        return health if time.monotonic() - heard_at < _TRUSTED_FOR else None

    def _ask_if_due(self) -> tuple[threading.Thread, float]:
        """Start a thread that asks for the scheduler's health, unless one is asking or just has.

        Return the latest such thread, and when it was started.
        """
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
