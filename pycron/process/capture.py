"""Keeping the start and the end of a run's output, in bounded memory."""

from collections import deque

from pycron.model.output import Chunk, Trim

_TAIL = 2000


class Capture:
    """With no limit, it keeps only the tail."""

    def __init__(self, run: int = 0, limit: int = 0) -> None:
        self._run = run
        self._start_limit = self._trimmed = limit // 2
        self._end_limit = limit - self._start_limit
        self._start: list[Chunk] = []
        self._end: deque[Chunk] | None = None
        self.total = 0
        self.tail = b""  # for alerts; it stays whatever is drained

    def add(self, stream: int, data: bytes) -> None:
        offset, self.total = self.total, self.total + len(data)
        self.tail = (self.tail + data[-_TAIL:])[-_TAIL:]
        if (room := self._start_limit - offset) > 0:
            self._start.append(Chunk(self._run, offset, stream, data[:room]))
            offset, data = offset + room, data[room:]
        if data:
            if self._end is None:
                self._end = deque()
            self._end.append(Chunk(self._run, offset, stream, data))
            while len(self._end) > 1 and self._end[1].offset <= self.total - self._end_limit:
                self._end.popleft()

    def undrained(self) -> list[Chunk]:
        """Return what has come since the last drain, and keep it."""
        return [*self._start, *(self._end or ())]

    def drain(self) -> list[Chunk | Trim]:
        """Return the output since the last call, and what it pushes out of the limit."""
        chunks, self._start = self._start, []
        items: list[Chunk | Trim] = []
        if self._end:
            floor = self.total - self._end_limit
            if floor > self._trimmed:
                items.append(Trim(self._run, self._start_limit, floor))
                self._trimmed = floor
            first = self._end.popleft()
            cut = max(0, floor - first.offset)
            chunks += [first._replace(offset=first.offset + cut, data=first.data[cut:]), *self._end]
            self._end.clear()
        return items + _joined(chunks, self._start_limit)


def _joined(chunks: list[Chunk], boundary: int) -> list[Chunk]:
    """Neighbours of one stream become one row, but never across the part that is trimmed."""
    if len(chunks) == 1 and chunks[0].data:
        return chunks
    groups: list[list[Chunk]] = []
    for chunk in filter(lambda chunk: chunk.data, chunks):
        last = groups[-1][-1] if groups else None
        is_next = last is not None and last.offset + len(last.data) == chunk.offset != boundary
        if last and is_next and last.stream == chunk.stream:
            groups[-1].append(chunk)
        else:
            groups.append([chunk])
    return [group[0]._replace(data=b"".join(chunk.data for chunk in group)) for group in groups]
