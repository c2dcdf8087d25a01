"""Sending commands to whichever Redis server is the master now.

A link is one socket from the pool. The log is the Redis stream through which nodes follow each
other. Sentinels are the servers that say which Redis is the master.
"""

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
PAGE = 100  # log entries in one read
_RECHECK_SECONDS = 2.0
Position = tuple[int, int]  # in a log: an entry's time in milliseconds, and a sequence number
LOG_START: Position = (0, 0)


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
            url, socket_timeout=timeout, redis_connect_func=self._set_up_link
        )
        # For each link, when it was opened, and when its server was last checked to be the master.
        self._opened_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._checked_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()
        self._expired_at = 0.0  # a link that was opened before this must be opened again
        self.cluster = cluster

    def key(self, name: str) -> str:
        """Return the full name in Redis of one of this cluster's keys."""
        return f"pycron:{{{self.cluster}}}:{name}"

    def call(self, *command: Any) -> Any:
        """Send a command to the master and return its reply, or raise `RedisAwayError`."""
        try:
            link = self._pool.get_connection()
            try:
                self._follow_master(link)
                return _ask(link, *command)
            finally:
                self._pool.release(link)
        except (redis.RedisError, OSError, SetupError) as error:
            if is_wrong_server(error):
                self._expire_links()
            raise RedisAwayError(error) from error

    def check_rights(self) -> None:
        """Raise an error if Redis refuses a command that pycron needs, in a script or outside."""
        requirements.check_rights(self.call, self.key("probe"))
        requirements.check_scripts(self.call, self.key("probe"))

    def _expire_links(self) -> None:
        """Mark every open socket as expired, so that it reconnects before its next command."""
        self._expired_at = time.monotonic()

    def _set_up_link(self, link: Any) -> None:
        """Log in on a new socket, and raise an error unless its server is a suitable master.

        redis-py calls this for each socket that it opens, in place of its own `on_connect`.
        """
        self._opened_at[link] = self._checked_at[link] = time.monotonic()
        try:
            link.on_connect()  # logs in, and selects the database
            requirements.check_server(requirements.parse_info(_ask(link, "INFO")))
        except (redis.ResponseError, SetupError) as error:
            link.disconnect()
            advice = _advice_for_new_link(error, database=link.db)
            if advice:
                raise SetupError(advice) from None
            raise

    def _follow_master(self, link: Any) -> None:
        """Reconnect if this socket's server may no longer be the master.

        A master that has been demoted still answers reads. So without this check, a socket that
        only reads would get no error, and would stay with the old master.
        """
        now = time.monotonic()
        is_check_due = now - self._checked_at[link] > _RECHECK_SECONDS
        if is_check_due and not self._is_expired(link):
            self._checked_at[link] = now
            if self._sentinels:
                self._sentinels.look_for_move((link.host, link.port), on_move=self._expire_links)
            if "role:slave" in _ask(link, "INFO", "replication"):
                self._expire_links()
        if self._is_expired(link):
            link.disconnect()
            link.connect()

    def _is_expired(self, link: Any) -> bool:
        return self._opened_at[link] <= self._expired_at

    def run(self, script: str, keys: Sequence[str], *arguments: Any) -> Any:
        """Run a Lua script by its digest, or by its text if Redis does not have it yet.

        One argument is put before the others: the keys' lifetime, and "cached" or "new" for whether
        Redis had the script. "new" tells the script that the server may have restarted.
        """
        # The cluster's name makes the script unique to this cluster. Otherwise another cluster
        # could load the script first after a restart, and this one would see it as "cached".
        text = f"{script}\n-- {self.cluster}"
        digest = hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()
        try:
            return self.call("EVALSHA", digest, len(keys), *keys, f"{LIFETIME} cached", *arguments)
        except RedisAwayError as error:
            if not isinstance(error.__cause__, redis.exceptions.NoScriptError):
                raise
        return self.call("EVAL", text, len(keys), *keys, f"{LIFETIME} new", *arguments)

    def read(self, log: str, after: Position, wait: float = 0) -> list[LogEntry]:
        """Return a page of a log's entries after a position, waiting `wait` seconds for one."""
        block = ("BLOCK", int(wait * 1000)) if wait else ()
        reply = self.call("XREAD", "COUNT", PAGE, *block, "STREAMS", log, f"{after[0]}-{after[1]}")
        entries = reply[0][1] if reply else []  # the reply is [[LOG, ENTRIES]], or nothing
        # An entry is its id and its fields, which are ["kind", KIND, "by", AUTHOR, "body", BODY].
        return [
            LogEntry(id=parse_position(at), kind=fields[1], author=fields[3], body=fields[5])
            for at, fields in entries
        ]

    def close(self) -> None:
        self._pool.disconnect()
        if self._sentinels:
            self._sentinels.close()


def _advice_for_new_link(error: Exception, database: object) -> str | None:
    """Say how to mend the setup, if it explains why Redis refused a new socket's SELECT or INFO."""
    if "DB index" in str(error):
        return f"Redis has no database {database}; end the URL with /0"
    quoted_command = re.search(r"['`](info|select)", str(error).lower())
    if quoted_command and is_forbidden(error):
        return f"Redis's user lacks rights; add to its ACL: +{quoted_command[1]}"
    return None


def _ask(link: Any, *command: Any) -> Any:
    """Send a command and return its raw reply, which is the same in every version of redis-py."""
    link.send_command(*command)
    return link.read_response()
