"""Loading every file that a scheduler was given."""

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
    jobs: dict[str, Job]
    problems: list[Problem]
    skipped: list[Skipped]

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]


class Loader:
    """Loads, and on later loads falls back to the last good text of each broken file."""

    def __init__(
        self,
        settings: Settings,
        *,
        running: bool = False,
        check_alerts: Callable[[Job, Report, bool], None] | None = None,
        elsewhere: bool = False,
    ) -> None:
        self.files = Files(settings)
        self.dialect = get_dialect(settings.dialect)
        self.zone = default_zone(settings.tz)
        defaults = read_options(settings.defaults, DEFAULTS._replace(overlap=self.dialect.overlap))
        self.defaults = defaults
        self.context = Context(
            self.zone,
            0,
            self.dialect,
            defaults,
            running,
            {},
            check_alerts,
            pairs_edits=running,
            elsewhere=elsewhere,
        )

    @property
    def last_seen(self) -> list[Found]:
        return self.files.last_seen

    def load(self, now: int) -> Loaded:
        """Return everything that reads well, beside every problem."""
        loaded, texts = self.read(now)
        self.files.remember(texts)
        return loaded

    def reload(self, now: int) -> tuple[dict[str, Job] | None, Loaded]:
        """Return the jobs to run from now on (None for no change), and what the files hold."""
        loaded, texts = self.read(now)
        usable = loaded
        is_tolerant = self.dialect.survives_bad_lines
        if broken := {error.file for error in loaded.errors if not (is_tolerant and error.line)}:
            texts = self.files.with_last_good(texts, broken)
            usable = parse_texts(texts, self._context_at(now))
            if usable.errors and not is_tolerant:
                return None, loaded
        self.files.remember(texts)
        return usable.jobs, loaded

    def read(self, now: int) -> tuple[Loaded, dict[Source, str]]:
        """Return what the files hold now, and their texts."""
        accounts.is_account.cache_clear()
        reading = self.files.read()
        texts, context = reading.texts, self._context_at(now)
        skipped = reading.skipped + _resolve_twins(texts, context)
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
    may_pass = isinstance(error, MemoryError | ImportError)
    number = errno.EAGAIN if may_pass else getattr(error, "errno", None)
    return Problem(path, 0, "error", f"cannot load the file: {error!r}", errno=number)


def parse_texts(texts: Mapping[Source, str], context: Context) -> Loaded:
    """Turn the files' texts into jobs and problems."""
    loaded = _parse_once(texts, context)
    # A head may come after its follower, and a job's dates and their warnings hang on its zone.
    if zones := links.inherited_zones(loaded.jobs):
        return _parse_once(texts, context._replace(inherited_zones=zones))
    return loaded


def _parse_once(texts: Mapping[Source, str], context: Context) -> Loaded:
    """Parse each file, and then run the checks that need all of the jobs."""
    jobs: dict[str, Job] = {}
    repeats: dict[str, int] = {}
    broken: dict[str, str] = {}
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
        problems += doubts.check_followers(jobs)
    return Loaded(jobs, problems, [])


def _resolve_twins(texts: dict[Source, str], context: Context) -> list[Skipped]:
    """Edit `texts` so that jobs in both a system crontab and a user's spool run only once.

    If the system crontab is valid, the spool loses its copies. If not, the system crontab is
    dropped, provided that the spool is root's or that it has no valid job. Return what was skipped.
    """
    skipped = []
    spools = [source for source in texts if source.owner]
    for system in [source for source in texts if source.system and texts[source].strip()]:
        for spool in spools:
            if system not in texts or texts[system].strip() not in texts[spool]:
                continue
            trial = parse_texts({system: texts[system]}, context)
            if not trial.errors:
                lines = texts[system].split("\n")
                taken = {lines[job.line - 1].strip() for job in trial.jobs.values()}
                texts[spool] = _without_jobs(texts[spool], taken)
                copies = f"its copies of the jobs in {system.path}"
                skipped.append(Skipped(spool.path, copies, is_harmless=True))
            elif spool.owner == "root" or not trial.jobs:
                del texts[system]
                twin = f"its jobs run from {spool.path}"
                skipped.append(Skipped(system.path, twin, is_harmless=True))
    return skipped


def _without_jobs(text: str, job_lines: set[str]) -> str:
    """Blank out those lines and the `# pycron:` comments above them. Line numbers stay."""
    lines, dropping = text.split("\n"), False
    for index in reversed(range(len(lines))):
        line = lines[index].strip()
        dropping = line in job_lines or (dropping and line.startswith("#") and "pycron:" in line)
        if dropping:
            lines[index] = ""
    return "\n".join(lines)


def share_of(jobs: dict[str, Job], index: int, count: int) -> dict[str, Job]:
    """Return one node's fixed share. Jobs that follow or need each other stay together."""
    leaders = {name: name for name in jobs}

    def leader(name: str) -> str:
        while leaders[name] != name:
            leaders[name] = leaders[leaders[name]]
            name = leaders[name]
        return name

    for name, job in jobs.items():
        for other in parents_of(job) + job.options.needs:
            if other in jobs:
                leaders[leader(name)] = leader(other)
    return {name: job for name, job in jobs.items() if spread(leader(name)) % count == index}
