"""Finds which of a job's programs and env files were modified since it last worked.

It may block, so never call it on the scheduler's loop.
"""

import contextlib
import os
from collections.abc import Iterator
from functools import partial

from pycron.config.env_files import env_file_paths
from pycron.doctor.scope import masked_in_paths, starting_scope
from pycron.environment import Prepared
from pycron.model.job import Job
from pycron.runtime.file_timeout import with_timeout
from pycron.shell.expansion import Scope
from pycron.shell.programs import possible_programs

_TIMEOUT = 0.5


def modified_files(job: Job, prepared: Prepared, since: float) -> list[str] | None:
    """Return a sentence, for a failure's alert, about each of a job's files changed since a time.

    Return None if the file system does not answer.
    """
    try:
        # `with_timeout` uses its first argument only as a key. While a check of this command's
        # files hangs, later checks with the same key fail at once.
        return with_timeout(job.command, partial(_describe_files, job, prepared, since), _TIMEOUT)
    except OSError:
        return None


def _describe_files(job: Job, prepared: Prepared, since: float) -> list[str]:
    """Return a sentence such as "the program /srv/run was modified" for each changed file."""
    process = prepared.process
    secrets = prepared.secrets()
    # The variables and the folder that the command's shell starts with, to expand its words.
    scope = starting_scope(process, process.directory or ".", secrets)
    kind_by_path = dict.fromkeys(_program_paths(job, scope), "the program")
    kind_by_path |= dict.fromkeys(env_file_paths(job.options), "the env-file")
    # For a user's own crontab, a scheduler that is root must not reveal other users' files.
    is_users_own_crontab = bool(job.origin.private_to)
    only_owner = process.identity.uid if process.identity and is_users_own_crontab else None
    sentences = []
    for path, kind in kind_by_path.items():
        change = _describe_change(path, since, only_owner)
        if change:
            sentences.append(f"{kind} {masked_in_paths(path, secrets)} {change}")
    return sentences


def _describe_change(path: str, since: float, only_owner: int | None) -> str | None:
    """Return "was modified" or "is missing", or None if no change can be seen.

    A missing file counts only if its folder has changed, since it may never have been there.
    """
    with contextlib.suppress(OSError, ValueError):
        try:
            return "was modified" if _has_changed(path, since, only_owner) else None
        except FileNotFoundError:
            folder = os.path.dirname(path) or "."
            if _has_changed(folder, since, only_owner):
                return "is missing"
    return None


def _has_changed(path: str, since: float, only_owner: int | None) -> bool:
    """Tell whether a file, or the link to it, has changed since a time.

    If `only_owner` is a user's id, a file of any other user counts as unchanged. The test goes by
    ctime, which unlike mtime also shows a chmod, and an older file that was moved into place.
    """
    target = os.stat(path)
    link = os.lstat(path)
    may_be_told = only_owner is None or only_owner == target.st_uid
    return may_be_told and max(target.st_ctime, link.st_ctime) > since


def _program_paths(job: Job, scope: Scope) -> Iterator[str]:
    """Yield the path of each program that the job's command may run.

    For a bare name, that is its first match on PATH, if it has one.
    """
    for program in possible_programs(job.program or job.command, scope):
        paths = program.paths()  # the places where the shell would look, in order
        if program.is_searched_for:
            paths = [path for path in paths if os.path.isfile(path)]
        if paths:
            yield paths[0]
