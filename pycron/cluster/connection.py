"""A connection to whichever server is the master now."""

import hashlib
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import redis

from pycron.cluster import requirements
from pycron.cluster.address import TIMEOUT, open_pool
from pycron.cluster.errors import RedisAwayError, SetupError, is_forbidden, is_wrong_server
from pycron.errors import UsageError
from pycron.units import DAY

LIFETIME = 30 * DAY  # of the keys, after the last node has gone
PAGE = 100
_RECHECK_SECONDS = 2.0
Position = tuple[int, int]  # in a log


class LogEntry(NamedTuple):
    id: Position
    kind: str  # change, output, tasks, notes, restored, request or news
    author: str
    body: str


def parse_position(text: str) -> Position:
    milliseconds, _, sequence = text.partition("-")
    return int(milliseconds), int(sequence)


def as_dict(reply: Sequence[str]) -> dict[str, str]:
    """Pair up the names and values that Redis gives for a hash."""
    return dict(zip(reply[::2], reply[1::2], strict=True))


class Connection:
    """Sends one cluster's commands from any thread, and turns errors into `RedisAwayError`."""

    def __init__(self, url: str, cluster: str, timeout: float = TIMEOUT) -> None:
        if not re.fullmatch(r"[\w.-]{1,100}", cluster):
            raise UsageError("a cluster's name is made of letters, digits, '.', '_' and '-'")
        self._pool, self._sentinels = open_pool(
            url, socket_timeout=timeout, redis_connect_func=self._greet
        )
        self._opened: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._checked: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._doubted_at = 0.0
        self.cluster = cluster

    def key(self, name: str) -> str:
        return f"pycron:{{{self.cluster}}}:{name}"

    def call(self, *command: Any) -> Any:
        try:
            link = self._pool.get_connection()
            try:
                self._follow_master(link)
                return _ask(link, *command)
            finally:
                self._pool.release(link)
        except (redis.RedisError, OSError, SetupError) as error:
            if is_wrong_server(error):
                self._doubt()
            raise RedisAwayError(error) from error

    def check_rights(self) -> None:
        """Raise an error if Redis refuses a command that pycron needs, in a script or outside."""
        requirements.check_rights(self.call, self.key("probe"))
        requirements.check_scripts(self.call, self.key("probe"))

    def _doubt(self) -> None:
        """Have every socket that is open now opened afresh before its next command."""
        self._doubted_at = time.monotonic()

    def _greet(self, link: Any) -> None:
        self._opened[link] = self._checked[link] = time.monotonic()
        try:
            link.on_connect()
            requirements.check_server(requirements.parse_info(_ask(link, "INFO")))
        except (redis.ResponseError, SetupError) as error:
            link.disconnect()
            if "DB index" in str(error):
                raise SetupError(f"Redis has no database {link.db}; end the URL with /0") from None
            name = re.search(r"['`](info|select)", str(error).lower())
            if name and is_forbidden(error):
                raise SetupError(f"Redis's user lacks rights; add to its ACL: +{name[1]}") from None
            raise

    def _follow_master(self, link: Any) -> None:
        """Reconnect if this socket's server may no longer be the master.

        A demoted master still answers reads, so no error would move a socket that only reads.
        """
        now = time.monotonic()
        if now - self._checked[link] > _RECHECK_SECONDS and self._opened[link] > self._doubted_at:
            self._checked[link] = now
            if self._sentinels:
                self._sentinels.look_for_move((link.host, link.port), self._doubt)
            if "role:slave" in _ask(link, "INFO", "replication"):
                self._doubt()
        if self._opened[link] <= self._doubted_at:
            link.disconnect()
            link.connect()

    def run(self, script: str, keys: Sequence[str], *arguments: Any) -> Any:
        """Run a script. Its first argument has the keys' lifetime, and whether Redis knew it."""
        text = f"{script}\n-- {self.cluster}"  # so that no other cluster can have made it known
        digest = hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
        try:
            return self.call("EVALSHA", digest, len(keys), *keys, f"{LIFETIME} cached", *arguments)
        except RedisAwayError as error:
            if not isinstance(error.__cause__, redis.exceptions.NoScriptError):
                raise
        return self.call("EVAL", text, len(keys), *keys, f"{LIFETIME} new", *arguments)

    def read(self, log: str, after: Position, wait: float = 0) -> list[LogEntry]:
        block = ("BLOCK", int(wait * 1000)) if wait else ()
        reply = self.call("XREAD", "COUNT", PAGE, *block, "STREAMS", log, f"{after[0]}-{after[1]}")
        return [
            LogEntry(id=parse_position(at), kind=fields[1], author=fields[3], body=fields[5])
            for at, fields in (reply[0][1] if reply else [])
        ]

    def close(self) -> None:
        self._pool.disconnect()
        if self._sentinels:
            self._sentinels.close()


def _ask(link: Any, *command: Any) -> Any:
    """Return the plain reply, which is the same in every redis-py."""
    link.send_command(*command)
    return link.read_response()
