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

from pycron.client.client import Client
from pycron.client.follow import Cursor
from pycron.client.runs import RunView
from pycron.client.stats import TASKS_LABEL
from pycron.errors import PycronError
from pycron.model.run import SKIPPED, SUCCEEDED

_DURATIONS = (0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 14400)
_LATENESS = (0.005, 0.025, 0.1, 0.5, 1, 5, 60, 600)
_SUPERCRONIC_DURATIONS = (10, 30, 60, 120, 300, 600, 1800, 3600)
_SUPERCRONIC_LABELS = ["command", "position", "schedule"]


class Metrics(Collector):
    """Totals are the journal's. Histograms count this scheduler's runs since it started."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._cursor = Cursor()
        self._lock = threading.Lock()
        self._duration = _histogram("pycron_run_duration_seconds", "Runs' length.", _DURATIONS)
        self._lateness = _histogram("pycron_run_lateness_seconds", "From slot to start.", _LATENESS)

    def follow(self) -> None:
        with self._lock, self._client.copy() as client:
            for run in client.ended_runs(self._cursor):
                self._observe(client, run)

    def _observe(self, client: Client, run: RunView) -> None:
        if run.started_at is not None and run.duration is not None:
            label = TASKS_LABEL if run.is_task else run.job
            self._duration.labels(label).observe(run.duration)
            if run.attempt == 1:
                self._lateness.labels(label).observe(run.started_at - run.scheduled_at)

    def collect(self) -> Iterator[Metric]:
        self.follow()
        with self._client.copy() as client:
            yield from self._from_journal(client)
        yield from self._duration.collect()
        yield from self._lateness.collect()

    def _from_journal(self, client: Client) -> Iterator[Metric]:
        totals = CounterMetricFamily("pycron_runs", "Runs by outcome.", labels=["job", "state"])
        running = _gauge("pycron_running", "Runs that are going on.")
        queued = _gauge("pycron_queued", "Runs that are waiting.")
        streak = _gauge("pycron_consecutive_failures", "Failures in a row.")
        success = _gauge("pycron_last_success_timestamp_seconds", "When the job last succeeded.")
        upcoming = _gauge("pycron_next_run_timestamp_seconds", "When the job is next due.")
        for job in client.metrics():
            label = [job.name]
            for state, count in job.totals.items():
                totals.add_metric([*label, state], count)
            running.add_metric(label, job.running)
            queued.add_metric(label, job.queued)
            streak.add_metric(label, job.failures_in_a_row)
            if job.last_success:
                success.add_metric(label, job.last_success)
            if job.next:
                upcoming.add_metric(label, job.next)
        return iter((totals, running, queued, streak, success, upcoming, _concerns(client)))


def _concerns(client: Client) -> Metric:
    family = GaugeMetricFamily("pycron_concern", "1 while it is open.", labels=["job", "kind"])
    for labels in sorted(
        {
            (TASKS_LABEL if each.is_of_task else each.job or "", each.kind)
            for each in client.concerns()
        }
    ):
        family.add_metric(labels, 1)
    return family


def _histogram(
    name: str, meaning: str, buckets: Sequence[float], labels: Sequence[str] = ("job",)
) -> Histogram:
    return Histogram(name, meaning, labels, registry=None, buckets=buckets)


def _gauge(name: str, meaning: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(name, meaning, labels=["job"])


class SupercronicMetrics(Metrics):
    """Ours, and beside them the ones that supercronic's users have graphs for."""

    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self._counts: Tally[tuple[str, tuple[str, ...]]] = Tally()
        name = "supercronic_cron_execution_time_seconds"
        self._time = _histogram(name, "Runs' length.", _SUPERCRONIC_DURATIONS, _SUPERCRONIC_LABELS)

    def _observe(self, client: Client, run: RunView) -> None:
        super()._observe(client, run)
        if run.duration is not None and (job := client.listing(run.job)):
            labels = job.command, str(client.position(job.name)), job.trigger
            self._counts["successful" if run.state == SUCCEEDED else "failed", labels] += 1
            self._time.labels(*labels).observe(run.duration)

    def _from_journal(self, client: Client) -> Iterator[Metric]:
        yield from super()._from_journal(client)
        # Its counters lack the _total suffix, which the client library would force on a counter.
        names = ("currently_running", "executions", "successful_executions", "failed_executions")
        families = [
            Metric(f"supercronic_{name}", name.replace("_", " ").capitalize() + ".", "unknown")
            for name in (*names, "deadline_exceeded")
        ]
        for position, view in enumerate(client.jobs()):
            labels = view.listing.command, str(position), view.listing.trigger
            good, bad = self._counts["successful", labels], self._counts["failed", labels]
            values = view.running, good + bad, good, bad, view.totals[SKIPPED]
            named = dict(zip(_SUPERCRONIC_LABELS, labels, strict=True))
            for family, value in zip(families, values, strict=True):
                family.add_sample(family.name, named, value)
        yield from families
        yield from self._time.collect()


def serve(listener: socket.socket, client: Client, as_supercronic: bool) -> None:
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    metrics = SupercronicMetrics(client) if as_supercronic else Metrics(client)
    registry = CollectorRegistry()
    registry.register(metrics)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, body = _respond(self.path.partition("?")[0], client, registry)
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


def _respond(path: str, client: Client, registry: CollectorRegistry) -> tuple[int, bytes]:
    try:
        if path == "/metrics":
            return 200, prometheus_client.generate_latest(registry)
    except PycronError as error:
        return 503, f"{error.message}\n".encode()
    if path == "/health":
        with client.copy() as own:
            problems = own.health().problems
        return (503, "\n".join(problems).encode()) if problems else (200, b"OK")
    return 404, b"There are /metrics and /health.\n"
