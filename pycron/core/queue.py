"""Holds the runs that are ready to start, in order of priority and then age."""

from collections.abc import Callable, Iterable, Mapping
from heapq import heapify, heappop, heappush

from pycron.model.run import QUEUED, Run

# What a run waits for: ("lock", name), ("job", name), ("tasks", "") and so on.
Obstacle = tuple[str, str]
TASK_PLACES = ("tasks", "")
A_PAUSE = ("pause", "")
# A run's priority, age and id, and then the obstacle from which `wake_first` woke it. If there is
# no such obstacle, the last item is (), since None could not be compared with a tuple.
_Entry = tuple[int, float, int, Obstacle | tuple[()]]


def is_ready(run: Run | None) -> bool:
    """Return whether a run is queued and has no delay to wait out."""
    return run is not None and run.state is QUEUED and run.not_before is None


def _entry(run: Run) -> _Entry:
    priority, age = run.place_in_queue
    return priority, age, run.id, ()


class ReadyQueue:
    """Hands out ready runs in order, and parks each blocked run under its obstacle.

    A parked run costs nothing until that obstacle clears.
    """

    def __init__(self, runs: Mapping[int, Run]) -> None:
        self._runs = runs
        self._ready: list[_Entry] = []  # a heap of the runs that are not known to be blocked
        self._parked: dict[Obstacle, list[_Entry]] = {}  # a heap of blocked runs for each obstacle
        self._pushes_since_rebuild = 0  # tells when to clear out entries of runs that have gone

    def push(self, run: Run) -> None:
        """Add a run that has become ready.

        A run that is cancelled, or taken by another node, leaves its entry behind. So the queue is
        rebuilt now and then, seldom enough that this costs little for each push.
        """
        heappush(self._ready, _entry(run))
        self._pushes_since_rebuild += 1
        if self._pushes_since_rebuild > 2 * len(self._runs) + 1000:
            self.rebuild()

    def rebuild(self) -> None:
        """Refill the queue from the open runs, unparking all and dropping stale entries."""
        ready: Iterable[Run] = filter(is_ready, self._runs.values())
        self._ready = [_entry(run) for run in ready]
        heapify(self._ready)
        self._parked.clear()
        self._pushes_since_rebuild = 0

    def wake_all(self, obstacle: Obstacle) -> None:
        """Put every run that is parked under an obstacle back in the queue."""
        for entry in self._parked.pop(obstacle, ()):
            heappush(self._ready, entry)

    def wake_first(self, obstacle: Obstacle) -> None:
        """Put the first run that is parked under an obstacle back in the queue.

        A freed lock serves only one run, so waking thousands would be a waste. But the woken run
        may not take the lock, as when it has been cancelled. So its entry remembers the obstacle,
        and `pop` wakes the next parked run too, until it finds a run that this obstacle blocks
        again.
        """
        parked = self._parked.get(obstacle)
        if parked:
            priority, age, run_id, _ = heappop(parked)
            heappush(self._ready, (priority, age, run_id, obstacle))
            if not parked:
                del self._parked[obstacle]

    def pop(self, obstacle_of: Callable[[Run], Obstacle | None]) -> Run | None:
        """Remove and return the first run that has no obstacle, parking those that have one.

        Entries of runs that are no longer ready are dropped on the way.
        """
        while self._ready:
            priority, age, run_id, woken_from = heappop(self._ready)
            run = self._runs.get(run_id)
            obstacle = obstacle_of(run) if run and is_ready(run) else None
            # If this run's old obstacle no longer blocks it, the next run parked there may be free.
            if woken_from and obstacle != woken_from:
                self.wake_first(woken_from)
            if obstacle:
                heappush(self._parked.setdefault(obstacle, []), (priority, age, run_id, ()))
            elif is_ready(run):
                return run
        return None
