"""Reads what runs wrote.

Output is stored in chunks, each from one stream at a byte offset. Where some was not kept, a marker
chunk stands in the gap, with a line that says so.
"""

import base64
import codecs
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from pycron.client.connection import Connection
from pycron.client.queries.runs import RunView
from pycron.journal.reader import Journal
from pycron.model.error_rules import reads_as_error
from pycron.model.output import STDOUT, STREAM_NAMES, Chunk, with_gaps_marked
from pycron.model.run import RUNNING, Run
from pycron.text import decode, one_line, printable, without_terminal_codes

_TAIL = 4096  # bytes
_LONGEST_LINE = 300


class Output(NamedTuple):
    """Holds a run and its output from the offset `start` on.

    With `is_update`, it holds only what a `RunWatcher` has not yielded before.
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
        ends = (chunk.offset + len(chunk.data) for chunk in _without_markers(self.chunks))
        return max(ends, default=self.start)

    def parts(self, *, is_plain: bool = False) -> Iterator[tuple[str, str]]:
        """Yield (stream's name, text that is safe to show), joining adjacent chunks of a stream.

        Terminal codes are spelled out, or with `is_plain` left out.
        """
        # A character may be split between two chunks of a stream, so each stream keeps its own
        # decoder, which is flushed only at that stream's last chunk.
        new_decoder = codecs.getincrementaldecoder("utf-8")
        decoders = {stream: new_decoder("backslashreplace") for stream in STREAM_NAMES}
        last_chunks = {chunk.stream: chunk for chunk in self.chunks}
        for stream, chunks in groupby(self.chunks, key=lambda chunk: chunk.stream):
            decoder = decoders[stream]
            last = last_chunks[stream]
            text = "".join(decoder.decode(chunk.data, final=chunk is last) for chunk in chunks)
            if is_plain:
                text = without_terminal_codes(text)
            if text:
                yield STREAM_NAMES[stream], printable(text.replace("\r\n", "\n"))

    def to_json(self) -> dict[str, Any]:
        return self.run.to_json() | output_json(self.chunks)

    def parts_to_json(self) -> dict[str, Any]:
        parts = [{"stream": stream, "text": text} for stream, text in self.parts()]
        return {"state": self.run.state, "offset": self.end, "parts": parts}

    def bytes_to_json(self) -> dict[str, Any]:
        """Return the raw chunks in base64, for a terminal. Markers of gaps are left out.

        `total` is how many bytes the run wrote, kept or not, or 0 if there is nothing to show.
        """
        chunks = [
            {
                "offset": chunk.offset,
                "stream": STREAM_NAMES[chunk.stream],
                "base64": base64.b64encode(chunk.data).decode(),
            }
            for chunk in _without_markers(self.chunks)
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
    # Skip the query if the run is known to have written nothing. A count of 0 bytes is trusted only
    # if the run has an exit code. Otherwise its output may never have been counted.
    was_silent = run.ended_at and not run.exit.output_bytes and run.exit.code is not None
    if run.started_at is None or was_silent:
        return []
    chunks = list(with_gaps_marked(journal.output(run.id, start), start, run.exit.output_bytes))
    if chunks and run.state == RUNNING:
        # Hold back an incomplete UTF-8 character at the end, since the rest may be still to come.
        last = chunks.pop()
        _, complete_bytes = codecs.utf_8_decode(last.data, "ignore")
        if complete_bytes:
            chunks.append(last._replace(data=last.data[:complete_bytes]))
    return chunks


def is_gap_marker(chunk: Chunk) -> bool:
    """Say whether a chunk stands in for output that was not kept. Its `run` is not set."""
    return not chunk.run


def _without_markers(chunks: Iterable[Chunk]) -> list[Chunk]:
    return [chunk for chunk in chunks if not is_gap_marker(chunk)]


def has_gaps(chunks: Sequence[Chunk]) -> bool:
    """Say whether some of the output was not kept."""
    return any(map(is_gap_marker, chunks))


def last_line(journal: Journal, run: Run) -> str:
    """Return the line of a run's output that best says why it failed, or "" if it has none.

    That is the last line that reads as an error, or else the very last. Only the end of the output
    is read. Errors usually go to stderr, so stdout is used only if the other streams have nothing
    in that part.
    """
    tail = _without_markers(read_output(journal, run, journal.start_of_last(_TAIL, run.id, 0)))
    data = b"".join(chunk.data for chunk in tail if chunk.stream != STDOUT).strip()
    if not data:
        data = b"".join(chunk.data for chunk in tail)
    lines = decode(data).strip().splitlines()
    if not lines:
        return ""
    line = next(filter(reads_as_error, reversed(lines)), lines[-1])
    return one_line(line.strip()[:_LONGEST_LINE])


def output_json(chunks: Sequence[Chunk]) -> dict[str, Any]:
    """Return the text of each stream by its name, and whether any output is missing."""
    streams = {
        name: decode(b"".join(chunk.data for chunk in chunks if chunk.stream == stream))
        for stream, name in STREAM_NAMES.items()
    }
    return {**streams, "truncated": has_gaps(chunks)}
