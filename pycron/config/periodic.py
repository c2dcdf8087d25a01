"""Keeps folders such as /etc/cron.daily running once the old cron's package is gone.

A table is the crontab or anacrontab that the package installed to run those folders. Where it is
missing, pycron supplies an equivalent line. `root` is put before each system path, and is empty
unless PYCRON_ROOT is set.
"""

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pycron.config.places import SPOOLS, find_program
from pycron.config.source import Source
from pycron.config.trust import could_be_planted
from pycron.shell.fragments import split_commands

ANACRONTAB = "/etc/anacrontab"
EMPTY_TABLE = "# While this line is first, pycron runs /etc/cron.daily and its like.\n"
_ANACRON = "/usr/sbin/anacron"
_LIKE_ANACRON = "catch-up=latest overlap=skip"
_PATH = "/usr/local/sbin:/usr/local/bin:/sbin:/bin:/usr/sbin:/usr/bin"
_SCRIPT = re.compile(r"(?!.*\.(rpm\w+|dpkg-\w+|swp|cfsaved)$)\w[\w.+@-]*", re.ASCII)
_ANACRON_JOB = re.compile(r"\s*(@\w+|\d{1,6})\s+(\d{1,6})\s+\S+\s+(\S.*)", re.ASCII)
_ANACRON_DAYS = {
    **dict.fromkeys(("1", "@daily"), "* * *"),
    **dict.fromkeys(("7", "@weekly"), "* * 0"),
    "@monthly": "1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "1 1 *"),
}


class TableLine(NamedTuple):
    """Describes the line of a package's table that runs one folder, so pycron can supply it."""

    folder: str
    schedule: str
    overridden_by: Sequence[str] = ()  # if one of these files exists, no line is supplied
    options: str = ""


class Supplied(NamedTuple):
    """Holds a crontab that pycron made up. The path of its `source` is the folder that it runs."""

    source: Source
    text: str


# The files that run each distribution's folders, where its own cron or anacron is installed.
_DEBIAN = ("/etc/crontab", _ANACRON)
_CRONIE = (ANACRONTAB, "/etc/cron.d/dailyjobs")
_ALPINE = [f"{spool}/root" for spool in SPOOLS["busybox"]]
PERIODS = {
    "debian": (
        TableLine("/etc/cron.hourly", "17 * * * *", ["/etc/crontab"]),
        TableLine("/etc/cron.daily", "25 6 * * *", _DEBIAN),
        TableLine("/etc/cron.weekly", "47 6 * * 7", _DEBIAN),
        TableLine("/etc/cron.monthly", "52 6 1 * *", _DEBIAN),
    ),
    "cronie": (
        TableLine("/etc/cron.hourly", "1 * * * *", ["/etc/cron.d/0hourly"]),
        TableLine("/etc/cron.daily", "5 3 * * *", _CRONIE, _LIKE_ANACRON),
        TableLine("/etc/cron.weekly", "25 3 * * 0", _CRONIE, _LIKE_ANACRON),
        TableLine("/etc/cron.monthly", "45 3 1 * *", _CRONIE, _LIKE_ANACRON),
    ),
    "busybox": (
        TableLine("/etc/periodic/15min", "*/15 * * * *", _ALPINE),
        TableLine("/etc/periodic/hourly", "0 * * * *", _ALPINE),
        TableLine("/etc/periodic/daily", "0 2 * * *", _ALPINE),
        TableLine("/etc/periodic/weekly", "0 3 * * 6", _ALPINE),
        TableLine("/etc/periodic/monthly", "0 5 1 * *", _ALPINE),
    ),
}


def supply(period: TableLine, root: str, dialect: str) -> Supplied | None:
    """Return a crontab that runs the scripts in a folder such as /etc/cron.daily.

    Return None if the folder has no scripts, or if the package's own table still runs them.
    """
    folder = root + period.folder
    tables = (root + table for table in period.overridden_by)
    if any(map(_is_real_table, tables)):
        return None
    command = _command_to_run(folder)
    if not command:
        return None
    # Alpine's own table has no `cd /`, and its BusyBox crond takes a `%` as plain text.
    if dialect != "busybox":
        command = f"cd / && {command}".replace("%", r"\%")
    name = period.folder.removeprefix("/etc/").replace("/", ".")  # cron.daily, or periodic.daily
    text = f"# pycron: name={name} {period.options}\n{period.schedule} root {command}\n"
    return Supplied(Source(folder, system=True, discovered=True), text)


def _command_to_run(folder: str) -> str | None:
    """Return a shell command that runs a folder's scripts, or None if there are none to run."""
    scripts = _scripts_in(folder)
    if not scripts:
        return None
    if find_program("run-parts", _PATH):
        # With no flags, since Debian's, Red Hat's and BusyBox's run-parts have none in common.
        return f"run-parts {shlex.quote(folder)}"
    # Red Hat's run-parts is uninstalled with cronie, so do its work in a loop.
    allowed = _allowed(scripts, folder)
    if not allowed:
        return None
    return f'for each in {shlex.join(allowed)}; do "$each" || code=$?; done; exit $code'


def is_already_run(supplied: Source, crontabs: Mapping[Source, str]) -> bool:
    """Tell whether a system crontab, or root's, already runs a folder such as /etc/cron.daily.

    `supplied` is the crontab that pycron makes up for that folder, and its path is the folder's.
    If a real crontab calls run-parts on it, the made-up one would run its scripts a second time.
    """
    # This matches /etc/cron.daily, with or without a last slash, but not /etc/cron.daily.old.
    whole_path = re.compile(rf"{re.escape(supplied.path)}/?(?![\w./-])")
    for source, text in crontabs.items():
        is_system_or_root = source.owner in (None, "root")
        if source == supplied or not is_system_or_root:
            continue
        if any(whole_path.search(arguments) for arguments in _arguments_of_run_parts(text)):
            return True
    return False


def _arguments_of_run_parts(crontab: str) -> Iterator[str]:
    """Yield what follows `run-parts` in each command of the lines that mention it."""
    for line in crontab.split("\n"):
        if "run-parts " in line:
            for command in split_commands(line):
                yield command.partition("run-parts ")[2]


def _is_real_table(table: str) -> bool:
    """Tell whether a package's table is still installed, so that pycron need supply no line.

    A file that another user could have created does not count. Nor does the placeholder that
    `pycron install-shims` writes, which starts with `EMPTY_TABLE`.
    """
    if not os.path.lexists(table) or could_be_planted(table):
        return False
    try:
        with open(os.open(table, os.O_NONBLOCK), "rb") as file:  # a pipe must not block us
            is_placeholder = file.read(len(EMPTY_TABLE)) == EMPTY_TABLE.encode()
    except OSError:
        return True
    return not is_placeholder


def _scripts_in(folder: str) -> list[str]:
    """Return the paths of a folder's executable files, without backups and hidden ones."""
    try:
        names = sorted(filter(_SCRIPT.fullmatch, os.listdir(folder)))
    except (FileNotFoundError, NotADirectoryError):
        return []
    paths = (os.path.join(folder, name) for name in names)
    return [path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)]


def _allowed(scripts: list[str], folder: str) -> list[str]:
    """Keep the scripts that Red Hat's run-parts would run, given jobs.allow and jobs.deny."""
    names = {os.path.basename(script) for script in scripts}
    with contextlib.suppress(FileNotFoundError):
        names &= _lines_of(os.path.join(folder, "jobs.allow"))
    with contextlib.suppress(FileNotFoundError):
        names -= _lines_of(os.path.join(folder, "jobs.deny"))
    return [script for script in scripts if os.path.basename(script) in names]


def _lines_of(path: str) -> set[str]:
    with open(path, encoding="utf-8", errors="replace") as file:
        return set(file.read().splitlines())


def lacks_anacron(root: str) -> bool:
    """Tell whether there is an anacrontab, but anacron is not installed to run its jobs."""
    return os.path.lexists(root + ANACRONTAB) and not os.path.exists(root + _ANACRON)


def from_anacrontab(text: str) -> str:
    """Rewrite an anacrontab as a system crontab. A line that is not understood stays as it is."""
    hours = re.findall(r"(?m)^[^\S\n]*START_HOURS_RANGE\s*=\s*(\d{1,2})-", text)
    first_hour = int(hours[-1]) if hours else 0
    lines = [_from_anacron(line, first_hour) for line in text.replace("\\\n", "").split("\n")]
    # A line of defaults is added at the top. If the old first line is blank or a comment, remove
    # it to make room, so that errors give the same line numbers as the anacrontab.
    first_line = lines[0].strip()
    if not first_line or first_line.startswith("#"):
        del lines[0]
    return "\n".join([f"# pycron-defaults: {_LIKE_ANACRON}", *lines])


def _from_anacron(line: str, first_hour: int) -> str:
    """Rewrite an anacron job as a crontab line, with its delay counted from `first_hour`.

    With a `first_hour` of 3, `1 25 backup ./run` becomes `25 3 * * * root ./run`.
    """
    job = _ANACRON_JOB.fullmatch(line)
    if not job:
        return line
    period, delay, command = job.groups()
    hour, minute = divmod(first_hour * 60 + int(delay), 60)
    days = _ANACRON_DAYS.get(period)
    schedule = f"{minute} {hour % 24} {days}" if days else f"@every {period}d"
    return f"{schedule} root " + command.replace("%", r"\%")
