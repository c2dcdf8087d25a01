"""Runs as `logs`, `ps` and the API give them, and following them as they happen."""

import codecs
import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from pycron.journal.reader import Journal
from pycron.model.job import task_command
from pycron.model.output import STREAM_NAMES, Chunk, with_gaps_marked
from pycron.model.run import OPEN, QUEUED, RUNNING, Run, describe_outcome
from pycron.schedule.zones import Zone
from pycron.text import decode

MAX_TASKS_LISTED = 100


def run_json(run: Run, zone: Zone) -> dict[str, Any]:
    def time(instant: float | None, timespec: str = "milliseconds") -> str | None:
        return None if instant is None else zone.iso(instant, timespec)

    return {
        "id": run.id or None,
        "job": run.job,
        "state": run.state,
        "reason": run.waited if run.state == QUEUED else run.reason,
        "attempt": run.attempt,
        "scheduled_at": time(run.scheduled_at, "seconds"),
        "started_at": time(None if run.state == QUEUED else run.started_at),
        "ended_at": time(run.ended_at),
        "retry_at": time(run.retry_at),
        "exit_code": run.exit_code,
        "signal": run.signal,
        "cpu_seconds": run.cpu_seconds,
        "max_rss": run.max_rss,
        "node": run.node,
        "cause": run.cause,
        "waited": run.waited,
        "shard": run.shard,
        "count": run.slots,
        "until": time(run.last_slot, "seconds"),
        "result": run.result and json.loads(run.result),
        **({"command": task_command(run.task)} if run.task else {}),
    }


def read_output(journal: Journal, run: Run, start: int = 0) -> list[Chunk]:
    was_silent = run.ended_at and not run.output_bytes and run.exit_code is not None
    if run.started_at is None or was_silent:
        return []
    chunks = list(with_gaps_marked(journal.output(run.id, start), start, run.output_bytes))
    if chunks and run.state == RUNNING:  # the rest of a last character may be still to come
        last = chunks.pop()
        if whole := codecs.utf_8_decode(last.data, "ignore")[1]:
            chunks.append(last._replace(data=last.data[:whole]))
    return chunks


def output_json(chunks: Sequence[Chunk]) -> dict[str, Any]:
    streams = {
        name: decode(b"".join(chunk.data for chunk in chunks if chunk.stream == stream))
        for stream, name in STREAM_NAMES.items()
    }
    return {**streams, "truncated": any(not chunk.run for chunk in chunks)}


class Progress(NamedTuple):
    run: Run
    output: list[Chunk]

    @property
    def is_over(self) -> bool:
        return self.run.state not in OPEN


class Follower:
    """Each poll gives what is new about the runs that `wants`, until each is over."""

    def __init__(self, after: int, wants: Callable[[Run], bool], *, with_output: bool = True):
        self._last_id, self._wants, self.with_output = after, wants, with_output
        self.watching: dict[int, int] = {}  # how much output has been seen, by run

    def watch(self, runs: Iterable[Run]) -> None:
        """Also follow these, which began earlier, if they are not over."""
        earlier = (run for run in runs if run.state in OPEN and run.id <= self._last_id)
        self.watching.update((run.id, 0) for run in earlier if self._wants(run))

    def poll(self, journal: Journal) -> Iterator[Progress]:
        self._last_id = min(self._last_id, journal.last_id())  # a fresh journal counts anew
        runs = journal.runs_by_id(self.watching)
        self.watching = {run.id: self.watching[run.id] for run in runs}
        yield from (self._progress(journal, run) for run in runs)
        while runs := journal.runs_after(self._last_id, 1000):
            self._last_id = runs[-1].id
            yield from (self._progress(journal, run) for run in runs if self._wants(run))

    def _progress(self, journal: Journal, run: Run) -> Progress:
        seen = self.watching.pop(run.id, 0)
        progress = Progress(run, read_output(journal, run, seen) if self.with_output else [])
        if not progress.is_over:
            self.watching[run.id] = end_of(progress.output, seen)
        return progress


def end_of(chunks: Sequence[Chunk], start: int) -> int:
    return max((chunk.offset + len(chunk.data) for chunk in chunks if chunk.run), default=start)


class Activity(NamedTuple):
    """A live or waiting run. Usage covers its whole tree, and is known only on its own machine."""

    run: Run
    cpu_seconds: float | None = None
    rss: int | None = None

    def age(self, now: float) -> float:
        run = self.run
        return now - (run.scheduled_at if run.state == QUEUED else run.started_at or now)

    def to_json(self, zone: Zone, now: float) -> dict[str, Any]:
        live = {"pid": self.run.pid, "age": round(self.age(now), 3), "priority": self.run.priority}
        return run_json(self.run, zone) | live | {"cpu_seconds": self.cpu_seconds, "rss": self.rss}

    @property
    def detail(self) -> str:
        return describe_outcome(self.run) or task_command(self.run.task)


def activity(journal: Journal, limit: int | None = None) -> tuple[list[Activity], int]:
    """What runs, then what waits in its order; and how many more wait than are listed."""
    tasks, waiting = journal.waiting_tasks(MAX_TASKS_LISTED)
    waiting += journal.cluster()["waiting_tasks"] - len(tasks)
    runs = journal.open_runs()
    runs += (Run(0, t.name, QUEUED, t.due, "task", 1, t.priority, task=t.spec) for t in tasks)
    runs.sort(key=lambda run: (run.state == QUEUED, -run.priority, run.scheduled_at))
    entries = with_usage(journal, runs[:limit])
    waiting += len(runs) - len(entries)
    # A dead scheduler's runs are over, unless their processes outlived it.
    return [e for e in entries if journal.is_live or e.run.state == QUEUED or e.rss], waiting


def with_usage(journal: Journal, runs: list[Run]) -> list[Activity]:
    token = journal.scheduler().get("token")
    here = [run for run in runs if run.pid and run.ended_at is None and run.owner == token]
    usage = _usage(here) if here else {}
    return [Activity(run, *usage.get(run.id, ())) for run in runs]


def _usage(runs: list[Run]) -> dict[int, tuple[float, int]]:
    import psutil

    from pycron.process.tree import Census

    census, usage = Census(), {}
    for run in [run for run in runs if census.first_process(run.marker, run.pid, run.started_at)]:
        cpu, rss = 0.0, 0
        for process in census.members(run.pid or 0, run.marker):
            with contextlib.suppress(psutil.Error):
                cpu, rss = cpu + sum(process.cpu_times()[:4]), rss + process.memory_info().rss
        usage[run.id] = round(cpu, 2), rss
    return usage


def texts_of(output: list[Chunk]) -> Iterator[tuple[int, str]]:
    """Stretches of one stream, with characters that were split between writes made whole."""
    decoder = cache(lambda stream: codecs.getincrementaldecoder("utf-8")("backslashreplace"))
    last_of = {chunk.stream: index for index, chunk in enumerate(output)}
    parts: list[str] = []
    for index, chunk in enumerate(output):
        parts.append(decoder(chunk.stream).decode(chunk.data, index == last_of[chunk.stream]))
        if index + 1 == len(output) or output[index + 1].stream != chunk.stream:
            if text := "".join(parts):
                yield chunk.stream, text
            parts = []
