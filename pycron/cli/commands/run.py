"""`pycron run`: reads the flags, and replaces this process with the scheduler."""

import re
import sys
from typing import Annotated, Any

from pycron.cli import flags
from pycron.cli.flags import read
from pycron.cli.parsing import option
from pycron.config.dialects import get_dialect
from pycron.config.places import named_or_default
from pycron.daemon.launch import become_scheduler
from pycron.errors import PycronError, UsageError
from pycron.log import strays
from pycron.model.options import NAME
from pycron.model.run import FOREVER
from pycron.model.settings import Settings, parse_web_path
from pycron.schedule.zones import default_zone
from pycron.units import parse_duration, parse_size

Text = str | None


def _setting(names: str, text: str, metavar: str = "", **more: Any) -> object:
    return option(names, text, metavar, env=True, **more)


def run(
    paths: flags.Files = None,
    system: flags.System = False,
    tz: flags.Tz = None,
    dialect: flags.Dialect = "pycron",
    timeout: Annotated[
        Text, _setting("--timeout", "The jobs' default timeout.", "DURATION")
    ] = None,
    overlap: Annotated[
        Text, _setting("--overlap", "allow, skip, queue or replace.", "POLICY")
    ] = None,
    options: flags.Options = None,
    max_parallel: flags.MaxParallel = None,
    max_tasks: Annotated[
        int | None, _setting("--max-tasks", "Most tasks at once; else the CPU count.", "N", least=1)
    ] = None,
    grace: Annotated[
        str, _setting("--grace", "Wait for jobs on stop, or forever.", "DURATION")
    ] = "4s",
    keep_env: Annotated[
        bool, _setting("--keep-env", "Give other users' jobs our environment.")
    ] = False,
    state_dir: flags.StateDir = None,
    keep: Annotated[
        int | None,
        _setting("--keep", "Runs kept for each job; else 1,000 or a day's.", "N", least=1),
    ] = None,
    keep_failures: Annotated[
        int, _setting("--keep-failures", "Failures kept for each job.", "N")
    ] = 100,
    max_journal_size: Annotated[
        str, _setting("--max-journal-size", "Its limit on disk.", "SIZE")
    ] = "256M",
    log_format: Annotated[
        str, _setting("--log-format", "text, json or logfmt.", "FORMAT")
    ] = "text",
    passthrough: Annotated[
        bool, _setting("--passthrough", "Leave jobs' output untouched.")
    ] = False,
    quiet: Annotated[bool, _setting("-q --quiet", "Log only warnings and errors.")] = False,
    debug: Annotated[bool, _setting("--debug", "Log queueing and requests too.")] = False,
    notify: flags.Notify = None,
    notify_command: flags.NotifyCommand = None,
    heartbeat: Annotated[
        Text, _setting("--heartbeat", "Request this each minute while healthy.", "URL")
    ] = None,
    metrics: Annotated[
        Text, _setting("--metrics", "Serve Prometheus metrics.", "HOST:PORT")
    ] = None,
    web: Annotated[Text, _setting("--web", "Serve the dashboard.", "HOST:PORT")] = None,
    web_path: flags.WebPath = None,
    read_only: flags.ReadOnly = False,
    redis: flags.Redis = None,
    cluster: flags.Cluster = None,
    node: Annotated[Text, _setting("--node", "This node's name; else the host's.", "NAME")] = None,
    tags: Annotated[Text, _setting("--tags", "What this node offers to jobs.", "A,B")] = None,
    accept_tasks: Annotated[
        bool, _setting("--accept-tasks", "Run the cluster's one-off tasks.")
    ] = False,
    shard: Annotated[
        Text, _setting("--shard", "With no Redis, run share I (from 0) of N.", "I/N")
    ] = None,
    *,
    stand_in: dict[str, Any] | None = None,
) -> None:
    """Run the scheduler in the foreground.

    Every flag can also be set by a variable: --log-format is PYCRON_LOG_FORMAT.

    Examples:
      pycron run crontab.txt
      pycron run --timeout 1h --overlap skip crontab.txt jobs.toml
    """
    if log_format not in ("text", "json", "logfmt"):
        raise UsageError(f"--log-format: '{log_format}' is not text, json or logfmt")
    if (journal_size := read("--max-journal-size", parse_size, max_journal_size)) < 1 << 20:
        raise UsageError("--max-journal-size: the least is 1M")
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
        grace=FOREVER if grace == "forever" else read("--grace", parse_duration, grace),
        state_dir=state_dir,
        keep=keep,
        keep_failures=keep_failures,
        max_journal_size=journal_size,
        log_format=log_format,
        log_level="debug" if debug else "warning" if quiet else "info",
        passthrough=passthrough,
        heartbeat=heartbeat and _check_heartbeat(heartbeat),
        metrics=metrics,
        web=web,
        web_path=parse_web_path(web_path),
        read_only=read_only,
        redis=redis,
        cluster=cluster,
        node=node and read("--node", NAME.read, node),
        tags=(tags or "").replace(",", " ").split(),
        accept_tasks=accept_tasks,
    )
    if stand_in:  # its own flags win over the variables
        defaults = {**settings.defaults, **stand_in.get("defaults", {})}
        settings = settings._replace(**stand_in)._replace(defaults=defaults)
    strays.capture(settings)
    become_scheduler(settings, _show_sign_in)


def _check_heartbeat(url: str) -> str:
    from pycron.config.problems import Report
    from pycron.notify.messages import heartbeat_job
    from pycron.notify.targets import UrlChecker

    try:
        UrlChecker(running=True)(heartbeat_job(url), Report("--heartbeat"))
    except PycronError as error:
        cause = error.message.removeprefix("ping-success: ")
        raise UsageError(f"--heartbeat: {cause}", error.hint) from None
    return url


def _parse_shard(text: str) -> tuple[int, int]:
    found = re.fullmatch("([0-9]{1,6})/([0-9]{1,6})", text)
    if not found or int(found[1]) >= int(found[2]):
        raise UsageError(
            f"--shard: '{text}' is not I/N with I below N", "three nodes are 0/3, 1/3 and 2/3"
        )
    return int(found[1]), int(found[2])


def _show_sign_in(settings: Settings) -> None:
    if settings.web and settings.state_dir:
        from pycron.endpoints.token import announce

        print(announce(settings.state_dir, settings.web, settings.web_path), file=sys.stderr)
