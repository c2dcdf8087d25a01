"""Carrying runs out: from the core's `Start` to the `Ended` that it gets back."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from pycron.clock import NEVER, Now, sleep_briefly
from pycron.core.actions import Report, Start, Stop
from pycron.core.endings import judge
from pycron.core.events import Ended, Refused, Spawned, Survived
from pycron.core.lease import LeaseGuard, is_too_late_to_start
from pycron.core.lookahead import time_to_wait
from pycron.core.timeouts import Timeouts
from pycron.daemon.decisions import Decisions
from pycron.daemon.directory import WorkingDirectory
from pycron.daemon.job_table import save_job
from pycron.diagnostics.changes import Changes
from pycron.environment import Environments, Prepared, slot_variables
from pycron.errors import PycronError
from pycron.log.log import Log
from pycron.model.evidence import NO_EVIDENCE, Evidence
from pycron.model.handover import SavedRun
from pycron.model.job import Job
from pycron.model.options import OnCutOff
from pycron.model.process import Exit, Process, SavedChild
from pycron.model.reason import Why
from pycron.model.run import FAILED, INTERRUPTED, SUCCEEDED, Run
from pycron.notify.notifier import Notifier
from pycron.output.evidence import NO_PLAN, Collector, Plan, with_guard_report
from pycron.output.output import Output, RunOutput
from pycron.output.values import ValuesFile, parse_values, remove_leftover
from pycron.process.spawn import SHORTAGES
from pycron.process.supervisor import Child, Supervisor
from pycron.process.tree import ProcessTable, is_alive
from pycron.runtime.part import Part
from pycron.runtime.signals import Signals
from pycron.text import one_line

# A burst is started in slices, so that timeouts, output and signals are still served.
_SLICE_SECONDS = 0.1
# The core hears of a pid this much later, and so a short run needs one decision less.
_PID_DELAY = 0.02


class _Launch(NamedTuple):
    """What a run's process needs in order to start."""

    prepared: Prepared
    directory: str
    plan: Plan


class Runner(Part):
    """Starts the runs that the core decides on, ends them when it must, and reports how they ended.

    A run is first unstarted, and then live. One that writes to files is also marked before it
    starts, which notes how the files are, and inspected after it ends.
    """

    def __init__(
        self,
        *,
        decisions: Decisions,
        supervisor: Supervisor,
        environments: Environments,
        directory: WorkingDirectory,
        signals: Signals,
        output: Output,
        collector: Collector,
        notifier: Notifier,
        changes: Changes,
        log: Log,
        grace: float,
        on_idle: Callable[[], None],
    ) -> None:
        self._send = decisions.send
        self._supervisor = supervisor
        self._environments = environments
        self._output = output
        self._notifier = notifier
        self._log = log
        self._grace = grace
        self._directory = directory
        self._signals = signals
        self._changes = changes
        self._collector = collector
        self._timeouts = Timeouts()
        self._decisions = decisions
        self._backend = decisions.backend
        self._lease = LeaseGuard()
        self._unstarted: deque[Start] = deque()
        self._being_marked: dict[int, Start] = {}  # it starts once its files have been looked at
        self._marked: dict[int, _Launch] = {}  # of the unstarted runs whose files have been
        self._live: dict[int, tuple[Child, RunOutput]] = {}
        self._lingering: list[tuple[Child, RunOutput]] = []  # over, with a pipe still open
        self._being_inspected: set[int] = set()
        self._stops: dict[int, Stop] = {}
        self._unreported: dict[int, RunOutput] = {}
        self._values: dict[int, ValuesFile] = {}
        self._new_pids: dict[int, Spawned] = {}
        self._tell_pids_at = self._interrupt_at = NEVER
        self._is_stopping = False
        self._on_idle = on_idle  # called once the last live run has been reported
        self._has_reported = False
        decisions.on(Start, self._unstarted.append)
        decisions.on(Stop, self._end)
        decisions.on(Report, self._report)

    @property
    def live_count(self) -> int:
        stages = self._unstarted, self._being_marked, self._live, self._being_inspected
        return sum(map(len, stages))

    @property
    def _has_just_gone_idle(self) -> bool:
        return self._has_reported and not self.live_count

    def adopt_survivors(self, runs: Iterable[tuple[Run, Job]], seen_at: float) -> None:
        """Watch those of a dead scheduler's runs whose processes live on."""
        table = None
        for run, job in runs:
            table = table or ProcessTable()
            found = table.first_process(run.marker, run.pid, run.started_at)
            # What a run left behind lives on, unless the run was being ended at the time.
            is_overdue = (run.started_at or 0) + (job.options.timeout or NEVER) <= seen_at
            if not found and (is_overdue or run.stop_requested):
                found = table.any_marked(run.marker)
            if not found:
                remove_leftover(run.marker)
            else:
                output = RunOutput(run, job, wants_mail=False)
                self._note_files_of_survivor(output)
                on_exit = partial(self._survivor_ended, output)
                is_running = partial(is_alive, found)
                child = self._supervisor.adopt(found.pid, run.marker, is_running, on_exit)
                self._watch(child, output)
                self._send(Survived(run.id, found.pid))
                age = max(0, time.time() - (run.started_at or 0))
                self._timeouts.start(run.id, job.options.timeout, time.monotonic() - age)

    def is_watching(self, run: int) -> bool:
        return run in self._live

    def save(self) -> list[SavedRun]:
        """Describe each run that has a process or a pipe, for a restart."""
        lingering = [(child, output) for child, output in self._lingering if child.pipes]
        runs = [*self._live.values(), *lingering]
        return [self._save(child, output) for child, output in runs if not child.is_adopted]

    def _save(self, child: Child, output: RunOutput) -> SavedRun:
        run = output.run
        values, stop = self._values.get(run.id), self._stops.get(run.id)
        return SavedRun(
            run=run,
            job=save_job(output.job),
            output=output.save(),
            files=self._collector.save(output),
            values=values.save() if values else None,
            timeout_at=self._timeouts.deadline_of(run.id),
            verdict=stop and stop.verdict,
            reason=stop and stop.reason,
        )

    def resume(self, saved: SavedRun, job: Job, saved_child: SavedChild) -> None:
        """Carry on with a run that this process started before a restart."""
        run = saved.run
        output = RunOutput(run, job, wants_mail=saved.output.for_mail is not None)
        output.restore(saved.output)
        output.is_over = saved_child.is_over
        self._output.resume(output)
        on_output, on_exit = partial(self._output.write, output), partial(self._ended, output)
        child = self._supervisor.resume(saved_child, on_output, on_exit)
        if child.is_over:
            self._lingering.append((child, output))
            return
        self._watch(child, output)
        self._send(Survived(run.id, child.pid, is_handed_over=True))
        if saved.files:
            self._collector.restore(output, saved.files)
        if saved.values:
            self._values[run.id] = ValuesFile(*saved.values)
        if saved.verdict and saved.reason:
            self._stops[run.id] = Stop(run.id, saved.verdict, saved.reason)
        if saved.timeout_at and job.options.timeout:
            self._timeouts.start(
                run.id, job.options.timeout, saved.timeout_at - job.options.timeout
            )
        with contextlib.suppress(OSError, PycronError, ValueError):  # such as a lost env-file
            self._changes.resumed(run, job, self._environments.for_run(run, job, {}))

    def is_settled(self) -> bool:
        return self.live_count == len(self._live) and not self._new_pids

    def deadline(self, now: Now) -> float:
        if self._unstarted or self._has_just_gone_idle:
            return 0
        lease = self._lease.deadline(self._backend.lease_end)
        return min(self._timeouts.deadline(), lease, self._tell_pids_at, self._interrupt_at)

    def work(self, now: Now) -> None:
        """Start waiting runs, end those whose time is up, and tell the core of new pids."""
        self._end_before_lease_passes(now)
        if self._is_stopping:  # in a cluster, a start may have been on its way
            self._hand_back_unstarted()
        elif self._unstarted:
            self._start_some(until=now.monotonic + _SLICE_SECONDS)
        if not self._unstarted:
            self._decisions.send_deferred()
        if self._timeouts.deadline() <= now.monotonic:
            for stop in self._timeouts.expired(now.monotonic):
                self._end(stop)
        if self._tell_pids_at <= now.monotonic and not self._unstarted:
            self._tell_pids_at = NEVER
            while self._new_pids:
                self._send(self._new_pids.popitem()[1])
        if self._interrupt_at <= now.monotonic:
            self._interrupt_at = NEVER
            for run in self._live:
                self._end(Stop(run, INTERRUPTED, Why.STOPPING()))
        if self._has_just_gone_idle:
            self._on_idle()
        self._has_reported = False

    def stop(self, now: Now) -> None:
        self._interrupt_at = 0 if self._is_stopping else now.monotonic + self._grace
        self._is_stopping = True
        self._hand_back_unstarted()

    def is_busy(self, now: Now) -> bool:
        return self.live_count > 0

    def _note_files_of_survivor(self, output: RunOutput) -> None:
        """Tell the collector of its secrets, since it may write to a log that others share."""
        with contextlib.suppress(OSError, PycronError, ValueError):  # such as a lost env-file
            prepared = self._environments.for_run(output.run, output.job, {})
            output.find_secrets = prepared.secrets
            directory = self._directory.path_of(prepared.process)
            self._collector.started(output, prepared.process, directory, NO_PLAN)

    def _watch(self, child: Child, output: RunOutput) -> None:
        run, options = output.run.id, output.job.options
        self._live[run] = child, output
        if options.on_cut_off is OnCutOff.STOP:
            self._lease.start(run, options.kill_after)

    def _end_before_lease_passes(self, now: Now) -> None:
        ending, killing = self._lease.due(now.monotonic, self._backend.lease_end)
        for run in ending:
            self._end(Stop(run, INTERRUPTED, Why.CUT_OFF()))
        for run in killing:
            self._supervisor.kill(self._live[run][0])

    def _hand_back_unstarted(self) -> None:
        for start in [*self._unstarted, *self._being_marked.values()]:
            self._send(Refused(start.run.id, Why.STOPPING()))
        self._unstarted.clear()
        self._being_marked.clear()
        self._marked.clear()

    def _start_some(self, until: float) -> None:
        """Start waiting runs until this monotonic time, or until a stop is asked for."""
        started = []
        self._directory.follow()
        while self._unstarted and time.monotonic() < until and not self._signals.has_stop_request():
            start = self._unstarted.popleft()
            launch = self._marked.pop(start.run.id, None)
            is_guarded = start.job.options.on_cut_off is OnCutOff.STOP
            if is_guarded and is_too_late_to_start(time.monotonic(), self._backend.lease_end):
                self._send(Refused(start.run.id, Why.UNCONFIRMED()))
            elif child := self._spawn(start, launch):
                started.append((start, child))
        # Everything that can wait has waited until the processes are on their way.
        self._tell_pids_at = min(self._tell_pids_at, time.monotonic() + _PID_DELAY)
        for start, child in started:
            self._log.started(start, child.pid)

    def _spawn(self, start: Start, launch: _Launch | None) -> Child | None:
        """Start a run's process, unless it cannot start, or its files must be marked first."""
        run, job = start.run, start.job
        output = RunOutput(run, job, self._notifier.wants_mail(job))
        try:
            if launch is None:
                launch = self._prepare(start, output)
                if launch.plan.needs_marks:
                    self._mark(start, launch)
                    return None
            prepared, directory, plan = launch
            output.find_secrets = prepared.secrets
            self._collector.listen(output, plan)
            process = with_guard_report(prepared.process, output)
            process = self._fit_to_machine(start, process)
            if wait := time_to_wait(run, time.time()):
                sleep_briefly(wait)
            began = time.time()
            child = self._supervisor.start(
                process,
                on_output=partial(self._output.write, output),
                on_exit=partial(self._ended, output),
                marker=run.marker,
            )
        except (OSError, PycronError, ValueError) as error:
            if file := self._values.pop(run.id, None):
                file.close()
            self._not_started(output, error)
            return None
        self._watch(child, output)
        self._collector.started(output, process, directory, plan)
        self._changes.launched(run, job, prepared)
        self._new_pids[run.id] = Spawned(run.id, child.pid, began)
        self._timeouts.start(run.id, job.options.timeout, time.monotonic())
        return child

    def _mark(self, start: Start, launch: _Launch) -> None:
        """Set a run aside until its files are marked, and then put it first in line."""

        def go_on(plan: Plan) -> None:
            if self._being_marked.pop(start.run.id, None):  # unless it was stopped meanwhile
                self._marked[start.run.id] = launch._replace(plan=plan)
                self._unstarted.appendleft(start)

        self._being_marked[start.run.id] = start
        self._collector.mark(start.job, launch.prepared.process, launch.plan, go_on)

    def _prepare(self, start: Start, output: RunOutput) -> _Launch:
        run, job = start.run, start.job
        try:
            of_slot = slot_variables(
                run.scheduled_at, job.zone, start.schedule, start.last_success, start.inputs or {}
            )
            prepared = self._environments.for_run(run, job, of_slot, start.variables or {})
        except (OSError, PycronError, ValueError):
            output.find_secrets = partial(self._environments.secrets_of, output.job)
            raise
        directory = self._directory.path_of(prepared.process)
        return _Launch(prepared, directory, self._collector.plan(job, prepared.process, directory))

    def _fit_to_machine(self, start: Start, process: Process) -> Process:
        self._directory.require(process.directory)
        process = self._directory.anchor(process)
        if start.has_followers:
            file = self._values[start.run.id] = ValuesFile.create(
                start.run.marker, process.identity
            )
            process = file.given_to(process)
        return process

    def _not_started(self, output: RunOutput, error: Exception) -> None:
        """Report a run that could not start. After a shortage it waits; otherwise it has failed."""
        run, cause = output.run, str(error)
        if isinstance(error, OSError):
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
            if error.errno in SHORTAGES:
                self._send(Refused(run.id, Why.SHORTAGE(error=str(error.strerror))))
                if self._log.may_repeat("shortage"):
                    self._log.say("warning", f"runs must wait: {error.strerror}")
                return
        self._unreported[run.id] = output
        if output.job.options.mask:
            cause = output.secrets.masked(cause)
        reason = Why.CANNOT_START(error=one_line(cause))
        at = (now := time.time()) + time_to_wait(run, now)
        self._send(Ended(run=run.id, job=output.job, at=at, reason=reason))

    def _end(self, stop: Stop) -> None:
        if stop.run in self._live:
            child, output = self._live[stop.run]
            self._stops.setdefault(stop.run, stop)
            self._supervisor.end(child, output.job.options.kill_after)
            return
        self._marked.pop(stop.run, None)
        if start := self._being_marked.pop(stop.run, None):
            self._send(stop.as_ending(start.job, time.time()))
        for start in [start for start in self._unstarted if start.run.id == stop.run]:
            self._unstarted.remove(start)
            self._send(stop.as_ending(start.job, time.time()))

    def _survivor_ended(self, output: RunOutput, ending: Exit) -> None:
        self._stops.setdefault(output.run.id, Stop(output.run.id, INTERRUPTED, Why.SURVIVED()))
        remove_leftover(output.run.marker)
        self._ended(output, ending)

    def _ended(self, output: RunOutput, ending: Exit) -> None:
        """Take a process's exit, and have its evidence gathered before the core hears of it."""
        run = output.run.id
        child, _ = self._live.pop(run)
        if child.pipes:
            self._lingering = [each for each in self._lingering if each[0].pipes]
            self._lingering.append((child, output))
        self._timeouts.end(run)
        self._lease.end(run)
        self._output.end(output)
        if ending.output_bytes:  # readers compare this with the offsets of what is stored
            ending = ending._replace(output_bytes=output.stored.total)
        if ending.result and output.job.options.mask:
            ending = ending._replace(result=output.secrets.masked_json(ending.result))
        ended = Ended(
            run=run,
            job=output.job,
            at=time.time(),
            exit=ending,
            tail=output.stored.tail,
            spawned=self._new_pids.pop(run, None),
        )
        if not self._new_pids:
            self._tell_pids_at = NEVER
        if stop := self._stops.pop(run, None):
            ended = ended._replace(verdict=stop.verdict, reason=stop.reason)
        elif self._supervisor.oom.has_killed(ending):
            ended = ended._replace(reason=Why.OUT_OF_MEMORY())
        self._being_inspected.add(run)
        self._collector.ended(output, ending, partial(self._inspected, output, ended))

    def _inspected(
        self, output: RunOutput, ended: Ended, evidence: Evidence, logged: bytes
    ) -> None:
        """Tell the core of an ending, now that all its evidence is in."""
        run = ended.run
        self._being_inspected.remove(run)
        if evidence is not NO_EVIDENCE:
            ended = ended._replace(evidence=evidence)
        if logged:
            self._output.add_logged(output, logged)
            ending = ended.exit._replace(output_bytes=output.stored.total)
            ended = ended._replace(exit=ending, tail=output.stored.tail, printed_tail=ended.tail)
        if file := self._values.pop(run, None):
            ended = _with_values(ended, file, output)
        if not (ended.reason and ended.reason.why is Why.TAKEN_OVER):  # which may go unreported
            self._unreported[run] = output
        # In a burst, starts go first. But after a crash, an ending that was lost would be retried.
        if self._unstarted and not output.job.options.retries:
            self._decisions.defer(ended)
        else:
            self._send(ended)

    def _report(self, report: Report) -> None:
        """Log the core's verdict on a run, and send the mail that was waiting for it."""
        self._log.finished(report.entry, report.job)
        if output := self._unreported.pop(report.entry.run.id, None):
            self._has_reported = True
            self._notifier.ended(report.entry.run, output.job, output.for_mail())


def _with_values(ended: Ended, file: ValuesFile, output: RunOutput) -> Ended:
    options = output.job.options
    try:
        data = file.read()
        values = parse_values(data, output.find_secrets(), options) if data else None
        return ended._replace(outputs=values or None)
    except PycronError as error:
        if judge(options, ended)[0] is not SUCCEEDED:  # its own reason says more
            return ended
        return ended._replace(verdict=FAILED, reason=Why.BAD_OUTPUT(error=str(error)))
    finally:
        file.close()
