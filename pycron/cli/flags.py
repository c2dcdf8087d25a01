"""Flags that mean the same on every command, and reading their values."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from pycron.client import times
from pycron.config.secret_files import given_credential
from pycron.errors import PycronError, UsageError
from pycron.model.filters import Period
from pycron.model.options import OPTIONS, add_option, read_value
from pycron.model.settings import Settings
from pycron.schedule.zones import Zone

if TYPE_CHECKING:
    from pycron.config.load import Loaded

T = TypeVar("T")

OTHER_CRONS = ("debian", "cronie", "busybox", "supercronic")


def whole_number(least: int = 0, most: int = 10**9) -> Callable[[str], int]:
    """Return a parser, for `typer.Option`, of the whole numbers in a range."""

    def parse(text: str) -> int:
        with contextlib.suppress(ValueError):
            if least <= int(text) <= most:
                return int(text)
        raise typer.BadParameter(f"'{text}' is not a whole number from {least} to {most:,}")

    return parse


def complete_job(ctx: typer.Context) -> list[str]:
    """Return the names for the Tab key: the jobs of the scheduler that the flags so far pick."""
    # These are slow to load, and `next` and `check` need neither.
    from pycron.client.connection import Connection
    from pycron.client.names import job_names

    place = (ctx.params.get(key) for key in ("state_dir", "redis", "cluster"))
    with contextlib.suppress(PycronError, OSError), Connection(*place) as connection:
        return job_names(connection)
    return []


def _or_redis_from_file(url: str | None) -> str | None:
    if url is None:
        return given_credential("PYCRON_REDIS") or None
    return url


def _or_fleet_from_file(url: str | None) -> str | None:
    return url or given_credential("PYCRON_FLEET") or None


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
StateDir = Annotated[
    str | None,
    typer.Option(
        "--state-dir", metavar="DIR", envvar="PYCRON_STATE_DIR", help="Where the journal is."
    ),
]
Redis = Annotated[
    str | None,
    typer.Option(
        "--redis",
        metavar="URL",
        envvar="PYCRON_REDIS",
        help="The cluster's Redis.",
        callback=_or_redis_from_file,
    ),
]
Fleet = Annotated[
    str | None,
    typer.Option(
        "--fleet",
        metavar="URL",
        envvar="PYCRON_FLEET",
        help="The Redis that the fleet's machines report to.",
        callback=_or_fleet_from_file,
    ),
]
Cluster = Annotated[
    str | None,
    typer.Option("--cluster", metavar="NAME", envvar="PYCRON_CLUSTER", help="The cluster's name."),
]
Tz = Annotated[
    str | None,
    typer.Option(
        "--tz",
        metavar="ZONE",
        envvar="PYCRON_TZ",
        help="The time zone; else TZ, else the system's.",
    ),
]
System = Annotated[
    bool, typer.Option("--system", envvar="PYCRON_SYSTEM", help="Crontabs have a user column.")
]
Dialect = Annotated[
    str,
    typer.Option(
        "--dialect",
        metavar="NAME",
        envvar="PYCRON_DIALECT",
        help="Read as debian, cronie, busybox or supercronic.",
        autocompletion=lambda: OTHER_CRONS,
    ),
]
From = Annotated[
    str | None, typer.Option("--from", metavar="TIME", help="Look from this time instead of now.")
]
Since = Annotated[
    str | None,
    typer.Option("--since", metavar="TIME", help="All from a time, 2h ago, today or yesterday."),
]
Until = Annotated[
    str | None, typer.Option("--until", metavar="TIME", help="Only before this time.")
]
Options = Annotated[
    list[str] | None,
    typer.Option(
        "-o",
        "--option",
        metavar="KEY=VALUE",
        envvar="PYCRON_OPTION",
        help="A default for any job option.",
    ),
]
MaxParallel = Annotated[
    int | None,
    typer.Option(
        "--max-parallel",
        metavar="N",
        envvar="PYCRON_MAX_PARALLEL",
        help="Most runs at once.",
        parser=whole_number(least=1),
    ),
]
Notify = Annotated[
    list[str] | None,
    typer.Option(
        "--notify", metavar="URL", envvar="PYCRON_NOTIFY", help="Send alerts to this URL."
    ),
]
NotifyCommand = Annotated[
    str | None,
    typer.Option(
        "--notify-command",
        metavar="COMMAND",
        envvar="PYCRON_NOTIFY_COMMAND",
        help="Send alerts to this shell hook.",
    ),
]
WebPath = Annotated[
    str | None,
    typer.Option(
        "--web-path",
        metavar="PATH",
        envvar="PYCRON_WEB_PATH",
        help="Serve the dashboard under this path.",
    ),
]
ReadOnly = Annotated[
    bool,
    typer.Option("--read-only", envvar="PYCRON_READ_ONLY", help="The dashboard may only look."),
]
Wait = Annotated[bool, typer.Option("--wait", help="Show the output, and exit with its status.")]
Follow = Annotated[bool, typer.Option("-f", "--follow", help="Keep printing as more happens.")]
For = Annotated[str | None, typer.Option("--for", metavar="DURATION", help="Only for this long.")]
Force = Annotated[bool, typer.Option("--force", help="Replace what is there already.")]
Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE...]",
        help="Crontabs, TOML files, folders, or - for stdin; else the default crontab.",
    ),
]
JobName = Annotated[
    str,
    typer.Argument(
        metavar="JOB", help="A job's name, or a unique start of it.", autocompletion=complete_job
    ),
]
AnyJob = Annotated[
    str | None,
    typer.Argument(
        metavar="[JOB]", help="A job's name, or a unique start of it.", autocompletion=complete_job
    ),
]


def read(flag: str, parse: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    """Call `parse`, and turn its error into a usage error that names the flag."""
    try:
        return parse(*arguments, **keywords)
    except PycronError as error:
        complaint = error.message.removeprefix(f"{flag.removeprefix('--')}: ")
        raise UsageError(f"{flag}: {complaint}", error.hint) from None


def read_period(
    since: str | None, until: str | None, zone: Zone, *, follow: bool = False
) -> Period:
    """Return the period that --since and --until describe."""
    not_both("--until", until, "--follow", follow)
    return times.read_period(since, until, zone, "--")


def not_both(first: str, is_first: object, second: str, is_second: object) -> None:
    """Refuse two flags that exclude each other, if both were given."""
    if is_first and is_second:
        raise UsageError(f"{first} and {second} cannot be combined")


def job_options(pairs: Sequence[str], **named: Any) -> dict[str, Any]:
    """Check and merge the job options of `-o KEY=VALUE` and those with flags of their own."""
    options = {key.replace("_", "-"): value for key, value in named.items() if value}
    fields: dict[str, Any] = {}
    for key, value in options.items():
        add_option(fields, *read(f"--{key}", read_value, key, value))
    for pair in pairs:
        key, has_value, value = pair.partition("=")
        if not has_value or key == "name":
            raise UsageError("--option takes KEY=VALUE, for any job option but name")
        add_option(fields, *read("--option", read_value, key, value))
        option = OPTIONS[key.replace("_", "-")]
        options[option.key] = option.kind.write(fields[option.field]) if option.is_list else value
    return options


def load_or_exit(paths: Sequence[str], now: float, **settings: Any) -> "Loaded":
    """Load the files' jobs, or print their errors and exit 1."""
    from pycron.config.load import Loader  # slow to load, and most commands read no file

    loaded = Loader(Settings(paths, **settings)).load(int(now))
    if loaded.errors:
        print(*loaded.errors, sep="\n", file=sys.stderr)
        raise SystemExit(1)
    return loaded
