"""Gathering the evidence on a run: from its pipes, its log files and the files that it produces."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pycron.config.shells import is_bourne_shell, is_dash, shell_of
from pycron.inspection.findings import Findings, Inspection, LogFindings, WatchedLog
from pycron.inspection.logs import MOST_READ
from pycron.model.evidence import NO_EVIDENCE, ErrorLine, Evidence
from pycron.model.job import Job
from pycron.model.options import DEFAULT_PATTERN, NO_PATTERN
from pycron.model.process import Exit, Process
from pycron.output.inspector import Inspector
from pycron.output.masking import Masker, secrets_for
from pycron.output.output import RunOutput
from pycron.output.shared_files import SharedFiles, Visit
from pycron.shell.expansion import Scope, UnknownValueError, expand_path
from pycron.shell.guards import REFUSING_STATUSES, starts_with_lock, with_refusal_reported
from pycron.shell.redirects import Routes, find_routes, may_redirect_errors
from pycron.text import listing, one_line, valid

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


class _Case:
    """A live run whose evidence is more than its stderr."""

    def __init__(self, output: RunOutput, process: Process, directory: str, plan: Plan) -> None:
        self.output = output
        self.process = process
        self.directory = directory
        self.plan = plan
        self.visits: dict[str, Visit] = {}  # by path


class Collector:
    """Follows each run from before its start to its `Evidence`."""

    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        self._cases: dict[RunOutput, _Case] = {}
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

    def listen(self, output: RunOutput, process: Process, plan: Plan) -> Process:
        """Set a run's output up for its plan, and return the process with its guard reporting."""
        output.has_errors_on_stdout = bool(plan.routes and plan.routes.has_errors_on_stdout)
        if plan.inspection.pattern:
            output.keep_for_pattern()
        shell, command = shell_of(output.job)
        reporting = with_refusal_reported(command) if is_bourne_shell(shell) else None
        if not reporting:
            return process
        output.has_guard = True
        return process._replace(argv=[*process.argv[:-1], reporting])

    def started(self, output: RunOutput, process: Process, directory: str, plan: Plan) -> None:
        """Note which files a run writes to. Until any log is read, that need not be worked out."""
        if plan is NO_PLAN and ">" not in output.job.command:
            return
        case = self._cases[output] = _Case(output, process, directory, plan)
        if self._has_read_a_log:
            self._enter_files(case)
        elif plan.inspection.logs:
            self._has_read_a_log = True
            for each in self._cases.values():
                self._enter_files(each)

    def ended(
        self, output: RunOutput, ending: Exit, then: Callable[[Evidence, bytes], None]
    ) -> None:
        """Pass on a run's evidence, and what it wrote to its logs. That may take a moment."""
        case = self._cases.pop(output, None)

        def finish(findings: Findings) -> None:
            evidence = _from_pipes(output, ending, findings)
            if not case:
                then(evidence, b"")
                return
            report = _Report(case, findings, self._files)
            evidence, logged = report.added_to(evidence), report.logged()
            for visit in case.visits.values():
                self._files.leave(visit)
            then(evidence, logged)

        if case and (case.plan.needs_marks or case.plan.inspection.pattern):
            inspection = case.plan.inspection._replace(printed=output.for_pattern())
            self._inspector.inspect(output.job.name, inspection, case.process.identity, finish)
        else:
            finish(_NOTHING_FOUND)

    def _enter_files(self, case: _Case) -> None:
        job = case.output.job
        routes = case.plan.routes or _routes_of(job, case.process, case.directory)
        secrets = case.output.find_secrets() if routes.files and job.options.mask else ()
        for path in routes.files:
            visit = case.visits[path] = Visit(path, job.name, job.origin.private_to)
            self._files.enter(visit, secrets)


class _Report:
    """Turns the findings on a run's files into masked evidence and output."""

    def __init__(self, case: _Case, findings: Findings, files: SharedFiles) -> None:
        self._case = case
        self._findings = findings
        self._files = files
        self._logs = [self._if_allowed(log) for log in findings.logs]

    def added_to(self, evidence: Evidence) -> Evidence:
        output, findings = self._case.output, self._findings
        errors = () if output.job.options.error_pattern == NO_PATTERN else self._errors()
        places = list(self._unread_places())
        failure = findings.not_produced
        return evidence._replace(
            errors=(*evidence.errors, *errors),
            lost_errors=_shown(output, listing(places)) if places else None,
            produced=findings.produced,
            not_produced=failure and failure.why(file=_shown(output, str(failure.details["file"]))),
            unchecked=findings.unchecked and _shown(output, findings.unchecked),
        )

    def logged(self) -> bytes:
        """Return what the run wrote to each log, under that file's name."""
        parts = []
        for log in self._logs:
            if log.kept:
                caveat = "" if self._is_own(log) else " (other runs may have written some of this)"
                heading = f"==> {_shown(self._case.output, log.path)}{caveat} <==\n"
                text = self._masked(log, log.kept.encode("latin-1"))
                parts.append(heading.encode() + text.removesuffix(b"\n") + b"\n")
        return b"".join(parts)

    def _if_allowed(self, log: LogFindings) -> LogFindings:
        if self._files.may_read(self._case.visits[log.path]):
            return log
        return LogFindings(log.path, fault="another user's job writes there too")

    def _is_own(self, log: LogFindings) -> bool:
        return self._case.visits[log.path].was_alone and not log.may_be_old

    def _masked(self, log: LogFindings, data: bytes) -> bytes:
        secrets = self._files.secrets_in(self._case.visits[log.path])
        if not (secrets or self._case.output.job.options.mask):
            return data
        return Masker(secrets_for(secrets)).feed(data, is_complete=True)

    def _errors(self) -> Iterator[ErrorLine]:
        for log in self._logs:
            for line in log.errors:
                text = _shortened(os.fsdecode(self._masked(log, os.fsencode(line))))
                yield ErrorLine(text, _shown(self._case.output, log.path), self._is_own(log))

    def _unread_places(self) -> Iterator[str]:
        routes = self._case.plan.routes or _NO_ROUTES
        yield from routes.out_of_reach
        found = {log.path: log for log in self._logs}
        for file in routes.logs:
            log = found.get(file.path)
            if log and log.fault:
                yield f"{file.path}, which could not be read: {log.fault}"
            elif not self._case.plan.inspection.logs or (file.may_be_data and log and not log.kept):
                yield file.path


def _from_pipes(output: RunOutput, ending: Exit, findings: Findings) -> Evidence:
    """Return what a run's own stdout and stderr show."""
    if not (ending.output_bytes or ending.code):
        return NO_EVIDENCE
    pattern, complaints = output.job.options.error_pattern, output.error_lines()
    lines: Sequence[str] = complaints if pattern == DEFAULT_PATTERN else findings.printed_errors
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
