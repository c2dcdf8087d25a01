"""Files that several jobs write to: whose secrets may be in them, and which runs overlapped."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice

_MOST_FILES = 10_000
_MOST_SECRETS = 1000  # of one file; a job's secret may be new at every run


class Visit:
    """One run's writing to one file."""

    def __init__(self, path: str, job: str, owner: str | None) -> None:
        self.path = path
        self.job = job
        self.owner = owner  # of a user's own crontab
        self.was_alone = True  # no other job of that owner was writing meanwhile


class _Writers:
    """One owner's jobs that name a file."""

    def __init__(self) -> None:
        # They are kept after a run, since it may have left a process that goes on writing.
        self.secrets: dict[str, None] = {}
        self.running: Counter[str] = Counter()
        self.alone: set[Visit] = set()


class SharedFiles:
    """Knows who writes to each file.

    Owners are kept apart, or a user could silence another's doubts just by naming their log.
    """

    def __init__(self) -> None:
        self._files: dict[str, dict[str | None, _Writers]] = {}  # the least recently used first

    def enter(self, visit: Visit, secrets: Iterable[str]) -> None:
        by_owner = self._files[visit.path] = self._files.pop(visit.path, {})
        writers = by_owner.setdefault(visit.owner, _Writers())
        writers.secrets.update(dict.fromkeys(secrets))
        for old in list(islice(writers.secrets, max(0, len(writers.secrets) - _MOST_SECRETS))):
            del writers.secrets[old]
        writers.running[visit.job] += 1
        writers.alone.add(visit)
        while len(writers.running) > 1 and writers.alone:
            writers.alone.pop().was_alone = False
        if len(self._files) > _MOST_FILES:
            self._forget_an_idle_file()

    def leave(self, visit: Visit) -> None:
        writers = self._files[visit.path][visit.owner]
        writers.alone.discard(visit)
        writers.running[visit.job] -= 1
        if not writers.running[visit.job]:
            del writers.running[visit.job]

    def may_read(self, visit: Visit) -> bool:
        """Refuse a user a file that others write to. Its masks would confirm a guessed secret."""
        return visit.owner is None or len(self._files[visit.path]) == 1

    def secrets_in(self, visit: Visit) -> frozenset[str]:
        return frozenset().union(*(each.secrets for each in self._files[visit.path].values()))

    def _forget_an_idle_file(self) -> None:
        for path, by_owner in self._files.items():
            if not any(each.running for each in by_owner.values()):
                del self._files[path]
                return
