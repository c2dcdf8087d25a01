"""What a run printed."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

STDOUT, STDERR = 1, 2
LOG = 4  # what a run wrote to its own log files, each under a line with its name
STREAM_NAMES = {STDOUT: "stdout", STDERR: "stderr", LOG: "log"}


class Chunk(NamedTuple):
    """A piece of a run's output. `offset` counts all streams together, which keeps their order."""

    run: int
    offset: int
    stream: int
    data: bytes


class Trim(NamedTuple):
    """Forget a run's output from `start` up to `end`."""

    run: int
    start: int
    end: int


def gap_marker(size: int) -> bytes:
    """Return the line that stands in for this many bytes of output that were not kept."""
    return f"\n[... {size:,} bytes of output not kept ...]\n".encode()


def with_gaps_marked(chunks: Iterable[Chunk], start: int = 0, total: int = 0) -> Iterator[Chunk]:
    """Yield the output from `start` on, with a marker wherever some is missing before `total`.

    Both are offsets. A marker is a chunk with run 0, and the stream of what follows it.
    """
    for chunk in chunks:
        if chunk.offset > start:
            yield Chunk(0, start, chunk.stream, gap_marker(chunk.offset - start))
        cut = max(0, start - chunk.offset)  # the part of it that lies before `start`
        yield chunk._replace(offset=chunk.offset + cut, data=chunk.data[cut:])
        start = chunk.offset + len(chunk.data)
    if total > start:
        yield Chunk(0, start, STDOUT, gap_marker(total - start))
