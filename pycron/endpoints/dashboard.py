"""Starts the dashboard's server when a request arrives.

The server is a child process that exits when it is idle, so an unused dashboard costs no memory.
"""

import json
import os
import socket
import time
from collections.abc import Callable

from pycron.clock import Now
from pycron.endpoints.port import Port, turn_away
from pycron.endpoints.token import find_token, restore_files
from pycron.environment import Environments
from pycron.model.process import Process
from pycron.model.settings import Settings
from pycron.process.helpers import Helper, HelperEnding, Helpers
from pycron.process.interpreter import needs_pythonpath, own_python
from pycron.runtime.part import Part
from pycron.runtime.poller import Poller
from pycron.text import decode

_FIRST_BACKOFF = 2  # seconds
_LONGEST_BACKOFF = 60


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
        warn: Callable[[str, str], None],  # takes a key that limits repeats, and the text
    ) -> None:
        self._address = address
        self._settings = settings
        self._helpers = helpers
        self._environments = environments
        self._warn = warn
        self._port = Port(address, poller, warn, self._start_server)
        self._token = find_token(settings.state_dir) if settings.state_dir else ""
        # The server starts in /, since the scheduler's directory may be gone by then. But a
        # relative PYTHONPATH works only from the scheduler's directory.
        self._directory = None if needs_pythonpath() else "/"
        self._server: Helper | None = None  # None while no server is running
        self._started_at = 0.0  # when the latest server was started, by the monotonic clock
        self._no_start_before = 0.0  # after failures, requests are turned away until this time
        self._next_backoff = 0.0  # the seconds to rest after the next failure

    def deadline(self, now: Now) -> float:
        return self._port.deadline(now)

    def work(self, now: Now) -> None:
        self._port.work(now)

    def keep_address(self) -> None:
        """Restore the files with the dashboard's address and token, if they have been deleted.

        `pycron web --link` reads them to print the sign-in link.
        """
        if self._settings.state_dir:
            location = self._address + self._settings.web_path
            restore_files(self._settings.state_dir, location, self._token)

    def quiesce(self, is_on: bool) -> None:
        """Accept no connections while `is_on`, since a restart is near."""
        self._port.quiesce(is_on)

    def close(self, deadline: float) -> None:
        if self._server:  # it has nothing to save, and the next scheduler will need the port
            self._helpers.kill(self._server, wait=True)

    def _start_server(self, client: socket.socket) -> None:
        """Start the server for a client that has sent a request, or else answer it with a 503.

        The server inherits the listening socket, this client and any others that are connected.
        """
        if not self._settings.state_dir:  # where the journal (the history of runs) would be
            turn_away(client, "There is no journal to show; see the scheduler's log.")
            return
        if time.monotonic() < self._no_start_before:
            turn_away(client, "The dashboard's server keeps failing; see `pycron events`.")
            return
        listener, pending = self._port.lend()
        clients = [client, *pending]
        self._started_at = time.monotonic()
        try:
            process = self._server_process([each.fileno() for each in (listener, *clients)])
            self._server = self._helpers.start(
                process, self._on_server_ended, on_stderr=self._on_stderr
            )
        except OSError as error:
            turn_away(client, "The dashboard's server cannot be started; see `pycron events`.")
            self._back_off(f"cannot be started: {error.strerror}")
            self._port.resume()
        finally:  # a server that has started has its own copies of these sockets
            for each in clients:
                each.close()

    def _server_process(self, sockets: list[int]) -> Process:
        """Describe the server's process. It inherits these sockets: the listener, then clients."""
        arguments = {
            "sockets": sockets,
            "state_dir": self._settings.state_dir,
            "read_only": self._settings.read_only,
            "web_path": self._settings.web_path,
            "token": self._token,
            "fleet": self._settings.fleet,
            "parent": os.getpid(),
        }
        process = self._environments.for_helper(own_python("pycron.web"))
        return process._replace(
            stdin=json.dumps(arguments).encode(),
            descriptors=sockets,
            directory=self._directory,
            nice=5,
        )

    def _on_stderr(self, data: bytes) -> None:
        text = decode(data).strip()
        if text:
            self._warn("web output", f"the web server says: {text[-2000:]}")

    def _on_server_ended(self, ending: HelperEnding) -> None:
        """Take the port back, and back off if the server failed."""
        self._server = None
        self._port.resume()
        has_run_for_long = time.monotonic() - self._started_at > _LONGEST_BACKOFF
        if has_run_for_long:  # so a failure now counts as the first in a row
            self._next_backoff = 0
        if ending.failure:
            self._back_off(f"ended: {ending.failure}")

    def _back_off(self, how: str) -> None:
        """Warn that the server failed, and set how long to wait before starting it again.

        The first failure in a row costs no wait. After that the wait doubles each time, up to a
        limit. `how` completes the words "the web server", as in "ended: ...".
        """
        delay = self._next_backoff
        self._next_backoff = min(delay * 2, _LONGEST_BACKOFF) if delay else _FIRST_BACKOFF
        self._no_start_before = time.monotonic() + delay
        if delay:
            text = f"the web server keeps failing, and rests for {delay:g}s: {how}"
            self._warn("web again", text)
        else:
            self._warn("web", f"the web server {how}; the next request starts it again")
