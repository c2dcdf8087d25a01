"""Times runs out by this node's monotonic clock, so that limits hold even while Redis is away."""

from pycron.core.actions import Stop
from pycron.core.timers import Timetable
from pycron.model.reason import Why
from pycron.model.run import TIMED_OUT
from pycron.units import format_duration


class Timeouts:
    """Tracks when each running run reaches its `timeout`."""

    def __init__(self) -> None:
        self._live: dict[int, tuple[float, float]] = {}  # the deadline and the timeout, by run
        self._timetable: Timetable[int] = Timetable()

    def start(self, run: int, timeout: float | None, started: float) -> None:
        """Begin to time a run, unless it has no timeout."""
        if timeout is None:
            return
        self._live[run] = (started + timeout, timeout)
        self._timetable.add(started + timeout, run)
        # An ended run's timer stays until its time, so short runs with long timeouts pile them up.
        if self._timetable.is_bloated(len(self._live)):
            deadlines = ((deadline, run_id) for run_id, (deadline, _) in self._live.items())
            self._timetable = Timetable(deadlines)

    def end(self, run: int) -> None:
        self._live.pop(run, None)

    def deadline_of(self, run: int) -> float | None:
        return self._live[run][0] if run in self._live else None

    def deadline(self) -> float:
        """Return when to call `expired` next. It may be for a run that has since ended."""
        return self._timetable.earliest()

    def expired(self, now: float) -> list[Stop]:
        """Return a `Stop` for each run whose time is up, and stop tracking those."""
        stops = []
        for _, run in self._timetable.pop_due(now):
            if run in self._live:
                _, timeout = self._live.pop(run)
                stops.append(Stop(run, TIMED_OUT, Why.TIMEOUT(limit=format_duration(timeout))))
        return stops
