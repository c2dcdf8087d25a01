"""The first stage of a run: from the core's `Start` until the run has a process.

`Refused` hands a run back to the core unstarted, to wait in its queue.
"""

import time
from collections import deque
from functools import partial
from typing import NamedTuple

from pycron.clock import sleep_briefly
from pycron.core.actions import Start, Stop
from pycron.core.events import Refused
from pycron.core.lease import is_too_late_to_start
from pycron.core.lookahead import time_to_wait
from pycron.daemon.decisions import Decisions
from pycron.daemon.directory import WorkingDirectory
from pycron.daemon.endings import Endings
from pycron.daemon.live_runs import LiveRuns
from pycron.diagnostics.changes import Changes
from pycron.environment import Environments, Prepared
from pycron.errors import PycronError
from pycron.log.log import Log
from pycron.model.options import OnCutOff
from pycron.model.process import Process
from pycron.model.reason import Why
from pycron.notify.notifier import Notifier
from pycron.output.collector import Collector, with_guard_report
from pycron.output.plans import Plan, plan_for
from pycron.output.run_output import RunOutput
from pycron.output.values import ValuesFile
from pycron.process.spawn import SHORTAGES
from pycron.run_variables import slot_variables
from pycron.runtime.signals import Signals


class _Launch(NamedTuple):
    """What a run's process needs in order to start."""

    prepared: Prepared  # its command, variables and secrets
    directory: str
    plan: Plan  # what to inspect when it has ended


class Starter:
    """Keeps the runs that have no process yet, and starts them in order.

    A run that writes to log files or produces files is marked first: a thread notes how those
    files are, so that what the run adds can be told apart afterwards.
    """

    def __init__(
        self,
        *,
        decisions: Decisions,
        live: LiveRuns,
        endings: Endings,
        environments: Environments,
        directory: WorkingDirectory,
        signals: Signals,
        collector: Collector,
        notifier: Notifier,
        changes: Changes,
        log: Log,
    ) -> None:
        self._send = decisions.send
        self._backend = decisions.backend
        self._live = live
        self._endings = endings
        self._environments = environments
        self._directory = directory
        self._signals = signals
        self._collector = collector
        self._notifier = notifier
        self._changes = changes
        self._log = log
        self._ready: deque[Start] = deque()  # the runs to start, in order
        # By id, the runs that have left `_ready` while a thread notes the state of their files.
        self._being_marked: dict[int, Start] = {}
        # By id, what was prepared for each run that is back in `_ready` after being marked.
        self._marked: dict[int, _Launch] = {}

    @property
    def count(self) -> int:
        return len(self._ready) + len(self._being_marked)

    @property
    def has_ready_runs(self) -> bool:
        return bool(self._ready)

    def add(self, start: Start) -> None:
        self._ready.append(start)

    def cancel(self, stop: Stop) -> None:
        """Drop a run that was stopped before it had a process, and tell the core that it ended."""
        self._marked.pop(stop.run, None)
        being_marked = self._being_marked.pop(stop.run, None)
        if being_marked:
            self._send(stop.as_ending(being_marked.job, time.time()))
        ready = [start for start in self._ready if start.run.id == stop.run]
        for start in ready:
            self._ready.remove(start)
            self._send(stop.as_ending(start.job, time.time()))

    def hand_back_all(self) -> None:
        """Return every unstarted run to the core's queue, since the scheduler is stopping."""
        for start in [*self._ready, *self._being_marked.values()]:
            self._send(Refused(start.run.id, Why.STOPPING()))
        self._ready.clear()
        self._being_marked.clear()
        self._marked.clear()

    def start_some(self, until: float) -> None:
        """Start ready runs until this monotonic time, or until a signal asks for a stop."""
        started = []
        self._directory.follow()  # a deploy may have swapped the working directory
        while self._ready and time.monotonic() < until and not self._signals.has_stop_request():
            start = self._ready.popleft()
            launch = self._marked.pop(start.run.id, None)  # if it is back from being marked
            if self._would_outlive_lease(start):
                self._send(Refused(start.run.id, Why.UNCONFIRMED()))
                continue
            pid = self._try_to_start(start, launch)
            if pid:
                started.append((start, pid))
        # Reporting and logging come after all the starts, so that they delay none.
        self._live.report_new_pids_soon()
        for start, pid in started:
            self._log.started(start, pid)

    def _would_outlive_lease(self, start: Start) -> bool:
        """Return whether it is too late to start a run whose job has `on-cut-off=stop`.

        Such a run must be over before this node's lease ends and the cluster takes the node for
        dead.
        """
        must_end_with_lease = start.job.options.on_cut_off is OnCutOff.STOP
        return must_end_with_lease and is_too_late_to_start(
            time.monotonic(), self._backend.lease_end
        )

    def _try_to_start(self, start: Start, launch: _Launch | None) -> int | None:
        """Start a run's process and return its pid, or return None if it has not started.

        Either the start failed, which is reported here, or the run's files must be marked first. In
        that case it comes through here a second time, with the `launch` that was prepared the first
        time.
        """
        run, job = start.run, start.job
        output = RunOutput(run, job, self._notifier.wants_mail(job))
        values = None
        try:
            if launch is None:
                launch = self._prepare(start, output)
                if launch.plan.needs_marks:
                    self._mark(start, launch)
                    return None
            process = self._final_process(launch, output)
            if start.has_followers:
                values = ValuesFile.create(run.marker, process.identity)  # its PYCRON_OUTPUT
                process = values.given_to(process)
            # The core decides a moment early, so that the start itself is on time.
            wait = time_to_wait(run, time.time())
            if wait:
                sleep_briefly(wait)
            pid = self._live.start(process, output, values)
        except (OSError, PycronError, ValueError) as error:
            if values:
                values.close()
            self._not_started(output, error)
            return None
        self._collector.started(output, process, launch.directory, launch.plan)
        self._changes.launched(run, job, launch.prepared)  # so an alert can say what has changed
        return pid

    def _prepare(self, start: Start, output: RunOutput) -> _Launch:
        """Work out a run's command, variables and directory, and which of its files to watch."""
        run, job = start.run, start.job
        try:
            of_slot = slot_variables(
                run.scheduled_at, job.zone, start.schedule, start.last_success, start.inputs or {}
            )
            prepared = self._environments.for_run(run, job, of_slot, start.variables or {})
        except (OSError, PycronError, ValueError):
            # The error is about to be shown, and may quote a secret.
            output.find_secrets = partial(self._environments.secrets_of, job)
            raise
        directory = self._directory.path_of(prepared.process)
        return _Launch(prepared, directory, plan_for(job, prepared.process, directory))

    def _mark(self, start: Start, launch: _Launch) -> None:
        """Have a thread note how a run's files are now, and then put the run first in line."""

        def on_marked(plan: Plan) -> None:
            if self._being_marked.pop(start.run.id, None):  # unless it was stopped meanwhile
                self._marked[start.run.id] = launch._replace(plan=plan)
                self._ready.appendleft(start)

        self._being_marked[start.run.id] = start
        self._collector.mark(start.job, launch.prepared.process, launch.plan, on_marked)

    def _final_process(self, launch: _Launch, output: RunOutput) -> Process:
        """Return the process as it is to be started, or raise if its directory is unusable.

        It also sets `output` up to mask what the process prints, and to search that for errors.
        """
        output.find_secrets = launch.prepared.secrets
        self._collector.listen(output, launch.plan)
        process = with_guard_report(launch.prepared.process, output)
        self._directory.require(process.directory)
        return self._directory.anchor(process)  # makes its directory absolute

    def _not_started(self, output: RunOutput, error: Exception) -> None:
        """Report a run that could not start.

        If descriptors, processes or memory ran short, the run goes back to the core's queue to
        wait. Otherwise the run has failed.
        """
        if not isinstance(error, OSError):
            self._endings.fail_to_start(output, str(error))
        elif error.errno in SHORTAGES:
            self._send(Refused(output.run.id, Why.SHORTAGE(error=str(error.strerror))))
            if self._log.may_repeat("shortage"):
                self._log.say("warning", f"runs must wait: {error.strerror}")
        elif error.filename:
            self._endings.fail_to_start(output, f"{error.filename}: {error.strerror}")
        else:
            self._endings.fail_to_start(output, str(error.strerror))
