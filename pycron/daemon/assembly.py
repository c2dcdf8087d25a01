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
_JOURNAL_FAULT_SECONDS = 60  # a shorter fault is no concern
_MOST_PROBLEMS_IN_REPLY = 50


class Assembly:
    """Builds the parts of `pycron run`, and says in which order they hear of a start or a reload.

    As with the engine, no part is ever given it.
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
        self._after_reload: list[Callable[[], None]] = [self._monitor.renew]  # `_fleet` adds one
        self._failures = Failures(engine.recorder, log)
        self._warnings = ReloadWarnings(engine.scheduler.state)
        self._programs = self._program_watch()
        self._faults = self._fault_report()
        parts = [
            self._feed,
            self._description,
            EverySecond(engine.directory.follow, lambda: engine.directory.fault or must_poll()),
            EverySecond(engine.recorder.note_log_loss, log.has_loss),
            # So that after a crash, the bookmark says when the runs were last seen alive.
            EverySecond(engine.recorder.progress.save, lambda: engine.runner.live_count),
            self._watch,
            *self._dashboard(),
            *self._metrics(),
            self._checkups,
            self._programs,
            self._faults,
            *self._heartbeat(),
            MemoryTrimmer(),
            self._restarter,
            *self._state_directory(ownership),
            *self._fleet(),  # after the control socket, which its first report asks
        ]
        self.loop = engine.loop(parts, self._failures.report)
        engine.signals.on(signals.RELOAD, self._reload_on_signal)
        engine.signals.on(signals.STOP, self._stopping.on_signal)
        engine.journal.on_fresh_start = partial(engine.poller.post, self._restate)

    def begin(self, first: LoadResult, handover: Handover | None) -> None:
        """Load the jobs, take over what the last scheduler left, and make the first decision."""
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
        engine.supervisor.reap()  # a run that has just ended must not cost a slot its turn
        engine.decisions.send(Boot(is_restart))
        engine.alerts.resume(recovered.outbox, engine.jobs.formerly_named)
        self._programs.begin(recovered.programs, read_clocks())
        self._faults.report()
        engine.decisions.decide()
        self._monitor.start()
        # Whoever gets an answer from the socket expects to find the jobs in the journal.
        is_large = len(engine.jobs.current()) > _LARGE_LOAD
        timeout = _LARGE_LOAD_TIMEOUT if is_large else _LOAD_TIMEOUT
        engine.journal.flush(0 if is_restart else timeout)  # a restart finds them there

    def _take_reload(self, result: LoadResult) -> None:
        """Put a reload into effect, unless the scheduler is stopping."""
        if self._stopping.has_begun:
            return
        if result.jobs is not None:
            self._warnings.predict(result.jobs)
        self._loading.take_reload(result)
        self._description.describe(self._loading.errors)
        self._faults.report()
        self._engine.decisions.decide()
        for tell in self._after_reload:
            tell()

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

        self._engine.directory.follow()
        self._watch.reload(then=reply)

    def _restate(self) -> None:
        """Write the present state again, since the journal was replaced by an empty one."""
        self._engine.journal.batch.jobs = self._engine.jobs.current()
        self._description.describe(self._loading.errors)
        self._engine.decisions.backend.restate()
        self._programs.restate()
        self._feed.poke()

    def _watched(self) -> Iterator[Watched]:
        """Yield every path that a part polls, so that the change monitor can watch it instead.

        The monitor's thread calls this.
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

    def _program_watch(self) -> ProgramWatch:
        """Build the part that notices, ahead of its slot, that a job's program has gone."""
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

    def _fault_report(self) -> FaultReport:
        """Build the part that tells the core of the scheduler's own faults, from all sources."""
        engine = self._engine
        of_node = self._of_node
        report = FaultReport(engine.decisions.send)
        # Each has a subject, its fault if there is one, and any seconds that this must last.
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

    def _state_directory(self, ownership: Ownership | None) -> list[Part]:
        """Return the control socket's server, and the part that keeps the directory in place."""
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
        give_way = self._stopping.give_way
        keeper = StateDirKeeper(
            ownership, engine.recorder, server, users_paths, give_way, self._monitor.must_poll
        )
        return [server, keeper]

    def _heartbeat(self) -> list[Part]:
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

    # The endpoints are imported only when they are asked for, so that they cost others no memory.

    def _fleet(self) -> list[Part]:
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

    def _dashboard(self) -> list[Part]:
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

    def _metrics(self) -> list[Part]:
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
