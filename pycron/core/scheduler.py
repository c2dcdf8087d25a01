"""Is the core's one entrance: it takes events and the time, and returns actions.

A slot is one time at which a job is due, and to claim it is to give it a run or a reason for having
none. It is handed from `due` to `admission`, `dispatch`, `endings` and `outcomes`, in that order.
That records what became of it. `following` then decides the jobs that run after it, and `watching`
raises a concern if its work stays undone. A replay is a rerun or backfill of past slots. A gap says
why the scheduler may have fallen behind. In a cluster, `view.peers` are the live nodes, and only a
node with the crontab in force has `view.claims`. A lone scheduler has no peers, and always claims.
"""

from collections.abc import Sequence
from typing import Any

from pycron.clock import NEVER, Now
from pycron.core import (
    admission,
    boot,
    clock_steps,
    dispatch,
    due,
    edits,
    endings,
    events,
    following,
    loading,
    needs,
    orders,
    pauses,
    recovery,
    replays,
    standings,
    unrecorded,
    watching,
)
from pycron.core.actions import Action, Admitted, Announce, Drained, Reply, Stop
from pycron.core.core import Core, Node, View
from pycron.core.events import Event
from pycron.core.faults import FaultWatch
from pycron.core.lookahead import Lookahead
from pycron.core.tasks import TaskIntake
from pycron.errors import PycronError
from pycron.model.options import DEFAULTS, Options
from pycron.model.orders import Kill, Order
from pycron.model.reason import Why
from pycron.model.requests import Refusal
from pycron.model.run import KILLED, RUNNING
from pycron.units import rough_duration

_MOST_REPLAY_STEPS = 50


class Scheduler:
    """Turns batches of events into actions, and owns the core and its timers.

    After `handle`, store `state.changes()` and commit them, and only then act.
    """

    def __init__(self, node: Node, task_defaults: Options = DEFAULTS, lead: float = 0) -> None:
        """Set up an empty core.

        With a `lead`, slots are decided that many seconds ahead, so that their records are stored
        in time for their processes to start on the second.
        """
        self.core = Core(node, task_defaults)
        self.state = self.core.state
        self._dispatcher = dispatch.Dispatcher(self.core)
        self._intake = TaskIntake(self.core)
        self._faults = FaultWatch(self.core)
        self._lookahead = Lookahead(self.core, lead)
        # The reason to give for any overdue slots, and how late they may still run. Each decision
        # assumes that the scheduler stalled, unless an event gives another cause.
        self._gap = due.STALL
        # One decision takes only so many steps of the replays. If steps are left, this is set to
        # the present, so that another decision follows at once.
        self._continue_replays_at = NEVER
        self._is_draining = False  # the scheduler is stopping
        self._is_left_out_of_cluster = False  # as when this node's clock is too far off
        self._is_quiescing = False  # a restart is near
        self.claimed_through: float | None = None  # every slot due by then has been dealt with

    def see(self, view: View) -> None:
        """Take in which of the cluster's nodes are alive, and whether this one may claim slots."""
        if view == self.core.view:
            return
        self.core.view = view
        # A node is left out if its clock is too far off. It then fires no timer and starts no run.
        is_among_peers = any(peer.token == self.core.node.token for peer in view.peers)
        self._is_left_out_of_cluster = bool(view.peers) and not is_among_peers
        self.core.index.ready.rebuild()  # a run that was not for this node may now be

    def handle(self, batch: Sequence[Event], now: Now) -> list[Action]:
        """Apply the events and all that is due by now, and return the actions to carry out.

        If anything raises, the state's uncommitted changes are undone.
        """
        core = self.core
        core.now = self._lookahead.time_at(now.wall)
        core.actions = []
        core.ended_slots.clear()
        core.released_joins.clear()
        self._gap = due.STALL
        self._continue_replays_at = NEVER
        try:
            for event in batch:
                self._apply(event)
                following.decide_followers(core)
            # Compare with the real clock. `core.now` may already have been moved ahead to a slot,
            # and comparing with that could move it on from slot to slot.
            is_woken_by_timer = not batch and self.deadline() <= now.wall
            if is_woken_by_timer:
                self._lookahead.advance(self._next_slot(), self._next_other_work())
            self._do_what_is_due()
        except BaseException:
            self.state.undo()
            core.index.rebuild_timers()
            raise
        return core.actions

    def deadline(self) -> float:
        """Return the wall time at which `handle` has work even if nothing happens."""
        if not self._is_working:
            return NEVER
        return self._lookahead.deadline(self._next_slot(), self._next_other_work())

    def waits_for_a_slot(self) -> bool:
        """Return whether the next deadline is for a slot, and not another timer."""
        return self.deadline() < NEVER and self._next_slot() <= self._next_other_work()

    @property
    def _is_working(self) -> bool:
        """Return whether this node may fire timers and start runs."""
        return not (self._is_draining or self._is_left_out_of_cluster or self._is_quiescing)

    def _next_slot(self) -> float:
        """Return when the next slot is due, or NEVER if this node may claim none."""
        return self.core.index.due.earliest() if self.core.view.claims else NEVER

    def _next_wait_ends(self) -> float:
        """Return when the next delay, pause or offer to another node runs out."""
        index = self.core.index
        return min(index.delays.earliest(), index.pauses.earliest(), self._dispatcher.offers_end_at)

    def _next_other_work(self) -> float:
        """Return the time of the next timer that is not a slot."""
        review = self.core.index.reviews.earliest() if self.core.view.claims else NEVER
        return min(self._next_wait_ends(), review, self._faults.deadline, self._continue_replays_at)

    def _do_what_is_due(self) -> None:
        """Do all that is now due: fire timers, start runs, review concerns and ask for stops."""
        core = self.core
        if self._is_working:
            self._start_due_work()
        dispatch.explain_waits(core)  # before the review, whose concerns quote these reasons
        if self._is_working:
            self._review_concerns()
        self._ask_for_stops()

    def _start_due_work(self) -> None:
        """Queue the runs that are due, start those that can start, and ask for more tasks."""
        core = self.core
        following.decide_followers(core)
        is_any_timer_due = min(self._next_slot(), self._next_wait_ends()) <= core.now
        if is_any_timer_due:
            self._fire_timers()
        if core.index.replaying and core.view.claims:
            self._advance_replays()
        self.claimed_through = core.now
        self._dispatcher.start_ready()
        self._intake.ask_if_low()

    def _review_concerns(self) -> None:
        """Update the scheduler's own concerns, and on a node that claims slots the jobs' too."""
        self._faults.review()
        if self.core.view.claims:
            watching.review(self.core)
            standings.trim_ledgers(self.core)  # a review may have settled some slots

    def _ask_for_stops(self) -> None:
        """Ask for the process of each killed or replaced run on this node to be stopped."""
        core = self.core
        for run_id in core.index.stopping:
            run = self.state.runs[run_id]
            if run.owner == core.node.token and run.stop_requested:
                core.actions.append(Stop(run.id, KILLED, run.stop_requested))

    def _advance_replays(self) -> None:
        """Advance the replays until each waits for a run.

        Slots that need no run pass at once, and there may be very many. So after a limited number
        of steps the rest is left for the next decision, and other jobs are not held up.
        """
        for _ in range(_MOST_REPLAY_STEPS):
            if not replays.advance(self.core):
                return
            following.decide_followers(self.core)
        self._continue_replays_at = self.core.now

    def _fire_timers(self) -> None:
        """Release the delayed runs, claim the due slots and end the pauses whose time has come."""
        admission.admit_delayed(self.core)
        if self.core.view.claims:
            due.claim_due(self.core, self._gap)
        pauses.end_expired(self.core)
        following.decide_followers(self.core)

    def _apply(self, event: Event) -> None:
        """Hand one event to the rule that deals with it."""
        core = self.core
        match event:
            case events.Ended() | events.Spawned() | events.Refused():
                self._apply_process_event(event)
            case events.Admit():
                self._intake.admit(event)
            case events.Load():
                self._load(event)
            case events.Boot():
                # Allow the first read of this machine's task queue. An earlier read could offer
                # tasks that a crash left in the queue, but that the cluster has already taken.
                core.actions.append(Admitted(shared=False))
                if not event.is_restart:
                    boot.open_slots(core)
            case events.Quiesce():
                self._is_quiescing = event.is_on
                self._gap = due.RESTART  # explains any slots that are overdue when work resumes
            case events.Drain():
                self._is_draining = True
                core.actions.append(Drained())
            case events.ClockStep(is_sleep=True):
                self._wake(event.seconds)
            case events.ClockStep():
                self._step_clock(event.seconds)
            case events.Outage():
                self._gap = due.OUTAGE
            case events.Faults():
                self._faults.set_faults(event.faults)
            case events.Survived():
                recovery.adopt_survivor(core, event)
            case events.Evict():
                recovery.evict(core, event)
            case events.Reclaim():
                recovery.reclaim(core, event)
            case events.RanBefore():
                unrecorded.close_again(core, event.run)
            case order:
                self._answer(order)

    def _apply_process_event(self, event: events.Ended | events.Spawned | events.Refused) -> None:
        """Record that a process started, ended or was refused, if its run is ours."""
        run = self.state.runs.get(event.run)
        is_running_here = run and run.state is RUNNING and run.owner == self.core.node.token
        if run is None or not is_running_here:
            return  # another node has taken it over
        match event:
            case events.Ended():
                endings.finish(self.core, run, event)
            case events.Spawned():
                self.state.put_run(run._replace(pid=event.pid, started_at=event.at))
            case events.Refused():
                recovery.requeue(self.core, run, event.reason)

    def _load(self, event: events.Load) -> None:
        """Switch to newly loaded jobs, at start-up or on a reload.

        In a cluster, only a node with the crontab in force reschedules the stored jobs to match.
        """
        core = self.core
        is_reload_on_lone_machine = core.jobs and not core.view.peers
        if is_reload_on_lone_machine:
            self._do_what_is_due()  # slots that are already due run under the old crontab
        core.load(event.jobs)
        if core.view.claims:  # renames come first, so that all the rest sees the new names
            edits.carry_over(core)
        core.index.rebuild_timers()
        core.stopping_through = event.stopping_through
        if event.after_upgrade:
            self._gap = due.UPGRADE
        if event.after_restart:
            self._gap = due.RESTART
        if event.unrecorded:
            unrecorded.write_off(core, event.unrecorded)
        if core.view.claims:
            new_schedules_after = int(core.now) if event.floor is None else event.floor
            loading.put_in_force(core, new_schedules_after, event.after_downtime)
            self._reconsider_waits()

    def _reconsider_waits(self) -> None:
        """Decide again the slots that wait for other jobs, as a load may change what they await."""
        core = self.core
        with_open_runs = {run.job for run in self.state.runs.values()}
        for name in sorted(with_open_runs & core.jobs.keys()):
            needs.reconsider_waiting(core, core.jobs[name])
        following.reconsider_waiting(core)

    def _wake(self, seconds: float) -> None:
        """Announce that the machine was suspended, and blame that for the slots now overdue."""
        self._gap = due.Gap(Why.ASLEEP(span=rough_duration(seconds)))
        self.core.actions.append(Announce(str(self._gap.reason)))
        if not self.core.view.peers:  # in a cluster, time went on for the other nodes' runs
            watching.discount(self.core, seconds)

    def _step_clock(self, seconds: float) -> None:
        """Announce a jump of the wall clock, and adjust the timers and slots for it."""
        core = self.core
        direction = "ahead" if seconds > 0 else "back"
        jump = Why.CLOCK_JUMPED(by=rough_duration(abs(seconds)), direction=direction)
        core.actions.append(Announce(str(jump)))
        if not core.view.peers:  # a cluster's times are shared, and only this clock has jumped
            clock_steps.shift_delays(core, seconds)
            watching.shift(core, seconds)
        if seconds > 0:
            self._gap = due.Gap(jump)
            clock_steps.follow_clock_ahead(core, seconds)
        elif core.view.claims:
            clock_steps.follow_clock_back(core, -seconds)

    def _answer(self, order: Order[Any]) -> None:
        """Carry out an order, and reply with its result or its refusal."""
        try:
            if self._is_draining and order.starts_runs:
                raise PycronError("the scheduler is stopping")
            if isinstance(order, Kill):
                self._intake.prepare_kill(order)
            body = orders.carry_out(self.core, order)
        except PycronError as error:
            body = Refusal.of(error)
        self.core.actions.append(Reply(order.ticket, body))
