"""Keeping the state directory: if it goes missing, its lock, journal and socket are put back."""

import signal

from pycron.control.server import Server
from pycron.daemon.service import Service
from pycron.journal.ownership import Ownership, TakenError
from pycron.part import EverySecond

# A reader's probe holds the lock for a moment; a rival holds it for good.
_SECONDS_TO_YIELD = 3


class Home(EverySecond):
    def __init__(self, ownership: Ownership, service: Service, server: Server) -> None:
        super().__init__(self._keep)
        self._ownership, self._service, self._server = ownership, service, server
        self._recorder, self._folder = service.recorder, ownership.folder
        self._refusals = 0

    def _keep(self) -> None:
        if self._keep_lock():
            self._recorder.journal.keep_in_place()
            self._keep_socket()
        if self._service.runner.live_count or self._recorder.progress.has_doubts:
            self._recorder.progress.save()

    def _keep_lock(self) -> bool:
        try:
            if self._ownership.keep():
                self._recorder.note("warning", f"{self._folder} went missing, and is taken back")
        except TakenError as error:
            self._refusals += 1
            if self._refusals == _SECONDS_TO_YIELD:
                self._recorder.note("error", f"{error.message}, so this one stops")
                signal.raise_signal(signal.SIGTERM)
            return False
        except OSError as error:
            self._recorder.warn("home", f"cannot take {self._folder} back: {error.strerror}")
            return False
        self._refusals = 0
        return True

    def _keep_socket(self) -> None:
        try:
            self._server.listen()
        except OSError as error:
            loss = f"no control socket, so no trigger, kill or pause: {error.strerror}"
            self._recorder.warn("socket", loss)
