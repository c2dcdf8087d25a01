"""Makes runs that print faster than the log is written wait for it, within a limit.

To make a run wait, the scheduler stops reading its output. The log's reader is whatever takes the
log: a disk, a pipe or a terminal. It is expected to keep a certain pace, in bytes a second, and
`LogFile.lateness` is a clock that advances only while the reader is slower than that.

If the log is a regular file, runs wait for as long as it keeps pace. A pipe or a terminal may delay
each run by at most `MAX_LATENESS` seconds in all, as measured by that clock.
"""

from pycron.log.logfile import MAX_LATENESS, LogFile


class Holdup:
    """Counts how long a slow reader has delayed one run. It is also that run's key in a dict."""

    seconds = 0.0


class Backpressure:
    """Tracks the runs that wait for the log. When any one must stop waiting, all of them do."""

    def __init__(self) -> None:
        # For each waiting run, its file and that file's lateness when the wait began.
        self._waiting: dict[Holdup, tuple[LogFile, float]] = {}
        # True from when the runs are let go until their output is read again. No run may begin to
        # wait meanwhile, or `is_holding` would be true again before the others had been resumed.
        self.is_letting_go = False

    def hold(self, holdup: Holdup, file: LogFile) -> bool:
        """Make a run wait if the log is behind, and return whether it must wait.

        The run does not wait if it has been delayed enough already, or if the reader is so slow
        that waiting would not help. `holdup` stands for the run.
        """
        has_waited_enough = holdup.seconds >= MAX_LATENESS
        if self.is_letting_go or has_waited_enough or not file.is_worth_waiting_for():
            return False
        self._waiting.setdefault(holdup, (file, file.lateness()))  # it may be waiting already
        return True

    def is_holding(self) -> bool:
        """Tell whether the waiting runs must go on waiting. If not, let them all go.

        All are let go as soon as one run has been delayed for `MAX_LATENESS`, one file has caught
        up, or one file's reader has become too slow to wait for.
        """
        if not self._waiting:
            return False
        delays = {holdup: self._total_delay(holdup) for holdup in self._waiting}
        files = {file for file, _ in self._waiting.values()}
        all_can_wait = max(delays.values()) < MAX_LATENESS
        if all_can_wait and all(file.is_worth_waiting_for() for file in files):
            return True
        for holdup, seconds in delays.items():
            holdup.seconds = seconds  # counts against the run's next wait
        self._waiting = {}
        self.is_letting_go = True
        return False

    def _total_delay(self, holdup: Holdup) -> float:
        """Return the seconds by which a slow reader has delayed a waiting run, so far."""
        file, lateness_at_start = self._waiting[holdup]
        if file.is_file:  # a regular file may hold a run up without a limit
            return 0
        in_this_wait = file.lateness() - lateness_at_start  # negative if the reader is fast
        return max(0, holdup.seconds + in_this_wait)
