"""Finding jobs' programs and looking at them. Never call this on the loop."""

import contextlib
import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar, cast

from pycron.clock import sleep_briefly
from pycron.config.shells import is_bourne_shell
from pycron.diagnostics.program_files import ProgramFiles, Rights, Verdict
from pycron.doctor.scope import masked_in_paths, starting_scope
from pycron.environment import Environments
from pycron.errors import PycronError
from pycron.journal.programs import ProgramRecord
from pycron.model.job import Job, definition_of
from pycron.model.run import Run
from pycron.shell.programs import Program, needed_programs
from pycron.text import one_line, valid

_CTIME_ERROR = 1.0  # some file systems round it down to a second
_REST = 0.001  # after reading a command, so that the loop need not wait for the interpreter's lock
T = TypeVar("T")


class Sighting(NamedTuple):
    verdict: Verdict
    program: str  # as it is shown


class _Needed(NamedTuple):
    position: str
    program: Program
    shown: str


class _Needs(NamedTuple):
    """What a job's command was last found to need."""

    definition: int
    rights: Rights
    programs: tuple[_Needed, ...]


class Survey:
    """Reads jobs' commands and judges their programs. One thread at a time may use it."""

    def __init__(
        self, environments: Environments, directory: str | None, files: ProgramFiles
    ) -> None:
        self._environments = environments  # its own, since the loop's are not safe to share
        self._directory = directory
        self._files = files
        self._needs: dict[str, _Needs] = {}

    def forget_jobs(self) -> None:
        self._needs = {}

    def forget_files(self) -> None:
        self._files.forget()

    def note(self, job: Job, run: Run, old: ProgramRecord | None) -> ProgramRecord | None:
        """Return the job's record after a success.

        A program counts if it was there before the slot, so that neither the command nor an earlier
        step can have made it. One that a deploy has just replaced counts if it did before.
        """
        needs = self._read(job)
        if not needs or needs.definition != run.definition:
            return old
        counted = old.positions if old and old.definition == needs.definition else ()
        positions = []
        for position, program, _ in needs.programs:
            if position in counted:
                counts = not self._files.judge(program, needs.rights).is_miss
            else:
                counts = self._files.was_there(
                    program, needs.rights, run.scheduled_at - _CTIME_ERROR
                )
            if counts:
                positions.append(position)
        return ProgramRecord(needs.definition, _shared(tuple(positions))) if positions else None

    def look(self, job: Job, record: ProgramRecord) -> Mapping[str, Sighting] | None:
        """Return the programs that were not found sound, or None if the record is another job's."""
        known = self._needs.get(job.name)
        found = self._judge(known, record) if known else {}
        if not known or any(each.verdict.is_miss for each in found.values()):
            # An env-file may now point to another place.
            known = self._read(job) or known
            found = self._judge(known, record) if known else _all_unknown(record)
        definition = known.definition if known else definition_of(job).digest
        return found if definition == record.definition else None

    def _judge(self, needs: _Needs, record: ProgramRecord) -> dict[str, Sighting]:
        return {
            position: Sighting(verdict, shown)
            for position, program, shown in needs.programs
            if position in record.positions
            and (verdict := self._files.judge(program, needs.rights)) is not Verdict.RUNNABLE
        }

    def _read(self, job: Job) -> _Needs | None:
        sleep_briefly(_REST)
        with contextlib.suppress(PycronError, OSError, ValueError):  # its next run reports that
            prepared = self._environments.prepare_command(job, job.program or job.command)
            process, secrets = prepared.process, prepared.secrets()
            directory = os.path.join(self._directory or os.getcwd(), process.directory or "")
            scope = starting_scope(process, os.path.normpath(directory), secrets)
            programs = tuple(
                _shared(_Needed(position, program, one_line(valid(masked_in_paths(name, secrets)))))
                for position, program in needed_programs(
                    _command_of(job, process.argv[0]), scope
                ).items()
                if (name := _name_of(program))
            )
            rights = _shared(Rights.of(process.identity))
            self._needs[job.name] = _Needs(definition_of(job).digest, rights, _shared(programs))
            return self._needs[job.name]
        return None


def _command_of(job: Job, shell: str) -> str | tuple[str, ...]:
    if job.call:
        return (job.options.python,) if job.options.python else ()
    if job.program:
        return job.program
    return job.command if is_bourne_shell(shell) else ()


def _name_of(program: Program) -> str | None:
    """Return the name to show, or None if it cannot be told where the program is."""
    paths = program.paths()
    if not paths:
        return None
    return program.name if program.is_searched_for else paths[0]


def _all_unknown(record: ProgramRecord) -> dict[str, Sighting]:
    return dict.fromkeys(record.positions, Sighting(Verdict.UNKNOWN, ""))


@lru_cache(maxsize=256, typed=True)
def _first_equal(value: Any) -> Any:
    return value


def _shared(value: T) -> T:
    """Return an equal value that another job already holds, if there is one."""
    return cast("T", _first_equal(value))
