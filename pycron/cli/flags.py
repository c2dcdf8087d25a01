"""Declares the flags and arguments that several commands share, and parses their values."""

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
    """Return job names for the Tab key, from the scheduler that the flags so far point to."""
    # Imported here, since they are slow to load and commands such as `pycron check` never need
    # them.
    from pycron.client.connection import Connection
    from pycron.client.names import job_names

    state_dir = ctx.params.get("state_dir")
    redis = ctx.params.get("redis")
    cluster = ctx.params.get("cluster")
    with (
        contextlib.suppress(PycronError, OSError),
        Connection(state_dir, redis, cluster) as connection,
    ):
        return job_names(connection)
    return []


def _or_redis_from_file(url: str | None) -> str | None:
    """Return the URL that was given, or else the one in the file that PYCRON_REDIS_FILE names."""
    if url is None:  # an empty --redis also counts as given, and means no cluster
        return given_credential("PYCRON_REDIS") or None
    return url


def _or_fleet_from_file(url: str | None) -> str | None:
    """Return the URL that was given, or else the one in the file that PYCRON_FLEET_FILE names."""
    return url or given_credential("PYCRON_FLEET") or None


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
StateDir = Annotated[
    str | None,
    typer.Option(
        "--state-dir",
        metavar="DIR",
        envvar="PYCRON_STATE_DIR",
        help="The folder that holds the scheduler's history.",
    ),
]
Redis = Annotated[
    str | None,
    typer.Option(
        "--redis",
        metavar="URL",
        envvar="PYCRON_REDIS",
        help="The Redis server that the cluster shares.",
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
        help="The time zone. The default is TZ, or the system's.",
    ),
]
System = Annotated[
    bool,
    typer.Option(
        "--system", envvar="PYCRON_SYSTEM", help="Crontabs have a user column, like /etc/crontab."
    ),
]
Dialect = Annotated[
    str,
    typer.Option(
        "--dialect",
        metavar="NAME",
        envvar="PYCRON_DIALECT",
        help="Read crontabs as this cron would: debian, cronie, busybox or supercronic.",
        autocompletion=lambda: OTHER_CRONS,
    ),
]
From = Annotated[
    str | None, typer.Option("--from", metavar="TIME", help="Look from this time instead of now.")
]
Since = Annotated[
    str | None,
    typer.Option(
        "--since",
        metavar="TIME",
        help="Show all from this time on, such as 2h, today or yesterday.",
    ),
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
        help="Set the default of any job option.",
    ),
]
MaxParallel = Annotated[
    int | None,
    typer.Option(
        "--max-parallel",
        metavar="N",
        envvar="PYCRON_MAX_PARALLEL",
        help="Allow at most N runs at once.",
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
        help="Send alerts to this shell command.",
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
    typer.Option(
        "--read-only", envvar="PYCRON_READ_ONLY", help="Do not let the dashboard change anything."
    ),
]
Wait = Annotated[
    bool,
    typer.Option("--wait", help="Wait for the run, show its output, and exit with its status."),
]
Follow = Annotated[bool, typer.Option("-f", "--follow", help="Keep printing as more happens.")]
For = Annotated[str | None, typer.Option("--for", metavar="DURATION", help="Only for this long.")]
Force = Annotated[bool, typer.Option("--force", help="Replace what is there already.")]
Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE...]",
        help="Crontabs, TOML files, folders, or - for stdin. If none, the default crontab.",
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


def parse_flag(flag: str, parse: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    """Parse a flag's value by calling `parse`. If that fails, the error names the flag."""
    try:
        return parse(*arguments, **keywords)
    except PycronError as error:
        # An error about a job's option starts with that option's name, which the flag replaces.
        option_name = flag.removeprefix("--")
        complaint = error.message.removeprefix(f"{option_name}: ")
        raise UsageError(f"{flag}: {complaint}", error.hint) from None


def read_period(
    since: str | None, until: str | None, zone: Zone, *, follow: bool = False
) -> Period:
    """Return the period that --since and --until describe."""
    not_both("--until", until, "--follow", follow)
    return times.read_period(since, until, zone, dashes="--")  # so that errors name the flags


def not_both(first: str, first_value: object, second: str, second_value: object) -> None:
    """Refuse two flags that exclude each other, if both were given."""
    if first_value and second_value:
        raise UsageError(f"{first} and {second} cannot be combined")


def job_options(pairs: Sequence[str], **named: Any) -> dict[str, Any]:
    """Check the job options on a command line, and return them unparsed: {"retry-delay": "5m"}.

    `named` are the values of flags such as --timeout, and `pairs` are those of `-o KEY=VALUE`. A
    pair replaces an earlier value, except that it adds to an option which takes a list.
    """
    options = {key.replace("_", "-"): value for key, value in named.items() if value}
    parsed: dict[str, Any] = {}  # the same options once parsed, in which lists can be joined

    def check_and_add(flag: str, key: str, value: Any) -> None:
        field, parsed_value = parse_flag(flag, read_value, key, value)
        add_option(parsed, field, parsed_value)

    for key, value in options.items():
        check_and_add(f"--{key}", key, value)
    for pair in pairs:
        key, has_value, value = pair.partition("=")
        if not has_value or key == "name":
            raise UsageError("--option takes KEY=VALUE, for any job option but name")
        check_and_add("--option", key, value)
        option = OPTIONS[key.replace("_", "-")]
        if option.is_list:  # turn the joined list back into the form in which a user writes it
            options[option.key] = option.kind.write(parsed[option.field])
        else:
            options[option.key] = value
    return options


def load_or_exit(paths: Sequence[str], now: float, **settings: Any) -> "Loaded":
    """Load the files' jobs, or print their errors and exit 1."""
    from pycron.config.load import Loader  # slow to load, and most commands read no file

    loaded = Loader(Settings(paths, **settings)).load(int(now))
    if loaded.errors:
        print(*loaded.errors, sep="\n", file=sys.stderr)
        raise SystemExit(1)
    return loaded
