"""Checks that a cluster's Redis is set up to keep what it is given, for `pycron doctor`.

A node claims each slot (a time at which a job is due) in Redis. If a claim is lost, the job may run
twice. `info` holds the fields of Redis's INFO command.
"""

import contextlib
from collections.abc import Iterator, Mapping

from pycron.cluster import scripts
from pycron.cluster.connection import Connection
from pycron.cluster.errors import RedisAwayError
from pycron.cluster.requirements import parse_info
from pycron.doctor.finding import Finding
from pycron.errors import PycronError

_NEARLY_FULL = 0.8


def check_redis(url: str, cluster: str) -> list[Finding]:
    """Connect to Redis, and report on its rights, persistence, eviction and memory."""
    try:
        with contextlib.closing(Connection(url, cluster)) as connection:
            connection.check_rights()
            info = parse_info(connection.call("INFO"))
            # Read the replication id from inside a Lua script, as the nodes' own scripts do.
            script = scripts.SERVER_ID + "return server_id()"
            server_id = connection.run(script, keys=[connection.key("probe")])
            # INFO lacks the `save` setting, which says when Redis takes snapshots. CONFIG replies
            # with [name, value], but hosted servers often forbid it, and then it stays unknown.
            with contextlib.suppress(RedisAwayError, IndexError):
                info["save"] = connection.call("CONFIG", "GET", "save")[1]
    except PycronError as error:
        return [Finding("error", error.message, error.hint)]
    return [
        *_check_persistence(info),
        _check_eviction(info),
        _check_memory(info),
        *_check_server_id(server_id),
    ]


def _check_server_id(server_id: str) -> Iterator[Finding]:
    """Yield a note if Redis hides its id from scripts, so that `server_id` is empty.

    Nodes notice that another server has taken over by a change in that id.
    """
    if not server_id:
        message = (
            "Redis hides its replication id from scripts, so a slot could start twice "
            "after a failover that loses writes but keeps the script cache"
        )
        yield Finding("note", message)


def _check_persistence(info: Mapping[str, str]) -> Iterator[Finding]:
    """Yield findings on how Redis saves its data to disk, and on whether that works."""
    if info.get("aof_enabled") == "1":
        yield Finding("note", "Redis's persistence is an append-only file")
    else:
        if "save" not in info:  # CONFIG is hidden from us
            kind = "snapshots at most"
        elif info["save"]:
            kind = "snapshots only"
        else:
            kind = "off"
        message = f"Redis's persistence is {kind}, so a restart loses what no node has seen"
        yield Finding("warning", message, "set appendonly yes")
    if "err" in (info.get("rdb_last_bgsave_status"), info.get("aof_last_write_status")):
        yield Finding("error", "Redis's last write to its disk failed", "see its log for the cause")


def _check_eviction(info: Mapping[str, str]) -> Finding:
    """Return a warning if Redis may drop keys when it is full, and otherwise a note."""
    policy = info.get("maxmemory_policy", "not shown")
    message = f"Redis's maxmemory-policy is {policy}"
    if policy == "noeviction":
        return Finding("note", message)
    return Finding("warning", f"{message}, so it may drop claims", "use noeviction")


def _check_memory(info: Mapping[str, str]) -> Finding:
    """Report on Redis's memory: an error if full, a warning if nearly full, and else a note."""
    limit = int(info.get("maxmemory", 0))
    used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
    message = f"Redis uses {used / 2**20:.1f} MiB"
    if not limit:
        return Finding("note", f"{message}, and has no maxmemory")
    message += f" of its {limit / 2**20:.1f} MiB"
    if used < limit * _NEARLY_FULL:
        return Finding("note", message)
    return Finding("error" if used >= limit else "warning", message, "raise maxmemory")
