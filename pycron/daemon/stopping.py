"""The ways in which a scheduler comes to stop."""

import signal
from collections.abc import Callable

from pycron.daemon.description import Description
from pycron.daemon.runner import Runner
from pycron.log.log import Log
from pycron.model.history import Topic
from pycron.model.requests import Shutdown
from pycron.recording.recorder import Recorder
from pycron.text import plural


class Stopping:
    """Stops the loop, and says why.

    The first stop gives live runs their grace, which is some time to finish. A second ends them.
    """

    def __init__(
        self,
        stop_loop: Callable[[], None],
        runner: Runner,
        description: Description,
        recorder: Recorder,
        log: Log,
    ) -> None:
        self._stop_loop = stop_loop
        self._runner = runner
        self._description = description
        self._recorder = recorder
        self._log = log
        self.has_begun = False

    def on_signal(self, number: signal.Signals) -> None:
        self._log.signalled(number)
        self._stop(number.name)

    def on_request(self, request: Shutdown) -> None:
        """Stop for `pycron stop`. With `--now`, also end the live runs without waiting for them."""
        cause = f"`pycron stop` by {request.by}"
        if not self.has_begun:  # asking twice must not cut the jobs' grace short
            self._stop(cause)
        if request.now:  # a second stop ends the grace
            self._stop(cause)

    def give_way(self) -> None:
        """Stop because another scheduler has taken the state directory. The caller logs that."""
        if not self.has_begun:
            self.has_begun = True
            self._stop_loop()

    def _stop(self, cause: str) -> None:
        """Stop the loop and record why. Only the first stop is logged."""
        self._stop_loop()
        self._description.note_stopping(cause)
        if self.has_begun:
            return
        self.has_begun = True
        text = f"stopping on {cause}"
        if self._runner.live_count:
            runs = plural(self._runner.live_count, "run")
            text += f"; waiting for {runs} (signal again to end them now)"
        self._recorder.note("info", text, Topic.STOPPING)
