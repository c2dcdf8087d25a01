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
from pycron.model.reason import Reason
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
        # This run's entries as a writer to files, by each path as the command spells it. A path
        # through a symbolic link has two entries: one for that spelling, and one for the real path.
        self.writers: dict[str, list[Writer]] = {}

    def all_writers(self) -> Iterator[Writer]:
        return chain.from_iterable(self.writers.values())


class FileEvidence:
    """Turns the findings on a run's files into masked evidence and output."""

    def __init__(self, watched: WatchedRun, findings: Findings, files: SharedFiles) -> None:
        self._run = watched
        self._findings = findings
        self._files = files
        self._logs = [self._hidden_if_forbidden(log) for log in findings.logs]

    def added_to(self, evidence: Evidence) -> Evidence:
        """Return the evidence from a run's pipes, with that from its files added."""
        output = self._run.output
        findings = self._findings
        if output.job.options.error_pattern != NO_PATTERN:
            evidence = evidence._replace(errors=(*evidence.errors, *self._errors()))
        places = list(self._places_of_lost_errors())
        if places:
            evidence = evidence._replace(lost_errors=_safe_to_show(output, listing(places)))
        unreadable = next((log for log in self._logs if log.fault), None)
        if unreadable:
            fault = f"{unreadable.path} could not be read: {unreadable.fault}"
            evidence = evidence._replace(unread_log=_safe_to_show(output, fault))
        if findings.not_produced:  # the file that the `produces` option names is not as promised
            evidence = evidence._replace(not_produced=_mask_file_in(findings.not_produced, output))
        if findings.unchecked:
            evidence = evidence._replace(unchecked=_safe_to_show(output, findings.unchecked))
        return evidence._replace(produced=findings.produced)

    def logged(self) -> bytes:
        """Return what the run wrote to its log files, masked, to be added to its stored output.

        Each file's text comes under a heading like `tail`'s: `==> /var/log/backup.log <==`.
        """
        parts = []
        for log in self._logs:
            if not log.kept and not log.errors:
                continue
            caveat = "" if self._is_own(log) else " (other runs may have written some of this)"
            heading = f"==> {_safe_to_show(self._run.output, log.path)}{caveat} <==\n"
            text = self._masked(log, log.kept.encode("latin-1"))  # back to the log's own bytes
            if not text:  # the file may be data, such as a dump, so only its error lines were kept
                text = "\n".join(self._error_lines(log)).encode()
            parts.append(heading.encode() + text.removesuffix(b"\n") + b"\n")
        return b"".join(parts)

    def _hidden_if_forbidden(self, log: LogFindings) -> LogFindings:
        """Return a log's findings, or just a fault if this run's user may not see that log."""
        if all(map(self._files.may_read, self._run.writers[log.path])):
            return log
        return LogFindings(log.path, fault="another user's job writes there too")

    def _is_own(self, log: LogFindings) -> bool:
        """Return whether all that is new in a log was surely written by this run."""
        return all(each.was_alone for each in self._run.writers[log.path]) and not log.may_be_old

    def _masked(self, log: LogFindings, data: bytes) -> bytes:
        """Return text from a log with its secrets masked.

        Those are the secrets of every job that writes to the log, and any that its text gives away,
        as in `PASSWORD=x`. A job that has turned masking off still gets the other jobs' secrets
        masked.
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
                path = _safe_to_show(self._run.output, log.path)
                yield ErrorLine(line, path, is_own=self._is_own(log))

    def _error_lines(self, log: LogFindings) -> list[str]:
        """Return a log's error lines, masked and shortened.

        Masking comes first, since a secret that had been cut in half would not be recognised.
        """
        return [_shortened(decode(self._masked(log, line.encode()))) for line in log.errors]

    def _places_of_lost_errors(self) -> Iterator[str]:
        """Yield each place where the run's errors may have gone without pycron seeing them.

        If the run has failed, its report names these places, so that the user knows where to look.
        """
        routes = self._run.plan.routes or NO_ROUTES
        yield from routes.out_of_reach  # such as /dev/null
        reads_logs = bool(self._run.plan.inspection.logs)
        findings_by_path = {log.path: log for log in self._logs}
        for file in routes.logs:
            log = findings_by_path.get(file.path)
            # Of a file that may hold the job's data, only error lines are shown.
            shows_nothing = file.may_be_data and log and not log.errors
            if log and log.fault:
                yield f"{file.path}, which could not be read: {log.fault}"
            elif shows_nothing or not reads_logs:
                yield file.path


def from_pipes(output: RunOutput, ending: Exit, findings: Findings) -> Evidence:
    """Return the evidence in a run's own stdout and stderr.

    The evidence is its error lines, and whether a guard or a held lock kept it from doing its work.
    `findings` has the lines that match the job's own `error-pattern`, if it has one.
    """
    if not ending.output_bytes and not ending.code:
        return NO_EVIDENCE
    errors_by_default_rule = output.error_lines()
    if output.job.options.error_pattern == DEFAULT_PATTERN:
        lines = errors_by_default_rule
    else:
        lines = [_safe_to_show(output, line) for line in findings.printed_errors]
    # A guard that also prints an error has not really said no: it could not find out.
    guard_said_no = (
        output.guard_said_no and ending.code in REFUSING_STATUSES and not errors_by_default_rule
    )
    # `flock -n` exits 1 without a word when another run has the lock.
    is_silent_no = ending.code == 1 and not ending.output_bytes
    may_be_locked_out = is_silent_no and _starts_with_lock(output.job)
    return Evidence(
        errors=tuple(ErrorLine(_shortened(line)) for line in lines),
        guard_said_no=guard_said_no,
        may_be_locked_out=may_be_locked_out,
    )


def _starts_with_lock(job: Job) -> bool:
    _, command = shell_of(job)
    return starts_with_lock(command or job.command)


def _safe_to_show(output: RunOutput, text: str) -> str:
    """Return text as it may be stored and shown: masked, valid, and on one line."""
    return valid(one_line(output.secrets.masked(text) if output.job.options.mask else text))


def _mask_file_in(reason: Reason, output: RunOutput) -> Reason:
    """Return the same reason with its file's path masked, since a variable may be part of that."""
    return reason.why(file=_safe_to_show(output, str(reason.details["file"])))


def _shortened(line: str) -> str:
    return one_line(line[:_SHOWN_LENGTH])
