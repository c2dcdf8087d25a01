"""What is running, and what is waiting."""

import contextlib
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.runs import RunView
from pycron.model.job import Task
from pycron.model.run import QUEUED, Run

_MOST_TASKS_LISTED = 100


class Activity(NamedTuple):
    """A live or waiting run. Usage covers its whole tree, and is known only on its own machine."""

    run: RunView
    cpu_seconds: float | None = None
    rss: int | None = None

    def to_json(self, now: float) -> dict[str, Any]:
        run = self.run
        live = {"pid": run.pid, "age": round(run.age(now), 3), "priority": run.priority}
        return run.to_json() | live | {"cpu_seconds": self.cpu_seconds, "rss": self.rss}


class Queue(NamedTuple):
    entries: list[Activity]  # what runs, then what waits in its order
    unlisted: int  # how many more wait

    def to_json(self, now: float) -> list[dict[str, Any]]:
        return [entry.to_json(now) for entry in self.entries]


def queue(connection: Connection, limit: int | None) -> Queue:
    journal = connection.journal
    tasks, waiting = journal.waiting_tasks(_MOST_TASKS_LISTED)
    runs = [*journal.open_runs(), *map(_as_run, tasks)]
    runs.sort(key=lambda run: (run.state == QUEUED, -run.priority, run.scheduled_at))
    entries = with_usage(connection, runs[:limit])
    unlisted = waiting - len(tasks) + connection.cluster().waiting_tasks + len(runs) - len(entries)
    if not journal.is_live:  # its runs are over, unless their processes outlived it
        entries = [entry for entry in entries if entry.run.state == QUEUED or entry.rss]
    return Queue(entries=entries, unlisted=unlisted)


def _as_run(task: Task) -> Run:
    return Run(
        id=0,
        job=task.name,
        state=QUEUED,
        scheduled_at=task.due,
        cause="task",
        priority=task.priority,
        task=task.spec,
    )


def with_usage(connection: Connection, runs: list[Run]) -> list[Activity]:
    token = connection.scheduler.token
    here = [run for run in runs if run.pid and run.ended_at is None and run.owner == token]
    usage = _usage(here) if here else {}
    entries = []
    for run in runs:
        cpu, rss = usage.get(run.id, (None, None))
        entries.append(Activity(run=RunView(run, connection.zone_of), cpu_seconds=cpu, rss=rss))
    return entries


def _usage(runs: list[Run]) -> dict[int, tuple[float, int]]:
    import psutil

    from pycron.process.tree import Census

    census, usage = Census(), {}
    for run in [run for run in runs if census.first_process(run.marker, run.pid, run.started_at)]:
        cpu, rss = 0.0, 0
        for process in census.members(run.pid or 0, run.marker):
            with contextlib.suppress(psutil.Error):
                cpu, rss = cpu + sum(process.cpu_times()[:4]), rss + process.memory_info().rss
        usage[run.id] = round(cpu, 2), rss
    return usage
