"""Loads every file that a scheduler was given, and returns their jobs and problems.

A `Source` is a file's path, and how to read it. A system crontab has a user column, and a spool is
a user's own crontab. A dialect is the way in which one cron reads a crontab.
"""

import errno
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pycron.config import accounts, doubts, links
from pycron.config.builder import Builder, Context, Source
from pycron.config.calendar_losses import check_holidays
from pycron.config.crontab import CrontabReader
from pycron.config.dialects import get_dialect
from pycron.config.discover import Found, Skipped
from pycron.config.files import Files
from pycron.config.moves import pass_moves_down
from pycron.config.problems import Problem, Report
from pycron.errors import PycronError
from pycron.model.graph import parents_of
from pycron.model.job import Job
from pycron.model.options import DEFAULTS, read_options
from pycron.model.settings import Settings
from pycron.schedule.fields import spread
from pycron.schedule.zones import default_zone


class Loaded(NamedTuple):
    """Holds the result of a load: the valid jobs by name, the problems, and the files skipped."""

    jobs: dict[str, Job]
    problems: list[Problem]
    skipped: list[Skipped]

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]


class Loader:
    """Loads a scheduler's files. A reload falls back to the last good text of a broken file."""

    def __init__(
        self,
        settings: Settings,
        *,
        running: bool = False,
        check_alerts: Callable[[Job, Report, bool], None] | None = None,
        elsewhere: bool = False,
    ) -> None:
        """Take the settings, and what the jobs are loaded for.

        `running` means that they are about to run here, and `elsewhere` that they are for another
        machine. `check_alerts` checks each job's alert and ping URLs.
        """
        self.files = Files(settings)
        self.dialect = get_dialect(settings.dialect)
        self.zone = default_zone(settings.tz)
        dialect_defaults = DEFAULTS._replace(overlap=self.dialect.overlap)
        self.defaults = read_options(settings.defaults, dialect_defaults)
        self.context = Context(
            zone=self.zone,
            now=0,  # each load fills this in
            dialect=self.dialect,
            defaults=self.defaults,
            running=running,
            check_alerts=check_alerts,
            pairs_edits=running,  # only a scheduler must recognise a job after an edit
            elsewhere=elsewhere,
        )

    @property
    def last_seen(self) -> list[Found]:
        return self.files.last_seen

    def load(self, now: int) -> Loaded:
        """Return the valid jobs and every problem, and remember the texts as the last good ones."""
        loaded, texts = self.read(now)
        self.files.remember(texts)
        return loaded

    def reload(self, now: int) -> tuple[dict[str, Job] | None, Loaded]:
        """Return the jobs to run from now on, and what the files hold now.

        A broken file counts with its last good text. If that clashes with the other files, the jobs
        are None, which means that nothing changes.
        """
        loaded, texts = self.read(now)
        usable = loaded
        survives_bad_lines = self.dialect.survives_bad_lines
        fatal_errors = loaded.errors
        if survives_bad_lines:  # then only an error of the whole file, with no line, breaks it
            fatal_errors = [error for error in fatal_errors if not error.line]
        broken_files = {error.file for error in fatal_errors}
        if broken_files:
            texts = self.files.with_last_good(texts, broken_files)
            usable = parse_texts(texts, self._context_at(now))
            if usable.errors and not survives_bad_lines:
                return None, loaded
        self.files.remember(texts)
        return usable.jobs, loaded

    def read(self, now: int) -> tuple[Loaded, dict[Source, str]]:
        """Return what the files hold now, and their texts."""
        accounts.is_account.cache_clear()  # users may have been added or removed
        reading = self.files.read()
        texts = reading.texts
        context = self._context_at(now)
        skipped = reading.skipped + _remove_duplicates(texts, context)
        loaded = parse_texts(texts, context)
        problems = reading.problems + loaded.problems + self.files.calendars.problems
        return Loaded(loaded.jobs, problems, skipped), texts

    def _context_at(self, now: int) -> Context:
        files = self.files
        return self.context._replace(
            now=now, environment=files.environment, calendars=files.calendars
        )


def unexpected(path: str, error: Exception) -> Problem:
    """Turn an exception that no reader expected into an error of that file."""
    if isinstance(error, RecursionError):
        return Problem(path, 0, "error", "cannot load the file: it is nested too deeply")
    # Memory may come free, and a module may be away only during an upgrade.
    is_temporary = isinstance(error, MemoryError | ImportError)
    error_number = errno.EAGAIN if is_temporary else getattr(error, "errno", None)
    return Problem(path, 0, "error", f"cannot load the file: {error!r}", errno=error_number)


def parse_texts(texts: Mapping[Source, str], context: Context) -> Loaded:
    """Turn the files' texts into jobs and problems."""
    loaded = _parse_once(texts, context)
    # An `@after` job takes its zone from the job that it follows, which may be defined later. Its
    # dates and their warnings depend on the zone, so everything is parsed again.
    zones = links.inherited_zones(loaded.jobs)
    if zones:
        return _parse_once(texts, context._replace(inherited_zones=zones))
    return loaded


def _parse_once(texts: Mapping[Source, str], context: Context) -> Loaded:
    """Parse each file, and then run the checks that need all of the jobs."""
    jobs: dict[str, Job] = {}
    repeats: dict[str, int] = {}  # for each generated name, how many lines have had it
    broken: dict[str, str] = {}  # FILE:LINE of each named job that has an error
    problems = []
    for source, text in texts.items():
        builder = Builder(source, context, jobs, repeats)
        try:
            if source.is_toml:
                from pycron.config.toml import TomlReader

                TomlReader(builder).read(text)
            else:
                CrontabReader(builder).read(text)
        except PycronError as error:
            builder.report.error(error)
        except Exception as error:
            builder.report.problems.append(unexpected(source.path, error))
        problems += builder.report.problems
        broken |= builder.broken
    problems += links.check(jobs, broken, context.now)
    problems += pass_moves_down(jobs)
    problems += check_holidays(jobs, context.now)
    if not context.elsewhere:  # it asks which programs there are
        problems += doubts.check_after_lists(jobs)
    return Loaded(jobs, problems, [])


def _remove_duplicates(texts: dict[Source, str], context: Context) -> list[Skipped]:
    """Edit `texts` so that jobs in both a system crontab and a user's spool run only once.

    If the system crontab is valid, the spool loses its copies. If not, the system crontab is
    dropped, provided that the spool is root's or that it has no valid job. Return what was skipped.
    """
    skipped = []
    spools = [source for source in texts if source.owner]
    for system in [source for source in texts if source.system and texts[source].strip()]:
        for spool in spools:
            if system not in texts:  # it was dropped for an earlier spool
                break
            is_copied = texts[system].strip() in texts[spool]
            if not is_copied:
                continue
            parsed = parse_texts({system: texts[system]}, context)
            if not parsed.errors:
                lines = texts[system].split("\n")
                taken = {lines[job.line - 1].strip() for job in parsed.jobs.values()}
                texts[spool] = _without_jobs(texts[spool], taken)
                copies = f"its copies of the jobs in {system.path}"
                skipped.append(Skipped(spool.path, copies, is_harmless=True))
            elif spool.owner == "root" or not parsed.jobs:
                del texts[system]
                reason = f"its jobs run from {spool.path}"
                skipped.append(Skipped(system.path, reason, is_harmless=True))
    return skipped


def _without_jobs(text: str, job_lines: set[str]) -> str:
    """Blank out those lines and the `# pycron:` comments above them. Line numbers stay."""
    lines = text.split("\n")
    is_dropped = False
    for index in reversed(range(len(lines))):  # upwards, to meet each job before its comments
        line = lines[index].strip()
        is_above_dropped = is_dropped
        sets_options = line.startswith("#") and "pycron:" in line
        is_dropped = line in job_lines or (is_above_dropped and sets_options)
        if is_dropped:
            lines[index] = ""
    return "\n".join(lines)


def share_of(jobs: dict[str, Job], index: int, count: int) -> dict[str, Job]:
    """Return the jobs of node `index`, when `count` nodes divide them by a hash of their names.

    Jobs that follow or need each other form a group (by union-find). The whole group goes where its
    leader's name hashes to.
    """
    leaders = {name: name for name in jobs}

    def leader(name: str) -> str:
        while leaders[name] != name:
            leaders[name] = leaders[leaders[name]]  # shortens the way for next time
            name = leaders[name]
        return name

    for name, job in jobs.items():
        for other in parents_of(job) + job.options.needs:
            if other in jobs:
                leaders[leader(name)] = leader(other)
    return {name: job for name, job in jobs.items() if spread(leader(name)) % count == index}
