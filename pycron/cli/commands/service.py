"""Implements `pycron service install`, which sets the scheduler up as a systemd service."""

import os
import time
from typing import Annotated

import typer

from pycron.cli import flags, render
from pycron.compat.files import save
from pycron.compat.systemd import Unit
from pycron.config.dialects import get_dialect
from pycron.config.places import default_crontab
from pycron.errors import UsageError
from pycron.schedule.zones import default_zone
from pycron.text import one_line


def service(
    action: Annotated[str, typer.Argument(metavar="install", help="The only action.")],
    paths: flags.Files = None,
    for_user: Annotated[
        bool, typer.Option("--user", help="Install it for your user, not for the system.")
    ] = False,
    only_print: Annotated[
        bool, typer.Option("--print", help="Show the unit, and change nothing.")
    ] = False,
    force: flags.Force = False,
    system: flags.System = False,
    tz: flags.Tz = None,
    dialect: flags.Dialect = "pycron",
    state_dir: flags.StateDir = None,
) -> None:
    """Install the scheduler as a systemd service.

    It writes the unit file, enables it and starts it.

    \b
    Examples:
      pycron service install --user --print
    """
    if action != "install":
        raise UsageError(f"unknown action '{action}'", "use `pycron service install`")
    named = paths or [default_crontab()]
    if "-" in named:
        raise UsageError("a service cannot read its crontab from standard input")
    files = list(map(os.path.abspath, named))
    run_arguments = list(files)
    if system:
        run_arguments.append("--system")
    if tz:
        default_zone(tz)  # checks it, before anything is printed or made
        run_arguments += "--tz", tz
    if get_dialect(dialect).name != "pycron":
        run_arguments += "--dialect", dialect
    unit = Unit(run_arguments, state_dir, for_user)
    # Someone who names files from another folder may expect the jobs to start in that folder.
    if paths and os.getcwd() != os.path.realpath(os.path.expanduser("~")):
        render.warn("the service's jobs will start in the home directory, unless they set `cwd`")
    if only_print:
        print(unit.text, end="")
        return
    unit.check_can_install(force)
    lacks_default_crontab = not paths and not os.path.lexists(files[0])
    if lacks_default_crontab:
        save(files[0], "")
        print(one_line(f"Made an empty {files[0]}; add jobs with `pycron edit`"))
    flags.load_or_exit(files, time.time(), system=system, dialect=dialect, tz=tz)  # only to check
    for step in unit.install():
        print(step, flush=True)
