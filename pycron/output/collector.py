"""Follows each run to gather its evidence: from its pipes, its logs and the files it produces.

Evidence is what can show that a run did not work although it exited 0. A log here is a file to
which the job's own command redirects its errors. A run's `Plan` says which files to look at. They
are marked before it starts, which notes how they are, and inspected after it has ended.
"""

from collections.abc import Callable

from pycron.config.shells import is_bourne_shell, shell_of
from pycron.inspection.findings import Findings, Inspection
from pycron.model import named
from pycron.model.evidence import NO_EVIDENCE, Evidence
from pycron.model.handover import SavedFiles
from pycron.model.job import Job
from pycron.model.process import Exit, Process
from pycron.output.evidence import FileEvidence, WatchedRun, from_pipes
from pycron.output.inspector import Inspector
from pycron.output.log_sharers import LogSharers
from pycron.output.plans import NO_PLAN, Plan, routes_of
from pycron.output.run_output import RunOutput
from pycron.output.shared_files import SharedFiles, Writer
from pycron.shell.guards import with_refusal_reported
from pycron.shell.redirects import Routes

_NOTHING_FOUND = Findings()


class Collector:
    """Follows each run from before its start to its `Evidence`."""

    def __init__(self, inspector: Inspector, log_sharers: LogSharers) -> None:
        self._log_sharers = log_sharers
        self._inspector = inspector
        self._watched: dict[RunOutput, WatchedRun] = {}
        self._files = SharedFiles()
        self._tracks_writers = False  # until the first run starts whose log will be read

    def mark(self, job: Job, process: Process, plan: Plan, then: Callable[[Plan], None]) -> None:
        """Note how the plan's files are before the run, and call `then` with the marked plan."""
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
        """Begin to follow a run, and note which files it writes to.

        Who shares a file matters only when a log is read. So that is first worked out, for all
        live runs, when a run with a log starts.
        """
        # Even with nothing to inspect, it may write to a file that is another run's log.
        may_write_to_a_file = ">" in output.job.command
        if plan is NO_PLAN and not may_write_to_a_file:
            return
        watched = WatchedRun(output, process, directory, plan)
        self._watched[output] = watched
        if plan.inspection.logs:
            self._note_secrets_of_log_sharers(output.job)
        if self._tracks_writers:
            self._register_writers(watched)
        elif plan.inspection.logs:
            self._tracks_writers = True
            for each in self._watched.values():
                self._register_writers(each)

    def ended(
        self, output: RunOutput, ending: Exit, then: Callable[[Evidence, bytes], None]
    ) -> None:
        """Call `then` with a run's evidence and what it wrote to its logs, now or in a moment."""
        watched = self._watched.pop(output, None)

        def finish(findings: Findings) -> None:
            evidence = NO_EVIDENCE
            logged = b""
            try:
                evidence = from_pipes(output, ending, findings)
                if watched:
                    of_files = FileEvidence(watched, findings, self._files)
                    evidence = of_files.added_to(evidence)
                    logged = of_files.logged()
            finally:  # a fault of ours is reported, but must not keep the run open for ever
                if watched:
                    for writer in watched.all_writers():
                        self._files.leave(writer)
                then(evidence, logged)

        if watched and (watched.plan.needs_marks or watched.plan.inspection.pattern):
            inspection = watched.plan.inspection._replace(printed=output.for_pattern())
            self._inspector.inspect(output.job.name, inspection, watched.process.identity, finish)
        else:
            finish(_NOTHING_FOUND)

    def save(self, output: RunOutput) -> SavedFiles | None:
        """Describe for a restart which files a run writes to, and how they were at its start."""
        watched = self._watched.get(output)
        if not watched:
            return None
        routes = watched.plan.routes or routes_of(output.job, watched.process, watched.directory)
        return SavedFiles(
            routes=named.dumps(routes),
            inspection=named.dumps(watched.plan.inspection),
            directory=watched.directory,
            identity=watched.process.identity,
            was_alone=all(each.was_alone for each in watched.all_writers()),
        )

    def restore(self, output: RunOutput, saved: SavedFiles) -> None:
        """Follow a run that began before a restart."""
        plan = Plan(named.loads(Routes, saved.routes), named.loads(Inspection, saved.inspection))
        process = Process(argv=(), variables={}, identity=saved.identity)  # only its user matters
        self.started(output, process, saved.directory, plan)
        for writer in self._watched[output].all_writers():
            writer.was_alone &= saved.was_alone

    def _note_secrets_of_log_sharers(self, job: Job) -> None:
        """Note the secrets of the other jobs that name this job's files, so that they are masked.

        Such a job may write there with no live run here: from another node, or by a daemon.
        """
        for other, prepared, directory in self._log_sharers.take(job):
            for path in routes_of(other, prepared.process, directory).files:
                self._files.add_secrets(path, other.origin.private_to, prepared.secrets())

    def _register_writers(self, watched: WatchedRun) -> None:
        """Register a run as a writer to each of its files, by the written and the real path."""
        job = watched.output.job
        routes = watched.plan.routes or routes_of(job, watched.process, watched.directory)
        secrets = watched.output.find_secrets() if routes.files and job.options.mask else ()
        real_paths = {
            log.file.path: log.before.path for log in watched.plan.inspection.logs if log.before
        }
        for path in routes.files:
            names = {path, real_paths.get(path, path)}
            watched.writers[path] = [
                Writer(name, job.name, job.origin.private_to) for name in names
            ]
            for writer in watched.writers[path]:
                self._files.enter(writer, secrets)


def with_guard_report(process: Process, output: RunOutput) -> Process:
    """Rewrite a command that starts with a guard, so that it says when the guard declined.

    A guard is a test such as `test -e FILE &&`. `output` is told to expect that report.
    """
    shell, command = shell_of(output.job)
    reporting = with_refusal_reported(command) if is_bourne_shell(shell) else None
    if not reporting:
        return process
    output.has_guard = True
    return process._replace(argv=[*process.argv[:-1], reporting])  # the shell's command is last
