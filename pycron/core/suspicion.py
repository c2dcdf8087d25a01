"""Did it really do what its exit status says? False successes, and guards that said no."""

import re
import zlib
from collections.abc import Sequence
from itertools import takewhile

from pycron.config.pipefail import pipefail_shell
from pycron.model.job import Job
from pycron.model.output import SHELL_COMPLAINT
from pycron.model.run import FAILED, Run
from pycron.model.state import JobState
from pycron.shell.script import Command, Script, commands_in, read_script

SILENT_SUCCESSES = 5
_NO_WAITING = re.compile("-[a-z]*n[a-z]*|--nonblock|--nb")  # flock's flags


def doubtful_lines(job: Job, job_state: JobState, stderr: Sequence[str]) -> list[str]:
    """Return what a successful run wrote to stderr that says part of it failed, surest first."""
    shell, command = shell_of(job)
    if not shell:
        return []
    script = read_script(command)
    complaints, lines = [], []
    for line in stderr:
        subject = _subject_of_complaint(line, shell)
        if fingerprint(line) in job_state.watched.accepted or _is_provided_for(subject, script):
            continue
        lines.append(line)
        if subject and not (script and _fails_with_any_part(script)):
            complaints.append(line)
    hides_failures = not job.options.pipefail and (script is None or script.can_hide_failure)
    is_unusual = hides_failures and job_state.silent_successes >= SILENT_SUCCESSES
    return complaints or (lines if is_unusual else [])


def shell_of(job: Job) -> tuple[str, str]:
    """Return the name that the job's shell calls itself, and its command. Empty with no shell."""
    match job.program:
        case None if not job.call:
            shell = job.variables.get("SHELL") or "/bin/sh"
            return pipefail_shell(shell) if job.options.pipefail else shell, job.command
        case (shell, "-c", command) if shell.endswith("sh"):
            return shell, command
    return "", ""


def _subject_of_complaint(line: str, shell: str) -> str | None:
    rest = line.removeprefix(f"{shell}: ")
    found = SHELL_COMPLAINT.match(rest) if rest != line else None
    return found["opened"] or found["named"] if found else None


def _fails_with_any_part(script: Script) -> bool:
    """Tell whether any failure would fail the whole command.

    If such a command succeeded, a complaint came from a shell that one of its programs ran.
    """
    return all(
        each.then in ("&&", "")
        and not (each.keyword or each.assignments or each.name in ("eval", ".", "source"))
        and all(word.value is not None for word in [*each.words, *dict(each.redirects).values()])
        for each in script.commands
    )


def _is_provided_for(subject: str | None, script: Script | None) -> bool:
    """Tell whether each command that the complaint may be about has a fallback."""
    if not (subject and script):
        return False
    needs = list(map(_needs, script.commands))
    meant = [index for index, values in enumerate(needs) if subject in values]
    meant = meant or [
        index
        for index, values in enumerate(needs)
        if any(value is None or value.startswith("~") for value in values)
    ]
    return bool(meant) and all(map(script.has_fallback, meant))


def _needs(command: Command) -> list[str | None]:
    """Return the words that the shell itself must find or open."""
    count = 2 if command.name in ("cd", "exec", "command", ".", "source") else 1
    words = [*command.words[:count], *(target for _, target in command.redirects)]
    return [word.value for word in words]


def fingerprint(line: str) -> int:
    return zlib.crc32(re.sub("[0-9]+", "0", line).encode())


def is_guards_refusal(job: Job, run: Run) -> bool:
    """Tell whether a run failed only as a guard at the start of its command does to say no."""
    is_silent_no = run.state is FAILED and run.exit.code == 1 and not run.exit.output_bytes
    return is_silent_no and not run.reason and _starts_with_guard(job.command)


def _starts_with_guard(text: str) -> bool:
    commands = commands_in(text)
    first = next(commands)
    words = [word.written for word in first.words]
    if len(words) < 2 or first.keyword or first.assignments or first.depth:
        return False
    if words[0].rpartition("/")[2] == "flock":
        flags = takewhile(lambda word: word.startswith("-"), words[1:])
        return any(map(_NO_WAITING.fullmatch, flags))
    if words[0] not in ("test", "[", "[[") and words[:2] != ["command", "-v"]:
        return False
    second = next(commands, Command())
    if first.then == "||":
        return second.name == "exit"
    is_alone = first.then in ("", ";") and second == Command()
    return is_alone or first.then == "&&"
