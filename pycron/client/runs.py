"""A run, as every reader sees it."""

import json
from collections.abc import Callable
from typing import Any

from pycron.model.job import task_command
from pycron.model.run import (
    OPEN,
    QUEUED,
    SUCCEEDED,
    TIMED_OUT,
    Run,
    describe_ending,
    describe_outcome,
)
from pycron.schedule.zones import Zone


class RunView:
    """One attempt, or a stretch of `count` slots that did not run. `stored` is for the client."""

    def __init__(self, run: Run, zone_of: Callable[[str], Zone]) -> None:
        self.stored = run
        self._zone_of = zone_of  # not called before `to_json`, as only that needs the job's zone
        self.id = run.id
        self.job = run.job
        self.state = run.state
        self.cause = run.cause
        self.attempt = run.attempt
        self.priority = run.priority
        self.node = run.node
        self.pid = run.pid
        self.waited = run.waited
        self.scheduled_at = run.scheduled_at
        self.not_before = run.not_before
        self.started_at = run.started_at
        self.retry_at = run.retry_at
        self.count = run.slots
        self.until = run.last_slot
        self.exit_code = run.exit_code
        self.signal = run.signal
        self.cpu_seconds = run.cpu_seconds
        self.max_rss = run.max_rss
        self.result = run.result

    @property
    def is_open(self) -> bool:
        return self.state in OPEN

    @property
    def is_task(self) -> bool:
        return bool(self.stored.task)

    @property
    def command(self) -> str:
        """Empty, unless it is a task."""
        return task_command(self.stored.task)

    @property
    def duration(self) -> float | None:
        return self.stored.duration

    @property
    def outcome(self) -> str:
        return describe_outcome(self.stored)

    @property
    def exit_status(self) -> int:
        """As a shell would give it, and 124 for a timeout, as timeout(1) does."""
        if self.state in (SUCCEEDED, TIMED_OUT):
            return 124 if self.state == TIMED_OUT else 0
        return self.exit_code or (128 + self.signal if self.signal else 1)

    def age(self, now: float) -> float:
        """How long it has waited or run."""
        return now - (self.scheduled_at if self.state == QUEUED else self.started_at or now)

    def notes(self, with_node: bool = False) -> list[str]:
        """What sets it apart from an ordinary run of its job."""
        notes = [f"attempt {self.attempt}"] if self.attempt > 1 else []
        if self.stored.shard is not None:
            notes.append(f"shard {self.stored.shard}")
        if with_node and self.node and self.started_at:
            notes.append(f"on {self.node}")
        if self.cause in ("manual", "catch-up"):
            notes.append(self.cause)
        return notes

    def ending(self, with_node: bool) -> str:
        """What follows the state in a log line."""
        return describe_ending(self.stored, self.notes(with_node))

    def to_json(self, zone: Zone | None = None) -> dict[str, Any]:
        """Times are in the job's own zone, which a caller that knows it may give."""
        run, iso = self.stored, (zone or self._zone_of(self.job)).iso
        started_at = None if self.state == QUEUED else self.started_at
        shape = {
            "id": self.id or None,
            "job": self.job,
            "state": self.state,
            "reason": self.waited if self.state == QUEUED else run.reason,
            "attempt": self.attempt,
            "scheduled_at": iso(self.scheduled_at),
            "started_at": started_at and iso(started_at, "milliseconds"),
            "ended_at": run.ended_at and iso(run.ended_at, "milliseconds"),
            "retry_at": self.retry_at and iso(self.retry_at, "milliseconds"),
            "exit_code": self.exit_code,
            "signal": self.signal,
            "cpu_seconds": self.cpu_seconds,
            "max_rss": self.max_rss,
            "node": self.node,
            "cause": self.cause,
            "waited": self.waited,
            "shard": run.shard,
            "count": self.count,
            "until": self.until and iso(self.until),
            "result": self.result and json.loads(self.result),
        }
        return shape | {"command": self.command} if run.task else shape
