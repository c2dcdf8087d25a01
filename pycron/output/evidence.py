"""Turns what was found in a run's output and files into masked `Evidence`.

Evidence is what can show that a run did not work although it exited 0. A log here is a file to
which the job's own command redirects its errors. A guard is a test at the start of a command, such
as `test -e FILE &&`, which may say that there is nothing to do.
"""

from collections.abc import Iterator
from itertools import chain

from pycron.config.shells import shell_of
from pycron.inspection.findings import Findings, LogFindings
from pycron.masking.masker import Masker, compile_secrets
from pycron.model.evidence import NO_EVIDENCE, ErrorLine, Evidence
from pycron.model.job import Job
from pycron.model.option_kinds import DEFAULT_PATTERN, NO_PATTERN
from pycron.model.process import Exit, Process
from pycron.output.plans import NO_ROUTES, Plan
from pycron.output.run_output import RunOutput
from pycron.output.shared_files import SharedFiles, Writer
from pycron.shell.guards import REFUSING_STATUSES, starts_with_lock
from pycron.text import decode, listing, one_line, valid

_SHOWN_LENGTH = 300


class WatchedRun:
    """A live run that has files or a pattern to inspect, or that may write to another's log."""

    def __init__(self, output: RunOutput, process: Process, directory: str, plan: Plan) -> None:
        self.output = output
        self.process = process
        self.directory = directory
        self.plan = plan
        # By each path as the command has it. One that has links gets a second for its real path.
        self.writers: dict[str, list[Writer]] = {}

    def all_writers(self) -> Iterator[Writer]:
        return chain.from_iterable(self.writers.values())


class FileEvidence:
    """Turns the findings on a run's files into masked evidence and output."""

    def __init__(self, watched: WatchedRun, findings: Findings, files: SharedFiles) -> None:
        self._run = watched
        self._findings = findings
        self._files = files
        self._logs = [self._if_allowed(log) for log in findings.logs]

    def added_to(self, evidence: Evidence) -> Evidence:
        """Return the evidence from a run's pipes, with that from its files added."""
        output = self._run.output
        findings = self._findings
        if output.job.options.error_pattern != NO_PATTERN:
            evidence = evidence._replace(errors=(*evidence.errors, *self._errors()))
        places = list(self._unread_places())
        if places:
            evidence = evidence._replace(lost_errors=_shown(output, listing(places)))
        unread = next((log for log in self._logs if log.fault), None)
        if unread:
            fault = f"{unread.path} could not be read: {unread.fault}"
            evidence = evidence._replace(unread_log=_shown(output, fault))
        failure = findings.not_produced
        if failure:
            file = _shown(output, str(failure.details["file"]))
            same_reason_masked = failure.why(file=file)
            evidence = evidence._replace(not_produced=same_reason_masked)
        if findings.unchecked:
            evidence = evidence._replace(unchecked=_shown(output, findings.unchecked))
        return evidence._replace(produced=findings.produced)

    def logged(self) -> bytes:
        """Return what the run wrote to each log, under that file's name."""
        parts = []
        for log in self._logs:
            if log.kept or log.errors:
                caveat = "" if self._is_own(log) else " (other runs may have written some of this)"
                heading = f"==> {_shown(self._run.output, log.path)}{caveat} <==\n"
                text = self._masked(log, log.kept.encode("latin-1"))  # back to the log's own bytes
                # Of a file that may hold the job's data, nothing but the error lines was kept.
                text = text or "\n".join(self._error_lines(log)).encode()
                parts.append(heading.encode() + text.removesuffix(b"\n") + b"\n")
        return b"".join(parts)

    def _if_allowed(self, log: LogFindings) -> LogFindings:
        """Return a log's findings, or just a fault if this run's user may not see that log."""
        if all(map(self._files.may_read, self._run.writers[log.path])):
            return log
        return LogFindings(log.path, fault="another user's job writes there too")

    def _is_own(self, log: LogFindings) -> bool:
        """Return whether all that is new in a log was surely written by this run."""
        return all(each.was_alone for each in self._run.writers[log.path]) and not log.may_be_old

    def _masked(self, log: LogFindings, data: bytes) -> bytes:
        """Mask the secrets of every job that writes to a log, and those that its text names.

        A job that has turned masking off still gets the other jobs' secrets masked.
        """
        writers = self._run.writers[log.path]
        secrets = frozenset().union(*map(self._files.secrets_of_all_writers, writers))
        if self._run.output.job.options.mask:
            secrets = secrets.union(log.secrets)
        elif not secrets:
            return data
        return Masker(compile_secrets(secrets)).feed(data, is_complete=True)

    def _errors(self) -> Iterator[ErrorLine]:
        for log in self._logs:
            for line in self._error_lines(log):
                yield ErrorLine(line, _shown(self._run.output, log.path), self._is_own(log))

    def _error_lines(self, log: LogFindings) -> list[str]:
        """Return a log's error lines, masked before they are cut, or half a secret could stay."""
        return [_shortened(decode(self._masked(log, line.encode()))) for line in log.errors]

    def _unread_places(self) -> Iterator[str]:
        """Yield each place where the run's errors may have gone without being seen."""
        routes = self._run.plan.routes or NO_ROUTES
        yield from routes.out_of_reach  # the places that are not logs
        reads_logs = bool(self._run.plan.inspection.logs)
        found = {log.path: log for log in self._logs}
        for file in routes.logs:
            log = found.get(file.path)
            # Of a file that may hold the job's data, only error lines are shown.
            shows_nothing = file.may_be_data and log and not log.errors
            if log and log.fault:
                yield f"{file.path}, which could not be read: {log.fault}"
            elif shows_nothing or not reads_logs:
                yield file.path


def from_pipes(output: RunOutput, ending: Exit, findings: Findings) -> Evidence:
    """Return what a run's own stdout and stderr show."""
    if not (ending.output_bytes or ending.code):
        return NO_EVIDENCE
    complaints = output.error_lines()  # by the default rule, whatever the job's `error-pattern`
    if output.job.options.error_pattern == DEFAULT_PATTERN:
        lines = complaints
    else:
        lines = [_shown(output, line) for line in findings.printed_errors]
    # A guard that complains has not said no: it could not find out.
    has_refused = output.has_refusal and ending.code in REFUSING_STATUSES and not complaints
    # `flock -n` exits 1 without a word when another run has the lock.
    is_silent_no = ending.code == 1 and not ending.output_bytes
    may_be_locked_out = is_silent_no and _starts_with_lock(output.job)
    return Evidence(
        errors=tuple(ErrorLine(_shortened(line)) for line in lines),
        guard_said_no=has_refused,
        may_be_locked_out=may_be_locked_out,
    )


def _starts_with_lock(job: Job) -> bool:
    _, command = shell_of(job)
    return starts_with_lock(command or job.command)


def _shown(output: RunOutput, text: str) -> str:
    """Return text as it may be stored and shown: masked, valid, and on one line."""
    return valid(one_line(output.secrets.masked(text) if output.job.options.mask else text))


def _shortened(line: str) -> str:
    return one_line(line[:_SHOWN_LENGTH])
