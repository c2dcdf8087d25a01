"""A node's journal, as the source of what Redis has lost. It is read on the Redis thread."""

import contextlib
from collections.abc import Iterable, Sequence

from pycron.errors import PycronError
from pycron.journal.reader import Journal
from pycron.model.scheduler import Rank
from pycron.model.task import Task


class JournalMemory:
    """A journal that cannot be read remembers nothing."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder

    def _open(self) -> Journal:
        return Journal.open(self._folder, is_live=True)

    def has_reached(self, rank: Rank) -> bool:
        with contextlib.suppress(PycronError), self._open() as journal:
            return journal.cluster().rank >= rank or not journal.exists
        return True

    def waiting_tasks(self) -> Iterable[Task]:
        with contextlib.suppress(PycronError), self._open() as journal:
            yield from journal.shared_tasks()

    def spent(self, tasks: Sequence[Task]) -> list[Task]:
        with contextlib.suppress(PycronError), self._open() as journal:
            return [task for task in tasks if journal.is_spent(task.name)]
        return []
