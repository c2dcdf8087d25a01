"""What must be on record before it is acted on. A job waits a moment for that; a task, for good.

The core decides on actions, such as starting a run. The gate flushes their records to the journal
before they are carried out. A task is a one-off command, which must never run twice.
"""

from collections.abc import Callable, Sequence

from pycron.clock import NEVER, Now
from pycron.core.actions import Action, Reply, Report, Start, Stop
from pycron.core.events import Event, Refused
from pycron.journal.writer import START_TIMEOUT, Writer
from pycron.model.options import CatchUp
from pycron.model.reason import Why
from pycron.model.run import Cause

_LOOK_AGAIN_SECONDS = 0.02
# These runs start from what is stored, and not by the clock.
_STORED_WORK = (Cause.TASK, Cause.CATCH_UP, Cause.RERUN, Cause.BACKFILL)


class Gate:
    """Holds back the starts of tasks until the journal has recorded them."""

    def __init__(self, journal: Writer, is_alone: bool) -> None:
        self._journal = journal
        self._is_alone = is_alone  # in a cluster, Redis has every start before it is made
        self.held: dict[int, tuple[int, Start]] = {}  # by run, with the flush that has its start

    def admit(self, actions: Sequence[Action], send: Callable[[Event], None]) -> list[Action]:
        """Return the actions that may be carried out now, with any held starts now on record.

        The actions' records must already be in the journal's batch. Stopping a held run cancels its
        start, and `send` tells the core so.
        """
        journal = self._journal
        if any(map(self._needs_record, actions)):
            journal.batch.must_last = self._is_alone and any(map(_could_repeat, actions))
            journal.flush(START_TIMEOUT)
        admitted: list[Action] = []
        for run in [run for run, (flush, _) in self.held.items() if flush <= journal.written]:
            admitted.append(self.held.pop(run)[1])
        must_hold = self._is_alone and journal.written < journal.flushed
        for action in actions:
            if must_hold and type(action) is Start and action.run.is_task:
                self.held[action.run.id] = journal.flushed, action
            elif type(action) is Stop and action.run in self.held:
                del self.held[action.run]
                send(Refused(action.run, Why.UNTIL_RECORDED()))
            else:
                admitted.append(action)
        return admitted

    def deadline(self, now: Now) -> float:
        """Return when to look again at the oldest held start."""
        for flush, _ in self.held.values():
            return 0 if flush <= self._journal.written else now.monotonic + _LOOK_AGAIN_SECONDS
        return NEVER

    def give_back(self, send: Callable[[Event], None]) -> None:
        """Refuse every held start, so that the core decides on it again."""
        while self.held:
            send(Refused(self.held.popitem()[0], Why.UNTIL_RECORDED()))

    def _needs_record(self, action: Action) -> bool:
        """Return whether the journal must be flushed before this action is carried out."""
        if type(action) is Report:  # a scheduler that missed this ending would retry the run
            return self._is_alone and action.job is not None and action.job.options.retries > 0
        return type(action) in (Start, Reply)


def _could_repeat(action: Action) -> bool:
    """Return whether a scheduler that had lost the record of this start would make it again."""
    if type(action) is not Start:
        return False
    run, catch_up = action.run, action.job.options.catch_up
    is_repeatable = run.cause in _STORED_WORK or catch_up is not CatchUp.NONE
    return action.was_queued or run.attempt > 1 or is_repeatable
