"""Finds where another cron and `pycron run` would read the same crontab differently.

"Theirs" is a job as the other cron reads it, and "ours" is the same line as pycron reads it. A
job's trigger is the text of its schedule.
"""

import shlex
from collections.abc import Iterator
from itertools import islice

from pycron.config.dialects import PYCRON, Dialect
from pycron.config.load import Loaded, Loader, parse_texts
from pycron.config.problems import Problem
from pycron.config.source import Context, Source
from pycron.model.job import Job
from pycron.schedule.cron import Cron
from pycron.schedule.days import Month
from pycron.schedule.describe import describe
from pycron.schedule.fields import values_of
from pycron.schedule.respell import respell
from pycron.schedule.triggers import Never

# A day field's meaning depends only on a month's length and on the weekday that it starts on.
_MONTH_SHAPES = [(length, weekday) for length in range(28, 32) for weekday in range(7)]


def compare_files(loader: Loader, other: Dialect, now: int) -> Loaded:
    """Load the jobs as the cron `other` reads them, and warn wherever pycron would differ."""
    loaded, texts = loader.read(now)
    context = loader.context._replace(now=now)
    # Keep only the errors about a whole file, which have no line. `compare` finds the rest again.
    problems = [problem for problem in loaded.errors if not problem.line]
    for source, text in texts.items():
        problems += compare(source, text, context, other)
    jobs = parse_texts(texts, context._replace(dialect=other)).jobs
    return Loaded(jobs, problems, loaded.skipped)


def compare(source: Source, text: str, context: Context, other: Dialect) -> list[Problem]:
    """Return the other cron's errors in a text, and a warning for each line that differs.

    The warning's hint is a rewrite of the line that keeps its meaning under pycron.
    """
    theirs = parse_texts({source: text}, context._replace(dialect=other))
    ours = parse_texts({source: text}, context._replace(dialect=PYCRON))
    our_jobs = {job.line: job for job in ours.jobs.values()}
    our_errors = {problem.line: problem.message for problem in ours.errors}
    lines = text.split("\n")
    problems = list(theirs.errors)
    for job in theirs.jobs.values():
        our_job = our_jobs.get(job.line)
        if our_job is None:
            found = [f"pycron refuses this line: {our_errors.get(job.line, 'it is not a job')}"]
        else:
            found = list(_differences(job, our_job, other.name))
        if found:
            hint = _hint(job, our_job, source)
            line = lines[job.line - 1].strip()
            problems.append(Problem(source.path, job.line, "warning", "; ".join(found), hint, line))
    return sorted(problems, key=lambda problem: problem.line)


def _differences(theirs: Job, ours: Job, name: str) -> Iterator[str]:
    """Yield a sentence for each way in which two readings differ. `name` is the other cron's."""
    if _times_key(theirs) != _times_key(ours) or theirs.zone != ours.zone:
        yield f'times differ: {name} reads "{_in_words(theirs)}", pycron reads "{_in_words(ours)}"'
    if theirs.command != ours.command:
        yield f"the command differs: {name} runs `{theirs.command}`, pycron `{ours.command}`"
    # When the other cron cuts the command at a % and pycron does not, the inputs differ too. Leave
    # that out, since the difference between the commands already shows it.
    if theirs.stdin != ours.stdin and not _only_they_cut_at_percent(theirs, ours):
        their_input, our_input = (
            repr(job.stdin) if job.stdin else "none" for job in (theirs, ours)
        )
        yield f"the input differs: {name} gives {their_input}, pycron {our_input}"
    names = _changed_variables(theirs, ours)
    if names:
        yield f"variables differ: {', '.join(names)}"


def _only_they_cut_at_percent(theirs: Job, ours: Job) -> bool:
    """Say whether the other cron ends the command at a % that pycron takes as part of it."""
    return bool(theirs.stdin) and ours.stdin is None


def _hint(theirs: Job, ours: Job | None, source: Source) -> str:
    """Return a hint that shows how to rewrite a line so that both crons read it alike.

    The rewrite usually keeps the other cron's meaning. The exception is a command that the other
    cron cuts at a % which was surely meant as text, as in `date +%F`. The rewrite then runs the
    whole command. `ours` is None if pycron refuses the line.
    """
    if ours and _only_they_cut_at_percent(theirs, ours):
        uncut = theirs._replace(command=ours.command, stdin=None)
        rewritten = _rewrite(uncut, ours, source)
        return f"cron cuts the command at the %; to have both run all of it, write:\n{rewritten}"
    return "to keep its meaning, write:\n" + _rewrite(theirs, ours, source)


def _in_words(job: Job) -> str:
    """Describe a job's schedule in English, with its zone."""
    return f"{describe(job.schedule, job.zone)} ({job.zone.name})"


def _times_key(job: Job) -> object:
    """Return a value that is equal for two jobs if their schedules name the same local times.

    Day fields that look different may match the same days, as `*` and `1-31` do. So the key holds
    the days that they match in every possible shape of month, and not the fields themselves.
    """
    cron = job.schedule
    if not isinstance(cron, Cron):
        return job.trigger
    days = cron.days
    # The sample months must pass the year and month fields, or no day in them would match.
    year = next(iter(values_of(days.years)), 2000)
    month = values_of(days.months)[0]
    samples = [
        Month(first_day=0, length=length, year=year, number=month, first_weekday=weekday)
        for length, weekday in _MONTH_SHAPES
    ]
    matched_days = [days.in_month(sample) for sample in samples]
    return cron.seconds, cron.minutes, cron.hours, days.months, days.years, matched_days


def _changed_variables(theirs: Job, ours: Job) -> list[str]:
    """Return the names of up to 100 variables whose values differ, apart from CRON_TZ."""
    names = {*theirs.variables, *ours.variables} - {"CRON_TZ"}  # zones are compared separately
    changed = (name for name in names if theirs.variables.get(name) != ours.variables.get(name))
    return sorted(islice(changed, 100))


def _rewrite(theirs: Job, ours: Job | None, source: Source) -> str:
    """Return crontab lines that make pycron do what the other cron does."""
    settings = _lines_for_variables_and_zone(theirs, ours) if ours else []
    user = f"{theirs.options.user} " if source.system else ""
    job_line = f"{_native_schedule(theirs)} {user}{_command_and_input(theirs)}"
    return "\n".join([*settings, job_line])


def _lines_for_variables_and_zone(theirs: Job, ours: Job) -> list[str]:
    """Return the lines to put above a job, so that it gets the other cron's variables and zone."""
    lines = []
    for name in _changed_variables(theirs, ours):
        if name in theirs.variables:
            lines.append(f"{name}={shlex.quote(theirs.variables[name])}")
        else:
            lines.append(f"# and remove the line that sets {name}")
    if theirs.zone != ours.zone:
        lines.append(f"# pycron: tz={theirs.zone.name}")
    return lines


def _command_and_input(job: Job) -> str:
    """Write a job's command and input in cron's notation: `command%first line%second line`."""
    command = job.command.replace("%", "\\%")
    if not job.stdin:
        return command
    without_last_newline = job.stdin[:-1]  # cron adds the final newline by itself
    return command + "%" + without_last_newline.replace("%", "\\%").replace("\n", "%")


def _native_schedule(job: Job) -> str:
    """Return another cron's schedule, written so that pycron reads the same times."""
    schedule = job.schedule
    if isinstance(schedule, Never):
        return "@manual"
    if not isinstance(schedule, Cron) or job.trigger.startswith("@"):
        return job.trigger
    words = job.trigger.replace("?", "*").split()
    # To the other cron, six fields end with a year. To pycron they start with seconds. Seven fields
    # have both, so add the seconds.
    if len(words) == 6:
        words.insert(0, "0")
    return respell(schedule, words)
