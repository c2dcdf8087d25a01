"""Writes the log in supercronic's words, with the messages and keys that its users match on.

A run is one start of a job, and a slot is a time at which a job is due. A run "outlasts" a slot if
it is still going then. The scheduler's loop calls `work` when `deadline` is due.
"""

import os
import signal
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pycron.clock import NEVER, Now
from pycron.config.problems import Problem
from pycron.core.actions import Start
from pycron.log import formats
from pycron.log.log import Log
from pycron.log.logfile import LogFile
from pycron.model.history import Entry, describe_failure
from pycron.model.job import Job
from pycron.model.options import Overlap
from pycron.model.output import STREAM_NAMES
from pycron.model.run import NOT_RUN, SKIPPED, SUCCEEDED, Cause, Run
from pycron.model.settings import Settings
from pycron.runtime import signals
from pycron.schedule.cron import Cron
from pycron.schedule.zones import Zone

_SIGNAL_WORDS = {
    signal.SIGTERM: "terminated",
    signal.SIGINT: "interrupt",
    signal.SIGQUIT: "quit",
    signal.SIGHUP: "hangup",
    signal.SIGUSR2: "user defined signal 2",
}


@dataclass(slots=True)
class _LiveRun:
    """A run that has started, and the slots that it may outlast."""

    run: Run
    job: Job
    iteration: int  # how many runs of the job started before it
    since: int  # the start time that messages give, which is the run's slot if it started on time
    first_slot: float  # the job's first slot after the run started
    next_slot: float  # the job's first slot for which no "still running" warning has been logged


def _slot_after(job: Job, at: float) -> float:
    """Return a job's next slot. Return NEVER if the job is disabled or has no cron expression."""
    is_timed = isinstance(job.schedule, Cron) and job.options.enabled
    return (job.schedule.next_after(int(at)) if is_timed else None) or NEVER


class SupercronicLog(Log):
    """Logs as supercronic does.

    Supercronic warns of each slot that a run outlasts. This class watches for those slots itself,
    because the scheduler no longer tracks slots once it is stopping.
    """

    def __init__(
        self, settings: Settings, zone: Zone, stdout: LogFile, events: LogFile | None
    ) -> None:
        super().__init__(settings, zone, stdout, events)
        self._jobs: Mapping[str, Job] = {}
        self._positions: dict[str, int] = {}  # each job's index in the crontab, by its name
        self._starts: Counter[str] = Counter()  # how many runs have started, by the job's name
        self._live: dict[int, _LiveRun] = {}  # by the run's id
        self._nearest_slot = NEVER  # the first time at which a live run may outlast a slot
        self._is_stopping = False

    def _choose_format(self, zone: Zone) -> formats.Format:
        is_json = self._settings.log_format == "json"
        return formats.LogrusJson(zone) if is_json else formats.LogrusText(zone)

    def _file_for(self, level: str) -> LogFile:
        is_routine = level in ("debug", "info", "output")
        return self._stdout if self._settings.split_logs and is_routine else self._stderr

    def _job_fields(self, job: Job) -> dict[str, Any]:
        return {
            "job.command": job.shown_command,
            "job.position": self._positions.get(job.name, -1),
            "job.schedule": job.trigger,
        }

    def _run_fields(self, run: Run, job: Job) -> dict[str, Any]:
        """Return the keys of a line about one run: its job's, and its iteration."""
        live = self._live.get(run.id)
        iteration = live.iteration if live else self._starts[job.name]
        return {"iteration": iteration, **self._job_fields(job)}

    def _output_fields(self, run: Run, job: Job, stream: int) -> dict[str, Any]:
        return {"channel": STREAM_NAMES[stream], **self._run_fields(run, job)}

    def problem(self, problem: Problem) -> None:
        """Log a problem in a file.

        Supercronic has its own warning about `USER=`. That one is logged in supercronic's exact
        words, with no file, line or hint.
        """
        if problem.message.startswith("processes will NOT"):
            self.say("warning", problem.message)
        else:
            super().problem(problem)

    def loaded(self, jobs: Mapping[str, Job]) -> None:
        """Number the jobs, and log what supercronic does when it has read a crontab."""
        self._jobs = jobs
        self._positions = {name: position for position, name in enumerate(jobs)}
        self._starts = Counter({name: n for name, n in self._starts.items() if name in jobs})
        self._forget_old_keys()
        if os.getpid() == 1 and self.may_repeat("once reaping"):
            self.say("info", "reaping dead processes")
        for path in self._settings.paths:
            self.say("info", f"read crontab: {path}")
        # Take the first job's variables, since supercronic gives every job all of its file's.
        variables = next((job.variables for job in jobs.values()), {})
        for name, label in (("SHELL", "shell"), ("CRON_TZ", "TZ")):
            if name in variables:
                self.say("info", f"processes will be spawned using {label}: {variables[name]}")
        if self._settings.log_level != "debug":
            return
        for job in jobs.values():
            self.say("debug", f"try parse ({len(job.trigger.split())} fields): '{job.trigger}'")
            self._say_next(job)

    def _say_next(self, job: Job) -> None:
        """Log, at the debug level, when a job will next run."""
        if self._settings.log_level != "debug":
            return
        slot = _slot_after(job, time.time())
        if slot < NEVER:
            message = f"job will run next at {formats.go_time(job.zone, int(slot))}"
            self.say("debug", message, self._job_fields(job))

    def started(self, start: Start, pid: int) -> None:
        """Log that a run has started, and begin to watch whether it outlasts its next slot."""
        run = start.run
        job = start.job
        is_on_time = run.cause is Cause.SCHEDULE and run.attempt == 1 and not start.was_queued
        slot = _slot_after(job, time.time())
        self._live[run.id] = _LiveRun(
            run,
            job,
            iteration=self._starts[job.name],
            since=int(run.scheduled_at if is_on_time else time.time()),
            first_slot=slot,
            next_slot=slot,
        )
        self._nearest_slot = min(self._nearest_slot, slot)
        if not run.is_task:  # a task is a one-off command, with no later run to number
            self._starts[job.name] += 1
        self._say_start("starting", self._run_fields(run, job))
        # Supercronic announces the next run now if runs may overlap, and otherwise after this one.
        if job.options.overlap is Overlap.ALLOW:
            self._say_next(job)

    def finished(self, entry: Entry, job: Job | None) -> None:
        """Log how a run ended, and warn if it made its job miss a slot."""
        run = entry.run
        now = time.time()
        live = self._live.get(run.id)  # None if its start was not logged here
        if live:
            self._warn_if_outlasted(live, now)  # in case `work` has not yet seen the last slot
        if job:  # the line needs the job's keys
            self._say_ending(run, job, now)
        self._live.pop(run.id, None)
        if live and live.job.options.overlap is not Overlap.ALLOW:
            if live.first_slot < now:
                late = formats.go_duration(now - live.first_slot)
                message = f"job took too long to run: it should have started {late} ago"
                self.say("warning", message, self._job_fields(live.job))
            self._say_next(live.job)

    def _say_ending(self, run: Run, job: Job, now: float) -> None:
        """Log that a run succeeded, did not start, or failed."""
        if run.state == SUCCEEDED:
            self.say("info", "job succeeded", self._run_fields(run, job))
        elif run.state in NOT_RUN:
            self._say_not_run(run, job, now)
        else:
            level = "warning" if run.is_trial else "error"  # a trial is only a user's test
            self.say(level, describe_failure(run), self._run_fields(run, job))

    def _say_not_run(self, run: Run, job: Job, now: float) -> None:
        """Log why a run did not start. An overlap gets supercronic's "still running" message."""
        earlier = next((live for live in self._live.values() if live.run.job == run.job), None)
        if run.state == SKIPPED and earlier:
            # For a slot of a cron expression, `_warn_if_outlasted` logs "still running" itself.
            has_cron_slots = earlier.first_slot != NEVER
            is_said_elsewhere = has_cron_slots and run.cause is Cause.SCHEDULE
            if not is_said_elsewhere:
                self._say_still_running(earlier, int(now))
        else:
            self.say("warning", f"not starting: {run.reason}", self._run_fields(run, job))

    def _warn_if_outlasted(self, live: _LiveRun, now: float) -> None:
        """Warn if the job's next slot has come while the run is going, and watch the one after."""
        if live.next_slot <= now:
            self._say_still_running(live, live.next_slot)
            live.next_slot = _slot_after(live.job, now)

    def _say_still_running(self, live: _LiveRun, at: float) -> None:
        """Warn that a run was still going at the time `at`, when its job was due again."""
        job = live.job
        effect = "overlapping jobs" if job.options.overlap is Overlap.ALLOW else "not starting"
        since = formats.go_time(job.zone, live.since)
        elapsed = formats.go_duration(at - live.since)
        message = f"{effect}: job is still running since {since} ({elapsed} elapsed)"
        self.say("warning", message, self._run_fields(live.run, job))

    def signalled(self, number: signal.Signals) -> None:
        effect = "shutting down" if number in signals.STOP else "reloading crontab"
        self.say("info", f"received {_SIGNAL_WORDS[number]}, {effect}")

    def reaped(self, pid: int, status: int) -> None:
        """Log that an orphaned process was reaped, as supercronic does when it is process 1."""
        if os.getpid() == 1:
            self.say("warning", f"reaper cleanup: pid={pid}, wstatus={status}")

    def deadline(self, now: Now) -> float:
        return min(super().deadline(now), now.monotonic_of(self._nearest_slot))

    def work(self, now: Now) -> None:
        """Warn of each run that has outlasted a slot, and then flush the log."""
        if self._nearest_slot <= now.wall:
            for live in self._live.values():
                self._warn_if_outlasted(live, now.wall)
            self._nearest_slot = min(
                (each.next_slot for each in self._live.values()), default=NEVER
            )
        super().work(now)

    def stop(self, now: Now) -> None:
        """Log, the first time only, that the scheduler is stopping."""
        if self._is_stopping:
            return
        self._is_stopping = True
        self.say("info", "waiting for jobs to finish")
        if self._settings.log_level == "debug":
            for job in self._jobs.values():
                self.say("debug", "shutting down", self._job_fields(job))

    def close(self, deadline: float = 0) -> None:
        if self._is_stopping and self.may_repeat("once exiting"):
            self.say("info", "exiting")
        super().close(deadline)
