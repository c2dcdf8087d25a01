"""Keeping the start and the end of a run's output, in bounded memory."""

from collections import deque

from pycron.model.output import Chunk, Trim

_TAIL = 2000


class Capture:
    """Keeps the start and the end of a run's output, each up to half of `limit` bytes.

    The middle is dropped. The caller calls `drain` now and then, to take the kept output out of
    memory and store it. An offset is a position in the whole output, dropped bytes included.
    """

    def __init__(self, run: int = 0, limit: int = 0) -> None:
        self._run = run  # the run's id, which each `Chunk` and `Trim` carries
        self._start_size = limit // 2  # how many of the first bytes to keep
        self._end_size = limit - self._start_size  # how many of the latest bytes to keep
        # As more output comes, bytes that the caller has already stored slip from the end into the
        # middle. `drain` has told the caller to delete the middle up to this offset.
        self._trimmed_to = self._start_size
        # The chunks of the start and of the end that have not been drained yet. `_end` is made only
        # once the start is full, since few runs print that much.
        self._start: list[Chunk] = []
        self._end: deque[Chunk] | None = None
        self.total = 0  # how many bytes have been added, kept or not
        # A copy of the last `_TAIL` bytes, for alerts. It is kept even with a limit of 0, and
        # `drain` does not clear it.
        self.tail = b""

    def add(self, stream: int, data: bytes) -> None:
        """Keep more output: in the start until that is full, and from then on in the end.

        The end is a sliding window, so its oldest chunks are dropped as new ones come.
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
            # Drop the oldest chunk if the newer ones are enough to fill the end without it.
            while len(self._end) > 1 and self._end[1].offset <= end_begins_at:
                self._end.popleft()

    def undrained(self) -> list[Chunk]:
        """Return the chunks that have been kept since the last `drain`, without removing them."""
        return [*self._start, *(self._end or ())]

    def drain(self) -> list[Chunk | Trim]:
        """Return the output since the last call, for the caller to store, and forget it.

        The end is a sliding window, so output that an earlier call returned may by now belong to
        the dropped middle. The list then begins with a `Trim`, which tells the caller to delete
        that range of offsets from what it has stored.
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

    `boundary` is the offset at which the output's start stops. A merge never crosses it, since the
    start is kept for good, while the bytes after it may later be trimmed.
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
