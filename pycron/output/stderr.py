"""The few lines of a run's stderr that the core judges its success by."""

import os
import re

from pycron.core.suspicion import shell_of
from pycron.model.job import Job
from pycron.model.output import SHELL_COMPLAINT
from pycron.output.masking import contains
from pycron.text import decode, one_line

_MAX_LINES, _MAX_LENGTH = 10, 1000
_SHOWN_LENGTH = 300
# Only large reads count against the first, so that a slow trickle is read to its end.
_BYTES_TO_READ, _LARGE_READ = 1 << 16, 2048
_SHELL_LINES_TO_READ = 1000
# curl's own error may follow a row of its meter on the same line.
_CURL_METER = re.compile(
    r"% Total +% Received .*|Dload +Upload .*|[#=O\- ]*(?:[0-9.]+%$|#[#=O\- ]*$)"
    r"|(?:[0-9.]+[kMGTP]? +){8}(?:(?:[-0-9:]{7,8}|[0-9]+d(?: [0-9]+h)?) +){3}[0-9.]+[kMGTP]?"
    r"|(?:[0-9.:]+[kMGTP]? +){8,11}[0-9.]+[kMGTP]?(?=$|curl: )"
)


class StderrSample:
    """The first distinct lines, and any later complaints of the job's shell."""

    def __init__(self, job: Job) -> None:
        shell = shell_of(job)[0]
        self._signature = os.fsencode(f"{shell}: ")
        self._lines: dict[str, None] = {}
        self._complaints: dict[str, None] = {}
        self._unfinished = b""
        self._bytes_left = _BYTES_TO_READ
        self._shell_lines_left = _SHELL_LINES_TO_READ if shell else 0

    def add(self, data: bytes) -> None:
        data = self._unfinished + data
        end = max(data.rfind(b"\n"), data.rfind(b"\r", -_MAX_LENGTH, -_SHOWN_LENGTH)) + 1
        end = end if len(data) - end <= _MAX_LENGTH else len(data) - _SHOWN_LENGTH
        self._unfinished = data[end:]
        self._read(data, end)

    def lines(self) -> list[str]:
        self._read(self._unfinished, len(self._unfinished))
        return list(self._lines | self._complaints)

    def _read(self, data: bytes, end: int) -> None:
        if self._shell_lines_left and contains(data, self._signature):
            self._find_complaints(data, end)
        if len(self._lines) >= _MAX_LINES or self._bytes_left <= 0:
            return
        self._bytes_left -= end if end > _LARGE_READ else 0
        for raw in dict.fromkeys(data[:end].splitlines()):
            text = decode(raw[:_SHOWN_LENGTH]).strip()
            meter = _CURL_METER.match(text)
            if line := one_line(text[meter.end() :].strip() if meter else text):
                self._lines[line] = None
                if len(self._lines) >= _MAX_LINES:
                    return

    def _find_complaints(self, data: bytes, end: int) -> None:
        """One search of the bytes, since this goes on through a flood."""
        start = 0
        while self._shell_lines_left and len(self._complaints) < _MAX_LINES:
            if (start := data.find(self._signature, start, end)) < 0:
                return
            self._shell_lines_left -= 1
            raw = data[start : start + _SHOWN_LENGTH].partition(b"\n")[0]
            is_longer_path = re.fullmatch(rb"[A-Za-z/]", data[max(0, start - 1) : start])
            words = one_line(decode(raw[len(self._signature) :]))
            if SHELL_COMPLAINT.match(words) and not is_longer_path:
                self._complaints[one_line(decode(raw).strip())] = None
            start += len(raw) or 1
