"""Keeps lookups and timers in step with the state, so that no rule has to search it.

A run is open while it is queued or running. Its share is its shard or its node, if it has one. To
review a job is to look for concerns about it, such as being late. A dict whose values are None is
an ordered set. `TASKS` names the state that one-off tasks, the scheduler's own concerns and the
pause of everything share. A `not_before` or `paused_until` of FOREVER needs no timer.
"""

from collections import Counter
from typing import TypeVar

from pycron.clock import NEVER
from pycron.core.queue import A_PAUSE, TASK_PLACES, ReadyQueue, is_ready
from pycron.core.timers import Timetable
from pycron.model.run import FOREVER, QUEUED, RUNNING, TASKS, Run, Share
from pycron.model.state import JobState

K = TypeVar("K")


class Index:
    """Holds the ready queue, the timers and the counts that follow from runs and job states."""

    def __init__(self, runs: dict[int, Run], job_states: dict[str, JobState]) -> None:
        self._runs = runs
        self._job_states = job_states

        # What happens next: the runs that could start now, and the timers.
        self.ready = ReadyQueue(runs)
        self.due: Timetable[str] = Timetable()  # jobs, by their next slot
        self.delays: Timetable[int] = Timetable()  # queued runs, by when they may start
        self.pauses: Timetable[str] = Timetable()  # jobs, by when their pause ends

        # Ways to find open runs.
        self._by_job: dict[str, dict[Share, dict[int, Run]]] = {}  # then by share, and by id
        self.lock_holders: dict[str, int] = {}  # a run's id, by lock
        self.stopping: set[int] = set()  # the runs that have been asked to stop
        self.timed_tasks: set[int] = set()  # the running tasks that have a `slow-after`

        # Counts of open runs.
        self.open_runs: dict[int, int] = {}  # by their slot's id
        self.open_jobs: dict[float, dict[str, int]] = {}  # by their slot's time, and then by job
        self.running: Counter[str | None] = Counter()  # by the node that owns them
        self.running_tasks: Counter[str | None] = Counter()  # likewise
        self.waiting_tasks: dict[str, int] = {}  # queued first attempts, by lock
        self.retrying_tasks: dict[str, int] = {}  # queued retries, by lock

        # Three sets of jobs, which are those that have:
        self.replaying: dict[str, None] = {}  # a rerun, backfill or catch-up under way
        self.unfollowed: dict[str, None] = {}  # ended slots whose followers are undecided
        self.listed: dict[str, None] = {}  # undone slots shown under another job's concern

        # The jobs to review at once, because they have changed.
        self.unreviewed: dict[str, None] = {}
        # The jobs to review later. A timer cannot be cancelled, so `reviews` may hold several for
        # one job. Only the timer whose time is in `_review_at` counts.
        self.reviews: Timetable[str] = Timetable()
        self._review_at: dict[str, float] = {}

    def has_runs(self, job: str) -> bool:
        """Return whether a job has a run that is queued or running."""
        return job in self._by_job

    def runs_of(self, job: str) -> list[Run]:
        """Return a job's queued and running runs."""
        return [run for share in self._by_job.get(job, {}).values() for run in share.values()]

    def siblings(self, run: Run) -> list[Run]:
        """Return the other open runs of the same job and share, which this one could overlap."""
        others = self._by_job.get(run.job, {}).get(run.share, {})
        return [other for other in others.values() if other.id != run.id]

    def review_by(self, time: float, job: str) -> None:
        """Make sure that a job is reviewed no later than `time`.

        If the job already has an earlier timer, none is added. So a job with many quick runs does
        not pile up timers.
        """
        if time < self._review_at.get(job, NEVER):
            self._review_at[job] = time
            self.reviews.add(time, job)
            if self.reviews.is_bloated(len(self._review_at)):  # with timers that were replaced
                self.reviews = Timetable((at, name) for name, at in self._review_at.items())

    def take_unreviewed(self, now: float) -> list[str]:
        """Return the jobs that have changed or whose review timer has come."""
        for time, job in self.reviews.pop_due(now):
            if self._review_at.get(job) == time:
                del self._review_at[job]
                self.unreviewed[job] = None
        return list(self.unreviewed)

    def replace_job(self, before: JobState | None, job_state: JobState) -> None:
        """Store a job's new state, and update the timers and sets that depend on it."""
        job = job_state.job
        self._job_states[job] = job_state
        # Most jobs have no ledger and no replay, and so are in none of the three sets.
        was_in_sets = before and (before.ledger or before.replays)
        if was_in_sets or job_state.ledger or job_state.replays:
            _set_member(self.replaying, job, bool(job_state.replays_under_way))
            _set_member(self.unfollowed, job, bool(job_state.ledger_or_empty.unfollowed))
            _set_member(self.listed, job, bool(job_state.ledger_or_empty.listed_under))
        # The shared state changes with every task, but needs a review only if it has concerns.
        if job != TASKS or job_state.watch:
            self.unreviewed[job] = None
        due = job_state.due
        if due is not None and (before is None or before.due != due):
            self.due.add(due, job)
            # Old timers pile up on a node that leaves the due slots to others in its cluster.
            if self.due.is_bloated(len(self._job_states)):
                self.rebuild_due()
        if before is None or before.paused_until != job_state.paused_until:
            self._pause_changed(before, job_state)

    def _pause_changed(self, before: JobState | None, job_state: JobState) -> None:
        """Wake the runs that were parked for a pause, and set a timer for this one's end."""
        paused_until = job_state.paused_until
        was_paused_until = before.paused_until if before else None
        self.ready.wake_all(A_PAUSE)
        is_pause_of_everything = job_state.job == TASKS
        if is_pause_of_everything and paused_until != was_paused_until:
            # A pause silences a job's concerns, so every job must be looked at again.
            self.unreviewed.update(dict.fromkeys(self._job_states))
        if paused_until and paused_until < FOREVER:
            self.pauses.add(paused_until, job_state.job)

    def forget_job(self, job: str) -> None:
        """Take a job out of the sets that its ledger and replays had put it in."""
        for marked in (self.replaying, self.unfollowed, self.listed):
            marked.pop(job, None)

    def rebuild_timers(self) -> None:
        """Rebuild the timers and the ready queue from the state, and mark every job for review.

        A timer is used up when it fires, even if its job was not loaded or the decision then
        failed. So call this after a load, and after a decision has been undone.
        """
        self.rebuild_due()
        self.ready.rebuild()
        self.unreviewed.update(dict.fromkeys(self._job_states))
        self.delays = Timetable()
        self.pauses = Timetable()
        for run in self._runs.values():
            if run.not_before is not None and run.not_before != FOREVER:
                self.delays.add(run.not_before, run.id)
        for job_state in self._job_states.values():
            if job_state.paused_until and job_state.paused_until < FOREVER:
                self.pauses.add(job_state.paused_until, job_state.job)

    def rebuild_due(self) -> None:
        """Rebuild the timetable of the jobs' next slots, dropping entries that are out of date."""
        self.due = Timetable()
        for job_state in self._job_states.values():
            if job_state.due is not None:
                self.due.add(job_state.due, job_state.job)

    def replace_run(self, before: Run | None, run: Run | None) -> None:
        """Store a run's new form in place of `before`, and update all that depends on it.

        `before` is None for a new run, and `run` is None for one that has ended.
        """
        if before and run and before.job != run.job:  # renamed, so remove it and add it afresh
            self.replace_run(before, None)
            before = None
        # Only a change of owner or state moves a run from one count to another.
        counts_alike = before and run and before.owner == run.owner and before.state is run.state
        if before and not counts_alike:
            self._count(before, -1)
            if run is None or run.share != before.share:
                self._forget(before)
        if run is None:
            return

        if run.id not in self._runs:
            _add(self.open_runs, run.slot, 1)
        self._runs[run.id] = run
        self._by_job.setdefault(run.job, {}).setdefault(run.share, {})[run.id] = run
        if not counts_alike:
            self._count(run, +1)

        if run.waited and not run.is_task:  # a run that has to wait may make its job late
            self.unreviewed[run.job] = None
        if run.stop_requested:
            self.stopping.add(run.id)
        if run.state is QUEUED and run.not_before is not None:
            if run.not_before < FOREVER:
                self.delays.add(run.not_before, run.id)
        elif run.state is QUEUED and not is_ready(before):  # it has just become ready
            self.ready.push(run)
            self.unreviewed[run.family] = None

    def _forget(self, run: Run) -> None:
        """Remove a run that is no longer open from the lookups."""
        del self._runs[run.id]
        self.stopping.discard(run.id)
        _add(self.open_runs, run.slot, -1)
        shares = self._by_job[run.job]
        share = run.share
        del shares[share][run.id]
        if not shares[share]:
            del shares[share]
        if not shares:
            del self._by_job[run.job]

    def _count(self, run: Run, change: int) -> None:
        """Add a run to the counts and lock holders, or with a `change` of -1 take it out.

        Either way, the run's job is marked for review. Taking out a running run also wakes the
        queued runs that it was blocking.
        """
        can_hold_up_followers = not (run.is_task or run.is_trial)
        if can_hold_up_followers:
            jobs = self.open_jobs.setdefault(run.scheduled_at, {})
            _add(jobs, run.job, change)
            if not jobs:
                del self.open_jobs[run.scheduled_at]

        if not run.is_task:
            self.unreviewed[run.job] = None
        elif run.slow_after and run.state is RUNNING:
            if change > 0:
                self.timed_tasks.add(run.id)
            else:
                self.timed_tasks.discard(run.id)
            self.unreviewed[TASKS] = None

        if run.state is RUNNING:
            self.running[run.owner] += change
            if run.is_task:
                self.running_tasks[run.owner] += change
            if change < 0:
                self._wake_those_behind(run)
            elif run.lock:
                self.lock_holders[run.lock] = run.id
        elif run.is_task:  # a queued task
            tally = self.waiting_tasks if run.attempt == 1 else self.retrying_tasks
            _add(tally, run.lock or "", change)

    def _wake_those_behind(self, run: Run) -> None:
        """Free the lock of a run that has stopped, and wake the runs that it blocked."""
        self.ready.wake_all(("job", run.job))
        if run.is_task:
            self.ready.wake_first(TASK_PLACES)
        if run.lock and self.lock_holders.get(run.lock) == run.id:
            del self.lock_holders[run.lock]
            self.ready.wake_first(("lock", run.lock))


def _set_member(marked: dict[str, None], job: str, is_member: bool) -> None:
    """Add a job to an ordered set if `is_member`, and otherwise remove it."""
    if is_member:
        marked[job] = None
    else:
        marked.pop(job, None)


def _add(counts: dict[K, int], key: K, change: int) -> None:
    """Change a count, dropping its key when it reaches zero."""
    total = counts.pop(key, 0) + change
    if total:
        counts[key] = total
