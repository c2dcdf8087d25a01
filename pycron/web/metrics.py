"""`/metrics` and `/health`, from the same queries as the CLI."""

import contextlib
import socket
import threading
import time
from collections import Counter as Tally
from collections.abc import Iterator, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import prometheus_client
from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pycron.errors import PycronError
from pycron.insight.access import Access
from pycron.insight.health import check_health
from pycron.insight.jobs import view_jobs
from pycron.insight.runs import Follower
from pycron.insight.stats import TASKS_LABEL
from pycron.journal.reader import Journal
from pycron.model.run import LETTERS, NOT_RUN, QUEUED, RUNNING, SUCCEEDED, TASKS, Run

_DURATIONS = (0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 14400)
_LATENESS = (0.005, 0.025, 0.1, 0.5, 1, 5, 60, 600)
_SUPERCRONIC_DURATIONS = (10, 30, 60, 120, 300, 600, 1800, 3600)
_SUPERCRONIC_LABELS = ["command", "position", "schedule"]


class Metrics(Collector):
    """Totals are the journal's. Histograms count this scheduler's runs since it started."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._follower: Follower | None = None
        self._lock = threading.Lock()
        self._duration = _histogram("pycron_run_duration_seconds", "Runs' length.", _DURATIONS)
        self._lateness = _histogram("pycron_run_lateness_seconds", "From slot to start.", _LATENESS)

    def follow(self) -> None:
        with self._lock, self._access.journal() as journal:
            if not (scheduler := journal.scheduler()) or scheduler["stopped_at"]:
                return  # the scheduler has not introduced itself yet
            if self._follower is None:
                first = journal.first_id_since(scheduler["started_at"])
                self._follower = Follower(first - 1, lambda run: True, with_output=False)
            for progress in self._follower.poll(journal):
                run = progress.run
                if progress.is_over and (run.state in NOT_RUN or run.owner == scheduler["token"]):
                    self._observe(journal, run)

    def _observe(self, journal: Journal, run: Run) -> None:
        if run.started_at is not None and run.duration is not None:
            label = run.family or TASKS_LABEL
            self._duration.labels(label).observe(run.duration)
            if run.attempt == 1:
                self._lateness.labels(label).observe(run.started_at - run.scheduled_at)

    def collect(self) -> Iterator[Metric]:
        self.follow()
        with self._access.journal() as journal:
            yield from self._from_journal(journal)
        yield from self._duration.collect()
        yield from self._lateness.collect()

    def _from_journal(self, journal: Journal) -> Iterator[Metric]:
        views = view_jobs(journal, journal.jobs(), time.time())
        live = Tally((run.family, run.state) for run in journal.open_runs())
        live[TASKS, QUEUED] += journal.waiting_tasks(0)[1]
        totals = CounterMetricFamily("pycron_runs", "Runs by outcome.", labels=["job", "state"])
        running = _gauge("pycron_running", "Runs that are going on.")
        queued = _gauge("pycron_queued", "Runs that are waiting.")
        streak = _gauge("pycron_consecutive_failures", "Failures in a row.")
        success = _gauge("pycron_last_success_timestamp_seconds", "When the job last succeeded.")
        upcoming = _gauge("pycron_next_run_timestamp_seconds", "When the job is next due.")
        for standing in [view.standing for view in views] + [journal.standing(TASKS)]:
            label = [standing.job or TASKS_LABEL]
            for state in LETTERS:
                totals.add_metric([*label, state], getattr(standing, state))
            running.add_metric(label, live[standing.job, RUNNING])
            queued.add_metric(label, live[standing.job, QUEUED])
            streak.add_metric(label, standing.streak)
            if standing.last_success:
                success.add_metric(label, standing.last_success)
        for view in views:
            if due := view.next:
                upcoming.add_metric([view.name], due)
        return iter((totals, running, queued, streak, success, upcoming))


def _histogram(
    name: str, meaning: str, buckets: Sequence[float], labels: Sequence[str] = ("job",)
) -> Histogram:
    return Histogram(name, meaning, labels, registry=None, buckets=buckets)


def _gauge(name: str, meaning: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(name, meaning, labels=["job"])


class SupercronicMetrics(Metrics):
    """Ours, and beside them the ones that supercronic's users have graphs for."""

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self._counts: Tally[tuple[str, tuple[str, ...]]] = Tally()
        name = "supercronic_cron_execution_time_seconds"
        self._time = _histogram(name, "Runs' length.", _SUPERCRONIC_DURATIONS, _SUPERCRONIC_LABELS)

    def _observe(self, journal: Journal, run: Run) -> None:
        super()._observe(journal, run)
        if run.duration is not None and (job := journal.job(run.job)):
            labels = job.command, str(journal.position_of(job.name)), job.trigger
            self._counts["successful" if run.state == SUCCEEDED else "failed", labels] += 1
            self._time.labels(*labels).observe(run.duration)

    def _from_journal(self, journal: Journal) -> Iterator[Metric]:
        yield from super()._from_journal(journal)
        # Its counters lack the _total suffix, which the client library would force on a counter.
        names = ("currently_running", "executions", "successful_executions", "failed_executions")
        families = [
            Metric(f"supercronic_{name}", name.replace("_", " ").capitalize() + ".", "unknown")
            for name in (*names, "deadline_exceeded")
        ]
        for position, view in enumerate(view_jobs(journal, journal.jobs(), time.time())):
            labels = view.listing.command, str(position), view.listing.trigger
            good, bad = self._counts["successful", labels], self._counts["failed", labels]
            running = sum(run.state == RUNNING for run in view.open_runs)
            values = running, good + bad, good, bad, view.standing.skipped
            named = dict(zip(_SUPERCRONIC_LABELS, labels, strict=True))
            for family, value in zip(families, values, strict=True):
                family.add_sample(family.name, named, value)
        yield from families
        yield from self._time.collect()


def serve(listener: socket.socket, access: Access, as_supercronic: bool) -> None:
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    metrics = SupercronicMetrics(access) if as_supercronic else Metrics(access)
    registry = CollectorRegistry()
    registry.register(metrics)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, body = _respond(self.path.partition("?")[0], access, registry)
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("", 0), Handler, bind_and_activate=False)
    server.socket = listener
    server.handle_error = lambda *_: None  # type: ignore[method-assign]  # a client that hung up
    threading.Thread(target=server.serve_forever, daemon=True).start()
    while True:  # between scrapes too, or runs could be pruned before they are counted
        with contextlib.suppress(PycronError):
            metrics.follow()
        time.sleep(1)


def _respond(path: str, access: Access, registry: CollectorRegistry) -> tuple[int, bytes]:
    try:
        if path == "/metrics":
            return 200, prometheus_client.generate_latest(registry)
    except PycronError as error:
        return 503, f"{error.message}\n".encode()
    if path == "/health":
        problems = check_health(access).problems
        return (503, "\n".join(problems).encode()) if problems else (200, b"OK")
    return 404, b"There are /metrics and /health.\n"
