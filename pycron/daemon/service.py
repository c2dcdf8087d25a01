"""The scheduler's parts, wired together, and what each of the core's actions means."""

import itertools
import os
import time
from collections.abc import Sequence
from functools import partial

from pycron import __version__
from pycron.config.discover import Skipped
from pycron.config.load import Loaded
from pycron.control import protocol
from pycron.control.server import Respond, Server
from pycron.core import actions, events, tasks
from pycron.core.actions import Decision
from pycron.core.desk import Node
from pycron.core.scheduler import Scheduler
from pycron.daemon.backend import Backend, LocalBackend
from pycron.daemon.inbox import TaskFeed
from pycron.daemon.log import Log
from pycron.daemon.reload import Jobs, Reloader
from pycron.daemon.runner import Runner
from pycron.daemon.sidecars import Sidecars
from pycron.journal.location import JOURNAL
from pycron.journal.writer import START_PATIENCE, Recovered, Writer
from pycron.model.job import task_job
from pycron.model.run import QUEUED, RUNNING, Chunk, Note, Trim
from pycron.model.settings import Settings
from pycron.notify.courier import Courier
from pycron.notify.notifier import Notifier
from pycron.process.environment import Environments
from pycron.process.poller import Poller
from pycron.process.spawn import Launcher
from pycron.process.supervisor import Supervisor
from pycron.text import plural, valid

_LOAD_PATIENCE = 5.0


class Service:
    def __init__(self, settings: Settings, reloader: Reloader, poller: Poller, log: Log) -> None:
        self.settings, self.reloader, self.poller, self.log = settings, reloader, poller, log
        self.events: list[events.Event] = []
        self.is_drained = False
        self._jobs: Jobs = {}
        self._skipped: set[Skipped] = set()
        self._load_errors: list[str] = []
        self._replies: dict[int, Respond] = {}
        self._tickets = itertools.count(1)
        self._started_at = time.time()

        path = settings.state_dir and os.path.join(settings.state_dir, JOURNAL)
        self.journal = Writer(path, settings, lambda *note: poller.post(partial(self.note, *note)))
        recovered = self.journal.recover()
        self.journal.on_fresh_start = lambda: poller.post(self._restate)
        launcher = Launcher(Environments(settings.keep_env))
        self.node = _this_node(settings, launcher.capacity)
        self.supervisor = Supervisor(poller, launcher, log)
        courier = Courier(self.supervisor, self.node.token, self.warn)
        self.notifier = Notifier(courier, self.journal, settings, self.warn)
        self.runner = Runner(self.supervisor, self.notifier, log, self.events, self.save_output)
        self.feed = TaskFeed(self.journal, poller, self.events, tasks.window(self.node.max_tasks))
        self.sidecars = Sidecars(settings, self.supervisor, self.node.token, self.warn)
        self.server = self._listen()
        self.backend = self._choose_backend(recovered)
        self._recovered = recovered

    def _listen(self) -> Server | None:
        if not self.settings.state_dir:
            return None
        try:
            return Server(self.settings.state_dir, self.poller, self._serve)
        except OSError as error:
            self.note(
                "warning", f"no control socket, so no trigger, kill or pause: {error.strerror}"
            )
            return None

    def _choose_backend(self, recovered: Recovered) -> Backend:
        core = Scheduler(self.node, self.reloader.loader.defaults)
        if not self.settings.redis:
            return LocalBackend(core, recovered)
        from pycron.cluster.backend import RedisBackend

        return RedisBackend(core, recovered, self.settings, self.poller.post)

    def begin(self, loaded: Loaded) -> None:
        recovered, self._recovered = self._recovered, Recovered([], [], 0, [], {})
        zone = self.reloader.loader.zone.name
        where = f"journal in {self.settings.state_dir}" if self.settings.state_dir else "no journal"
        self.note("info", f"started: pycron {__version__}, pid {os.getpid()}, {zone}, {where}")
        if self.settings.state_warning:
            self.note("warning", self.settings.state_warning)
        self._take(self.reloader.share(loaded.jobs), loaded, is_first=True)
        self._recover_runs(recovered)
        self.events.append(events.Boot())
        self.notifier.resume(recovered.outbox, self._jobs, self.reloader.loader.defaults)
        self.exchange(patience=_LOAD_PATIENCE if len(self._jobs) > 1000 else START_PATIENCE)
        self.sidecars.start_missing()

    def _recover_runs(self, recovered: Recovered) -> None:
        previous = recovered.facts.get("scheduler") or {}
        owners = {run.owner for run in recovered.runs if run.owner}
        if self.settings.redis:
            # The journal also mirrors other nodes' runs, and may have been copied from one.
            owners &= {previous.get("token")} if previous.get("node") == self.node.name else set()
        running = [run for run in recovered.runs if run.state == RUNNING and run.owner in owners]
        defaults = self.reloader.loader.defaults
        self.runner.adopt_survivors(
            (run, self._jobs.get(run.job) or task_job(run.job, run.task, defaults))
            for run in running
        )
        ending = "stopped" if previous.get("stopped_at") else "died"
        self.events += [events.Evict(owner, f"the scheduler {ending}") for owner in sorted(owners)]

    def note(self, level: str, text: str) -> None:
        """For the log, and for `why`."""
        self.log.say(level, text)
        self.journal.batch.notes.append(Note(time.time(), level, valid(text)))

    def warn(self, key: str, text: str) -> None:
        if self.log.may_repeat(key):
            self.note("warning", text)

    def save_output(self, items: Sequence[Chunk | Trim]) -> None:
        self.journal.batch.add_output(items)
        self.backend.share(items)

    def exchange(self, patience: float = START_PATIENCE) -> None:
        batch = self.events[:]
        self.events.clear()
        for decision in self.backend.exchange(batch):
            self.carry_out(decision, patience)

    def carry_out(self, decision: Decision, patience: float = START_PATIENCE) -> None:
        batch = self.journal.batch
        batch.add(decision.runs, decision.standings)
        batch.add_output(decision.output)
        batch.facts.update(decision.facts)
        for run in decision.runs if self.settings.log_level == "debug" else ():
            if run.state == QUEUED and run.waited:
                self.log.say("debug", run.waited, {"job": run.job, "run": run.id})
        kinds = set(map(type, decision.actions))
        if actions.Start in kinds or actions.Reply in kinds or patience > START_PATIENCE:
            self.journal.flush(patience)
        for action in decision.actions:
            self._act(action)

    def _act(self, action: actions.Action) -> None:
        match action:
            case actions.Start():
                self.runner.unstarted.append(action)
            case actions.Report():
                self.log.finished(action.run, action.job)
                self.runner.reported(action.run)
            case actions.Stop():
                self.runner.stop(action)
            case actions.Alert():
                self.notifier.alert(action, self.node.name)
            case actions.Announce():
                self.note(action.level, action.text)
            case actions.Reply():
                # A commit that Redis confirms late may repeat an answer.
                if respond := self._replies.pop(action.ticket, None):
                    respond(action.body)
            case actions.WantTasks():
                self.feed.read()
            case actions.Admitted():
                self.feed.admitted()
            case actions.Drained():
                self.is_drained = True

    def _serve(self, request: protocol.Message, respond: Respond) -> None:
        self.log.say("debug", f"control request: {request['command']}")
        if request["command"] == "status":
            respond({"fault": self.backend.fault, "journal_fault": self.journal.fault})
        elif request["command"] == "tasks":
            self.feed.poke()
            respond({})
        elif request["command"] == "reload":
            self.reload(respond)
        else:
            self._replies[ticket := next(self._tickets)] = respond
            self.events.append(protocol.to_event(ticket, request))

    def reload(self, respond: Respond | None = None) -> None:
        def on_load(jobs: Jobs | None, loaded: Loaded) -> None:
            self._take(jobs, loaded)
            self.exchange()
            if respond:
                self.journal.flush(START_PATIENCE)
                problems = [str(problem) for problem in loaded.problems[:50]]
                respond(
                    {"jobs": len(self._jobs), "errors": len(loaded.errors), "problems": problems}
                )

        self.reloader.reload(self.poller, on_load)

    def _take(self, jobs: Jobs | None, loaded: Loaded, *, is_first: bool = False) -> None:
        for problem in loaded.problems[:200]:
            self.log.problem(problem)
        for skipped in [each for each in loaded.skipped if each not in self._skipped]:
            self.note("warning", f"skipped {skipped.path}: {skipped.reason}")
        self._skipped = set(loaded.skipped)
        self._load_errors = [valid(str(error).partition("\n")[0]) for error in loaded.errors[:5]]
        if loaded.errors:
            is_tolerant = self.reloader.loader.dialect.survives_bad_lines
            effect = "those lines do not run" if is_tolerant else "the last good version stays"
            self.note("error", f"{plural(len(loaded.errors), 'error')} in the files; {effect}")
        if jobs is not None:
            self._jobs = self.journal.batch.jobs = jobs
            # Other shards' jobs name secret variables too.
            self.supervisor.launcher.environments.reset([*jobs.values(), *loaded.jobs.values()])
            self.events.append(events.Load(jobs, after_downtime=is_first))
            self.note("info", f"{'loaded' if is_first else 'reloaded'} {plural(len(jobs), 'job')}")
            self.log.loaded(jobs)
        self.describe_self()

    def describe_self(self, stopped_at: float | None = None) -> None:
        self.journal.batch.facts["scheduler"] = {
            "pid": os.getpid(),
            "token": self.node.token,
            "node": self.node.name,
            "version": __version__,
            "timezone": self.reloader.loader.zone.name,
            "files": [
                path if path == "-" else os.path.abspath(path) for path in self.settings.paths
            ],
            "reading": {
                key: getattr(self.settings, key)
                for key in ("system", "dialect", "discover", "spool")
            },
            "errors": self._load_errors,
            "cluster": self.settings.cluster if self.settings.redis else None,
            "started_at": self._started_at,
            "stopped_at": stopped_at,
        }

    def _restate(self) -> None:
        self.journal.batch.jobs = self._jobs
        self.describe_self()
        self.backend.restate()
        self.feed.poke()


def _this_node(settings: Settings, capacity: int) -> Node:
    return Node(
        token=os.urandom(8).hex(),
        name=settings.node or os.uname().nodename,
        max_parallel=min(settings.max_parallel or capacity, capacity),
        max_tasks=settings.max_tasks or os.cpu_count() or 1,
        tags=frozenset(settings.tags),
        accepts_tasks=settings.accept_tasks or not settings.redis,
    )
