"""A cluster's queue of one-off tasks: a sorted set for those that are due, and one for the rest."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from pycron.cluster import scripts
from pycron.cluster.records import decode_task, encode_task
from pycron.cluster.room import Room
from pycron.model import task as tasks
from pycron.model.task import Peek, QueueFullError, Task

_PAGE = 10_000


class RedisQueue:
    """The `TaskQueue` that a cluster's nodes share."""

    def __init__(
        self,
        run: Callable[..., Any],
        call: Callable[..., Any],
        ready: str,
        delayed: str,
        room: Room,
    ) -> None:
        self._run = run
        self._call = call
        self._ready = ready
        self._keys = (ready, delayed)
        self._room = room
        # A task that falls due moves to `ready`, so a search that ends there cannot miss it.
        self._search_order = (delayed, ready)

    def add(self, new: Iterable[Task], now: float, *, is_logged: bool = True) -> None:
        ready, delayed = scored(new, now)
        self._room.make_room_for_tasks(len(ready) + len(delayed))
        log_limit = self._room.log_limit if is_logged else 0
        if not self._run(scripts.SUBMIT, ready, delayed, tasks.MAX_WAITING, log_limit):
            raise QueueFullError

    def peek(self, limit: int, now: float) -> Peek:
        next_due = self._run(scripts.PROMOTE, now)
        found: list[Task] = []
        more = set()
        start = "-"
        while page := self._call("ZRANGEBYLEX", self._ready, start, "+", "LIMIT", 0, limit):
            lock = page[0].partition("\t")[0]
            lane = [member for member in page if member.startswith(lock + "\t")]
            found += map(decode_task, lane)
            if len(lane) == limit:
                more.add(lock)
            start = f"({lock}\n"
        return Peek(tasks=found, more=frozenset(more), next_due=next_due and float(next_due))

    def find(self, name: str) -> Task | None:
        return next((decode_task(members[0]) for _, members in self._scan(name, '"')), None)

    def remove(self, name: str) -> int:
        return sum(self._call("ZREM", key, *members) for key, members in self._scan(name, '[".]'))

    def count(self) -> int:
        return sum(self._call("ZCARD", key) for key in self._keys)

    def first(self, limit: int) -> list[Task]:
        """Return those that are due, and then the soonest of the rest."""
        members = (each for key in self._keys for each in self._call("ZRANGE", key, 0, limit - 1))
        return list(map(decode_task, islice(dict.fromkeys(members), limit)))

    def search(self, text: str, limit: int) -> list[Task]:
        """Return up to `limit` tasks whose name or command has this text, in no order."""
        # Redis narrows them down by one word, since only letters and digits are stored as typed.
        word = max(re.findall("[a-z0-9]+", text.lower()), key=len, default="")
        in_any_case = "".join(f"[{letter}{letter.upper()}]" for letter in word)
        pages = (page for key in self._keys for page in self._pages(key, f"*{in_any_case}*"))
        candidates = (decode_task(member) for page in pages for member in page)
        found = (task for task in candidates if tasks.mentions(task.name, task.spec, text))
        return list(dict.fromkeys(islice(found, limit)))

    def pages(self) -> Iterator[list[Task]]:
        """Yield every waiting task, a page at a time. One may come twice."""
        for key in self._search_order:
            for members in self._pages(key, "*"):
                yield list(map(decode_task, members))

    def discard(self, spent: Sequence[Task]) -> None:
        for key in self._search_order if spent else ():
            self._call("ZREM", key, *map(encode_task, spent))

    def put_back(self, lost: Iterable[Task], now: float, unsettled_at: float) -> None:
        """Add tasks that Redis may have lost. One that is still there runs only once."""
        left = iter(lost)
        while page := list(islice(left, _PAGE)):
            self._run(scripts.PUT_BACK, f"{unsettled_at:.3f}", *scored(page, now))

    def _pages(self, key: str, pattern: str) -> Iterator[list[str]]:
        cursor = None
        while cursor != "0":
            cursor, found = self._call("ZSCAN", key, cursor or 0, "MATCH", pattern, "COUNT", _PAGE)
            if found:
                yield found[::2]

    def _scan(self, name: str, then: str) -> Iterator[tuple[str, list[str]]]:
        """Yield pages of the tasks whose names start so, each with its key."""
        for key in self._search_order if re.fullmatch(r"task-[\w.-]+", name) else ():
            for members in self._pages(key, f'*\t{{"name":"{name}{then}*'):
                yield key, members


def scored(new: Iterable[Task], now: float) -> tuple[str, str]:
    """Return the arguments of ZADD for those that are due, and for the rest, as JSON."""
    ready: list[str] = []
    delayed: list[str] = []
    for task in new:
        if task.due > now:
            delayed += str(task.due), encode_task(task)
        else:
            ready += "0", encode_task(task)
    return json.dumps(ready), json.dumps(delayed)
