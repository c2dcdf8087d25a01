"""A long-lived scheduler's start, its reloads and its stop, and what it says about itself."""

import os
import signal
import time
from collections.abc import Callable

from pycron import __version__
from pycron.config.discover import Skipped
from pycron.config.load import Loaded
from pycron.control.server import Server
from pycron.core import events
from pycron.daemon import leftovers, load_notes
from pycron.daemon.memory import MemoryTrimmer
from pycron.daemon.pidfile import PidFile
from pycron.daemon.reload import FileWatch, Jobs, Reload, Reloader
from pycron.daemon.requests import Requests
from pycron.daemon.service import Service
from pycron.daemon.tasks import TaskFeed
from pycron.diagnostics.checkups import Checkups
from pycron.diagnostics.faults import SWAP_SECONDS, FaultReport, faults_of_files
from pycron.diagnostics.heartbeat import Heartbeat
from pycron.journal.ownership import Ownership
from pycron.journal.restart import Recovered
from pycron.journal.writer import START_TIMEOUT
from pycron.model.concern import Fault
from pycron.model.history import Topic
from pycron.model.requests import Reloaded, Shutdown
from pycron.model.run import TASKS
from pycron.model.scheduler import SchedulerInfo
from pycron.recording.state_dir import StateDirKeeper
from pycron.runtime import signals
from pycron.runtime.part import EverySecond, Part
from pycron.text import plural, valid

_LOAD_PATIENCE, _LARGE_LOAD_PATIENCE = 0.5, 5.0
_JOURNAL_PATIENCE = 60


class Lifetime(EverySecond):
    def __init__(
        self, service: Service, reloader: Reloader, ownership: Ownership | None, pid_file: PidFile
    ) -> None:
        super().__init__(self._tick)
        self._service, self._reloader, self._note = service, reloader, service.recorder.note
        self._pid_file, self._zone = pid_file, reloader.loader.zone
        self._skipped: set[Skipped] = set()
        self._load_errors: list[str] = []
        self._started_at = time.time()
        self._is_stopping = False
        self._had_jobs = _was_emptied(service.recorder.recovered)
        self._feed = TaskFeed(
            service.journal, service.poller, service.decisions, service.node.max_tasks
        )
        checkups = Checkups(service)
        requests = Requests(
            decisions=service.decisions,
            state=service.scheduler.state,
            journal=service.journal,
            log=service.log,
            is_clustered=bool(service.settings.redis),
            fault=lambda: service.failure or service.directory.fault,
            check_queue=self._feed.poke,
            check_jobs=checkups.answer,
            reload=self._reload,
            stop=self._stop_as_asked,
        )
        self._file_faults: dict[str, Fault] = {}
        self._faults = self._watch_for_faults()
        parts = [self._feed, self, *_ports(service), checkups, self._faults, Heartbeat(service)]
        self._watch = FileWatch(reloader, service.poller, self._on_change)
        parts += self._watch, MemoryTrimmer()
        if ownership:
            server = Server(ownership.folder, service.poller, requests.serve)
            parts += (
                server,
                StateDirKeeper(
                    ownership, service.recorder, server, self._users_paths(), self._give_way
                ),
            )
        self.loop = service.loop(parts, service.report_failure)
        service.signals.on(signals.RELOAD, self._reload_on)
        service.signals.on(signals.STOP, self._stop_on)
        service.journal.on_fresh_start = lambda: service.poller.post(self._restate)

    def _watch_for_faults(self) -> FaultReport:
        service = self._service
        faults = FaultReport(service.decisions.send)
        here = f" of {service.node.name}" if service.settings.redis else ""
        faults.watch(f"journal{here}", lambda: service.journal.fault, _JOURNAL_PATIENCE)
        faults.watch(f"failure{here}", lambda: service.failure)
        faults.watch("directory", lambda: service.directory.fault, SWAP_SECONDS)
        faults.sources.append(lambda: self._file_faults)
        faults.sources.append(lambda: service.alerts.faults(here))
        return faults

    def begin(self, first: Reload) -> None:
        service, settings = self._service, self._service.settings
        zone = self._reloader.loader.zone.name
        where = f"journal in {settings.state_dir}" if settings.state_dir else "no journal"
        leftovers.note_crash(service, service.recorder.recovered)
        started = f"started: pycron {__version__}, pid {os.getpid()}, {zone}, {where}"
        self._note("info", started, Topic.STARTED)
        if settings.state_warning:
            self._note("warning", settings.state_warning)
        self._take(*first, is_first=True)
        recovered, service.recorder.recovered = service.recorder.recovered, Recovered()
        leftovers.take_over(service, recovered)
        service.decisions.send(events.Boot())
        service.alerts.resume(recovered.outbox, service.job_named)
        self._faults.report()
        service.decisions.decide()
        # Whoever gets an answer from the socket expects to find the jobs in the journal.
        service.journal.flush(_LARGE_LOAD_PATIENCE if len(service.jobs) > 1000 else _LOAD_PATIENCE)

    def close(self, deadline: float) -> None:
        self._note("info", "stopped", Topic.STOPPED)
        self._describe_self(stopped_at=time.time())
        self._pid_file.remove()

    def _tick(self) -> None:
        if cause := self._service.log.take_loss():
            loss = f"the log is losing lines: {cause}; the journal has the output"
            self._service.recorder.warn("log", loss)
        if self._service.runner.live_count:
            self._service.recorder.progress.save()  # for when they were last seen alive

    def _on_change(self, reload: Reload) -> None:
        if not self._is_stopping:
            self._take(*reload)
            self._faults.report()
            self._service.decisions.decide()

    def _users_paths(self) -> list[str]:
        return [
            *self._reloader.loader.files.named.values(),
            self._service.settings.directory or "/",
        ]

    def _give_way(self) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            self.loop.stop()

    def _reload_on(self, number: signal.Signals) -> None:
        self._service.log.signalled(number)
        self._reload()

    def _stop_as_asked(self, request: Shutdown) -> None:
        if not self._is_stopping:  # asking twice must not cut the jobs' grace short
            self._stop(f"`pycron stop` by {request.by}")
        if request.now:
            self.loop.stop()

    def _stop_on(self, number: signal.Signals) -> None:
        self._service.log.signalled(number)
        self._stop(number.name)

    def _stop(self, cause: str) -> None:
        self.loop.stop()
        if not self._is_stopping:
            self._is_stopping, live = True, self._service.runner.live_count
            waiting = f"; waiting for {plural(live, 'run')} (signal again to end them now)"
            self._note("info", f"stopping on {cause}{waiting if live else ''}", Topic.STOPPING)

    def _reload(self, respond: Callable[[Reloaded], None] | None = None) -> None:
        service = self._service

        def on_load(reload: Reload) -> None:
            if respond:
                service.journal.flush(START_TIMEOUT)
                respond(_reload_reply(len(service.jobs), reload.loaded))

        service.directory.follow()
        self._watch.reload(on_load)

    def _take(self, jobs: Jobs | None, loaded: Loaded, *, is_first: bool = False) -> None:
        self._follow_zone()
        self._report_problems(loaded)
        self._file_faults = faults_of_files(loaded)
        self._had_jobs |= bool(loaded.jobs)
        if self._had_jobs and jobs is not None and not (loaded.jobs or self._file_faults):
            self._file_faults["jobs"] = Fault("a reload has left no job at all", SWAP_SECONDS)
        if jobs is not None:
            before = self._service.jobs
            self._service.load(jobs, loaded.jobs.values(), is_first=is_first)
            load_notes.note(self._service.recorder, None if is_first else before, jobs)
            self._service.log.loaded(jobs)
        self._describe_self()

    def _follow_zone(self) -> None:
        if (zone := self._reloader.loader.zone) is not self._zone:
            self._zone = zone
            self._service.log.use_zone(zone)
            self._note("info", f"the time zone is now {zone.name}")

    def _report_problems(self, loaded: Loaded) -> None:
        for problem in loaded.problems[:200]:
            self._service.log.problem(problem)
        for skipped in [each for each in loaded.skipped if each not in self._skipped]:
            self._note("warning", f"skipped {skipped.path}: {skipped.reason}")
        self._skipped = set(loaded.skipped)
        self._load_errors = [valid(str(error).partition("\n")[0]) for error in loaded.errors[:5]]
        if loaded.errors:
            is_tolerant = self._reloader.loader.dialect.survives_bad_lines
            drops_lines = is_tolerant and any(error.line for error in loaded.errors)
            effect = "those lines do not run" if drops_lines else "the last good version stays"
            self._note("error", f"{plural(len(loaded.errors), 'error')} in the files; {effect}")

    def _describe_self(self, stopped_at: float | None = None) -> None:
        settings, node = self._service.settings, self._service.node
        reading = ("system", "dialect", "discover", "spool")
        self._service.journal.batch.scheduler = SchedulerInfo(
            pid=os.getpid(),
            token=node.token,
            node=node.name,
            version=__version__,
            timezone=self._reloader.loader.zone.name,
            files=list(self._reloader.loader.files.named.values()),
            reading={key: getattr(settings, key) for key in reading},
            errors=self._load_errors,
            cluster=settings.cluster if settings.redis else None,
            started_at=self._started_at,
            stopped_at=stopped_at,
        )

    def _restate(self) -> None:
        """Tell a journal that starts afresh all that the old one knew of the present."""
        self._service.journal.batch.jobs = self._service.jobs
        self._describe_self()
        self._service.decisions.backend.restate()
        self._feed.poke()


def _ports(service: Service) -> list[Part]:
    ports: list[Part] = []
    if address := service.settings.web:
        from pycron.endpoints.dashboard import dashboard_at

        ports.append(dashboard_at(address, service))
    if address := service.settings.metrics:
        from pycron.endpoints.metrics.server import MetricsServer

        ports.append(MetricsServer(service, address))
    return ports


def _was_emptied(recovered: Recovered) -> bool:
    """A restart does not make up for a reload that left no job."""
    states = (each for each in recovered.records.job_states if each.job == TASKS)
    return any(each.subject == "jobs" and each.is_open for one in states for each in one.concerns)


def _reload_reply(jobs: int, loaded: Loaded) -> Reloaded:
    problems = [str(problem.masked()) for problem in loaded.problems[:50]]
    return Reloaded(jobs, len(loaded.errors), problems)
