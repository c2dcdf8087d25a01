"""The few lines of a run's stderr that the core judges its success by."""

from pycron.model.output import SHELL_COMPLAINT
from pycron.text import decode, one_line

_MAX_LINES, _MAX_LENGTH = 10, 300


class StderrSample:
    """The first distinct lines, and any later ones that look like a shell's complaints."""

    def __init__(self) -> None:
        self._lines: dict[str, None] = {}
        self._unfinished = b""

    def add(self, data: bytes) -> None:
        *lines, unfinished = (self._unfinished + data).split(b"\n")
        self._unfinished = unfinished[:_MAX_LENGTH]
        for line in lines:
            self._keep(line)

    def lines(self) -> list[str]:
        self._keep(self._unfinished)
        return list(self._lines)

    def _keep(self, raw: bytes) -> None:
        line, count = one_line(decode(raw[:_MAX_LENGTH]).strip()), len(self._lines)
        if line and count < _MAX_LINES * (2 if SHELL_COMPLAINT.match(line) else 1):
            self._lines[line] = None
