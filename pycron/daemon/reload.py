"""Noticing that crontabs have changed, and reading them again, all off the loop.

A look only notes the files' status. A load reads and parses them.
"""

import contextlib
import errno
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from pycron.clock import NEVER, scaled
from pycron.config.discover import Found, Skipped
from pycron.config.load import Loaded, Loader, share_of, unexpected
from pycron.config.problems import Problem
from pycron.config.source import Source
from pycron.model.job import Job
from pycron.model.settings import Settings
from pycron.notify.targets import UrlChecker
from pycron.process.spawn import SHORTAGES
from pycron.runtime.part import EverySecond
from pycron.runtime.poller import Poller
from pycron.runtime.worker import Worker
from pycron.schedule.zones import default_zone
from pycron.units import DAY

# After one of these, the files are read again though they look the same.
_TRANSIENT_ERRORS = {*SHORTAGES, errno.ENOENT, errno.EIO, errno.ESTALE, errno.ETIMEDOUT}
_SECONDS_BETWEEN_LOOKS = scaled(1)
Jobs = dict[str, Job]


class LoadResult(NamedTuple):
    """What came of reading the files."""

    jobs: Jobs | None  # this node's share, or None if the jobs are to stay as they are
    loaded: Loaded


OnReload = Callable[[LoadResult], None]


class Reloader:
    """Loads the files, and remembers enough of each load to tell when another is needed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._urls = UrlChecker(running=True)  # checks alerts' URLs; each load closes it when done
        self.loader = Loader(settings, running=True, check_alerts=self._urls)
        # The files' status at the last look. `loader.last_seen` is their status at the last load,
        # so a difference between the two means that a file has changed since it was loaded.
        self._seen: list[Found] = []
        self._errors: list[Problem] = []  # of the last load

    def first_load(self) -> LoadResult:
        with contextlib.closing(self._urls):
            loaded = self.loader.load(int(time.time()))
        self._errors = loaded.errors
        return LoadResult(self._share_of_this_node(loaded.jobs), loaded)

    def load_after_restart(self, last_good: Mapping[Source, str]) -> LoadResult:
        """Load the files after a restart, falling back on `last_good` for any that is broken.

        A broken file must not prevent this start, as it would a first one: the old scheduler has
        already gone, so no jobs would run at all.
        """
        self.loader.files.remember(last_good)
        with contextlib.closing(self._urls):
            jobs, loaded = self.loader.reload(int(time.time()))
        self._errors = loaded.errors
        if jobs is None:  # a reload would keep the present jobs, but this process has none yet
            jobs = loaded.jobs
        return LoadResult(self._share_of_this_node(jobs), loaded)

    def tolerated_errors(self) -> list[str]:
        """Return the places of the known errors that a start would pass over."""
        return [error.place for error in self._errors if not self.prevents_start(error)]

    def prevents_start(self, error: Problem) -> bool:
        """Return whether an error in the crontabs keeps the scheduler from starting.

        Every error does, unless the dialect skips bad lines. In such a dialect, only an error about
        a whole file does, and only if that file was named on the command line.
        """
        is_named_file = error.file in self._settings.paths and not error.line
        return is_named_file or not self.loader.dialect.survives_bad_lines

    def reload(self, *, is_asked: bool) -> LoadResult | None:
        """Load the files again if they have changed or a reload was asked for.

        Return None if nobody asked and nothing is new. An unexpected error is returned as a problem
        of the load, so the present jobs keep running.
        """
        files_and_errors_before = self.loader.last_seen, self._errors
        try:
            if is_asked:
                self._read_zone_again()
            elif not self._needs_reading():
                return None
            with contextlib.closing(self._urls):
                jobs, loaded = self.loader.reload(int(time.time()))
            if jobs:
                jobs = self._share_of_this_node(jobs)
        except Exception as error:
            # EAGAIN is one of the `_TRANSIENT_ERRORS`, so the load will be tried again.
            problem = unexpected("pycron", error)._replace(errno=errno.EAGAIN)
            jobs = None
            loaded = Loaded(jobs={}, problems=[problem], skipped=[])
        self._errors = loaded.errors
        is_news = (self.loader.last_seen, self._errors) != files_and_errors_before
        return LoadResult(jobs, loaded) if is_asked or is_news else None

    def _share_of_this_node(self, jobs: Jobs) -> Jobs:
        """Return the jobs that this node runs: all of them, unless it was given `--shard`."""
        return share_of(jobs, *self._settings.shard) if self._settings.shard else jobs

    def _read_zone_again(self) -> None:
        """Look up the default time zone again, since it or its rules may have changed.

        The old one is kept if it has the same name, and the same offset on each day of the next
        year.
        """
        zone = default_zone(self._settings.tz)
        old = self.loader.zone
        now = int(time.time())
        next_year = range(now, now + 366 * DAY, DAY)
        if zone.name != old.name or any(zone.offset(day) != old.offset(day) for day in next_year):
            self.loader.zone = zone
            self.loader.context = self.loader.context._replace(zone=zone)

    @property
    def needs_another_look(self) -> bool:
        """Return whether to look again soon, even if no file is reported to change."""
        # A crontab is skipped while its user does not exist. Creating the user changes no file that
        # is watched, so the only way to notice is to keep looking.
        awaits_a_user = any(isinstance(each, Skipped) and each.is_temporary for each in self._seen)
        return awaits_a_user or self._is_out_of_date

    @property
    def _is_out_of_date(self) -> bool:
        return self._has_transient_error or self._seen != self.loader.last_seen

    @property
    def _has_transient_error(self) -> bool:
        return any(error.errno in _TRANSIENT_ERRORS for error in self._errors)

    def _needs_reading(self) -> bool:
        """Look at the files' status, and return whether they should be loaded again.

        The files must look the same at two looks in a row, so that no file is read while it is
        still being written.
        """
        previous = self._seen
        self._seen = self.loader.files.look()
        return self._seen == previous and self._is_out_of_date


class FileWatch(EverySecond):
    """Reloads on a thread: when the files have changed, and when it is asked to."""

    def __init__(
        self, reloader: Reloader, poller: Poller, on_reload: OnReload, must_poll: Callable[[], bool]
    ) -> None:
        """Set up the watch. `must_poll` is true while a file could change unannounced."""
        # The thread times its own looks. The loop only wakes it when polling must begin again.
        super().__init__(self._wake_watcher, is_needed=lambda: self._is_asleep and must_poll())
        self._must_poll = must_poll
        self._is_asleep = True  # the thread is waiting to be woken, with no timer running
        self._reloader = reloader
        self._poller = poller
        self._on_reload = on_reload
        self._next_look_at = 0.0  # the earliest time for the next look, unless somebody asks
        # The callbacks of those who have asked for a reload. Only the thread touches this list.
        self._askers: list[OnReload] = []
        self._worker = Worker("reload", self._look)

    def reload(self, then: OnReload = lambda _: None) -> None:
        """Reload now. `then` is called on the loop, after `on_reload`."""
        self._worker.submit(partial(self._askers.append, then))
        self._wake_watcher()

    def _wake_watcher(self) -> None:
        """Have the thread look at the files now, starting it if need be."""
        try:
            self._worker.start()
        except RuntimeError:  # the system has no room for a thread, so look from the loop
            self._worker.run_batch()
            self._is_asleep = True
        else:
            self._worker.wake()

    def _look(self) -> float:
        """Reload if the files have changed or somebody asked, and post the result to the loop.

        This is the thread's repeated task. It returns the seconds until its next look, or NEVER if
        it can wait to be woken.
        """
        askers = self._askers[:]
        self._askers.clear()
        wait = self._next_look_at - time.monotonic()
        self._is_asleep = False
        if wait > 0 and not askers:  # two looks in a moment could both catch a file mid-write
            return wait
        result = self._reloader.reload(is_asked=bool(askers))
        if result:
            for callback in (self._on_reload, *askers):
                self._poller.post(partial(callback, result))
        self._next_look_at = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        if self._must_poll() or self._reloader.needs_another_look:
            return _SECONDS_BETWEEN_LOOKS
        self._is_asleep = True
        self._poller.post()  # wakes the loop, in case `must_poll` has turned true just now
        return NEVER
