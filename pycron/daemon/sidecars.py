"""The dashboard and the metrics: children that are started again if they end."""

import json
import os
import signal
from functools import partial

from pycron.clock import Now
from pycron.config.secret_files import given_credential
from pycron.daemon.recorder import Recorder
from pycron.environment import Environments
from pycron.model.process import Exit
from pycron.model.settings import Settings
from pycron.part import EverySecond
from pycron.process.capture import Capture, failure_of
from pycron.process.interpreter import own_python
from pycron.process.supervisor import Child, Supervisor
from pycron.text import decode


class Sidecars(EverySecond):
    def __init__(
        self,
        settings: Settings,
        supervisor: Supervisor,
        environments: Environments,
        recorder: Recorder,
    ) -> None:
        super().__init__(self._start_missing)
        self._settings, self._supervisor = settings, supervisor
        self._environments, self._warn = environments, recorder.warn
        addresses = {"web": settings.web, "metrics": settings.metrics}
        self._wanted = {name: address for name, address in addresses.items() if address}
        self._running: dict[str, Child] = {}
        self._token = given_credential("PYCRON_WEB_TOKEN") if settings.web else None

    def stop(self, now: Now) -> None:
        self._wanted = {}

    def close(self, deadline: float) -> None:
        for child in self._running.values():
            os.kill(child.pid, signal.SIGKILL)  # they hold nothing that needs saving
            os.waitpid(child.pid, 0)

    def _start_missing(self) -> None:
        for name in self._wanted.keys() - self._running.keys():
            try:
                self._running[name] = self._start(name)
            except OSError as error:
                self._warn(name, f"cannot start the {name} server: {error.strerror}")

    def _start(self, name: str) -> Child:
        orders = {
            "address": self._wanted[name],
            "state_dir": self._settings.state_dir,
            "read_only": self._settings.read_only,
            "web_path": self._settings.web_path,
            "supercronic": self._settings.log_style == "supercronic",
            "token": self._token,
            "parent": os.getpid(),
        }
        process = self._environments.for_helper([*own_python("pycron.web"), name])
        process = process._replace(stdin=json.dumps(orders).encode(), nice=5)
        capture = Capture()
        return self._supervisor.start(
            process, partial(self._heard, name, capture), partial(self._ended, name, capture)
        )

    def _heard(self, name: str, capture: Capture, stream: int, data: bytes) -> None:
        """They print nothing but errors."""
        capture.add(stream, data)
        if text := decode(data).strip():
            self._warn(f"{name} output", f"the {name} server says: {text[-2000:]}")

    def _ended(self, name: str, capture: Capture, ending: Exit) -> None:
        del self._running[name]
        cause = failure_of(ending, capture.tail) or "exit 0"
        self._warn(name, f"the {name} server ended, and is started again: {cause}")
