"""The second stage of a run: while it has a process.

In a cluster, a node's lease is the time until which the others take it to be alive. A run's values
are in the file that PYCRON_OUTPUT names, for the jobs that follow it.
"""

import time
from collections.abc import Callable
from functools import partial

from pycron.clock import NEVER
from pycron.core.actions import Stop
from pycron.core.events import Ended, Spawned, Survived
from pycron.core.lease import LeaseGuard
from pycron.core.timeouts import Timeouts
from pycron.daemon.decisions import Decisions
from pycron.daemon.endings import Endings
from pycron.daemon.job_table import save_job
from pycron.model.handover import SavedRun
from pycron.model.job import Job
from pycron.model.options import OnCutOff
from pycron.model.process import Exit, Process, SavedChild
from pycron.model.reason import Why
from pycron.model.run import INTERRUPTED
from pycron.output.collector import Collector
from pycron.output.output import Output
from pycron.output.run_output import RunOutput
from pycron.output.values import ValuesFile, remove_leftover
from pycron.process.supervisor import Child, Supervisor

# The seconds to wait before telling the core a new run's pid. If the run ends sooner, its pid goes
# along with its ending, which saves a decision.
_PID_DELAY = 0.02


class _LiveRun:
    """A run's process, and what is needed when that exits."""

    def __init__(self, child: Child, output: RunOutput, values: ValuesFile | None = None) -> None:
        self.child = child
        self.output = output
        self.values = values
        self.stop: Stop | None = None  # the first request to end it, which decides its verdict


class LiveRuns:
    """Watches runs' processes, ends them when their time is up, and hands each exit to `Endings`.

    A process may have been started here, been handed over by a restart, or outlived a crash.
    """

    def __init__(
        self,
        *,
        decisions: Decisions,
        supervisor: Supervisor,
        output: Output,
        collector: Collector,
        endings: Endings,
    ) -> None:
        self._send = decisions.send
        self._backend = decisions.backend
        self._supervisor = supervisor
        self._output = output
        self._collector = collector
        self._endings = endings
        self._timeouts = Timeouts()
        self._lease = LeaseGuard()  # says when to end the runs that must not outlive the lease
        self._runs: dict[int, _LiveRun] = {}  # by the run's id
        # Runs that have ended, but whose background children still hold a pipe open. They are kept
        # only so that a restart can hand those pipes over.
        self._lingering: list[_LiveRun] = []
        self._new_pids: dict[int, Spawned] = {}  # the pids that the core has yet to hear, by run
        self._report_pids_at = NEVER  # when to tell the core of `_new_pids`

    @property
    def count(self) -> int:
        return len(self._runs)

    @property
    def has_unreported_pids(self) -> bool:
        return bool(self._new_pids)

    def is_watching(self, run: int) -> bool:
        return run in self._runs

    def deadline(self) -> float:
        """Return the monotonic time at which a run must be ended, or a pid reported."""
        lease = self._lease.deadline(self._backend.lease_end)
        return min(self._timeouts.deadline(), lease, self._report_pids_at)

    def start(self, process: Process, output: RunOutput, values: ValuesFile | None) -> int:
        """Start a run's process and return its pid, or raise OSError."""
        run = output.run
        began = time.time()
        child = self._supervisor.start(
            process,
            on_output=partial(self._output.write, output),
            on_exit=partial(self._exited, output),
            marker=run.marker,
        )
        self._watch(_LiveRun(child, output, values), timeout_from=time.monotonic())
        self._new_pids[run.id] = Spawned(run.id, child.pid, began)
        return child.pid

    def adopt(self, output: RunOutput, pid: int, is_alive: Callable[[], bool]) -> None:
        """Watch a process that outlived the scheduler that started it.

        Its timeout still counts from when the run began.
        """
        run = output.run
        on_exit = partial(self._survivor_exited, output)
        child = self._supervisor.adopt(pid, run.marker, is_alive, on_exit)
        age = max(0, time.time() - (run.started_at or 0))
        self._watch(_LiveRun(child, output), timeout_from=time.monotonic() - age)
        self._send(Survived(run.id, pid))

    def report_new_pids_soon(self) -> None:
        """Start the timer for `report_new_pids`, unless it is running."""
        self._report_pids_at = min(self._report_pids_at, time.monotonic() + _PID_DELAY)

    def report_new_pids(self, now: float) -> None:
        """Tell the core of the processes that have started, if it is time to."""
        if self._report_pids_at > now:
            return
        self._report_pids_at = NEVER
        while self._new_pids:
            _, spawned = self._new_pids.popitem()
            self._send(spawned)

    def end(self, stop: Stop) -> None:
        """End a run's whole tree of processes: TERM first, and KILL after its `kill-after`."""
        live = self._runs[stop.run]
        live.stop = live.stop or stop
        self._supervisor.end(live.child, live.output.job.options.kill_after)

    def end_timed_out(self, now: float) -> None:
        if self._timeouts.deadline() <= now:
            for stop in self._timeouts.expired(now):
                self.end(stop)

    def end_before_lease_passes(self, now: float) -> None:
        """End the runs with `on-cut-off=stop` if this node's lease is about to run out.

        The other nodes will then take this node for dead, and may start those runs again. The runs
        get TERM first, and KILL if they are still there at the last moment.
        """
        to_end, to_kill = self._lease.due(now, self._backend.lease_end)
        for run in to_end:
            self.end(Stop(run, INTERRUPTED, Why.CUT_OFF()))
        for run in to_kill:
            self._supervisor.kill(self._runs[run].child)

    def interrupt_all(self) -> None:
        for run in self._runs:
            self.end(Stop(run, INTERRUPTED, Why.STOPPING()))

    def save(self) -> list[SavedRun]:
        """Describe each run that has a process or a pipe, for a restart."""
        lingering = [each for each in self._lingering if each.child.pipes]
        runs = [*self._runs.values(), *lingering]
        # Leave out the runs that outlived a crash. The next scheduler finds them again by itself.
        return [self._save(each) for each in runs if not each.child.is_adopted]

    def resume(self, saved: SavedRun, job: Job, saved_child: SavedChild) -> None:
        """Watch again a run that was started before a restart, from what `save` described.

        Its output, its timeout and any request to stop it all carry on where they were.
        """
        run = saved.run
        output = RunOutput(run, job, wants_mail=saved.output.for_mail is not None)
        output.restore(saved.output)
        output.is_over = saved_child.is_over
        self._output.resume(output)
        child = self._supervisor.resume(
            saved_child,
            on_output=partial(self._output.write, output),
            on_exit=partial(self._exited, output),
        )
        live = _LiveRun(child, output)
        if child.is_over:  # it has been reported, and only a background child's output remains
            self._lingering.append(live)
            return
        if saved.values:
            live.values = ValuesFile(*saved.values)
        if saved.verdict and saved.reason:  # it was being stopped
            live.stop = Stop(run.id, saved.verdict, saved.reason)
        timeout_from = None  # stays None if the run has no timeout, or has timed out already
        if saved.timeout_at and job.options.timeout:
            timeout_from = saved.timeout_at - job.options.timeout
        self._watch(live, timeout_from)
        self._send(Survived(run.id, child.pid, is_handed_over=True))
        if saved.files:
            self._collector.restore(output, saved.files)

    def _save(self, live: _LiveRun) -> SavedRun:
        """Describe one run for a restart, with all that `resume` needs."""
        output = live.output
        return SavedRun(
            run=output.run,
            job=save_job(output.job),
            output=output.save(),
            files=self._collector.save(output),
            values=live.values.save() if live.values else None,
            timeout_at=self._timeouts.deadline_of(output.run.id),
            verdict=live.stop.verdict if live.stop else None,
            reason=live.stop.reason if live.stop else None,
        )

    def _watch(self, live: _LiveRun, timeout_from: float | None) -> None:
        """Add a run to the live ones, and start its timers.

        Its timeout counts from `timeout_from`, a monotonic time. With None, it has no timeout.
        """
        run, options = live.output.run.id, live.output.job.options
        self._runs[run] = live
        if timeout_from is not None:
            self._timeouts.start(run, options.timeout, timeout_from)
        if options.on_cut_off is OnCutOff.STOP:
            self._lease.start(run, options.kill_after)

    def _survivor_exited(self, output: RunOutput, status: Exit) -> None:
        """End an adopted run as interrupted, since only its parent could learn its exit status."""
        live = self._runs[output.run.id]
        live.stop = live.stop or Stop(output.run.id, INTERRUPTED, Why.SURVIVED())
        remove_leftover(output.run.marker)  # its file of values, which nobody will read
        self._exited(output, status)

    def _exited(self, output: RunOutput, status: Exit) -> None:
        """Stop watching a run whose process has exited, and pass it on to `Endings`."""
        run = output.run.id
        live = self._runs.pop(run)
        if live.child.pipes:
            self._keep_lingering(live.child, output)
        self._timeouts.end(run)
        self._lease.end(run)
        self._output.end(output)
        ended = Ended(
            run=run,
            job=output.job,
            at=time.time(),
            exit=_as_stored(status, output),
            tail=output.stored.tail,
            spawned=self._new_pids.pop(run, None),  # if the core has not heard of its pid yet
        )
        if not self._new_pids:
            self._report_pids_at = NEVER
        if live.stop:
            ended = ended._replace(verdict=live.stop.verdict, reason=live.stop.reason)
        elif self._supervisor.oom.has_killed(status):
            ended = ended._replace(reason=Why.OUT_OF_MEMORY())
        self._endings.inspect(output, ended, live.values)

    def _keep_lingering(self, child: Child, output: RunOutput) -> None:
        """Remember an ended run whose pipes a background process holds, for a restart to hand over.

        Earlier ones whose pipes have closed since are forgotten.
        """
        self._lingering = [each for each in self._lingering if each.child.pipes]
        self._lingering.append(_LiveRun(child, output))


def _as_stored(status: Exit, output: RunOutput) -> Exit:
    """Return an exit as it is to be stored, once secrets have been masked.

    Masking changes the length of the output, and a Python function's result may hold a secret too.
    """
    if status.output_bytes:  # readers compare this with the offsets of what is stored
        status = status._replace(output_bytes=output.stored.total)
    if status.result and output.job.options.mask:
        status = status._replace(result=output.secrets.masked_json(status.result))
    return status
