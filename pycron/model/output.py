"""What a run printed."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

STDOUT, STDERR = 1, 2
LOG = 4  # what a run wrote to its own log files, with a heading that names each file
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
    """Yield a run's stored output from the offset `start`, with a marker for each missing part.

    Parts are missing where long output was trimmed. `total` is how many bytes the run printed,
    which shows whether the end is missing too. A marker is a chunk whose `run` is 0.
    """
    position = start
    for chunk in chunks:
        if chunk.offset > position:
            marker = gap_marker(chunk.offset - position)
            yield Chunk(run=0, offset=position, stream=chunk.stream, data=marker)
        skipped = max(0, position - chunk.offset)  # the chunk may begin before `position`
        yield chunk._replace(offset=chunk.offset + skipped, data=chunk.data[skipped:])
        position = chunk.offset + len(chunk.data)
    if total > position:
        yield Chunk(run=0, offset=position, stream=STDOUT, data=gap_marker(total - position))
