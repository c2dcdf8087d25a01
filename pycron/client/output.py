"""What a run wrote."""

import base64
import codecs
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.runs import RunView
from pycron.journal.reader import Journal
from pycron.model.output import STDERR, STREAM_NAMES, Chunk, with_gaps_marked
from pycron.model.run import RUNNING, Run
from pycron.text import decode, one_line, printable

_TAIL = 4096  # bytes
_LONGEST_LINE = 300


class Output(NamedTuple):
    """A run with its output from `start` on. An update holds only what is new to a follower."""

    run: RunView
    chunks: list[Chunk]
    start: int = 0
    is_update: bool = False

    @property
    def data(self) -> bytes:
        return b"".join(chunk.data for chunk in self.chunks)

    @property
    def end(self) -> int:
        ends = (chunk.offset + len(chunk.data) for chunk in self.chunks if chunk.run)
        return max(ends, default=self.start)

    def parts(self) -> Iterator[tuple[str, str]]:
        """Yield each stretch of one stream, with its name, as text that is safe to show."""
        chunks = self.chunks
        # A character may be split between writes.
        decoder = cache(lambda stream: codecs.getincrementaldecoder("utf-8")("backslashreplace"))
        last_of = {chunk.stream: index for index, chunk in enumerate(chunks)}
        pieces: list[str] = []
        for index, chunk in enumerate(chunks):
            pieces.append(decoder(chunk.stream).decode(chunk.data, index == last_of[chunk.stream]))
            if index + 1 == len(chunks) or chunks[index + 1].stream != chunk.stream:
                if text := "".join(pieces):
                    yield STREAM_NAMES[chunk.stream], printable(text.replace("\r\n", "\n"))
                pieces = []

    def to_json(self) -> dict[str, Any]:
        return self.run.to_json() | output_json(self.chunks)

    def parts_to_json(self) -> dict[str, Any]:
        parts = [{"stream": stream, "text": text} for stream, text in self.parts()]
        return {"state": self.run.state, "offset": self.end, "parts": parts}

    def bytes_to_json(self) -> dict[str, Any]:
        """Give the raw chunks, for a terminal. What lies between them was not kept."""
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
    return any(not chunk.run for chunk in chunks)


def last_line(journal: Journal, run: Run) -> str:
    """Return a run's last line, from stderr if it wrote any, since programs complain there."""
    chunks = read_output(journal, run, journal.start_of_last(_TAIL, run.id, 0))
    kept = [chunk for chunk in chunks if chunk.run]
    data = b"".join(chunk.data for chunk in kept if chunk.stream == STDERR).strip()
    lines = decode(data or b"".join(chunk.data for chunk in kept)).strip().splitlines()
    return one_line(lines[-1].strip()[:_LONGEST_LINE]) if lines else ""


def output_json(chunks: Sequence[Chunk]) -> dict[str, Any]:
    streams = {
        name: decode(b"".join(chunk.data for chunk in chunks if chunk.stream == stream))
        for stream, name in STREAM_NAMES.items()
    }
    return {**streams, "truncated": has_gaps(chunks)}
