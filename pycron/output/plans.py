"""Works out, before a run starts, which files its output goes to and what to inspect after it."""

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pycron.config.shells import is_bourne_shell, is_dash, shell_of
from pycron.inspection.findings import Inspection, WatchedLog
from pycron.inspection.logs import MOST_READ
from pycron.model.job import Job
from pycron.model.option_kinds import DEFAULT_PATTERN, NO_PATTERN
from pycron.model.process import Process
from pycron.shell.expansion import Scope, UnknownValueError, expand_path
from pycron.shell.redirects import Routes, find_routes, may_redirect_errors

_LEAST_KEPT = 4000  # enough for an alert, whatever `max-output` says
NO_ROUTES = Routes()


class Plan(NamedTuple):
    """Where a run's output goes, and what is to be inspected after it."""

    routes: Routes | None = None  # where its redirects lead; None if that was not worked out
    inspection: Inspection = Inspection()

    @property
    def needs_marks(self) -> bool:
        """Return whether any file's state must be noted before the run starts."""
        return bool(self.inspection.logs or self.inspection.produces)


NO_PLAN = Plan()


def plan_for(job: Job, process: Process, directory: str) -> Plan:
    """Work out what to inspect after a run: its log files, `produces` and `error-pattern`.

    `directory` is the absolute path that the run starts in. Most jobs have none of the three, and
    get `NO_PLAN`.
    """
    options = job.options
    has_own_pattern = options.error_pattern not in (DEFAULT_PATTERN, NO_PATTERN)
    redirects_errors = may_redirect_errors(job.command)
    if not (redirects_errors or options.produces or has_own_pattern):
        return NO_PLAN
    routes = routes_of(job, process, directory)
    bytes_per_log = max(options.max_output, _LEAST_KEPT)
    inspection = Inspection(
        logs=tuple(map(WatchedLog, routes.logs)) if options.read_logs else (),
        most_kept=min(bytes_per_log, MOST_READ),
        pattern=options.error_pattern if has_own_pattern else None,
        secret_names=options.secrets,
    )
    if options.produces:
        inspection = _with_produces(inspection, options.produces, process, directory)
    return Plan(routes, inspection)


def routes_of(job: Job, process: Process, directory: str) -> Routes:
    """Return where a command's redirects, such as `>> app.log 2>&1`, send its output.

    Only the syntax of Bourne shells is understood, so under any other the result is `NO_ROUTES`.
    """
    shell, command = shell_of(job)
    has_redirect = ">" in command or "|&" in command
    if not (has_redirect and is_bourne_shell(shell)):
        return NO_ROUTES
    scope = Scope(directory, _Variables(process.variables))
    return find_routes(command, shell, scope, is_dash)


def _with_produces(
    inspection: Inspection, produces: str, process: Process, directory: str
) -> Inspection:
    """Add the file that the job must write, with the variables in its path filled in.

    `produces` is the option as the user wrote it, such as `$BACKUPS/db.sql`. If a variable is not
    set, the inspection gets a fault that says so.
    """
    try:
        path = expand_path(produces, _Variables(process.variables))
    except UnknownValueError as unset:
        return inspection._replace(produces=produces, products_fault=f"{unset} is not set")
    return inspection._replace(produces=os.path.normpath(os.path.join(directory, path)))


class _Variables(Mapping[str, str]):
    """A process's variables as text. Each is decoded only when asked for, since few ever are."""

    def __init__(self, encoded: Mapping[bytes, bytes]) -> None:
        self._encoded = encoded

    def __getitem__(self, name: str) -> str:
        return os.fsdecode(self._encoded[os.fsencode(name)])

    def __iter__(self) -> Iterator[str]:
        return map(os.fsdecode, self._encoded)

    def __len__(self) -> int:
        return len(self._encoded)
