"""Connects a client to one scheduler on this machine, or to a cluster through its Redis.

Queries read the journal, which is the scheduler's SQLite history. Requests and orders go to the
scheduler itself. A journal is live while a running scheduler writes it. A client outside a cluster
has a mirror instead: a local copy of the cluster's history, synced from Redis.
"""

import contextlib
import os
from typing import TYPE_CHECKING, Self

from pycron.config.accounts import current_user
from pycron.errors import HOW_TO_START, NoSchedulerError, PycronError
from pycron.journal import location
from pycron.journal.reader import Journal
from pycron.model.orders import Order
from pycron.model.requests import R_co, Request, Restart, Shutdown
from pycron.model.run import Run
from pycron.model.scheduler import ClusterInfo, SchedulerInfo, StopInfo
from pycron.model.settings import check_cluster
from pycron.model.task import Task
from pycron.schedule.zones import Zone, default_zone, get_zone

if TYPE_CHECKING:
    from pycron.cluster.mirror import Mirror


def redis_in_environment() -> str | None:
    """Return the Redis URL that the environment gives, or None if it gives no usable one."""
    from pycron.config.secret_files import given_credential

    # A faulty PYCRON_REDIS must not fail a command that was given --redis.
    with contextlib.suppress(PycronError):
        return given_credential("PYCRON_REDIS")
    return None


class Connection:
    """Owns the open journal of one scheduler or cluster, and sends requests to it.

    Every query and order takes a `Connection` as its first argument. The queries within a `with`
    share one opening of the journal, with no transaction. The next `with` opens it afresh, and so
    sees a journal that was replaced or a scheduler that has gone. Only code in `pycron.client` may
    use the attributes `journal` and `mirror`.
    """

    def __init__(
        self,
        state_dir: str | None = None,
        redis: str | None = None,
        cluster: str | None = None,
        *,
        redis_timeout: float = 30,
    ) -> None:
        """Connect to the scheduler of `state_dir`, or with `redis` to the named cluster.

        A cluster is read through a mirror, unless this machine has a node's own journal to read.
        """
        self._by: str | None = None  # who gives the orders, if not this process's user
        self._named_dir = state_dir
        self.folder = location.locate(state_dir)
        self.mirror: Mirror | None = None
        self._clear_cache()
        if redis and not self._is_beside_node(redis, cluster):
            name = check_cluster(cluster)
            from pycron.cluster import mirror

            cache = location.own_folder(self.writable_folder())
            self.mirror = mirror.Mirror(redis, name, cache, redis_timeout)

    def _is_beside_node(self, redis: str, cluster: str | None) -> bool:
        """Say whether `redis` came from the environment, and a node of that cluster runs here.

        A command in a node's container inherits PYCRON_REDIS. The command should still read the
        node's own journal, which knows more than a mirror.
        """
        if redis != redis_in_environment():
            return False
        with self:
            return self.journal.is_live and self.scheduler.cluster == (cluster or "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the journal and drop what was cached. The next query opens it again."""
        if self._journal:
            self._journal.__exit__()
        self._clear_cache()

    def _clear_cache(self) -> None:
        self._journal: Journal | None = None
        self._scheduler: SchedulerInfo | None = None
        self._commands: dict[tuple[str, int | None], str | None] = {}  # by job and definition
        self._zones: dict[str, Zone] = {}  # by job, for those that were asked about
        self._other_zones: dict[str, str] | None = None  # of all jobs not in the scheduler's zone

    def copy(self, by: str | None = None) -> Self:
        """Return a copy for use in another thread. Its orders are recorded as sent by `by`."""
        twin = object.__new__(type(self))  # copy.copy would cost a small request several percent
        twin._named_dir = self._named_dir
        twin.folder = self.folder
        twin.mirror = self.mirror
        twin._by = by or self._by
        twin._clear_cache()
        return twin

    @property
    def journal(self) -> Journal:
        """Return the journal, opening it on first use. A mirror is synced first."""
        if self._journal is None:
            if self.mirror:
                self.mirror.sync()
                self._journal = Journal.open(self.mirror.folder, is_live=True)
            else:
                self._journal = Journal.open(self.folder)
        return self._journal

    @property
    def scheduler(self) -> SchedulerInfo:
        """Return what the scheduler has recorded about itself in the journal."""
        if self._scheduler is None:
            self._scheduler = self.journal.scheduler()
        return self._scheduler

    def is_live(self) -> bool:
        """Say whether a running scheduler writes the journal. A mirror always counts as live."""
        return self.journal.is_live

    def require_live(self) -> None:
        if not self.is_live():
            raise NoSchedulerError(self.journal.folder)

    def has_journal(self) -> bool:
        return self.journal.exists

    def require_journal(self) -> None:
        if not self.has_journal():
            place = f" in {self.journal.folder}" if self.journal.folder else ""
            raise PycronError(f"no scheduler has run yet{place}", HOW_TO_START)

    def is_running(self) -> bool:
        """Say whether a scheduler is up. From outside a cluster, any of its nodes will do."""
        return bool(self.cluster().nodes) if self.mirror else self.journal.is_live

    def has_stopped_node(self) -> bool:
        """Say whether this machine has a node of the cluster that is not running.

        A client that reads through Redis would otherwise see only that the cluster is well.
        """
        if not self.mirror:
            return False
        try:
            with Journal.open(self.folder) as own:
                return not own.is_live and own.scheduler().cluster == self.scheduler.cluster
        except PycronError:  # a broken local journal must not fail a query about the cluster
            return False

    def stopping(self) -> StopInfo | None:
        """Return the stop that this machine's scheduler is in the middle of, if it is."""
        is_over = self.scheduler.stopped_at or not self.journal.is_live
        return None if is_over else self.scheduler.stopping

    def is_all_stopping(self) -> bool:
        """Say whether every scheduler that could start a run is stopping, so that none will start.

        That is this machine's scheduler and, in a cluster, all the other nodes.
        """
        if not self.mirror and not self.stopping():  # the one on this machine is not stopping
            return False
        nodes = self.cluster().nodes if self.scheduler.cluster else ()
        other_nodes = [node for node in nodes if node.token != self.scheduler.token]
        if not other_nodes:
            return bool(self.stopping())
        return all(node.state == "stopping" for node in other_nodes)

    def cluster(self) -> ClusterInfo:
        """Return the cluster's nodes and state, as the journal last recorded them."""
        return self.journal.cluster()

    def upgrade_wait(self) -> str | None:
        """Return a message if this node waits for nodes of an older release to stop."""
        is_in_cluster = self.journal.is_live and self.scheduler.cluster
        return self.cluster().waiting if is_in_cluster else None

    def waiting_task(self, name: str) -> Task | None:
        """Return the task of this name, if it is in this machine's queue or in the cluster's."""
        if self.mirror:
            return self.mirror.find_task(name)
        own = self.journal.queue.find(name)
        return own or (self.journal.shared_task(name) if self.scheduler.cluster else None)

    def job_count(self) -> int:
        return self.journal.jobs.count()

    @property
    def zone(self) -> Zone:
        """Return the scheduler's time zone, or this machine's if none is recorded."""
        name = self.scheduler.timezone
        return get_zone(name) if name else default_zone()

    def zone_of(self, job: str | None) -> Zone:
        """Return a job's zone, or the scheduler's for None, a task or a removed job."""
        if job is None:
            return self.zone
        if job not in self._zones:
            name = self._zone_name(job)
            self._zones[job] = get_zone(name) if name else self.zone
        return self._zones[job]

    def _zone_name(self, job: str) -> str | None:
        """Look up the name of a job's time zone. None means that the scheduler's applies.

        Most commands ask about one job, which is looked up alone. A second job suggests a whole
        list, so then all the zones are read in one query.
        """
        is_first_job = not self._zones
        if is_first_job:
            listing = self.journal.jobs.get(job)
            return listing.zone if listing else None
        if self._other_zones is None:
            self._other_zones = self.journal.jobs.zones_other_than(self.zone.name)
        return self._other_zones.get(job)

    def command_of(self, run: Run) -> str | None:
        """Return the command that a job's run had, if that is on record."""
        if run.definition is None:
            return None
        key = run.job, run.definition
        if key not in self._commands:
            definition = self.journal.definition(run)
            self._commands[key] = definition.command if definition and definition.command else None
        return self._commands[key]

    def writable_folder(self) -> str:
        """Return the state directory, and create it if need be."""
        if self.folder and os.path.isdir(self.folder) and os.access(self.folder, os.W_OK):
            return self.folder
        self.folder, warning = location.prepare(self._named_dir)
        if self.folder is None:
            # Keep only the cause. After its colon, the warning says how a scheduler would manage
            # without the directory, and that does not apply to a client.
            cause = str(warning).partition(":")[0]
            raise PycronError(cause, "pass --state-dir")
        return self.folder

    def ask(self, request: Request[R_co]) -> R_co:
        """Send a request or an order, and return its reply. Raise if the scheduler refuses it."""
        from pycron.control import client  # loads `socket`, which most queries do not need

        self.close()  # so that the next query sees what this changes
        if isinstance(request, Order | Restart | Shutdown):
            request = request.replace(by=self._by or _sender())
        if self.mirror:
            return self.mirror.ask(request)
        return client.ask(self.folder, request)


def _sender() -> str:
    """Return the user to record as the sender of an order: "ann", or "ann as root" under sudo."""
    user = current_user()
    sudoer = os.environ.get("SUDO_USER")
    return f"{sudoer} as {user}" if sudoer and sudoer != user else user
