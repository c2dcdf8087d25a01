"""The real scheduler, in the foreground and with no journal, for one job or one alert."""

import signal
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pycron.config.graph import Graph, shared_schedule
from pycron.core.actions import Report
from pycron.daemon.service import Service
from pycron.log.log import Log
from pycron.log.logfile import LogFile
from pycron.model.history import Entry
from pycron.model.job import Job
from pycron.model.options import Options
from pycron.model.orders import Kill, Trigger
from pycron.model.reason import Why
from pycron.model.run import Run
from pycron.model.settings import Settings
from pycron.notify import messages
from pycron.notify.queue import Message
from pycron.runtime import signals
from pycron.schedule.triggers import After

_SETTINGS = Settings(passthrough=True, mailer="off", log_level="error")
OnOutput = Callable[[Run, int, bytes], None]


class _Relay(Log):
    """Hands output over as it comes, masked, and leaves the telling of endings to the caller."""

    def __init__(self, job: Job, on_output: OnOutput) -> None:
        super().__init__(_SETTINGS, job.zone, LogFile(2), None)
        self._on_output, self.passes_through = on_output, False

    def output(self, run: Run, job: Job, stream: int, data: bytes) -> None:
        self._on_output(run, stream, data)

    def finished(self, entry: Entry, job: Job | None) -> None:
        pass


def run_once(
    job: Job, others: Iterable[Job], on_output: OnOutput, on_end: Callable[[Run], None]
) -> None:
    """One slot, with its shards and retries. Whoever asked is watching, so nobody is alerted."""
    service = Service(_SETTINGS, _Relay(job, on_output), job.options)
    loop, send, unfinished = service.loop([], _raise), service.decisions.send, job.options.shards
    jobs = {other.name: other for other in others}

    def reported(report: Report) -> None:
        nonlocal unfinished
        if report.entry.run.job != job.name:
            return
        on_end(report.entry.run)
        if report.entry.run.retry_at is None:
            unfinished -= 1
        if not unfinished:
            loop.stop()

    def kill(number: signal.Signals) -> None:
        send(Kill(job.name, reason=Why.SIGNALLED(signal=number.name)))

    service.decisions.on(Report, reported)
    service.signals.on([*signals.STOP, signal.SIGHUP], kill)
    service.load(_alone(job, jobs), jobs.values(), is_first=True)
    send(Trigger(job.name))
    loop.run()


def _alone(job: Job, jobs: Mapping[str, Job]) -> dict[str, Job]:
    """All disabled. The schedule gives it PYCRON_PREVIOUS_AT, and a follower PYCRON_OUTPUT."""
    graph = Graph(jobs)
    schedule = shared_schedule([jobs.get(root, job).schedule for root in graph.roots(job.name)])
    options = job.options.without_alerts()._replace(needs=(), enabled=False)
    loaded = {job.name: job._replace(schedule=schedule, options=options)}
    for follower in graph.followers.get(job.name, [])[:1]:
        idle = Options(enabled=False)
        loaded[follower.name] = follower._replace(schedule=After(job.name), options=idle)
    return loaded


def deliver_once(job: Job, channel: int, body: dict[str, Any]) -> str | None:
    """One try at one of a job's alerts. Returns why it was not delivered."""
    service = Service(_SETTINGS, _Relay(job, lambda *_: None), job.options)
    loop, failures = service.loop([], _raise), ["it was interrupted"]

    def done(failure: str | None) -> None:
        failures[:] = filter(None, [failure])
        loop.stop()

    service.signals.on(signals.STOP, lambda _: loop.stop())
    service.load({}, [job], is_first=True)
    delivery = messages.alert(service.environments, job, channel, body)
    service.outbox.send(Message("alert", job.name, channel, delivery, max_tries=1, on_done=done))
    loop.run()
    return failures[0] if failures else None


def _raise(error: Exception) -> None:
    raise error
