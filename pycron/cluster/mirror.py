"""Reaching a cluster from a machine that is not one of its nodes.

The shared history is copied into a journal of its own, so every reader's queries work unchanged. A
replica follows Redis's log from a position, its cursor. A layout is one release's format for the
keys in Redis: an old one stays in force until its state has been imported into the current one.
"""

import fcntl
import os
import threading
import time
import zlib
from collections.abc import Iterable

from pycron.cluster import records
from pycron.cluster.connection import LOG_START, Connection
from pycron.cluster.errors import RedisAwayError
from pycron.cluster.layouts import (
    ORDERS_HINT,
    AlreadyImportedError,
    OldCluster,
    Stage,
    describe_old_cluster,
)
from pycron.cluster.members import Members, Pulse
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
from pycron.model.scheduler import ClusterInfo, SchedulerInfo
from pycron.model.settings import Settings
from pycron.model.task import Task

_FRESH_SECONDS = 0.1
_RETRY_SECONDS = 0.5
_MAX_BATCH_OUTPUT = 8 << 20
_MAX_BATCH_RUNS = 10_000


class Mirror:
    """Keeps a local copy of a cluster's history, and takes orders and tasks to the cluster."""

    def __init__(self, url: str, cluster: str, cache: str, timeout: float = 30) -> None:
        self._connection = Connection(url, cluster, timeout=timeout)
        self._store = Store(self._connection)
        name = f"{cluster}-{zlib.crc32(url.encode()):08x}-v{records.FORMAT}"
        self.folder = os.path.join(cache, "clusters", name)
        self._members = Members()
        self._journal = journal_store.Store(os.path.join(self.folder, JOURNAL), Settings())
        self._replica: Replica | None = None
        self._old: OldCluster | None = None  # while the cluster is in an old layout
        self._why_waiting: str | None = None  # while an upgrade waits for old nodes to stop
        self._batch = Batch()  # what has been read, and is yet to be written to the journal
        self._crontab = 0  # the digest of the crontab whose jobs have been copied
        self._synced_at = 0.0
        self._failure: PycronError | None = None  # Redis's last error, raised again for a moment
        self._failed_at = 0.0
        self._lock = threading.Lock()

    def sync(self) -> None:
        """Bring the copy up to date, unless that was done a moment ago."""
        # `translated` turns an error of SQLite or of the disk into "cannot write FOLDER".
        with self._lock, translated("write", self.folder):
            if time.monotonic() - self._synced_at < _FRESH_SECONDS:
                return
            # If Redis failed a moment ago, fail at once. Otherwise each thread that was waiting for
            # the lock would sit through a timeout of its own, one after the other.
            if self._failure and time.monotonic() - self._failed_at < _RETRY_SECONDS:
                raise self._failure
            os.makedirs(self.folder, 0o700, exist_ok=True)
            with open(os.path.join(self.folder, LOCK), "w") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_EX)  # other processes write to the same copy
                try:
                    self._copy()
                except RedisAwayError as error:
                    self._failure = error
                    self._failed_at = time.monotonic()
                    raise
            self._synced_at = time.monotonic()

    def _copy(self) -> None:
        """Copy what is new in the cluster to the journal, from whichever layout is in force."""
        old = OldCluster(self._connection)
        self._old = old if old.is_in_force else None
        try:
            info = self._copy_old(self._old) if self._old else self._copy_current()
        except AlreadyImportedError:  # a node upgraded the cluster during the read
            self._old = None
            info = self._copy_current()
        self._why_waiting = info.waiting
        # There is no scheduler here to give a time zone, so any node's will do, a live one's first.
        members = self._members.alive.values() or self._members.everyone
        zone = next((member.timezone for member in members), "UTC")
        self._batch.scheduler = SchedulerInfo(cluster=self._store.cluster, timezone=zone)
        self._batch.cluster = info
        self._write()

    def _copy_current(self) -> ClusterInfo:
        """Read new history and any new jobs from the current layout, and describe the cluster."""
        if self._replica is None:
            self._replica = self._resume(self._store)
        replica = self._replica
        pulse = self._follow(self._store, replica)
        cluster_exists = pulse.version or pulse.nodes or pulse.waiting_tasks
        if not cluster_exists:
            cluster = self._store.cluster
            hint = "check --cluster, or wait a moment if its first node is only now starting"
            raise PycronError(f"this Redis has no cluster named {cluster}", hint)
        if replica.head.crontab != self._crontab:
            self._copy_jobs(self._store)
            self._crontab = replica.head.crontab
        return describe(self._members, pulse, replica)

    def _copy_old(self, old: OldCluster) -> ClusterInfo:
        """Read new history and the jobs from an old layout, and describe the cluster."""
        # Nothing is kept for next time, since by then the current layout may be in force.
        self._replica = None
        self._crontab = 0
        replica = self._resume(old)
        pulse = self._follow(old, replica)
        self._copy_jobs(old)
        return describe_old_cluster(old, pulse, replica.cursor)

    def _follow(self, store: Store, replica: Replica) -> Pulse:
        """Read the nodes' heartbeats and the count of waiting tasks, and then the rest of the log.

        Return the pulse, which has the heartbeats and the count. The order matters: a task that
        starts between the two reads is then in both the count and the history, and never in
        neither.
        """
        pulse = store.beat()  # with no token, this only looks
        replica.catch_up()
        self._members = Members()
        self._members.update(pulse)
        return pulse

    def _copy_jobs(self, store: Store) -> None:
        self._batch.jobs = {listing.name: listing for listing in store.jobs()}

    def _resume(self, store: Store) -> Replica:
        """Return a replica that reads this store's log from where the local journal has got to."""
        scheduler = Scheduler(Node(token="reader", name=""))
        journal = Journal(self._journal.db, is_live=True)
        # The replica needs only the open slots and runs, to notice those that have ended since.
        scheduler.state.absorb(journal.open_records()._replace(job_states=()))
        info = journal.cluster()
        reads_current_layout = store is self._store
        was_upgraded_since = reads_current_layout and info.layout != records.FORMAT
        # The upgrade may have moved entries out of the old log as it was being read, so start over.
        cursor = LOG_START if was_upgraded_since else info.cursor
        return Replica(scheduler, store, cursor, self._collect)

    def _collect(self, decision: Decision) -> None:
        """Add what the replica has read to the batch, and write that if it has grown large."""
        self._batch.add(decision.records)
        self._batch.add_output(decision.output)
        if self._batch.output_size > _MAX_BATCH_OUTPUT or len(self._batch.runs) > _MAX_BATCH_RUNS:
            self._write()

    def _write(self) -> None:
        batch = self._batch
        self._batch = Batch()
        self._journal.write(batch)
        self._journal.tidy(batch)  # prunes old history

    def submit(self, tasks: Iterable[Task]) -> None:
        """Add one-off tasks to the cluster's queue, and wake the nodes."""
        # An upgrade moves old log entries into the current log under their own ids, and Redis takes
        # ids only in rising order. So nothing else may be logged until it is done.
        may_log = OldCluster(self._connection).stage is Stage.DONE
        self._store.queue.add(tasks, time.time(), is_logged=may_log)
        if may_log:
            self._store.append("news", "")
        self._synced_at = 0.0  # so that the next read shows them

    def first_tasks(self, limit: int) -> list[Task]:
        return self._old.first_tasks(limit) if self._old else self._store.queue.first(limit)

    def find_task(self, name: str) -> Task | None:
        return self._store.queue.find(name)

    def search_tasks(self, text: str, limit: int) -> list[Task]:
        return self._store.queue.search(text, limit)

    def require_node(self) -> None:
        """Raise an error unless some node, of this release or an older one, is there to work."""
        self.sync()
        if not self._why_waiting:
            self._pick_node()  # raises an error if there is none

    def _pick_node(self) -> str:
        """Return the token of the node to send orders to, or raise an error that says why not.

        Of the nodes with the newest crontab, the one heard from last is the likeliest to be alive.
        """
        if self._why_waiting:
            raise PycronError(self._why_waiting, ORDERS_HINT)
        members = self._members
        newest = members.newest_crontab
        current = [token for token, each in members.working.items() if each.crontab == newest]
        if current:
            return max(current, key=lambda token: members.heartbeats[token].at)
        hint = "start one with `pycron run crontab.txt --redis URL --cluster NAME`"
        if members.alive and not members.working:
            raise PycronError(f"every node of cluster {self._store.cluster} is stopping", hint)
        hint += "; one that is up may be unable to write to Redis, and its `status` says why"
        raise PycronError(f"no node of cluster {self._store.cluster} is running", hint)

    def ask(self, request: Request[R_co]) -> R_co:
        """Send a request to one of the nodes through Redis, and return its reply."""
        self.sync()
        node = self._pick_node()
        reply = self._store.ask(node, encode_request(request), timeout=12)
        if reply is None:
            raise PycronError(f"node {self._members.alive[node].name} did not answer", "try again")
        self._synced_at = 0.0  # so that the next read shows its effect
        return decode_reply(request, reply)
