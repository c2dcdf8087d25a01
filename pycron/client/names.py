"""Turns what a user typed into a job's full name, and formats names for display.

An unnamed job is a crontab line that was given no name, and so has a generated one. An order is a
command to the scheduler, such as `pause`. A mirror is a local copy of a cluster's journal.
"""

import contextlib
import re
from collections.abc import Iterable, Sequence

from pycron.client.connection import Connection
from pycron.errors import NotFoundError, PycronError, suggest
from pycron.journal import location
from pycron.model.job import looks_generated
from pycron.model.run import Run
from pycron.text import valid

_MOST_NAMED = 5
_MOST_COMPARED = 2000  # names, in search of one to suggest


def job_names(connection: Connection) -> list[str]:
    """List the names of the loaded jobs."""
    return connection.journal.jobs.names()


def command_if_unnamed(connection: Connection, job: str | None, run: Run | None = None) -> str:
    """Return an unnamed job's command, to show beside its name, or "" for any other job.

    With `run`, prefer the command that the job had at that run.
    """
    if not (job and looks_generated(job)):
        return ""
    with contextlib.suppress(PycronError):  # orders work without a journal
        command_then = connection.command_of(run) if run else None
        return command_then or connection.journal.jobs.command(job)
    return ""


def name_for_order(connection: Connection, text: str) -> str:
    """Complete what a user typed to the full name of the job that an order is meant for.

    Names are looked up in the journal. An order must still work if the journal is empty or broken,
    so the text is then returned as it is, for the scheduler to check.
    """
    try:
        journal = connection.journal
        has_jobs_or_runs = journal.jobs.count() or journal.last_id()
        if has_jobs_or_runs:
            return resolve_job(connection, text)
    except NotFoundError:
        # Report the unknown name only if a scheduler may be running. Otherwise go on, and the order
        # fails with the more useful error that no scheduler is running.
        may_be_running = connection.mirror or location.is_owned(connection.folder or "")
        if may_be_running:
            raise
    except PycronError:
        # With a mirror the error came from Redis, so the order could not be sent either.
        if connection.mirror:
            raise
    return valid(text)


def job_or_run(connection: Connection, text: str) -> str | int:
    """Read what a user typed as a job's name, or as a run's number such as 12 or #12.

    If a job has that number as its name, the text means the job.
    """
    if not re.fullmatch("#?[0-9]{1,11}", text):
        return name_for_order(connection, text)
    with contextlib.suppress(PycronError):
        if connection.journal.jobs.get(text):
            return text
    return int(text.removeprefix("#"))


def current_name(connection: Connection, name: str) -> str:
    """Return the present name of the job that is called `name`, or was before a rename."""
    if not connection.journal.jobs.knows(name):
        raise NotFoundError(f"no job is named '{name}'")
    return connection.journal.jobs.current_name(name)


def resolve_job(connection: Connection, text: str) -> str:
    """Return the whole name of the only job or task that is, or starts with, this text.

    If the text is a job's former name, return its present name.
    """
    journal = connection.journal
    text = valid(text)
    if journal.jobs.knows(text):
        return journal.jobs.current_name(text)
    if connection.waiting_task(text):
        return text
    names = journal.jobs.names_starting(text, _MOST_NAMED + 1) if text else []
    if not names:  # `pick_name` will fail, and suggest one of these
        names = [job.name for job in journal.jobs.find(limit=_MOST_COMPARED)]
    return journal.jobs.current_name(pick_name(text, names))


def is_shared_prefix(connection: Connection, text: str) -> bool:
    """Say whether several names start with this text, and none is the whole of it."""
    jobs = connection.journal.jobs
    return bool(text) and not jobs.knows(text) and len(jobs.names_starting(text, 2)) > 1


def abridged(names: Sequence[str]) -> str:
    """Join the first five names with commas, and add "..." if there are more."""
    shown = ", ".join(names[:_MOST_NAMED])
    return f"{shown}, ..." if len(names) > _MOST_NAMED else shown


def pick_name(text: str, names: Iterable[str]) -> str:
    """Return the one name that is, or starts with, this text, or raise with a suggestion."""
    known = list(names)
    if text in known:
        return text
    matches = [name for name in known if text and name.startswith(text)]
    if len(matches) > 1:
        hint = "type more of the name"
        raise NotFoundError(f"'{text}' could be any of: {abridged(matches)}", hint)
    if not matches:
        raise NotFoundError(f"no job is named '{text}'", _hint_for_unknown(text, known))
    return matches[0]


def _hint_for_unknown(text: str, names: list[str]) -> str:
    """Return advice for a user who typed something that is none of these names."""
    if text.isdigit():
        return f"for the run of that number, use `pycron logs --run {text}`"
    # A generated name ends in a dash and a hash, which the user is unlikely to have typed. So also
    # compare the text with the names without that ending.
    stems = [name.rpartition("-")[0] for name in names if "-" in name]
    return suggest(text, names) or suggest(text, stems) or "`pycron ls` lists the jobs"
