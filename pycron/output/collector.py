"""Follows each run to gather its evidence: from its pipes, its logs and the files it produces.

Evidence is what can show that a run did not work although it exited 0. A log here is a file to
which the job's own command redirects its errors. A run's `Plan` says which files to look at.
Before the run starts, those files are marked: their present state is noted. After the run has
ended, they are inspected for what has changed.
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
        self._watched: dict[RunOutput, WatchedRun] = {}  # the runs between `started` and `ended`
        self._files = SharedFiles()  # which runs write to each file, and with which secrets
        # Whether runs are entered in `_files`. That is of no use until a log is to be read, so this
        # turns true when the first run with a log starts.
        self._tracks_writers = False

    def mark(self, job: Job, process: Process, plan: Plan, then: Callable[[Plan], None]) -> None:
        """Note how the plan's files are before the run, and call `then` with the marked plan."""
        self._inspector.mark(
            job.name,
            plan.inspection,
            process.identity,
            lambda marked: then(plan._replace(inspection=marked)),
        )

    def listen(self, output: RunOutput, plan: Plan) -> None:
        """Set up the search of a run's output: which streams may hold errors, and what to keep."""
        output.has_errors_on_stdout = bool(plan.routes and plan.routes.has_errors_on_stdout)
        if plan.inspection.pattern:
            output.keep_for_pattern()

    def started(self, output: RunOutput, process: Process, directory: str, plan: Plan) -> None:
        """Remember a run until `ended`, and note which files it writes to.

        Writers are tracked so that a log's errors are blamed on the right run. Tracking costs
        time, so none is done until the first run with a log starts. The runs that are live at that
        moment are then registered too.
        """
        # Even with nothing to inspect, this run may write to a file that is another run's log.
        may_write_to_a_file = ">" in output.job.command
        if plan is NO_PLAN and not may_write_to_a_file:
            return
        watched = WatchedRun(output, process, directory, plan)
        self._watched[output] = watched
        has_logs = bool(plan.inspection.logs)
        if has_logs:
            self._note_secrets_of_log_sharers(output.job)
        if self._tracks_writers:
            self._register_writers(watched)
        elif has_logs:
            self._tracks_writers = True
            for each in self._watched.values():
                self._register_writers(each)

    def ended(
        self, output: RunOutput, ending: Exit, then: Callable[[Evidence, bytes], None]
    ) -> None:
        """Inspect a run that has exited, and call `then(evidence, logged)`.

        `logged` is what the run wrote to its log files. The call comes at once if there is nothing
        to inspect, and otherwise on a later turn of the loop.
        """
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
            finally:  # even after a bug above, or the run would stay open for ever
                if watched:
                    for writer in watched.all_writers():
                        self._files.leave(writer)
                then(evidence, logged)

        if watched and (watched.plan.needs_marks or watched.plan.inspection.pattern):
            inspection = watched.plan.inspection._replace(printed=output.take_for_pattern())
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
        """Go on following a run's files after a restart, from what `save` described."""
        plan = Plan(named.loads(Routes, saved.routes), named.loads(Inspection, saved.inspection))
        process = Process(argv=(), variables={}, identity=saved.identity)  # only its user matters
        self.started(output, process, saved.directory, plan)
        for writer in self._watched[output].all_writers():
            if not saved.was_alone:  # another job wrote to its files before the restart
                writer.was_alone = False

    def _note_secrets_of_log_sharers(self, job: Job) -> None:
        """Note the secrets of the other jobs that name this job's files, so that they are masked.

        Tracking live runs is not enough. One of those jobs may write to the file from another node,
        or through a daemon that an earlier run left behind.
        """
        for other, prepared, directory in self._log_sharers.take_new(job):
            for path in routes_of(other, prepared.process, directory).files:
                self._files.add_secrets(path, other.origin.private_to, prepared.secrets())

    def _register_writers(self, watched: WatchedRun) -> None:
        """Record a run, and its secrets, as a writer to each file that it redirects to.

        A file is entered under its real path too, since another job may name it by a different
        link.
        """
        job = watched.output.job
        routes = watched.plan.routes or routes_of(job, watched.process, watched.directory)
        secrets = watched.output.find_secrets() if routes.files and job.options.mask else ()
        real_paths = {  # marking a log before the run has resolved its links
            log.file.path: log.before.path for log in watched.plan.inspection.logs if log.before
        }
        owner = job.origin.private_to
        for path in routes.files:
            spellings = {path, real_paths.get(path, path)}
            watched.writers[path] = [Writer(spelling, job.name, owner) for spelling in spellings]
            for writer in watched.writers[path]:
                self._files.enter(writer, secrets)


def with_guard_report(process: Process, output: RunOutput) -> Process:
    """Rewrite a command that starts with a guard, so that it reports when the guard says no.

    A guard is a test such as `test -e FILE &&`. If the test is false, the command exits with an
    error status, which would otherwise look like a failure of the job. `output` is told to expect
    the report.
    """
    shell, command = shell_of(output.job)
    reporting = with_refusal_reported(command) if is_bourne_shell(shell) else None
    if not reporting:
        return process
    output.has_guard = True
    return process._replace(argv=[*process.argv[:-1], reporting])  # the shell's command is last
