"""The core's one entrance: events and the time in, actions out."""

from collections.abc import Iterable

from pycron.clock import NEVER, Now
from pycron.core import events, policies, recovery, requests, runs, slots
from pycron.core.actions import Action, Admitted, Announce, Drained, Reply, Stop
from pycron.core.desk import Desk, Node, View
from pycron.core.dispatch import Dispatcher
from pycron.core.events import Event
from pycron.core.policies import Gap
from pycron.core.tasks import TaskIntake
from pycron.errors import NotFoundError, PycronError
from pycron.model.options import DEFAULTS, Options
from pycron.model.run import KILLED, RUNNING, Run
from pycron.schedule.triggers import Reboot
from pycron.units import rough_duration


class Scheduler:
    """After `handle`, store `board.changes()` and commit them, and only then act."""

    def __init__(self, node: Node, task_defaults: Options = DEFAULTS) -> None:
        self.desk = Desk(node, task_defaults)
        self.board = self.desk.board
        self._dispatcher = Dispatcher(self.desk)
        self._intake = TaskIntake(self.desk)
        self._gap = policies.STALL
        self._draining = False

    def see(self, view: View) -> None:
        if view != self.desk.view:
            self.desk.view = view
            self.board.ready.rebuild()

    def handle(self, batch: Iterable[Event], now: Now) -> list[Action]:
        desk = self.desk
        desk.now, desk.actions, self._gap = now.wall, [], policies.STALL
        for event in batch:
            self._apply(event)
        self._settle()
        return desk.actions

    def deadline(self) -> float:
        """The wall time at which `handle` has work even if nothing happens."""
        if self._draining:
            return NEVER
        board = self.board
        slot = board.slots.earliest() if self.desk.view.claims else NEVER
        return min(
            slot, board.delays.earliest(), board.pauses.earliest(), self._dispatcher.next_offer
        )

    def _settle(self) -> None:
        desk, board = self.desk, self.board
        if not self._draining:
            if self.deadline() <= desk.now:
                self._fire_timers()
            self._dispatcher.start_ready()
            self._intake.ask_if_low()
        self._dispatcher.explain_waits()
        for run in map(board.runs.__getitem__, board.stopping):
            if run.owner == desk.node.token:
                desk.actions.append(Stop(run.id, KILLED, run.stop_requested or ""))

    def _fire_timers(self) -> None:
        desk, board = self.desk, self.board
        for until, name in board.pauses.pop_due(desk.now):
            if board.standing(name).paused_until == until:
                requests.set_pause(desk, name, None)
        for due, run_id in board.delays.pop_due(desk.now):
            run = board.runs.get(run_id)
            # A node that lacks the job leaves the decision to one that has it.
            if run and run.not_before == due and (job := desk.job_of(run)):
                if run.started_at is None:
                    runs.admit(desk, job, run._replace(not_before=None, waited=None))
                else:  # it had been admitted before the machine refused it
                    board.put_run(run._replace(not_before=None, started_at=None))
        if desk.view.claims:
            slots.claim_due(desk, self._gap)

    def _apply(self, event: Event) -> None:
        desk, board = self.desk, self.board
        match event:
            case events.Spawned():
                if run := self._own(event.run):
                    board.put_run(run._replace(pid=event.pid, started_at=event.at))
            case events.Ended():
                self._end(event)
            case events.Refused():
                if run := self._own(event.run):
                    recovery.requeue(desk, run, event.reason)
            case events.Admit():
                self._intake.admit(event)
            case events.Load():
                self._load(event)
            case events.Boot():
                self._boot()
            case events.Drain():
                self._draining = True
                desk.actions.append(Drained())
            case events.ClockStep():
                self._step_clock(event.seconds)
            case events.Outage():
                self._gap = Gap(event.reason, 1, 1, patience=1)
            case events.Survived():
                recovery.adopt_survivor(desk, event)
            case events.Evict():
                recovery.evict(desk, event)
            case events.Reclaim():
                recovery.reclaim(desk, event.run)
            case _:
                self._answer(event)

    def _own(self, run_id: int) -> Run | None:
        run = self.board.runs.get(run_id)
        return run if run and run.state == RUNNING and run.owner == self.desk.node.token else None

    def _end(self, ended: events.Ended) -> None:
        if run := self._own(ended.run):
            run = policies.concluded(run, ended.job.options, ended)
            runs.close(self.desk, self.desk.jobs.get(run.job, ended.job), run, ended.tail)

    def _load(self, event: events.Load) -> None:
        desk = self.desk
        if desk.jobs and not desk.view.peers:
            self._settle()  # this second still belongs to the old jobs
        slots.load(desk, event.jobs)
        if desk.view.claims:
            floor = int(desk.now) if event.floor is None else event.floor
            slots.adopt(desk, floor, event.after_downtime)

    def _boot(self) -> None:
        desk = self.desk
        # Not sooner: the cluster may have taken tasks that a crash left in this node's inbox.
        desk.actions.append(Admitted(shared=False))
        for job in desk.jobs.values():
            is_for_here = not desk.view.peers or desk.node.tags.issuperset(job.options.tags)
            if isinstance(job.schedule, Reboot) and job.options.enabled and is_for_here:
                runs.enqueue(desk, job, desk.now, "reboot", job.options.initial_delay or 0)

    def _step_clock(self, seconds: float) -> None:
        desk = self.desk
        direction = "ahead" if seconds > 0 else "back"
        jump = f"the clock jumped {rough_duration(abs(seconds))} {direction}"
        desk.actions.append(Announce(jump))
        if not desk.view.peers:
            slots.shift_delays(desk, seconds)
        if seconds > 0:
            self._gap = Gap(jump)
        elif desk.view.claims:
            slots.follow_clock_back(desk, -seconds)

    def _answer(self, request: events.Request) -> None:
        try:
            if self._draining and isinstance(request, events.Trigger):
                raise PycronError("the scheduler is stopping")
            if isinstance(request, events.Kill):
                self._intake.cancel(request)
            body = requests.answer(self.desk, request)
        except PycronError as error:
            missing = isinstance(error, NotFoundError)
            body = {"error": error.message, "hint": error.hint, "not_found": missing}
        self.desk.actions.append(Reply(request.ticket, body))
