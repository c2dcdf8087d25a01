"""Making sure that a start is on record before it happens.

The core decides on actions, such as starting a run. The gate flushes their records to the journal
before they are carried out. A job's start waits only a moment for the write, and then goes ahead
anyway. A task is a one-off command, which must never run twice, so its start is held back until the
write has succeeded.

The journal counts the batches that were `flushed` to it and those that it has `written`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pycron.clock import NEVER, Now
from pycron.core.actions import Action, Reply, Report, Start, Stop
from pycron.core.events import Event, Refused
from pycron.journal.writer import START_TIMEOUT, Writer
from pycron.model.options import CatchUp
from pycron.model.reason import Why
from pycron.model.run import Cause

_LOOK_AGAIN_SECONDS = 0.02
# Runs with these causes are started from stored records, and not because their time has come.
_STORED_WORK = (Cause.TASK, Cause.CATCH_UP, Cause.RERUN, Cause.BACKFILL)


class _HeldStart(NamedTuple):
    """A start that waits until the journal has written the batch with its record."""

    flush_number: int  # that batch is on disk once `Writer.written` reaches this
    start: Start


class Gate:
    """Holds back the starts of tasks until the journal has recorded them."""

    def __init__(self, journal: Writer, is_alone: bool) -> None:
        self._journal = journal
        # True outside a cluster. In a cluster no start is held back, since Redis records every
        # start before it is made.
        self._is_alone = is_alone
        self.held: dict[int, _HeldStart] = {}  # by run id, oldest first

    def admit(self, actions: Sequence[Action], send: Callable[[Event], None]) -> list[Action]:
        """Flush the journal if these actions need it, and return those that may be carried out.

        The actions' records must already be in the journal's batch. If the journal has not yet
        written a task's start, that start is held back. A later call returns it, once the write is
        done. An order to stop a held run cancels the run's start instead, and the core is told
        through `send`.
        """
        journal = self._journal
        if any(map(self._needs_record, actions)):
            # A start that a power cut could make us repeat is forced to disk.
            journal.batch.must_last = self._is_alone and any(map(_could_repeat, actions))
            journal.flush(START_TIMEOUT)
        admitted = self._release_recorded() if self.held else []
        is_journal_behind = journal.written < journal.flushed
        must_hold = self._is_alone and is_journal_behind
        for action in actions:
            if must_hold and type(action) is Start and action.run.is_task:
                self.held[action.run.id] = _HeldStart(journal.flushed, action)
            elif type(action) is Stop and action.run in self.held:
                del self.held[action.run]
                send(Refused(action.run, Why.UNTIL_RECORDED()))
            else:
                admitted.append(action)
        return admitted

    def _release_recorded(self) -> list[Action]:
        """Remove and return the held starts that the journal has written."""
        released: list[Action] = []
        written = self._journal.written
        for run_id, held in list(self.held.items()):
            if held.flush_number <= written:
                del self.held[run_id]
                released.append(held.start)
        return released

    def deadline(self, now: Now) -> float:
        """Return when `admit` should next be called, to release held starts.

        That is at once if the oldest held start has been written, and otherwise after a short wait.
        """
        if not self.held:
            return NEVER
        oldest = next(iter(self.held.values()))
        is_recorded = oldest.flush_number <= self._journal.written
        return 0 if is_recorded else now.monotonic + _LOOK_AGAIN_SECONDS

    def give_back(self, send: Callable[[Event], None]) -> None:
        """Cancel every held start, and tell the core by `send`, so that it decides again.

        Call it before a pause or a shutdown, or those tasks would still start afterwards.
        """
        while self.held:
            run_id, _ = self.held.popitem()
            send(Refused(run_id, Why.UNTIL_RECORDED()))

    def _needs_record(self, action: Action) -> bool:
        """Return whether the journal must be flushed before this action is carried out."""
        if type(action) is Report:  # of a run's ending
            # If the ending were lost, the next scheduler would retry a run that was over.
            has_retries = action.job is not None and action.job.options.retries > 0
            return self._is_alone and has_retries
        # A reply waits so that whoever gave the order finds its result in the journal.
        return type(action) in (Start, Reply)


def _could_repeat(action: Action) -> bool:
    """Return whether this is a start that would be made twice, if a power cut lost its record.

    An ordinary scheduled run is not repeated, because its time has passed when the next scheduler
    starts. But that scheduler does start any work that it finds stored as waiting. It also runs the
    slots that seem to have been missed, if their job catches up.
    """
    if type(action) is not Start:
        return False
    is_retry = action.run.attempt > 1
    is_stored_work = action.run.cause in _STORED_WORK
    would_catch_up = action.job.options.catch_up is not CatchUp.NONE
    return action.was_queued or is_retry or is_stored_work or would_catch_up
