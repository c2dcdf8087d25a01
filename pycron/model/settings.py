"""What a scheduler is started with. It crosses an `exec` as JSON."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pycron.errors import UsageError, require_extra


class Settings(NamedTuple):
    """A scheduler's flags, with their defaults."""

    paths: Sequence[str] = ()
    system: bool = False
    dialect: str = "pycron"
    discover: bool = False  # read the dialect's system crontabs and spools
    spool: str | None = None
    tz: str | None = None  # None follows TZ, or else the system
    defaults: Mapping[str, Any] = {}  # job options
    shard: Sequence[int] | None = None  # this node's shard, and the number of shards
    keep_env: bool = False
    directory: str | None = None  # where it was started, by the path that the user gave

    max_parallel: int | None = None
    max_tasks: int | None = None
    grace: float = 4.0

    state_dir: str | None = None
    state_warning: str | None = None
    keep: int | None = None  # None for 1,000 runs or a day of them, whichever is more
    keep_failures: int = 100
    max_journal_size: int = 256 << 20

    log_format: str = "text"
    log_style: str = "pycron"  # or supercronic
    log_level: str = "info"
    log_file: str | None = None
    split_logs: bool = False
    passthrough: bool = False
    detach: bool = False
    program: str = "pycron"
    command: Sequence[str] = ()  # starts whichever pycron is installed, as this one was started
    title: Sequence[str] = ()  # the command line that `ps` shows

    mailer: str | None = None  # a shell command, or "off"
    sentry: Mapping[str, str] | None = None
    heartbeat: str | None = None
    metrics: str | None = None
    web: str | None = None
    web_path: str = ""
    web_url: str | None = None  # the dashboard's address as people reach it, with no last slash
    read_only: bool = False

    redis: str | None = None
    cluster: str | None = None
    node: str | None = None
    tags: Sequence[str] = ()
    accept_tasks: bool = False

    fleet: str | None = None  # a Redis URL
    silent_after: float = 120
    ephemeral: bool = False

    @property
    def node_name(self) -> str:
        """Return the machine's name: `--node`, or else the host's."""
        return self.node or os.uname().nodename


def check_cluster(name: str | None) -> str:
    """Return the cluster's name, for `--redis`. Raise if it or the Redis library is missing."""
    if not name:
        hint = "the name keeps two applications on one Redis from taking each other's slots"
        raise UsageError("--redis needs --cluster NAME", hint)
    require_extra("cluster", "--redis", "redis")
    return name


def parse_web_path(text: str | None) -> str:
    """Check the dashboard's URL prefix, and normalise it, so that `cron/` gives `/cron`.

    The root gives "". Only characters that need no escaping in a URL are allowed.
    """
    parts = [part for part in (text or "").split("/") if part]
    for part in parts:
        is_plain = all(each.isascii() and (each.isalnum() or each in "-._~") for each in part)
        if not is_plain or part in (".", ".."):
            hint = "use letters, digits and -._~ between slashes, for example: /cron"
            raise UsageError(f"--web-path: '{text}' is not a plain path", hint)
    return "".join(f"/{part}" for part in parts)


def parse_address(address: str) -> tuple[str, int]:
    """Split `HOST:PORT` into the two. Without a host it is loopback."""
    host, _, port = address.rpartition(":")
    is_port = port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 65536
    if "/" in host or not is_port:
        raise UsageError(f"'{address}' is not HOST:PORT", "for example: 127.0.0.1:8080")
    return host.strip("[]") or "127.0.0.1", int(port)
