"""Flags that mean the same on every command, and reading their values."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pycron.cli.parsing import argument, option
from pycron.errors import PycronError, UsageError

if TYPE_CHECKING:
    from pycron.config.load import Loaded

T = TypeVar("T")


def _redis_from_file() -> str | None:
    if not os.environ.get("PYCRON_REDIS_FILE"):
        return None
    from pycron.config.secret_files import given_credential

    return given_credential("PYCRON_REDIS")


Json = Annotated[bool, option("--json", "Print JSON.")]
StateDir = Annotated[str | None, option("--state-dir", "Where the journal is.", "DIR", env=True)]
Redis = Annotated[
    str | None,
    option("--redis", "The cluster's Redis.", "URL", env=True, otherwise=_redis_from_file),
]
Cluster = Annotated[str | None, option("--cluster", "The cluster's name.", "NAME", env=True)]
Tz = Annotated[
    str | None, option("--tz", "The time zone; else TZ, else the system's.", "ZONE", env=True)
]
System = Annotated[bool, option("--system", "Crontabs have a user column.", env=True)]
Dialect = Annotated[
    str, option("--dialect", "Read as debian, cronie, busybox or supercronic.", "NAME", env=True)
]
From = Annotated[str | None, option("--from", "Look from this time instead of now.", "TIME")]
Options = Annotated[
    list[str] | None, option("-o --option", "A default for any job option.", "KEY=VALUE", env=True)
]
MaxParallel = Annotated[
    int | None, option("--max-parallel", "Most runs at once.", "N", env=True, least=1)
]
Notify = Annotated[
    list[str] | None, option("--notify", "Send alerts to this URL.", "URL", env=True)
]
NotifyCommand = Annotated[
    str | None, option("--notify-command", "Send alerts to this shell hook.", "COMMAND", env=True)
]
WebPath = Annotated[
    str | None, option("--web-path", "Serve the dashboard under this path.", "PATH", env=True)
]
ReadOnly = Annotated[bool, option("--read-only", "The dashboard may only look.", env=True)]
Wait = Annotated[bool, option("--wait", "Show the output, and exit with its status.")]
Follow = Annotated[bool, option("-f --follow", "Keep printing as more happens.")]
For = Annotated[str | None, option("--for", "Only for this long.", "DURATION")]
Force = Annotated[bool, option("--force", "Replace what is there already.")]
Files = Annotated[
    list[str] | None,
    argument(
        "[FILE...]", "Crontabs, TOML files, folders, or - for stdin; else the default crontab."
    ),
]
JobName = Annotated[str, argument("JOB", "A job's name, or a unique start of it.")]
AnyJob = Annotated[str | None, argument("[JOB]", "A job's name, or a unique start of it.")]


def read(flag: str, parse: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    try:
        return parse(*arguments, **keywords)
    except PycronError as error:
        raise UsageError(
            f"{flag}: {error.message.removeprefix(flag[2:] + ': ')}", error.hint
        ) from None


def not_both(first: str, is_first: object, second: str, is_second: object) -> None:
    if is_first and is_second:
        raise UsageError(f"{first} and {second} cannot be combined")


def job_options(pairs: Sequence[str], **named: Any) -> dict[str, Any]:
    """Checked job options from `-o KEY=VALUE` and from flags of their own."""
    from pycron.model.options import read_options

    options = {key.replace("_", "-"): value for key, value in named.items() if value}
    for key, value in options.items():
        read(f"--{key}", read_options, {key: value})
    for pair in pairs:
        key, has_value, options[key] = pair.partition("=")
        if not has_value or key == "name":
            raise UsageError("--option takes KEY=VALUE, for any job option but name")
        read("--option", read_options, {key: options[key]})
    return options


def load_or_exit(paths: Sequence[str], now: float, **settings: Any) -> "Loaded":
    from pycron.config.load import Loader
    from pycron.model.settings import Settings

    loaded = Loader(Settings(paths, **settings)).load(int(now))
    if loaded.errors:
        print(*loaded.errors, sep="\n", file=sys.stderr)
        raise SystemExit(1)
    return loaded
