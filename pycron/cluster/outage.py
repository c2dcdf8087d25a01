"""Alerting that Redis is away.

A concern is a lasting problem that `status` shows and that alerts are sent about. Concerns are
normally part of the shared state in Redis, which cannot store the concern that it is away. So a
private instance of the core (the part that decides) keeps that concern on this node. A core files
the scheduler's own concerns under the name `TASKS`.
"""

from collections.abc import Sequence

from pycron.clock import Now
from pycron.core.actions import Decision
from pycron.core.core import Node
from pycron.core.events import Event, Faults
from pycron.core.scheduler import Scheduler
from pycron.model.concern import Concern, Fault
from pycron.model.run import TASKS
from pycron.model.state import Records

_CONCERN_AFTER = 60  # seconds


class OutageWatch:
    """Raises and clears the concern that this node can claim no slot."""

    def __init__(self, node: Node, stored: Sequence[Concern]) -> None:
        """Make the private core, with the concerns that the journal has `stored` from last time."""
        self._scheduler = Scheduler(node)
        self._scheduler.state.put_watch(TASKS, concerns=tuple(stored))
        self._scheduler.state.commit()
        self.is_watching = bool(stored)  # whether `review` must be called even if all is well

    @property
    def concerns(self) -> Sequence[Concern]:
        return self._scheduler.state.of(TASKS).concerns

    def review(self, outage: str | None, now: Now) -> Decision | None:
        """Tell the private core whether there is an outage, and return its decision, if any.

        `outage` says why the node cannot work, or is None if it can.
        The concern is raised once an outage has lasted a minute. The private core has no timer of
        its own, so call this at least once a second while `is_watching`.
        """
        text = f"node {self._scheduler.core.node.name} can claim no slot: {outage}"
        faults = {"redis": Fault(text, delay=_CONCERN_AFTER)} if outage else {}
        decision = self.decide(Faults(faults), now)
        self.is_watching = bool(outage or self.concerns)
        return decision

    def decide(self, event: Event, now: Now) -> Decision | None:
        """Give the private core an event, and return its decision, or None if nothing came of it.

        Of the core's records, only the notes (logged events) are passed on. Its job states are left
        out, since they would overwrite the cluster's job states in the journal.
        """
        state = self._scheduler.state
        before = self.concerns
        actions = self._scheduler.handle([event], now)
        notes = state.changes().notes
        state.commit()
        is_news = actions or self.concerns != before
        return Decision(records=Records(notes=notes), actions=actions) if is_news else None
