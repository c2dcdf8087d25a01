"""A connection to Redis, and what its errors mean."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from pycron.cluster.symptoms import state_of_redis
from pycron.errors import PycronError, UsageError

LIFETIME = 30 * 86400  # of the keys, after the last node has gone
PAGE = 100
_TIMEOUT = 2.5
Position = tuple[int, int]  # in a log


class RedisAwayError(PycronError):
    """Redis did not confirm a command. It may or may not have taken effect."""

    def __init__(self, cause: Exception) -> None:
        self.is_refusal = isinstance(
            cause, redis.AuthenticationError | redis.exceptions.NoPermissionError
        ) or "CERTIFICATE_VERIFY_FAILED" in str(cause)
        state = "refused the connection" if self.is_refusal else state_of_redis(cause)
        detail = str(cause).partition(" script: ")[0]  # its digest and line help nobody
        super().__init__(f"Redis {state}: {detail[:200].rstrip('.')}")


class LogEntry(NamedTuple):
    id: Position
    kind: str  # change, output, request or news
    author: str
    body: str


def parse_position(text: str) -> Position:
    milliseconds, _, sequence = text.partition("-")
    return int(milliseconds), int(sequence)


class Connection:
    def __init__(self, url: str, cluster: str, timeout: float = _TIMEOUT) -> None:
        if not re.fullmatch(r"[\w.-]{1,100}", cluster):
            raise UsageError("a cluster's name is made of letters, digits, '.', '_' and '-'")
        try:
            # No retries: after an error, only the log can say whether a commit took effect.
            self._redis: Any = redis.Redis.from_url(
                url,
                protocol=2,
                decode_responses=True,
                socket_timeout=timeout,
                socket_connect_timeout=_TIMEOUT,
                retry=Retry(NoBackoff(), 0),
            )
            self._redis.connection_pool.make_connection()
        except (ValueError, TypeError, redis.RedisError):
            hint = "write redis://[USER:PASSWORD@]HOST:PORT/DB, with %-escapes in the password"
            raise UsageError("the Redis URL is not valid", hint) from None
        self._redis.response_callbacks.clear()  # plain replies are the same in every redis-py
        self.cluster = cluster
        self._digests: dict[str, str] = {}

    def key(self, name: str) -> str:
        return f"pycron:{{{self.cluster}}}:{name}"

    def call(self, *command: Any) -> Any:
        try:
            return self._redis.execute_command(*command)
        except (redis.RedisError, OSError) as error:
            raise RedisAwayError(error) from error

    def run(self, script: str, keys: Sequence[str], *arguments: Any) -> Any:
        """The script gets the keys' lifetime as its first argument."""
        tail = (len(keys), *keys, LIFETIME, *arguments)
        if script in self._digests:
            try:
                return self.call("EVALSHA", self._digests[script], *tail)
            except RedisAwayError as error:
                if not isinstance(error.__cause__, redis.exceptions.NoScriptError):
                    raise
        self._digests[script] = self._redis.register_script(script).sha
        return self.call("EVAL", script, *tail)

    def read(self, log: str, after: Position, wait: float = 0) -> list[LogEntry]:
        block = ("BLOCK", int(wait * 1000)) if wait else ()
        reply = self.call("XREAD", "COUNT", PAGE, *block, "STREAMS", log, f"{after[0]}-{after[1]}")
        return [
            LogEntry(id=parse_position(at), kind=fields[1], author=fields[3], body=fields[5])
            for at, fields in (reply[0][1] if reply else [])
        ]

    def close(self) -> None:
        self._redis.connection_pool.disconnect()
