"""Gathering the evidence on a run: from its pipes, its log files and the files that it produces."""

import os
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from pycron.config.shells import is_bourne_shell, is_dash, shell_of
from pycron.inspection.findings import Findings, Inspection, LogFindings, WatchedLog
from pycron.inspection.logs import MOST_READ
from pycron.masking.masker import Masker, secrets_for
from pycron.model import named
from pycron.model.evidence import NO_EVIDENCE, ErrorLine, Evidence
from pycron.model.handover import SavedFiles
from pycron.model.job import Job
from pycron.model.options import DEFAULT_PATTERN, NO_PATTERN
from pycron.model.process import Exit, Process
from pycron.output.inspector import Inspector
from pycron.output.log_sharers import LogSharers
from pycron.output.run_output import RunOutput
from pycron.output.shared_files import SharedFiles, Writer
from pycron.shell.expansion import Scope, UnknownValueError, expand_path
from pycron.shell.guards import REFUSING_STATUSES, starts_with_lock, with_refusal_reported
from pycron.shell.redirects import Routes, find_routes, may_redirect_errors
from pycron.text import decode, listing, one_line, valid

_SHOWN_LENGTH = 300
_LEAST_KEPT = 4000  # enough for an alert, whatever `max-output` says
_NO_ROUTES = Routes()
_NOTHING_FOUND = Findings()


class Plan(NamedTuple):
    """Where a run's output goes, and what is to be inspected after it."""

    routes: Routes | None = None  # None until someone needs to know
    inspection: Inspection = Inspection()

    @property
    def needs_marks(self) -> bool:
        return bool(self.inspection.logs or self.inspection.produces)


NO_PLAN = Plan()


class _WatchedRun:
    """A live run whose evidence is more than its stderr."""

    def __init__(self, output: RunOutput, process: Process, directory: str, plan: Plan) -> None:
        self.output = output
        self.process = process
        self.directory = directory
        self.plan = plan
        self.writers: dict[str, list[Writer]] = {}  # by path: as it is written, and without links


class Collector:
    """Follows each run from before its start to its `Evidence`."""

    def __init__(self, inspector: Inspector, log_sharers: LogSharers) -> None:
        self._log_sharers = log_sharers
        self._inspector = inspector
        self._watched: dict[RunOutput, _WatchedRun] = {}
        self._files = SharedFiles()
        self._has_read_a_log = False

    def plan(self, job: Job, process: Process, directory: str) -> Plan:
        """Work out what to look at. `directory` is the absolute path that the run starts in."""
        options = job.options
        has_own_pattern = options.error_pattern not in (DEFAULT_PATTERN, NO_PATTERN)
        redirects_errors = may_redirect_errors(job.command)
        if not (redirects_errors or options.produces or has_own_pattern):
            return NO_PLAN
        routes = _routes_of(job, process, directory)
        inspection = Inspection(
            logs=tuple(map(WatchedLog, routes.logs)) if options.read_logs else (),
            most_kept=min(max(options.max_output, _LEAST_KEPT), MOST_READ),
            pattern=options.error_pattern if has_own_pattern else None,
        )
        if options.produces:
            inspection = _with_produces(inspection, options.produces, process, directory)
        return Plan(routes, inspection)

    def mark(self, job: Job, process: Process, plan: Plan, then: Callable[[Plan], None]) -> None:
        """Note how the plan's files are, so that the run can start."""
        self._inspector.mark(
            job.name,
            plan.inspection,
            process.identity,
            lambda marked: then(plan._replace(inspection=marked)),
        )

    def listen(self, output: RunOutput, plan: Plan) -> None:
        """Have a run's output searched as its plan says."""
        output.has_errors_on_stdout = bool(plan.routes and plan.routes.has_errors_on_stdout)
        if plan.inspection.pattern:
            output.keep_for_pattern()

    def started(self, output: RunOutput, process: Process, directory: str, plan: Plan) -> None:
        """Note which files a run writes to. Until any log is read, that need not be worked out."""
        if plan is NO_PLAN and ">" not in output.job.command:
            return
        watched = self._watched[output] = _WatchedRun(output, process, directory, plan)
        if plan.inspection.logs:
            self._note_secrets_of_log_sharers(output.job)
        if self._has_read_a_log:
            self._enter_files(watched)
        elif plan.inspection.logs:
            self._has_read_a_log = True
            for each in self._watched.values():
                self._enter_files(each)

    def ended(
        self, output: RunOutput, ending: Exit, then: Callable[[Evidence, bytes], None]
    ) -> None:
        """Pass on a run's evidence, and what it wrote to its logs. That may take a moment."""
        watched = self._watched.pop(output, None)

        def finish(findings: Findings) -> None:
            evidence, logged = NO_EVIDENCE, b""
            try:
                evidence = _from_pipes(output, ending, findings)
                if watched:
                    of_files = _FileEvidence(watched, findings, self._files)
                    evidence, logged = of_files.added_to(evidence), of_files.logged()
            finally:  # a fault of ours is reported, but must not keep the run open for ever
                for writer in chain.from_iterable(watched.writers.values()) if watched else ():
                    self._files.leave(writer)
                then(evidence, logged)

        if watched and (watched.plan.needs_marks or watched.plan.inspection.pattern):
            inspection = watched.plan.inspection._replace(printed=output.for_pattern())
            self._inspector.inspect(output.job.name, inspection, watched.process.identity, finish)
        else:
            finish(_NOTHING_FOUND)

    def save(self, output: RunOutput) -> SavedFiles | None:
        watched = self._watched.get(output)
        if not watched:
            return None
        routes = watched.plan.routes or _routes_of(output.job, watched.process, watched.directory)
        return SavedFiles(
            routes=named.dumps(routes),
            inspection=named.dumps(watched.plan.inspection),
            directory=watched.directory,
            identity=watched.process.identity,
            was_alone=all(each.was_alone for each in chain(*watched.writers.values())),
        )

    def restore(self, output: RunOutput, saved: SavedFiles) -> None:
        """Follow a run that began before a restart."""
        plan = Plan(named.loads(Routes, saved.routes), named.loads(Inspection, saved.inspection))
        self.started(output, Process((), {}, identity=saved.identity), saved.directory, plan)
        for writer in chain(*self._watched[output].writers.values()):
            writer.was_alone &= saved.was_alone

    def _note_secrets_of_log_sharers(self, job: Job) -> None:
        """Note the secrets of jobs that may write to a log from another node, or by a daemon."""
        for other, prepared, directory in self._log_sharers.take(job):
            for path in _routes_of(other, prepared.process, directory).files:
                self._files.add_secrets(path, other.origin.private_to, prepared.secrets())

    def _enter_files(self, watched: _WatchedRun) -> None:
        job = watched.output.job
        routes = watched.plan.routes or _routes_of(job, watched.process, watched.directory)
        secrets = watched.output.find_secrets() if routes.files and job.options.mask else ()
        resolved = {
            log.file.path: log.before.path for log in watched.plan.inspection.logs if log.before
        }
        for path in routes.files:
            names = {path, resolved.get(path, path)}
            watched.writers[path] = [
                Writer(name, job.name, job.origin.private_to) for name in names
            ]
            for writer in watched.writers[path]:
                self._files.enter(writer, secrets)


def with_guard_report(process: Process, output: RunOutput) -> Process:
    """Return the process with any guard reporting its refusal, and have the output expect that."""
    shell, command = shell_of(output.job)
    reporting = with_refusal_reported(command) if is_bourne_shell(shell) else None
    if not reporting:
        return process
    output.has_guard = True
    return process._replace(argv=[*process.argv[:-1], reporting])


class _FileEvidence:
    """Turns the findings on a run's files into masked evidence and output."""

    def __init__(self, watched: _WatchedRun, findings: Findings, files: SharedFiles) -> None:
        self._run = watched
        self._findings = findings
        self._files = files
        self._logs = [self._if_allowed(log) for log in findings.logs]

    def added_to(self, evidence: Evidence) -> Evidence:
        """Return the evidence from a run's pipes, with that from its files added."""
        output, findings = self._run.output, self._findings
        errors = () if output.job.options.error_pattern == NO_PATTERN else self._errors()
        places = list(self._unread_places())
        failure = findings.not_produced
        unread = next((log for log in self._logs if log.fault), None)
        return evidence._replace(
            errors=(*evidence.errors, *errors),
            lost_errors=_shown(output, listing(places)) if places else None,
            unread_log=unread
            and _shown(output, f"{unread.path} could not be read: {unread.fault}"),
            produced=findings.produced,
            not_produced=failure and failure.why(file=_shown(output, str(failure.details["file"]))),
            unchecked=findings.unchecked and _shown(output, findings.unchecked),
        )

    def logged(self) -> bytes:
        """Return what the run wrote to each log, under that file's name."""
        parts = []
        for log in self._logs:
            if log.kept or log.errors:
                caveat = "" if self._is_own(log) else " (other runs may have written some of this)"
                heading = f"==> {_shown(self._run.output, log.path)}{caveat} <==\n"
                text = self._masked(log, log.kept.encode("latin-1"))
                text = text or "\n".join(self._error_lines(log)).encode()
                parts.append(heading.encode() + text.removesuffix(b"\n") + b"\n")
        return b"".join(parts)

    def _if_allowed(self, log: LogFindings) -> LogFindings:
        if all(map(self._files.may_read, self._run.writers[log.path])):
            return log
        return LogFindings(log.path, fault="another user's job writes there too")

    def _is_own(self, log: LogFindings) -> bool:
        return all(each.was_alone for each in self._run.writers[log.path]) and not log.may_be_old

    def _masked(self, log: LogFindings, data: bytes) -> bytes:
        secrets = frozenset().union(*map(self._files.secrets_in, self._run.writers[log.path]))
        if not (secrets or self._run.output.job.options.mask):
            return data
        return Masker(secrets_for(secrets)).feed(data, is_complete=True)

    def _errors(self) -> Iterator[ErrorLine]:
        for log in self._logs:
            for line in self._error_lines(log):
                yield ErrorLine(line, _shown(self._run.output, log.path), self._is_own(log))

    def _error_lines(self, log: LogFindings) -> list[str]:
        """Mask each line before it is shortened, or half of a secret could stay."""
        return [_shortened(decode(self._masked(log, line.encode()))) for line in log.errors]

    def _unread_places(self) -> Iterator[str]:
        routes = self._run.plan.routes or _NO_ROUTES
        yield from routes.out_of_reach
        found = {log.path: log for log in self._logs}
        for file in routes.logs:
            log = found.get(file.path)
            if log and log.fault:
                yield f"{file.path}, which could not be read: {log.fault}"
            elif not self._run.plan.inspection.logs or (
                file.may_be_data and log and not log.errors
            ):
                yield file.path


def _from_pipes(output: RunOutput, ending: Exit, findings: Findings) -> Evidence:
    """Return what a run's own stdout and stderr show."""
    if not (ending.output_bytes or ending.code):
        return NO_EVIDENCE
    pattern, complaints = output.job.options.error_pattern, output.error_lines()
    matches = [_shown(output, line) for line in findings.printed_errors]
    lines = complaints if pattern == DEFAULT_PATTERN else matches
    # A test that complains has not said no: it could not find out.
    has_refused = output.has_refusal and ending.code in REFUSING_STATUSES and not complaints
    is_silent_no = ending.code == 1 and not ending.output_bytes
    return Evidence(
        errors=tuple(ErrorLine(_shortened(line)) for line in lines),
        guard_said_no=has_refused,
        may_be_locked_out=is_silent_no
        and starts_with_lock(shell_of(output.job)[1] or output.job.command),
    )


def _shown(output: RunOutput, text: str) -> str:
    return valid(one_line(output.secrets.masked(text) if output.job.options.mask else text))


def _shortened(line: str) -> str:
    return one_line(line[:_SHOWN_LENGTH])


def _routes_of(job: Job, process: Process, directory: str) -> Routes:
    shell, command = shell_of(job)
    if (">" not in command and "|&" not in command) or not is_bourne_shell(shell):
        return _NO_ROUTES
    scope = Scope(directory, _Variables(process.variables))
    return find_routes(command, shell, scope, is_dash)


def _with_produces(
    inspection: Inspection, written: str, process: Process, directory: str
) -> Inspection:
    try:
        path = expand_path(written, _Variables(process.variables))
    except UnknownValueError as unset:
        return inspection._replace(produces=written, products_fault=f"{unset} is not set")
    return inspection._replace(produces=os.path.normpath(os.path.join(directory, path)))


class _Variables(Mapping[str, str]):
    """A process's variables as text. Few are ever asked for, so none is decoded ahead."""

    def __init__(self, encoded: Mapping[bytes, bytes]) -> None:
        self._encoded = encoded

    def __getitem__(self, name: str) -> str:
        return os.fsdecode(self._encoded[os.fsencode(name)])

    def __iter__(self) -> Iterator[str]:
        return map(os.fsdecode, self._encoded)

    def __len__(self) -> int:
        return len(self._encoded)
