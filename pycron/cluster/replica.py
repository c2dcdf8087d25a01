"""One node's copy of the core, kept in step with every other through Redis.

A node decides on its own copy, and commits the result only if the shared state is still the one
that it decided on. Otherwise it takes the decision back, catches up and decides again. So the
policies exist once, in the core, and Redis only settles who was first.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from pycron.clock import Now
from pycron.cluster import records
from pycron.cluster.records import Change, Head
from pycron.cluster.store import PAGE, Entry, Store
from pycron.core.actions import Decision
from pycron.core.events import Ended, Event, Reclaim, Refused
from pycron.core.scheduler import Scheduler
from pycron.journal.writer import time_based_id
from pycron.model.run import INTERRUPTED, OPEN, QUEUED, RUNNING, SKIPPED, Run

_CONFLICTS_BEFORE_A_TURN = 3


class _Attempt(NamedTuple):
    events: Sequence[Event]
    decision: Decision
    on_commit: Callable[[], None]


class Replica:
    def __init__(
        self,
        core: Scheduler,
        store: Store,
        cursor: tuple[int, int],
        emit: Callable[[Decision], None],
        on_message: Callable[[Entry], None] = lambda entry: None,
    ) -> None:
        self._core, self._board, self._store = core, core.board, store
        self._token = core.desk.node.token
        self._emit, self._on_message = emit, on_message
        self.cursor = cursor
        self.head = Head()
        self.is_in_step = False
        self._versions = (f"{self._token}.{count}" for count in itertools.count())
        self._unconfirmed: dict[str, _Attempt] = {}
        self._conflicts = 0
        self._launched: dict[int, Run] = {}
        self._given_up: dict[int, Run] = {}
        self._repairs = Decision()

    def decide(
        self,
        events: Sequence[Event],
        now: Now,
        *,
        crontab: int | None = None,
        inbox: Mapping[str, str] = {},
        on_commit: Callable[[], None] = lambda: None,
    ) -> str:
        """One try: 'done', 'behind' or 'wait'. With `crontab`, it puts that version in force."""
        board, repairs = self._board, self._repairs
        for standing in repairs.standings:
            if standing.mark > board.standing(standing.job).mark:
                board.put_standing(standing)
        events = [*map(Reclaim, self._given_up.values()), *self._never_launched(), *events]
        try:
            actions = self._core.handle(events, now)
        except BaseException:
            board.undo()
            raise
        attempt = _Attempt(events, Decision(*board.changes(), actions), on_commit)
        is_claiming = self._core.desk.view.claims
        through = max(int(now.wall), self.head.through) if is_claiming else self.head.through
        if attempt.decision.runs or attempt.decision.standings or crontab:
            admitted = [inbox[run.job] for run in attempt.decision.runs if run.job in inbox]
            head = Head(next(self._versions), board.next_id, crontab or self.head.crontab, through)
            if (outcome := self._commit(head, attempt, admitted)) != "done":
                return outcome
        board.commit()
        self._confirm(attempt)
        conflicts, self._conflicts = self._conflicts, 0
        if conflicts > _CONFLICTS_BEFORE_A_TURN:  # it had asked for one, but others did the work
            self._store.give_up_turn(self._token)
        return "done"

    def _commit(self, head: Head, attempt: _Attempt, admitted: Sequence[str]) -> str:
        runs, standings = attempt.decision.runs, attempt.decision.standings
        body = records.encode_change(
            Change(self.head.version, head, [*runs], [*standings]), admitted
        )
        wants_turn = self._conflicts >= _CONFLICTS_BEFORE_A_TURN
        try:
            outcome = self._store.commit(self._token, body, wants_turn)
        except BaseException:
            # An error is no claim. If the commit did get through, its entry will turn up.
            self._board.undo()
            self._unconfirmed[head.version] = attempt
            raise
        if outcome == "done":
            self.head, self._conflicts = head, 0
            self._unconfirmed.clear()  # none of them can apply on top of this one
            return outcome
        self._board.undo()
        self._conflicts += 1
        version = self.head.version
        self.catch_up()
        if outcome == "behind" and self.head.version == version:
            self.resync()  # the log does not explain it: Redis has lost or trimmed something
        return outcome

    def _confirm(self, attempt: _Attempt) -> None:
        for event in attempt.events:
            if isinstance(event, Reclaim):
                self._given_up.pop(event.run.id, None)
            elif isinstance(event, Ended | Refused):
                self._launched.pop(event.run, None)
        for run in attempt.decision.runs:
            if run.state == RUNNING and run.owner == self._token:
                self._launched[run.id] = run
        self._repairs = Decision()
        attempt.on_commit()
        if any(attempt.decision):
            self._emit(attempt.decision)

    def _never_launched(self) -> list[Refused]:
        """Ours in Redis but never started here, because the word of it was lost."""
        runs = (run for run in self._repairs.runs if run.id not in self._launched)
        return [Refused(run.id, "waiting: Redis did not confirm its start") for run in runs]

    def catch_up(self) -> None:
        while self.is_in_step:
            self.absorb(entries := self._store.read(self.cursor))
            if len(entries) < PAGE:
                return
        self.resync()

    def absorb(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.id <= self.cursor or not self.is_in_step:
                continue
            if entry.kind == "change" and (entry.author != self._token or self._unconfirmed):
                change = records.decode_change(entry.body)
                if entry.author != self._token or change.head.version in self._unconfirmed:
                    if change.parent != self.head.version:
                        self.is_in_step = False
                        return
                    self._board.absorb(change.runs, change.standings)
                    self._board.next_id = max(self._board.next_id, change.head.next_id)
                    self.head = change.head
                    self._witness(change)
            elif entry.kind != "change":
                self._pass_on(entry)
            self.cursor = entry.id

    def _pass_on(self, entry: Entry) -> None:
        if entry.author == self._token:
            return
        if entry.kind == "output":
            self._emit(Decision(output=records.decode_output(entry.body)))
        else:
            self._on_message(entry)

    def _witness(self, change: Change) -> None:
        if attempt := self._unconfirmed.pop(change.head.version, None):
            self._confirm(attempt)
            return
        for run in change.runs:
            if run.id in self._launched and run.state not in OPEN:
                self._given_up[run.id] = run
        self._emit(Decision(change.runs, change.standings))

    def resync(self) -> None:
        """Start again from the stored state, taking what history the log still has."""
        state, newest = self._store.snapshot()
        board = self._board
        unresolved = dict(board.runs)
        while self.cursor < newest and (entries := self._store.read(self.cursor)):
            for entry in [entry for entry in entries if entry.id <= newest]:
                if entry.kind == "output":
                    self._pass_on(entry)
                elif entry.kind == "change":
                    self._witness(change := records.decode_change(entry.body))
                    unresolved.update((run.id, run) for run in change.runs if run.state in OPEN)
                    for run in change.runs:
                        if run.state not in OPEN:
                            unresolved.pop(run.id, None)
            self.cursor = min(entries[-1].id, newest)
        for run in state.runs:
            unresolved.pop(run.id, None)
        self._plan_repairs(state)
        self._emit(Decision([*state.runs, *map(_lost, unresolved.values())], state.standings))
        board.absorb(map(_lost, list(board.runs.values())), [])
        board.standings.clear()
        board.absorb([run for run in state.runs if run.state in OPEN], state.standings)
        board.stretches.clear()
        board.next_id = max(board.next_id, state.head.next_id or time_based_id())
        board.commit()
        for run in [run for run in self._launched.values() if run.id not in board.runs]:
            self._given_up.setdefault(run.id, run)
        self.head, self.cursor, self.is_in_step = state.head, newest, True

    def _plan_repairs(self, state: Change) -> None:
        """If Redis has gone back in time, this node's memory of claims closes the gap."""
        stored = {standing.job: standing for standing in state.standings}
        ahead = []
        for ours in (*self._repairs.standings, *self._board.standings.values()):
            if (theirs := stored.get(ours.job)) is None:
                ahead.append(ours)
            elif theirs.mark < ours.mark and theirs.signature == ours.signature:
                ahead.append(theirs._replace(mark=ours.mark, due=ours.due))
        running = [run for run in state.runs if run.state == RUNNING and run.owner == self._token]
        self._repairs = Decision(running, ahead)


def _lost(run: Run) -> Run:
    state = SKIPPED if run.state == QUEUED else INTERRUPTED
    ended_at = run.started_at or run.scheduled_at
    return run._replace(state=state, reason="Redis no longer has its outcome", ended_at=ended_at)
