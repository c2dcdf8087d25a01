"""Takes over the processes that an earlier scheduler started, after its crash or a restart.

A run's marker is a text that all its processes inherit, by which they can be found again.
"""

import contextlib
from collections.abc import Iterable
from functools import partial

from pycron.clock import NEVER
from pycron.daemon.directory import WorkingDirectory
from pycron.daemon.live_runs import LiveRuns
from pycron.diagnostics.changes import Changes
from pycron.environment import Environments
from pycron.errors import PycronError
from pycron.model.handover import SavedRun
from pycron.model.job import Job
from pycron.model.process import SavedChild
from pycron.model.run import Run
from pycron.output.collector import Collector
from pycron.output.plans import NO_PLAN
from pycron.output.run_output import RunOutput
from pycron.output.values import remove_leftover
from pycron.process.tree import Process, ProcessTable, is_alive

# A run's variables cannot always be worked out again: its env-file may be gone, for example.
_CANNOT_PREPARE = (OSError, PycronError, ValueError)


class Survivors:
    """Hands an earlier scheduler's runs to `LiveRuns`, and to the parts that missed their start."""

    def __init__(
        self,
        *,
        live: LiveRuns,
        environments: Environments,
        directory: WorkingDirectory,
        collector: Collector,
        changes: Changes,
    ) -> None:
        self._live = live
        self._environments = environments
        self._directory = directory
        self._collector = collector
        self._changes = changes

    def adopt(self, runs: Iterable[tuple[Run, Job]], seen_at: float) -> None:
        """Watch those of a dead scheduler's runs whose processes are still alive.

        `seen_at` is when that scheduler was last known to be running.
        """
        table = None  # listing every process is slow, and usually there are no runs
        for run, job in runs:
            table = table or ProcessTable()
            process = _surviving_process(table, run, job, seen_at)
            if not process:
                remove_leftover(run.marker)  # its PYCRON_OUTPUT file
                continue
            output = RunOutput(run, job, wants_mail=False)
            self._note_secrets_and_files(output)
            self._live.adopt(output, process.pid, partial(is_alive, process))

    def resume(self, saved: SavedRun, job: Job, saved_child: SavedChild) -> None:
        """Carry on with a run that a restart has handed over."""
        self._live.resume(saved, job, saved_child)
        if not saved_child.is_over:  # `Changes` missed its start, and needs that for an alert
            with contextlib.suppress(*_CANNOT_PREPARE):
                prepared = self._environments.for_run(saved.run, job, {})
                self._changes.resumed(saved.run, job, prepared)

    def _note_secrets_and_files(self, output: RunOutput) -> None:
        """Register a surviving run as a writer to its files, with its secrets.

        It may share a log with a new run, and those secrets must be masked when that log is read.
        """
        with contextlib.suppress(*_CANNOT_PREPARE):
            prepared = self._environments.for_run(output.run, output.job, {})
            output.find_secrets = prepared.secrets
            directory = self._directory.path_of(prepared.process)
            self._collector.started(output, prepared.process, directory, NO_PLAN)


def _surviving_process(table: ProcessTable, run: Run, job: Job, seen_at: float) -> Process | None:
    """Return a process that keeps a run open, or None if the run is over.

    Normally only the run's first process counts, since a finished run may leave a daemon behind.
    But a run that was being ended stays open until all its descendants are gone, so then any of
    them counts.
    """
    first = table.first_process(run.marker, run.pid, run.started_at)
    if first:
        return first
    times_out_at = (run.started_at or 0) + (job.options.timeout or NEVER)
    had_timed_out = times_out_at <= seen_at  # while its scheduler was still there to end it
    was_being_ended = had_timed_out or run.stop_requested
    return table.any_marked(run.marker) if was_being_ended else None
