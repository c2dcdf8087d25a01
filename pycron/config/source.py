"""Describes what a load reads: each file of jobs, and the settings that all of them share.

A load is one reading of all of a scheduler's files. A dialect is the way in which one cron reads a
crontab.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from pycron.config.calendar_files import CalendarFiles
from pycron.config.dialects import PYCRON, Dialect
from pycron.config.problems import Report
from pycron.model.job import Job
from pycron.model.options import DEFAULTS, Options
from pycron.schedule.zones import Zone


class Source(NamedTuple):
    """Names a file of jobs, and says how to read it. A `system` crontab has a user column."""

    path: str
    system: bool = False
    owner: str | None = None  # for a user's own crontab, as `crontab -e` installs it
    discovered: bool = False  # found in one of the system's usual places, and not named by the user

    @property
    def is_toml(self) -> bool:
        return self.path.lower().endswith(".toml") and not self.discovered


class Context(NamedTuple):
    """Holds the settings that apply to every file of one load."""

    zone: Zone
    now: int
    dialect: Dialect = PYCRON
    defaults: Options = DEFAULTS
    # Whether the jobs are about to run here. If not, as in `pycron check`, a missing user or file
    # is only a warning.
    running: bool = False
    environment: Mapping[str, str] = {}  # the variables that every crontab starts with
    # Checks a job's alert and ping URLs. Its last argument says whether the user named the job.
    check_alerts: Callable[[Job, Report, bool], None] | None = None
    calendars: CalendarFiles | None = None
    # Whether to give each job its `traits`: hashes by which a scheduler recognises it once edited.
    pairs_edits: bool = True
    # By an `@after` job's name, the zone that it takes from the jobs that it follows.
    inherited_zones: Mapping[str, Zone] = {}
    elsewhere: bool = False  # the jobs are for another machine, so skip the checks of this one
