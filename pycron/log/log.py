"""Writes the scheduler's log: its own events, and the output of its jobs.

A run is one start of a job, and a slot is a time at which a job is due. With `passthrough`, jobs'
output goes to our own stdout and stderr as it is. A stray is a message that Python or a library
printed by itself. A loss means that some lines could not be written. The journal is the database
of runs, which keeps their output apart from this log.

The log is a `Part` of the scheduler's loop, which calls `work` when `deadline` is due. Lines are
collected for a moment, and then flushed to the thread of their `LogFile`.
"""

import atexit
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from pycron.clock import NEVER, Now
from pycron.config.problems import Problem
from pycron.core.actions import Start, Waiting
from pycron.log import formats
from pycron.log.backpressure import Backpressure, Holdup
from pycron.log.logfile import LogFile
from pycron.log.strays import Strays
from pycron.masking.spans import without_secrets
from pycron.model.history import Entry, Note, describe_ending
from pycron.model.job import Job
from pycron.model.output import STDERR, STREAM_NAMES
from pycron.model.run import FAILURES, NOT_RUN, SUCCEEDED, Run
from pycron.model.settings import Settings
from pycron.runtime.part import Part
from pycron.schedule.describe import describe
from pycron.schedule.zones import Zone
from pycron.text import plural, valid, wants_colour

_LEVELS = {"debug": 0, "info": 1, "warning": 2, "error": 3}
_REPEAT_SECONDS = 60
_MOST_KEYS = 10_000  # that `may_repeat` remembers
_SECONDS_BETWEEN_FLUSHES = 0.02  # each wakes a thread
_MOST_JOBS_LISTED = 100


class Log(Part):
    """Words each event, formats it, and sends it to the right file. This is pycron's own style."""

    def __init__(
        self, settings: Settings, zone: Zone, stdout: LogFile, events: LogFile | None
    ) -> None:
        """Log to `stdout`. If `events` is given, all but the jobs' output goes there instead."""
        self._stdout = stdout
        self._stderr = LogFile(2)
        self._events = events or stdout
        self._files = {self._stdout, self._stderr, self._events}
        self._settings = settings
        self._format = self._choose_format(zone)
        self._threshold = _LEVELS[settings.log_level]
        self._flush_at = 0.0  # the monotonic time at which any collected lines are to be flushed
        self._said_at: dict[str, float] = {}  # when `may_repeat` last allowed each key
        self._backpressure = Backpressure()
        self.passes_through = settings.passthrough
        # Whether `output` must be given whole lines. Tagging needs them, and so does passthrough
        # into pycron's JSON log, in which every line must stay JSON.
        is_json = settings.log_format == "json" and settings.log_style == "pycron"
        self.whole_lines = is_json or not settings.passthrough
        for file in self._files:
            file.describe_gap = self._describe_gap
        self._wake: Callable[[], None] = lambda: None  # wakes the loop; `wake_with` sets it
        # The level and text of each stray. Any thread may add one, and the loop logs them.
        self._strays: deque[tuple[str, str]] = deque(maxlen=1000)
        if isinstance(sys.stderr, Strays):  # as it is when the log is JSON
            sys.stderr.say = self._keep_stray
            atexit.register(self.close)  # for the traceback of a crash

    def use_zone(self, zone: Zone) -> None:
        self._format = self._choose_format(zone)

    def _choose_format(self, zone: Zone) -> formats.Format:
        if self._settings.log_format == "text":
            return formats.Text(zone, colour=wants_colour() and not self._settings.log_file)
        kind = formats.Json if self._settings.log_format == "json" else formats.Logfmt
        return kind(zone, self._settings.node_name)

    def _file_for(self, level: str) -> LogFile:
        """Return the file for events of a level, or for jobs' output if the level is "output"."""
        return self._stdout if level == "output" else self._events

    def say(self, level: str, message: str, fields: Mapping[str, Any] = {}) -> None:
        """Log an event with its secrets masked, unless its level is below `--log-level`."""
        if _LEVELS[level] >= self._threshold:
            line = self._format.event(time.time(), level, without_secrets(message), fields)
            self._file_for(level).write(line, is_event=True)

    def _describe_gap(self, lines: int) -> bytes:
        """Return the warning that stands in the log in place of lines that were dropped."""
        message = f"{plural(lines, 'log line')} dropped here; the journal has the output"
        fields = {"event": "dropped", "lines": lines}
        return self._format.event(time.time(), "warning", message, fields)

    def may_repeat(self, key: str) -> bool:
        """Rate-limit a message: return whether it may be logged now, and if so, note the time.

        `key` names the message, and each is allowed once a minute. A key that starts with `once` is
        allowed only once.
        """
        now = time.monotonic()
        last = self._said_at.get(key)
        if last is not None:
            is_too_soon = now - last < _REPEAT_SECONDS
            if is_too_soon or key.startswith("once"):
                return False
        if len(self._said_at) > _MOST_KEYS:  # better a repeat than unbounded memory
            self._said_at.clear()
        self._said_at[key] = now
        return True

    def _forget_old_keys(self) -> None:
        """Forget the keys of `may_repeat` whose minute has passed, except the `once` keys.

        Keys hold the names of jobs, which come and go, and so would pile up.
        """
        oldest = time.monotonic() - _REPEAT_SECONDS
        self._said_at = {
            key: at for key, at in self._said_at.items() if at > oldest or key.startswith("once")
        }

    def note(self, note: Note) -> None:
        """Log a note that the scheduler has made about itself or a job."""
        fields = {"event": note.topic, "job": note.job} if note.job else {"event": note.topic}
        self.say(note.level, note.text, fields)

    def problem(self, problem: Problem) -> None:
        """Log an error or a warning about a line of a crontab."""
        place = {"file": valid(problem.file), "line": problem.line}
        self.say(problem.severity, str(problem), place)

    def loaded(self, jobs: Mapping[str, Job]) -> None:
        """Log each job's schedule after a load, unless there are too many to list."""
        self._forget_old_keys()
        if len(jobs) > _MOST_JOBS_LISTED:
            return
        now = int(time.time())
        for job in jobs.values():
            self._say_schedule(job, now)

    def _say_schedule(self, job: Job, now: int) -> None:
        """Log a job's schedule in words, with its next slot if that is known."""
        message = "Disabled"
        if job.options.enabled:
            message = describe(job.schedule, job.zone, job.options.after_on)
        # With an initial delay, the slots depend on when the delay ends, which is not known here.
        is_predictable = job.options.enabled and job.options.initial_delay is None
        slot = job.run_times().next_after(now) if is_predictable else None
        upcoming = job.zone.iso(slot) if slot else None
        if upcoming:
            message += f"; next at {upcoming}"
        fields = {"event": "job", "job": job.name, "schedule": job.trigger, "next": upcoming}
        self.say("info", message, fields)

    def signalled(self, number: signal.Signals) -> None:
        """Do nothing, since the stop or reload that a signal causes is logged separately.

        Supercronic's style overrides this to log the signal itself.
        """

    def reaped(self, pid: int, status: int) -> None:
        """Do nothing when an orphaned process is reaped. Supercronic's style logs that."""

    def waiting(self, news: Waiting) -> None:
        """Log, at the debug level, why a run has to wait."""
        self.say("debug", str(news.run.waited), {"job": news.run.job, "run": news.run.id})

    def started(self, start: Start, pid: int) -> None:
        """Log that a run has started, and warn if the job's previous run is still going."""
        run = start.run
        attempt = f" attempt {run.attempt}" if run.attempt > 1 else ""
        fields = {"event": "start", "job": run.job, "run": run.id}
        self._say_start(f"started{attempt}", fields | {"attempt": run.attempt, "pid": pid})
        if start.overlapping and self.may_repeat(f"overlap {start.run.job}"):
            advice = "the previous run is still going; overlap=skip or overlap=queue prevents that"
            self.say("warning", advice, {"job": start.run.job, "run": start.run.id})

    def _say_start(self, message: str, fields: Mapping[str, Any]) -> None:
        """Log a start, and put off the flush so that a short run's lines are written together.

        The flush is not put off if earlier lines are already waiting for it. Otherwise a steady
        stream of starts could delay those lines for ever.
        """
        if not self._has_unsent():
            self._flush_at = time.monotonic() + _SECONDS_BETWEEN_FLUSHES
        self.say("info", message, fields)

    def finished(self, entry: Entry, job: Job | None) -> None:
        """Log how a run ended, at a level that says how bad that is.

        A slot that did not run, such as a skipped one, is logged at most once a minute for each job
        and state. `job` is unused here, but supercronic's style needs it.
        """
        run = entry.run
        if run.state in NOT_RUN and not self.may_repeat(f"{run.state} {run.job}"):
            return
        # The ending may quote the job's own log file, whose text must not leak into this log.
        ending = describe_ending(entry._replace(run=run.without_logged_text))
        message = run.state.replace("_", " ") + ending
        if run.is_trial:
            message = f"trial {message}"
        if run.state == SUCCEEDED:
            level = "info"
        elif run.state in FAILURES and not run.is_trial:  # a trial is only a user's test
            level = "error"
        else:
            level = "warning"
        duration = run.duration
        fields = {
            "event": "end",
            "job": run.job,
            "run": run.id,
            "state": run.state,
            "exit_code": run.exit.code,
            "duration": duration and round(duration, 3),
        }
        self.say(level, message, fields)

    def output(self, run: Run, job: Job, stream: int, data: bytes) -> None:
        """Log a chunk of a run's output: as it is with `passthrough`, and otherwise tagged.

        A tagged line has the time and the job in front, and counts as being at the info level.
        """
        file = self._output_file(stream)
        if not self.whole_lines:  # plain passthrough
            file.write(data)
        elif self._settings.passthrough:  # into a JSON log, so lines that are not JSON are tagged
            fields = self._output_fields(run, job, stream)
            file.write(formats.as_json_lines(self._format, time.time(), data, fields))
        elif self._threshold <= _LEVELS["info"]:
            fields = self._output_fields(run, job, stream)
            file.write(self._format.output(time.time(), data, fields))

    def read_from_log(self, run: Run, data: bytes) -> None:
        """Do nothing with what a job wrote to its own log file. `trigger --file` overrides this."""

    def _output_file(self, stream: int) -> LogFile:
        if self._settings.passthrough:
            return self._stderr if stream == STDERR else self._stdout
        return self._file_for("output")

    def _output_fields(self, run: Run, job: Job, stream: int) -> dict[str, Any]:
        return {"event": "output", "job": run.job, "run": run.id, "stream": STREAM_NAMES[stream]}

    def holds_up(self, holdup: Holdup, stream: int) -> bool:
        """Make a run that is printing wait if the log is behind, and return whether it must.

        The run waits until `is_congested` is false. `holdup` counts how long it has waited.
        """
        return self._backpressure.hold(holdup, self._output_file(stream))

    def is_congested(self) -> bool:
        """Return whether the runs that wait for the log must go on waiting."""
        return self._backpressure.is_holding()

    def wake_with(self, wake: Callable[[], None]) -> None:
        """Set the function that wakes the loop when another thread has something for it to log."""
        self._wake = wake
        for file in self._files:
            file.on_loss = wake

    def has_loss(self) -> bool:
        return self._stdout.has_loss or self._stderr.has_loss or self._events.has_loss

    def _keep_stray(self, level: str, message: str) -> None:
        """Queue a stray message from any thread, and wake the loop to log it."""
        self._strays.append((level, message))
        self._wake()

    def take_loss(self) -> str | None:
        """Return why lines were lost since the last call, or None if none were."""
        losses = [file.take_loss() for file in self._files]
        return next(filter(None, losses), None)

    def flush(self) -> None:
        """Log the queued strays, and hand every collected line to its file's thread."""
        while self._strays:
            level, message = self._strays.popleft()
            self.say("error" if level == "error" else "warning", message)
        for file in self._files:
            file.flush()

    def flush_soon(self) -> None:
        """Make the flush due now, so that the loop does not wait to collect more lines."""
        self._flush_at = 0.0

    def deadline(self, now: Now) -> float:
        """Return the monotonic time at which the loop should next call `work`."""
        # While this flag is set, no run can be made to wait for the log. So ask for `work` at once,
        # which clears it.
        if self._backpressure.is_letting_go:
            return 0
        return self._flush_at if self._has_unsent() else NEVER

    def _has_unsent(self) -> bool:
        return bool(
            self._stdout.unsent or self._stderr.unsent or self._events.unsent or self._strays
        )

    def work(self, now: Now) -> None:
        """Flush, and allow runs to be made to wait for the log again."""
        self._flush_at = now.monotonic + _SECONDS_BETWEEN_FLUSHES
        self._backpressure.is_letting_go = False
        self.flush()

    def drain(self, deadline: float) -> None:
        """Wait until every line is written, or until that monotonic time."""
        self.flush()
        for file in self._files:
            file.drain(deadline)

    def close(self, deadline: float = 0) -> None:
        self.flush()
        for file in self._files:
            file.close(deadline)
