"""Finds the programs in jobs' commands, and checks that they can still be run.

A job's `ProgramRecord` lists the programs that were there when it last succeeded, each by its
position in the command. A definition is a digest of the job, which changes when the job is edited.
This may block, so never call it on the scheduler's loop.
"""

import contextlib
import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast

from pycron.clock import sleep_briefly
from pycron.config.shells import is_bourne_shell
from pycron.diagnostics.program_files import ProgramFiles, Rights, Verdict
from pycron.doctor.scope import masked_in_paths, starting_scope
from pycron.environment import Environments, Prepared
from pycron.errors import PycronError
from pycron.journal.programs import ProgramRecord
from pycron.model.job import Job, definition_of
from pycron.model.run import Run
from pycron.shell.programs import Program, needed_programs
from pycron.text import one_line, valid

_CTIME_ERROR = 1.0  # some file systems round ctime down to a second
# A sleep between commands, so that the loop need not wait for the interpreter's lock.
_SLEEP_SECONDS = 0.001
T = TypeVar("T")


class ProgramStatus(NamedTuple):
    """Describes a program that cannot be run, or that could not be checked."""

    verdict: Verdict
    shown_name: str


class _NeededProgram(NamedTuple):
    position: str
    program: Program
    shown_name: str  # with its secrets masked


class _Requirements(NamedTuple):
    """Holds the programs that a job's command needs, and the rights that it runs them with."""

    definition: int
    rights: Rights
    programs: tuple[_NeededProgram, ...]


class Survey:
    """Reads jobs' commands and judges their programs. One thread at a time may use it."""

    def __init__(
        self, environments: Environments, directory: str | None, files: ProgramFiles
    ) -> None:
        """Take `environments` that the scheduler's loop does not use: they are not thread-safe.

        `directory` is where the scheduler was started, to which jobs' folders are relative.
        """
        self._environments = environments
        self._directory = directory
        self._files = files
        self._requirements: dict[str, _Requirements] = {}  # a cache, by job

    def forget_jobs(self) -> None:
        """Empty the cache of what each job needs, as after a reload."""
        self._requirements = {}

    def forget_files(self) -> None:
        """Empty the cache of files, so that the next check looks at them afresh."""
        self._files.forget()

    def record_success(self, job: Job, run: Run, old: ProgramRecord | None) -> ProgramRecord | None:
        """Return a record of the programs to watch after a job has succeeded, or None if none.

        A program is watched only if it was there before the run was due. A newer program may have
        been made by the job itself, and so may rightly be gone between runs.

        A program that the `old` record already lists stays watched however new its file is, since a
        deploy may have just replaced it. It is dropped only if it certainly cannot be run.
        """
        needs = self._read_requirements(job)
        if not needs or needs.definition != run.definition:  # unreadable, or edited since the run
            return old
        watched_before = old.positions if old and old.definition == needs.definition else ()
        before_due = run.scheduled_at - _CTIME_ERROR
        positions = []
        for position, program, _ in needs.programs:
            if position in watched_before:
                should_watch = not self._files.judge(program, needs.rights).cannot_run
            else:
                should_watch = self._files.was_there(program, needs.rights, at=before_due)
            if should_watch:
                positions.append(position)
        return ProgramRecord(needs.definition, _interned(tuple(positions))) if positions else None

    def check(self, job: Job, record: ProgramRecord) -> Mapping[str, ProgramStatus] | None:
        """Return, by position, each recorded program that cannot be run or could not be checked.

        Return None if the job has been edited since the record was made.
        """
        cached = self._requirements.get(job.name)
        if cached:
            statuses = self._judge(cached, record)
            if not any(each.verdict.cannot_run for each in statuses.values()):
                return statuses if cached.definition == record.definition else None
        # Before blaming a program, read the job afresh: an env-file may now point to another place.
        needs = self._read_requirements(job) or cached
        if not needs:
            was_edited = definition_of(job).digest != record.definition
            return None if was_edited else _all_unknown(record)
        statuses = self._judge(needs, record)
        return statuses if needs.definition == record.definition else None

    def _judge(self, needs: _Requirements, record: ProgramRecord) -> dict[str, ProgramStatus]:
        """Judge each recorded program, and return those that are not runnable, by position."""
        statuses = {}
        for position, program, shown_name in needs.programs:
            if position in record.positions:
                verdict = self._files.judge(program, needs.rights)
                if verdict is not Verdict.RUNNABLE:
                    statuses[position] = ProgramStatus(verdict, shown_name)
        return statuses

    def _read_requirements(self, job: Job) -> _Requirements | None:
        """Work out and cache which programs a job needs, by preparing its process as for a run.

        Return None if that fails, as for a missing env-file.
        """
        sleep_briefly(_SLEEP_SECONDS)  # lets the scheduler's loop run between jobs
        with contextlib.suppress(PycronError, OSError, ValueError):  # its next run reports that
            prepared = self._environments.prepare_command(job, job.program or job.command)
            programs = self._programs_of(job, prepared)
            rights = Rights.of(prepared.process.identity)
            needs = _Requirements(definition_of(job).digest, _interned(rights), _interned(programs))
            self._requirements[job.name] = needs
            return needs
        return None

    def _programs_of(self, job: Job, prepared: Prepared) -> tuple[_NeededProgram, ...]:
        """Return the programs that a job needs, apart from those whose place cannot be told."""
        process = prepared.process
        secrets = prepared.secrets()
        # The command is expanded as its shell would, with the job's own folder and variables.
        directory = os.path.join(self._directory or os.getcwd(), process.directory or "")
        scope = starting_scope(process, os.path.normpath(directory), secrets)
        command = _command_of(job, shell=process.argv[0])
        programs = []
        for position, program in needed_programs(command, scope).items():
            name = _name_of(program)
            if name:
                shown_name = one_line(valid(masked_in_paths(name, secrets)))
                programs.append(_interned(_NeededProgram(position, program, shown_name)))
        return tuple(programs)


def _command_of(job: Job, shell: str) -> str | tuple[str, ...]:
    """Return the shell text or the argument list to find programs in, or () if there is none."""
    if job.call:  # a Python function, which needs only its interpreter
        return (job.options.python,) if job.options.python else ()
    if job.program:  # a list of arguments, which is run with no shell
        return job.program
    return job.command if is_bourne_shell(shell) else ()  # no other shell's syntax can be read


def _name_of(program: Program) -> str | None:
    """Return the name to show, or None if it cannot be told where the program is."""
    paths = program.paths()
    if not paths:
        return None
    return program.name if program.is_searched_for else paths[0]


def _all_unknown(record: ProgramRecord) -> dict[str, ProgramStatus]:
    """Return statuses that say that none of the recorded programs could be checked."""
    return dict.fromkeys(record.positions, ProgramStatus(Verdict.UNKNOWN, ""))


@lru_cache(maxsize=256, typed=True)
def _first_equal(value: Any) -> Any:
    """Return the first equal value that was passed in, which is the one that the cache holds."""
    return value


def _interned(value: T) -> T:
    """Return an equal value that another job already holds, if there is one, to save memory."""
    return cast("T", _first_equal(value))
