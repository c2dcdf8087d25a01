"""Which of a job's own files were modified since it last worked. Never call this on the loop."""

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
    """Describe each change in a sentence, or return None if the file system does not answer."""
    try:
        return with_timeout(job.command, partial(_modified, job, prepared, since), _TIMEOUT)
    except OSError:
        return None


def _modified(job: Job, prepared: Prepared, since: float) -> list[str]:
    process, secrets = prepared.process, prepared.secrets()
    scope = starting_scope(process, process.directory or ".", secrets)
    files = dict.fromkeys(_programs(job, scope), "the program")
    files |= dict.fromkeys(env_file_paths(job.options), "the env-file")
    # Root looks on a user's behalf, and must tell them nothing of files that are not theirs.
    owner = process.identity.uid if process.identity and job.origin.private_to else None
    fates = ((kind, path, _fate(path, since, owner)) for path, kind in files.items())
    return [f"{kind} {masked_in_paths(path, secrets)} {fate}" for kind, path, fate in fates if fate]


def _fate(path: str, since: float, owner: int | None) -> str | None:
    def has_changed(name: str) -> bool:
        """ctime also shows a chmod, and an older file that was moved into place."""
        target, link = os.stat(name), os.lstat(name)
        return max(target.st_ctime, link.st_ctime) > since and owner in (None, target.st_uid)

    with contextlib.suppress(OSError, ValueError):
        try:
            return "was modified" if has_changed(path) else None
        except FileNotFoundError:
            if has_changed(os.path.dirname(path) or "."):
                return "is missing"
    return None


def _programs(job: Job, scope: Scope) -> Iterator[str]:
    """Yield the path of each program. Of those on PATH, only the ones that are there have one."""
    for program in possible_programs(job.program or job.command, scope):
        paths = program.paths()
        found = (
            [path for path in paths if os.path.isfile(path)] if program.is_searched_for else paths
        )
        yield from found[:1]
