"""`run --heartbeat`: a ping each minute, for as long as `pycron health` passes."""

from functools import partial

from pycron.clock import NEVER, Now
from pycron.daemon.service import Service
from pycron.model.process import Exit
from pycron.notify import messages
from pycron.process.capture import Capture, failure_of
from pycron.process.interpreter import own_python
from pycron.process.supervisor import Child
from pycron.runtime.part import Part

_SECONDS = 60


class Heartbeat(Part):
    """It asks the command itself, in a child, so that the two can never disagree."""

    def __init__(self, service: Service) -> None:
        self._service, self._url = service, service.settings.heartbeat or ""
        self._due = 0.0 if self._url else NEVER
        self._child: Child | None = None
        if self._url:
            service.environments.reset([messages.heartbeat_job(self._url)])  # hides its variable

    def deadline(self, now: Now) -> float:
        return self._due

    def work(self, now: Now) -> None:
        self._due, service = now.monotonic + _SECONDS, self._service
        if self._child:
            service.supervisor.end(self._child, 0)
        elif not (folder := service.settings.state_dir):
            self._withhold("there is no journal, which `health` needs")
        else:
            argv = [*own_python("pycron"), "health", "--state-dir", folder]
            process, capture = service.environments.for_helper(argv), Capture()
            try:
                on_exit = partial(self._ended, capture)
                self._child = service.supervisor.start(process, capture.add, on_exit)
            except OSError as error:
                self._withhold(f"`health` could not be started: {error.strerror}")

    def stop(self, now: Now) -> None:
        self._due = NEVER
        if self._child:
            self._service.supervisor.end(self._child, 0)

    def _ended(self, capture: Capture, ending: Exit) -> None:
        self._child = None
        if self._due == NEVER:
            return
        if failure := failure_of(ending, capture.tail):
            self._withhold(f"`health` failed: {failure}")
        else:
            self._service.notifier.heartbeat(self._url)

    def _withhold(self, why: str) -> None:
        self._service.recorder.warn("heartbeat", f"no heartbeat is sent: {why}")
