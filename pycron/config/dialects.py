"""Describes each dialect: the way in which one cron, such as Debian's, reads a crontab."""

from typing import Literal, NamedTuple

from pycron.errors import UsageError
from pycron.model.options import Overlap
from pycron.schedule.parse import NATIVE, Syntax
from pycron.text import listing


class Dialect(NamedTuple):
    """Holds the switches that make the parser read a crontab as one cron does."""

    name: str
    syntax: Syntax = NATIVE  # of schedules
    # Whether a `%` ends the command and starts its input: unless it is quoted, always, or never.
    percent: Literal["unless-quoted", "input", "literal"] = "unless-quoted"
    halves_backslashes: bool = False  # `\\` in a command becomes `\`
    joins_lines: bool = False  # a line that ends in `\` goes on in the next
    only_variables: tuple[str, ...] | None = None  # if given, any other variable is ignored
    whole_file_variables: bool = False  # a variable also reaches the jobs above it
    reads_cron_tz: bool = True
    reads_random_delay: bool = True
    any_variable_name: bool = False  # even one that no shell would accept
    expands_addresses: bool = False  # `$NAME` is filled in within MAILTO and MAILFROM
    # A job's working directory. With "home" it is the user's home, and with "scheduler" it is the
    # scheduler's own. With "named-home" it is the home only if the job names a user or sets HOME.
    starts_in: Literal["named-home", "home", "scheduler"] = "named-home"
    overlap: Overlap = Overlap.ALLOW  # the default of the `overlap` option
    survives_bad_lines: bool = False  # a file's other jobs load in spite of a bad line
    shares_environment: bool = False  # other users' jobs inherit the scheduler's variables too


PYCRON = Dialect("pycron")
_DEBIAN = Dialect(
    "debian",
    Syntax(sixth_field=None, program="debian"),
    percent="input",
    halves_backslashes=True,
    reads_cron_tz=False,
    reads_random_delay=False,
    any_variable_name=True,
    starts_in="home",
    survives_bad_lines=True,
)
_OTHERS = (
    _DEBIAN,
    _DEBIAN._replace(
        name="cronie",
        syntax=Syntax(sixth_field=None, program="cronie"),
        halves_backslashes=False,
        reads_cron_tz=True,
        reads_random_delay=True,
        expands_addresses=True,
    ),
    _DEBIAN._replace(
        name="busybox",
        syntax=Syntax(sixth_field=None, day_rule="full", program="busybox"),
        percent="literal",
        halves_backslashes=False,
        joins_lines=True,
        shares_environment=True,
        only_variables=("SHELL", "PATH", "MAILTO"),
        overlap=Overlap.SKIP,
    ),
    Dialect(
        "supercronic",
        Syntax(sixth_field="year", day_rule="bare-star", program="supercronic"),
        percent="literal",
        whole_file_variables=True,
        reads_random_delay=False,
        any_variable_name=True,
        starts_in="scheduler",
        overlap=Overlap.SKIP,
    ),
)
DIALECTS = {dialect.name: dialect for dialect in (PYCRON, *_OTHERS)}


def get_dialect(name: str) -> Dialect:
    if name not in DIALECTS:
        raise UsageError(f"unknown dialect '{name}'", f"use {listing(list(DIALECTS), 'or')}")
    return DIALECTS[name]
