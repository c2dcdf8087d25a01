"""The dashboard's server: a child that a request starts, and that leaves when it is idle."""

import json
import os
import signal
import socket
import time
from functools import partial

from pycron.clock import Now
from pycron.daemon.service import Service
from pycron.endpoints.port import Port, turn_away
from pycron.endpoints.token import find_token, put_back
from pycron.model.process import Exit, Process
from pycron.process.capture import Capture, failure_of
from pycron.process.interpreter import needs_pythonpath, own_python
from pycron.process.supervisor import Child
from pycron.text import decode

_LONGEST_REST = 60


def dashboard_at(address: str, service: Service) -> Port:
    if folder := service.settings.state_dir:
        return Dashboard(service, address, folder)
    refuse = partial(turn_away, why="There is no journal to show; see the scheduler's log.")
    return Port(address, service.poller, service.recorder.warn, refuse)


class Dashboard(Port):
    """While the child lives it has the port. Before and after, callers find the scheduler there."""

    def __init__(self, service: Service, address: str, folder: str) -> None:
        super().__init__(address, service.poller, service.recorder.warn, self._wake)
        self._service, self._folder, self._token = service, folder, find_token(folder)
        # Ours may be gone by then, but a relative PYTHONPATH means nothing anywhere else.
        self._directory = None if needs_pythonpath() else "/"
        self._child: Child | None = None
        self._started_at = self._rests_until = self._next_rest = 0.0

    def work(self, now: Now) -> None:
        super().work(now)
        put_back(self._folder, self._address + self._service.settings.web_path, self._token)

    def close(self, deadline: float) -> None:
        if self._child:
            os.kill(self._child.pid, signal.SIGKILL)  # it holds nothing that needs saving
            os.waitpid(self._child.pid, 0)

    def _wake(self, caller: socket.socket) -> None:
        if time.monotonic() < self._rests_until:
            turn_away(caller, "The dashboard's server keeps failing; see `pycron events`.")
            return
        listener, silent = self.lend()
        callers, capture, self._started_at = [caller, *silent], Capture(), time.monotonic()
        try:
            self._child = self._service.supervisor.start(
                self._process([each.fileno() for each in (listener, *callers)]),
                partial(self._heard, capture),
                partial(self._ended, capture),
            )
        except OSError as error:
            turn_away(caller, "The dashboard's server cannot be started; see `pycron events`.")
            self._failed(f"cannot be started: {error.strerror}")
            self.take_back()
        finally:
            for each in callers:
                each.close()

    def _process(self, sockets: list[int]) -> Process:
        settings = self._service.settings
        orders = {
            "sockets": sockets,
            "state_dir": settings.state_dir,
            "read_only": settings.read_only,
            "web_path": settings.web_path,
            "token": self._token,
            "parent": os.getpid(),
        }
        return self._service.environments.for_helper(own_python("pycron.web"))._replace(
            stdin=json.dumps(orders).encode(),
            descriptors=sockets,
            directory=self._directory,
            nice=5,
        )

    def _heard(self, capture: Capture, stream: int, data: bytes) -> None:
        """It prints nothing but errors."""
        capture.add(stream, data)
        if text := decode(data).strip():
            self._warn("web output", f"the web server says: {text[-2000:]}")

    def _ended(self, capture: Capture, ending: Exit) -> None:
        self._child = None
        self.take_back()
        if time.monotonic() - self._started_at > _LONGEST_REST:
            self._next_rest = 0
        if cause := failure_of(ending, capture.tail):
            self._failed(f"ended: {cause}")

    def _failed(self, how: str) -> None:
        rest, self._next_rest = self._next_rest, min(self._next_rest * 2 or 2, _LONGEST_REST)
        self._rests_until = time.monotonic() + rest
        if rest:
            self._warn("web again", f"the web server keeps failing, and rests for {rest:g}s: {how}")
        else:
            self._warn("web", f"the web server {how}; the next request starts it again")
