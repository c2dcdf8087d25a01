"""Noticing that files have changed, and reading them again, all off the loop."""

import contextlib
import errno
import threading
import time
from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue

from pycron.config.discover import Found
from pycron.config.load import Loaded, Loader, share_of, unexpected
from pycron.config.problems import Problem
from pycron.model.job import Job
from pycron.model.settings import Settings
from pycron.notify.targets import UrlChecker
from pycron.process.spawn import SHORTAGES
from pycron.runtime.poller import Poller
from pycron.schedule.zones import default_zone
from pycron.units import DAY

# After one of these, the files are read again though they look the same.
_PASSING_FAULTS = {*SHORTAGES, errno.ENOENT, errno.EIO, errno.ESTALE, errno.ETIMEDOUT}
_SECONDS_BETWEEN_LOOKS = 1.0
Jobs = dict[str, Job]
OnLoad = Callable[[Jobs | None, Loaded], None]


class Reloader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._urls = UrlChecker(running=True)
        self.loader = Loader(settings, running=True, check_alerts=self._urls)
        self._seen: list[Found] = []
        self._errors: list[Problem] = []
        self._requests: SimpleQueue[OnLoad] = SimpleQueue()
        self._thread = threading.Thread()

    def first_load(self) -> Loaded:
        with contextlib.closing(self._urls):
            loaded = self.loader.load(int(time.time()))
        self._errors = loaded.errors
        return loaded

    def keep_watching(self, poller: Poller, on_change: OnLoad) -> None:
        """Call once a second: it starts the thread, and starts it again if it has ended."""
        if self._thread.is_alive():
            return
        attend = partial(self._attend, poller, on_change)
        self._thread = threading.Thread(
            target=self._watch, args=[attend], name="reload", daemon=True
        )
        try:
            self._thread.start()
        except RuntimeError:  # out of processes, which threads count against
            attend(0)

    def reload(self, on_load: OnLoad) -> None:
        self._requests.put(on_load)

    def share(self, jobs: Jobs) -> Jobs:
        return share_of(jobs, *self._settings.shard) if self._settings.shard else jobs

    def _watch(self, attend: Callable[[float], None]) -> None:
        while True:
            attend(_SECONDS_BETWEEN_LOOKS)

    def _attend(self, poller: Poller, on_change: OnLoad, wait: float) -> None:
        requests = []
        with contextlib.suppress(Empty):
            requests.append(self._requests.get(timeout=wait))
            while True:
                requests.append(self._requests.get_nowait())
        before = self.loader.last_seen, self._errors
        try:
            if not (requests or self._needs_reading()):
                return
            if requests:
                self._read_zone_again()
            with contextlib.closing(self._urls):
                jobs, loaded = self.loader.reload(int(time.time()))
            jobs = jobs and self.share(jobs)
        except Exception as error:
            problem = unexpected("pycron", error)._replace(errno=errno.EAGAIN)
            jobs, loaded = None, Loaded({}, [problem], [])
        self._errors = loaded.errors
        is_news = (self.loader.last_seen, self._errors) != before
        if is_news and not requests:
            requests.append(on_change)
        for on_load in requests:
            poller.post(partial(on_load, jobs, loaded))

    def _read_zone_again(self) -> None:
        zone, old, now = default_zone(self._settings.tz), self.loader.zone, int(time.time())
        year = range(now, now + 366 * DAY, DAY)
        if zone.name != old.name or any(zone.offset(day) != old.offset(day) for day in year):
            self.loader.zone = zone
            self.loader.context = self.loader.context._replace(zone=zone)

    def _needs_reading(self) -> bool:
        """A file must look the same twice, so that half a write is never read."""
        previous, self._seen = self._seen, self.loader.files.look()
        may_have_passed = any(error.errno in _PASSING_FAULTS for error in self._errors)
        return self._seen == previous and (may_have_passed or self._seen != self.loader.last_seen)
