"""At most once, whatever becomes of the journal: a job is bookmarked, and a task waits."""

import time
from array import array
from collections.abc import Callable, Iterable

from pycron.clock import NEVER, Now
from pycron.core.actions import Action, Decision, Report, Start, Stop
from pycron.core.events import Event, Refused
from pycron.journal.bookmark import MAX_TASKS, Bookmark, share_key, task_key
from pycron.journal.restart import Recovered
from pycron.journal.writer import Writer
from pycron.model.options import CatchUp
from pycron.model.reason import Why
from pycron.model.run import Run

_LOOK_AGAIN_SECONDS = 0.02


class Progress:
    """A flush is known by its number, and is safe once the journal has `written` that many."""

    def __init__(
        self, journal: Writer, save: Callable[[bytes], None], recovered: Recovered, is_alone: bool
    ) -> None:
        self._journal, self._save = journal, save
        self._is_alone = is_alone  # in a cluster, Redis has every start before it is made
        # What the last scheduler could not record stays in doubt until this one has recorded that.
        self._before = before = recovered.bookmark
        self._through, self._recorded_below = before.through, before.recorded_below
        self._shares = dict.fromkeys(before.shares, 1)
        self._tasks = array("q", before.tasks)
        self._next_id = max((run.id + 1 for run in recovered.records.runs), default=0)
        self._inherited_below = self._next_id
        self._awaited = 1, self._next_id
        self._held: dict[int, tuple[int, Start]] = {}

    @property
    def has_doubts(self) -> bool:
        return bool(self._shares)

    def could_repeat(self, action: Action) -> bool:
        """Whether a scheduler that had lost the record of this would start the run again."""
        if type(action) is not Start or not self._is_alone:
            return False
        run, catch_up = action.run, action.job.options.catch_up
        return run.is_task or run.waited is not None or catch_up is not CatchUp.NONE

    def screen(self, decisions: Iterable[Decision], send: Callable[[Event], None]) -> list[Action]:
        """The actions that may be carried out now. The journal has been given their records."""
        actions = self._release() if self._held else []
        must_save = bool(actions)
        for decision in decisions:
            if decision.records.runs:
                self._next_id = max(self._next_id, max(decision.records.runs).id + 1)
            for action in decision.actions:
                if type(action) is Start and not self._may_start(action):
                    continue
                if type(action) is Stop and action.run in self._held:
                    del self._held[action.run]
                    send(Refused(action.run, Why.UNTIL_RECORDED()))
                if type(action) is Report and _could_come_back(action):
                    self._doubt(action.entry.run, self._journal.flushed + 1)
                    must_save = True
                must_save |= type(action) is Start
                actions.append(action)
        if must_save:
            self.save()
        return actions

    def deadline(self, now: Now) -> float:
        if not self._held:
            return NEVER
        flush, _ = next(iter(self._held.values()))
        return 0 if flush <= self._journal.written else now.monotonic + _LOOK_AGAIN_SECONDS

    def give_back(self, send: Callable[[Event], None]) -> None:
        """The tasks that were held go on waiting, for the next scheduler."""
        while self._held:
            send(Refused(self._held.popitem()[0], Why.UNTIL_RECORDED()))

    def save(self) -> None:
        self._follow_journal()
        numbers = self._through, max(self._next_id, self._before.next_id), self._recorded_below
        self._save(Bookmark(time.time(), *numbers, self._shares, self._tasks).encode())

    def start_afresh(self) -> None:
        """A new journal lacks the old one's history, and has not gone back for that."""
        self._before = self._before._replace(next_id=max(self._next_id, self._before.next_id))
        self._next_id = self._recorded_below = 0
        self._awaited = self._journal.flushed + 1, 0

    def _follow_journal(self) -> None:
        written, flushed = self._journal.written, self._journal.flushed
        if self._awaited[0] <= written:
            is_level = written == flushed and not self._journal.batch.runs
            self._recorded_below = self._next_id if is_level else self._awaited[1]
            self._awaited = flushed + 1, self._next_id
            self._shares = {key: flush for key, flush in self._shares.items() if flush > written}

    def _may_start(self, start: Start) -> bool:
        if self._is_alone and (flush := self._journal.flushed) > self._journal.written:
            if start.run.is_task:
                self._held[start.run.id] = flush, start
                return False
            self._doubt(start.run, flush)
        self._started(start.run)
        return True

    def _release(self) -> list[Action]:
        ready = [start for flush, start in self._held.values() if flush <= self._journal.written]
        for start in ready:
            del self._held[start.run.id]
            self._started(start.run)
        return [*ready]

    def _started(self, run: Run) -> None:
        self._through = run.started_at or self._through
        if run.is_task:
            self._tasks.append(task_key(run.job))
            del self._tasks[:-MAX_TASKS]

    def _doubt(self, run: Run, flush: int) -> None:
        """A slot that the journal has never heard of is covered by the time of the last start."""
        self._follow_journal()
        if share_key(run) < max(self._recorded_below, self._inherited_below):
            self._shares[share_key(run)] = flush


def _could_come_back(report: Report) -> bool:
    """Whether a scheduler that missed this last ending would start the run, or retry it."""
    run = report.entry.run
    has_retries = report.job is not None and report.job.options.retries > 0
    return run.retry_at is None and (has_retries or run.started_at is None)
