"""Reads what runs wrote, and follows them as they write more.

Output is stored in chunks, each from one stream at a byte offset. Where some was not kept, a marker
chunk stands in the gap, and its `run` is 0. A slot is one time at which a job was due: its runs are
its shards and their retries.
"""

import base64
import codecs
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.runs import RunView, view_of
from pycron.errors import NoSchedulerError, PycronError
from pycron.journal.reader import Journal
from pycron.model.error_rules import reads_as_error
from pycron.model.output import STDOUT, STREAM_NAMES, Chunk, with_gaps_marked
from pycron.model.run import OPEN, RUNNING, Run
from pycron.text import decode, one_line, plural, printable, without_terminal_codes

_TAIL = 4096  # bytes
_LONGEST_LINE = 300
_WAIT_SECONDS = 0.05


class Output(NamedTuple):
    """Holds a run and its output from the offset `start` on.

    With `is_update`, it holds only what a `Follower` has not yielded before.
    """

    run: RunView
    chunks: list[Chunk]
    start: int = 0
    is_update: bool = False

    @property
    def data(self) -> bytes:
        return b"".join(chunk.data for chunk in self.chunks)

    @property
    def end(self) -> int:
        """Return the offset just past this output, from which the next read goes on."""
        ends = (chunk.offset + len(chunk.data) for chunk in self.chunks if chunk.run)
        return max(ends, default=self.start)

    def parts(self, *, is_plain: bool = False) -> Iterator[tuple[str, str]]:
        """Yield (stream's name, text that is safe to show), joining adjacent chunks of a stream.

        Terminal codes are spelled out, or with `is_plain` left out.
        """
        chunks = self.chunks
        # A character may be split between writes.
        decoder = cache(lambda stream: codecs.getincrementaldecoder("utf-8")("backslashreplace"))
        last_of = {chunk.stream: index for index, chunk in enumerate(chunks)}
        pieces: list[str] = []
        for index, chunk in enumerate(chunks):
            pieces.append(decoder(chunk.stream).decode(chunk.data, index == last_of[chunk.stream]))
            if index + 1 == len(chunks) or chunks[index + 1].stream != chunk.stream:
                text = "".join(pieces)
                if is_plain:
                    text = without_terminal_codes(text)
                if text:
                    yield STREAM_NAMES[chunk.stream], printable(text.replace("\r\n", "\n"))
                pieces = []

    def to_json(self) -> dict[str, Any]:
        return self.run.to_json() | output_json(self.chunks)

    def parts_to_json(self) -> dict[str, Any]:
        parts = [{"stream": stream, "text": text} for stream, text in self.parts()]
        return {"state": self.run.state, "offset": self.end, "parts": parts}

    def bytes_to_json(self) -> dict[str, Any]:
        """Return the raw chunks in base64, for a terminal. Markers of gaps are left out."""
        chunks = [
            {
                "offset": chunk.offset,
                "stream": STREAM_NAMES[chunk.stream],
                "base64": base64.b64encode(chunk.data).decode(),
            }
            for chunk in self.chunks
            if chunk.run
        ]
        total = self.run.exit.output_bytes if self.chunks else 0
        return {"is_open": self.run.is_open, "start": self.start, "chunks": chunks, "total": total}


def run_output(
    connection: Connection, run: RunView, start: int = 0, last: int | None = None
) -> Output:
    """Read what a run wrote from the offset `start` on, but no more than its `last` bytes."""
    if last is not None:
        start = connection.journal.start_of_last(last, run.id, start)
    return Output(run, read_output(connection.journal, run.stored, start), start)


def read_output(journal: Journal, run: Run, start: int = 0) -> list[Chunk]:
    """Read a run's chunks from the offset `start` on, with a marker for each gap."""
    was_silent = run.ended_at and not run.exit.output_bytes and run.exit.code is not None
    if run.started_at is None or was_silent:
        return []
    chunks = list(with_gaps_marked(journal.output(run.id, start), start, run.exit.output_bytes))
    if chunks and run.state == RUNNING:  # the rest of a last character may be still to come
        last = chunks.pop()
        if whole := codecs.utf_8_decode(last.data, "ignore")[1]:
            chunks.append(last._replace(data=last.data[:whole]))
    return chunks


def has_gaps(chunks: Sequence[Chunk]) -> bool:
    """Say whether some of the output was not kept."""
    return any(not chunk.run for chunk in chunks)


def last_line(journal: Journal, run: Run) -> str:
    """Return the last line of a run's output that reads as an error, or else its very last line.

    Its stdout is used only if it ended with nothing on stderr or in its log.
    """
    chunks = read_output(journal, run, journal.start_of_last(_TAIL, run.id, 0))
    kept = [chunk for chunk in chunks if chunk.run]
    data = b"".join(chunk.data for chunk in kept if chunk.stream != STDOUT).strip()
    lines = decode(data or b"".join(chunk.data for chunk in kept)).strip().splitlines()
    line = next(filter(reads_as_error, reversed(lines)), lines[-1] if lines else "")
    return one_line(line.strip()[:_LONGEST_LINE])


def output_json(chunks: Sequence[Chunk]) -> dict[str, Any]:
    """Return the text of each stream by its name, and whether any output is missing."""
    streams = {
        name: decode(b"".join(chunk.data for chunk in chunks if chunk.stream == stream))
        for stream, name in STREAM_NAMES.items()
    }
    return {**streams, "truncated": has_gaps(chunks)}


class Follower:
    """Polls the journal for new runs, and follows each until it has ended.

    It takes the runs whose id is above `after`, and for which `wants` is true.
    """

    def __init__(self, after: int, wants: Callable[[Run], bool]) -> None:
        self._last_id = after
        self._wants = wants
        self.watching: dict[int, int] = {}  # how much output has been seen, by run

    def watch(self, runs: Iterable[Run]) -> None:
        """Also follow those of these earlier runs that are wanted and have not ended."""
        earlier = (run for run in runs if run.state in OPEN and run.id <= self._last_id)
        self.watching.update((run.id, 0) for run in earlier if self._wants(run))

    def updates(self, connection: Connection) -> Iterator[Output]:
        """Yield each run that is followed, with the output that is new since the last call."""
        journal = connection.journal
        for run, seen in self._poll(journal):
            view = view_of(connection, run)
            chunks = read_output(journal, run, seen)
            update = Output(run=view, chunks=chunks, start=seen, is_update=True)
            if view.is_open:
                self.watching[run.id] = update.end
            yield update

    def ended(self, connection: Connection) -> Iterator[RunView]:
        """Yield the runs that have ended since the last call."""
        for run, _ in self._poll(connection.journal):
            if run.state in OPEN:
                self.watching[run.id] = 0
            else:
                yield view_of(connection, run)

    def _poll(self, journal: Journal) -> Iterator[tuple[Run, int]]:
        """Yield the watched runs and then the new ones, each with how much output has been seen.

        Each run is taken out of `watching`. The caller puts it back if it is still open.
        """
        self._last_id = min(self._last_id, journal.last_id())  # a fresh journal counts anew
        runs = journal.runs_by_id(self.watching)
        self.watching = {run.id: self.watching[run.id] for run in runs}
        yield from ((run, self.watching.pop(run.id)) for run in runs)
        while runs := journal.runs_after(self._last_id, 1000):
            self._last_id = runs[-1].id
            yield from ((run, 0) for run in runs if self._wants(run))


def wait_for_runs(connection: Connection, ids: list[int], *, whole: bool) -> Iterator[Output]:
    """Follow the runs of one slot through their retries.

    With `whole`, each comes once, when it has ended. Otherwise it comes as updates.
    """

    def is_ours(run: Run) -> bool:
        return run.slot == min(ids)

    def is_pending() -> bool:
        """Say whether a run has yet to reach the journal. Raise if its scheduler has died."""
        journal = connection.journal
        if not journal.is_live and any(map(is_ours, journal.open_runs(as_stored=True))):
            raise NoSchedulerError(journal.folder)
        return journal.last_id() < max(ids)

    return _wait(connection, Follower(min(ids) - 1, is_ours), len(ids), is_pending, whole)


def wait_for_tasks(
    connection: Connection, name: str, count: int, after: int, *, whole: bool
) -> Iterator[Output]:
    """Follow the `count` tasks of one submission, as `wait_for_runs` does a slot."""

    def is_pending() -> bool:
        return connection.cluster().waiting_tasks > 0 or connection.journal.queue.has_any(name)

    follower = Follower(after, lambda run: run.job.startswith(name))
    return _wait(connection, follower, count, is_pending, whole)


def _wait(
    connection: Connection,
    follower: Follower,
    count: int,
    is_pending: Callable[[], bool],
    whole: bool,
) -> Iterator[Output]:
    """Yield the followed runs' output until `count` of them have had their last attempt.

    Raise if some are missing although none is open, and `is_pending` says that no more will come.
    """
    while count > 0:
        with connection:
            may_be_more = is_pending()
            ended = (run_output(connection, run) for run in follower.ended(connection))
            for output in ended if whole else follower.updates(connection):
                yield output
                if not output.run.is_open and output.run.retry_at is None:
                    count -= 1
        if count > 0 and not (may_be_more or follower.watching):
            unseen = f"the outcome of {plural(count, 'run')} is unknown"
            raise PycronError(unseen, "they were cancelled, or pruned at once; see --keep")
        time.sleep(_WAIT_SECONDS if count else 0)
