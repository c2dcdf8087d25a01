"""Lists what is running and what is waiting, for `pycron ps`.

An open run is running or queued. A task is a one-off command, which waits in a queue before it
becomes a run. A replay is a rerun or a backfill. An entry is a run with its task, if it has one.
A queued run's `waited` is the reason why it waits.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.runs import RunView, view_of_entry
from pycron.journal.reader import Journal
from pycron.model.history import Entry
from pycron.model.pause import is_held, pause_end, why_held
from pycron.model.reason import Reason, Why
from pycron.model.replay import Replay
from pycron.model.run import QUEUED, Cause, Run
from pycron.model.state import JobState
from pycron.model.task import Task, batch_of, first_run, mentions

_MOST_TASKS_LISTED = 100


class Activity(NamedTuple):
    """Holds a running or waiting run, with the CPU time and memory of its whole process tree.

    CPU time and memory are known only on the machine where the run is running.
    """

    run: RunView
    cpu_seconds: float | None = None
    rss: int | None = None

    def to_json(self, now: float) -> dict[str, Any]:
        run = self.run
        live = {"pid": run.pid, "age": round(run.age(now), 3), "priority": run.priority}
        return run.to_json() | live | {"cpu_seconds": self.cpu_seconds, "rss": self.rss}


class Queue(NamedTuple):
    """Holds all the work that is running or waiting."""

    entries: list[Activity]  # what runs, then what waits in its order
    unlisted: int  # how many more are waiting; after a search, only a lower bound
    replays: Sequence[tuple[str, Replay]] = ()  # each with its job

    @property
    def batches(self) -> list[str]:
        """Return the names of the batches that the listed tasks belong to."""
        tasks = [entry.run.job for entry in self.entries if entry.run.is_task]
        return list(dict.fromkeys(batch_of(name) for name in tasks if batch_of(name) != name))

    def to_json(self, now: float) -> list[dict[str, Any]]:
        replays = (_replay_to_json(job, replay) for job, replay in self.replays)
        return [*(entry.to_json(now) for entry in self.entries), *replays]


def _replay_to_json(job: str, replay: Replay) -> dict[str, Any]:
    progress = {"count": replay.total, "done": replay.done, "failed": replay.failed}
    return {"id": None, "job": job, "state": replay.cause, "cause": replay.cause, **progress}


def read_queue(connection: Connection, limit: int | None = None, search: str = "") -> Queue:
    """List the open runs and the first waiting tasks, up to `limit` in all.

    With `search`, list only those whose name, or a task's command, has that text.
    """
    journal = connection.journal
    now = time.time()
    if search:
        tasks, more_tasks = _matching_tasks(connection, search, now)
    else:
        tasks, more_tasks = _waiting_tasks(connection, now)
    open_runs = journal.open_runs()
    found = [*map(Entry, open_runs), *map(_entry_of_task, tasks)]
    if search:  # a search looks at tasks' commands too, so every task must be read
        found = [_with_task(journal, each) for each in found]
        found = [each for each in found if mentions(each.run.job, each.task, search)]
    found.sort(key=lambda each: _place_in_list(each.run, now))
    listed = [_with_task(journal, each) for each in found[:limit]]
    up_to_date = with_present_reasons(journal, listed, open_runs)
    views = [view_of_entry(connection, each) for each in up_to_date]
    entries = with_usage(connection, views)
    unlisted = more_tasks + len(found) - len(entries)
    if not journal.is_live:
        # No scheduler is there to record ends, so keep a started run only if it still has
        # processes, as their memory use (`rss`) shows.
        entries = [entry for entry in entries if entry.run.state == QUEUED or entry.rss]
    replays = [(job, each) for job, each in journal.replays() if _has_own_row(each)]
    replays = [(job, each) for job, each in replays if mentions(job, None, search)]
    return Queue(entries=entries, unlisted=unlisted, replays=replays)


def _with_task(journal: Journal, entry: Entry) -> Entry:
    """Return the entry with its task filled in, if the run is a task's. That costs a query."""
    return entry if entry.task else journal.entry(entry.run)


def _entry_of_task(task: Task) -> Entry:
    """Present a task that is still in the queue as the run that it will become, with no id yet."""
    return Entry(first_run(task, slot=0), task.spec)


def _place_in_list(run: Run, now: float) -> tuple[float, ...]:
    """Return a sort key: running runs, then due ones in the queue's order, then later tasks."""
    start = max(now, run.scheduled_at) if run.state is QUEUED else 0
    return start, *run.place_in_queue


def _has_own_row(replay: Replay) -> bool:
    """Say whether a replay is listed. A rerun of one slot is shown by its runs alone."""
    return replay.cause is Cause.BACKFILL or replay.total > 1


def why_task_waits(connection: Connection, task: Task) -> Reason | None:
    """Return what a task that is still in its queue is waiting for."""
    journal = connection.journal
    [entry] = with_present_reasons(journal, [_entry_of_task(task)], journal.open_runs())
    return entry.run.waited


def _waiting_tasks(connection: Connection, now: float) -> tuple[list[Task], int]:
    """Return the first queued tasks, and how many more there are.

    There are two queues: this machine's own, and in a cluster one that all nodes share.
    """
    journal = connection.journal
    shared = []
    own = journal.queue.first(_MOST_TASKS_LISTED, now)
    if connection.mirror:
        shared = connection.mirror.first_tasks(_MOST_TASKS_LISTED)
    elif connection.scheduler.cluster:
        shared = journal.first_shared_tasks(_MOST_TASKS_LISTED, now)
    # The cluster's count dates from the last heartbeat, and so may be less than `len(shared)`.
    more_shared = max(0, connection.cluster().waiting_tasks - len(shared))
    return own + shared, journal.queue.count() - len(own) + more_shared


def _matching_tasks(connection: Connection, search: str, now: float) -> tuple[list[Task], int]:
    """Return the first tasks that match a search, and how many more were seen to match."""
    journal = connection.journal
    limit = _MOST_TASKS_LISTED + 1  # one extra shows that there are more
    found = journal.queue.first(limit, now, search)
    if connection.mirror:
        found += connection.mirror.search_tasks(search, limit)
    elif connection.scheduler.cluster:
        found += journal.first_shared_tasks(limit, now, search)
    # The journal searched commands with their secrets in them. Search again with the secrets
    # masked, or the number of matches would tell whether a guess at a secret is right.
    found = [task for task in found if mentions(task.name, task.spec, search)]
    return found[:_MOST_TASKS_LISTED], len(found[_MOST_TASKS_LISTED:])


def with_present_reasons(
    journal: Journal, entries: list[Entry], open_runs: list[Run]
) -> Iterator[Entry]:
    """Yield the entries, with each queued run's `waited` set to why it is waiting now.

    The journal keeps only the first reason why a run waited, which may no longer be true. Three
    passes mend that, and each may override the last: locks and earlier runs, then general reasons
    such as a stopped scheduler, then pauses.
    """
    if journal.is_live:
        entries = list(_with_present_obstacles(entries, open_runs))
    entries = list(_with_general_reasons(journal, entries))
    return with_pauses_named(journal, entries)


def _with_general_reasons(journal: Journal, entries: list[Entry]) -> Iterator[Entry]:
    """Yield the entries, with a general reason for each queued run that has no recorded reason.

    The general reasons are: the run is not due yet, no scheduler is running, or the run just waits
    its turn. One more reason even replaces a recorded reason: a task is due, but no node of the
    cluster accepts tasks.
    """
    is_in_cluster = journal.is_live and bool(journal.scheduler().cluster)
    nodes = journal.cluster().nodes if is_in_cluster else ()
    has_scheduler = bool(nodes) if is_in_cluster else journal.is_live
    has_task_node = not is_in_cluster or any(node.accepts_tasks for node in nodes)
    now = time.time()

    def reason_for(run: Run) -> Reason:
        """Return why a queued run waits: its recorded reason if that holds, or a general one."""
        if not _is_ready(run, now):
            return run.waited or Why.NOT_DUE()
        if not has_scheduler:
            return run.waited or Why.NO_SCHEDULER()
        if run.is_task and not has_task_node:
            return Why.NO_TASK_NODE()
        if run.is_task and run.waited == Why.NO_TASK_NODE():  # no longer true
            return Why.ITS_TURN()
        return run.waited or Why.ITS_TURN()

    for entry in entries:
        if entry.run.state is QUEUED:
            yield entry._replace(run=entry.run._replace(waited=reason_for(entry.run)))
        else:
            yield entry


def _with_present_obstacles(entries: list[Entry], open_runs: list[Run]) -> Iterator[Entry]:
    """Yield the entries, after checking each due run's reason for waiting against the open runs.

    If the run's lock is held, the reason names the job that holds the lock now. Otherwise clear the
    reason if it is out of date: the run waited for a lock that is now free, or for an earlier run
    that has now ended.
    """
    holders = {run.lock: run.job for run in open_runs if run.lock and run.state is not QUEUED}
    open_ids = {run.id for run in open_runs}
    now = time.time()
    for entry in entries:
        run = entry.run
        reason = run.waited
        if _is_ready(run, now):
            if run.lock and run.lock in holders:
                reason = Why.LOCK(lock=run.lock, job=holders[run.lock])
            elif reason and _is_stale_reason(reason, open_ids):
                reason = None
        yield entry._replace(run=run._replace(waited=reason))


def _is_ready(run: Run, now: float) -> bool:
    """Say whether a run is queued, and its time to start has come."""
    return run.state is QUEUED and (run.not_before or run.scheduled_at) <= now


def _is_stale_reason(reason: Reason, open_ids: set[int]) -> bool:
    """Say whether a reason for waiting no longer holds. The caller knows the lock to be free."""
    is_behind_ended_run = reason.why is Why.BEHIND and reason.details["run"] not in open_ids
    return is_behind_ended_run or reason.why is Why.LOCK


def with_pauses_named(journal: Journal, entries: list[Entry]) -> Iterator[Entry]:
    """Yield the entries, with the pause as the reason for each run that a pause holds back.

    A pause outranks any other reason.
    """
    waiting = {entry.run.job for entry in entries if entry.run.state is QUEUED}
    job_states = {job_state.job: job_state for job_state in journal.job_states(waiting)}
    global_pause = journal.global_pause()
    now = time.time()
    for entry in entries:
        run = entry.run
        job_state = job_states.get(run.job) or JobState(run.job)
        paused_until = pause_end(job_state, global_pause)
        if _is_ready(run, now) and is_held(run, entry.task, paused_until, now):
            run = run._replace(waited=why_held(job_state, now))
        yield entry._replace(run=run)


def with_usage(connection: Connection, views: list[RunView]) -> list[Activity]:
    """Add the processor time and memory of the runs that are alive on this machine."""
    token = connection.scheduler.token  # identifies this machine's scheduler
    runs = (view.stored for view in views)
    here = [run for run in runs if run.pid and run.ended_at is None and run.owner == token]
    usage = _usage(here) if here else {}
    unknown = None, None
    return [Activity(view, *usage.get(view.id, unknown)) for view in views]


def _usage(runs: list[Run]) -> dict[int, tuple[float, int]]:
    """Map each live run's id to the CPU seconds and resident bytes of its process tree."""
    import psutil

    from pycron.process.tree import ProcessTable

    table = ProcessTable()
    usage = {}
    # A pid may have been reused, so also go by the run's start, or the marker in its environment.
    alive = [run for run in runs if table.first_process(run.marker, run.pid, run.started_at)]
    for run in alive:
        cpu = 0.0
        rss = 0
        for member in table.members(run.pid or 0, run.marker):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(member.pid)
                cpu += sum(process.cpu_times()[:4])  # user and system, its own and its children's
                rss += process.memory_info().rss
        usage[run.id] = round(cpu, 2), rss
    return usage
