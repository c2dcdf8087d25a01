"""Checking that a Redis server, and pycron's user on it, can do all that pycron needs."""

from collections.abc import Callable, Mapping
from typing import Any

from pycron.cluster.errors import NotMasterError, RedisAwayError, SetupError, is_forbidden

OLDEST = (6, 0)
KEY_PATTERN = "~pycron:*"
# Every command that is sent or that a script calls, with arguments that leave nothing behind.
# The arguments need not be valid, since Redis checks the ACL first. K stands for a key.
_PROBES = """
INFO server, TIME, EVAL return 0, EVALSHA - 0, GET K, SET K - -, RPUSH K -, EXPIRE K 0, DEL K,
BLPOP K -, EXISTS K, HGET K -, HMGET K -, HGETALL K, HSET K - - -, HDEL K -, HINCRBY K - -,
XADD K - - -, XLEN K, XRANGE K - +, XREVRANGE K + -, XREAD STREAMS K 0, XTRIM K MAXLEN 0,
ZADD K - -, ZCARD K, ZRANGE K 0 0, ZRANGEBYLEX K - +, ZRANGEBYSCORE K 0 0, ZREM K -, ZSCAN K 0,
HKEYS K, HSETNX K - - -, XDEL K 0
"""
COMMANDS = {words[0]: words[1:] for words in map(str.split, _PROBES.split(","))}
# What a host might allow outside a script but not inside: the clock, a write after it, streams
# and JSON. The key is gone again before any other client can see it.
_TRIAL_SCRIPT = """
local time = cjson.decode(cjson.encode(redis.call('TIME')))
redis.call('XADD', KEYS[1], '*', 'time', time[1])
redis.call('EXPIRE', KEYS[1], 60)
redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)
redis.call('XTRIM', KEYS[1], 'MAXLEN', 0)
redis.call('DEL', KEYS[1])
"""


def parse_info(text: str) -> dict[str, str]:
    return dict(line.split(":", 1) for line in text.splitlines() if ":" in line)


def check_server(info: Mapping[str, str]) -> None:
    """Raise an error unless INFO shows a single master that is recent enough.

    A hosted Redis may leave a field out, and then that field's check is skipped.
    """
    mode = info.get("redis_mode") or info.get("server_mode")  # Valkey's name
    if mode == "sentinel":
        fix = "write redis+sentinel://HOST:PORT,HOST:PORT/SERVICE"
        raise SetupError(f"this Redis is a Sentinel; {fix}")
    if mode == "cluster":
        raise SetupError("Redis Cluster is not supported; use one master, with or without Sentinel")
    version = info.get("redis_version")
    if version and tuple(map(int, version.split(".")[:2])) < OLDEST:
        raise SetupError(f"Redis {version} is too old; upgrade to {OLDEST[0]}.{OLDEST[1]} or later")
    if info.get("role", "master") != "master":
        raise NotMasterError("Redis is a read-only replica, and the URL must lead to the master")


def check_rights(call: Callable[..., Any], key: str) -> None:
    """Try every command that pycron uses, and raise one error that names all the missing rights.

    A gap in the user's ACL then shows at the start, and not when a rare event first needs that
    command. `call` sends a command, and `key` is a scratch key.
    """
    missing = []
    for command, arguments in COMMANDS.items():
        try:
            call(command, *(key if word == "K" else word for word in arguments))
        except RedisAwayError as error:
            if command == "INFO":  # every new socket sends it, so all the rest would fail too
                raise
            if is_forbidden(error.__cause__):
                is_key_forbidden = "permissions to access" in error.message
                missing.append(KEY_PATTERN if is_key_forbidden else f"+{command.lower()}")
            elif not error.is_answer:  # other answers are expected, as many probes are malformed
                raise
    if missing:
        rules = " ".join(dict.fromkeys(missing))
        raise RedisAwayError(SetupError(f"Redis's user lacks rights; add to its ACL: {rules}"))


def check_scripts(call: Callable[..., Any], key: str) -> None:
    """Run a trial script, and raise an error if Redis forbids a command that pycron's scripts need.

    Some hosted servers do. An error about a temporary state, such as being full, is ignored.
    """
    try:
        call("EVAL", _TRIAL_SCRIPT, 1, key)
    except RedisAwayError as error:
        if error.is_refusal:
            fix = "use a Redis whose scripts may use TIME, streams and cjson"
            raise RedisAwayError(SetupError(f"{error.message}, in a script; {fix}")) from error
        if not error.is_answer:  # Redis is unreachable
            raise
