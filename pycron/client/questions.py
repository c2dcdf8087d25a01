"""The client's questions. Each imports its own module, so a command loads only what it uses."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Self

from pycron.client.connection import Connection
from pycron.client.names import resolve_job
from pycron.client.runs import RunView, view_of
from pycron.errors import HOW_TO_START, NoSchedulerError, NotFoundError, PycronError
from pycron.model.filters import ALWAYS, Period
from pycron.model.job import Listing
from pycron.model.run import NO_RUN, Run
from pycron.model.scheduler import ClusterInfo, SchedulerInfo
from pycron.schedule.zones import Zone, get_zone

if TYPE_CHECKING:
    from pycron.client.activity import Activity, Queue
    from pycron.client.browse import RunPage
    from pycron.client.concerns import ConcernView
    from pycron.client.events import Event
    from pycron.client.health import Health
    from pycron.client.jobs import Counts, JobPage, JobView
    from pycron.client.logs import Search
    from pycron.client.nodes import NodeView
    from pycron.client.orders import Triggered
    from pycron.client.output import Output
    from pycron.client.preview import Preview
    from pycron.client.record import Record
    from pycron.client.show import Portrait
    from pycron.client.slot import SlotRuns
    from pycron.client.stats import Stats
    from pycron.client.status import Status
    from pycron.client.tasks import Submitted
    from pycron.client.timeline import Timeline
    from pycron.client.why.explanation import Explanation
    from pycron.doctor.finding import Finding
    from pycron.model.filters import NoteFilter, RunFilter


class Questions:
    """The half of `Client` that changes nothing."""

    def __init__(
        self, state_dir: str | None = None, redis: str | None = None, cluster: str | None = None
    ) -> None:
        self._connection = Connection(state_dir, redis, cluster)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def copy(self, by: str | None = None) -> Self:
        """For another thread. Its orders are recorded as `by`'s, and else as this user's."""
        twin = object.__new__(type(self))
        twin._connection = self._connection.copy()
        twin._connection.by = by or self._connection.by
        return twin

    # The scheduler

    def is_live(self) -> bool:
        return self._connection.journal.is_live

    def is_running(self) -> bool:
        return self._connection.is_running()

    def require_live(self) -> None:
        if not self.is_live():
            raise NoSchedulerError(self._connection.journal.folder)

    def require_journal(self) -> None:
        journal = self._connection.journal
        if not journal.exists:
            place = f" in {journal.folder}" if journal.folder else ""
            raise PycronError(f"no scheduler has run yet{place}", HOW_TO_START)

    def writable_folder(self) -> str:
        return self._connection.writable_folder()

    def scheduler(self) -> SchedulerInfo:
        return self._connection.scheduler

    def cluster(self) -> ClusterInfo:
        return self._connection.cluster()

    def zone(self, job: str | None = None) -> Zone:
        """The job's, or the scheduler's."""
        return self._connection.zone if job is None else self._connection.zone_of(job)

    def dialect(self) -> str:
        if named := self.scheduler().reading.get("dialect"):
            return str(named)
        # From outside a cluster only its jobs tell, and those from TOML files always say pycron.
        dialects = (job.dialect for job in self._connection.journal.jobs(limit=200))
        return next((name for name in dialects if name != "pycron"), "pycron")

    def nodes(self, with_dead: bool = False) -> list[NodeView]:
        from pycron.client import nodes

        return nodes.nodes(self._connection, with_dead)

    def health(self, failures: int = 0, overdue: float = 900) -> Health:
        from pycron.client import health

        return health.check(self._connection, failures, overdue)

    def contact(self) -> Health:
        from pycron.client import health

        return health.contact(self._connection)

    def doctor(self) -> list[Finding]:
        from pycron.client.doctor import ask_scheduler

        return ask_scheduler(self._connection)

    def status(
        self, since: float, heard: Health | None = None, enough: int | None = None
    ) -> Status:
        from pycron.client import status

        return status.status(self._connection, since, heard, enough)

    def concerns(self) -> list[ConcernView]:
        """The open ones, with those that are quiet last."""
        from pycron.client import concerns

        return concerns.open_concerns(self._connection)

    def events(
        self,
        job: str | None,
        period: Period = ALWAYS,
        limit: int | None = None,
        *,
        follow: bool = False,
    ) -> Iterator[Event]:
        """Oldest first."""
        from pycron.client import events

        return events.events(self._connection, job, period, limit, follow)

    def latest_events(self, wanted: NoteFilter, offset: int, limit: int) -> list[Event]:
        from pycron.client import events

        return events.latest(self._connection, wanted, offset, limit)

    def pruned_events(self, period: Period) -> list[str]:
        """The kinds of which some from that period may be gone."""
        return self._connection.journal.periods.pruned_kinds(period)

    def pruned_runs(self, job: str | None, period: Period) -> int:
        """At most this many from that period are gone."""
        from pycron.client import logs

        return logs.pruned_runs(self._connection.journal, logs.Search(job, since=period.since))

    def pause_notice(self) -> str | None:
        """What to say while everything is paused."""
        from pycron.client import notices

        return notices.pause_notice(self._connection)

    def arrears_notice(self) -> str | None:
        """What to say beside any answer while the journal is not being written."""
        from pycron.client import notices

        return notices.arrears_notice(self._connection)

    def notices(self) -> list[str]:
        """What a list of the jobs would not show."""
        from pycron.client import notices

        removed = notices.removal_notice(self._connection.journal)
        return list(filter(None, [self.arrears_notice(), self.pause_notice(), removed]))

    # Jobs

    def find_name(self, text: str) -> str:
        """The whole name of the only job or task that starts so."""
        return resolve_job(self._connection.journal, text)

    def job_names(self) -> list[str]:
        return self._connection.journal.job_names()

    def job_count(self) -> int:
        return self._connection.journal.job_count()

    def listing(self, job: str) -> Listing | None:
        """Its definition, if it is loaded."""
        return self._connection.journal.job(job)

    def job(self, name: str) -> JobView:
        from pycron.client import jobs

        if (view := jobs.view_job(self._connection, name)) is None:
            raise NotFoundError(f"no job is named '{name}'")
        return view

    def show(self, name: str) -> Portrait:
        from pycron.client import show

        return show.portrait(self._connection, name)

    def record(self, name: str) -> Record:
        from pycron.client.record import Record

        return Record(self._connection, name)

    def jobs(self, search: str = "", offset: int = 0, limit: int = -1) -> list[JobView]:
        from pycron.client import jobs

        listings = self._connection.journal.jobs(search, offset, limit)
        return jobs.view_jobs(self._connection, listings)

    def jobs_of_file(self, listings: Sequence[Listing]) -> list[JobView]:
        from pycron.client import jobs

        return jobs.view_file(self._connection, listings)

    def jobs_failing_first(self, search: str, offset: int, limit: int) -> JobPage:
        from pycron.client import jobs

        return jobs.job_page(self._connection, search, offset, limit)

    def counts(self) -> Counts:
        from pycron.client import jobs

        return jobs.counts(self._connection.journal)

    def timeline(self, hours: int, search: str, offset: int, limit: int) -> Timeline:
        from pycron.client import timeline

        return timeline.timeline(self._connection, hours, search, offset, limit)

    def stats(self, job: JobView | str, period: Period = ALWAYS) -> Stats:
        """A task's name gives those of all tasks."""
        from pycron.client import stats

        return stats.job_stats(self._connection.journal, job, period)

    def all_stats(self, period: Period = ALWAYS) -> list[Stats]:
        from pycron.client import stats

        return stats.all_stats(self._connection.journal, period)

    def why(self, job: str, at: float | None = None, span: int = 1) -> Explanation:
        """About the `span` seconds from `at`; by default, about the latest slot."""
        from pycron.client.why import explanation

        return explanation.explain(self._connection, job, at, span)

    def changes(self, job: str) -> list[str]:
        """Between its last success and its first failure. Empty unless it is failing or suspect."""
        from pycron.model.changes import describe_changes

        return describe_changes(self._connection.journal.breakage(job))

    def next_times(
        self, expression: str, count: int, *, tz: str = "", dialect: str = "", name: str = ""
    ) -> Preview:
        """By default, as the scheduler would read it."""
        from pycron.client.preview import preview

        zone, now = get_zone(tz) if tz else self.zone(), int(time.time())
        dialect = dialect or self.dialect()
        return preview(expression, zone, dialect=dialect, name=name, after=now, count=count)

    # Runs

    def has_runs(self) -> bool:
        return bool(self._connection.journal.last_id())

    def browse(self, wanted: RunFilter, text: str, before: int, limit: int) -> RunPage:
        """With `text`, only runs whose output holds it."""
        from pycron.client import browse

        return browse.browse(self._connection, wanted, text, before, limit)

    def removed_jobs(self, limit: int) -> list[tuple[str, float]]:
        return self._connection.journal.browsing.removed_jobs(limit)

    def is_waiting(self, task: str) -> bool:
        return bool(self._connection.journal.queue.find(task))

    def history(
        self, job: str | None, limit: int, *, failed: bool = False, before: int = NO_RUN
    ) -> list[RunView]:
        """Newest first."""
        runs = self._connection.journal.history(job, failed=failed, before=before, page=limit)
        return self._views(islice(runs, limit))

    def run(self, run_id: int) -> RunView:
        if run_id >= NO_RUN or (run := self._connection.journal.run(run_id)) is None:
            raise NotFoundError(f"there is no run {run_id}", "it may have been pruned")
        return self._views([run])[0]

    def command(self, run: RunView) -> str:
        """What it ran. Empty where that is not known."""
        return self._connection.command_of(run.stored) or run.command

    def slot_of(self, run: RunView) -> SlotRuns:
        from pycron.client import slot

        return slot.slot_of(self._connection, run.stored)

    def _views(self, runs: Iterable[Run]) -> list[RunView]:
        return [view_of(self._connection, run) for run in runs]

    def output(self, run: RunView, start: int = 0, last: int | None = None) -> Output:
        """With `last`, it starts later if need be, so as to hold no more bytes than that."""
        from pycron.client.output import Output, read_output

        if last is not None:
            start = self._connection.journal.start_of_last(last, run.id, start)
        chunks = read_output(self._connection.journal, run.stored, start)
        return Output(run=run, chunks=chunks, start=start)

    def usage(self, run: RunView) -> Activity:
        from pycron.client import activity

        return activity.with_usage(self._connection, [run])[0]

    def queue(self, limit: int | None = None) -> Queue:
        from pycron.client import activity

        return activity.queue(self._connection, limit)

    # Following runs. With `whole`, each comes once, when it has ended; otherwise as updates.

    def logs(
        self, search: Search, *, follow: bool, whole: bool, warn: Callable[[str], None]
    ) -> Iterator[Output]:
        """Oldest first. `warn` is told what a pattern could not be tried on."""
        from pycron.client import logs

        return logs.logs(self._connection, search, follow, whole, warn)

    def wait_for_runs(self, reply: Triggered, *, whole: bool) -> Iterator[Output]:
        from pycron.client import follow

        return follow.wait_for_runs(self._connection, reply.runs, whole)

    def wait_for_tasks(self, reply: Submitted, *, whole: bool) -> Iterator[Output]:
        from pycron.client import follow

        return follow.wait_for_tasks(self._connection, reply.name, reply.tasks, reply.after, whole)
