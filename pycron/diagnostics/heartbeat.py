"""Sends the ping of `run --heartbeat` each minute, for as long as `pycron health` passes."""

from collections.abc import Callable

from pycron.clock import NEVER, Now
from pycron.environment import Environments
from pycron.process.helpers import Helper, HelperEnding, Helpers
from pycron.process.interpreter import own_python
from pycron.runtime.part import Part

_INTERVAL = 60
_TIMEOUT = 55  # so that each check is over before the next


class Heartbeat(Part):
    """Runs `pycron health` each minute, and calls `beat` if it passes.

    It runs the real command, in a helper process, so that the ping and `pycron health` can never
    disagree.
    """

    def __init__(
        self,
        state_dir: str | None,
        *,
        helpers: Helpers,
        environments: Environments,
        beat: Callable[[], None],
        warn: Callable[[str, str], None],
    ) -> None:
        self._state_dir = state_dir
        self._helpers = helpers
        self._environments = environments
        self._beat = beat
        self._warn = warn
        self._due = 0.0
        self._check: Helper | None = None  # the process of the latest `pycron health`

    def deadline(self, now: Now) -> float:
        return self._due

    def work(self, now: Now) -> None:
        """Start this minute's check, or warn of why it cannot be started."""
        self._due = now.monotonic + _INTERVAL
        if not self._state_dir:
            self._warn_of_no_beat("there is no journal, which `health` needs")
            return
        if self._check and not self._check.has_exited:  # stuck processes must not pile up
            self._warn_of_no_beat("the last `health` is stuck, and cannot be ended")
            return
        argv = [*own_python("pycron"), "health", "--state-dir", self._state_dir]
        process = self._environments.for_helper(argv)
        try:
            self._check = self._helpers.start(process, self._on_check_ended, timeout=_TIMEOUT)
        except OSError as error:
            self._warn_of_no_beat(f"`health` could not be started: {error.strerror}")

    def stop(self, now: Now) -> None:
        self._due = NEVER
        if self._check:
            self._helpers.kill(self._check)

    def _on_check_ended(self, ending: HelperEnding) -> None:
        if ending.failure:
            self._warn_of_no_beat(f"`health` failed: {ending.failure}")
        else:
            self._beat()

    def _warn_of_no_beat(self, why: str) -> None:
        self._warn("heartbeat", f"no heartbeat is sent: {why}")
