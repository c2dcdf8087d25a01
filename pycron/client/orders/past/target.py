"""Loads the job that a rerun or a backfill begins at, with the pipeline around it.

A step is a job in a pipeline. A follower runs after other steps, and has no schedule of its own. A
head follows none, and its schedule gives the slots (due times) of the steps below it.
"""

from collections.abc import Sequence

from pycron.client.connection import Connection
from pycron.client.queries.jobs import JobView, view_named_jobs
from pycron.client.queries.pipeline import graph_of
from pycron.errors import NotFoundError, PycronError
from pycron.model import named
from pycron.model.replay import History
from pycron.model.run import FOREVER
from pycron.schedule.triggers import Schedule, shared_schedule

_MOST_BYTES = 400_000  # of history, which must fit in one request


class Target:
    """Holds the job to run again, and the other jobs that are involved.

    `jobs` has the job itself, the steps below it, and every step that any of them follows.
    """

    def __init__(self, connection: Connection, name: str) -> None:
        journal = connection.journal
        self.name = name
        self.graph = graph_of(journal)
        involved = view_named_jobs(connection, sorted(self.graph.involved_in_rerun(name)))
        self.jobs = {job.name: job for job in involved}
        if name not in self.jobs:
            raise NotFoundError(f"no loaded job is named '{name}'", "`pycron ls` lists the jobs")
        self.job = self.jobs[name]
        self.schedule = self.schedule_of(name)

    def heads_of(self, name: str) -> list[JobView]:
        """Return the jobs at the top of a step's pipeline. A job that follows none is its own."""
        return [self.jobs[head] for head in self.graph.roots(name)]

    def schedule_of(self, name: str) -> Schedule:
        """Return a step's schedule. A follower's has the times that all its heads share."""
        return shared_schedule([head.schedule for head in self.heads_of(name)])

    @property
    def past_through(self) -> int:
        """Return the last second that a rerun or a backfill may cover.

        Normally that is now. But if a slot is due and the scheduler has yet to take it, return the
        second before that slot, since the scheduler will deal with the slot by itself.
        """
        next_slot = min(head.stored.next_slot or FOREVER for head in self.heads_of(self.name))
        return int(min(self.job.now, next_slot - 1))


def check_size(history: Sequence[History], hint: str) -> None:
    """Raise, with `hint`, if this history is too large to send in one request."""
    if sum(len(named.dumps(each)) for each in history) > _MOST_BYTES:
        raise PycronError("that involves too much history to send to the scheduler at once", hint)
