"""Noticing that files have changed, and reading them again off the loop."""

import os
import threading
import time
from collections.abc import Callable
from functools import partial

from pycron.config.load import Loaded, Loader, share_of
from pycron.config.problems import Problem
from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.model.settings import Settings
from pycron.notify.targets import UrlChecker
from pycron.process.poller import Poller
from pycron.process.spawn import SHORTAGES

_PASSING_FAULTS = tuple(map(os.strerror, SHORTAGES))
Jobs = dict[str, Job]
OnLoad = Callable[[Jobs | None, Loaded], None]


class Reloader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._urls = UrlChecker(running=True)
        self.loader = Loader(settings, running=True, check_alerts=self._urls)
        self._loaded = self._seen = self.loader.fingerprint()
        self._is_reading = False
        self._waiting: list[OnLoad] = []

    def first_load(self) -> Loaded:
        try:
            return self.loader.load(int(time.time()))
        finally:
            self._urls.close()

    def has_settled_change(self) -> bool:
        """Call once a second: a file must look the same twice, so half a write is never read."""
        if self._is_reading:
            return False
        previous, self._seen = self._seen, self.loader.fingerprint()
        return self._seen == previous and self._seen != self._loaded

    def reload(self, poller: Poller, on_load: OnLoad) -> None:
        self._waiting.append(on_load)
        if not self._is_reading:
            self._start(poller)

    def _start(self, poller: Poller) -> None:
        waiting, self._waiting, self._is_reading = self._waiting, [], True
        try:
            threading.Thread(target=self._read, args=[poller, waiting], daemon=True).start()
        except RuntimeError:  # out of processes, which threads count against
            self._read(poller, waiting)

    def _read(self, poller: Poller, waiting: list[OnLoad]) -> None:
        self._loaded = self.loader.fingerprint()
        try:
            jobs, loaded = self.loader.reload(int(time.time()))
        except PycronError as error:
            jobs, loaded = None, Loaded({}, [Problem("pycron", 0, "error", error.message)], [])
        finally:
            self._urls.close()
        if any(problem.message.endswith(_PASSING_FAULTS) for problem in loaded.errors):
            self._loaded = None  # so that it is read again, though unchanged
        poller.post(partial(self._finish, poller, waiting, jobs and self.share(jobs), loaded))

    def _finish(
        self, poller: Poller, waiting: list[OnLoad], jobs: Jobs | None, loaded: Loaded
    ) -> None:
        self._is_reading = False
        for on_load in waiting:
            on_load(jobs, loaded)
        if self._waiting:
            self._start(poller)

    def share(self, jobs: Jobs) -> Jobs:
        return share_of(jobs, *self._settings.shard) if self._settings.shard else jobs
