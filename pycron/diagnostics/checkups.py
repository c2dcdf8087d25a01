"""The doctor's checks of a live scheduler's jobs, a batch at a time in a short-lived child."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice

from pycron.doctor.finding import (
    MOST_FINDINGS,
    Checkup,
    Finding,
    Findings,
    essentials,
    missing_alert_target,
    pack_jobs,
)
from pycron.environment import Environments
from pycron.errors import PycronError
from pycron.log.log import Log
from pycron.model.job import Job
from pycron.model.settings import Settings
from pycron.process.helpers import Helper, HelperEnding, Helpers
from pycron.process.interpreter import own_python
from pycron.runtime.part import EverySecond

_BATCH = 5000
_BATCH_TIMEOUT = 30.0
_REPLY_BYTES = 100_000  # a reply must fit the socket's buffer


class _Round:
    """One pass over the jobs that are not in `before` as they are now."""

    def __init__(
        self, jobs: Mapping[str, Job], before: Mapping[str, Job], done: Callable[["_Round"], None]
    ) -> None:
        self.jobs: Iterator[Job] = iter(jobs.values())
        self.before = before
        self.done = done
        self.checks_setup = False  # the state directory and Redis, with the next batch
        self.resolves_calls = False
        self.findings: list[Finding] = []
        self.left_out = 0
        self.failure: str | None = None
        self.helper: Helper | None = None

    def add(self, findings: list[Finding]) -> None:
        """Add the findings that are new, up to a limit. Errors are the last to be left out."""
        known = {(each.file, each.message) for each in self.findings if each.severity != "error"}
        new = [each for each in findings if (each.file, each.message) not in known]
        self.findings = sorted(self.findings + new, key=lambda each: each.severity)
        while self.findings[MOST_FINDINGS:] or len(json.dumps(self.findings)) > _REPLY_BYTES:
            keep = min(MOST_FINDINGS, len(self.findings) - 1)
            self.left_out += len(self.findings) - keep
            del self.findings[keep:]

    def report(self) -> list[Finding]:
        rest = Finding("warning", f"{self.left_out:,} more findings are not shown")
        return [*self.findings, rest] if self.left_out else self.findings


class Checkups(EverySecond):
    """Logs what is wrong with each new or changed job, and answers `pycron doctor`."""

    def __init__(
        self,
        settings: Settings,
        *,
        jobs: Callable[[], Mapping[str, Job]],
        helpers: Helpers,
        environments: Environments,
        log: Log,
    ) -> None:
        super().__init__(self._tick, lambda: self._rounds or jobs() is not self._checked)
        self._settings = settings
        self._jobs = jobs
        self._helpers = helpers
        self._environments = environments
        self._log = log
        self._tags = frozenset(settings.tags)
        self._checked: Mapping[str, Job] = {}
        self._rounds: list[_Round] = []
        self._not_before = time.monotonic() + 1  # the first runs go first

    def answer(self, request: Checkup, respond: Callable[[Findings], None]) -> None:
        """Check every job and the set-up, and then call `respond`."""
        jobs = self._jobs()
        checkup = _Round(jobs, {}, partial(_reply, respond))
        checkup.checks_setup = True
        checkup.resolves_calls = request.resolves_calls
        if not self._settings.sentry:
            checkup.add(missing_alert_target(jobs.values()))
        if self._settings.state_warning:
            checkup.add([Finding("warning", self._settings.state_warning)])
        self._rounds.append(checkup)
        self._advance(checkup)

    def close(self, deadline: float) -> None:
        for checkup in self._rounds:
            if checkup.helper:
                self._helpers.kill(checkup.helper)

    def _tick(self) -> None:
        jobs = self._jobs()
        is_free = not self._rounds and time.monotonic() >= self._not_before
        if is_free and jobs is not self._checked:
            self._rounds.append(_Round(jobs, self._checked, self._log_findings))
            self._checked = jobs
        for checkup in [each for each in self._rounds if not each.helper]:
            self._advance(checkup)

    def _advance(self, checkup: _Round) -> None:
        """Take the next batch. If none of it needs a check, the one after waits for a tick."""
        batch = list(islice(checkup.jobs, _BATCH))
        if not (batch or checkup.checks_setup):
            self._finish(checkup)
            return
        due = [job for job in batch if self._needs_check(job, checkup.before.get(job.name))]
        if due or checkup.checks_setup:
            try:
                self._start(checkup, due)
            except (OSError, PycronError) as error:
                self._finish(checkup, str(error))

    def _needs_check(self, job: Job, old: Job | None) -> bool:
        if not (job.options.enabled and self._tags.issuperset(job.options.tags)):
            return False
        was_checked = old and old.options.enabled and old.options.tags == job.options.tags
        return not (old and was_checked and essentials(old) == essentials(job))

    def _start(self, checkup: _Round, jobs: list[Job]) -> None:
        settings = self._settings
        checks_redis = checkup.checks_setup and settings.redis
        orders = {
            "keep_env": settings.keep_env,
            "has_mailer": bool(settings.mailer),
            "resolves_calls": checkup.resolves_calls,
            "state_dir": settings.state_dir if checkup.checks_setup else None,
            "redis": (settings.redis, settings.cluster) if checks_redis else None,
        }
        checkup.checks_setup = False
        process = self._environments.for_helper(own_python("pycron.doctor"))
        lines = [json.dumps(orders), *pack_jobs(jobs)]
        answer = bytearray()
        checkup.helper = self._helpers.start(
            process._replace(stdin="\n".join(lines).encode(), nice=5),
            partial(self._ended, checkup, answer),
            timeout=_BATCH_TIMEOUT,
            on_stdout=answer.extend,
        )

    def _ended(self, checkup: _Round, answer: bytearray, ending: HelperEnding) -> None:
        checkup.helper = None
        if ending.timed_out:
            self._finish(checkup, f"{ending.failure}; a file system may be hung")
            return
        try:
            rows, left_out = json.loads(answer)
            checkup.add([Finding(*row) for row in rows])
            checkup.left_out += left_out
        except (ValueError, TypeError):
            self._finish(checkup, ending.failure or "its answer is unreadable")
        else:
            self._advance(checkup)

    def _finish(self, checkup: _Round, failure: str | None = None) -> None:
        self._rounds.remove(checkup)
        checkup.failure = failure and f"the jobs could not all be checked: {failure}"
        checkup.done(checkup)

    def _log_findings(self, checkup: _Round) -> None:
        for finding in checkup.report():
            self._log.problem(finding._replace(severity="warning").as_problem())
        if checkup.failure:
            self._log.say("warning", checkup.failure)


def _reply(respond: Callable[[Findings], None], checkup: _Round) -> None:
    failures = [Finding("error", checkup.failure)] if checkup.failure else []
    respond(Findings(checkup.report() + failures))
