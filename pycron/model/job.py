"""Defines a job: what to run, when, and how.

Its trigger is its schedule as it was written, and a slot is one time at which it is due. Its
calendar holds the times that options such as `skip-on` leave out. Its initial delay keeps it from
running just after the scheduler starts. A `Listing` and a `Definition` are the forms in which it is
stored, without its secrets, for readers such as `pycron ls`. A task is a one-off command.
"""

import json
import math
import re
import zlib
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from pycron.model.options import DEFAULTS, Options, store_options, write_options
from pycron.model.secrets import cached_secret_forms, masked_command
from pycron.schedule.calendar import NO_CALENDAR, Calendar, LeftOut, calendar_from
from pycron.schedule.triggers import Reboot, Schedule, aligned_to_delay_end
from pycron.schedule.zones import Zone
from pycron.text import valid

TASK_TRIGGER = "@task"
_GENERATED_NAME = re.compile(r".+-[0-9a-f]{8}(-[0-9]+)?")


def looks_generated(name: str) -> bool:
    """Return whether a name has the form that unnamed jobs get, which tells people little."""
    return bool(_GENERATED_NAME.fullmatch(name))


class Origin(NamedTuple):
    """What the jobs of one file have in common."""

    path: str
    dialect: str = "pycron"
    starts_in: Literal["named-home", "home", "scheduler"] = "named-home"
    # A user's own crontab, read by root: it may grant nothing that the user lacks.
    private_to: str | None = None


class Call(NamedTuple):
    """A Python function that a job calls in place of a command."""

    target: str
    params: str  # JSON


class Job(NamedTuple):
    """One job as it was loaded, with its parsed schedule and its variables."""

    name: str
    trigger: str
    schedule: Schedule
    zone: Zone
    command: str
    options: Options = DEFAULTS
    variables: Mapping[str, str] = {}
    origin: Origin = Origin("")
    line: int = 0
    stdin: str | None = None
    # The words to run without a shell. If they are set, `command` is only for show.
    program: tuple[str, ...] | None = None
    call: Call | None = None
    sources: str = "{}"  # JSON: where each option that is set came from
    calendar: Calendar = NO_CALENDAR
    traits: str | None = None  # what it is recognised by after an edit: see `pairing`

    @property
    def is_at_boot(self) -> bool:
        return isinstance(self.schedule, Reboot)

    @property
    def is_task(self) -> bool:
        return self.trigger == TASK_TRIGGER

    @property
    def shown_command(self) -> str:
        """Return the command with its secrets masked, as it may be shown and stored."""
        return valid(masked_command(self.command, self.options, self.variables))

    @property
    def stored_options(self) -> str:
        """Return the options as JSON with their secrets masked, as they may be shown and stored."""
        options = self.options
        if options.cwd:
            options = options._replace(cwd=masked_command(options.cwd, options, self.variables))
        return store_options(options)

    @property
    def inline_secrets(self) -> frozenset[str]:
        """Return the secrets that are typed into the job itself, rather than kept in variables.

        An example is the password in `mysqldump -pPASSWORD`. They are masked in the job's output.
        """
        call_params = self.call.params if self.call else None
        texts = (
            self.command,
            self.stdin,
            call_params,
            self.options.cwd,
            self.options.notify_command,
        )
        all_text = "\n".join(filter(None, texts))
        return cached_secret_forms(all_text, listed=self.options.secrets)

    def run_times(self, delay_end: int = 0) -> Schedule:
        """Return the times at which it runs, once its calendar has left out or moved some slots.

        `delay_end` is when its initial delay ends, or 0 if it has none.
        """
        return self.calendar.run_times(aligned_to_delay_end(self.schedule, delay_end))

    def as_if_started(self, now: int) -> tuple[Schedule, int]:
        """Return the times at which it would run under a scheduler that starts now, for previews.

        The result is `(run_times, after)`, and the first run is at `run_times.next_after(after)`.
        `after` is now, or just before the end of the job's initial delay.
        """
        delay_end = initial_delay_end(self.options.initial_delay, now)
        after = max(now, delay_end - 1)  # it may run on the very second that the delay ends
        return self.run_times(delay_end), after

    def digest(self) -> int:
        """Return a checksum that is equal on two machines if the job means the same on both.

        A cluster's nodes compare their crontabs by it. It covers only what the user set, so a
        release that adds an option does not change it.
        """
        timing = self.trigger, self.zone.name
        work = self.command, self.stdin, self.call, sorted(self.variables.items())
        text = json.dumps([self.name, timing, work, _non_default_options(self.options)])
        return zlib.crc32(text.encode(), self.calendar.digest)


def initial_delay_end(initial_delay: float | None, now: float) -> int:
    """Return the second at which a delay that begins now ends, or 0 if there is none."""
    return 0 if initial_delay is None else math.ceil(now + initial_delay)


class Listing(NamedTuple):
    """What readers may know of a job: no variables, no input, and no alert secrets."""

    name: str
    trigger: str
    zone: str
    dialect: str
    command: str
    file: str
    line: int
    options: str  # JSON, for `restore_options`
    sources: str = "{}"  # as in `Job`
    left_out: str = "[]"  # its calendar as JSON, since readers may not have the calendar files

    @property
    def calendar(self) -> Calendar:
        return calendar_from(self.left_out)

    def left_out_within(self, first: int, last: int) -> list[LeftOut]:
        """Return the intervals that its calendar leaves out, in order, between `first` and `last`.

        Intervals are trimmed to fit. `first` and `last` are included, as are an interval's ends.
        """
        return self.calendar.cut_to(first, last)

    @property
    def fingerprint(self) -> int:
        """Return a hash that shows whether the job was edited. It is valid only in this process."""
        return hash((self.trigger, self.zone, self.command, self.options))


def listing_of(job: Job) -> Listing:
    return Listing(
        name=job.name,
        trigger=valid(job.trigger),
        zone=job.zone.name,
        dialect=job.origin.dialect,
        command=job.shown_command,
        file=valid(job.origin.path),
        line=job.line,
        options=job.stored_options,
        sources=job.sources,
        left_out=job.calendar.json,
    )


@lru_cache(maxsize=64)
def _non_default_options(options: Options) -> str:
    """Return the options that differ from the defaults, as JSON in a fixed order."""
    return json.dumps(write_options(options), sort_keys=True)


class Definition(NamedTuple):
    """A job as it was when a run began. Like a listing, it holds no secret."""

    job: str
    digest: int  # of the fields below; a run stores it to point here
    trigger: str
    zone: str
    command: str
    options: str  # JSON, for `restore_options`


def definition_of(job: Job) -> Definition:
    """Return the masked snapshot of a job that history keeps, to show what each run ran."""
    trigger = valid(job.trigger)
    command = job.shown_command
    options = job.stored_options
    digest = zlib.crc32("\0".join((trigger, job.zone.name, command, options)).encode())
    return Definition(
        job=job.name,
        digest=digest,
        trigger=trigger,
        zone=job.zone.name,
        command=command,
        options=options,
    )
