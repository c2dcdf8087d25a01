"""Keeping the bookmark, so that nothing runs twice whatever becomes of the journal.

The bookmark is a small file that can be written when the journal cannot. It says how far slots have
been claimed, and its backlog lists what the journal has yet to write. The journal counts the
batches that were `flushed` to it and those that it has `written`.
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
        self._journal, self._write, self._before, self._held = journal, write, before, held
        self._through, self._next_id = before.through, before.next_id
        self._tasks = array("q", before.tasks)
        self._behind = 0, before.backlog.since  # after which write, and since when
        self._awaited: int | None = 1  # the flush that will make the bookmark out of date

    def note(self, decisions: Sequence[Decision], actions: Sequence[Action]) -> None:
        """Note the core's decisions, and save the bookmark if need be. Call it before acting."""
        must_save = False
        for decision in decisions:
            self._through = decision.claimed_through or self._through
            if runs := decision.records.runs:
                self._next_id = max(self._next_id, max(runs).id + 1)
                must_save |= self._awaited is not None or self._journal.is_behind
        for action in actions:
            if type(action) is Start:
                must_save = True
                if action.run.is_task:
                    self._tasks.append(fingerprint(action.run.job))
        if must_save:
            del self._tasks[:-MAX_TASKS]
            self.save()

    def deadline(self, now: Now) -> float:
        """Return when to save next: as soon as the journal has fallen behind or caught up."""
        journal = self._journal
        if self._awaited is None:
            return 0 if journal.is_behind and journal.written < journal.flushed else NEVER
        return 0 if journal.written >= self._awaited else now.monotonic + _LOOK_AGAIN_SECONDS

    def work(self, now: Now) -> None:
        self.save()

    def save(self) -> None:
        """Write the bookmark, with a backlog if the journal has batches still to write."""
        journal, now = self._journal, time.time()
        written, flushed = journal.written, journal.flushed
        self._awaited = flushed if written < flushed else None
        if self._behind[0] != written or not self._behind[1]:
            self._behind = written, now if self._awaited else 0
        bookmark = Bookmark(
            seen_at=now,
            through=self._through,
            next_id=self._next_id,
            # What the last scheduler's journal lacked stays in doubt until this one has written.
            stored_below=journal.stored_below if written else self._before.stored_below,
            tasks=self._tasks,
            backlog=self._backlog() if self._awaited else Backlog(),
        )
        self._write(bookmark.encode())

    def _backlog(self) -> Backlog:
        """Return the runs and slots that the journal has not written, for the bookmark."""
        unwritten = self._journal.unwritten()
        # A task's first attempt is left out: it does not start until the journal has it.
        runs = [run for run in unwritten.runs if run.state not in OPEN or not _is_new_task(run)]
        still_open = sorted((run for run in runs if run.state in OPEN), key=_running_first)
        kept = {run.id: self._as_it_is(run) for run in still_open[:MAX_OPEN_RUNS]}
        # After a failed write, the journal can get a newer run only together with its end.
        below = self._journal.stored_below if self._journal.fault else self._next_id
        slots = {run.slot for run in kept.values() if not run.is_task}
        return Backlog(
            since=self._behind[1],
            ended=[run.id for run in runs if run.id < below and run.id not in kept],
            runs=list(kept.values()),
            slots=[slot for slot in unwritten.slots if slot.id in slots],
        )

    def _as_it_is(self, run: Run) -> Run:
        """Return the run, as queued if its start is still being held back."""
        return run.become(QUEUED, started_at=None) if run.id in self._held else run


def _is_new_task(run: Run) -> bool:
    return run.is_task and run.attempt == 1


def _running_first(run: Run) -> bool:
    return run.state is not RUNNING
