"""The dashboard's server: a child that a request starts, and that leaves when it is idle."""

import json
import os
import socket
import time
from collections.abc import Callable

from pycron.clock import Now
from pycron.endpoints.port import Port, turn_away
from pycron.endpoints.token import find_token, put_back
from pycron.environment import Environments
from pycron.model.process import Process
from pycron.model.settings import Settings
from pycron.process.helpers import Helper, HelperEnding, Helpers
from pycron.process.interpreter import needs_pythonpath, own_python
from pycron.runtime.part import Part
from pycron.runtime.poller import Poller
from pycron.text import decode

_FIRST_REST = 2
_LONGEST_REST = 60


class Dashboard(Part):
    """Holds the dashboard's port, and lends it to a server for as long as one is wanted."""

    def __init__(
        self,
        address: str,
        settings: Settings,
        *,
        poller: Poller,
        helpers: Helpers,
        environments: Environments,
        warn: Callable[[str, str], None],
    ) -> None:
        self._address = address
        self._settings = settings
        self._helpers = helpers
        self._environments = environments
        self._warn = warn
        self._port = Port(address, poller, warn, self._start_server)
        self._token = find_token(settings.state_dir) if settings.state_dir else ""
        # Ours may be gone by then, but a relative PYTHONPATH means nothing anywhere else.
        self._directory = None if needs_pythonpath() else "/"
        self._server: Helper | None = None
        self._started_at = 0.0
        self._rests_until = 0.0
        self._next_rest = 0.0

    def deadline(self, now: Now) -> float:
        return self._port.deadline(now)

    def work(self, now: Now) -> None:
        self._port.work(now)

    def keep_address(self) -> None:
        """Put back the files that say how to reach it, if they have gone."""
        if self._settings.state_dir:
            put_back(self._settings.state_dir, self._address + self._settings.web_path, self._token)

    def quiesce(self, is_on: bool) -> None:
        self._port.quiesce(is_on)

    def close(self, deadline: float) -> None:
        if self._server:  # it holds nothing that needs saving, and a successor needs the port
            self._helpers.kill(self._server, wait=True)

    def _start_server(self, caller: socket.socket) -> None:
        if not self._settings.state_dir:
            turn_away(caller, "There is no journal to show; see the scheduler's log.")
            return
        if time.monotonic() < self._rests_until:
            turn_away(caller, "The dashboard's server keeps failing; see `pycron events`.")
            return
        listener, pending = self._port.lend()
        callers = [caller, *pending]
        self._started_at = time.monotonic()
        try:
            process = self._process([each.fileno() for each in (listener, *callers)])
            self._server = self._helpers.start(process, self._ended, on_stderr=self._complained)
        except OSError as error:
            turn_away(caller, "The dashboard's server cannot be started; see `pycron events`.")
            self._failed(f"cannot be started: {error.strerror}")
            self._port.resume()
        finally:
            for each in callers:
                each.close()

    def _process(self, sockets: list[int]) -> Process:
        orders = {
            "sockets": sockets,
            "state_dir": self._settings.state_dir,
            "read_only": self._settings.read_only,
            "web_path": self._settings.web_path,
            "token": self._token,
            "fleet": self._settings.fleet,
            "parent": os.getpid(),
        }
        return self._environments.for_helper(own_python("pycron.web"))._replace(
            stdin=json.dumps(orders).encode(),
            descriptors=sockets,
            directory=self._directory,
            nice=5,
        )

    def _complained(self, data: bytes) -> None:
        if text := decode(data).strip():
            self._warn("web output", f"the web server says: {text[-2000:]}")

    def _ended(self, ending: HelperEnding) -> None:
        self._server = None
        self._port.resume()
        if time.monotonic() - self._started_at > _LONGEST_REST:
            self._next_rest = 0
        if ending.failure:
            self._failed(f"ended: {ending.failure}")

    def _failed(self, how: str) -> None:
        """Warn of a failure. After each further one, the server is left alone for longer."""
        rest = self._next_rest
        self._next_rest = min(rest * 2 or _FIRST_REST, _LONGEST_REST)
        self._rests_until = time.monotonic() + rest
        if rest:
            self._warn("web again", f"the web server keeps failing, and rests for {rest:g}s: {how}")
        else:
            self._warn("web", f"the web server {how}; the next request starts it again")
