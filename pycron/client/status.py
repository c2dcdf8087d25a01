"""The morning's question: is anything wrong, or was it?"""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from pycron.client.concerns import ConcernView, open_concerns
from pycron.client.connection import Connection
from pycron.client.health import Health, vital_signs
from pycron.journal.reader import Journal
from pycron.model.concern import Trouble
from pycron.model.filters import Period
from pycron.model.history import Topic, describe_outcome
from pycron.model.run import FOREVER, MISSED, TASKS_LABEL
from pycron.schedule.zones import Zone

_BAD_NEWS = (Topic.CONCERN, Topic.CRASHED, Topic.JOURNAL_LOST, Topic.ALERT_FAILED)


class Setback(NamedTuple):
    """What went wrong, and is not an open concern. The time, reason and run are of the latest."""

    kind: str
    job: str | None
    at: float
    times: int
    reason: str
    run: int | None = None
    made_good: int = 0  # how many of those slots have since been run again with success

    @property
    def remedy(self) -> str:
        if not self.made_good:
            return ""
        some = f"{self.made_good:,} of {self.times:,} " * (self.made_good < self.times)
        return f"{some}since rerun with success"

    def to_json(self, zone: Zone) -> dict[str, Any]:
        shape = self._asdict() | {"at": zone.iso(self.at)}
        shape["count"] = shape.pop("times")
        return shape


class Status(NamedTuple):
    is_running: bool
    health: Health
    concerns: list[ConcernView]
    recent: list[Setback]  # newest first
    paused: list[tuple[str | None, float]]  # a job, or None for everything, and until when
    zone: Zone

    @property
    def needs_attention(self) -> bool:
        is_loud = any(not concern.is_quiet for concern in self.concerns)
        return is_loud or bool(self.health.problems) or not self.is_running

    def to_json(self) -> dict[str, Any]:
        iso = self.zone.iso
        return {
            "running": self.is_running,
            "concerns": [concern.to_json() for concern in self.concerns],
            "recent": [setback.to_json(self.zone) for setback in self.recent],
            "paused": [
                {"job": job, "until": iso(end) if end < FOREVER else None}
                for job, end in self.paused
            ],
            **self.health._asdict(),
        }


def status(
    connection: Connection, since: float, heard: Health | None = None, enough: int | None = None
) -> Status:
    """With `enough`, `recent` may stop once it has more than that many."""
    health, concerns = vital_signs(connection, heard=heard), open_concerns(connection)
    journal, now = connection.journal, time.time()
    still_open = {(each.kind, each.job) for each in concerns}
    failing = [job for kind, job in still_open if job and kind == Trouble.FAILING]
    # A concern speaks for the failures in a row, but not for those before the last success.
    told = {("failed", each.job): each.streak for each in journal.job_states(failing)}
    most = enough and enough + len(still_open) + 1
    found = (*_of_runs(journal, since, most), *_of_notes(journal, since, concerns))
    recent = [each for each in found if not each.job or (each.kind, each.job) not in still_open]
    recent = [each for each in recent if each.times > told.get((each.kind, each.job or ""), 0)]
    paused: list[tuple[str | None, float]] = list(journal.periods.paused(now))
    if (until := journal.switch().paused_until or 0) > now:
        paused.insert(0, (None, until))
    recent.sort(key=lambda each: -each.at)
    return Status(connection.is_running(), health, concerns, recent, paused, connection.zone)


def _of_runs(journal: Journal, since: float, most: int | None) -> Iterator[Setback]:
    counts = dict(journal.periods.setbacks(since))
    made_good = journal.periods.made_good(since)
    for run in journal.runs_by_id(sorted(counts, reverse=True)[:most]):
        kind = "missed" if run.state is MISSED else "retried" if run.retry_at else "failed"
        name, at = run.family or TASKS_LABEL, run.ended_at or run.scheduled_at
        yield Setback(
            kind, name, at, counts[run.id], describe_outcome(run), run.id, made_good[kind, name]
        )


def _of_notes(journal: Journal, since: float, concerns: list[ConcernView]) -> Iterator[Setback]:
    latest: dict[tuple[str, str], Setback] = {}
    lasting = {each.reason for each in concerns if each.job is None}
    for _, note in journal.periods.notes(Period(since), topics=_BAD_NEWS):
        kind, reason = note.kind, note.text
        if note.topic is Topic.CONCERN:
            kind, reason = note.text.split(": ", 1)
        if kind != Trouble.FAILING and reason not in lasting:  # failures are counted from the runs
            times = latest[kind, note.job].times + 1 if (kind, note.job) in latest else 1
            latest[kind, note.job] = Setback(kind, note.job or None, note.at, times, reason)
    return iter(latest.values())
