"""Implements `pycron convert`, which turns a crontab into TOML."""

import sys
import time
from typing import Annotated

import typer

from pycron.cli import flags
from pycron.config.source import Source
from pycron.config.toml import write_toml
from pycron.errors import UsageError


def convert(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A crontab, or - for stdin.")],
    system: flags.System = False,
    dialect: Annotated[
        str, typer.Option("--dialect", metavar="NAME", envvar="PYCRON_DIALECT", hidden=True)
    ] = "pycron",
) -> None:
    """Print a crontab's jobs as TOML.

    The jobs keep their names, and behave as before.

    \b
    Examples:
      pycron convert crontab.txt > converted.toml
    """
    if dialect != "pycron":
        hint = f"first make the changes that `pycron check --compare {dialect}` lists"
        raise UsageError("convert reads only pycron's own dialect", hint)
    jobs = flags.load_or_exit([file], time.time(), system=system).jobs.values()
    if any(Source(job.origin.path).is_toml for job in jobs):
        raise UsageError(f"{file} is TOML already")
    sys.stdout.buffer.write(write_toml(jobs).encode())
