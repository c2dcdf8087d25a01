"""Wiring together a long-lived scheduler: the engine, and all that serves and watches it.

The engine is the parts that run jobs, around the core, which makes the decisions. A handover is
what the last scheduler passed on in a restart. A fault is something wrong with the scheduler
itself, which the core turns into a concern for `status` and for alerts.
"""

import os
import signal
from collections.abc import Callable, Iterator
from functools import partial

from pycron.clock import read_clocks
from pycron.control.server import Server
from pycron.core.actions import Report
from pycron.core.events import Boot
from pycron.daemon.description import Description
from pycron.daemon.engine import Engine
from pycron.daemon.handover import Handovers
from pycron.daemon.leftovers import Leftovers
from pycron.daemon.loading import Loading
from pycron.daemon.memory import MemoryTrimmer
from pycron.daemon.pidfile import PidFile
from pycron.daemon.reload import FileWatch, LoadResult, Reloader
from pycron.daemon.reload_warnings import ReloadWarnings
from pycron.daemon.requests import Requests
from pycron.daemon.restart import Restarter
from pycron.daemon.stopping import Stopping
from pycron.daemon.tasks import TaskFeed
from pycron.diagnostics.checkups import Checkups
from pycron.diagnostics.faults import SWAP_SECONDS, Failures, FaultReport
from pycron.diagnostics.heartbeat import Heartbeat
from pycron.diagnostics.program_files import ProgramFiles
from pycron.diagnostics.program_survey import Survey
from pycron.diagnostics.program_watch import ProgramWatch
from pycron.environment import Environments
from pycron.journal.ownership import Ownership
from pycron.journal.writer import START_TIMEOUT
from pycron.log.log import Log
from pycron.model.concern import Fault
from pycron.model.handover import Handover
from pycron.model.history import Note
from pycron.model.requests import Reloaded
from pycron.model.settings import Settings
from pycron.notify.messages import heartbeat_job
from pycron.recording.state_dir import StateDirKeeper, watched_in
from pycron.runtime import signals
from pycron.runtime.change_monitor import ChangeMonitor
from pycron.runtime.part import EverySecond, Part
from pycron.runtime.watched import Watched

# How long the start waits for the jobs to be in the journal.
_LOAD_TIMEOUT = 0.5
_LARGE_LOAD_TIMEOUT = 5.0
_LARGE_LOAD = 1000  # jobs
_JOURNAL_FAULT_SECONDS = 60  # a journal fault must last this long to become a concern
_MOST_PROBLEMS_IN_REPLY = 50


class Assembly:
    """Builds the parts of `pycron run`, and says in which order they hear of a start or a reload.

    No part is ever given the `Assembly` itself: each gets only what it uses.
    """

    def __init__(
        self,
        settings: Settings,
        log: Log,
        reloader: Reloader,
        ownership: Ownership | None,
        pid_file: PidFile,
        handover: Handover | None,
    ) -> None:
        self._settings = settings
        self._loader = reloader.loader
        token = handover.token if handover else None
        engine = Engine(settings, log, self._loader.defaults, ownership, token)
        self._engine = engine
        self._handovers = Handovers(
            settings,
            token=engine.node.token,
            reloader=reloader,
            jobs=engine.jobs,
            supervisor=engine.supervisor,
            live=engine.live_runs,
            survivors=engine.survivors,
            notifier=engine.notifier,
        )
        self._restarter = Restarter(
            settings,
            parts=lambda: self.loop.parts,
            handovers=self._handovers,
            decisions=engine.decisions,
            output=engine.output,
            outbox=engine.outbox,
            helpers=engine.helpers,
            recorder=engine.recorder,
            signals=engine.signals,
            log=log,
        )
        self._loading = Loading(self._loader, engine.jobs, engine.recorder, log)
        self._monitor = ChangeMonitor(engine.poller, self._watched)
        must_poll = self._monitor.must_poll
        self._watch = FileWatch(reloader, engine.poller, self._take_reload, must_poll)
        self._description = Description(
            settings, engine.node, self._loader, engine.recorder, pid_file
        )
        self._stopping = Stopping(
            lambda: self.loop.stop(), engine.runner, self._description, engine.recorder, log
        )
        self._feed = TaskFeed(
            engine.journal, engine.poller, engine.decisions, engine.node.max_tasks
        )
        self._checkups = Checkups(
            settings,
            jobs=engine.jobs.current,
            helpers=engine.helpers,
            environments=engine.environments,
            log=log,
        )
        # What to call after each reload. `_fleet_parts` may add to the list.
        self._after_reload: list[Callable[[], None]] = [self._monitor.renew]
        self._failures = Failures(engine.recorder, log)
        self._warnings = ReloadWarnings(engine.scheduler.state)
        self._programs = self._build_program_watch()
        self._faults = self._build_fault_report()
        parts = [  # `EverySecond(chore, is_needed)` does a chore each second while it is needed
            self._feed,
            self._description,
            EverySecond(engine.directory.follow, lambda: engine.directory.fault or must_poll()),
            EverySecond(engine.recorder.note_log_loss, log.has_loss),
            # While runs are live, keep saving the bookmark, a small file beside the journal. After
            # a crash, it tells the next scheduler when those runs were last seen alive.
            EverySecond(engine.recorder.progress.save, lambda: engine.runner.live_count),
            self._watch,
            *self._dashboard_parts(),
            *self._metrics_parts(),
            self._checkups,
            self._programs,
            self._faults,
            *self._heartbeat_parts(),
            MemoryTrimmer(),
            self._restarter,
            *self._state_directory_parts(ownership),
            *self._fleet_parts(),  # last, since its first report queries the control socket
        ]
        self.loop = engine.loop(parts, self._failures.report)
        engine.signals.on(signals.RELOAD, self._reload_on_signal)
        engine.signals.on(signals.STOP, self._stopping.on_signal)
        engine.journal.on_fresh_start = partial(engine.poller.post, self._refill_journal)

    def begin(self, first: LoadResult, handover: Handover | None) -> None:
        """Start the scheduler with the `first` load of its jobs.

        It takes over the runs and alerts that the last scheduler left, and then asks the core for
        its first decision. `handover` is given only after `pycron restart`.
        """
        engine = self._engine
        recovered = engine.recorder.take_recovered()
        is_clustered = bool(self._settings.redis)
        is_restart = handover is not None
        if handover:
            self._description.note_restart(recovered.scheduler, handover)
        else:
            self._description.note_start(recovered.scheduler)
        self._loading.take_first(first, recovered, is_clustered=is_clustered, is_restart=is_restart)
        self._description.describe(self._loading.errors)
        if handover:
            reply_to_caller = self._handovers.take_over(handover)
            engine.poller.post(reply_to_caller)  # once the loop runs
        leftovers = Leftovers(recovered, engine.jobs, engine.decisions, is_clustered=is_clustered)
        leftovers.take_over(engine.node, engine.live_runs, engine.survivors, engine.journal)
        # Reap before deciding. A run that has just exited would otherwise count as still running,
        # and its job's next run would be taken for an overlap.
        engine.supervisor.reap()
        engine.decisions.send(Boot(is_restart))
        engine.alerts.resume(recovered.outbox, engine.jobs.formerly_named)
        self._programs.begin(recovered.programs, read_clocks())
        self._faults.report()
        engine.decisions.decide()
        self._monitor.start()
        self._write_first_jobs(is_restart=is_restart)

    def _write_first_jobs(self, *, is_restart: bool) -> None:
        """Send the jobs to the journal, and wait a little for them to be written.

        Once the control socket answers, other commands expect to find the jobs there.
        """
        if is_restart:  # the journal already has the last scheduler's jobs
            timeout = 0.0
        elif len(self._engine.jobs.current()) > _LARGE_LOAD:
            timeout = _LARGE_LOAD_TIMEOUT
        else:
            timeout = _LOAD_TIMEOUT
        self._engine.journal.flush(timeout)

    def _take_reload(self, result: LoadResult) -> None:
        """Switch to the jobs of a reload and tell the parts, unless the scheduler is stopping."""
        if self._stopping.has_begun:
            return
        if result.jobs is not None:
            self._warnings.predict(result.jobs)  # for the reply to `pycron reload`
        self._loading.take_reload(result)
        self._description.describe(self._loading.errors)
        self._faults.report()
        self._engine.decisions.decide()
        for callback in self._after_reload:
            callback()

    def _reload_on_signal(self, number: signal.Signals) -> None:
        self._engine.log.signalled(number)
        self._engine.directory.follow()
        self._watch.reload()

    def _reload_on_request(self, respond: Callable[[Reloaded], None]) -> None:
        """Reload for `pycron reload`, and reply once the journal has the new jobs."""

        def reply(result: LoadResult) -> None:
            self._engine.journal.flush(START_TIMEOUT)
            loaded = result.loaded
            problems = [str(each) for each in loaded.problems[:_MOST_PROBLEMS_IN_REPLY]]
            problems += self._warnings.take()
            respond(Reloaded(len(self._engine.jobs.current()), len(loaded.errors), problems))

        self._engine.directory.follow()  # a deploy may have just swapped the working directory
        self._watch.reload(then=reply)

    def _refill_journal(self) -> None:
        """Write each part's present state to the journal again, since the journal is a new one.

        The journal is replaced if it is damaged or deleted while the scheduler runs.
        """
        self._engine.journal.batch.jobs = self._engine.jobs.current()
        self._description.describe(self._loading.errors)
        self._engine.decisions.backend.restate()
        self._programs.restate()
        self._feed.poke()

    def _watched(self) -> Iterator[Watched]:
        """Yield the paths whose changes must wake the scheduler: its directories and crontabs.

        While the change monitor watches them, no part has to poll. The monitor's thread calls this.
        """
        directory = self._settings.directory or os.getcwd()
        yield Watched(directory)
        for path in self._loader.files.paths_that_matter():
            yield Watched(os.path.join(directory, path), contents_matter=True)
        if folder := self._settings.state_dir:
            yield from watched_in(folder)

    @property
    def _of_node(self) -> str:
        """Return the words that name this node in a fault. Outside a cluster there are none."""
        return f" of {self._engine.node.name}" if self._settings.redis else ""

    def _build_program_watch(self) -> ProgramWatch:
        """Build the part that notices that a job's program has gone, before the job is due."""
        engine = self._engine
        environments = Environments(self._settings.keep_env)  # its own, for use on its thread
        watch = ProgramWatch(
            Survey(environments, self._settings.directory, ProgramFiles()),
            node=engine.node,
            here=self._of_node,
            jobs=engine.jobs.current,
            state_of=engine.scheduler.state.of,
            store=lambda job, record: engine.journal.batch.programs.update({job: record}),
            post=engine.poller.post,
        )
        engine.decisions.on(Report, watch.ended)
        return watch

    def _build_fault_report(self) -> FaultReport:
        """Build the part that tells the core of the scheduler's own faults, from all sources."""
        engine = self._engine
        of_node = self._of_node
        report = FaultReport(engine.decisions.send)
        # `watch` takes a subject, a function that returns its fault or None, and for how many
        # seconds the fault must last to count. A source returns several faults, by subject.
        report.watch(f"journal{of_node}", lambda: engine.journal.fault, _JOURNAL_FAULT_SECONDS)
        report.watch(f"failure{of_node}", lambda: self._failures.latest)
        report.watch("directory", lambda: engine.directory.fault, SWAP_SECONDS)
        report.sources.append(lambda: self._loading.faults)
        report.sources.append(lambda: engine.alerts.faults(of_node))
        report.sources.append(self._displacement)
        report.sources.append(lambda: self._programs.faults)
        return report

    def _displacement(self) -> dict[str, Fault]:
        """Return a fault while another node's crontab keeps all of this one's jobs from running."""
        fault = self._engine.decisions.backend.displacement
        return {f"crontab of {self._engine.node.name}": fault} if fault else {}

    def _state_directory_parts(self, ownership: Ownership | None) -> list[Part]:
        """Return the control socket's server, and the part that keeps the state directory in place.

        A scheduler with no state directory, and so no `ownership` of one, has neither.
        """
        if not ownership:
            return []
        engine = self._engine
        requests = Requests(
            decisions=engine.decisions,
            state=engine.scheduler.state,
            journal=engine.journal,
            log=engine.log,
            is_clustered=bool(self._settings.redis),
            failure=lambda: self._failures.latest,
            directory_fault=lambda: engine.directory.fault,
            check_queue=self._feed.poke,
            check_jobs=self._checkups.answer,
            reload=self._reload_on_request,
            restart=self._restarter.on_request,
            stop=self._stopping.on_request,
        )
        server = Server(ownership.folder, engine.poller, requests.serve)
        users_paths = [*self._loader.files.named.values(), self._settings.directory or "/"]
        give_way = self._stopping.give_way  # for when another scheduler takes the directory
        keeper = StateDirKeeper(
            ownership, engine.recorder, server, users_paths, give_way, self._monitor.must_poll
        )
        return [server, keeper]

    def _heartbeat_parts(self) -> list[Part]:
        """Return the part that pings the URL of `--heartbeat`, if there is one."""
        url = self._settings.heartbeat
        if not url:
            return []
        engine = self._engine
        engine.environments.reset([heartbeat_job(url)])  # hides the URL's variable from jobs
        heartbeat = Heartbeat(
            self._settings.state_dir,
            helpers=engine.helpers,
            environments=engine.environments,
            beat=partial(engine.notifier.heartbeat, url),
            warn=engine.recorder.warn,
        )
        return [heartbeat]

    # The endpoints are imported only when they are asked for, so that unused ones cost no memory.

    def _fleet_parts(self) -> list[Part]:
        """Return the part that reports to the other machines of `--fleet`, if that is set."""
        if not (self._settings.fleet and self._settings.state_dir):
            return []
        from pycron.fleet.member import Member

        engine = self._engine
        member = Member(self._settings, engine.node, engine.poller, engine.recorder, engine.alerts)
        engine.decisions.on(Note, lambda _: member.report_soon())
        self._after_reload.append(member.report_soon)
        self._faults.sources.append(partial(member.faults, self._of_node))
        return [member]

    def _dashboard_parts(self) -> list[Part]:
        """Return the parts that serve the dashboard, if `--web` is set."""
        if not self._settings.web:
            return []
        from pycron.endpoints.dashboard import Dashboard

        engine = self._engine
        dashboard = Dashboard(
            self._settings.web,
            self._settings,
            poller=engine.poller,
            helpers=engine.helpers,
            environments=engine.environments,
            warn=engine.recorder.warn,
        )
        return [dashboard, EverySecond(dashboard.keep_address, self._monitor.must_poll)]

    def _metrics_parts(self) -> list[Part]:
        """Return the part that serves Prometheus metrics, if `--metrics` is set."""
        address = self._settings.metrics
        if not address:
            return []
        from pycron.endpoints.metrics.exposition import Exposition
        from pycron.endpoints.metrics.server import MetricsServer
        from pycron.endpoints.metrics.supercronic import SupercronicExposition

        engine = self._engine
        folder = self._settings.state_dir
        style = SupercronicExposition if self._settings.log_style == "supercronic" else Exposition
        exposition = style(folder, engine.node, engine.scheduler.state, engine.jobs.current)
        engine.decisions.on(Report, exposition.count)
        return [MetricsServer(address, exposition, folder, engine.poller, engine.recorder.warn)]
