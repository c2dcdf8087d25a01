"""Resumes paused jobs, and reports the slots (scheduled times) that the pause skipped."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.names import command_if_unnamed
from pycron.client.queries.jobs import list_jobs
from pycron.client.queries.owed import command_for
from pycron.client.queries.pipeline import graph_of
from pycron.errors import PycronError
from pycron.model.orders import Pause, Paused
from pycron.model.pause import pause_end


class Skipped(NamedTuple):
    """Describes the slots that one job skipped while it was paused."""

    job: str
    slots: int
    first: str  # in ISO 8601, in the job's zone
    last: str
    has_schedule: bool  # of its own, or from the jobs that it follows
    command: str  # "" unless the job has only a generated name

    def backfill(self, flags: Sequence[str]) -> list[str] | None:
        """Return the command line that runs these slots, or None if the job has no schedule."""
        if not self.has_schedule:
            return None
        span = ["--from", self.first, "--until", self.last]
        return command_for("backfill", self.job, [*span, *flags])

    def to_json(self, flags: Sequence[str]) -> dict[str, Any]:
        span = {"from": self.first, "until": self.last}
        return {"job": self.job, "count": self.slots, **span, "backfill": self.backfill(flags)}


class Resumed(NamedTuple):
    """Holds the scheduler's reply to a resume, and what each resumed job had skipped."""

    reply: Paused
    skipped: Sequence[Skipped]

    def to_json(self, flags: Sequence[str] = ()) -> dict[str, Any]:
        """Return the report, with `flags` in its commands so that they reach the same scheduler."""
        report = self.reply.to_json()
        if self.skipped:
            report["skipped"] = [each.to_json(flags) for each in self.skipped]
        return report


def resume_jobs(connection: Connection, name: str | None) -> Resumed:
    """Resume a job, or with None everything, and report the slots that the pause has skipped.

    The report is read from the journal. If the journal cannot be read, the jobs are still resumed,
    and no slots are reported.
    """
    now = time.time()
    paused_before: list[str] = []
    with contextlib.suppress(PycronError):
        journal = connection.journal
        global_pause = journal.global_pause()
        states = journal.job_states([name] if name else journal.jobs.names())
        paused_before = [each.job for each in states if pause_end(each, global_pause) > now]
    reply = connection.ask(Pause(name, until=None))  # a pause with no `until` is a resume
    skipped: list[Skipped] = []
    with contextlib.suppress(PycronError):
        resumed = sorted(set(paused_before) - set(reply.still_paused))
        skipped = _skipped(connection, resumed, now)
    return Resumed(reply, skipped)


def _skipped(connection: Connection, jobs: Sequence[str], resumed_at: float) -> list[Skipped]:
    """Return the slots that each of these jobs skipped in the pause that has just ended."""
    skips = connection.journal.slots.lost_to_pause(jobs, resumed_at) if jobs else []
    views = {job.name: job for job in list_jobs(connection)} if skips else {}
    graph = graph_of(connection.journal)
    skipped = []
    for name, count, first, last in skips:
        # A backfill can be suggested only if the clock gives the job its slots. In a pipeline the
        # slots come from the jobs at the top (the heads). Any other job is its own head.
        has_schedule = all(views[head].has_schedule for head in graph.roots(name))
        iso = views[name].zone.iso
        command = command_if_unnamed(connection, name)
        skipped.append(Skipped(name, count, iso(first), iso(last), has_schedule, command))
    return skipped
