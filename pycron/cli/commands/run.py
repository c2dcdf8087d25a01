"""Implements `pycron run`, which reads the flags and replaces this process with the scheduler."""

import re
import sys
from typing import Annotated, Any

import typer

from pycron.cli import flags
from pycron.cli.flags import parse_flag
from pycron.config.dialects import get_dialect
from pycron.config.places import named_or_default
from pycron.config.problems import Report
from pycron.daemon.launch import become_scheduler
from pycron.endpoints.token import announce
from pycron.errors import PycronError, UsageError
from pycron.log import strays
from pycron.model.option_kinds import NAME
from pycron.model.run import FOREVER
from pycron.model.settings import Settings, parse_web_path
from pycron.schedule.zones import default_zone
from pycron.units import parse_duration, parse_size

_LOG_FORMATS = ("text", "json", "logfmt")
_WEB_URL = r"https?://([\w.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(/[\w.~%:/-]*)?"


def run(
    ctx: typer.Context,
    paths: flags.Files = None,
    system: flags.System = False,
    tz: flags.Tz = None,
    dialect: flags.Dialect = "pycron",
    timeout: Annotated[
        str | None,
        typer.Option(
            "--timeout",
            metavar="DURATION",
            envvar="PYCRON_TIMEOUT",
            help="The jobs' default timeout.",
        ),
    ] = None,
    overlap: Annotated[
        str | None,
        typer.Option(
            "--overlap",
            metavar="POLICY",
            envvar="PYCRON_OVERLAP",
            help="What to do if a job is due while it still runs: allow, skip, queue or replace.",
            autocompletion=lambda: ("allow", "skip", "queue", "replace"),
        ),
    ] = None,
    options: flags.Options = None,
    max_parallel: flags.MaxParallel = None,
    max_tasks: Annotated[
        int | None,
        typer.Option(
            "--max-tasks",
            metavar="N",
            envvar="PYCRON_MAX_TASKS",
            help="Allow at most N one-off tasks at once. The default is the number of CPUs.",
            parser=flags.whole_number(least=1),
        ),
    ] = None,
    grace: Annotated[
        str,
        typer.Option(
            "--grace",
            metavar="DURATION",
            envvar="PYCRON_GRACE",
            help="When stopping, wait this long for running jobs. It may be 'forever'.",
        ),
    ] = "4s",
    keep_env: Annotated[
        bool,
        typer.Option(
            "--keep-env",
            envvar="PYCRON_KEEP_ENV",
            help="Pass the scheduler's environment to other users' jobs too.",
        ),
    ] = False,
    state_dir: flags.StateDir = None,
    keep: Annotated[
        int | None,
        typer.Option(
            "--keep",
            metavar="N",
            envvar="PYCRON_KEEP",
            help="Keep each job's last N runs. By default: 1,000, or a day's if that is more.",
            parser=flags.whole_number(least=1),
        ),
    ] = None,
    keep_failures: Annotated[
        int,
        typer.Option(
            "--keep-failures",
            metavar="N",
            envvar="PYCRON_KEEP_FAILURES",
            help="Keep each job's last N failures.",
            parser=flags.whole_number(),
        ),
    ] = 100,
    max_journal_size: Annotated[
        str,
        typer.Option(
            "--max-journal-size",
            metavar="SIZE",
            envvar="PYCRON_MAX_JOURNAL_SIZE",
            help="The most disk space that the history may take.",
        ),
    ] = "256M",
    log_format: Annotated[
        str,
        typer.Option(
            "--log-format",
            metavar="FORMAT",
            envvar="PYCRON_LOG_FORMAT",
            help="text, json or logfmt.",
            autocompletion=lambda: _LOG_FORMATS,
        ),
    ] = "text",
    passthrough: Annotated[
        bool,
        typer.Option(
            "--passthrough",
            envvar="PYCRON_PASSTHROUGH",
            help="Print jobs' output as it is, not as log lines.",
        ),
    ] = False,
    quiet: Annotated[
        bool,
        typer.Option("-q", "--quiet", envvar="PYCRON_QUIET", help="Log only warnings and errors."),
    ] = False,
    debug: Annotated[
        bool, typer.Option("--debug", envvar="PYCRON_DEBUG", help="Log queueing and requests too.")
    ] = False,
    notify: flags.Notify = None,
    notify_command: flags.NotifyCommand = None,
    heartbeat: Annotated[
        str | None,
        typer.Option(
            "--heartbeat",
            metavar="URL",
            envvar="PYCRON_HEARTBEAT",
            help="Request this URL each minute while healthy.",
        ),
    ] = None,
    metrics: Annotated[
        str | None,
        typer.Option(
            "--metrics",
            metavar="HOST:PORT",
            envvar="PYCRON_METRICS",
            help="Serve Prometheus metrics.",
        ),
    ] = None,
    web: Annotated[
        str | None,
        typer.Option(
            "--web", metavar="HOST:PORT", envvar="PYCRON_WEB", help="Serve the dashboard."
        ),
    ] = None,
    web_path: flags.WebPath = None,
    web_url: Annotated[
        str | None,
        typer.Option(
            "--web-url",
            metavar="URL",
            envvar="PYCRON_WEB_URL",
            help="The dashboard's address, to use in links.",
        ),
    ] = None,
    read_only: flags.ReadOnly = False,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    node: Annotated[
        str | None,
        typer.Option(
            "--node",
            metavar="NAME",
            envvar="PYCRON_NODE",
            help="This node's name. The default is the host name.",
        ),
    ] = None,
    tags: Annotated[
        str | None,
        typer.Option(
            "--tags",
            metavar="A,B",
            envvar="PYCRON_TAGS",
            help="Labels for this node, which jobs can require.",
        ),
    ] = None,
    accept_tasks: Annotated[
        bool,
        typer.Option(
            "--accept-tasks", envvar="PYCRON_ACCEPT_TASKS", help="Run the cluster's one-off tasks."
        ),
    ] = False,
    shard: Annotated[
        str | None,
        typer.Option(
            "--shard",
            metavar="I/N",
            envvar="PYCRON_SHARD",
            help="Split the jobs between N machines without Redis, and run part I, counted from 0.",
        ),
    ] = None,
    fleet: flags.Fleet = None,
    silent_after: Annotated[
        str,
        typer.Option(
            "--silent-after",
            metavar="DURATION",
            envvar="PYCRON_SILENT_AFTER",
            help="The fleet alerts if this machine has not reported for this long.",
        ),
    ] = "2m",
    ephemeral: Annotated[
        bool,
        typer.Option(
            "--ephemeral",
            envvar="PYCRON_EPHEMERAL",
            help="When this machine has gone, let the fleet forget it if others run its jobs.",
        ),
    ] = False,
) -> None:
    """Run the scheduler in the foreground.

    Every flag can also be set by a variable: --log-format is PYCRON_LOG_FORMAT.

    \b
    Examples:
      pycron run crontab.txt
      pycron run --timeout 1h --overlap skip crontab.txt jobs.toml
    """
    if log_format not in _LOG_FORMATS:
        raise UsageError(f"--log-format: '{log_format}' is not text, json or logfmt")
    journal_size = parse_flag("--max-journal-size", parse_size, max_journal_size)
    if journal_size < 1 << 20:
        raise UsageError("--max-journal-size: it must be at least 1M")
    silence_limit = parse_flag("--silent-after", parse_duration, silent_after)
    if silence_limit < 1:
        raise UsageError("--silent-after: it must be at least 1s")
    settings = Settings(
        paths=named_or_default(paths),
        system=system,
        dialect=get_dialect(dialect).name,
        tz=default_zone(tz).name if tz else None,
        defaults=flags.job_options(
            options or [],
            timeout=timeout,
            overlap=overlap,
            notify=notify,
            notify_command=notify_command,
        ),
        shard=_parse_shard(shard) if shard else None,
        keep_env=keep_env,
        max_parallel=max_parallel,
        max_tasks=max_tasks,
        grace=FOREVER if grace == "forever" else parse_flag("--grace", parse_duration, grace),
        state_dir=state_dir,
        keep=keep,
        keep_failures=keep_failures,
        max_journal_size=journal_size,
        log_format=log_format,
        log_level=_log_level(debug, quiet),
        passthrough=passthrough,
        heartbeat=heartbeat and _check_heartbeat(heartbeat),
        metrics=metrics,
        web=web,
        web_path=parse_web_path(web_path),
        web_url=_parse_web_url(web_url) if web_url else None,
        read_only=read_only,
        redis=redis,
        cluster=cluster,
        node=node and parse_flag("--node", NAME.read, node),
        tags=(tags or "").replace(",", " ").split(),
        accept_tasks=accept_tasks,
        fleet=fleet,
        silent_after=silence_limit,
        ephemeral=ephemeral,
    )
    if ctx.obj:  # `pycron compat` has called this command, and passes another cron's settings
        settings = _with_overrides(settings, ctx.obj)
    strays.capture(settings)  # if the log is JSON, what goes to stderr from here on is JSON too
    become_scheduler(settings, before_exec=_show_sign_in)


def _with_overrides(settings: Settings, overrides: dict[str, Any]) -> Settings:
    """Return the settings with these fields replaced. The jobs' default options are merged."""
    defaults = {**settings.defaults, **overrides.get("defaults", {})}
    return settings._replace(**overrides)._replace(defaults=defaults)


def _log_level(debug: bool, quiet: bool) -> str:
    if debug:
        return "debug"
    return "warning" if quiet else "info"


def _check_heartbeat(url: str) -> str:
    """Return the URL if it can be pinged, and raise a usage error if not."""
    # These are slow to load, and the scheduler's start waits for this process.
    from pycron.notify.messages import heartbeat_job
    from pycron.notify.targets import UrlChecker

    # The URL is checked as the `ping-success` option of a made-up job.
    check_urls = UrlChecker(running=True)
    try:
        check_urls(heartbeat_job(url), Report("--heartbeat"))
    except PycronError as error:
        cause = error.message.removeprefix("ping-success: ")
        raise UsageError(f"--heartbeat: {cause}", error.hint) from None
    return url


def _parse_web_url(text: str) -> str:
    """Check the value of --web-url, and return it without a trailing slash."""
    if not re.fullmatch(_WEB_URL, text):
        # The text is not quoted, since it may hold a password or the dashboard's token.
        raise UsageError(
            "--web-url: expected http:// or https://, a host, and at most a port and a path",
            "for example: https://ops.example.com/cron",
        )
    return text.rstrip("/")


def _parse_shard(text: str) -> tuple[int, int]:
    """Parse the value of --shard, such as "0/3", into this machine's index and the total."""
    found = re.fullmatch("([0-9]{1,6})/([0-9]{1,6})", text)
    if not found or int(found[1]) >= int(found[2]):
        raise UsageError(
            f"--shard: '{text}' is not I/N with I below N", "three nodes are 0/3, 1/3 and 2/3"
        )
    return int(found[1]), int(found[2])


def _show_sign_in(settings: Settings) -> None:
    """Print how to sign in to the dashboard, if one will be served."""
    if settings.web and settings.state_dir:
        print(announce(settings.state_dir, settings.web, settings.web_path), file=sys.stderr)
