"""The parts that run jobs, wired together. A long-lived scheduler adds more."""

import os
import signal
from collections.abc import Callable, Iterable, Mapping

from pycron.core import actions, events
from pycron.core.core import Node
from pycron.core.scheduler import Scheduler
from pycron.daemon.backend import Backend, LocalBackend
from pycron.daemon.decisions import Decisions
from pycron.daemon.directory import WorkingDirectory
from pycron.daemon.loop import Loop
from pycron.daemon.runner import Runner
from pycron.diagnostics.changes import Changes
from pycron.environment import Environments
from pycron.journal.ownership import Ownership
from pycron.journal.restart import Recovered
from pycron.log.log import Log
from pycron.model.history import Note
from pycron.model.job import Job
from pycron.model.options import Options
from pycron.model.secrets import url_passwords
from pycron.model.settings import Settings
from pycron.model.task import task_job
from pycron.notify.alerts import Alerts
from pycron.notify.notifier import Notifier
from pycron.notify.outbox import Outbox
from pycron.output.output import Output
from pycron.process.host import usable_cpus
from pycron.process.supervisor import Supervisor
from pycron.recording.recorder import Recorder
from pycron.runtime.part import Part
from pycron.runtime.poller import Poller
from pycron.runtime.signals import Signals

# About what it takes to decide on a start and to store that.
_LEAD, _CLUSTER_LEAD = 0.005, 0.015


class Service:
    def __init__(
        self,
        settings: Settings,
        log: Log,
        task_defaults: Options,
        ownership: Ownership | None = None,
    ) -> None:
        self.settings, self.log, self.task_defaults = settings, log, task_defaults
        self.jobs: Mapping[str, Job] = {}
        self.failure: str | None = None
        self.poller = Poller()
        self.signals = Signals(self.poller)
        self.recorder = Recorder(settings, self.poller, log, ownership)
        self.journal = self.recorder.journal
        self.supervisor = Supervisor(self.poller, log.is_congested)
        self.supervisor.on_orphan = log.reaped
        self.directory = WorkingDirectory(settings.directory, self.recorder.note)
        self.environments = Environments(
            settings.keep_env,
            in_cluster=bool(settings.redis),
            directory=settings.directory,
            credentials=[*url_passwords(settings.redis or ""), (settings.sentry or {}).get("dsn")],
        )
        self.node = _this_node(settings, self.supervisor.capacity)
        self.scheduler = Scheduler(
            self.node, task_defaults, lead=_CLUSTER_LEAD if settings.redis else _LEAD
        )
        self.decisions = Decisions(
            self._backend(self.recorder.recovered),
            self.journal,
            self.recorder.gate,
            self.recorder.progress,
        )
        output = Output(log, self.decisions.save_output)
        self.outbox = outbox = Outbox(self.supervisor, self.recorder.warn)
        self.notifier = Notifier(outbox, self.environments, settings)
        self.alerts = Alerts(
            outbox,
            self.environments,
            self.journal,
            self.notifier.mailer,
            self.node.name,
            task_defaults,
        )
        folder = ownership.folder if ownership else None
        changes = Changes(self.journal, self.poller, folder, self.alerts.alert)
        self.runner = Runner(
            decisions=self.decisions,
            supervisor=self.supervisor,
            environments=self.environments,
            directory=self.directory,
            signals=self.signals,
            output=output,
            notifier=self.notifier,
            changes=changes,
            log=log,
            grace=settings.grace,
        )
        self.signals.on([signal.SIGCHLD], lambda _: self.supervisor.reap())
        self.decisions.on(actions.Alert, changes.alert)
        self.decisions.on(actions.Report, changes.ended)
        if settings.log_level == "debug":
            self.decisions.on(actions.Waiting, log.waiting)
        self.decisions.on(actions.Announce, self._announce)
        self.decisions.on(Note, log.note)
        self.decisions.on(actions.Ping, self.notifier.ping)
        self._parts = [self.signals, self.supervisor, self.decisions, self.runner, output]
        self._parts += changes, self.alerts, outbox

    def load(self, jobs: Mapping[str, Job], others: Iterable[Job], *, is_first: bool) -> None:
        """The `others` do not run here, but the secrets that they name are kept from all."""
        self.jobs = self.journal.batch.jobs = jobs
        self.alerts.load(jobs)
        self.environments.reset([*jobs.values(), *others])
        lost = self.recorder.recovered.unrecorded if is_first and not self.settings.redis else None
        self.decisions.send(events.Load(jobs, after_downtime=is_first, unrecorded=lost))

    def job_named(self, name: str, task: str | None) -> Job:
        """A loaded job, a task by its spec, or else a stand-in for a job that is gone."""
        spec = task if self.node.accepts_tasks else None  # or it would run the task's hook
        return self.jobs.get(name) or task_job(name, spec, self.task_defaults)

    def loop(self, more_parts: Iterable[Part], on_failure: Callable[[Exception], None]) -> Loop:
        # The journal and the log come last, since every other part writes to them.
        parts = [self.directory, *self._parts, *more_parts]
        parts += self.recorder.progress, self.recorder, self.log
        return Loop(self.poller, parts, on_failure)

    def _announce(self, news: actions.Announce) -> None:
        self.recorder.note(news.level, news.text, news.topic)

    def _backend(self, recovered: Recovered) -> Backend:
        if not self.settings.redis:
            return LocalBackend(self.scheduler, recovered)
        from pycron.cluster.backend import RedisBackend

        return RedisBackend(self.scheduler, recovered, self.settings, self.poller.post)

    def report_failure(self, error: Exception) -> None:
        """Work may have been lost with it, so `health` fails from now on."""
        frame = error.__traceback__
        while frame and frame.tb_next:
            frame = frame.tb_next
        place = f"{frame.tb_frame.f_code.co_filename}:{frame.tb_lineno}" if frame else "pycron"
        self.failure = f"a part of the scheduler has failed: {error!r} at {place}"
        if self.log.may_repeat(place):
            self.recorder.note("error", self.failure)


def _this_node(settings: Settings, capacity: int) -> Node:
    return Node(
        token=os.urandom(8).hex(),
        name=settings.node or os.uname().nodename,
        max_parallel=min(settings.max_parallel or capacity, capacity),
        max_tasks=settings.max_tasks or usable_cpus(),
        tags=frozenset(settings.tags),
        accepts_tasks=settings.accept_tasks or not settings.redis,
    )
