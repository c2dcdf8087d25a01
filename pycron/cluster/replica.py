"""One node's copy of the core, kept in step with every other through Redis.

A node decides on its own copy, and commits the result only if the shared state is still the one
that it decided on. Otherwise it takes the decision back, catches up and decides again. So the
policies exist once, in the core, and Redis only settles who was first.

- The log is the list of commits in Redis, and the cursor is how far this copy has read it.
- The head is the shared state's version and counters. Its rank says how recent the state is.
- A slot is one time at which a job is due, and a job's mark is the last slot that was claimed.
- A run is open while it is queued or running. Its owner is the token that identifies its node.
- A run is given up when others end it in the shared state, having taken its node for dead.
- The journal is this machine's own store of history, which gets every `Decision` that is emitted.
- Redis is unsettled when it may have lost writes, until a node restores it from its own copy.
- A copy is in step while the log alone keeps it up to date. Otherwise it must `resync` with Redis.
- A node that keeps losing commits to others asks for a turn, in which only it may commit.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from pycron.clock import Now
from pycron.cluster import records
from pycron.cluster.connection import PAGE, LogEntry, Position
from pycron.cluster.members import Pulse
from pycron.cluster.own_runs import OwnRuns
from pycron.cluster.records import Change, Head, Verdict
from pycron.cluster.repairs import Repairs
from pycron.cluster.store import Store
from pycron.core.actions import Decision
from pycron.core.events import Event
from pycron.core.scheduler import Scheduler
from pycron.journal.restart import time_based_id
from pycron.model.history import Note, Topic
from pycron.model.reason import Why
from pycron.model.run import INTERRUPTED, OPEN, QUEUED, SKIPPED
from pycron.model.scheduler import Rank
from pycron.model.slot import Slot
from pycron.model.state import Records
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
        """Start from `cursor` in the log, and from the `rank` that a node's journal has reached.

        A reader, such as a command on another machine, gives no rank, and so always trusts Redis.
        `emit` is given each committed decision, and `on_message` the log's news and requests.
        """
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
        # Whether Redis may have been restored from a copy that lacks some of this node's commits.
        self.may_know_more = False
        self.ended_here: list[int] = []  # runs that ended here, but that Redis has as open
        self.is_in_step = False  # whether following the log is enough, with no `resync`
        self._versions = (f"{self._token}.{count}" for count in itertools.count())
        self._unconfirmed: dict[str, _Proposal] = {}  # commits with no answer, by version
        self._conflicts = 0  # commits lost in a row
        self._replayed_through: Rank = (0, 0)  # the latest commit seen in a resync, to spot gaps
        self.own_runs = OwnRuns(self._state, self._token)
        self._repairs = Repairs(self._state)

    def decide(
        self,
        events: Sequence[Event],
        now: Now,
        *,
        head: Mapping[str, Any] = {},
        offered: Mapping[str, Task] = {},
        on_commit: Callable[[], None] = lambda: None,
    ) -> Verdict:
        """Let the core decide on these events, and try once to commit the result to Redis.

        Unless the verdict is DONE, the decision is undone, and the caller must try again. `head`
        has new values for fields of the shared head. `offered` has the queued tasks that the
        events mention, by name: those that the core takes on leave the queue in the same commit.
        """
        proposal = self._propose(events, now, on_commit)
        changes = proposal.decision.records
        has_something_to_commit = any(changes) or head
        if has_something_to_commit:
            admitted = [offered[slot.job] for slot in changes.slots if slot.job in offered]
            verdict = self._commit(self._next_head()._replace(**head), proposal, admitted)
            if verdict is not Verdict.DONE:
                return verdict
        self._state.commit()
        self._confirm(proposal)
        self._give_up_unused_turn()
        return Verdict.DONE

    def _give_up_unused_turn(self) -> None:
        """Reset the count of lost commits, and release this node's turn if it still has one.

        A successful commit ends the turn by itself. But a decision that changes nothing makes no
        commit, and then the other nodes should not have to wait for the turn to expire.
        """
        # A commit asks for a turn once the count is at the limit, and gets the turn only if it
        # loses too. So a node that has a turn is past the limit, hence `>` and not `>=`.
        has_unused_turn = self._conflicts > _CONFLICTS_BEFORE_A_TURN
        self._conflicts = 0
        if has_unused_turn:
            self._store.give_up_turn(self._token)

    def _propose(
        self, events: Sequence[Event], now: Now, on_commit: Callable[[], None]
    ) -> _Proposal:
        """Let the core decide on these events, leaving its changes uncommitted in this copy.

        The same decision puts right whatever the shared state has wrong about this node: it makes
        the planned repairs, hands back runs that never started, and claims back those given up.
        """
        state = self._state
        self._repairs.apply()
        events = self.own_runs.with_corrections(events)
        # The core must not run slots up to this time: they may have run in commits that Redis lost.
        self._scheduler.core.unknown_through = self.head.unknown_through
        actions = self._scheduler.handle(events, now)
        changes = state.changes()
        open_runs = (run for run in changes.runs if run.state in OPEN)
        slots = {run.slot: state.slots[run.slot] for run in open_runs}
        return _Proposal(events, Decision(records=changes, actions=actions), slots, on_commit)

    def _next_head(self) -> Head:
        """Return the head that this node's next commit would give the shared state."""
        core = self._scheduler.core
        # The head's `through` is the last second for which slots were claimed. A node that may
        # claim none, such as one with an older crontab, leaves it as it is.
        claimed_through = int(core.now) if core.view.claims else 0
        return self.head._replace(
            version=next(self._versions),
            serial=self.head.serial + 1,
            next_id=self._state.next_id,
            through=max(self.head.through, claimed_through),
        )

    def _commit(self, head: Head, proposal: _Proposal, admitted: Sequence[Task]) -> Verdict:
        """Send a proposal to Redis, with the new head and the tasks that leave the queue.

        If it is not accepted, undo it in this copy. If that was because of another node's commit
        or turn, also catch up, so that the next try builds on the latest state.
        """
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
        log_had_nothing_new = self.head.version == change.parent
        if verdict is Verdict.BEHIND and log_had_nothing_new:
            self.resync()  # Redis has lost or trimmed something
        return verdict

    def _confirm(self, proposal: _Proposal) -> None:
        """Emit a proposal's decision to be carried out, now that it is known to be committed."""
        decision = proposal.decision
        self.own_runs.after_own_commit(proposal.events, decision.records, proposal.slots)
        self._repairs.clear()  # the commit has included them
        proposal.on_commit()
        if any(decision.records) or decision.actions or proposal.events:
            self._emit(decision._replace(rank=self.head.rank))

    def catch_up(self) -> None:
        """Read the log to its end, or start again from the stored state if that is not enough."""
        while self.is_in_step:
            entries = self._store.read(self.cursor)
            self.absorb(entries)
            if len(entries) < PAGE:
                return
        self.resync()

    def absorb(self, entries: Iterable[LogEntry]) -> None:
        """Apply the log entries that are past the cursor, and move the cursor along.

        This copy falls out of step if an entry shows that the state was restored, or that a commit
        is missing. The remaining entries are then skipped, and `resync` deals with them.
        """
        for entry in entries:
            if entry.id <= self.cursor or not self.is_in_step:
                continue
            if entry.kind == "restored":
                self.is_in_step = False
            elif entry.kind != "change":
                self._handle_message(entry)
            elif not self._is_applied_already(entry):
                self._absorb_change(entry)
            if self.is_in_step:
                self.cursor = entry.id

    def _is_applied_already(self, commit: LogEntry) -> bool:
        """Return whether a commit's author alone shows that this copy has already applied it.

        This node applies each of its own commits when Redis confirms it, so those need no decoding.
        The exception is when an answer from Redis was lost, which leaves a commit unconfirmed.
        """
        return commit.author == self._token and not self._unconfirmed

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
        """Pass on a log entry that is no commit, unless this node wrote it.

        Jobs' output, newly submitted tasks and notes (logged events) are emitted for the journal.
        News and requests go to `on_message`.
        """
        if entry.author == self._token:
            return
        if entry.kind == "output":
            self._emit(Decision(output=records.decode_output(entry.body)))
        elif entry.kind == "tasks":
            self._emit(Decision(submitted=records.decode_submission(entry.body)))
        elif entry.kind == "notes":
            # The author of notes is a node's name, which unlike its token outlasts a new start.
            if entry.author != self._scheduler.core.node.name:
                self._emit(Decision(records=Records(notes=records.decode_notes(entry.body))))
        else:
            self._on_message(entry)

    def _report_change(self, change: Change) -> None:
        """Emit a commit from the log for the journal, and note how it affects this node's runs.

        The commit may be one of this node's own, whose answer from Redis was lost. Finding it in
        the log confirms it, so its decision is then carried out.
        """
        own_proposal = self._unconfirmed.pop(change.head.version, None)
        if own_proposal:
            self._confirm(own_proposal)
            return
        self.own_runs.after_others_commit(change.records)
        self._emit(Decision(records=change.records, rank=self.head.rank))

    def resync(self) -> None:
        """Replace this copy with the state stored in Redis, for when the log is not enough.

        A reader always replaces its copy. A node does not if Redis may have lost commits: it keeps
        its copy and stays out of step, since that copy may be needed to restore Redis.
        """
        self.is_in_step = False
        snapshot, log_end = self._store.snapshot(is_node=self._is_node)
        if not self._is_node:
            self._adopt(snapshot, log_end)
        elif not snapshot.is_settled:
            return  # a node must restore it first
        elif snapshot.head.rank < self.head.rank:  # Redis has lost commits, and does not know it
            self._store.unsettle(snapshot.head.version)
        else:
            self._adopt(snapshot, log_end, self._read_queue())

    def _read_queue(self) -> list[Task]:
        """Return the tasks that wait in Redis, up to a limit, to replace the journal's copy.

        If Redis loses its data, the queue is refilled from the journal's copy. If that copy were
        stale, some tasks would run twice.
        """
        waiting = itertools.chain.from_iterable(self._store.queue.pages())
        return list(itertools.islice(waiting, _MOST_TASKS_COPIED))

    def adopt_unless_ahead(self) -> bool:
        """Replace this copy with the state in Redis, unless this copy is more recent.

        Return True if this copy is more recent, which means that Redis has lost commits. Either
        way, this copy is then the state that `restore` should write.
        """
        snapshot, log_end = self._store.snapshot(is_node=True)
        has_lost_commits = snapshot.head.rank < self.head.rank
        if has_lost_commits:
            self.is_in_step = False
        else:
            self._adopt(snapshot, log_end)
        return has_lost_commits

    def restore(self, pulse: Pulse, *, has_lost: bool, absent: Sequence[str]) -> None:
        """Write this copy to an unsettled Redis as the whole state, so that commits can go on.

        `has_lost` says that Redis lost commits, and `absent` names the nodes that did not answer.
        This node then falls out of step, and reads the state back like any other.
        """
        head = self._restored_head(pulse, has_lost=has_lost, is_any_absent=bool(absent))
        body = records.encode_change(Change(parent="", head=head, records=self._state.everything()))
        news = _news_of_restoration(self._scheduler.core.node.name, has_lost, absent)
        self._store.restore(self._token, body, pulse.unsettled_at, news)
        self.is_in_step = False

    def _restored_head(self, pulse: Pulse, *, has_lost: bool, is_any_absent: bool) -> Head:
        """Return the head for a restored state. It begins a new epoch, to outrank every copy."""
        old = self.head
        next_id = max(self._state.next_id, old.next_id or time_based_id())
        unknown_through = old.unknown_through
        if is_any_absent:
            # The absent node may have made commits that nobody else saw, until Redis became
            # unsettled. So skip the ids that it may have used, and the slots it may have claimed.
            next_id += _ID_GAP
            unknown_through = int(pulse.unsettled_at)
        return old._replace(
            version=next(self._versions),
            epoch=max(pulse.time, old.epoch + 0.001),  # it rises even if Redis's clock went back
            serial=0,
            restored_from=old.rank,
            next_id=next_id,
            # With no crontab in force, a node takes over and publishes the list of jobs again.
            crontab=0 if has_lost else old.crontab,
            unknown_through=unknown_through,
        )

    def _adopt(self, snapshot: Change, log_end: Position, queue: list[Task] | None = None) -> None:
        """Replace this copy with a snapshot of the stored state, and bring the journal up to it.

        `log_end` is where the log ended at the snapshot, and `queue` has all waiting tasks, if
        read. Whatever only this copy knows is noted first, to be put back by the next decision.
        """
        head = snapshot.head
        stored = snapshot.records
        self.is_in_step = False
        self._note_lost_endings(snapshot)
        self._replay(log_end)
        self._report_gap(head, log_end, is_read=False)
        self._repairs.plan(head, stored, may_know_more=self.may_know_more)
        self._close_forgotten(stored)
        self._emit(Decision(records=stored, rank=head.rank, whole_queue=queue))
        self._load_snapshot(snapshot)
        self.own_runs.after_snapshot(stored)
        self.head = head
        self.cursor = log_end
        self.is_in_step = True

    def _note_lost_endings(self, snapshot: Change) -> None:
        """List in `ended_here` the runs that this node saw end, but that a snapshot has as open.

        That can happen only if Redis was restored from a copy that lacks some of this node's
        commits. The node's next decision uses the list to keep those runs from running again.
        """
        has_own_state = self._is_node and any(self.head.rank)
        if not has_own_state or snapshot.head.descends_from(self.head.rank):
            return
        state = self._state
        open_in_redis = (run.id for run in snapshot.records.runs if run.state in OPEN)
        # This copy has seen every id below `next_id`, and keeps only the runs that are still open.
        self.ended_here = [
            run_id
            for run_id in open_in_redis
            if run_id < state.next_id and run_id not in state.runs
        ]
        self.may_know_more = True

    def _close_forgotten(self, stored: Records) -> None:
        """End every open run and slot of this copy, to make way for those in `stored`.

        A run or slot that is not in `stored` has really ended, but Redis's log no longer says how.
        Those endings are emitted, or the journal would show them as open for ever. The other
        endings are not emitted, since `stored` has the true state of those runs and slots.
        """
        closed = _closed_as_forgotten(self._state.everything())
        self._state.absorb(closed)
        self._emit(Decision(records=_without(closed, stored)))

    def _load_snapshot(self, snapshot: Change) -> None:
        """Fill this copy, which has no open runs left, with a snapshot's jobs, slots and runs."""
        state = self._state
        stored = snapshot.records
        state.job_states.clear()
        state.next_id = max(state.next_id, snapshot.head.next_id or time_based_id())
        # The snapshot also has each job's last ended run, which only the journal needs.
        state.absorb(stored._replace(runs=[run for run in stored.runs if run.state in OPEN]))
        # This caches a job's latest slot if that slot did not run. It may now be out of date.
        state.last_passed_over.clear()

    def _replay(self, log_end: Position) -> None:
        """Emit what the log still has between the cursor and `log_end`, for the journal.

        A snapshot has only the present state, so the history that led to it must come from the log.
        """
        while self.cursor < log_end:
            entries = self._store.read(self.cursor)
            if not entries:
                return
            for entry in entries:
                if entry.id > log_end:
                    break
                self._replay_entry(entry)
            self.cursor = min(entries[-1].id, log_end)

    def _replay_entry(self, entry: LogEntry) -> None:
        """Emit one past log entry. Unlike in `absorb`, a commit need not build on this copy."""
        if entry.kind in ("output", "tasks", "notes", "request"):
            self._handle_message(entry)
        elif entry.kind == "restored" and entry.body:  # the body is a warning, if any was needed
            self._warn(entry.body, entry.id, Topic.RESTORED)
        elif entry.kind == "change":
            change = records.decode_change(entry.body)
            self._report_gap(change.head, entry.id, is_read=True)
            self._report_change(change)
            # Job states stay as this node had them, for `Repairs.plan` to compare.
            self._state.absorb(change.records._replace(job_states=()))

    def _warn(self, text: str, position: Position, topic: Topic | None = None) -> None:
        """Emit a warning to be both stored and logged, dated by a position in Redis's log."""
        milliseconds, _sequence = position
        note = Note(milliseconds / 1000, "warning", text, topic)
        self._emit(Decision(records=Records(notes=[note]), actions=[note]))

    def _report_gap(self, commit: Head, position: Position, *, is_read: bool) -> None:
        """Warn if commits were trimmed from the log before this copy read them.

        Serials count the commits since the last restoration, so a jump in them shows a gap.
        `is_read` is true if `commit` was itself read from the log. It is false if `commit` is the
        head of a snapshot, and then that commit too may be one of those missed.
        """
        last_known = max(self.head.rank, self._replayed_through)
        self._replayed_through = max(last_known, commit.rank)
        known_epoch, known_serial = last_known
        is_first_read = not any(last_known)
        was_restored_since = commit.epoch != known_epoch
        if is_first_read or was_restored_since:  # there is no serial to compare with
            return
        last_unread = commit.serial - 1 if is_read else commit.serial
        missed = last_unread - known_serial
        if missed > 0:
            text = (
                f"Redis's log no longer has {plural(missed, 'change')} that had "
                "yet to be read here, so some runs may be missing from this history"
            )
            self._warn(text, position)


def _news_of_restoration(node: str, has_lost: bool, absent: Sequence[str]) -> str:
    """Return the warning to log about a restoration, which is empty if nothing was amiss."""
    loss = f"Redis had lost writes, and node {node} has put them back"
    if not absent:
        return loss if has_lost else ""
    doubt = f"{listing(absent)} did not answer, so slots that may have been claimed are not run"
    return f"{loss}; {doubt}" if has_lost else f"Redis was restarted or replaced, and {doubt}"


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
