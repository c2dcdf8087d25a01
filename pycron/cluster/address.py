"""A Redis URL, read into a pool of connections. No error quotes what could be a password."""

import os
import re
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from pycron.cluster.sentinels import Sentinels
from pycron.errors import UsageError, suggest

TIMEOUT = 2.5
_PLAIN = "redis://[USER:PASSWORD@]HOST:PORT/DB"
_WATCHED = "redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/SERVICE[/DB]"
_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")
_COMMON = (
    *("db", "username", "password", "client_name", "protocol", "max_connections"),
    *("socket_timeout", "socket_connect_timeout", "socket_read_size", "health_check_interval"),
)
_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_TLS = (
    *(*_FILES, "ssl_ca_data", "ssl_password", "ssl_cert_reqs", "ssl_check_hostname"),
    *("ssl_min_version", "ssl_ciphers", "ssl_include_verify_flags", "ssl_exclude_verify_flags"),
)
_SENTINEL = ("sentinel_username", "sentinel_password")
# A read blocks for a second, on a connection of its own.
_RANGES = {
    "db": (0, 2**31 - 1),
    "protocol": (2, 2),
    "max_connections": (2, 2**31),
    "socket_timeout": (2, 3600),
    "socket_connect_timeout": (0.01, 3600),
    "socket_read_size": (1, 1 << 26),
    "health_check_interval": (0, 86400),
}


def open_pool(url: str, **settings: Any) -> tuple[Any, Sentinels | None]:
    """Nothing is connected yet. The URL's options come before `settings`."""
    try:
        # Newer Pythons refuse brackets in a list of hosts.
        is_list = "+sentinel" in url.partition(":")[0].lower()
        parts = urlsplit(url.replace("[", "%5B").replace("]", "%5D") if is_list else url)
        _check_shape(parts)
        options = {
            "protocol": 2,
            "decode_responses": True,
            "encoding_errors": "replace",
            "socket_connect_timeout": TIMEOUT,
            "max_connections": 2**31,
            # After an error, only the log can say whether a commit took effect.
            "retry": Retry(NoBackoff(), 0),
            **settings,
            **_options(parts),
        }
        sentinels = None
        if parts.scheme.endswith("+sentinel"):
            service = unquote(parts.path.split("/")[1])
            sentinels = Sentinels(_hosts(parts), service, parts.scheme != "redis+sentinel", options)
        pool = sentinels.pool if sentinels else redis.ConnectionPool(**options)
        pool.make_connection()
    except (ValueError, TypeError, redis.RedisError):
        form = _WATCHED if "sentinel" in url.partition(":")[0].lower() else _PLAIN
        hint = f"write {form}, with %-escapes in the password"
        raise UsageError("the Redis URL is not valid", hint) from None
    return pool, sentinels


def _check_shape(parts: SplitResult) -> None:
    if "cluster" in parts.scheme and parts.scheme.startswith("redis"):
        raise UsageError("Redis Cluster is not supported", f"use {_PLAIN} or {_WATCHED}")
    if parts.scheme not in _SCHEMES or parts.fragment:
        raise ValueError
    if parts.scheme == "unix":
        path = "/.+"
    else:
        path = r"/[^/@]+(/\d*)?" if parts.scheme.endswith("+sentinel") else r"(/\d*/?)?"
    if re.fullmatch(path, parts.path):
        return
    if parts.scheme in ("redis", "rediss") and "@" not in parts.path + parts.query:
        hint = "end the URL with /0, or use redis+sentinel:// to name a service"
        raise UsageError("the Redis URL's database is not a number", hint)
    raise ValueError


def _hosts(parts: SplitResult) -> list[tuple[str, int]]:
    listed = parts.netloc.rpartition("@")[2].replace("%5B", "[").replace("%5D", "]")
    hosts = [urlsplit(f"//{each}") for each in listed.split(",")]
    if not all(each.hostname for each in hosts):
        raise ValueError
    return [(each.hostname or "", each.port or 26379) for each in hosts]


def _options(parts: SplitResult) -> dict[str, Any]:
    scheme, is_watched, _ = parts.scheme.partition("+")
    known = [*_COMMON, *["socket_keepalive"] * (scheme != "unix")]
    known += _TLS * (scheme == "rediss") + _SENTINEL * bool(is_watched)
    for name, _ in parse_qsl(parts.query, keep_blank_values=True, strict_parsing=True):
        if name in known:
            continue
        if "@" in parts.query and "@" not in parts.netloc:  # perhaps the rest of a password
            raise ValueError
        raise UsageError(f"the Redis URL's option {name} is not supported", _instead(name, known))
    netloc, path = parts.netloc, parts.path
    if is_watched:
        netloc, path = "".join(netloc.rpartition("@")[:2]), "/" + "".join(path.split("/")[2:])
    try:
        options: dict[str, Any] = parse_url(f"{scheme}://{netloc}{path}?{parts.query}")  # type: ignore[no-untyped-call]
    except ValueError as error:
        if named := re.match(r"Invalid value for '(\w+)'", str(error)):
            raise UsageError(f"the Redis URL's option {named[1]} has a bad value") from None
        raise
    _check_values(options)
    if "socket_read_size" in options:
        options["socket_read_size"] = int(options["socket_read_size"])
    return options | {"protocol": 2}


def _instead(name: str, known: list[str]) -> str:
    if name in _TLS:
        return "it needs TLS: start the URL with rediss"
    if name in _SENTINEL:
        return f"it needs {_WATCHED}"
    if name.startswith("retry"):
        return "remove it: pycron reconnects by itself, and must not send a command twice"
    return suggest(name, known) or "remove it"


def _check_values(options: dict[str, Any]) -> None:
    for name, (low, high) in _RANGES.items():
        if not low <= float(options.get(name, low)) <= high:  # redis-py 6 leaves some as text
            wanted = low if low == high else f"from {low} to {high}"
            raise UsageError(f"the Redis URL's option {name} must be {wanted}")
    for name in _FILES:
        if name in options and not os.access(options[name], os.R_OK):
            raise UsageError(f"cannot read {options[name]}, the Redis URL's {name}")
    if options.get("ssl_cert_reqs", "none") not in ("none", "optional", "required"):
        raise UsageError("the Redis URL's option ssl_cert_reqs must be none, optional or required")
