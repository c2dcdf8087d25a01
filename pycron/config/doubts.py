"""Warnings about what is valid, but probably not what was meant."""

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
    at = _find_pasted(command)
    if at is None:
        return
    import unicodedata  # a large library, which few crontabs need

    character = command[at]
    name = f"{unicodedata.name(character).lower()} (U+{ord(character):04X})"
    hint = "the shell takes it for part of a word; if it was pasted, type it again"
    # The same character may be harmless earlier in the line.
    start = report.text.find(command[at : at + 11].partition("%")[0])
    report.warn_at(start, f"the command holds a {name}", hint)


def _find_pasted(command: str) -> int | None:
    """Find the first invisible character, or unquoted curly quote or dash, outside a comment."""
    if command.isascii() or not (_INVISIBLE.search(command) or _TYPOGRAPHIC.search(command)):
        return None
    for word in words_in(command):
        found = _INVISIBLE.search(word.written), _TYPOGRAPHIC.search(hide_quoted(word.written))
        if places := [each.start() for each in found if each]:
            return word.start + min(places)
    return None


def check_variable(name: str, value: str, report: Report) -> None:
    """Warn of a MAILFROM that cannot be a sender's address."""
    if name == "MAILFROM" and value and not read_sender(value)[1]:
        hint = "write ops@example.org, or Ops <ops@example.org>"
        report.warn("MAILFROM cannot be a sender, so mail comes from the default one", hint)


def check_for_job(name: str, written: str, report: Report) -> None:
    """Warn of a job behind a variable, which takes its whole line and so would lose the job."""
    if not (found := job_after_value(written)):
        return
    message = f"the job on this line would become part of {name}, and never run"
    if name in ("TZ", "CRON_TZ"):  # no zone looks like that, so there is no doubt
        raise PycronError(message, f"write two lines:\n# pycron: tz={found[0]}\n{found[1]}")
    report.warn(message, "give the job its own line, or quote the value if it is no job")


def check_zone(name: str, report: Report) -> None:
    """Warn of POSIX rules that seldom mean what they seem to."""
    if found := re.fullmatch(r"(?i)(?:GMT|UTC)([+-]?)(0*[1-9][0-9:]*)", name):
        side, sign = ("ahead of", "+") if found[1] == "-" else ("behind", "-")
        hint = f"for the other side write UTC{sign}{found[2]}, or use a name such as Europe/Berlin"
        report.warn(f"the zone {name} is {side} UTC, since POSIX counts hours westwards", hint)
    elif re.fullmatch(r"[A-Za-z]{3,}-[0-9:]+[A-Za-z]{3,}[0-9:-]*", name):
        hint = "add the dates, as in CET-1CEST,M3.5.0,M10.5.0/3, or use a name"
        report.warn(f"the zone {name} changes its clocks on the dates of the United States", hint)


def check_followers(jobs: Mapping[str, Job]) -> Iterator[Problem]:
    """Warn of `@after a b ./cmd`, where the command is `b ./cmd`."""
    for job in jobs.values():
        if not isinstance(job.schedule, After) or job.program or job.call:
            continue
        word = job.command.split(None, 1)[0] if job.command.strip() else ""
        owner = job.origin.private_to
        name = f"{owner}:{word}" if owner else word
        if name not in jobs or name == job.name or word in _BUILT_INS or is_account(word):
            continue
        if not is_program(word, job.variables):
            message = f"'{word}' is a job, but here it is run as a command"
            hint = f"to follow both, write {job.trigger},{word}"
            yield Problem(job.origin.path, job.line, "warning", message, hint)
