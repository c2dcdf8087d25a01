"""The real scheduler, in the foreground and with no journal, for one job or one alert."""

import signal
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pycron.core.actions import Report
from pycron.core.events import Load
from pycron.daemon.engine import Engine
from pycron.log.log import Log
from pycron.log.logfile import LogFile
from pycron.model.graph import Graph
from pycron.model.history import Entry
from pycron.model.job import Job
from pycron.model.options import Options
from pycron.model.orders import Kill, Trial, Trigger
from pycron.model.output import LOG
from pycron.model.reason import Why
from pycron.model.run import Run
from pycron.model.settings import Settings
from pycron.notify import messages
from pycron.notify.queue import Message
from pycron.runtime import signals
from pycron.schedule.triggers import After, shared_schedule

_SETTINGS = Settings(passthrough=True, mailer="off", log_level="error")
OnOutput = Callable[[Run, int, bytes], None]


class _Relay(Log):
    """A log that gives runs' output to a callback, masked, and says nothing when they end."""

    def __init__(self, job: Job, on_output: OnOutput) -> None:
        super().__init__(_SETTINGS, job.zone, LogFile(2), None)
        self._on_output = on_output
        # `passthrough` in the settings makes output come as it is printed, and not line by line.
        # That setting would also leave secrets unmasked, so turn that half of it off again.
        self.passes_through = False

    def output(self, run: Run, job: Job, stream: int, data: bytes) -> None:
        self._on_output(run, stream, data)

    def read_from_log(self, run: Run, data: bytes) -> None:
        self._on_output(run, LOG, data)

    def finished(self, entry: Entry, job: Job | None) -> None:
        pass


def run_once(
    job: Job,
    others: Iterable[Job],
    order: Trigger | Trial,
    on_output: OnOutput,
    on_end: Callable[[Run], None],
) -> None:
    """Run one job in the foreground, with its shards and retries, and return when it is over.

    The user is watching, so nobody is alerted. `others` are the jobs of its crontab, none of which
    runs. `order` is what starts it, and `on_end` is called for each attempt that ends.
    """
    engine = Engine(_SETTINGS, _Relay(job, on_output), job.options)
    loop = engine.loop([], _raise)
    send = engine.decisions.send
    unfinished_shards = job.options.shards
    jobs = {other.name: other for other in others}

    def reported(report: Report) -> None:
        """Pass on each ended run, and stop once every shard has had its last attempt."""
        nonlocal unfinished_shards
        if report.entry.run.job != job.name:
            return
        on_end(report.entry.run)
        if report.entry.run.retry_at is None:
            unfinished_shards -= 1
        if not unfinished_shards:
            loop.stop()

    def kill(number: signal.Signals) -> None:
        send(Kill(job.name, reason=Why.SIGNALLED(signal=number.name)))

    engine.decisions.on(Report, reported)
    engine.signals.on([*signals.STOP, signal.SIGHUP], kill)
    engine.jobs.load(Load(_jobs_to_load(job, jobs), after_downtime=True), jobs.values())
    send(order)
    loop.run()


def _jobs_to_load(job: Job, jobs: Mapping[str, Job]) -> dict[str, Job]:
    """Return what to load in order to run one job as it would run among the others.

    The job gets the schedule at the head of its `@after` chain, for PYCRON_PREVIOUS_AT. A job gets
    PYCRON_OUTPUT only if another job follows it, so one of its followers is loaded too. Both jobs
    are disabled, so that nothing starts by itself.
    """
    graph = Graph.of_jobs(jobs)
    heads_of_chain = [jobs.get(name, job) for name in graph.roots(job.name)]
    schedule = shared_schedule([head.schedule for head in heads_of_chain])
    options = job.options.without_alerts()._replace(needs=(), enabled=False)
    loaded = {job.name: job._replace(schedule=schedule, options=options)}
    followers = graph.followers(job.name)
    if followers:
        name = followers[0]
        loaded[name] = jobs[name]._replace(schedule=After(job.name), options=Options(enabled=False))
    return loaded


def deliver_once(job: Job, channel: int, body: dict[str, Any]) -> str | None:
    """Try once to send an alert, and return why it was not delivered, or None if it was.

    `channel` picks the target: one of the job's URLs, or its hook.
    """
    engine = Engine(_SETTINGS, _Relay(job, lambda *_: None), job.options)
    loop = engine.loop([], _raise)
    outcome: str | None = "it was interrupted"

    def done(failure: str | None) -> None:
        nonlocal outcome
        outcome = failure
        loop.stop()

    engine.signals.on(signals.STOP, lambda _: loop.stop())
    engine.jobs.load(Load({}, after_downtime=True), others=[job])  # so the job itself never runs
    delivery = messages.alert(engine.environments, job, channel, body)
    engine.outbox.send(Message("alert", job.name, channel, delivery, max_tries=1, on_done=done))
    loop.run()
    return outcome


def _raise(error: Exception) -> None:
    raise error
