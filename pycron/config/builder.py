"""What crontabs and TOML share: naming a job, and checking that it can run.

A job's trigger is the text of its schedule. A private crontab belongs to a user who is neither root
nor the scheduler's own: the names of its jobs and locks get the prefix `USER:`.
"""

import json
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache, partial
from typing import NamedTuple

from pycron.config.accounts import current_user, find_account, is_account
from pycron.config.calendar_files import CalendarFiles
from pycron.config.calendars import build_calendar, warn_if_no_slot
from pycron.config.dates import Dates
from pycron.config.dialects import PYCRON, Dialect
from pycron.config.env_files import read_env_files
from pycron.config.moves import with_own_moves
from pycron.config.pipefail import pipefail_shell
from pycron.config.problems import Report
from pycron.config.secret_files import read_secrets_dir
from pycron.errors import PycronError
from pycron.masking.spans import without_secrets
from pycron.model.job import Job, Origin
from pycron.model.options import (
    DEFAULTS,
    NO_JOB,
    OPTIONS,
    CatchUp,
    IfLeftOut,
    Nodes,
    Options,
    Overlap,
    differing,
)
from pycron.model.pairing import traits_of
from pycron.model.secrets import masked_command
from pycron.schedule.calendar import NO_CALENDAR, Calendar
from pycron.schedule.cron import Cron
from pycron.schedule.fields import has_spread
from pycron.schedule.parse import parse_schedule
from pycron.schedule.triggers import After, At, Schedule
from pycron.schedule.zones import Zone, get_zone
from pycron.text import valid

MAX_JOBS = 200_000
MAX_PRIVATE_JOBS = 10_000  # so that one user cannot use up the limit for all

# Words that set the scene for the real program: `cd /app && nice ./backup.sh` is a backup.
# A job's history hangs on the name that this gives, so it must not follow the shell's reader.
_PREAMBLE = re.compile(
    r"(?:[({\s]+|\w+=\S*\s|(?:if\s)?(?:cd|test|\[|sleep|source|\.|export)\s[^;&|]*[;&|]+"
    r"|(?:then|exec|env|nice|nohup|sudo|time|(?:\S*/)?(?:ba)?sh|(?:\S*/)?python[\d.]*)\s+(?!-))*+"
    r"[\"']?(?:[^\s/;&|]*/)*+([\w.-]{0,20})",
    re.ASCII,
)


class Context(NamedTuple):
    """Holds the settings that apply to every file of one load."""

    zone: Zone
    now: int
    dialect: Dialect = PYCRON
    defaults: Options = DEFAULTS
    # `check` often runs on another machine, where a missing user or file proves nothing.
    running: bool = False
    environment: Mapping[str, str] = {}
    check_alerts: Callable[[Job, Report, bool], None] | None = None  # and whether it is named
    calendars: CalendarFiles | None = None
    pairs_edits: bool = True  # whether jobs get their traits, which only a scheduler needs
    inherited_zones: Mapping[str, Zone] = {}  # by job, for followers whose head is in another zone
    elsewhere: bool = False  # the jobs are for another machine, so nothing is asked of this one


class Source(NamedTuple):
    """Names a file of jobs, and says how to read it. A `system` crontab has a user column."""

    path: str
    system: bool = False
    owner: str | None = None  # whose spool it is
    discovered: bool = False

    @property
    def is_toml(self) -> bool:
        return self.path.lower().endswith(".toml") and not self.discovered


class Builder:
    """Adds one file's jobs to `jobs`, which every file of a load shares."""

    def __init__(
        self, source: Source, context: Context, jobs: dict[str, Job], repeats: dict[str, int]
    ) -> None:
        self.source, self.context, self.jobs = source, context, jobs
        self.report = Report(source.path)
        self._repeats = repeats
        self.broken: dict[str, str] = {}  # the place of each job that was named, and not added
        is_private = source.owner not in (None, "root", current_user())
        self._prefix = f"{source.owner}:" if is_private else ""
        self._dialect = PYCRON if source.is_toml else context.dialect
        self._origin = Origin(
            source.path,
            self._dialect.name,
            self._dialect.starts_in,
            source.owner if is_private else None,
        )
        self.defaults = context.defaults._replace(user=source.owner or context.defaults.user)
        self.max_jobs = min(MAX_JOBS, len(jobs) + MAX_PRIVATE_JOBS) if is_private else MAX_JOBS
        if is_private:  # the user could read the scheduler's alert URLs from their own processes
            self.defaults = self.defaults.without_alerts()
        self._checked: dict[Options, Options] = {}
        self._settled: dict[tuple[object, ...], tuple[Options, str]] = {}
        # By trigger, a job whose schedule later ones can share.
        self._job_by_trigger: dict[str, Job] = {}
        self._calendar_files = context.calendars or CalendarFiles()
        self._calendars: dict[tuple[object, ...], Calendar] = {}

    def expect(self, name: str) -> None:
        """Record a named job as broken until `add` accepts it, so that errors can point to it."""
        self.broken[self._prefix + name] = f"{self.source.path}:{self.report.line}"

    def build(
        self,
        name: str | None,
        trigger: str,
        command: str,
        options: Options,
        variables: Mapping[str, str],
        stdin: str | None,
        own_keys: Collection[str] = (),
    ) -> Job:
        """Return a job with its schedule parsed and its options checked. It is not yet added.

        With no `name`, one is generated. `own_keys` are the options that the job itself sets, as
        opposed to those that it inherits.
        """
        if name is None:
            name = self._generate_name(trigger, command, options.user, stdin)
        elif earlier := self.jobs.get(name := self._prefix + name):
            place = f"{earlier.origin.path}:{earlier.line}"
            raise PycronError(f"the name '{name}' is already used at {place}", "rename one of them")
        default_zone = self.context.inherited_zones.get(name, self.context.zone)
        zone = get_zone(options.tz) if options.tz else default_zone
        if (model := self._job_by_trigger.get(trigger)) and model.zone is zone:
            trigger, schedule, is_shareable = model.trigger, model.schedule, False
        else:
            problems = len(self.report.problems)
            schedule = self._read_schedule(trigger, zone, name)
            is_shareable = len(self.report.problems) == problems and not has_spread(trigger)
        if (settled := self._settled.get(key := (options, *own_keys))) is None:
            settled = self._settled[key] = self._settle(options, own_keys)
        checked, sources = settled
        job = Job(
            name,
            trigger,
            schedule,
            zone,
            command,
            checked,
            variables,
            self._origin,
            self.report.line,
            stdin,
            sources=sources,
            calendar=self._calendar(checked, zone, schedule),
        )
        if is_shareable:
            self._job_by_trigger[trigger] = job
        return job

    def _settle(self, options: Options, own_keys: Collection[str]) -> tuple[Options, str]:
        """Return the options to run with, and where each came from."""
        if (checked := self._checked.get(options)) is None:
            checked = self._checked[options] = self._check_options(options)
        given, overlap = self.context.defaults, self.context.dialect.overlap
        return checked, _sources_of(checked, own_keys, given, overlap)

    def _read_schedule(self, trigger: str, zone: Zone, name: str) -> Schedule:
        """Parse a trigger, and report its warnings, including that it will never fire."""
        schedule, warnings = parse_schedule(trigger, zone, name, self._dialect.syntax)
        for warning in warnings:
            self.report.warn(warning.message, warning.hint, trigger.split()[warning.position])
        is_daily = isinstance(schedule, Cron) and schedule.days.daily
        may_lapse = not is_daily and isinstance(schedule, Cron | At)
        if may_lapse and schedule.next_after(self.context.now) is None:
            self.report.warn("this schedule will never fire", "its date is past or impossible")
        return After(self._prefix + schedule.jobs[0]) if isinstance(schedule, After) else schedule

    def _calendar(self, options: Options, zone: Zone, schedule: Schedule) -> Calendar:
        """Return a job's calendar with its moved slots, and warn if it leaves no slot to run."""
        calendar = self._written_calendar(options, zone)
        now = self.context.now
        if options.if_left_out is not IfLeftOut.SKIP:
            calendar = with_own_moves(calendar, schedule, zone, options, now, self.report)
        if calendar:
            warn_if_no_slot(schedule, calendar, now, self.report)
        return calendar

    def _written_calendar(self, options: Options, zone: Zone) -> Calendar:
        """Return the calendar that the options describe. Jobs with equal options share one."""
        if self.context.elsewhere:
            options = without_absolute_calendars(options)
        written = options.starts, options.ends, options.skip_on, options.only_on
        if not any(written):
            return NO_CALENDAR
        now, read = self.context.now, partial(self._read_calendar, zone)
        if (
            key := (*written, options.skip_on_events, options.only_on_events, zone)
        ) not in self._calendars:
            self._calendars[key] = build_calendar(options, zone, now, read, self.report)
        return self._calendars[key]

    def _read_calendar(
        self, zone: Zone, written: str, phrases: tuple[str, ...]
    ) -> tuple[Dates, int]:
        """Read a calendar. A relative path starts beside the file, or in a crontab owner's home."""
        account = find_account(self.source.owner) if self.source.owner else None
        path = os.path.join(
            account.pw_dir if account else os.path.dirname(self.source.path), written
        )
        user = self._origin.private_to if os.geteuid() == 0 else None
        return self._calendar_files.read(path, user, zone, self.context.now, phrases)

    def check_count(self, more: int = 0) -> None:
        """Raise if the jobs so far, plus `more`, are over the limit."""
        if len(self.jobs) + more > self.max_jobs:
            limit = MAX_JOBS if self.max_jobs == MAX_JOBS else MAX_PRIVATE_JOBS
            raise PycronError(f"more than the limit of {limit:,} jobs")

    def add(self, job: Job, *, is_named: bool) -> None:
        """Check a built job's alert targets and shell, and add it to `jobs`."""
        if job.options.urls and self.context.check_alerts:
            start = len(self.report.problems)
            self.context.check_alerts(job, self.report, is_named)
            self.report.drop_repeats(start)
        if job.options.pipefail and not (job.program or job.call):
            self._check_here(partial(pipefail_shell, job.variables.get("SHELL") or "/bin/sh"))
        if self.context.pairs_edits:
            job = job._replace(traits=_traits(job, is_named))
        self.jobs[job.name] = job
        self.broken.pop(job.name, None)

    def _generate_name(
        self, trigger: str, command: str, user: str | None, stdin: str | None
    ) -> str:
        """Return a name such as `backup.sh-1a2b3c4d`: the program, and a digest of the line.

        Identical lines get the suffixes -2, -3 and so on.
        """
        found = _PREAMBLE.match(without_secrets(command[:500]))
        program = found[1].lstrip(".-") if found else ""
        digest = zlib.crc32(f"{user}\0{trigger}\0{command}\0{stdin}".encode(errors="surrogatepass"))
        name = stem = f"{self._prefix}{program or 'job'}-{digest:08x}"
        while name in self.jobs:
            self._repeats[stem] = self._repeats.get(stem, 1) + 1
            name = f"{stem}-{self._repeats[stem]}"
        return name

    def _check_options(self, options: Options) -> Options:
        """Return the options to run with. Raise if they conflict or cannot work here."""
        if options.nodes is Nodes.ALL and options.shards > 1:
            raise PycronError("nodes=all and shards cannot be combined", "keep one of the two")
        if options.timeout and options.min_duration >= options.timeout:
            raise PycronError("min-duration is not below timeout, so no run could be normal")
        if options.catch_up_within and options.catch_up is CatchUp.NONE:
            self.report.warn(
                "catch-up-within alone catches nothing up", "add catch-up=latest or all"
            )
        if self._prefix:
            options = self._confine(options)
        self._check_here(partial(self._check_machine, options))
        return options

    def _check_here(self, check: Callable[[], object]) -> None:
        """Run a check of this machine, which is an error only where the jobs are to run."""
        if self.context.elsewhere:
            return
        start = len(self.report.problems)
        try:
            check()
        except PycronError as error:
            if self.context.running:
                raise
            self.report.warn(error.message, error.hint, error.culprit)
        self.report.drop_repeats(start)

    def _confine(self, options: Options) -> Options:
        """Refuse options that a private crontab may not use, and prefix its `lock` and `was`."""
        if options.user != self.source.owner:
            raise PycronError(f"{self.source.owner}'s crontab cannot run jobs as another user")
        if (options.nice or 0) < 0 or options.priority > 0:
            raise PycronError("only root's jobs may have a negative nice or a positive priority")
        if options.was and options.was != NO_JOB:
            options = options._replace(was=self._prefix + options.was.removeprefix(self._prefix))
        return options._replace(lock=options.lock and self._prefix + options.lock)

    def _check_machine(self, options: Options) -> None:
        """Check that this machine has the user, the rights and the files that the options need."""
        user, is_root = options.user, os.geteuid() == 0
        if user and user not in (current_user(), str(os.geteuid())):
            if not is_account(user):
                hint = "in a system crontab, the word after the schedule is the user"
                raise PycronError(
                    f"unknown user '{user}'", hint if self.source.system else None, user
                )
            if self.context.running and not is_root:
                raise PycronError(
                    f"running as {user} needs a scheduler started by root", None, user
                )
        if (
            (options.nice or 0) < 0
            and self.context.running
            and not (is_root and user in (None, "root"))
        ):
            raise PycronError("a negative nice needs a job that runs as root")
        if options.secrets_dir and (is_root or not self._prefix):
            read_secrets_dir(options.secrets_dir, self._origin.private_to)
        # A missing file fails its own runs later, so that it cannot keep other jobs from loading.
        if options.env_file and not self._prefix:
            try:
                read_env_files(options)
            except PycronError as error:
                self.report.warn(error.message, "runs fail until it can be read")


def without_absolute_calendars(options: Options) -> Options:
    """Keep only the calendars that lie beside the file of jobs, and so travel with it."""
    if os.path.isabs(options.skip_on or ""):
        options = options._replace(skip_on=None)
    if os.path.isabs(options.only_on or ""):
        options = options._replace(only_on=None)
    return options


def _traits(job: Job, is_named: bool) -> str:
    """Return the traits by which a job is recognised again after it has been edited."""
    given = job.call.params if job.call else job.stdin
    return traits_of(
        user=job.options.user,
        file=valid(job.origin.path),
        trigger=job.trigger,
        command=job.shown_command,
        given=masked_command(given, job.options, job.variables) if given else "",
        is_named=is_named,
    )


def _sources_of(options: Options, own_keys: Iterable[str], given: Options, overlap: Overlap) -> str:
    """Return JSON that says where each option was set: "flags", "dialect", "file" or "job".

    `given` holds the defaults that the file started from. `overlap` is the dialect's default for
    that option.
    """
    sources = {option.key: "flags" for option in differing(given, DEFAULTS)}
    if given.overlap != overlap:
        sources["overlap"] = "flags"
    elif "overlap" in sources:
        sources["overlap"] = "dialect"
    sources |= {option.key: "file" for option in differing(options, given)}
    sources |= {key.replace("_", "-"): "job" for key in own_keys}
    return _as_json(*sources.items())


@lru_cache(maxsize=256)
def _as_json(*sources: tuple[str, str]) -> str:
    """Return (option, source) pairs as a JSON object, in the order of `OPTIONS`."""
    found = dict(sources)
    return json.dumps({key: found[key] for key in OPTIONS if key in found})
