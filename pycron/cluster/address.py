"""Checking a Redis URL, and making a pool of connections from it.

No error quotes what could be a password. A helper that raises a bare `ValueError` leaves the
wording to `open_pool`. Sentinels are the servers that say which Redis is the master.
"""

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
_PLAIN_FORM = "redis://[USER:PASSWORD@]HOST:PORT/DB"
_SENTINEL_FORM = "redis+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/SERVICE[/DB]"
_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")
_COMMON_OPTIONS = (
    *("db", "username", "password", "client_name", "protocol", "max_connections"),
    *("socket_timeout", "socket_connect_timeout", "socket_read_size", "health_check_interval"),
)
_FILE_OPTIONS = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (
    *(*_FILE_OPTIONS, "ssl_ca_data", "ssl_password", "ssl_cert_reqs", "ssl_check_hostname"),
    *("ssl_min_version", "ssl_ciphers", "ssl_include_verify_flags", "ssl_exclude_verify_flags"),
)
_SENTINEL_OPTIONS = ("sentinel_username", "sentinel_password")
_SENTINEL_PORT = 26379
# A node waits on Redis's log for a second at a time, on a connection of its own. So it needs at
# least 2 connections, and a socket timeout of at least 2 seconds.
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
    """Return a pool for this URL, and its Sentinels if it names any. Nothing is connected yet.

    The URL's own options override `settings`.
    """
    try:
        parts = _split_url(url)
        _check_shape(parts)
        options = {
            "protocol": 2,
            "decode_responses": True,
            "encoding_errors": "replace",
            "socket_connect_timeout": TIMEOUT,
            "max_connections": 2**31,
            # Never send a command twice: one that ended in an error may still have taken effect.
            "retry": Retry(NoBackoff(), 0),
            **settings,
            **_options(parts),
        }
        sentinels = None
        if parts.scheme.endswith("+sentinel"):
            service = unquote(parts.path.split("/")[1])  # the path is /SERVICE[/DB]
            is_tls = parts.scheme == "rediss+sentinel"
            sentinels = Sentinels(_sentinel_hosts(parts), service, is_tls, options)
        pool = sentinels.pool if sentinels else redis.ConnectionPool(**options)
        pool.make_connection()  # only builds the object, which rejects bad options
    except (ValueError, TypeError, redis.RedisError):
        form = _SENTINEL_FORM if "sentinel" in url.partition(":")[0].lower() else _PLAIN_FORM
        hint = f"write {form}, with %-escapes in the password"
        raise UsageError("the Redis URL is not valid", hint) from None
    return pool, sentinels


def _split_url(url: str) -> SplitResult:
    """Split a URL into its parts. In one that lists Sentinels, brackets come back %-escaped.

    Newer Pythons would refuse a list of IPv6 addresses, such as `[::1]:26379,[::2]:26379`.
    """
    scheme = url.partition(":")[0].lower()
    if "+sentinel" in scheme:
        url = url.replace("[", "%5B").replace("]", "%5D")
    return urlsplit(url)


def _check_shape(parts: SplitResult) -> None:
    """Raise an error unless the URL has a supported scheme, and a path that suits it."""
    if "cluster" in parts.scheme and parts.scheme.startswith("redis"):
        raise UsageError("Redis Cluster is not supported", f"use {_PLAIN_FORM} or {_SENTINEL_FORM}")
    if parts.scheme not in _SCHEMES or parts.fragment:
        raise ValueError
    if parts.scheme == "unix":
        path_pattern = "/.+"
    elif parts.scheme.endswith("+sentinel"):
        path_pattern = r"/[^/@]+(/\d*)?"  # /SERVICE[/DB]
    else:
        path_pattern = r"(/\d*/?)?"  # [/DB]
    if re.fullmatch(path_pattern, parts.path):
        return
    # A password with an unescaped "/" or "?" spills into the path, with the "@" that follows it.
    # Then the database is not to blame, and the general error says to escape the password.
    may_be_password = "@" in parts.path + parts.query
    if parts.scheme in ("redis", "rediss") and not may_be_password:
        hint = "end the URL with /0, or use redis+sentinel:// to name a service"
        raise UsageError("the Redis URL's database is not a number", hint)
    raise ValueError


def _sentinel_hosts(parts: SplitResult) -> list[tuple[str, int]]:
    """Return the host and port of each Sentinel that the URL lists."""
    _login, _, listed = parts.netloc.rpartition("@")
    listed = listed.replace("%5B", "[").replace("%5D", "]")  # as escaped by `_split_url`
    hosts = [urlsplit(f"//{each}") for each in listed.split(",")]
    if not all(each.hostname for each in hosts):
        raise ValueError
    return [(each.hostname or "", each.port or _SENTINEL_PORT) for each in hosts]


def _options(parts: SplitResult) -> dict[str, Any]:
    """Return the URL's address, login and options as redis-py's keyword arguments, once checked."""
    _check_option_names(parts)
    try:
        options: dict[str, Any] = parse_url(_without_sentinels(parts))  # type: ignore[no-untyped-call]
    except ValueError as error:
        bad_option = re.match(r"Invalid value for '(\w+)'", str(error))  # redis-py's wording
        if bad_option:
            raise UsageError(f"the Redis URL's option {bad_option[1]} has a bad value") from None
        raise
    _check_values(options)
    if "socket_read_size" in options:  # redis-py may have left it as text
        options["socket_read_size"] = int(options["socket_read_size"])
    return options | {"protocol": 2}  # the only value allowed, which a URL may give as text


def _without_sentinels(parts: SplitResult) -> str:
    """Return the URL without any Sentinels' hosts and service, which redis-py cannot parse."""
    if not parts.scheme.endswith("+sentinel"):
        return f"{parts.scheme}://{parts.netloc}{parts.path}?{parts.query}"
    scheme = parts.scheme.removesuffix("+sentinel")
    login, at_sign, _hosts = parts.netloc.rpartition("@")
    database = "".join(parts.path.split("/")[2:])
    return f"{scheme}://{login}{at_sign}/{database}?{parts.query}"


def _check_option_names(parts: SplitResult) -> None:
    """Raise an error if the URL has an option that its scheme does not support."""
    known = list(_COMMON_OPTIONS)
    if parts.scheme != "unix":
        known.append("socket_keepalive")
    if parts.scheme.startswith("rediss"):
        known += _TLS_OPTIONS
    if parts.scheme.endswith("+sentinel"):
        known += _SENTINEL_OPTIONS
    for name, _ in parse_qsl(parts.query, keep_blank_values=True, strict_parsing=True):
        if name in known:
            continue
        # A password with an unescaped "?" looks like an option, and must not be quoted.
        may_be_password = "@" in parts.query and "@" not in parts.netloc
        if may_be_password:
            raise ValueError
        hint = _hint_for_unknown(name, known)
        raise UsageError(f"the Redis URL's option {name} is not supported", hint)


def _hint_for_unknown(name: str, known: list[str]) -> str:
    """Return advice on what to do about an option that is not supported."""
    if name in _TLS_OPTIONS:
        return "it needs TLS: start the URL with rediss"
    if name in _SENTINEL_OPTIONS:
        return f"it needs {_SENTINEL_FORM}"
    if name.startswith("retry"):
        return "remove it: pycron reconnects by itself, and must not send a command twice"
    return suggest(name, known) or "remove it"


def _check_values(options: dict[str, Any]) -> None:
    """Raise an error if an option is out of range, or names a file that cannot be read."""
    for name, (low, high) in _RANGES.items():
        if not low <= float(options.get(name, low)) <= high:  # redis-py 6 leaves some as text
            wanted = low if low == high else f"from {low} to {high}"
            raise UsageError(f"the Redis URL's option {name} must be {wanted}")
    for name in _FILE_OPTIONS:
        if name in options and not os.access(options[name], os.R_OK):
            raise UsageError(f"cannot read {options[name]}, the Redis URL's {name}")
    if options.get("ssl_cert_reqs", "none") not in ("none", "optional", "required"):
        raise UsageError("the Redis URL's option ssl_cert_reqs must be none, optional or required")
