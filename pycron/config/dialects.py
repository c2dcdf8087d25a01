"""How each cron reads a crontab: a record of switches over the one parser."""

from typing import Literal, NamedTuple

from pycron.errors import UsageError
from pycron.model.options import Overlap
from pycron.schedule.parse import NATIVE, Syntax
from pycron.text import listing


class Dialect(NamedTuple):
    """Holds the switches that make the parser read a crontab as one cron does."""

    name: str
    syntax: Syntax = NATIVE
    percent: Literal["unless-quoted", "input", "literal"] = "unless-quoted"
    halves_backslashes: bool = False
    joins_lines: bool = False
    only_variables: tuple[str, ...] | None = None
    whole_file_variables: bool = False
    reads_cron_tz: bool = True
    reads_random_delay: bool = True
    any_variable_name: bool = False
    expands_addresses: bool = False
    starts_in: Literal["named-home", "home", "scheduler"] = "named-home"
    overlap: Overlap = Overlap.ALLOW
    survives_bad_lines: bool = False
    shares_environment: bool = False  # with the jobs of other users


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
