"""The state that decisions are made on: open runs and every job's standing.

Alone, a scheduler owns its board. In a cluster each node holds a copy, and `undo` takes back a
decision that another node beat it to. Every change goes through `put_run` or `put_standing`.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pycron.core.queue import ReadyQueue, is_ready
from pycron.core.timers import Timetable
from pycron.model.run import FOREVER, NOT_RUN, OPEN, QUEUED, RUNNING, Run, Standing

# Overlap is judged within a part: one shard, one node of `nodes=all`, or the whole job.
Part = int | str | None
TASK_SLOTS = ("tasks", "")


def part_of(run: Run) -> Part:
    return run.owner if run.pinned and run.digest else run.shard  # only a cluster has digests


class Changes(NamedTuple):
    runs: list[Run]
    standings: list[Standing]


class Board:
    def __init__(self) -> None:
        self.runs: dict[int, Run] = {}
        self.standings: dict[str, Standing] = {}
        self.next_id = 1
        self.ready = ReadyQueue(self.runs)
        self.slots: Timetable[str] = Timetable()
        self.delays: Timetable[int] = Timetable()
        self.pauses: Timetable[str] = Timetable()
        self.stopping: set[int] = set()
        self.lock_holders: dict[str, int] = {}
        self.running: Counter[str | None] = Counter()  # by owner
        self.running_tasks: Counter[str | None] = Counter()
        self.waiting_tasks: Counter[str] = Counter()  # by lock
        self.retrying_tasks: Counter[str] = Counter()
        # A job's latest record, while that is a stretch that the next slot could extend.
        self.stretches: dict[tuple[str, Part], Run] = {}
        self.changed_runs: dict[int, Run] = {}
        self._by_job: dict[str, dict[Part, dict[int, Run]]] = {}
        self._runs_before: dict[int, Run | None] = {}
        self._standings_before: dict[str, Standing | None] = {}
        self._stretches_before: dict[tuple[str, Part], Run | None] = {}
        self._next_id_before = 1

    def standing(self, job: str) -> Standing:
        return self.standings.get(job) or Standing(job)

    def runs_of(self, job: str) -> list[Run]:
        return [run for part in self._by_job.get(job, {}).values() for run in part.values()]

    def siblings(self, run: Run) -> Iterator[Run]:
        """The other open runs that this one could overlap."""
        if parts := self._by_job.get(run.job):
            yield from (
                other for other in parts.get(part_of(run), {}).values() if other.id != run.id
            )

    def put_run(self, run: Run) -> None:
        before = self.runs.get(run.id)
        self._runs_before.setdefault(run.id, before)
        self.changed_runs[run.id] = run
        self._replace_run(run.id, before, run if run.state in OPEN else None)
        if before is None:
            self.next_id = max(self.next_id, run.id + 1)
            key = run.job, part_of(run)
            for ended in (key, (run.job, None)):
                if run.state in NOT_RUN or ended in self.stretches:
                    self._stretches_before.setdefault(ended, self.stretches.pop(ended, None))
            if run.state in NOT_RUN:
                self.stretches[key] = run

    def put_standing(self, standing: Standing) -> None:
        before = self.standings.get(standing.job)
        self._standings_before.setdefault(standing.job, before)
        self._replace_standing(before, standing)

    def absorb(self, runs: Iterable[Run], standings: Iterable[Standing]) -> None:
        """Take in records that are already stored."""
        for run in runs:
            self.put_run(run)
        for standing in standings:
            self.put_standing(standing)
        self.commit()

    def changes(self) -> Changes:
        standings = [self.standings[job] for job in self._standings_before]
        return Changes(list(self.changed_runs.values()), standings)

    def commit(self) -> None:
        self.changed_runs, self._runs_before = {}, {}
        self._standings_before, self._stretches_before = {}, {}
        self._next_id_before = self.next_id

    def undo(self) -> None:
        for run_id, run in self._runs_before.items():
            self._replace_run(run_id, self.runs.get(run_id), None)
            self._replace_run(run_id, None, run)
        for job, standing in self._standings_before.items():
            del self.standings[job]
            if standing:
                self._replace_standing(None, standing)
        for key, stretch in self._stretches_before.items():
            self.stretches.pop(key, None)
            if stretch:
                self.stretches[key] = stretch
        self.next_id = self._next_id_before
        self.commit()

    def _replace_standing(self, before: Standing | None, standing: Standing) -> None:
        job, paused_until = standing.job, standing.paused_until
        self.standings[job] = standing
        if standing.due is not None and (before is None or before.due != standing.due):
            self.slots.add(standing.due, job)
            if self.slots.size > 3 * len(self.standings) + 1000:
                self.rebuild_slots()  # a node that does not claim never pops its old entries
        if before is None or before.paused_until != paused_until:
            self.ready.wake_all(("job", job))
            if paused_until is not None and paused_until < FOREVER:
                self.pauses.add(paused_until, job)

    def rebuild_slots(self) -> None:
        self.slots = Timetable()
        for standing in self.standings.values():
            if standing.due is not None:
                self.slots.add(standing.due, standing.job)

    def _replace_run(self, run_id: int, before: Run | None, run: Run | None) -> None:
        if run is None:
            self.runs.pop(run_id, None)
            self._forget(before)
        else:
            self.runs[run_id] = run
            self._by_job.setdefault(run.job, {}).setdefault(part_of(run), {})[run_id] = run
        if not (before and run and before.state == run.state and before.owner == run.owner):
            if before:
                self._count(before, -1)
            if run:
                self._count(run, +1)
        if run and run.stop_requested:
            self.stopping.add(run_id)
        else:
            self.stopping.discard(run_id)
        if run and run.state == QUEUED:
            if run.not_before is not None:
                self.delays.add(run.not_before, run_id)
            elif not is_ready(before):
                self.ready.push(run)

    def _forget(self, run: Run | None) -> None:
        if run:
            parts = self._by_job[run.job]
            del parts[part := part_of(run)][run.id]
            if not parts[part]:
                del parts[part]
            if not parts:
                del self._by_job[run.job]

    def _count(self, run: Run, change: int) -> None:
        if run.state != RUNNING:
            if run.task:
                tally = self.waiting_tasks if run.attempt == 1 else self.retrying_tasks
                tally[lock := run.lock or ""] += change
                if not tally[lock]:
                    del tally[lock]
            return
        self.running[run.owner] += change
        if run.task:
            self.running_tasks[run.owner] += change
        if change > 0:
            if run.lock:
                self.lock_holders[run.lock] = run.id
            return
        self.ready.wake_all(("job", run.job))
        if run.task:
            self.ready.wake_first(TASK_SLOTS)
        if run.lock and self.lock_holders.get(run.lock) == run.id:
            del self.lock_holders[run.lock]
            self.ready.wake_first(("lock", run.lock))
