"""Alerting that Redis is away.

A concern is a lasting problem that `status` shows and that alerts are sent about. Concerns are
normally part of the shared state, but Redis cannot store this one, so a private core does. The
scheduler's own concerns are filed under the name `TASKS`.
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
        """Tell the core why the node cannot work, or with None that it can. Return any decision.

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

        Of its records only the notes, which are logged events, are passed on. Its job states would
        overwrite the cluster's in the journal.
        """
        state = self._scheduler.state
        before = self.concerns
        actions = self._scheduler.handle([event], now)
        notes = state.changes().notes
        state.commit()
        is_news = actions or self.concerns != before
        return Decision(records=Records(notes=notes), actions=actions) if is_news else None
