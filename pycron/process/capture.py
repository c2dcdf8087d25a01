"""Keeping the start and the end of a run's output, in bounded memory."""

from collections import deque

from pycron.model.output import Chunk, Trim

_TAIL = 2000


class Capture:
    """Keeps the first and the last half of `limit` bytes, and lets the middle go.

    `drain` hands over what has been kept, so that it can be stored piece by piece. The short
    `tail` is always there, even with a limit of 0. An offset counts all the bytes before it,
    whether they were kept or not.
    """

    def __init__(self, run: int = 0, limit: int = 0) -> None:
        self._run = run
        self._start_size = limit // 2
        self._end_size = limit - self._start_size
        self._trimmed_to = self._start_size  # the offset at which the stored end begins
        self._start: list[Chunk] = []
        self._end: deque[Chunk] | None = None  # made when first needed, since few runs print much
        self.total = 0
        self.tail = b""  # for alerts; it stays whatever is drained

    def add(self, stream: int, data: bytes) -> None:
        """Keep more output: in the first half until that is full, and then in the last half.

        The last half is a sliding window, so its oldest chunks are dropped as new ones come.
        """
        offset = self.total
        self.total += len(data)
        self.tail = (self.tail + data[-_TAIL:])[-_TAIL:]
        room_in_start = self._start_size - offset
        if room_in_start > 0:
            self._start.append(Chunk(self._run, offset, stream, data[:room_in_start]))
            offset += room_in_start
            data = data[room_in_start:]
        if data:
            if self._end is None:
                self._end = deque()
            self._end.append(Chunk(self._run, offset, stream, data))
            end_begins_at = self.total - self._end_size
            # The oldest chunk is wholly outside the end if the next one begins no later than that.
            while len(self._end) > 1 and self._end[1].offset <= end_begins_at:
                self._end.popleft()

    def undrained(self) -> list[Chunk]:
        """Return what has come since the last drain, and keep it."""
        return [*self._start, *(self._end or ())]

    def drain(self) -> list[Chunk | Trim]:
        """Return the output since the last call, for the caller to store, and forget it.

        The last half slides, so output that an earlier call returned may by now be in the middle. A
        `Trim` then comes first, which tells the caller to delete that range of offsets.
        """
        chunks = self._start
        self._start = []
        trims: list[Chunk | Trim] = []
        if self._end:
            end_begins_at = self.total - self._end_size
            if end_begins_at > self._trimmed_to:
                trims.append(Trim(self._run, self._start_size, end_begins_at))
                self._trimmed_to = end_begins_at
            # `add` drops only whole chunks, so the oldest may still begin in the middle.
            oldest = self._end.popleft()
            cut = max(0, end_begins_at - oldest.offset)
            chunks.append(oldest._replace(offset=oldest.offset + cut, data=oldest.data[cut:]))
            chunks += self._end
            self._end.clear()
        return trims + _joined(chunks, self._start_size)


def _joined(chunks: list[Chunk], boundary: int) -> list[Chunk]:
    """Merge the neighbouring chunks of each stream, so that they take fewer rows in the journal.

    None is merged across the offset `boundary`, since what follows that may later be trimmed.
    """
    if len(chunks) == 1 and chunks[0].data:  # the usual case, with nothing to merge
        return chunks
    groups: list[list[Chunk]] = []
    for chunk in chunks:
        if not chunk.data:
            continue
        if groups and chunk.offset != boundary and _continues(groups[-1][-1], chunk):
            groups[-1].append(chunk)
        else:
            groups.append([chunk])
    return [group[0]._replace(data=b"".join(chunk.data for chunk in group)) for group in groups]


def _continues(first: Chunk, second: Chunk) -> bool:
    return first.stream == second.stream and first.offset + len(first.data) == second.offset
