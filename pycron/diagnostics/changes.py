"""Finding out what changed when a job goes wrong, and putting that in its alert."""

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

_TIMEOUT = 1.0  # after this, alerts go without the changes


class _Inquiry(NamedTuple):
    """A search for what changed. Meanwhile all of the job's alerts wait, to keep their order."""

    job: str
    give_up_at: float
    alerts: list[Alert]
    launches: dict[int, tuple[Job, Prepared]]  # of the runs that went wrong


class Changes(Part):
    """Records how each run was launched, and adds what changed to the alert of one that fails."""

    def __init__(
        self, journal: Writer, poller: Poller, folder: str | None, send: Callable[[Alert], object]
    ) -> None:
        self._journal, self._poller, self._send = journal, poller, send
        self._hasher = VariableHasher(folder) if folder else None
        self._live: dict[int, tuple[Job, Prepared]] = {}
        self._inquiries: dict[str, _Inquiry] = {}  # oldest first
        self._worker = Worker("changes")

    def launched(self, run: Run, job: Job, prepared: Prepared) -> None:
        if self._hasher and not (run.is_task or run.is_trial):
            self._live[run.id] = job, prepared
            hashes = self._hasher.hashes(prepared.job_variables, job.written_secrets)
            self._journal.batch.launches[run.id] = Launch(version=__version__, variables=hashes)

    def resumed(self, run: Run, job: Job, prepared: Prepared) -> None:
        """Take note of a run whose launch was recorded before a restart."""
        self._live[run.id] = job, prepared

    def ended(self, report: Report) -> None:
        run = report.entry.run
        launch = self._live.pop(run.id, None)
        if launch and went_wrong(run) and (inquiry := self._inquire(run.job)):
            inquiry.launches[run.id] = launch

    def alert(self, alert: Alert) -> None:
        name = alert.job.name if alert.job else ""
        inquiry = self._inquire(name) if _wants_changes(alert) else self._inquiries.get(name)
        if inquiry:
            inquiry.alerts.append(alert)
        else:
            self._send(alert)

    def deadline(self, now: Now) -> float:
        return next(iter(self._inquiries.values())).give_up_at if self._inquiries else NEVER

    def work(self, now: Now) -> None:
        while self.deadline(now) <= now.monotonic:
            self._release(next(iter(self._inquiries.values())), None)

    def is_sending(self) -> bool:
        return bool(self._inquiries)

    def is_settled(self) -> bool:
        return not self._inquiries

    def close(self, deadline: float) -> None:
        for inquiry in list(self._inquiries.values()):
            self._release(inquiry, None)

    def _inquire(self, job: str) -> _Inquiry | None:
        if job not in self._inquiries and self._hasher and not self._journal.fault:
            inquiry = self._inquiries[job] = _Inquiry(job, time.monotonic() + _TIMEOUT, [], {})
            answer = partial(self._answered, inquiry)
            self._journal.read_breakage(
                job, lambda found: self._poller.post(partial(answer, found))
            )
        return self._inquiries.get(job)

    def _answered(self, inquiry: _Inquiry, breakage: Breakage | None) -> None:
        """Take the journal's answer, and look at the job's files if its launch is known."""
        if not breakage or breakage.bad.run not in inquiry.launches:
            self._release(inquiry, breakage)
            return

        def look() -> None:
            files = modified_files(*inquiry.launches[breakage.bad.run], breakage.good.started_at)
            self._poller.post(partial(self._looked, inquiry, breakage._replace(files=files)))

        try:
            self._worker.start()
        except RuntimeError:
            self._release(inquiry, breakage)
        else:
            self._worker.submit(look)

    def _looked(self, inquiry: _Inquiry, breakage: Breakage) -> None:
        if breakage.files is not None:
            self._journal.batch.file_changes[inquiry.job, breakage.bad.run] = breakage.files
        self._release(inquiry, breakage)

    def _release(self, inquiry: _Inquiry, breakage: Breakage | None) -> None:
        if self._inquiries.get(inquiry.job) is not inquiry:  # it was given up
            return
        del self._inquiries[inquiry.job]
        changes = describe_changes(breakage)
        for alert in inquiry.alerts:
            self._send(alert._replace(changes=changes) if _wants_changes(alert) else alert)


def _wants_changes(alert: Alert) -> bool:
    is_of_a_job = alert.job and alert.entry and not alert.entry.run.is_task
    return bool(is_of_a_job) and alert.event in (AlertEvent.FAILURE, AlertEvent.SUSPECT)
