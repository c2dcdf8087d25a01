"""Carrying runs out: from the core's `Start` to the `Ended` that it gets back."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from pycron.core.actions import Start, Stop
from pycron.core.events import Ended, Event, Refused, Spawned, Survived
from pycron.core.timeouts import Timeouts
from pycron.daemon.log import Log
from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.model.run import Chunk, Run, Trim, with_gaps_marked
from pycron.notify.notifier import Notifier
from pycron.process.environment import run_variables
from pycron.process.output import Capture
from pycron.process.spawn import SHORTAGES
from pycron.process.supervisor import Child, Supervisor
from pycron.process.tree import Census, is_alive
from pycron.text import one_line

# A burst is started in slices, so that timeouts, output and signals are still served.
_SLICE_SECONDS = 0.1
_MAX_MAIL = 1 << 20


class Runner:
    def __init__(
        self,
        supervisor: Supervisor,
        notifier: Notifier,
        log: Log,
        events: list[Event],
        save_output: Callable[[Sequence[Chunk | Trim]], None],
    ) -> None:
        self._supervisor, self._notifier, self._log = supervisor, notifier, log
        self._events, self._save_output = events, save_output
        self.timeouts = Timeouts()
        self.unstarted: deque[Start] = deque()
        self._parting_words: dict[int, tuple[Job, bytes, bytes | None]] = {}

    @property
    def live_runs(self) -> list[int]:
        started = (run for run in self._supervisor.children if run > 0)
        return [*started, *(start.run.id for start in self.unstarted)]

    def only_pids_are_new(self) -> bool:
        """Those can wait a moment, and a short run then needs one decision less."""
        return all(type(event) is Spawned for event in self._events)

    def start_some(self) -> None:
        until = time.monotonic() + _SLICE_SECONDS
        started = []
        while self.unstarted and time.monotonic() < until:
            start = self.unstarted.popleft()
            if child := self._spawn(start.run, start.job):
                started.append((start, child))
        # Everything that can wait has waited until the processes are on their way.
        for (run, job, overlapping), child in started:
            self._log.started(run, job, child.pid)
            self._notifier.started(job)
            if self._notifier.wants_mail(job):
                child.mail = Capture(run.id, _MAX_MAIL)
            if overlapping and self._log.may_repeat(f"overlap {run.job}"):
                advice = "the previous run is still going; overlap=skip or timeout would prevent it"
                self._log.say("warning", advice, {"job": run.job, "run": run.id})

    def _spawn(self, run: Run, job: Job) -> Child | None:
        if run.task:
            self._supervisor.launcher.environments.hide_secrets_of(job)
        began = time.time()
        try:
            child = self._supervisor.start(run, job, run_variables(run, job), self._ended)
        except (OSError, PycronError, ValueError) as error:
            self._not_started(run, job, error)
            return None
        self._events.append(Spawned(run.id, child.pid, began))
        self.timeouts.start(run.id, job.options.timeout, time.monotonic())
        return child

    def _not_started(self, run: Run, job: Job, error: Exception) -> None:
        cause = str(error)
        if isinstance(error, OSError):
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)
            if error.errno in SHORTAGES:
                self._events.append(Refused(run.id, f"waiting for the machine: {error.strerror}"))
                if self._log.may_repeat("shortage"):
                    self._log.say("warning", f"runs must wait: {error.strerror}")
                return
        self._parting_words[run.id] = job, b"", b"" if self._notifier.wants_mail(job) else None
        self._events.append(
            Ended(run.id, job, time.time(), reason=one_line(f"cannot start: {cause}"))
        )

    def _ended(self, ended: Ended, child: Child) -> None:
        self.timeouts.end(ended.run)
        if ended.output_bytes:
            self._save_output(child.capture.drain())
        mail = None
        if child.mail:
            chunks = [item for item in child.mail.drain() if isinstance(item, Chunk)]
            mail = b"".join(chunk.data for chunk in with_gaps_marked(chunks))
        self._parting_words[ended.run] = child.job, ended.tail, mail
        self._events.append(ended)

    def reported(self, run: Run) -> None:
        """Pings and mail wait for the core's verdict on the run."""
        if words := self._parting_words.pop(run.id, None):
            self._notifier.ended(run, *words)

    def stop(self, stop: Stop) -> None:
        if stop.run in self._supervisor.children:
            self._supervisor.stop(*stop)
            return
        for start in [start for start in self.unstarted if start.run.id == stop.run]:
            self.unstarted.remove(start)
            ended = Ended(
                stop.run, start.job, time.time(), verdict=stop.verdict, reason=stop.reason
            )
            self._events.append(ended)

    def adopt_survivors(self, runs: Iterable[tuple[Run, Job]]) -> None:
        census = None
        for run, job in runs:
            census = census or Census()
            if process := census.survivor(run):
                child = Child(run, job, process.pid, self._ended)
                self._supervisor.adopt(child, partial(is_alive, process))
                self._events.append(Survived(run.id, process.pid))
                age = max(0, time.time() - (run.started_at or 0))
                self.timeouts.start(run.id, job.options.timeout, time.monotonic() - age)
