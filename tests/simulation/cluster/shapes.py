"""All that the simulation knows of the product's records. When they change, change this file."""

from typing import NamedTuple

from pycron.cluster import records
from pycron.core import events
from pycron.core.actions import Stop
from pycron.core.core import Node
from pycron.core.scheduler import Scheduler
from pycron.journal.batch import Batch
from pycron.model.history import Entry
from pycron.model.options import DEFAULTS
from pycron.model.process import Exit
from pycron.model.reason import Why
from pycron.model.renaming import Renaming
from pycron.model.run import INTERRUPTED, OPEN
from pycron.model.scheduler import ClusterInfo
from pycron.model.state import Records
from pycron.model.task import batch_of, task_job
from tests.simulation.world import NOON

_STOPPED_FROM_ABOVE = (Why.STOPPED_BY, Why.HELD_UP, Why.OVERLAP_ABOVE)


class Record(NamedTuple):
    """One attempt, or a stretch of `count` slots that did not run, as the promises see it."""

    id: int
    job: str
    state: str
    cause: str  # clock, manual, after, reboot or task
    slot: float
    last_slot: float
    count: int
    attempt: int
    slot_id: int
    shard: int | None
    pin: str | None  # the token of the only node that may run it
    owner: str | None  # the token of the node that runs it
    is_catch_up: bool
    is_stopped: bool  # a follower, by what it follows

    @property
    def is_open(self):
        return self.state in ("queued", "running")

    def __str__(self):
        slots = f"{self.slot - NOON:g}"
        if self.count > 1:
            slots += f" to {self.last_slot - NOON:g}, {self.count} in all"
        shard = "" if self.shard is None else f", shard {self.shard}"
        pin = f", for {self.pin}" if self.pin else ""
        return f"{self.job} #{self.id} ({self.cause} {slots}{shard}{pin}, attempt {self.attempt})"


def record_of(run, size=1, until=None):
    return Record(
        id=run.id,
        job=run.job.lower(),  # a rename only changes the case
        state=str(run.state),
        cause="clock" if run.cause in ("schedule", "catch-up") else str(run.cause),
        slot=run.scheduled_at,
        last_slot=until or run.scheduled_at,
        count=size,
        attempt=run.attempt,
        slot_id=run.slot,
        shard=run.shard,
        pin=run.owner if run.pin else None,
        owner=run.owner,
        is_catch_up=run.cause == "catch-up",
        is_stopped=bool(run.reason and run.reason.why in _STOPPED_FROM_ABOVE),
    )


def records_of(slots, runs):
    passed = [Entry.of_passed(slot) for slot in slots if slot.reason]
    found = [record_of(entry.run, entry.size, entry.until) for entry in passed]
    return sorted([*found, *map(record_of, runs)])


def read_commit(body):
    """The digest of the crontab in force after it, the records that it wrote, and their slots."""
    change = records.decode_change(body)
    slots, runs = change.records.slots, change.records.runs
    return change.head.crontab, records_of(slots, runs), slots


def renamings_in(body):
    return Renaming.in_steps(records.decode_change(body).records.renames)


def unfollowed_after(body):
    """By job, whether that commit leaves slots for the crontab in force to follow up."""
    job_states = records.decode_change(body).records.job_states
    live = (each for each in job_states if not each.renamed_to)
    return {each.job.lower(): bool(each.ledger_or_empty.unfollowed) for each in live}


def empty_commit(parent, version, admitted=()):
    change = records.Change(parent, records.Head(version), Records())
    return records.encode_change(change, admitted)


def new_core(token, name, **limits):
    return Scheduler(Node(token, name, **limits), lead=0.015)


def state_in_core(core):
    return _comparable(core.state.everything())


def state_in_store(store):
    return _comparable(store.snapshot()[0].records)


def _comparable(stored):
    # The store forgets a removed job at once, and a node only when it restarts.
    jobs = {each.job: each for each in stored.job_states if each.signature}
    slots = {("slot", slot.id): slot for slot in stored.slots}
    return jobs | slots | {run.id: run for run in stored.runs if run.state in OPEN}


class Journal:
    """What a machine still knows after a crash."""

    def __init__(self):
        self._held, self._info, self._submitted = Batch(), ClusterInfo(), {}

    def write(self, decision):
        self._held.add(decision.records)
        self._info = decision.cluster or self._info
        self._info = self._info._replace(rank=decision.rank or self._info.rank)
        if decision.whole_queue is not None:
            self._submitted = {task.name: task for task in decision.whole_queue}
        self._submitted.update((task.name, task) for task in decision.submitted)

    def has_reached(self, rank):
        return self._info.rank >= rank

    def waiting_tasks(self):
        spent = self.spent(list(self._submitted.values()))
        return [task for task in self._submitted.values() if task not in spent]

    def spent(self, tasks):
        names = {slot.job for slot in self.slots.values()}
        names |= {note.job for note in self._held.notes if note.topic == "kill"}
        return [task for task in tasks if names & {task.name, batch_of(task.name)}]

    def records(self):
        return {each.id: each for each in records_of(self.slots.values(), self._held.runs.values())}

    @property
    def slots(self):
        return self._held.slots

    def restore(self, core):
        """Returns what it knew of the cluster."""
        runs = self._open_runs()
        slots = [self.slots[run.slot] for run in runs]
        core.state.absorb(Records(slots, runs, self._held.job_states.values()))
        core.state.next_id = max([*self._held.runs, *self.slots], default=0) + 1
        return self._info

    def recover(self, token, jobs, live_ids):
        """The job of each run that outlived this token, and the events that settle its runs."""
        left = [run for run in self._open_runs() if run.owner == token]
        survivors = {
            run.id: jobs.get(run.job) or task_job(run.job, self.slots[run.slot].task, DEFAULTS)
            for run in left
            if run.state == "running" and run.id in live_ids
        }
        evictions = [events.Evict(token, Why.DIED())] if left else []
        return survivors, [*(events.Survived(run, pid=1) for run in survivors), *evictions]

    def _open_runs(self):
        return [run for _, run in sorted(self._held.runs.items()) if run.state in OPEN]


# The events that carry a reason.


def refused(run_id):
    return events.Refused(run_id, Why.SHORTAGE(error="no room"))


def ended(run_id, job, at, exit_code, stop):
    """`stop` is the `Stop` that ended the process, if any."""
    verdict, reason = stop[1:] if stop else (None, None)
    return events.Ended(run_id, job, at, Exit(exit_code), verdict=verdict, reason=reason)


def shutdown(run_id):
    return Stop(run_id, INTERRUPTED, Why.STOPPING())
