"""Runs the checks of `pycron doctor` on a live scheduler's jobs.

The checks may block, so the jobs go to a short-lived helper process, a batch at a time. A finding
is an error, a warning or a note. A job's essentials are the parts of it that the checks look at.
A round is one pass over the jobs, either after a reload or for one `pycron doctor`.
"""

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

_JOBS_PER_BATCH = 5000
_BATCH_TIMEOUT = 30.0
_REPLY_BYTES = 100_000  # a reply must fit the socket's buffer


class _Round:
    """Holds the progress and the findings of one pass over the jobs.

    A job that is unchanged from `already_checked` is passed over.
    """

    def __init__(
        self,
        jobs: Mapping[str, Job],
        already_checked: Mapping[str, Job],
        on_done: Callable[["_Round"], None],
    ) -> None:
        self.remaining_jobs: Iterator[Job] = iter(jobs.values())
        self.already_checked = already_checked
        self.on_done = on_done
        self.checks_setup = False  # whether the next batch checks the state directory and Redis
        self.resolves_calls = False  # whether to import the modules of `call` jobs, to check them
        self.findings: list[Finding] = []
        self.left_out = 0  # how many findings were over the limit
        self.failure: str | None = None  # why the round was cut short
        self.helper: Helper | None = None  # the process that is checking the current batch

    def add(self, findings: list[Finding]) -> None:
        """Add these findings, except a warning or note whose message its file already has.

        Errors are never merged in that way: every job that has an error is listed.
        """
        known = {(each.file, each.message) for each in self.findings if each.severity != "error"}
        new = [each for each in findings if (each.file, each.message) not in known]
        self.findings = sorted(self.findings + new, key=Finding.rank)  # errors first
        self._trim()

    def _trim(self) -> None:
        """Drop the last findings, and count them, until the rest would fit in a reply."""
        while self._is_over_limit():
            keep = min(MOST_FINDINGS, len(self.findings) - 1)  # at least one goes each time
            self.left_out += len(self.findings) - keep
            del self.findings[keep:]

    def _is_over_limit(self) -> bool:
        return len(self.findings) > MOST_FINDINGS or len(json.dumps(self.findings)) > _REPLY_BYTES

    def report(self) -> list[Finding]:
        """Return the findings, followed by a count of any that were left out."""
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
        super().__init__(self._tick, self._has_work)
        self._settings = settings
        self._jobs = jobs
        self._helpers = helpers
        self._environments = environments
        self._log = log
        self._tags = frozenset(settings.tags)
        self._checked: Mapping[str, Job] = {}  # the jobs as of the last reload's round
        self._rounds: list[_Round] = []
        # The first round waits until this time, so as not to delay the first runs.
        self._not_before = time.monotonic() + 1

    def answer(self, request: Checkup, respond: Callable[[Findings], None]) -> None:
        """Start a round for `pycron doctor`, which checks the set-up and every job.

        `respond` is called when the round is over. Checks that need no helper are made at once.
        """
        jobs = self._jobs()
        checkup = _Round(jobs, already_checked={}, on_done=partial(_reply, respond))
        checkup.checks_setup = True
        checkup.resolves_calls = request.resolves_calls
        if not self._settings.sentry:  # with Sentry, every job's alerts have somewhere to go
            checkup.add(missing_alert_target(jobs.values()))
        if self._settings.state_warning:
            checkup.add([Finding("warning", self._settings.state_warning)])
        self._rounds.append(checkup)
        self._advance(checkup)

    def close(self, deadline: float) -> None:
        for checkup in self._rounds:
            if checkup.helper:
                self._helpers.kill(checkup.helper)

    def _has_work(self) -> bool:
        """Tell whether a round is under way, or a reload has replaced the jobs."""
        return bool(self._rounds) or self._jobs() is not self._checked

    def _tick(self) -> None:
        """Start a round if the jobs were reloaded, and advance each round that has no helper."""
        jobs = self._jobs()
        may_start = not self._rounds and time.monotonic() >= self._not_before
        if may_start and jobs is not self._checked:
            checkup = _Round(jobs, already_checked=self._checked, on_done=self._log_findings)
            self._rounds.append(checkup)
            self._checked = jobs
        for checkup in [each for each in self._rounds if not each.helper]:
            self._advance(checkup)

    def _advance(self, checkup: _Round) -> None:
        """Start checking a round's next batch, or finish the round if there is none.

        If no job of the batch needs a check, the batch after it waits for the next tick, so that
        a huge crontab does not hold up the scheduler's loop.
        """
        batch = list(islice(checkup.remaining_jobs, _JOBS_PER_BATCH))
        if not (batch or checkup.checks_setup):
            self._finish(checkup)
            return
        to_check = [
            job for job in batch if self._needs_check(job, checkup.already_checked.get(job.name))
        ]
        if to_check or checkup.checks_setup:
            try:
                self._start_helper(checkup, to_check)
            except (OSError, PycronError) as error:
                self._finish(checkup, str(error))

    def _needs_check(self, job: Job, old: Job | None) -> bool:
        """Tell whether a job runs here, and is new or has changed since it was checked as `old`."""
        # A job runs only on a node that has all of its tags.
        runs_here = job.options.enabled and self._tags.issuperset(job.options.tags)
        if not runs_here:
            return False
        if old is None:
            return True
        # If `old` was disabled or had other tags, it may not have run here, and so had no check.
        was_checked = old.options.enabled and old.options.tags == job.options.tags
        return not was_checked or essentials(old) != essentials(job)

    def _start_helper(self, checkup: _Round, jobs: list[Job]) -> None:
        """Start the helper process that checks these jobs, and in a first batch also the set-up.

        Its input is a line of JSON with the settings, and then the jobs. It prints its findings.
        """
        settings = self._settings
        checks_redis = checkup.checks_setup and settings.redis
        request = {
            "keep_env": settings.keep_env,
            "has_mailer": bool(settings.mailer),
            "resolves_calls": checkup.resolves_calls,
            "state_dir": settings.state_dir if checkup.checks_setup else None,
            "redis": (settings.redis, settings.cluster) if checks_redis else None,
        }
        checkup.checks_setup = False  # only a round's first batch does
        process = self._environments.for_helper(own_python("pycron.doctor"))
        lines = [json.dumps(request), *pack_jobs(jobs)]
        answer = bytearray()
        checkup.helper = self._helpers.start(
            process._replace(stdin="\n".join(lines).encode(), nice=5),
            partial(self._on_helper_ended, checkup, answer),
            timeout=_BATCH_TIMEOUT,
            on_stdout=answer.extend,
        )

    def _on_helper_ended(self, checkup: _Round, answer: bytearray, ending: HelperEnding) -> None:
        """Add a batch's findings and go on to the next, or end the round if the helper failed."""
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
        if failure:
            checkup.failure = f"the jobs could not all be checked: {failure}"
        checkup.on_done(checkup)

    def _log_findings(self, checkup: _Round) -> None:
        """Log each finding as a warning, since even a job with an error stays loaded."""
        for finding in checkup.report():
            self._log.problem(finding._replace(severity="warning").as_problem())
        if checkup.failure:
            self._log.say("warning", checkup.failure)


def _reply(respond: Callable[[Findings], None], checkup: _Round) -> None:
    """Answer `pycron doctor` with a round's findings, and with an error if it was cut short."""
    failures = [Finding("error", checkup.failure)] if checkup.failure else []
    respond(Findings(checkup.report() + failures))
