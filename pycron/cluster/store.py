"""One cluster's keys in Redis, and every command sent to them."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from pycron.cluster import records, scripts
from pycron.errors import PycronError, UsageError
from pycron.journal.inbox import MAX_TASKS, QueueFullError
from pycron.model.job import Listing, Task

LIFETIME = 30 * 86400  # after the last node has gone
LOG_BYTES = 32 << 20
PAGE = 100
_TIMEOUT = 2.5


class RedisAwayError(PycronError):
    """Redis did not confirm a command. It may or may not have taken effect."""

    def __init__(self, cause: Exception) -> None:
        self.is_refusal = isinstance(
            cause, redis.AuthenticationError | redis.exceptions.NoPermissionError
        ) or "CERTIFICATE_VERIFY_FAILED" in str(cause)
        state = "refused the connection" if self.is_refusal else "is unreachable"
        super().__init__(f"Redis {state}: {str(cause)[:200].rstrip('.')}")


class Entry(NamedTuple):
    id: tuple[int, int]
    kind: str  # change, output, request or news
    author: str
    body: str


class Pulse(NamedTuple):
    time: float  # by Redis's clock, which is the only one that leases use
    nodes: dict[str, tuple[float, dict[str, Any]]]
    version: str
    ready_tasks: int
    delayed_tasks: int


def parse_id(text: str) -> tuple[int, int]:
    milliseconds, _, sequence = text.partition("-")
    return int(milliseconds), int(sequence)


class Store:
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
        names = ("state", "log", "nodes", "inbox", "later", "turn")
        self._keys = {name: self._key(name) for name in names}
        self._digests: dict[str, str] = {}

    def _key(self, name: str) -> str:
        return f"pycron:{{{self.cluster}}}:{name}"

    def _call(self, *command: Any) -> Any:
        try:
            return self._redis.execute_command(*command)
        except (redis.RedisError, OSError) as error:
            raise RedisAwayError(error) from error

    def _run(self, script: str, *arguments: Any) -> Any:
        tail = (len(self._keys), *self._keys.values(), LIFETIME, *arguments)
        if script in self._digests:
            try:
                return self._call("EVALSHA", self._digests[script], *tail)
            except RedisAwayError as error:
                if not isinstance(error.__cause__, redis.exceptions.NoScriptError):
                    raise
        self._digests[script] = self._redis.register_script(script).sha
        return self._call("EVAL", script, *tail)

    def close(self) -> None:
        self._redis.connection_pool.disconnect()

    def commit(self, author: str, body: str, wants_turn: bool) -> str:
        return str(self._run(scripts.COMMIT, author, body, LOG_BYTES, int(wants_turn)))

    def give_up_turn(self, author: str) -> None:
        self._run(scripts.GIVE_UP_TURN, author)

    def append(self, kind: str, author: str, body: str = "") -> None:
        self._run(scripts.APPEND, kind, author, body, LOG_BYTES)

    def beat(self, token: str = "", report: str = "", refresh: bool = False) -> Pulse:
        now, flat, version, ready, delayed = self._run(scripts.BEAT, token, report, int(refresh))
        stamped = (value.split(" ", 1) for value in flat[1::2])
        reports = [(float(beat), json.loads(text)) for beat, text in stamped]
        return Pulse(
            float(now), dict(zip(flat[::2], reports, strict=True)), version, ready, delayed
        )

    def snapshot(self) -> tuple[records.Change, tuple[int, int]]:
        fields, newest = self._run(scripts.SNAPSHOT)
        return records.decode_state(fields), parse_id(newest)

    def read(self, after: tuple[int, int], wait: float = 0) -> list[Entry]:
        block = ("BLOCK", int(wait * 1000)) if wait else ()
        position = f"{after[0]}-{after[1]}"
        reply = self._call("XREAD", "COUNT", PAGE, *block, "STREAMS", self._keys["log"], position)
        return [
            Entry(parse_id(at), *fields[1:6:2]) for at, fields in (reply[0][1] if reply else [])
        ]

    def first_seen(self, crontab: int, *, renew: bool) -> float:
        """When this version of the crontab joined the cluster, by Redis's clock."""
        key, (seconds, microseconds) = self._key(f"seen:{crontab}"), self._call("TIME")
        stamp = f"{seconds}.{int(microseconds):06}"
        self._call("SET", key, stamp, "EX", LIFETIME, *(() if renew else ("NX",)))
        return float(self._call("GET", key) or stamp)

    def publish_jobs(self, listings: Iterable[Listing]) -> None:
        without_commands = [listing._replace(command="") for listing in listings]
        self._call("SET", self._key("jobs"), json.dumps(without_commands), "EX", LIFETIME)

    def renew_jobs(self) -> None:
        self._call("EXPIRE", self._key("jobs"), LIFETIME)

    def jobs(self) -> dict[str, Listing]:
        rows = json.loads(self._call("GET", self._key("jobs")) or "[]")
        return {row[0]: Listing(*row[: len(Listing._fields)]) for row in rows}

    def eviction_policy(self) -> str | None:
        with contextlib.suppress(RedisAwayError):  # a hosted Redis or an ACL may hide it
            found = re.search(r"maxmemory_policy:(\S+)", self._call("INFO", "memory"))
            return found[1] if found else None
        return None

    def submit(self, tasks: Iterable[Task]) -> None:
        ready: list[str] = []
        delayed: list[str] = []
        now = time.time()
        for sequence, task in enumerate(tasks):
            member = records.encode_task(task, sequence)
            (delayed if task.due > now else ready).extend(
                (str(task.due * (task.due > now)), member)
            )
        if not self._run(scripts.SUBMIT, json.dumps(ready), json.dumps(delayed), MAX_TASKS):
            raise QueueFullError
        self.append("news", "")

    def lanes(self, limit: int) -> Iterator[Sequence[str]]:
        """The first tasks of each lock."""
        start = "-"
        while page := self._call("ZRANGEBYLEX", self._keys["inbox"], start, "+", "LIMIT", 0, limit):
            lock = page[0].partition("\t")[0]
            yield [member for member in page if member.startswith(lock + "\t")]
            start = f"({lock}\n"

    def _scan_tasks(self, pattern: str) -> Iterator[tuple[str, list[str]]]:
        """Pages of waiting tasks whose names match, each with its key."""
        for key in (self._keys["inbox"], self._keys["later"]):
            cursor, match = None, ("MATCH", f'*\t\\["{pattern}",*', "COUNT", 10000)
            while cursor != "0":
                cursor, found = self._call("ZSCAN", key, cursor or 0, *match)
                if found:
                    yield key, found[::2]

    def find_task(self, name: str) -> str | None:
        pages = self._scan_tasks(name) if re.fullmatch(r"task-[\w.-]+", name) else ()
        return next((members[0] for _, members in pages), None)

    def drop_batch(self, name: str) -> int:
        return sum(self._call("ZREM", key, *page) for key, page in self._scan_tasks(f"{name}.*"))

    def ask(self, node: str, request: dict[str, Any], timeout: int) -> dict[str, Any] | None:
        ticket = os.urandom(8).hex()
        self.append("request", "", json.dumps({"to": node, "ticket": ticket, "request": request}))
        for _ in range(timeout):
            if reply := self._call("BLPOP", self._key(f"reply:{ticket}"), 1):
                return dict(json.loads(reply[1]))
        return None

    def reply(self, ticket: str, body: dict[str, Any]) -> None:
        push = "redis.call('RPUSH', KEYS[1], ARGV[1]) redis.call('EXPIRE', KEYS[1], 60)"
        self._call("EVAL", push, 1, self._key(f"reply:{ticket}"), json.dumps(body))
