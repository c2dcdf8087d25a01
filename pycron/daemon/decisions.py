"""Events go to the core; its records go to the journal; then its actions go to their parts.

The core holds the scheduling rules, and is reached through a backend. The gate holds a run's start
back until the journal has recorded it. An ending is the event that a run has ended.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pycron.clock import NEVER, Now
from pycron.core.actions import Action, Confirmed, Decision, Drained
from pycron.core.endings import judge
from pycron.core.events import Drain, Ended, Event, Quiesce
from pycron.daemon.backend import Backend
from pycron.journal.endings import HeldEnding
from pycron.journal.writer import Writer
from pycron.model.orders import Pause
from pycron.model.output import Chunk, Trim
from pycron.recording.gate import Gate
from pycron.recording.progress import Progress
from pycron.runtime.part import Part

A = TypeVar("A", bound=Action)
# How long a stop waits for the core to confirm that it will start nothing more here. In a cluster,
# a run may have been assigned to this node just as the node was told to stop.
_DRAIN_TIMEOUT = 3.0
# At a stop, Redis is written to first. This share of the time that is left is kept for the journal.
_SHARE_FOR_JOURNAL = 1 / 3


class Decisions(Part):
    """Gathers events for the core, and carries out what it decides.

    A decision's records go to the journal first. Each action then goes to the parts that
    subscribed to its type.
    """

    is_punctual = True

    def __init__(self, backend: Backend, journal: Writer, gate: Gate, progress: Progress) -> None:
        self.backend = backend
        self._journal = journal
        self._gate = gate
        self._progress = progress  # notes outside the journal how far the decisions have got
        self._events: list[Event] = []  # for the core's next decision
        self._deferred: list[Event] = []  # endings that wait while a burst of runs is started
        self._handlers: dict[type, list[Callable[[Any], None]]] = defaultdict(list)
        self._to_retry: deque[Event] = deque()  # the events of a decision that raised an error
        self._actions: deque[Action] = deque()  # decided, and still to be handed out
        # Until when a stop waits for the core to confirm that it will start nothing more. It is
        # None before a stop, and 0 once the core has confirmed.
        self._drain_by: float | None = None
        self._is_quiescing = False  # the core was told to start nothing, since a restart is near
        self.on(Drained, self._drained)
        self.on(Confirmed, self._forget_endings)

    def send(self, event: Event) -> None:
        """Queue an event for the core's next decision."""
        if type(event) in (Pause, Drain):
            # Starts that wait for the journal would begin despite the pause or the stop (`Drain`).
            # So the gate hands each back to the core, as an event that says it was refused.
            self._gate.give_back(self.send)
        elif type(event) is Ended and self._is_clustered:
            self._store_unconfirmed(event)  # in case this node dies before Redis has the ending
        self._events.append(event)

    def defer(self, ended: Ended) -> None:
        """Hold back a run's ending, so that deciding on it does not slow a burst of starts.

        It goes with the next decision that is made anyway, or at `send_deferred`.
        """
        # A cluster's node does not defer. Its decisions are made on another thread, which would
        # start the next runs without knowing that this one has ended.
        if self._is_clustered:
            self.send(ended)
        else:
            self._deferred.append(ended)

    def send_deferred(self) -> None:
        """Queue the deferred endings, ahead of the other events."""
        self._events[:0] = self._deferred
        self._deferred.clear()

    def on(self, kind: type[A], handler: Callable[[A], None]) -> None:
        """Have `handler` called with each action of this kind."""
        self._handlers[kind].append(handler)

    def save_output(self, items: Sequence[Chunk | Trim]) -> None:
        """Store runs' output in the journal, and share it with any other nodes."""
        self._journal.batch.add_output(items)
        self.backend.share(items)

    def decide(self) -> None:
        """Hand the waiting events to the core, and carry out its decisions.

        If deciding raises an error, the next calls try those events again, one at a time. So only
        the event that caused the error is lost.
        """
        self.send_deferred()
        is_second_try = bool(self._to_retry)
        if is_second_try:
            events = [self._to_retry.popleft()]
        else:
            events, self._events = self._events, []
        try:
            decisions = self.backend.exchange(events)
        except Exception:
            if not is_second_try:
                self._to_retry.extend(events)
            raise
        self._carry_out(decisions)

    def deadline(self, now: Now) -> float:
        has_work = self._events or self._to_retry or self._actions
        return 0 if has_work else min(self.backend.deadline(now), self._gate.deadline(now))

    def work(self, now: Now) -> None:
        self.decide()

    def stop(self, now: Now) -> None:
        """Tell the core to drain, which is to start nothing more on this node."""
        if self._drain_by is None:
            self._drain_by = now.monotonic + _DRAIN_TIMEOUT
            self.send(Drain())

    def is_busy(self, now: Now) -> bool:
        """Make a stop wait for the queued events, and a little while for the core to drain."""
        is_draining = now.monotonic < (self._drain_by or 0) and not self.backend.fault
        return is_draining or bool(self._events)

    def quiesce(self, is_on: bool) -> None:
        """Tell the core to start nothing while a restart is near, or to go on again."""
        if is_on != self._is_quiescing:
            self._is_quiescing = is_on
            self.send(Quiesce(is_on))

    def is_settled(self) -> bool:
        """Return whether no event or action is waiting, which a restart would lose."""
        waiting = self._events, self._deferred, self._to_retry, self._actions, self._gate.held
        return not any(waiting)

    def close(self, deadline: float) -> None:
        """Carry out the backend's last decisions, leaving the journal time to write them."""
        for_journal = (deadline - time.monotonic()) * _SHARE_FOR_JOURNAL
        self._carry_out(self.backend.close(deadline - for_journal))

    @property
    def _is_clustered(self) -> bool:
        return self.backend.lease_end != NEVER  # only a cluster's node has a lease

    def _store_unconfirmed(self, ended: Ended) -> None:
        """Keep a run's ending in this node's journal until the cluster has confirmed it.

        If this node dies before Redis has heard of the ending, its next scheduler reports it.
        """
        state, reason = judge(ended.job.options, ended)
        printed = ended.printed_tail
        self._journal.batch.endings[ended.run] = HeldEnding(
            run=ended.run,
            at=ended.at,
            state=state,
            reason=reason,
            exit=ended.exit,
            tail=ended.tail.decode("latin-1"),  # so that any bytes can be stored as JSON
            printed_tail=None if printed is None else printed.decode("latin-1"),
            evidence=ended.evidence,
            outputs=ended.outputs,
        )
        if ended.job.options.retries:  # if a crash lost this ending, the run would be retried
            self._journal.flush()

    def _forget_endings(self, confirmed: Confirmed) -> None:
        """Delete the stored endings that the cluster has now confirmed."""
        for run in confirmed.runs:
            self._journal.batch.endings[run] = None

    def _drained(self, _: Drained) -> None:
        self._drain_by = 0

    def _carry_out(self, decisions: Sequence[Decision]) -> None:
        """Write the decisions' records to the journal, and then hand out their actions."""
        batch = self._journal.batch
        for decision in decisions:
            batch.add(decision.records)
            batch.add_output(decision.output)
            batch.copy_tasks(decision.submitted, decision.whole_queue)
            batch.cluster = decision.cluster or batch.cluster
        decided = [action for decision in decisions for action in decision.actions]
        admitted = self._gate.admit(decided, self.send)  # holds starts back for the journal
        self._actions += admitted
        # Note the starts outside the journal too, so that none is repeated if the journal fails.
        self._progress.note(decisions, admitted)
        while self._actions:  # if one fails, the rest wait here for the next turn
            action = self._actions.popleft()
            for handle in self._handlers[type(action)]:
                handle(action)
