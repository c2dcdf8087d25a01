"""When a run with `on-cut-off=stop` must end, by this node's monotonic clock."""

from pycron.clock import NEVER, scaled

_KILL_MARGIN = scaled(1)  # for the kill itself, and for clocks that differ in rate
# The rest of the lease rides out a slow heartbeat or a short outage.
_LONGEST_GRACE = scaled(3)


class LeaseGuard:
    def __init__(self) -> None:
        self._graces: dict[int, float] = {}  # by run; 0 once it has had its TERM

    def start(self, run: int, kill_after: float) -> None:
        self._graces[run] = min(kill_after, _LONGEST_GRACE)

    def end(self, run: int) -> None:
        self._graces.pop(run, None)

    def deadline(self, lease_end: float) -> float:
        return lease_end - _KILL_MARGIN - max(self._graces.values(), default=-NEVER)

    def due(self, now: float, lease_end: float) -> tuple[list[int], list[int]]:
        """The runs to end now, and those of them to kill now."""
        left = lease_end - _KILL_MARGIN - now
        ending = [run for run, grace in self._graces.items() if left <= grace]
        for run in ending:
            if left > 0:
                self._graces[run] = 0
            else:
                del self._graces[run]
        return ending, ending if left <= 0 else []


def is_too_late_to_start(now: float, lease_end: float) -> bool:
    return lease_end - now <= _KILL_MARGIN + _LONGEST_GRACE
