"""Reaching a cluster from a machine that is not a node.

The shared history is copied into a journal of its own, so every reader's queries work unchanged.
"""

import fcntl
import os
import threading
import time
import zlib
from collections.abc import Iterable

from pycron.cluster import records
from pycron.cluster.connection import Connection
from pycron.cluster.members import Members
from pycron.cluster.participant import describe
from pycron.cluster.replica import Replica
from pycron.cluster.store import Store
from pycron.control.protocol import decode_reply, encode_request
from pycron.core.actions import Decision
from pycron.core.core import Node
from pycron.core.scheduler import Scheduler
from pycron.errors import PycronError
from pycron.journal import store as journal_store
from pycron.journal.batch import Batch
from pycron.journal.location import JOURNAL, LOCK
from pycron.journal.reader import Journal
from pycron.journal.schema import translated
from pycron.model.requests import R_co, Request
from pycron.model.scheduler import SchedulerInfo
from pycron.model.settings import Settings
from pycron.model.task import Task

_FRESH_SECONDS = 0.1


class Mirror:
    def __init__(self, url: str, cluster: str, cache: str) -> None:
        self._connection = Connection(url, cluster, timeout=30)
        self._store = Store(self._connection)
        name = f"{cluster}-{zlib.crc32(url.encode()):08x}-v{records.FORMAT}"
        self.folder = os.path.join(cache, "clusters", name)
        self._members = Members()
        self._journal = journal_store.Store(os.path.join(self.folder, JOURNAL), Settings())
        self._replica: Replica | None = None
        self._batch = Batch()
        self._crontab = 0
        self._synced_at = 0.0
        self._lock = threading.Lock()

    def sync(self) -> None:
        with self._lock, translated("write", self.folder):
            if time.monotonic() - self._synced_at < _FRESH_SECONDS:
                return
            os.makedirs(self.folder, 0o700, exist_ok=True)
            with open(os.path.join(self.folder, LOCK), "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # two readers must not write out of order
                self._copy()
            self._synced_at = time.monotonic()

    def _copy(self) -> None:
        replica = self._replica = self._replica or self._resume()
        pulse = self._store.beat()  # before the log, so a task that no longer waits has its run
        replica.catch_up()
        self._members = Members()
        self._members.update(pulse)
        if not (pulse.version or pulse.nodes or pulse.waiting_tasks):
            cluster = self._store.cluster
            raise PycronError(f"this Redis has no cluster named {cluster}", "check --cluster")
        if replica.head.crontab != self._crontab:
            self._batch.jobs = {listing.name: listing for listing in self._store.jobs()}
            self._crontab = replica.head.crontab
        members = self._members.alive.values() or self._members.everyone
        zone = next((member.timezone for member in members), "UTC")
        self._batch.scheduler = SchedulerInfo(cluster=self._store.cluster, timezone=zone)
        self._batch.cluster = describe(self._members, pulse, replica)
        self._write()

    def _resume(self) -> Replica:
        scheduler = Scheduler(Node(token="reader", name=""))
        journal = Journal(self._journal.db, is_live=True)
        scheduler.state.absorb(journal.open_records()._replace(job_states=()))
        info = journal.cluster()
        return Replica(scheduler, self._store, info.cursor, self._collect)

    def _collect(self, decision: Decision) -> None:
        self._batch.add(decision.records)
        self._batch.add_output(decision.output)
        if self._batch.output_size > 8 << 20 or len(self._batch.runs) > 10_000:
            self._write()

    def _write(self) -> None:
        batch, self._batch = self._batch, Batch()
        self._journal.write(batch)
        self._journal.tidy(batch)

    def submit(self, tasks: Iterable[Task]) -> None:
        self._store.queue.add(tasks, time.time())
        self._store.append("news", "")
        self._synced_at = 0.0

    def first_tasks(self, limit: int) -> list[Task]:
        return self._store.queue.first(limit)

    def pick_node(self) -> str:
        """Of those with the current crontab, the one that was heard from last."""
        self.sync()
        members, cluster = self._members, self._store.cluster
        newest = members.newest_crontab
        if able := [token for token, each in members.working.items() if each.crontab == newest]:
            return max(able, key=members.beats.__getitem__)
        hint = "start one with `pycron run crontab.txt --redis URL --cluster NAME`"
        hint += "; one that is up may be unable to write to Redis, and its `status` says why"
        raise PycronError(f"no node of cluster {cluster} is running", hint)

    def ask(self, request: Request[R_co]) -> R_co:
        node = self.pick_node()
        reply = self._store.ask(node, encode_request(request), timeout=12)
        if reply is None:
            raise PycronError(f"node {self._members.alive[node].name} did not answer", "try again")
        self._synced_at = 0.0
        return decode_reply(request, reply)
