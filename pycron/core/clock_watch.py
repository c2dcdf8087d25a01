"""Notices when the wall clock is set, or the machine has been suspended."""

from collections.abc import Callable

from pycron.clock import Now
from pycron.core.events import ClockStep

_LEAST_STEP = 0.9  # seconds; a smaller drift is taken for noise


class ClockWatch:
    """Detects clock steps and suspends, as the wall and monotonic clocks drift apart.

    A third clock, which counts time asleep, tells which of the two it was.
    """

    def __init__(self, now: Now, read_time_asleep: Callable[[], float]) -> None:
        self._offset = now.wall - now.monotonic  # as of the last check; a step or sleep changes it
        self._read_time_asleep = read_time_asleep
        self._total_asleep = read_time_asleep()  # the last reading, to compare the next one with

    def has_stepped(self, now: Now) -> bool:
        """Return whether the two clocks have drifted apart since the last `check`."""
        return abs(now.wall - now.monotonic - self._offset) >= _LEAST_STEP

    def check(self, now: Now) -> list[ClockStep]:
        """Return the steps and sleeps since the last check."""
        offset = now.wall - now.monotonic
        steps = self._explain(offset - self._offset) if self.has_stepped(now) else []
        self._offset = offset
        return steps

    def _explain(self, drift: float) -> list[ClockStep]:
        """Split a drift into a step of the clock and a time asleep.

        There may be both, if the clock was set on waking. The sleep comes last, since the core
        gives the last event as the reason for any slots that were missed.
        """
        total_asleep = self._read_time_asleep()
        slept = total_asleep - self._total_asleep
        self._total_asleep = total_asleep
        if slept < _LEAST_STEP:
            return [ClockStep(drift)]
        steps = ClockStep(drift - slept), ClockStep(slept, is_sleep=True)
        return [step for step in steps if abs(step.seconds) >= _LEAST_STEP]
