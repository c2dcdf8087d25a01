"""Files that several jobs write to: whose secrets may be in them, and which runs overlapped.

A job's owner is the user whose own crontab it comes from, or None for the scheduler's own jobs.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import islice

_MOST_FILES = 10_000
_MOST_SECRETS = 1000  # of one file; a job's secret may be new at every run


class Writer:
    """One run, as a writer to one log file.

    An error in the file can be blamed on this run for certain only if no other job was writing to
    the file at the same time.
    """

    def __init__(self, path: str, job: str, owner: str | None) -> None:
        self.path = path
        self.job = job
        self.owner = owner
        self.was_alone = True  # no other job of that owner was writing meanwhile


class _OwnersUse:
    """How one owner's jobs use one file: their secrets, and which of them are writing now."""

    def __init__(self) -> None:
        # Secrets are kept after their run has ended, since it may have left a process that writes.
        self.secrets: dict[str, None] = {}  # an ordered set, with the oldest first
        self.running: Counter[str] = Counter()  # live runs, by job
        self.alone: set[Writer] = set()  # the live writers that no other job has overlapped yet


class SharedFiles:
    """Knows who writes to each file.

    An error in a log is blamed on a run for certain only if no other job wrote there meanwhile.
    Only jobs with the same owner count for that. Otherwise a user could cast doubt on the errors of
    another user's job, just by redirecting a job of their own to its log.
    """

    def __init__(self) -> None:
        # By path, and then by owner. The least recently used path comes first.
        self._files: dict[str, dict[str | None, _OwnersUse]] = {}

    def add_secrets(self, path: str, owner: str | None, secrets: Iterable[str]) -> None:
        """Note that these secrets may be in a file. Past the limits, the oldest are forgotten."""
        if len(self._files) >= _MOST_FILES and path not in self._files:
            self._forget_an_idle_file()
        by_owner = self._files.pop(path, {})
        self._files[path] = by_owner  # now the most recently used
        use = by_owner.setdefault(owner, _OwnersUse())
        use.secrets.update(dict.fromkeys(secrets))
        excess = max(0, len(use.secrets) - _MOST_SECRETS)
        for old in list(islice(use.secrets, excess)):
            del use.secrets[old]

    def enter(self, writer: Writer, secrets: Iterable[str]) -> None:
        """Note that a run has begun to write to a file, and which secrets it may put there.

        If a different job with the same owner is writing there too, `was_alone` turns false for
        each of that owner's live runs that write to the file.
        """
        self.add_secrets(writer.path, writer.owner, secrets)
        use = self._files[writer.path][writer.owner]
        use.running[writer.job] += 1
        use.alone.add(writer)
        jobs_overlap = len(use.running) > 1
        if jobs_overlap:
            for overlapped in use.alone:
                overlapped.was_alone = False
            use.alone.clear()

    def leave(self, writer: Writer) -> None:
        """Note that a run has ended. Its secrets stay."""
        use = self._files[writer.path][writer.owner]
        use.alone.discard(writer)
        use.running[writer.job] -= 1
        if not use.running[writer.job]:
            del use.running[writer.job]

    def may_read(self, writer: Writer) -> bool:
        """Return whether a run may be shown what is in its file.

        An ordinary user's job may not if another owner's jobs write there too. The user could
        write guesses at the other owner's secrets to the file, and see which guesses get masked.
        """
        owners = self._files[writer.path]
        return writer.owner is None or len(owners) == 1

    def secrets_of_all_writers(self, writer: Writer) -> frozenset[str]:
        """Return the secrets of every job that has written to this writer's file."""
        return frozenset().union(*(each.secrets for each in self._files[writer.path].values()))

    def _forget_an_idle_file(self) -> None:
        """Make room by forgetting the least recently used file that no run is writing to."""
        for path, by_owner in self._files.items():
            if not any(each.running for each in by_owner.values()):
                del self._files[path]
                return
