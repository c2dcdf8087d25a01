"""Feeding the core from this machine's queue of one-off tasks, one read at a time."""

from pycron.clock import Now
from pycron.core.actions import Admitted, WantTasks
from pycron.core.tasks import Feeder
from pycron.daemon.decisions import Decisions
from pycron.journal.writer import Writer
from pycron.model.task import Peek
from pycron.runtime.part import Part
from pycron.runtime.poller import Poller


class TaskFeed(Part):
    """Reads waiting tasks from the journal, and offers them to the core when it has room."""

    is_punctual = True

    def __init__(
        self, journal: Writer, poller: Poller, decisions: Decisions, max_tasks: int
    ) -> None:
        self._journal = journal
        self._poller = poller
        self._send = decisions.send
        feeder = Feeder(max_tasks, shared=False)  # decides when to read, and how many tasks
        self._feeder = feeder
        # The first read must wait until the core has booted, which the core signals by `Admitted`.
        # The feeder allows only one read at a time, and `Admitted` also ends a read. So pretend
        # that a read is under way, and ask for another, which will begin as soon as that one ends.
        feeder.begin_read()
        feeder.poke()
        self.poke = feeder.poke  # for whoever knows that the queue has changed
        decisions.on(WantTasks, lambda _: feeder.want_more())
        decisions.on(Admitted, lambda _: feeder.end_read())

    def deadline(self, now: Now) -> float:
        return now.monotonic_of(self._feeder.deadline())

    def work(self, now: Now) -> None:
        """Have the journal's thread read the first few waiting tasks."""
        self._feeder.begin_read()
        self._journal.peek_at_queue(self._feeder.window, self._peeked)

    def _peeked(self, peek: Peek) -> None:
        """Pass the tasks that were read on to the loop. The journal's thread calls this."""
        self._poller.post(lambda: self._send(self._feeder.offer(peek)))
