"""The interface of a part: anything to which the scheduler's loop gives turns.

A stop ends the scheduler. A restart replaces the scheduler's program within the same process, and
running jobs go on.
"""

from collections.abc import Callable

from pycron.clock import NEVER, Now


class Part:
    """Says when it next has work, does that work, and closes. Only `close` may block."""

    # If true, the loop takes care to wake exactly at this part's deadline. Otherwise it may be a
    # millisecond or two late.
    is_punctual = False

    def deadline(self, now: Now) -> float:
        """Return the monotonic time at which `work` is due."""
        return NEVER

    def work(self, now: Now) -> None:
        pass

    def before_sleep(self) -> None:
        """React to what the loop's work has changed, just before a sleep. It may set a deadline."""

    def stop(self, now: Now) -> None:
        """Begin to stop. This is called again at each further request to stop."""

    def is_busy(self, now: Now) -> bool:
        """Return whether a stop must wait for this part, however long that takes."""
        return False

    def is_sending(self) -> bool:
        """Return whether this part still has something to send. A stop waits if there is time."""
        return False

    def quiesce(self, is_on: bool) -> None:
        """Begin nothing new while `is_on`, since a restart is near."""

    def is_settled(self) -> bool:
        """Return False while this part has half-done work that a restart would cut short."""
        return True

    def is_answering(self) -> bool:
        """Return whether somebody awaits a reply, for which a restart should wait a moment."""
        return False

    def close(self, deadline: float) -> None:
        """Finish for good, by this monotonic time."""


class EverySecond(Part):
    """Does a chore on each whole second, for as long as `is_needed` returns true."""

    def __init__(self, chore: Callable[[], None], is_needed: Callable[[], object]) -> None:
        self._chore = chore
        self._is_needed = is_needed
        self._due = 0.0

    def deadline(self, now: Now) -> float:
        return self._due if self._is_needed() else NEVER

    def work(self, now: Now) -> None:
        self._due = now.monotonic // 1 + 1  # a whole second, so all chores share one wake-up
        self._chore()
