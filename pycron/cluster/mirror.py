"""Reaching a cluster from a machine that is not a node.

The shared history is copied into a journal of its own, so every reader's queries work unchanged.
"""

import fcntl
import os
import threading
import time
import zlib
from collections.abc import Iterable
from typing import Any

from pycron.cluster.members import Members
from pycron.cluster.participant import cluster_facts, cursor_in
from pycron.cluster.replica import Replica
from pycron.cluster.store import Store
from pycron.control.protocol import Message, raise_if_refused
from pycron.core.actions import Decision
from pycron.core.desk import Node
from pycron.core.scheduler import Scheduler
from pycron.errors import PycronError
from pycron.journal import store as journal_store
from pycron.journal.batch import Batch
from pycron.journal.location import JOURNAL, LOCK
from pycron.journal.reader import Journal
from pycron.model.job import Task
from pycron.model.settings import Settings

_FRESH_SECONDS = 0.1


class Mirror:
    def __init__(self, url: str, cluster: str, cache: str) -> None:
        self.store = Store(url, cluster, timeout=30)
        self.folder = os.path.join(cache, "clusters", f"{cluster}-{zlib.crc32(url.encode()):08x}")
        self.members = Members()
        self._journal = journal_store.Store(os.path.join(self.folder, JOURNAL), Settings())
        self._replica: Replica | None = None
        self._batch = Batch()
        self._crontab = 0
        self._synced_at = 0.0
        self._lock = threading.Lock()

    def sync(self) -> None:
        with self._lock, journal_store.translated("write", self.folder):
            if time.monotonic() - self._synced_at < _FRESH_SECONDS:
                return
            os.makedirs(self.folder, 0o700, exist_ok=True)
            with open(os.path.join(self.folder, LOCK), "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # two readers must not write out of order
                self._copy()
            self._synced_at = time.monotonic()

    def _copy(self) -> None:
        pulse = self.store.beat()
        self.members = Members()
        self.members.update(pulse)
        if not (pulse.version or pulse.nodes or pulse.ready_tasks or pulse.delayed_tasks):
            raise PycronError(
                f"this Redis has no cluster named {self.store.cluster}", "check --cluster"
            )
        if self._replica is None:
            with Journal.open(self.folder, is_live=True) as journal:
                core = Scheduler(Node("reader", ""))
                core.board.absorb(journal.open_runs(as_stored=True), [])
                cursor = cursor_in(journal.facts())
            self._replica = Replica(core, self.store, cursor, self._collect)
        self._replica.catch_up()
        if self._replica.head.crontab != self._crontab:
            self._batch.jobs, self._crontab = self.store.jobs(), self._replica.head.crontab
        zones = [member.timezone for member in self.members.everyone]
        self._batch.facts = {
            "cluster": cluster_facts(self.members, self._replica.cursor, pulse),
            "scheduler": {"cluster": self.store.cluster, "timezone": next(iter(zones), "UTC")},
        }
        self._write()

    def _collect(self, decision: Decision) -> None:
        self._batch.add(decision.runs, decision.standings)
        self._batch.add_output(decision.output)
        if self._batch.output_size > 8 << 20 or len(self._batch.runs) > 10_000:
            self._write()

    def _write(self) -> None:
        batch, self._batch = self._batch, Batch()
        self._journal.write(batch)
        self._journal.tidy(batch)

    def submit(self, tasks: Iterable[Task]) -> None:
        self.store.submit(tasks)
        self._synced_at = 0.0

    def pick_node(self) -> str:
        """Of those with the current crontab, the one that was heard from last."""
        self.sync()
        members = self.members
        able = [
            t for t, member in members.working.items() if member.crontab == members.newest_crontab
        ]
        if not able:
            hint = "start one with `pycron run crontab.txt --redis URL --cluster NAME`"
            raise PycronError(f"no node of cluster {self.store.cluster} is running", hint)
        return max(able, key=members.beats.__getitem__)

    def ask(self, command: str, timeout: float = 0, **arguments: Any) -> Message:
        node = self.pick_node()
        reply = self.store.ask(node, {"command": command, **arguments}, timeout=12)
        if reply is None:
            raise PycronError(f"node {self.members.alive[node].name} did not answer", "try again")
        self._synced_at = 0.0
        return raise_if_refused(reply)
