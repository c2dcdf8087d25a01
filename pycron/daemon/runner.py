"""Carries runs out, from the core's `Start` to the `Ended` that the core gets back.

A run passes through three stages: `Starter` starts its process, `LiveRuns` watches that, and
`Endings` gathers its evidence and tells the core.
"""

from collections.abc import Callable

from pycron.clock import NEVER, Now
from pycron.core.actions import Report, Start, Stop
from pycron.daemon.decisions import Decisions
from pycron.daemon.endings import Endings
from pycron.daemon.live_runs import LiveRuns
from pycron.daemon.starter import Starter
from pycron.runtime.part import Part

# A burst is started in slices, so that timeouts, output and signals are still served.
_SLICE_SECONDS = 0.1


class Runner(Part):
    """Gives the three stages of a run their turns on the loop, and winds them down at a stop.

    `grace` is how long runs may go on after a stop. `on_idle` is called whenever a run has been
    reported and no other run is left.
    """

    def __init__(
        self,
        *,
        decisions: Decisions,
        starter: Starter,
        live: LiveRuns,
        endings: Endings,
        grace: float,
        on_idle: Callable[[], None],
    ) -> None:
        self._decisions = decisions
        self._starter = starter
        self._live = live
        self._endings = endings
        self._grace = grace
        self._on_idle = on_idle
        self._grace_ends_at = NEVER  # during a stop, when to end the runs that are still going
        self._is_stopping = False
        decisions.on(Start, starter.add)
        decisions.on(Stop, self._end)
        decisions.on(Report, endings.report)

    @property
    def live_count(self) -> int:
        """Return how many runs are in any of the three stages."""
        return self._starter.count + self._live.count + self._endings.count

    def is_settled(self) -> bool:
        """Return whether a restart could hand over all the runs now.

        It could not while a run is being started or inspected, or while the core has yet to hear of
        a run's pid.
        """
        is_starting_or_ending = self._starter.count or self._endings.count
        return not is_starting_or_ending and not self._live.has_unreported_pids

    def deadline(self, now: Now) -> float:
        if self._starter.has_ready_runs or self._has_just_gone_idle:
            return 0
        return min(self._live.deadline(), self._grace_ends_at)

    def work(self, now: Now) -> None:
        """Start waiting runs, end those whose time is up, and tell the core of new pids."""
        self._live.end_before_lease_passes(now.monotonic)
        if self._is_stopping:  # in a cluster, a start can still arrive after the stop
            self._starter.hand_back_all()
        elif self._starter.has_ready_runs:
            self._starter.start_some(until=now.monotonic + _SLICE_SECONDS)
        # While more runs wait to start, the core is not held up with endings and pids.
        is_in_burst = self._starter.has_ready_runs
        if not is_in_burst:
            self._decisions.send_deferred()
        self._live.end_timed_out(now.monotonic)
        if not is_in_burst:
            self._live.report_new_pids(now.monotonic)
        if self._grace_ends_at <= now.monotonic:
            self._grace_ends_at = NEVER
            self._live.interrupt_all()
        if self._has_just_gone_idle:
            self._on_idle()
        self._endings.has_reported = False  # so that `on_idle` is called only once

    def stop(self, now: Now) -> None:
        """Start nothing more, and begin the grace. A second stop ends the grace at once."""
        self._grace_ends_at = 0 if self._is_stopping else now.monotonic + self._grace
        self._is_stopping = True
        self._starter.hand_back_all()

    def is_busy(self, now: Now) -> bool:
        return self.live_count > 0

    @property
    def _has_just_gone_idle(self) -> bool:
        """Return whether a run was reported since the last turn, and no other is left."""
        return self._endings.has_reported and not self.live_count

    def _end(self, stop: Stop) -> None:
        """End a run's process, or cancel its start if it has none yet."""
        if self._live.is_watching(stop.run):
            self._live.end(stop)
        else:
            self._starter.cancel(stop)
