"""Whether the cluster's Redis will keep what it is given."""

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
    try:
        with contextlib.closing(Connection(url, cluster)) as connection:
            connection.check_rights()
            info = parse_info(connection.call("INFO"))
            ask_for_id = scripts.SERVER_ID + "return server_id()"
            server_id = connection.run(ask_for_id, [connection.key("probe")])
            with contextlib.suppress(RedisAwayError, IndexError):  # hosts and ACLs hide CONFIG
                info["save"] = connection.call("CONFIG", "GET", "save")[1]
    except PycronError as error:
        return [Finding("error", error.message, error.hint)]
    return [*_persistence(info), _eviction(info), _room(info), *_identity(server_id)]


def _identity(server_id: str) -> Iterator[Finding]:
    if not server_id:
        message = (
            "Redis hides its replication id from scripts, so a slot could start twice "
            "after a failover that loses writes but keeps the script cache"
        )
        yield Finding("note", message)


def _persistence(info: Mapping[str, str]) -> Iterator[Finding]:
    if info.get("aof_enabled") == "1":
        yield Finding("note", "Redis's persistence is an append-only file")
    else:
        kind = {"": "off", None: "snapshots at most"}.get(info.get("save"), "snapshots only")
        message = f"Redis's persistence is {kind}, so a restart loses what no node has seen"
        yield Finding("warning", message, "set appendonly yes")
    if "err" in (info.get("rdb_last_bgsave_status"), info.get("aof_last_write_status")):
        yield Finding("error", "Redis's last write to its disk failed", "see its log for the cause")


def _eviction(info: Mapping[str, str]) -> Finding:
    policy = info.get("maxmemory_policy", "not shown")
    message = f"Redis's maxmemory-policy is {policy}"
    if policy == "noeviction":
        return Finding("note", message)
    return Finding("warning", f"{message}, so it may drop claims", "use noeviction")


def _room(info: Mapping[str, str]) -> Finding:
    limit = int(info.get("maxmemory", 0))
    used = int(info.get("used_memory", 0)) - int(info.get("mem_not_counted_for_evict", 0))
    message = f"Redis uses {used / 2**20:.1f} MiB"
    if not limit:
        return Finding("note", f"{message}, and has no maxmemory")
    message += f" of its {limit / 2**20:.1f} MiB"
    if used < limit * _NEARLY_FULL:
        return Finding("note", message)
    return Finding("error" if used >= limit else "warning", message, "raise maxmemory")
