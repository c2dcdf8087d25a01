"""Warns of what is valid in a file of jobs, but is probably not what its author meant."""

import re
from collections.abc import Iterator, Mapping

from pycron.config.accounts import is_account, is_program
from pycron.config.lines import job_after_value
from pycron.config.problems import Problem, Report
from pycron.config.sender import read_sender
from pycron.errors import PycronError
from pycron.model.job import Job
from pycron.schedule.triggers import After
from pycron.shell.quoting import hide_quoted
from pycron.shell.words import words_in

_INVISIBLE = re.compile("[\u00a0\u00ad\u2000-\u200b\u200e\u200f\u2028-\u202f\u205f\u2060\ufeff]")
# Inside a word, curly quotes and dashes are only text.
_TYPOGRAPHIC = re.compile("(?<![^\\s=])(?:[\u2018\u201c]|[\u2010-\u2014\u2212](?=[A-Za-z-]))")
_BUILT_INS = ("cd", "eval", "exec", "exit", "export", "set", "source", "time", "umask", "wait")


def check_command(command: str, report: Report) -> None:
    """Warn of a character that a web page or a word processor put in place of the shell's own."""
    index = _find_pasted(command)
    if index is None:
        return
    import unicodedata  # a large library, which few crontabs need

    character = command[index]
    name = f"{unicodedata.name(character).lower()} (U+{ord(character):04X})"
    hint = "the shell takes it for part of a word; if it was pasted, type it again"
    column = _column_in_line(report.text, command, index)
    report.warn_at(column, f"the command holds a {name}", hint)


def _column_in_line(line: str, command: str, index: int) -> int:
    """Return where `command[index]` stands in the line that the command came from, or -1."""
    # The same character may stand earlier in the line, so search for it with the ten that follow.
    snippet = command[index : index + 11]
    before_percent, _, _ = snippet.partition("%")  # the line may have `\%` there
    return line.find(before_percent)


def _find_pasted(command: str) -> int | None:
    """Return the index of the first invisible character, or unquoted curly quote or dash.

    Characters in a shell comment do not count. Return None if there is no such character.
    """
    if command.isascii():
        return None
    if not _INVISIBLE.search(command) and not _TYPOGRAPHIC.search(command):
        return None
    for word in words_in(command):
        invisible = _INVISIBLE.search(word.written)
        typographic = _TYPOGRAPHIC.search(hide_quoted(word.written))
        offsets = [found.start() for found in (invisible, typographic) if found]
        if offsets:
            return word.start + min(offsets)
    return None


def check_variable(name: str, value: str, report: Report) -> None:
    """Warn of a MAILFROM that cannot be a sender's address."""
    if name != "MAILFROM" or not value:
        return
    _, address = read_sender(value)
    if not address:
        hint = "write ops@example.org, or Ops <ops@example.org>"
        report.warn("MAILFROM cannot be a sender, so mail comes from the default one", hint)


def check_for_job_in_value(name: str, written: str, report: Report) -> None:
    """Warn of a line like `NAME=value 0 9 * * * cmd`, in which the job is part of the value.

    For TZ and CRON_TZ, raise instead. No zone's name holds a schedule, so it is surely a mistake.
    """
    found = job_after_value(written)
    if not found:
        return
    value, job_line = found
    message = f"the job on this line would become part of {name}, and never run"
    if name in ("TZ", "CRON_TZ"):
        raise PycronError(message, f"write two lines:\n# pycron: tz={value}\n{job_line}")
    report.warn(message, "give the job its own line, or quote the value if it is no job")


def check_zone(name: str, report: Report) -> None:
    """Warn of a POSIX zone that does not mean what it seems to.

    `UTC+2` is two hours behind UTC, and `CET-1CEST` changes its clocks on American dates.
    """
    offset = re.fullmatch(r"(?i)(?:GMT|UTC)(?P<sign>[+-]?)(?P<hours>0*[1-9][0-9:]*)", name)
    if offset:
        is_ahead = offset["sign"] == "-"
        side = "ahead of" if is_ahead else "behind"
        opposite = ("UTC+" if is_ahead else "UTC-") + offset["hours"]
        hint = f"for the other side write {opposite}, or use a name such as Europe/Berlin"
        report.warn(f"the zone {name} is {side} UTC, since POSIX counts hours westwards", hint)
    lacks_dates = re.fullmatch(r"[A-Za-z]{3,}-[0-9:]+[A-Za-z]{3,}[0-9:-]*", name)
    if lacks_dates:
        hint = "add the dates, as in CET-1CEST,M3.5.0,M10.5.0/3, or use a name"
        report.warn(f"the zone {name} changes its clocks on the dates of the United States", hint)


def check_after_lists(jobs: Mapping[str, Job]) -> Iterator[Problem]:
    """Warn of `@after a b ./cmd`, which runs `b ./cmd`, where `@after a,b ./cmd` was meant.

    The sign is a command that starts with another job's name. There is no warning if that word is
    also a built-in, a user or a program, since the line may then be right as it is.
    """
    for job in jobs.values():
        if not isinstance(job.schedule, After) or job.program or job.call:
            continue
        word = job.command.split(None, 1)[0] if job.command.strip() else ""
        owner = job.origin.private_to  # the names in a user's own crontab start with `USER:`
        name = f"{owner}:{word}" if owner else word
        names_another_job = name in jobs and name != job.name
        if not names_another_job:
            continue
        has_other_meaning = (
            word in _BUILT_INS or is_account(word) or is_program(word, job.variables)
        )
        if not has_other_meaning:
            message = f"'{word}' is a job, but here it is run as a command"
            hint = f"to follow both, write {job.trigger},{word}"
            yield Problem(job.origin.path, job.line, "warning", message, hint)
