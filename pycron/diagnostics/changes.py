"""Finds out what changed when a job goes wrong, and puts that in its alert.

A run goes wrong if it fails or is suspect, which means that it succeeded with a sign that it did
not work. A `Breakage` pairs a job's last good run with the first bad one after it. The journal is
asked for that first, and a thread then checks the job's files.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pycron import __version__
from pycron.clock import NEVER, Now
from pycron.core.actions import Alert, Report
from pycron.diagnostics.modified_files import modified_files
from pycron.environment import Prepared
from pycron.journal.breakages import went_wrong
from pycron.journal.variables import VariableHasher
from pycron.journal.writer import Writer
from pycron.model.changes import Breakage, Launch, describe_changes
from pycron.model.job import Job
from pycron.model.options import AlertEvent
from pycron.model.run import Run
from pycron.runtime.part import Part
from pycron.runtime.poller import Poller
from pycron.runtime.worker import Worker

_TIMEOUT = 1.0  # seconds; after this, alerts go without the changes


class _Search(NamedTuple):
    """A search for what changed. Meanwhile all of the job's alerts wait, to keep their order."""

    job: str
    give_up_at: float
    waiting_alerts: list[Alert]
    bad_launches: dict[int, tuple[Job, Prepared]]  # by the id of each run that went wrong


class Changes(Part):
    """Records how each run was launched, and adds what changed to the alert of one that fails."""

    def __init__(
        self, journal: Writer, poller: Poller, folder: str | None, send: Callable[[Alert], object]
    ) -> None:
        self._journal = journal
        self._poller = poller
        self._send = send
        self._hasher = VariableHasher(folder) if folder else None  # None without a state directory
        # By run id, what each running run was started with, to find its files if it goes wrong.
        self._running: dict[int, tuple[Job, Prepared]] = {}
        self._searches: dict[str, _Search] = {}  # by job, oldest first
        self._worker = Worker("changes")

    def launched(self, run: Run, job: Job, prepared: Prepared) -> None:
        """Record what a job's run was launched with: pycron's version and a hash of each variable.

        If a later run fails, its alert can then say which of them has changed. One-off tasks and
        trial runs are left out, since they are not part of a job's series of runs.
        """
        if not self._hasher or run.is_task or run.is_trial:
            return
        self._running[run.id] = job, prepared
        hashes = self._hasher.hashes(prepared.job_variables, job.inline_secrets)
        self._journal.batch.launches[run.id] = Launch(version=__version__, variables=hashes)

    def resumed(self, run: Run, job: Job, prepared: Prepared) -> None:
        """Keep track of a run whose launch was recorded before a restart."""
        self._running[run.id] = job, prepared

    def ended(self, report: Report) -> None:
        """Forget a run that has ended. If it went wrong, start a search for what changed."""
        run = report.entry.run
        launch = self._running.pop(run.id, None)
        if launch and went_wrong(run):
            search = self._ensure_search(run.job)
            if search:
                search.bad_launches[run.id] = launch

    def alert(self, alert: Alert) -> None:
        """Send an alert now, or keep it until the search for its job's changes is over."""
        name = alert.job.name if alert.job else ""  # an alert about no job finds no search
        # An alert that wants no changes still waits for a search under way, to keep its place.
        search = self._ensure_search(name) if _wants_changes(alert) else self._searches.get(name)
        if search:
            search.waiting_alerts.append(alert)
        else:
            self._send(alert)

    def deadline(self, now: Now) -> float:
        return self._oldest_search().give_up_at if self._searches else NEVER

    def work(self, now: Now) -> None:
        """Give up each search that has taken too long."""
        while self.deadline(now) <= now.monotonic:
            self._finish(self._oldest_search(), None)

    def is_sending(self) -> bool:
        """Tell whether a stop should wait, since a search may be holding alerts back."""
        return bool(self._searches)

    def is_settled(self) -> bool:
        """Tell whether a restart would cut no search short."""
        return not self._searches

    def close(self, deadline: float) -> None:
        """Send the alerts that are still waiting, without the changes."""
        for search in list(self._searches.values()):
            self._finish(search, None)

    def _oldest_search(self) -> _Search:
        return next(iter(self._searches.values()))

    def _ensure_search(self, job: str) -> _Search | None:
        """Return the job's search, and start one if it has none.

        A search begins by asking the journal, on the journal's thread, for the job's `Breakage`. So
        without a working journal no search is started, and the result may be None.
        """
        has_state_directory = self._hasher is not None
        has_working_journal = has_state_directory and not self._journal.fault
        if job not in self._searches and has_working_journal:
            search = _Search(job, time.monotonic() + _TIMEOUT, waiting_alerts=[], bad_launches={})
            self._searches[job] = search

            def pass_to_loop(breakage: Breakage | None) -> None:
                self._poller.post(partial(self._on_breakage_read, search, breakage))

            self._journal.read_breakage(job, pass_to_loop)
        return self._searches.get(job)

    def _on_breakage_read(self, search: _Search, breakage: Breakage | None) -> None:
        """Go on with a search: start checking which files were modified since the good run.

        The check runs on a thread, and needs the command and environment of the bad run. If there
        is no breakage, or the search does not have those, finish the search without the check.
        """
        if not breakage or breakage.bad.run not in search.bad_launches:
            self._finish(search, breakage)
            return

        def check_files() -> None:
            job, prepared = search.bad_launches[breakage.bad.run]
            files = modified_files(job, prepared, since=breakage.good.started_at)
            with_files = breakage._replace(files=files)
            self._poller.post(partial(self._on_files_checked, search, with_files))

        try:
            self._worker.start()
        except RuntimeError:  # no thread can be started
            self._finish(search, breakage)
        else:
            self._worker.submit(check_files)

    def _on_files_checked(self, search: _Search, breakage: Breakage) -> None:
        """Store which files were modified, and finish the search."""
        if breakage.files is not None:
            self._journal.batch.file_changes[search.job, breakage.bad.run] = breakage.files
        self._finish(search, breakage)

    def _finish(self, search: _Search, breakage: Breakage | None) -> None:
        """End a search, and send the alerts that waited for it, with whatever it found."""
        was_given_up = self._searches.get(search.job) is not search
        if was_given_up:
            return
        del self._searches[search.job]
        changes = describe_changes(breakage)
        for alert in search.waiting_alerts:
            self._send(alert._replace(changes=changes) if _wants_changes(alert) else alert)


def _wants_changes(alert: Alert) -> bool:
    """Tell whether an alert is about a failed or suspect run of a job, and not of a task."""
    is_about_a_jobs_run = bool(alert.job and alert.entry and not alert.entry.run.is_task)
    return is_about_a_jobs_run and alert.event in (AlertEvent.FAILURE, AlertEvent.SUSPECT)
