"""`pycron.cluster.store.Store` without Redis. `test_store.py` holds the two to one contract."""

import bisect
import itertools
import json

from pycron.clock import NEVER
from pycron.cluster import records
from pycron.cluster.connection import PAGE, LogEntry
from pycron.cluster.members import Heartbeat, Pulse
from pycron.cluster.records import Verdict
from pycron.model import task as tasks
from pycron.model.task import Peek, QueueFullError, batch_of

TURN_SECONDS = 0.2


class MemoryStore:
    """Each method is atomic. Nothing expires, and the log is never trimmed."""

    def __init__(self, clock):
        self._clock = clock
        self.log = []
        self._state, self._nodes, self._seen, self._jobs = {}, {}, {}, {}
        self.queue = MemoryQueue(self.append, lambda: self._state.get("unsettled"))
        self._turn, self._turn_ends = None, 0.0

    def commit(self, author, body, wants_turn):
        change, now = json.loads(body), self._clock()
        if "unsettled" in self._state:
            return Verdict.UNSETTLED
        if now < self._turn_ends and self._turn != author:
            return Verdict.WAIT
        if self._state.get("version", "") != change["parent"]:
            if wants_turn:
                self._turn, self._turn_ends = author, now + TURN_SECONDS
            return Verdict.BEHIND
        self.append("change", author, body)
        self._store(change)
        self.queue.members -= set(change["admitted"])
        self.give_up_turn(author)
        return Verdict.DONE

    def _store(self, change):
        self._state.update(change["set"])
        for field in [*change["delete"], *change["closed"]]:
            self._state.pop(field, None)

    def restore(self, author, body, unsettled_at, news):
        if self._state.get("unsettled") != f"{unsettled_at:.3f}":
            return None
        self._state = {key: text for key, text in self._state.items() if key.startswith("last:")}
        self._store(json.loads(body))
        self.append("restored", author, news)
        return self._newest()

    def unsettle(self, version):
        if self._state.get("version", "") == version:
            self._state.setdefault("unsettled", f"{self._clock():.3f}")

    def save(self):
        return dict(self._state), dict(self._nodes), list(self.log), set(self.queue.members)

    def go_back(self, saved=({}, {}, [], set())):
        """As a server that restarts from that snapshot, or empty."""
        self._state, self._nodes, self.log, self.queue.members = (each.copy() for each in saved)
        self._state["unsettled"] = f"{self._clock():.3f}"

    def give_up_turn(self, author):
        if self._turn == author:
            self._turn_ends = 0.0

    def append(self, kind, author, body=""):
        milliseconds, sequence = self._newest()
        position = max((int(self._clock() * 1000), 0), (milliseconds, sequence + 1))
        self.log.append(LogEntry(position, kind, author, body))

    def put_back_heartbeat(self, token, beat, member):
        self._nodes.setdefault(token, Heartbeat(beat, member))

    def beat(self, token="", member=None, refresh=False):
        now, tasks = self._clock(), self.queue.tasks()
        if member:
            if not self._state:
                self.unsettle("")
            self._nodes[token] = Heartbeat(round(now, 3), member)
        else:
            self._nodes.pop(token, None)
        next_task = min((task.due for task in tasks), default=NEVER)
        version, unsettled_at = self._state.get("version", ""), self._state.get("unsettled", 0)
        unsettled_at = float(unsettled_at) if member else 0
        return Pulse(now, dict(self._nodes), version, len(tasks), next_task, unsettled_at)

    def snapshot(self, is_node=False):
        if is_node and not self._state:
            self.unsettle("")
        return records.decode_state(self._state), self._newest()

    def read(self, after):
        first = bisect.bisect_right(self.log, after, key=lambda entry: entry.id)
        return self.log[first : first + PAGE]

    def first_seen(self, crontab, *, renew):
        if renew or crontab not in self._seen:
            self._seen[crontab] = self._clock()
        return self._seen[crontab]

    def publish_jobs(self, listings):
        self._jobs = [listing._replace(command="") for listing in listings]

    def renew_jobs(self):
        pass

    def jobs(self):
        return self._jobs

    def ask(self, node, request, timeout):
        """Nobody here waits for the answer."""
        message = {"to": node, "ticket": str(len(self.log)), "request": request}
        self.append("request", "", json.dumps(message))

    def reply(self, ticket, body):
        pass

    def _newest(self):
        return self.log[-1].id if self.log else (0, 0)


class MemoryQueue:
    """`tests/unit/test_task_queues.py` holds it to the real queues' contract."""

    def __init__(self, append=lambda *entry: None, unsettled=lambda: None):
        self.members, self._append, self._unsettled = set(), append, unsettled

    def tasks(self):
        return [records.decode_task(member) for member in sorted(self.members)]

    def add(self, new, now):
        members = set(map(records.encode_task, new))
        if len(self.members | members) > tasks.MAX_WAITING:
            raise QueueFullError
        self.members |= members
        self._append(
            "tasks", "", json.dumps([[x for each in sorted(members) for x in ("0", each)]])
        )

    def pages(self):
        return [self.tasks()]

    def discard(self, spent):
        self.members -= set(map(records.encode_task, spent))

    def put_back(self, lost, now, unsettled_at):
        if self._unsettled() == f"{unsettled_at:.3f}":
            self.members |= set(map(records.encode_task, lost))

    def peek(self, limit, now):
        due = (task for task in self.tasks() if task.due <= now)
        lanes = [list(lane)[:limit] for _, lane in itertools.groupby(due, lambda task: task.lock)]
        more = frozenset(lane[0].lock for lane in lanes if len(lane) == limit)
        next_due = min((task.due for task in self.tasks() if task.due > now), default=None)
        return Peek([task for lane in lanes for task in lane], more, next_due)

    def find(self, name):
        return next((task for task in self.tasks() if task.name == name), None)

    def remove(self, name):
        named = [task for task in self.tasks() if name in (task.name, batch_of(task.name))]
        self.members -= set(map(records.encode_task, named))
        return len(named)

    def count(self):
        return len(self.members)
