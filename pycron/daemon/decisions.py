"""Events go to the core; its records go to the journal; then its actions go to their parts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from pycron.clock import Now
from pycron.core.actions import Action, Decision, Drained, Reply, Start
from pycron.core.events import Drain, Event
from pycron.daemon.backend import Backend
from pycron.journal.writer import START_PATIENCE, Writer
from pycron.model.output import Chunk, Trim
from pycron.part import Part

A = TypeVar("A", bound=Action)
# In a cluster, a slot may have been claimed for this node just as it was told to stop.
_DRAIN_PATIENCE = 3.0


class Decisions(Part):
    is_punctual = True

    def __init__(self, backend: Backend, journal: Writer) -> None:
        self.backend, self._journal = backend, journal
        self._events: list[Event] = []
        self._handlers: dict[type, list[Callable[[Any], None]]] = defaultdict(list)
        self._drain_by: float | None = None
        self.on(Drained, self._drained)

    def send(self, event: Event) -> None:
        self._events.append(event)

    def on(self, kind: type[A], handler: Callable[[A], None]) -> None:
        self._handlers[kind].append(handler)

    def save_output(self, items: Sequence[Chunk | Trim]) -> None:
        self._journal.batch.add_output(items)
        self.backend.share(items)

    def decide(self) -> None:
        events, self._events = self._events, []
        for decision in self.backend.exchange(events):
            self._carry_out(decision)

    def deadline(self, now: Now) -> float:
        return 0 if self._events else self.backend.deadline(now)

    def work(self, now: Now) -> None:
        self.decide()

    def stop(self, now: Now) -> None:
        if self._drain_by is None:
            self._drain_by = now.monotonic + _DRAIN_PATIENCE
            self.send(Drain())

    def is_busy(self, now: Now) -> bool:
        is_draining = now.monotonic < (self._drain_by or 0) and not self.backend.fault
        return is_draining or bool(self._events)

    def close(self, deadline: float) -> None:
        for decision in self.backend.close(deadline):
            self._carry_out(decision)

    def _drained(self, _: Drained) -> None:
        self._drain_by = 0

    def _carry_out(self, decision: Decision) -> None:
        batch = self._journal.batch
        batch.add(decision.records)
        batch.add_output(decision.output)
        batch.cluster = decision.cluster or batch.cluster
        # Nothing starts, and nobody is told that it has, before it is on record.
        if any(type(action) in (Start, Reply) for action in decision.actions):
            self._journal.flush(START_PATIENCE)
        for action in decision.actions:
            for handle in self._handlers[type(action)]:
                handle(action)
