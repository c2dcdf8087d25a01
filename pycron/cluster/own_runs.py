"""Telling the core of this node's runs that the shared state has given up."""

from collections.abc import Mapping, Sequence

from pycron.core.events import Ended, Event, Load, Reclaim
from pycron.core.scheduler import Scheduler
from pycron.model.run import RUNNING


def with_claims(
    events: Sequence[Event],
    scheduler: Scheduler,
    launched: Mapping[int, Reclaim],
    given_up: Mapping[int, Reclaim],
) -> list[Event]:
    """Claims go first, but one whose run has ended waits for the jobs, which say what follows."""
    claims, token = dict(given_up), scheduler.core.node.token
    for event in events:
        if isinstance(event, Ended) and event.run in launched:
            stored = scheduler.state.runs.get(event.run)
            if event.run in claims or not (stored and stored.owner == token):
                claim = launched[event.run]
                claim = claim._replace(is_overtaken=claim.run.state is not RUNNING)
                claim = claims.get(event.run, claim)
                claims[event.run] = claim._replace(ended=event)
    loaded = max((at + 1 for at, event in enumerate(events) if isinstance(event, Load)), default=0)
    live = [claim for claim in claims.values() if not claim.ended]
    over = [claim for claim in claims.values() if claim.ended]
    return [*live, *events[:loaded], *over, *events[loaded:]]
