"""Works out when a run with `on-cut-off=stop` must end, by this node's monotonic clock.

A node's lease is how long its cluster takes it to be alive. Such a run must be dead before the
lease ends. Its grace is the time between its TERM and its KILL.
"""

from pycron.clock import NEVER, scaled

_KILL_MARGIN = scaled(1)  # for the kill itself, and for clocks that differ in rate
# The grace is kept short, so that most of the lease is left to outlast a slow heartbeat or a short
# outage before any run has to be stopped.
_LONGEST_GRACE = scaled(3)


class LeaseGuard:
    """Tracks the runs that must not outlive this node's lease."""

    def __init__(self) -> None:
        # Each guarded run's grace in seconds, by its id. It becomes 0 once the run is due its TERM.
        self._graces: dict[int, float] = {}

    def start(self, run: int, kill_after: float) -> None:
        """Begin to guard a run, whose grace is `kill_after` up to a limit."""
        self._graces[run] = min(kill_after, _LONGEST_GRACE)

    def end(self, run: int) -> None:
        self._graces.pop(run, None)

    def deadline(self, lease_end: float) -> float:
        """Return when the next signal is due, or NEVER if no run is guarded."""
        if not self._graces:
            return NEVER
        return lease_end - _KILL_MARGIN - max(self._graces.values())

    def due(self, now: float, lease_end: float) -> tuple[list[int], list[int]]:
        """Return two lists: the runs to stop now, and those of them to kill outright.

        A run is stopped, with TERM, once the time left on the lease is down to the run's grace. A
        run that is still alive when no time is left is in both lists.
        """
        seconds_left = lease_end - _KILL_MARGIN - now
        to_stop = [run for run, grace in self._graces.items() if seconds_left <= grace]
        if seconds_left > 0:
            for run in to_stop:
                self._graces[run] = 0  # so that it is next due when no time is left
            return to_stop, []
        for run in to_stop:
            del self._graces[run]
        return to_stop, to_stop


def is_too_late_to_start(now: float, lease_end: float) -> bool:
    """Return whether the lease ends too soon to give a new run its full grace."""
    return lease_end - now <= _KILL_MARGIN + _LONGEST_GRACE
