"""The past of one job, which need not be loaded any more."""

from datetime import date
from itertools import islice
from typing import NamedTuple

from pycron.client import days, pipeline
from pycron.client.connection import Connection
from pycron.client.jobs import view_job
from pycron.client.runs import RunView, view_of
from pycron.errors import NotFoundError
from pycron.model.changes import describe_changes
from pycron.model.job import Definition
from pycron.model.pipeline import Backfill
from pycron.model.run import FAILURES

_RUNS_SEARCHED = 200


class JobHistory:
    """Answers questions about the past of one job, which need not be loaded any more."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._journal = connection.journal
        self.name = name
        self.job = view_job(connection, name)
        if not (self.job or self._journal.knows(name) or self._journal.removed_at(name)):
            raise NotFoundError(f"no job is named '{name}'")

    def unloaded(self) -> "UnloadedJob":
        """Gather what is known of a removed job or a task."""
        journal = self._journal
        runs = list(islice(journal.history(self.name), _RUNS_SEARCHED))
        started = next((run for run in runs if run.started_at), None)
        return UnloadedJob(
            removed_at=journal.removed_at(self.name),
            definition=journal.definition(started) if started else None,
            is_task=runs[0].is_task if runs else bool(journal.queue.find(self.name)),
        )

    def changes(self) -> list[str]:
        """Say what changed between its last success and its first failure, if it is failing."""
        return describe_changes(self._journal.breakage(self.name))

    def backfill(self) -> Backfill | None:
        """Return the latest backfill, also once it is over."""
        stored = self.job and self.job.stored.pipeline
        return stored.backfill if stored else None

    def can_backfill(self) -> bool:
        return self.job is not None and self.job.schedule.next_after(0) is not None

    def days(self) -> days.Days:
        """Count its outcomes by day, in the scheduler's zone."""
        schedule = self.job.schedule if self.job else None
        return days.by_day(self._journal, self.name, schedule, self._connection.zone)

    def runs_on(self, day: date, limit: int, *, failed: bool, before: int) -> list[RunView]:
        """Return the runs of one day, newest first."""
        runs = self._journal.around(self.name, *days.bounds(day, self._connection.zone))
        found = (run for run in runs[::-1] if run.id < before)
        found = (run for run in found if not failed or run.state in FAILURES)
        return [view_of(self._connection, run) for run in islice(found, limit)]

    def slot(self, at: float | None) -> pipeline.SlotView | None:
        """Trace a slot through the job's pipeline, by default the latest.

        Returns None if the job has had no slot, and has no pipeline.
        """
        return pipeline.slot_view(self._connection, self.name, at)


class UnloadedJob(NamedTuple):
    """What is known of a name that is not loaded."""

    removed_at: float | None
    definition: Definition | None  # as it last ran
    is_task: bool
