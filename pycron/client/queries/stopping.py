"""Describes a scheduler that is stopping: the runs that it waits for, and its due slots.

The grace is the time that it gives runs to finish before it ends them. A slot is a time at which a
job is due.
"""

import time
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.model.run import RUNNING, Run
from pycron.model.scheduler import StopInfo
from pycron.schedule.zones import Zone
from pycron.text import listing
from pycron.units import relative

_MOST_RUNS_NAMED = 3


class StopView(NamedTuple):
    """Describes a stop that is under way, with the runs that it waits for."""

    stored: StopInfo
    runs: list[Run]
    node: str | None  # in a cluster
    others_take_over: bool
    zone: Zone

    @property
    def sentence(self) -> str:
        """Describe the whole stop, with no first capital or last full stop, as `health` needs."""
        subject = f"node {self.node}" if self.node else "the scheduler"
        return f"{subject} is stopping on {self.stored.cause}. {self.wait}. {self.slots}"

    @property
    def wait(self) -> str:
        """Return a sentence on which runs the scheduler waits for, and until when."""
        if not self.runs:
            return "It has no run left to wait for"
        names = [f"{run.job} (run {run.id})" for run in self.runs[:_MOST_RUNS_NAMED]]
        if len(self.runs) > _MOST_RUNS_NAMED:
            names.append(f"{len(self.runs) - _MOST_RUNS_NAMED:,} more")
        end = self.stored.grace_ends
        now = time.time()
        if end <= now:
            return f"Its grace is over, and it is ending {listing(names)}"
        until = f"{self.zone.readable(end)} ({relative(end, now)})"
        return f"It waits for {listing(names)} until {until} at most"

    @property
    def slots(self) -> str:
        """Return a sentence on what becomes of the slots that fall due during the stop."""
        if self.others_take_over:
            return "The other nodes take its slots"
        return "Nothing new starts, and slots that pass meanwhile are owed"

    def to_json(self) -> dict[str, Any]:
        return {
            "since": self.zone.iso(self.stored.since),
            "cause": self.stored.cause,
            "grace_ends": self.zone.iso(self.stored.grace_ends),
            "runs": [{"id": run.id, "job": run.job} for run in self.runs],
            "others_take_over": self.others_take_over,
        }


def stop_under_way(connection: Connection) -> StopView | None:
    """Describe the stop that this machine's scheduler is in the middle of, if it is."""
    stop = connection.stopping()
    if not stop:
        return None
    scheduler = connection.scheduler
    open_runs = connection.journal.open_runs(as_stored=True)
    return StopView(
        stored=stop,
        runs=[run for run in open_runs if run.state is RUNNING and run.owner == scheduler.token],
        node=scheduler.node if scheduler.cluster else None,
        others_take_over=not connection.is_all_stopping(),
        zone=connection.zone,
    )
