"""A cluster's queue of one-off tasks: a sorted set for those that are due, and one for the rest.

A member of either set is an encoded task, which begins with the task's lock and a tab. The `ready`
set is sorted by that text, and the `delayed` one by due time. Tasks with the same lock run one at a
time. Tasks that were submitted together are a batch, and are named NAME.1, NAME.2 and so on.
"""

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
        """`run` runs a script and `call` sends a command. `ready` and `delayed` are the keys."""
        self._run = run
        self._call = call
        self._ready = ready
        self._keys = (ready, delayed)
        self._room = room
        # A task may move from `delayed` to `ready` during a search. This order cannot miss it.
        self._search_order = (delayed, ready)

    def add(self, new: Iterable[Task], now: float, *, is_logged: bool = True) -> None:
        """Add all of these tasks, or add none and raise an error if there is no room for them.

        With `is_logged`, the tasks also go in Redis's log if they fit. The nodes copy them from
        there, and so can put them back if Redis loses its data.
        """
        ready, delayed = _zadd_arguments(new, now)
        self._room.make_room_for_tasks(len(ready) + len(delayed))  # the bytes of their JSON
        log_limit = self._room.log_limit if is_logged else 0  # nothing fits in a log of 0 bytes
        were_added = self._run(scripts.SUBMIT, ready, delayed, tasks.MAX_WAITING, log_limit)
        if not were_added:
            raise QueueFullError

    def peek(self, limit: int, now: float) -> Peek:
        """Move the due tasks to `ready`, and return the first `limit` ready ones of each lock.

        The limit is for each lock, so that a long line for one cannot hide the tasks of another.
        """
        next_due = self._run(scripts.PROMOTE, now)
        found: list[Task] = []
        locks_with_more = set()
        start = "-"  # before every member
        while True:  # once for each lock, whose tasks are neighbours in the set
            page = self._call("ZRANGEBYLEX", self._ready, start, "+", "LIMIT", 0, limit)
            if not page:
                break
            lock = page[0].partition("\t")[0]
            of_lock = [member for member in page if member.startswith(lock + "\t")]
            found += map(decode_task, of_lock)
            if len(of_lock) == limit:
                locks_with_more.add(lock)
            start = f"({lock}\n"  # past all of this lock's members, since "\n" sorts after "\t"
        next_due = float(next_due) if next_due else None
        return Peek(tasks=found, more=frozenset(locks_with_more), next_due=next_due)

    def find(self, name: str) -> Task | None:
        """Return the waiting task with exactly this name, if there is one."""
        pages = self._find_by_name(name, with_batch=False)
        return next((decode_task(members[0]) for _, members in pages), None)

    def remove(self, name: str) -> int:
        """Delete a task, or all tasks of the batch with this name. Return how many went."""
        pages = self._find_by_name(name, with_batch=True)
        return sum(self._call("ZREM", key, *members) for key, members in pages)

    def count(self) -> int:
        return sum(self._call("ZCARD", key) for key in self._keys)

    def first(self, limit: int) -> list[Task]:
        """Return up to `limit` tasks: those that are due, and then the soonest of the rest."""
        members = (each for key in self._keys for each in self._call("ZRANGE", key, 0, limit - 1))
        # `fromkeys` drops any repeat, since the two sets are not read at the same moment.
        return list(map(decode_task, islice(dict.fromkeys(members), limit)))

    def search(self, text: str, limit: int) -> list[Task]:
        """Return up to `limit` tasks whose name or command has this text, in no order."""
        pattern = _rough_pattern(text)
        pages = (page for key in self._keys for page in self._pages(key, pattern))
        candidates = (decode_task(member) for page in pages for member in page)
        found = (task for task in candidates if tasks.mentions(task.name, task.spec, text))
        return list(dict.fromkeys(islice(found, limit)))  # a scan may give a task twice

    def pages(self) -> Iterator[list[Task]]:
        """Yield every waiting task, a page at a time. A task may be yielded twice."""
        for key in self._search_order:
            for members in self._pages(key, "*"):
                yield list(map(decode_task, members))

    def discard(self, spent: Sequence[Task]) -> None:
        """Remove these tasks, which have been started or killed, from both sets."""
        if spent:
            for key in self._search_order:
                self._call("ZREM", key, *map(encode_task, spent))

    def put_back(self, lost: Iterable[Task], now: float, unsettled_at: float) -> None:
        """Add tasks that Redis may have lost. A task that is still there is not added twice.

        `unsettled_at` is when the loss was noticed. If a node has restored the cluster's state
        since then, nothing is added, because the tasks may have run by now.
        """
        remaining = iter(lost)
        while True:
            page = list(islice(remaining, _PAGE))
            if not page:
                return
            ready, delayed = _zadd_arguments(page, now)
            self._run(scripts.PUT_BACK, f"{unsettled_at:.3f}", ready, delayed)

    def _pages(self, key: str, pattern: str) -> Iterator[list[str]]:
        """Yield a set's members that match a glob pattern, a page at a time."""
        cursor = None
        while cursor != "0":  # a scan begins and ends at cursor 0
            cursor, found = self._call("ZSCAN", key, cursor or 0, "MATCH", pattern, "COUNT", _PAGE)
            if found:
                yield found[::2]  # each member is followed by its score

    def _find_by_name(self, name: str, *, with_batch: bool) -> Iterator[tuple[str, list[str]]]:
        """Find the task with this name or, `with_batch`, also those named NAME.1, NAME.2 and so on.

        Yield the matching members a page at a time, each with the key of the set that has them.
        """
        if not re.fullmatch(r"task-[\w.-]+", name):  # no task's name, and not safe in a pattern
            return
        # A member ends with a tab and its JSON: {"name":"task-x",... or {"name":"task-x.1",...
        after_name = '[".]' if with_batch else '"'
        for key in self._search_order:
            for members in self._pages(key, f'*\t{{"name":"{name}{after_name}*'):
                yield key, members


def _rough_pattern(text: str) -> str:
    """Return a glob by which Redis can narrow down a search for tasks that contain this text.

    The glob matches every such task, and maybe others. It has only the text's longest word, since
    punctuation may be stored escaped. For example, "db -x" gives `*[dD][bB]*`.
    """
    word = max(re.findall("[a-z0-9]+", text.lower()), key=len, default="")
    in_any_case = "".join(f"[{letter}{letter.upper()}]" for letter in word)
    return f"*{in_any_case}*"


def _zadd_arguments(new: Iterable[Task], now: float) -> tuple[str, str]:
    """Return ZADD's arguments for the `ready` set and for the `delayed` one, as two JSON lists.

    Scores and members alternate. A due task's score is 0, so that Redis sorts those by their text.
    """
    ready: list[str] = []
    delayed: list[str] = []
    for task in new:
        if task.due > now:
            delayed += [str(task.due), encode_task(task)]
        else:
            ready += ["0", encode_task(task)]
    return json.dumps(ready), json.dumps(delayed)
