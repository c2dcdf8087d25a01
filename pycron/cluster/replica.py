"""One node's copy of the core, kept in step with every other through Redis.

A node decides on its own copy, and commits the result only if the shared state is still the one
that it decided on. Otherwise it takes the decision back, catches up and decides again. So the
policies exist once, in the core, and Redis only settles who was first.

- The log is the list of commits in Redis, and the cursor is how far this copy has read it.
- The head is the shared state's version and counters. Its rank says how recent the state is.
- A slot is one time at which a job is due, and a job's mark is the last slot that was claimed.
- A run is open while it is queued or running. Its owner is the token that identifies its node.
- A `Reclaim` asks for one of this node's runs back, after others gave the node up for dead.
- Redis is unsettled when it may have lost writes, until a node restores it from its own copy.
- A node that keeps losing commits to others asks for a turn, in which only it may commit.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pycron.clock import Now
from pycron.cluster import records
from pycron.cluster.connection import PAGE, LogEntry, Position
from pycron.cluster.members import Pulse
from pycron.cluster.records import Change, Head, Verdict
from pycron.cluster.store import Store
from pycron.core.actions import Decision
from pycron.core.events import Ended, Event, Load, Reclaim, Refused
from pycron.core.overlaps import with_rivals
from pycron.core.scheduler import Scheduler
from pycron.journal.restart import time_based_id
from pycron.model.history import Note, Topic
from pycron.model.reason import Why
from pycron.model.renaming import Renaming
from pycron.model.run import INTERRUPTED, OPEN, QUEUED, RUNNING, SKIPPED, TASKS
from pycron.model.scheduler import Rank
from pycron.model.slot import Slot
from pycron.model.state import JobState, Records, Rename
from pycron.model.task import Task
from pycron.text import listing, plural

_CONFLICTS_BEFORE_A_TURN = 3
_ID_GAP = 1_000_000
_MOST_TASKS_COPIED = 100_000  # more would take as long as a lease


class _Proposal(NamedTuple):
    """Holds a decision that this node has made, until Redis confirms that it is committed."""

    events: Sequence[Event]
    decision: Decision
    slots: Mapping[int, Slot]  # of its open runs, by slot id
    on_commit: Callable[[], None]


class Replica:
    """Commits a core's decisions, and applies those of other nodes to its state."""

    def __init__(
        self,
        scheduler: Scheduler,
        store: Store,
        cursor: Position,
        emit: Callable[[Decision], None],
        on_message: Callable[[LogEntry], None] = lambda entry: None,
        rank: Rank | None = None,
    ) -> None:
        """Begin at a node's `rank`. A reader has none, and takes whatever is stored."""
        self._scheduler = scheduler
        self._state = scheduler.state
        self._store = store
        self._token = scheduler.core.node.token
        self._emit = emit
        self._on_message = on_message
        self.cursor = cursor
        self._is_node = rank is not None
        epoch, serial = rank or (0, 0)
        self.head = Head(epoch=epoch, serial=serial)
        # Whether Redis may have been restored without what this node knows.
        self.knows_more = False
        self.ended_here: list[int] = []  # runs that ended here, but that Redis has as open
        self.is_in_step = False  # whether following the log is enough, with no `resync`
        self._versions = (f"{self._token}.{count}" for count in itertools.count())
        self._unconfirmed: dict[str, _Proposal] = {}  # commits with no answer, by version
        self._conflicts = 0  # commits lost in a row
        self._replayed_through: Rank = (0, 0)  # the latest commit that `_report_gap` has seen
        # The runs that are alive here, and those of them that the shared state has given up.
        # Both map a run's id to the event that would claim it back.
        self._launched: dict[int, Reclaim] = {}
        self._given_up: dict[int, Reclaim] = {}
        # What the last resync found amiss, to be put right by the next decision.
        self._marks_ahead: list[JobState] = []
        self._pauses_ahead: list[JobState] = []
        self._stored_as_running_here: list[int] = []

    def decide(
        self,
        events: Sequence[Event],
        now: Now,
        *,
        head: Mapping[str, Any] = {},
        offered: Mapping[str, Task] = {},
        on_commit: Callable[[], None] = lambda: None,
    ) -> Verdict:
        """Try once to decide on these events and commit the result.

        `head` has the fields to change. The `offered` tasks leave the queue if they are admitted.
        """
        proposal = self._propose(events, now, on_commit)
        changes = proposal.decision.records
        if any(changes) or head:
            admitted = [offered[slot.job] for slot in changes.slots if slot.job in offered]
            verdict = self._commit(self._next_head()._replace(**head), proposal, admitted)
            if verdict is not Verdict.DONE:
                return verdict
        self._state.commit()
        self._confirm(proposal)
        # A turn is granted when a commit asks for one and loses, hence one conflict more. If there
        # was then nothing to commit, others must not wait for that turn to run out.
        has_unused_turn = self._conflicts > _CONFLICTS_BEFORE_A_TURN
        self._conflicts = 0
        if has_unused_turn:
            self._store.give_up_turn(self._token)
        return Verdict.DONE

    def note_surviving_run(self, run_id: int) -> None:
        """Note a run that outlived this machine's last scheduler, before the first resync."""
        run = self._state.runs.get(run_id)
        if run:
            self._launched[run_id] = Reclaim(run, self._state.slots[run.slot])

    def note_ended_run(self, claim: Reclaim) -> None:
        """Note a run that ended under this machine's last scheduler, before the first resync."""
        self._launched[claim.run.id] = claim._replace(ended=None)  # that comes as its own event

    def _propose(
        self, events: Sequence[Event], now: Now, on_commit: Callable[[], None]
    ) -> _Proposal:
        """Let the core decide on these events, leaving its changes uncommitted in this copy."""
        state = self._state
        self._apply_repairs()
        events = [*self._hand_back_unstarted_runs(), *events]
        events = _with_reclaims(events, self._scheduler, self._launched, self._given_up)
        # The core must not run slots up to this time: they may have run in commits that Redis lost.
        self._scheduler.core.unknown_through = self.head.unknown_through
        actions = self._scheduler.handle(events, now)
        changes = state.changes()
        open_runs = (run for run in changes.runs if run.state in OPEN)
        slots = {run.slot: state.slots[run.slot] for run in open_runs}
        return _Proposal(events, Decision(records=changes, actions=actions), slots, on_commit)

    def _hand_back_unstarted_runs(self) -> list[Refused]:
        """Return an event for each run that Redis has as running here, but that never started.

        That happens when this node never learns that its commit of the start got through.
        """
        return [
            Refused(run_id, Why.UNCONFIRMED())
            for run_id in self._stored_as_running_here
            if run_id not in self._launched
        ]

    def _apply_repairs(self) -> None:
        """Put back the marks and pauses that `_plan_repairs` found, unless newer ones have come."""
        state = self._state
        for ours in self._marks_ahead:
            if ours.mark > state.of(ours.job).mark:
                state.put_job(ours)
        for ours in self._pauses_ahead:
            theirs = state.of(ours.job)
            if ours.pause_set_at > theirs.pause_set_at:
                state.put_job(
                    theirs._replace(paused_until=ours.paused_until, pause_set_at=ours.pause_set_at)
                )

    def _next_head(self) -> Head:
        """Return the head that this node's next commit would give the shared state."""
        core = self._scheduler.core
        claimed_through = int(core.now) if core.view.claims else 0  # only some nodes claim slots
        return self.head._replace(
            version=next(self._versions),
            serial=self.head.serial + 1,
            next_id=self._state.next_id,
            through=max(self.head.through, claimed_through),
        )

    def _commit(self, head: Head, proposal: _Proposal, admitted: Sequence[Task]) -> Verdict:
        """Send a proposal to Redis. Unless it is accepted, undo it here, and catch up if behind."""
        change = Change(parent=self.head.version, head=head, records=proposal.decision.records)
        wants_turn = self._conflicts >= _CONFLICTS_BEFORE_A_TURN
        try:
            body = records.encode_change(change, admitted)
            verdict = self._store.commit(self._token, body, wants_turn)
        except BaseException:
            # Whether it got through is unknown. If it did, its entry will turn up in the log.
            self._state.undo()
            self._unconfirmed[head.version] = proposal
            raise
        if verdict is Verdict.DONE:
            self.head = head
            self._conflicts = 0
            self._unconfirmed.clear()  # none of them can apply on top of this one
            return verdict
        self._state.undo()
        if verdict is Verdict.UNSETTLED:
            return verdict
        self._conflicts += 1
        self.catch_up()
        if verdict is Verdict.BEHIND and self.head.version == change.parent:
            self.resync()  # the log does not explain it: Redis has lost or trimmed something
        return verdict

    def _confirm(self, proposal: _Proposal) -> None:
        """Act on a committed proposal: note which runs are alive here, and emit its decision."""
        changes = proposal.decision.records
        for event in proposal.events:
            if isinstance(event, Reclaim):
                run_id = event.run.id
                self._given_up.pop(run_id, None)
                if run_id in self._launched:  # it stays listed until it ends, even if it is stopped
                    latest = next((run for run in changes.runs if run.id == run_id), event.run)
                    self._launched[run_id] = event._replace(run=latest)
            elif isinstance(event, Ended | Refused):
                self._launched.pop(event.run, None)
        self._rename_reclaims(changes.renames)
        for run in changes.runs:
            if run.state is RUNNING and run.owner == self._token:
                self._launched[run.id] = Reclaim(run, proposal.slots[run.slot])
        # The commit has included the repairs.
        self._marks_ahead = []
        self._pauses_ahead = []
        self._stored_as_running_here = []
        proposal.on_commit()
        if any(changes) or proposal.decision.actions or proposal.events:
            self._emit(proposal.decision._replace(rank=self.head.rank))

    def catch_up(self) -> None:
        """Read the log to its end, or start again from the stored state if that is not enough."""
        while self.is_in_step:
            entries = self._store.read(self.cursor)
            self.absorb(entries)
            if len(entries) < PAGE:
                return
        self.resync()

    def absorb(self, entries: Iterable[LogEntry]) -> None:
        """Apply the log entries that are past the cursor, for as long as this copy is in step."""
        for entry in entries:
            if entry.id <= self.cursor or not self.is_in_step:
                continue
            if entry.kind == "restored":
                self.is_in_step = False
            elif entry.kind != "change":
                self._handle_message(entry)
            elif entry.author != self._token or self._unconfirmed:
                # This node's own commits are applied already, unless Redis's answer was lost.
                self._absorb_change(entry)
            if self.is_in_step:
                self.cursor = entry.id

    def _absorb_change(self, entry: LogEntry) -> None:
        """Apply a commit from the log, or fall out of step if it does not build on this copy."""
        change = records.decode_change(entry.body)
        if entry.author == self._token and change.head.version not in self._unconfirmed:
            return  # it was applied when Redis confirmed it
        if change.parent != self.head.version:
            self.is_in_step = False
            return
        self._state.next_id = max(self._state.next_id, change.head.next_id)
        self._state.absorb(change.records)
        self.head = change.head
        self._report_change(change)

    def _handle_message(self, entry: LogEntry) -> None:
        """Pass on another's log entry that is no commit: output, new tasks, news or a request."""
        if entry.author == self._token:
            return
        if entry.kind == "output":
            self._emit(Decision(output=records.decode_output(entry.body)))
        elif entry.kind == "tasks":
            self._emit(Decision(submitted=records.decode_submission(entry.body)))
        elif entry.kind == "notes":
            # These are signed with a node's name, so that it knows its own after a restart.
            if entry.author != self._scheduler.core.node.name:
                self._emit(Decision(records=Records(notes=records.decode_notes(entry.body))))
        else:
            self._on_message(entry)

    def _report_change(self, change: Change) -> None:
        """Emit a commit from the log for the journal, and note our runs that it has given up.

        If it is our own, whose answer was lost, it is confirmed instead.
        """
        proposal = self._unconfirmed.pop(change.head.version, None)
        if proposal:
            self._confirm(proposal)
            return
        self._rename_reclaims(change.records.renames)
        self._update_given_up(change.records)
        self._emit(Decision(records=change.records, rank=self.head.rank))

    def _update_given_up(self, changes: Records) -> None:
        """Note the runs that are alive here and that another node's commit has ended.

        Each claim is also given its slot as it now stands, and its rivals: the runs that have
        started since, and that should not run beside it.
        """
        for run in changes.runs:
            if run.id in self._launched and run.state not in OPEN:
                self._given_up[run.id] = self._launched[run.id]._replace(run=run)
        if not self._given_up:
            return
        slots = {slot.id: slot for slot in changes.slots}
        for run_id, claim in self._given_up.items():
            slot = slots.get(claim.run.slot, claim.slot)
            self._given_up[run_id] = with_rivals(claim._replace(slot=slot), changes.runs)

    def _rename_reclaims(self, renames: Sequence[Rename]) -> None:
        """Keep this node's own runs under their jobs' names, in case it has to claim them back."""
        for renaming in Renaming.in_steps(renames):
            for claims in (self._launched, self._given_up):
                for run_id, claim in claims.items():
                    claims[run_id] = claim._replace(
                        run=renaming.run(claim.run),
                        slot=renaming.slot(claim.slot),
                        rivals=tuple(map(renaming.run, claim.rivals)),
                    )

    def resync(self) -> None:
        """Replace this copy with the stored state, unless that may lack what this node knows."""
        self.is_in_step = False
        snapshot, newest = self._store.snapshot(is_node=self._is_node)
        if not self._is_node:
            self._adopt(snapshot, newest)
        elif not snapshot.is_settled:
            return  # a node must restore it first
        elif snapshot.head.rank < self.head.rank:  # Redis has lost commits, and does not know it
            self._store.unsettle(snapshot.head.version)
        else:
            self._adopt(snapshot, newest, self._read_queue())

    def _read_queue(self) -> list[Task]:
        """Read the waiting tasks afresh, since an old copy would put back some that have run."""
        waiting = itertools.chain.from_iterable(self._store.queue.pages())
        return list(itertools.islice(waiting, _MOST_TASKS_COPIED))

    def adopt_unless_ahead(self) -> bool:
        """Adopt the stored state unless this copy is later. Return whether Redis lost commits."""
        snapshot, newest = self._store.snapshot(is_node=True)
        has_lost = snapshot.head.rank < self.head.rank
        if has_lost:
            self.is_in_step = False
        else:
            self._adopt(snapshot, newest)
        return has_lost

    def restore(self, pulse: Pulse, *, has_lost: bool, absent: Sequence[str]) -> None:
        """Make this copy the stored state. This node then reads it back, like any other.

        `has_lost` says that Redis lost commits, and `absent` names the nodes that did not answer.
        """
        old = self.head
        next_id = max(self._state.next_id, old.next_id or time_based_id())
        if absent:
            next_id += _ID_GAP  # an absent node may have used more ids
        head = old._replace(
            version=next(self._versions),
            epoch=max(pulse.time, old.epoch + 0.001),  # it rises even if Redis's clock went back
            serial=0,
            restored_from=old.rank,
            next_id=next_id,
            crontab=0 if has_lost else old.crontab,  # 0 has the list of jobs published again
            # An absent node may have claimed slots until Redis stopped taking commits.
            unknown_through=int(pulse.unsettled_at) if absent else old.unknown_through,
        )
        body = records.encode_change(Change(parent="", head=head, records=self._state.everything()))
        news = _news_of_restoration(self._scheduler.core.node.name, has_lost, absent)
        self._store.restore(self._token, body, pulse.unsettled_at, news)
        self.is_in_step = False

    def _adopt(self, snapshot: Change, newest: Position, queue: list[Task] | None = None) -> None:
        """Replace this copy with the stored state, after emitting the history that the log has.

        `newest` is the log's end at the snapshot, and `queue` has all waiting tasks, if read.
        """
        state = self._state
        head = snapshot.head
        stored = snapshot.records
        self.is_in_step = False
        has_own_state = self._is_node and any(self.head.rank)
        may_lack_our_commits = has_own_state and not head.descends_from(self.head.rank)
        if may_lack_our_commits:
            # A run whose id this copy has passed, and that is no longer open in it, has ended.
            known = (run for run in stored.runs if run.state in OPEN and run.id < state.next_id)
            self.ended_here = [run.id for run in known if run.id not in state.runs]
            self.knows_more = True
        self._replay(newest)
        self._report_gap(head, newest, is_read=False)
        self._plan_repairs(head, stored)
        # Whatever is still open here and is not stored has ended, and the log no longer says how.
        forgotten = _closed_as_forgotten(state.everything())
        state.absorb(forgotten)
        self._emit(Decision(records=_without(forgotten, stored)))
        self._emit(Decision(records=stored, rank=head.rank, whole_queue=queue))
        state.job_states.clear()
        state.next_id = max(state.next_id, head.next_id or time_based_id())
        # The snapshot also has each job's last ended run, which only the journal needs.
        state.absorb(stored._replace(runs=[run for run in stored.runs if run.state in OPEN]))
        state.last_passed_over.clear()  # no longer sure to be their jobs' latest slots
        for run_id, claim in self._launched.items():
            if run_id not in state.runs:
                self._given_up.setdefault(run_id, claim)
        self.head = head
        self.cursor = newest
        self.is_in_step = True

    def _replay(self, newest: Position) -> None:
        """Emit what the log still has between the cursor and `newest`, to keep as history."""
        while self.cursor < newest:
            entries = self._store.read(self.cursor)
            if not entries:
                return
            for entry in entries:
                if entry.id > newest:
                    break
                if entry.kind in ("output", "tasks", "notes", "request"):
                    self._handle_message(entry)
                elif entry.kind == "restored" and entry.body:
                    note = Note(entry.id[0] / 1000, "warning", entry.body, Topic.RESTORED)
                    self._emit(Decision(records=Records(notes=[note]), actions=[note]))
                elif entry.kind == "change":
                    change = records.decode_change(entry.body)
                    self._report_gap(change.head, entry.id, is_read=True)
                    self._report_change(change)
                    # Job states stay as this node had them, for `_plan_repairs` to compare.
                    self._state.absorb(change.records._replace(job_states=()))
            self.cursor = min(entries[-1].id, newest)

    def _report_gap(self, commit: Head, position: Position, *, is_read: bool) -> None:
        """Record a warning if commits were trimmed from the log before this copy read them.

        Those before `commit` count, and so does `commit` itself unless it `is_read`.
        """
        known = max(self.head.rank, self._replayed_through)
        self._replayed_through = max(known, commit.rank)
        epoch, serial = known  # the time of the last restoration, and the commits since
        if not any(known) or commit.epoch != epoch:  # it is new here, or the count has begun again
            return
        last_unread = commit.serial - 1 if is_read else commit.serial
        if last_unread > serial:
            text = (
                f"Redis's log no longer has {plural(last_unread - serial, 'change')} that had "
                "yet to be read here, so some runs may be missing from this history"
            )
            note = Note(position[0] / 1000, "warning", text)
            self._emit(Decision(records=Records(notes=[note]), actions=[note]))

    def _plan_repairs(self, head: Head, stored: Records) -> None:
        """Note the marks and pauses that Redis lacks, and the runs that it says are running here.

        It lacks some if it was restored without this node. The next decision puts them right.
        """
        by_job = {job_state.job: job_state for job_state in stored.job_states}
        ahead = []
        for ours in (*self._marks_ahead, *self._state.job_states.values()):
            theirs = by_job.get(ours.job)
            if theirs is None:
                # A state that has got as far as this mark has dropped the job on purpose.
                was_removed_by_reload = head.version and ours.mark <= head.through
                if not was_removed_by_reload:
                    ahead.append(ours)
            else:
                has_same_schedule = theirs.signature == ours.signature
                if has_same_schedule and theirs.mark < ours.mark:
                    ahead.append(_with_later_slots(theirs, ours))
        self._marks_ahead = ahead
        if self.knows_more:
            known = self._state.job_states.values()
            # The state named `TASKS` is no job's, and holds the pause of everything.
            in_use = (each for each in known if each.job in by_job or each.job == TASKS)
            self._pauses_ahead += (each for each in in_use if each.pause_set_at)
        self._stored_as_running_here = [
            run.id for run in stored.runs if run.state is RUNNING and run.owner == self._token
        ]


def _with_later_slots(stored: JobState, ours: JobState) -> JobState:
    """Add the slots that only this node knows to have been claimed, with what became of them."""
    return stored._replace(
        mark=ours.mark,
        due=ours.due,
        moved_slot=ours.moved_slot,
        early_slot=ours.early_slot,
        left_out=ours.left_out,
        ledger=ours.ledger,
        done_through=max(stored.done_through, ours.done_through),
        ended_through=max(stored.ended_through, ours.ended_through),
    )


def _with_reclaims(
    events: Sequence[Event],
    scheduler: Scheduler,
    launched: Mapping[int, Reclaim],
    given_up: Mapping[int, Reclaim],
) -> list[Event]:
    """Add events that claim back this node's runs that the shared state has given up.

    They go first, but one whose run has ended comes after the jobs are loaded, since those say
    what follows from the ending.
    """
    reclaims = dict(given_up)
    token = scheduler.core.node.token
    # The ending of a run that is no longer ours in the shared state travels with its claim.
    for event in events:
        if not (isinstance(event, Ended) and event.run in launched):
            continue
        stored = scheduler.state.runs.get(event.run)
        is_still_ours = stored and stored.owner == token
        if event.run in reclaims:
            reclaims[event.run] = reclaims[event.run]._replace(ended=event)
        elif not is_still_ours:
            reclaim = launched[event.run]
            is_overtaken = reclaim.run.state is not RUNNING  # an earlier claim of it has failed
            reclaims[event.run] = reclaim._replace(is_overtaken=is_overtaken, ended=event)
    loads = [index for index, event in enumerate(events) if isinstance(event, Load)]
    after_loads = loads[-1] + 1 if loads else 0
    alive = [reclaim for reclaim in reclaims.values() if not reclaim.ended]
    ended = [reclaim for reclaim in reclaims.values() if reclaim.ended]
    return [*alive, *events[:after_loads], *ended, *events[after_loads:]]


def _news_of_restoration(node: str, has_lost: bool, absent: Sequence[str]) -> str:
    """Return the warning to log about a restoration, which is empty if nothing was amiss."""
    news = [f"Redis had lost writes, and node {node} has put them back"] if has_lost else []
    if absent:
        doubt = f"{listing(absent)} did not answer, so slots that may have been claimed are not run"
        news.append(doubt if has_lost else f"Redis was restarted or replaced, and {doubt}")
    return "; ".join(news)


def _without(some: Records, others: Records) -> Records:
    """Return the slots and runs of `some` whose ids are not in `others`."""
    slots = {slot.id for slot in others.slots}
    runs = {run.id for run in others.runs}
    return Records(
        slots=[slot for slot in some.slots if slot.id not in slots],
        runs=[run for run in some.runs if run.id not in runs],
    )


def _closed_as_forgotten(unresolved: Records) -> Records:
    """Return these open runs and slots as ended, for when nobody knows how they really did."""
    runs = [
        run.become(
            SKIPPED if run.state is QUEUED else INTERRUPTED,
            reason=Why.FORGOTTEN(),
            ended_at=run.started_at or run.scheduled_at,
        )
        for run in unresolved.runs
    ]
    slots = [
        slot._replace(outcome=INTERRUPTED, ended_at=slot.scheduled_at) for slot in unresolved.slots
    ]
    return Records(slots=slots, runs=runs)
