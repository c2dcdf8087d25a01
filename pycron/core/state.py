"""Holds the state that decisions are made on: open slots, their open runs, and job states.

A slot is one time at which a job is due. It is passed over if it gets a reason and no run. A lone
scheduler owns the state. In a cluster each node holds a copy, and `undo` takes back a decision if
another node stored its own first. Every change goes through one of the `put` methods.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, TypeVar

from pycron.core.index import Index
from pycron.model.history import Note
from pycron.model.ledger import NO_LEDGER
from pycron.model.renaming import Renaming
from pycron.model.run import OPEN, Run
from pycron.model.slot import Slot
from pycron.model.state import NO_WATCH, JobState, Records, Rename

K = TypeVar("K")


class State:
    """Holds the open slots, open runs and job states, and the changes since the last commit."""

    def __init__(self) -> None:
        self.slots: dict[int, Slot] = {}
        self.runs: dict[int, Run] = {}
        self.job_states: dict[str, JobState] = {}
        self.index = Index(self.runs, self.job_states)
        # Each job's latest slot, if that was passed over. Skips in a row share its one record.
        self.last_passed_over: dict[str, Slot] = {}
        self.next_id = 1  # slots and runs share one counter
        self.commit()  # creates the empty lists of changes

    def of(self, job: str) -> JobState:
        """Return a job's state, or a blank one if it has none."""
        return self.job_states.get(job) or JobState(job)

    def is_stored(self, run: int) -> bool:
        """Return whether a run existed at the last commit. Ask only about a run changed since."""
        return self._runs_before[run] is not None

    def changed_slot(self, slot: int) -> Slot | None:
        """Return a slot that has changed since the last commit, even if it is closed, or None."""
        return self._changed_slots.get(slot)

    def put_slot(self, slot: Slot) -> None:
        """Record a new or changed slot. A slot with an outcome is removed from the open slots."""
        before = self.slots.pop(slot.id, None)
        self._slots_before.setdefault(slot.id, before)  # for `undo`
        self._changed_slots[slot.id] = slot
        if slot.outcome is None:
            self.slots[slot.id] = slot
        was_open = before is not None
        if was_open:
            return
        self.next_id = max(self.next_id, slot.id + 1)
        # Only skips in a row may share a record. This slot is now the job's latest, so later skips
        # must not be added to an earlier record.
        previous = self.last_passed_over.pop(slot.job, None)
        self._passed_over_before.setdefault(slot.job, previous)
        is_passed_over = bool(slot.reason)
        if is_passed_over:
            self.last_passed_over[slot.job] = slot

    def put_run(self, run: Run) -> None:
        """Record a new or changed run. A run that has ended is removed from the open runs."""
        before = self.runs.get(run.id)
        self._runs_before.setdefault(run.id, before)
        self.changed_runs[run.id] = run
        self.index.replace_run(before, run if run.state in OPEN else None)  # also updates `runs`
        if run.id >= self.next_id:
            self.next_id = run.id + 1

    def put_job(self, job_state: JobState) -> None:
        before = self.job_states.get(job_state.job)
        self._job_states_before.setdefault(job_state.job, before)
        self.index.replace_job(before, job_state)  # also updates `job_states`

    def put_watch(self, job: str, **changes: Any) -> None:
        """Change fields of a job's `Watch`, which holds its concerns and what it has learned."""
        job_state = self.of(job)
        watch = job_state.watch_or_empty._replace(**changes)
        if watch != job_state.watch_or_empty:
            self.put_job(job_state._replace(watch=None if watch == NO_WATCH else watch))

    def put_ledger(self, job: str, **changes: Any) -> None:
        """Change fields of a job's ledger. An empty ledger is stored as None."""
        job_state = self.of(job)
        ledger = job_state.ledger_or_empty._replace(**changes)
        if ledger != job_state.ledger_or_empty:
            self.put_job(job_state._replace(ledger=None if ledger == NO_LEDGER else ledger))

    def put_note(self, note: Note) -> None:
        self._notes.append(note)

    def rename_records(self, renaming: Renaming) -> None:
        """Move the open slots and runs of renamed jobs to their new names.

        The same goes for whatever has been recorded since the last commit, which is not stored yet.
        """
        for slot in list((self.slots | self._changed_slots).values()):
            if slot.job in renaming.names:
                self.put_slot(renaming.slot(slot))
        for run in list((self.runs | self.changed_runs).values()):
            renamed = renaming.run(run)
            if renamed is not run:
                self.put_run(renamed)
        self._notes[:] = map(renaming.note, self._notes)
        renames = [Rename(old, new) for old, new in renaming.names.items()]
        self._renames.extend(renames)
        self._forget_passed_over(renames)

    def _forget_passed_over(self, renames: Sequence[Rename]) -> None:
        """Keep later skipped slots from being added to a record under an old or a new name."""
        for name in chain.from_iterable(renames):
            if name in self.last_passed_over:
                self._passed_over_before.setdefault(name, self.last_passed_over.pop(name))

    def forget_job(self, job: str) -> None:
        """Drop a long-removed job's state from memory. No `undo` brings it back.

        A state that has changed since the last commit is kept, since `changes` must still return
        it.
        """
        if job not in self._job_states_before:
            del self.job_states[job]
            self.last_passed_over.pop(job, None)

    def absorb(self, records: Records) -> None:
        """Apply records that are already stored, as when read from the journal or from Redis.

        They are committed at once, so that `changes` does not return them to be stored again.
        """
        for slot in records.slots:
            self.put_slot(slot)
        for run in records.runs:
            self.put_run(run)
        for job_state in records.job_states:
            self.put_job(job_state)
        self._forget_passed_over(records.renames)
        self.commit()

    def changes(self) -> Records:
        """Return the records that have changed since the last commit."""
        return Records(
            slots=list(self._changed_slots.values()),
            runs=list(self.changed_runs.values()),
            job_states=[self.job_states[job] for job in self._job_states_before],
            notes=self._notes,
            renames=tuple(self._renames),
        )

    def everything(self) -> Records:
        """Return all the open slots and runs, and every job's state."""
        return Records(
            slots=list(self.slots.values()),
            runs=list(self.runs.values()),
            job_states=list(self.job_states.values()),
        )

    def commit(self) -> None:
        """Accept the changes so far, so that `changes` and `undo` start from here."""
        self.changed_runs: dict[int, Run] = {}
        self._changed_slots: dict[int, Slot] = {}
        self._slots_before: dict[int, Slot | None] = {}
        self._runs_before: dict[int, Run | None] = {}
        self._job_states_before: dict[str, JobState | None] = {}
        self._passed_over_before: dict[str, Slot | None] = {}
        self._notes: list[Note] = []
        self._renames: list[Rename] = []
        self._next_id_before = self.next_id

    def undo(self) -> None:
        """Take back every change since the last commit."""
        _restore(self.slots, self._slots_before)
        _restore(self.last_passed_over, self._passed_over_before)
        self._restore_runs()
        self._restore_job_states()
        self.next_id = self._next_id_before
        self.commit()

    def _restore_runs(self) -> None:
        """Put each changed run back as it was at the last commit.

        All are removed before any is put back, so that a lock returns to the run that held it.
        """
        for run_id in self._runs_before:
            self.index.replace_run(before=self.runs.get(run_id), run=None)
        for earlier in self._runs_before.values():
            self.index.replace_run(before=None, run=earlier)

    def _restore_job_states(self) -> None:
        """Put each changed job state back as it was at the last commit, or drop it if it is new."""
        for job, earlier in self._job_states_before.items():
            del self.job_states[job]
            self.index.forget_job(job)
            # The undone decision may have used up the timer for checking this job's health.
            self.index.unreviewed[job] = None
            if earlier:
                self.index.replace_job(before=None, job_state=earlier)


def _restore(slots: dict[K, Slot], before: dict[K, Slot | None]) -> None:
    """Put back each slot's earlier value, removing those that had none."""
    for key, slot in before.items():
        slots.pop(key, None)
        if slot:
            slots[key] = slot
