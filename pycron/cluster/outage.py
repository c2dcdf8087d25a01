"""Redis cannot hold the concern that Redis is away, so a core of this node's own does."""

from collections.abc import Sequence

from pycron.clock import Now
from pycron.core.actions import Decision
from pycron.core.core import Node
from pycron.core.events import Event, Faults
from pycron.core.scheduler import Scheduler
from pycron.model.concern import Concern, Fault
from pycron.model.run import TASKS
from pycron.model.state import Records

_CONCERN_AFTER = 60


class OutageWatch:
    def __init__(self, node: Node, stored: Sequence[Concern]) -> None:
        self._scheduler = Scheduler(node)
        self._scheduler.state.put_watch(TASKS, concerns=tuple(stored))
        self._scheduler.state.commit()
        self.is_watching = bool(stored)

    @property
    def concerns(self) -> Sequence[Concern]:
        return self._scheduler.state.of(TASKS).concerns

    def review(self, outage: str | None, now: Now) -> Decision | None:
        """Call it at least once a second."""
        text = f"node {self._scheduler.core.node.name} can claim no slot: {outage}"
        decision = self.decide(
            Faults({"redis": Fault(text, _CONCERN_AFTER)} if outage else {}), now
        )
        self.is_watching = bool(outage or self.concerns)
        return decision

    def decide(self, event: Event, now: Now) -> Decision | None:
        state, before = self._scheduler.state, self.concerns
        actions = self._scheduler.handle([event], now)
        notes = state.changes().notes
        state.commit()
        is_news = actions or self.concerns != before
        return Decision(records=Records(notes=notes), actions=actions) if is_news else None
