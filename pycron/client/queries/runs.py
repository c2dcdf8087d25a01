"""Builds the views of runs that the CLI and the web show, one by one and by slot.

A slot is one time at which a job was due. Its runs are its shards, retries and reruns. A replay is
a rerun or a backfill. A task is a one-off command, and a trial is a test run of a job.
A guard is a command's own check of whether it should run.
"""

import json
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.errors import NotFoundError
from pycron.journal.reader import Journal
from pycron.model.history import Entry, describe_doubt, describe_ending, describe_outcome
from pycron.model.ledger import Values
from pycron.model.reason import Why
from pycron.model.run import (
    FAILED,
    FOREVER,
    NO_RUN,
    OPEN,
    QUEUED,
    REPLAYS,
    SUCCEEDED,
    TIMED_OUT,
    Cause,
    Run,
)
from pycron.model.slot import Slot
from pycron.model.task import task_command
from pycron.schedule.zones import Zone

_MAX_RUNS = 100
_NOTABLY_LATE = 60  # seconds
# The verdicts that are not states.
SUSPECT = "suspect"
GUARD_SAID_NO = "guard said no"


def verdict_of(run: Run) -> str:
    """Return a run's state, or a truer word where the state would mislead.

    A success with a sign that it did not work is "suspect". A run that failed only because its
    guard found that it should not run is "guard said no".
    """
    if run.state is SUCCEEDED and run.warning:
        return SUSPECT
    if run.state is FAILED and run.failed_at_guard:
        return GUARD_SAID_NO
    return run.state


def latest_results(journal: Journal, job: str, limit: int) -> list[Run]:
    """Read a job's latest `limit` runs, and return the ended runs in the order that they ended.

    Trials are left out, so this may return fewer than `limit`.
    """
    runs = islice(journal.history(job, page=limit), limit)
    ended = [run for run in runs if run.ended_at and not run.is_trial]
    return sorted(ended, key=lambda run: (run.ended_at, run.id))


class RunView:
    """Shows one attempt to run, or `count` slots in a row that did not run.

    `stored` is the journal's own record, which only `pycron.client` should read.
    """

    def __init__(
        self,
        entry: Entry,
        zone_of: Callable[[str], Zone],
        command_of: Callable[[Run], str | None] = lambda _: None,
    ) -> None:
        run = self.stored = entry.run
        self._entry = entry
        # Only `to_json` calls these two.
        self._zone_of = zone_of
        self._command_of = command_of
        self.id = run.id
        self.job = run.job
        self.state = run.state
        self.cause = run.cause
        self.attempt = run.attempt
        self.priority = run.priority
        self.node = run.node
        self.pid = run.pid
        self.scheduled_at = run.scheduled_at
        self.started_at = run.started_at
        # The earliest time at which a queued run may start. A stored FOREVER means that the run
        # waits for another job, and so has no time to show.
        self.not_before = run.not_before if (run.not_before or 0) < FOREVER else None
        self.retry_at = run.retry_at
        self.waited = str(run.waited) if run.waited else None  # why it waits, or had to
        self.count = entry.size
        self.until = entry.until  # the time of the last slot, if this stands for several
        self.exit = run.exit
        self.warning = run.warning  # a sign that it did not work, although it succeeded
        self.overlapped = run.overlapped

    @property
    def is_open(self) -> bool:
        return self.state in OPEN

    @property
    def verdict(self) -> str:
        return verdict_of(self.stored)

    @property
    def is_task(self) -> bool:
        return self.stored.is_task

    @property
    def is_trial(self) -> bool:
        return self.stored.is_trial

    @property
    def is_for_earlier_slot(self) -> bool:
        """Say whether it is a replay or started late, so that its slot is worth showing too."""
        if self.started_at is None:
            return False
        return self.cause in REPLAYS or self.started_at - self.scheduled_at >= _NOTABLY_LATE

    @property
    def command(self) -> str:
        """Return a task's command. For a job's run it is empty."""
        return task_command(self._entry.task)

    @property
    def duration(self) -> float | None:
        return self.stored.duration

    @property
    def outcome(self) -> str:
        """Return in words how the run ended, or why it waits or did not run."""
        return describe_outcome(self.stored)

    @property
    def doubt(self) -> str:
        """Return in words what makes the run suspect, if it has a warning."""
        return describe_doubt(self.stored)

    @property
    def had_nothing_to_do(self) -> bool:
        """Say whether it ran, and exited with one of its `skip-codes`."""
        return self.stored.reason is not None and self.stored.reason.why is Why.NOTHING_TO_DO

    @property
    def exit_status(self) -> int:
        """Return the status that a shell would give, and 124 for a timeout, as timeout(1) does."""
        if self.state == TIMED_OUT:
            return 124
        if self.state == SUCCEEDED or self.had_nothing_to_do:
            return 0
        if self.exit.code:
            return self.exit.code
        return 128 + self.exit.signal if self.exit.signal else 1

    def age(self, now: float) -> float:
        """Return how long it has waited or run."""
        if self.state == QUEUED:
            return now - self.scheduled_at
        return now - (self.started_at or now)

    def notes(self, with_node: bool = False) -> list[str]:
        """List what sets it apart from an ordinary run of its job."""
        notes = [f"attempt {self.attempt}"] if self.attempt > 1 else []
        if self.stored.shard is not None:
            notes.append(f"shard {self.stored.shard}")
        if with_node and self.node and self.started_at:
            notes.append(f"on {self.node}")
        if self.cause in (Cause.MANUAL, Cause.CATCH_UP, Cause.TRIAL, *REPLAYS):
            notes.append(self.cause)
        return notes

    def ending(self, with_node: bool) -> str:
        """Return the words that follow the run's state in a log line."""
        return describe_ending(self._entry, self.notes(with_node))

    def to_json(self, zone: Zone | None = None) -> dict[str, Any]:
        """Return the run for JSON, with times in its job's zone. Pass `zone` to save a look-up."""
        run = self.stored
        iso = (zone or self._zone_of(self.job)).iso
        started_at = None if self.state == QUEUED else self.started_at
        reason = run.waited if self.state == QUEUED else run.reason
        return {
            "id": self.id or None,
            "job": self.job,
            "state": self.state,
            "reason": reason and str(reason),
            "reason_code": reason and reason.why.code,
            "warning": self.warning,
            "overlapped": self.overlapped,
            "command": self.command if run.is_task else self._command_of(run),
            "attempt": self.attempt,
            "scheduled_at": iso(self.scheduled_at),
            "started_at": started_at and iso(started_at, "milliseconds"),
            "ended_at": run.ended_at and iso(run.ended_at, "milliseconds"),
            "retry_at": self.retry_at and iso(self.retry_at, "milliseconds"),
            "exit_code": self.exit.code,
            "signal": self.exit.signal,
            "cpu_seconds": self.exit.cpu_seconds,
            "max_rss": self.exit.max_rss,
            **({"max_rss_is_bound": True} if self.exit.is_rss_a_bound else {}),
            "node": self.node,
            "cause": self.cause,
            "waited": self.waited,
            "shard": run.shard,
            "count": self.count,
            "until": self.until and iso(self.until),
            "result": self.exit.result and json.loads(self.exit.result),
        }


def view_of(connection: Connection, run: Run) -> RunView:
    return view_of_entry(connection, connection.journal.entry(run))


def view_of_entry(connection: Connection, entry: Entry) -> RunView:
    return RunView(entry, connection.zone_of, connection.command_of)


def get_run(connection: Connection, run_id: int) -> RunView:
    """Return the run with this id, or raise `NotFoundError`."""
    is_possible_id = run_id < NO_RUN  # a user may type a number that is too large for SQLite
    run = connection.journal.run(run_id) if is_possible_id else None
    if run is None:
        raise NotFoundError(f"there is no run {run_id}", "it may have been pruned")
    return view_of(connection, run)


def latest_runs(
    connection: Connection, job: str, limit: int, *, failed: bool = False, before: int = NO_RUN
) -> list[RunView]:
    """Return a job's latest runs, newest first."""
    runs = connection.journal.history(job, failed=failed, before=before, page=limit)
    return [view_of(connection, run) for run in islice(runs, limit)]


def has_runs(connection: Connection) -> bool:
    return bool(connection.journal.last_id())


class SlotRuns(NamedTuple):
    """Holds a slot's attempts, shards and reruns, oldest first, with its inputs and outputs.

    If there are many, `runs` has only some of the `total`.
    """

    runs: list[RunView]
    total: int
    inputs: Values
    outputs: Values


def slot_of(connection: Connection, run: Run) -> SlotRuns:
    """Gather the runs of this run's slot, and the values that the slot was given and handed on.

    A rerun or a backfill of the slot has a slot record of its own, and its runs are gathered too.
    """
    journal = connection.journal
    own = journal.slot(run.slot)
    slots = _related_slots(journal, run)
    # A slot with a `reason` never ran. The journal presents it as a run that has the slot's id.
    not_run = [slot.id for slot in slots if slot.reason]
    ran = journal.slots.runs_of([run.slot, *(slot.id for slot in slots)])
    ids = list(dict.fromkeys([run.id, *not_run, *ran]))  # without repeats
    return SlotRuns(
        runs=[view_of(connection, each) for each in journal.runs_by_id(ids[:_MAX_RUNS])],
        total=len(ids),
        inputs=(own and own.inputs) or {},
        outputs=(own and own.outputs) or {},
    )


def _related_slots(journal: Journal, run: Run) -> list[Slot]:
    """Return the slot records that are tied to this run by a rerun or a backfill (a replay).

    A replay makes a new record with the same scheduled time. If this run is a replay, all records
    at that time are related. Otherwise only the replays are.
    """
    if run.is_task:
        return []
    slots = journal.slots.at(run.job, run.scheduled_at)
    return [slot for slot in slots if run.cause in REPLAYS or slot.cause in REPLAYS]
