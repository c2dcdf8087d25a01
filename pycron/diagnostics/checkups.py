"""The doctor's checks of a live scheduler's jobs, a batch at a time in a short-lived child."""

import contextlib
import json
import os
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice

from pycron.daemon.service import Service
from pycron.doctor.finding import Finding, Findings, essentials, missing_alert_target
from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.model.output import STDOUT
from pycron.model.process import Exit
from pycron.process.capture import failure_of
from pycron.process.interpreter import own_python
from pycron.process.supervisor import Child
from pycron.runtime.part import EverySecond

_BATCH = 2000
_PATIENCE = 30.0  # for one batch
_MOST_FINDINGS = 200
_REPLY_BYTES = 100_000  # a reply must fit the socket's buffer


class _Round:
    """One pass over the jobs that are not in `before` as they are now."""

    def __init__(
        self, jobs: Mapping[str, Job], before: Mapping[str, Job], done: Callable[["_Round"], None]
    ) -> None:
        self.jobs: Iterator[Job] = iter(jobs.values())
        self.before, self.done = before, done
        self.state_dir: str | None = None  # to check with the next batch
        self.findings: list[Finding] = []
        self.redis: tuple[str, str | None] | None = None
        self.left_out = 0
        self.failure: str | None = None
        self.child: Child | None = None
        self.gives_up_at = 0.0

    def add(self, findings: list[Finding]) -> None:
        """Errors are the last to be left out."""
        known = {(each.file, each.message) for each in self.findings if each.severity != "error"}
        new = [each for each in findings if (each.file, each.message) not in known]
        self.findings = sorted(self.findings + new, key=lambda each: each.severity)
        while self.findings[_MOST_FINDINGS:] or len(json.dumps(self.findings)) > _REPLY_BYTES:
            keep = min(_MOST_FINDINGS, len(self.findings) - 1)
            self.left_out += len(self.findings) - keep
            del self.findings[keep:]

    def report(self) -> list[Finding]:
        rest = Finding("warning", f"{self.left_out:,} more findings are not shown")
        return [*self.findings, rest] if self.left_out else self.findings


class Checkups(EverySecond):
    """Logs what is wrong with each new or changed job, and answers `pycron doctor`."""

    def __init__(self, service: Service) -> None:
        super().__init__(self._tick)
        self._service = service
        self._checked: Mapping[str, Job] = {}
        self._rounds: list[_Round] = []
        self._not_before = time.monotonic() + 1  # the first runs go first

    def answer(self, respond: Callable[[Findings], None]) -> None:
        settings, jobs = self._service.settings, self._service.jobs
        checkup = _Round(jobs, {}, partial(_reply, respond))
        checkup.state_dir = settings.state_dir
        checkup.redis = (settings.redis, settings.cluster) if settings.redis else None
        checkup.add([] if settings.sentry else missing_alert_target(jobs.values()))
        if settings.state_warning:
            checkup.add([Finding("warning", settings.state_warning)])
        self._rounds.append(checkup)
        self._advance(checkup)

    def close(self, deadline: float) -> None:
        for child in filter(None, (each.child for each in self._rounds)):
            with contextlib.suppress(ProcessLookupError, PermissionError):  # gone, or no CAP_KILL
                os.kill(child.pid, signal.SIGKILL)

    def _tick(self) -> None:
        jobs, now = self._service.jobs, time.monotonic()
        if jobs is not self._checked and not self._rounds and now >= self._not_before:
            self._rounds.append(_Round(jobs, self._checked, self._log))
            self._checked = jobs
        for checkup in list(self._rounds):
            if not checkup.child:
                self._advance(checkup)
            elif now > checkup.gives_up_at:
                self._service.supervisor.end(checkup.child, 0)
                self._finish(checkup, f"no result in {_PATIENCE:g}s; a file system may be hung")

    def _advance(self, checkup: _Round) -> None:
        batch = list(islice(checkup.jobs, _BATCH))
        if not (batch or checkup.state_dir or checkup.redis):
            self._finish(checkup)
            return
        due = [job for job in batch if self._is_due(job, checkup.before.get(job.name))]
        if due or checkup.state_dir or checkup.redis:
            try:
                self._start(checkup, due)
            except (OSError, PycronError) as error:
                self._finish(checkup, str(error))

    def _is_due(self, job: Job, old: Job | None) -> bool:
        runs_here = job.options.enabled and self._service.node.tags.issuperset(job.options.tags)
        if old and (old.options.enabled, old.options.tags) == (True, job.options.tags):
            return runs_here and essentials(old) != essentials(job)
        return runs_here

    def _start(self, checkup: _Round, jobs: list[Job]) -> None:
        service, output, errors = self._service, bytearray(), bytearray()
        orders = {
            "jobs": [(job.name, job.line, essentials(job)) for job in jobs],
            "keep_env": service.settings.keep_env,
            "has_mailer": bool(service.settings.mailer),
            "state_dir": checkup.state_dir,
            "redis": checkup.redis,
        }
        checkup.redis = None
        argv = own_python("pycron.doctor")
        process = service.environments.for_helper(argv)
        checkup.state_dir, checkup.gives_up_at = None, time.monotonic() + _PATIENCE
        checkup.child = service.supervisor.start(
            process._replace(stdin=json.dumps(orders).encode(), nice=5),
            lambda stream, data: (output if stream == STDOUT else errors).extend(data),
            partial(self._ended, checkup, output, errors),
        )

    def _ended(self, checkup: _Round, output: bytearray, errors: bytearray, ending: Exit) -> None:
        checkup.child = None
        if checkup not in self._rounds:
            return
        try:
            checkup.add([Finding(*row) for row in json.loads(output)])
        except (ValueError, TypeError):
            self._finish(checkup, failure_of(ending, bytes(errors)) or "its answer is unreadable")
        else:
            self._advance(checkup)

    def _finish(self, checkup: _Round, failure: str | None = None) -> None:
        self._rounds.remove(checkup)
        checkup.failure = failure and f"the jobs could not all be checked: {failure}"
        checkup.done(checkup)

    def _log(self, checkup: _Round) -> None:
        for finding in checkup.report():
            self._service.log.problem(finding._replace(severity="warning").as_problem())
        if checkup.failure:
            self._service.log.say("warning", checkup.failure)


def _reply(respond: Callable[[Findings], None], checkup: _Round) -> None:
    failures = [Finding("error", checkup.failure)] if checkup.failure else []
    respond(Findings(checkup.report() + failures))
