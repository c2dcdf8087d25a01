"""Wiring together the parts that run jobs. `assembly.py` adds those of a long-lived scheduler.

The core is `Scheduler`, which only decides. It answers events with actions, for these parts to
carry out.
"""

import os
import signal
from collections.abc import Callable, Iterable

from pycron.core import actions
from pycron.core.core import Node
from pycron.core.scheduler import Scheduler
from pycron.daemon.backend import Backend, LocalBackend
from pycron.daemon.decisions import Decisions
from pycron.daemon.directory import WorkingDirectory
from pycron.daemon.endings import Endings
from pycron.daemon.job_table import JobTable
from pycron.daemon.live_runs import LiveRuns
from pycron.daemon.loop import Loop
from pycron.daemon.runner import Runner
from pycron.daemon.starter import Starter
from pycron.daemon.survivors import Survivors
from pycron.diagnostics.changes import Changes
from pycron.environment import Environments
from pycron.journal.ownership import Ownership
from pycron.log.log import Log
from pycron.masking.spans import secret_forms_in
from pycron.model.history import Note
from pycron.model.options import Options
from pycron.model.settings import Settings
from pycron.notify.alerts import Alerts
from pycron.notify.notifier import Notifier
from pycron.notify.outbox import Outbox
from pycron.output.collector import Collector
from pycron.output.inspector import Inspector
from pycron.output.log_sharers import LogSharers
from pycron.output.output import Output
from pycron.process.helpers import Helpers
from pycron.process.host import usable_cpus
from pycron.process.supervisor import Supervisor
from pycron.recording.recorder import Recorder
from pycron.runtime.file_timeout import BackgroundCalls
from pycron.runtime.part import Part
from pycron.runtime.poller import Poller
from pycron.runtime.signals import Signals
from pycron.runtime.worker import raise_failures_on

# The core decides this many seconds before a slot: about what deciding and storing take.
_LEAD = 0.005
_CLUSTER_LEAD = 0.015


class Engine:
    """Builds the parts that run jobs, and subscribes each to the core's actions.

    It has no behaviour of its own, and no part is ever given it: each gets what it uses.
    `ownership` is the lock on the state directory. `token` is the id to keep after a restart.
    """

    def __init__(
        self,
        settings: Settings,
        log: Log,
        task_defaults: Options,
        ownership: Ownership | None = None,
        token: str | None = None,
    ) -> None:
        self.log = log
        self.poller = Poller()
        raise_failures_on(self.poller)
        log.wake_with(self.poller.post)
        self.signals = Signals(self.poller)
        self.recorder = Recorder(settings, self.poller, log, ownership)
        self.journal = self.recorder.journal

        self.supervisor = Supervisor(self.poller, log.is_congested)
        self.supervisor.on_orphan = log.reaped
        self.signals.on([signal.SIGCHLD], lambda _: self.supervisor.reap())
        self.helpers = Helpers(self.supervisor)
        self.directory = WorkingDirectory(settings.directory, self.recorder.note)
        self.environments = Environments(
            settings.keep_env,
            in_cluster=bool(settings.redis),
            directory=settings.directory,
            credentials=[
                *secret_forms_in(settings.redis or ""),
                *secret_forms_in(settings.fleet or ""),
                (settings.sentry or {}).get("dsn"),
            ],
            node=settings.node_name,
        )

        self.node = _this_node(settings, self.supervisor.capacity, token)
        lead = _CLUSTER_LEAD if settings.redis else _LEAD
        self.scheduler = Scheduler(self.node, task_defaults, lead=lead)
        self.decisions = Decisions(
            self._backend(settings), self.journal, self.recorder.gate, self.recorder.progress
        )
        self.recorder.on_note = self.decisions.backend.share_note

        self.outbox = Outbox(self.helpers, self.supervisor.capacity, self.recorder.warn)
        self.notifier = Notifier(self.outbox, self.environments, settings)
        self.alerts = Alerts(
            self.outbox,
            self.environments,
            self.journal,
            self.notifier.mailer,
            self.node.name,
            task_defaults,
            settings.web_url,
        )
        folder = ownership.folder if ownership else None
        self._changes = Changes(self.journal, self.poller, folder, self.alerts.alert)

        self.jobs = JobTable(
            decisions=self.decisions,
            journal=self.journal,
            alerts=self.alerts,
            environments=self.environments,
            node=self.node,
            task_defaults=task_defaults,
        )
        self.output = Output(log, self.decisions.save_output)
        self._file_calls = BackgroundCalls(self.poller)
        self._inspector = Inspector(self._file_calls, self.helpers, self.environments)
        log_sharers = LogSharers(self.jobs.current, self.environments, self.directory.path_of)
        self._build_runner(Collector(self._inspector, log_sharers), settings.grace)
        self._subscribe(settings)

    def loop(self, more_parts: Iterable[Part], on_failure: Callable[[Exception], None]) -> Loop:
        """Return a loop that gives turns to the engine's parts and to `more_parts`."""
        parts = [
            self.signals,
            self.supervisor,
            self.helpers,
            self._file_calls,
            self._inspector,
            self.decisions,
            self.runner,
            self.output,
            self._changes,
            self.alerts,
            self.outbox,
            *more_parts,
            # The journal and the log come last, since every other part writes to them.
            self.recorder.progress,
            self.recorder,
            self.log,
        ]
        return Loop(self.poller, parts, on_failure)

    def _build_runner(self, collector: Collector, grace: float) -> None:
        """Build the three stages of a run, and the part that gives them their turns."""
        endings = Endings(
            decisions=self.decisions,
            output=self.output,
            collector=collector,
            notifier=self.notifier,
            log=self.log,
            is_in_burst=lambda: starter.has_ready_runs,  # `starter` is built below
        )
        self.live_runs = LiveRuns(
            decisions=self.decisions,
            supervisor=self.supervisor,
            output=self.output,
            collector=collector,
            endings=endings,
        )
        starter: Starter = Starter(
            decisions=self.decisions,
            live=self.live_runs,
            endings=endings,
            environments=self.environments,
            directory=self.directory,
            signals=self.signals,
            collector=collector,
            notifier=self.notifier,
            changes=self._changes,
            log=self.log,
        )
        self.survivors = Survivors(
            live=self.live_runs,
            environments=self.environments,
            directory=self.directory,
            collector=collector,
            changes=self._changes,
        )
        self.runner = Runner(
            decisions=self.decisions,
            starter=starter,
            live=self.live_runs,
            endings=endings,
            grace=grace,
            on_idle=self.recorder.flush_soon,
        )

    def _subscribe(self, settings: Settings) -> None:
        """Say which part carries out each kind of the core's actions.

        Some parts, such as `Runner`, subscribe by themselves and are not listed here.
        """
        on = self.decisions.on
        on(actions.Alert, self._changes.alert)  # adds what has changed since the last success
        on(actions.Report, self._changes.ended)
        on(actions.Ping, self.notifier.ping)
        on(actions.Announce, lambda news: self.recorder.note(news.level, news.text, news.topic))
        on(Note, self.log.note)
        if settings.log_level == "debug":
            on(actions.Waiting, self.log.waiting)

    def _backend(self, settings: Settings) -> Backend:
        """Return the way to the core: a direct call, or in a cluster one through Redis."""
        recovered = self.recorder.recovered
        if not settings.redis:
            return LocalBackend(self.scheduler, recovered)
        from pycron.cluster.backend import RedisBackend  # it needs the optional `redis` package

        return RedisBackend(self.scheduler, recovered, settings, self.poller.post)


def _this_node(settings: Settings, capacity: int, token: str | None) -> Node:
    """Describe this scheduler to the core. `capacity` is how many children it can have at once."""
    return Node(
        token=token or os.urandom(8).hex(),
        name=settings.node_name,
        max_parallel=min(settings.max_parallel or capacity, capacity),
        max_tasks=settings.max_tasks or usable_cpus(),
        tags=frozenset(settings.tags),
        accepts_tasks=settings.accept_tasks or not settings.redis,  # a cluster's node must opt in
    )
