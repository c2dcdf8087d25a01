"""What a run printed."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

STDOUT, STDERR = 1, 2
STREAM_NAMES = {STDOUT: "stdout", STDERR: "stderr"}
# How dash, bash and BusyBox say, after their own name, that they could not find, run or open
# something. Only BusyBox leaves out the line, and bash before 5.1.
SHELL_COMPLAINT = re.compile(
    r"(?:(?:line )?[0-9]+: )?(?:(?:cd|exec|eval|source|\.): (?:line [0-9]+: )?)?"
    r"(?:(?:cannot|can't) (?:create|open|execute|cd to) '?(?P<opened>.+?)'?(?:: .*)?"
    r"|(?P<named>.+?): (?:(?:command )?not found|Permission denied|No such file or directory"
    r"|(?:Is|Not) a directory|Read-only file system|Exec format error|Text file busy"
    r"|cannot execute.*|.*bad interpreter.*))$"
)


class Chunk(NamedTuple):
    """`offset` counts both streams together, which keeps their order."""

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
    return f"\n[... {size:,} bytes of output not kept ...]\n".encode()


def with_gaps_marked(chunks: Iterable[Chunk], start: int = 0, total: int = 0) -> Iterator[Chunk]:
    """The output from `start` on. A marker has run 0, and the stream of what follows it."""
    for chunk in chunks:
        if chunk.offset > start:
            yield Chunk(0, start, chunk.stream, gap_marker(chunk.offset - start))
        cut = max(0, start - chunk.offset)
        yield chunk._replace(offset=chunk.offset + cut, data=chunk.data[cut:])
        start = chunk.offset + len(chunk.data)
    if total > start:
        yield Chunk(0, start, STDOUT, gap_marker(total - start))
