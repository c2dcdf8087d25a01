"""The loop: wait, gather what happened, let the core decide, act."""

import signal
import time
from collections import deque

from pycron.core.actions import Stop
from pycron.core.events import Drain
from pycron.core.timers import NEVER
from pycron.daemon import signals
from pycron.daemon.service import Service
from pycron.model.run import INTERRUPTED
from pycron.text import plural

_RECORD_DELAY = 0.1
_OUTPUT_DELAY = 0.4
# epoll rounds up to milliseconds and may add a thousandth of the wait, so the end is slept exactly.
_FINE_WAIT = 0.003
# With the default grace and kill-after, everything is over within Docker's ten seconds.
_LAST_WORDS_DEADLINE, _LAST_WORDS_AT_MOST = 9.2, 3.0


class Loop:
    def __init__(self, service: Service, received: deque[int]) -> None:
        self._service, self._received = service, received
        self._tick_at = time.monotonic() + 1
        self._record_at = self._output_at = self._interrupt_at = NEVER
        self._stopping_since: float | None = None

    def run(self) -> None:
        service = self._service
        while self._stopping_since is None:
            self._turn()
        # In a cluster, a slot may have been claimed for this node as the signal came.
        patience = self._stopping_since + _LAST_WORDS_AT_MOST
        while not (service.is_drained or service.backend.fault) and time.monotonic() < patience:
            self._turn(longest_wait=0.05)
        while service.runner.live_runs or service.events:
            self._turn()
        self._finish(self._stopping_since + _LAST_WORDS_DEADLINE)

    def _finish(self, latest: float) -> None:
        service, now = self._service, time.monotonic()
        deadline = max(min(latest, now + _LAST_WORDS_AT_MOST), now + 0.2)
        for decision in service.backend.close(deadline):
            service.carry_out(decision)
        while service.notifier.courier.is_busy and time.monotonic() < deadline:
            self._turn(longest_wait=0.05)
        service.note("info", "stopped")
        service.describe_self(stopped_at=time.time())
        service.sidecars.close()
        if service.server:
            service.server.close()
        service.log.flush()
        if not service.journal.close(deadline):
            service.log.say("error", "the journal could not be written: its last records are lost")
        service.log.close()

    def _turn(self, longest_wait: float = 1.0) -> None:
        service = self._service
        self._wait(longest_wait)
        while self._received:
            self._on_signal(self._received.popleft())
        service.exchange()
        service.runner.start_some()
        self._run_timers(time.monotonic())
        service.log.flush()

    def _wait(self, longest: float) -> None:
        service = self._service
        if service.runner.unstarted or self._received:
            service.poller.poll(0)
            return
        timers = self._tick_at, self._record_at, self._output_at, self._interrupt_at
        wait = min(min(*timers, service.runner.timeouts.deadline()) - time.monotonic(), longest)
        if service.events:
            wait = min(wait, 0.02 if service.runner.only_pids_are_new() else 0)
        if service.supervisor.held_back:
            wait = min(wait, 0.001)
        until_due = min(service.backend.deadline(), service.feed.next_due) - time.time()
        if until_due < _FINE_WAIT and until_due <= wait + _FINE_WAIT:
            time.sleep(max(0, until_due))
            wait = 0
        service.poller.poll(max(0, min(wait, until_due - _FINE_WAIT * 0.8)))

    def _on_signal(self, number: int) -> None:
        service = self._service
        if number == signal.SIGCHLD:
            service.supervisor.reap()
        elif number in signals.RELOAD:
            service.reload()
        elif number in signals.STOP and self._stopping_since is not None:
            self._interrupt_at = 0
        elif number in signals.STOP:
            self._stopping_since = time.monotonic()
            self._interrupt_at = self._stopping_since + service.settings.grace
            service.events.append(Drain())
            live = len(service.runner.live_runs)
            waiting = f"; waiting for {plural(live, 'run')} (signal again to end them now)"
            service.note("info", f"stopping on {signal.Signals(number).name}{waiting * bool(live)}")

    def _run_timers(self, now: float) -> None:
        service = self._service
        for stop in service.runner.timeouts.expired(now):
            service.runner.stop(stop)
        if now >= self._interrupt_at:
            self._interrupt_at = now + 1  # in a cluster, a start may still have been on its way
            for run in service.runner.live_runs:
                service.runner.stop(Stop(run, INTERRUPTED, "the scheduler was stopped"))
        is_tick = now >= self._tick_at
        if is_tick:
            self._tick_at = now + 1
            self._tick()
        if service.supervisor.held_back:
            service.supervisor.resume_reading()
        service.feed.read_if_due()
        service.notifier.courier.work(on_tick=is_tick)
        self._save(now)

    def _tick(self) -> None:
        service = self._service
        service.supervisor.reap()
        service.supervisor.check_survivors()
        if dropped := service.log.take_dropped_lines():
            lost = f"{plural(dropped, 'log line')} dropped because nobody was reading"
            service.note("warning", f"{lost}; the journal has the output")
        if service.server:
            service.server.tick()
        if self._stopping_since is None:
            service.sidecars.start_missing()
            if service.reloader.has_settled_change():
                service.reload()

    def _save(self, now: float) -> None:
        """Ends and output are written a little later, so that many share one transaction."""
        service = self._service
        if now >= self._output_at:
            self._output_at, self._record_at = NEVER, now
            service.save_output(service.supervisor.drain_output())
        if self._output_at == NEVER and service.supervisor.has_unsaved_output:
            self._output_at = now + _OUTPUT_DELAY
        if not service.journal.batch:
            self._record_at = NEVER
        elif now >= self._record_at:
            self._record_at = NEVER
            service.journal.flush()
        elif self._record_at == NEVER:
            self._record_at = now + _RECORD_DELAY
