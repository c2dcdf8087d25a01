"""The dashboard and the metrics: children that are started again if they end."""

import json
import os
import signal
import sys
from collections.abc import Callable
from functools import partial

from pycron.core.events import Ended
from pycron.model.job import Job
from pycron.model.options import DEFAULTS
from pycron.model.run import RUNNING, Run
from pycron.model.settings import Settings
from pycron.notify.courier import failure_of, helper_ids
from pycron.process.supervisor import Child, Supervisor
from pycron.schedule.triggers import Manual
from pycron.schedule.zones import get_zone


class Sidecars:
    def __init__(
        self,
        settings: Settings,
        supervisor: Supervisor,
        token: str,
        warn: Callable[[str, str], None],
    ) -> None:
        self._supervisor, self._token, self._warn = supervisor, token, warn
        self._settings = settings
        addresses = {"web": settings.web, "metrics": settings.metrics}
        self._addresses = {name: address for name, address in addresses.items() if address}
        self._running: dict[str, Child] = {}

    def start_missing(self) -> None:
        for name in self._addresses.keys() - self._running.keys():
            orders = {
                "address": self._addresses[name],
                "state_dir": self._settings.state_dir,
                "read_only": self._settings.read_only,
                "supercronic": self._settings.log_style == "supercronic",
                "token": os.environ.get("PYCRON_WEB_TOKEN"),
                "parent": os.getpid(),
            }
            program = (sys.executable, "-P", "-m", "pycron.web", name)
            options = DEFAULTS._replace(nice=5, max_output=0)
            job = Job(name, "", Manual(), get_zone("UTC"), name, options, program=program)
            run = Run(next(helper_ids), name, RUNNING, 0, owner=self._token)
            try:
                job = job._replace(stdin=json.dumps(orders))
                self._running[name] = self._supervisor.start(
                    run, job, {}, partial(self._ended, name)
                )
            except OSError as error:
                self._warn(name, f"cannot start the {name} server: {error.strerror}")

    def _ended(self, name: str, ended: Ended, _: Child) -> None:
        del self._running[name]
        self._warn(name, f"the {name} server ended, and is started again: {failure_of(ended)}")

    def close(self) -> None:
        for child in self._running.values():
            os.kill(child.pid, signal.SIGKILL)  # they hold nothing that needs saving
            os.waitpid(child.pid, 0)
