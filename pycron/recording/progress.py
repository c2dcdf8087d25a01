"""Keeping the bookmark, so that nothing runs twice whatever becomes of the journal.

The bookmark is a small file that can be written when the journal cannot. It says how far slots (the
times at which jobs are due) have been claimed, and its backlog lists what the journal has yet to
write. The journal counts the batches that were `flushed` to it and those that it has `written`. A
task is a one-off command, whose start is held back until the journal has recorded it.
"""

import time
from array import array
from collections.abc import Callable, Mapping, Sequence

from pycron.clock import NEVER, Now
from pycron.core.actions import Action, Decision, Start
from pycron.journal.bookmark import MAX_OPEN_RUNS, MAX_TASKS, Backlog, Bookmark
from pycron.journal.location import fingerprint
from pycron.journal.writer import Writer
from pycron.model.run import OPEN, QUEUED, RUNNING, Run
from pycron.runtime.part import Part

_LOOK_AGAIN_SECONDS = 0.05


class Progress(Part):
    """Saves the bookmark before each start, and again as the journal falls behind or catches up."""

    def __init__(
        self,
        journal: Writer,
        write: Callable[[bytes], None],
        before: Bookmark,
        held: Mapping[int, object],
    ) -> None:
        """Go on from the last scheduler's bookmark, `before`.

        The keys of `held` are the ids of the runs whose starts are being held back. The gate keeps
        it up to date.
        """
        self._journal = journal
        self._write = write
        self._before = before
        self._held = held
        self._through = before.through  # every slot up to here has a run, or a reason for none
        self._next_id = before.next_id
        self._tasks = array("q", before.tasks)  # hashes of the names of the latest tasks to start
        self._written_at_last_save = 0  # lets `save` see whether the journal has made progress
        self._behind_since = before.backlog.since  # 0 while the journal is up to date
        # When `journal.written` reaches this number, the backlog in the saved bookmark is out of
        # date, and the bookmark must be saved again. None means that the saved bookmark has no
        # backlog. It starts at 1 because the last scheduler may have left a backlog, which our
        # first write makes out of date.
        self._awaited_flush: int | None = 1

    def note(self, decisions: Sequence[Decision], actions: Sequence[Action]) -> None:
        """Track how far the core's decisions have got, and save the bookmark if need be.

        Call it before carrying out the actions. The bookmark is saved before any start, so that a
        crash cannot make us repeat the start. It is also saved when a run changes while the journal
        is behind, since only the bookmark then has that change.
        """
        must_save = False
        for decision in decisions:
            self._through = decision.claimed_through or self._through
            runs = decision.records.runs
            if runs:
                self._next_id = max(self._next_id, max(runs).id + 1)  # runs compare by id
                has_saved_backlog = self._awaited_flush is not None
                must_save |= has_saved_backlog or self._journal.is_behind
        for action in actions:
            if type(action) is Start:
                must_save = True
                if action.run.is_task:
                    self._tasks.append(fingerprint(action.run.job))
        if must_save:
            del self._tasks[:-MAX_TASKS]
            self.save()

    def deadline(self, now: Now) -> float:
        """Return when to save the bookmark next, where 0 is at once.

        The bookmark must gain a backlog when the journal falls behind, and lose it when the journal
        catches up. Nothing wakes the loop when the journal catches up, so the loop polls for as
        long as there is a backlog.
        """
        journal = self._journal
        if self._awaited_flush is None:  # the saved bookmark has no backlog
            has_fallen_behind = journal.is_behind and journal.written < journal.flushed
            return 0 if has_fallen_behind else NEVER
        has_caught_up = journal.written >= self._awaited_flush
        return 0 if has_caught_up else now.monotonic + _LOOK_AGAIN_SECONDS

    def work(self, now: Now) -> None:
        self.save()

    def save(self) -> None:
        """Write the bookmark, with a backlog if the journal has batches still to write."""
        journal = self._journal
        now = time.time()
        written = journal.written  # read once, since the journal's thread changes it
        has_backlog = written < journal.flushed
        self._awaited_flush = journal.flushed if has_backlog else None
        # `_behind_since` dates the present stall, so it starts afresh whenever a write succeeds.
        is_still_stalled = self._behind_since and written == self._written_at_last_save
        if not is_still_stalled:
            self._behind_since = now if has_backlog else 0
        self._written_at_last_save = written
        # Until our first write to the journal, keep the last scheduler's `stored_below`. It may be
        # the evidence that the journal lost records, and that evidence must survive another crash.
        stored_below = journal.stored_below if written else self._before.stored_below
        bookmark = Bookmark(
            seen_at=now,
            through=self._through,
            next_id=self._next_id,
            stored_below=stored_below,
            tasks=self._tasks,
            backlog=self._backlog() if has_backlog else Backlog(),
        )
        self._write(bookmark.encode())

    def _backlog(self) -> Backlog:
        """Return the runs and slots that the journal has not written, for the bookmark.

        The bookmark is small, so only the first `MAX_OPEN_RUNS` open (queued or running) runs are
        kept whole, for the next scheduler to take over. Any other run that the journal may still
        show as open is listed by id as ended, so that it is not run again.
        """
        unwritten = self._journal.unwritten()
        # A new task is left out: it does not start until the journal has it.
        runs = [run for run in unwritten.runs if not _is_new_task(run)]
        still_open = sorted((run for run in runs if run.state in OPEN), key=_running_first)
        kept = {run.id: self._queued_if_held(run) for run in still_open[:MAX_OPEN_RUNS]}
        limit = self._possibly_stored_below()
        ended = [run.id for run in runs if run.id < limit and run.id not in kept]
        # Tasks' slots are not needed. New tasks were left out above, so any task in `kept` is a
        # retry. Outside a cluster, its slot was stored before its first attempt started.
        needed_slots = {run.slot for run in kept.values() if not run.is_task}
        return Backlog(
            since=self._behind_since,
            ended=ended,
            runs=list(kept.values()),
            slots=[slot for slot in unwritten.slots if slot.id in needed_slots],
        )

    def _possibly_stored_below(self) -> int:
        """Return an id above that of every run which the journal may show as open.

        While writes are failing, the journal holds only the runs that it has confirmed writing.
        Otherwise a write may be under way, and could be storing any run so far.
        """
        return self._journal.stored_below if self._journal.fault else self._next_id

    def _queued_if_held(self, run: Run) -> Run:
        """Return the run, but as queued if its start is held back, since it has no process yet."""
        return run.become(QUEUED, started_at=None) if run.id in self._held else run


def _is_new_task(run: Run) -> bool:
    """Return whether this is a task's first attempt, and has not ended."""
    return run.is_task and run.attempt == 1 and run.state in OPEN


def _running_first(run: Run) -> bool:
    """Return a sort key that puts running runs before queued ones."""
    return run.state is not RUNNING
