"""The child process that makes one try at a message, or at several requests side by side."""

import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pycron.errors import PycronError
from pycron.model.output import STDOUT
from pycron.model.process import Exit
from pycron.notify.queue import Delivery
from pycron.process.capture import Capture, failure_of
from pycron.process.supervisor import Child, Supervisor
from pycron.text import decode

_TIMEOUT = 30
_KILL_AFTER = 1.0
_NICE = 10


class Result(NamedTuple):
    """How one try ended."""

    failure: str | None = None
    was_tried: bool = True  # False if the process failed before it came to the target


class Sender:
    """Runs one process, and reports exactly one result for each delivery, by its index.

    The deliveries are a single hook or mail, or else requests that all have the same route.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        deliveries: Sequence[Delivery],
        on_result: Callable[[int, Result], None],
        now: float,
    ) -> None:
        self._supervisor = supervisor
        self._on_result = on_result
        self._unanswered = list(range(len(deliveries)))
        self._is_for_requests = bool(deliveries[0].request)
        self._capture = Capture()
        self._partial_line = b""
        self._has_timed_out = False
        self._child: Child | None = None
        self.route = deliveries[0].route
        self.started_at = now
        self._start(deliveries)

    @property
    def is_running(self) -> bool:
        return self._child is not None

    def end_if_overdue(self, now: float) -> None:
        if self._child and now >= self.started_at + _TIMEOUT:
            self._has_timed_out = True
            self._supervisor.end(self._child, _KILL_AFTER)

    def _start(self, deliveries: Sequence[Delivery]) -> None:
        requests = b"".join(delivery.request for delivery in deliveries)
        try:
            process = deliveries[0].describe_process()
            process = process._replace(stdin=process.stdin + requests, nice=_NICE)
            self._child = self._supervisor.start(process, self._on_output, self._on_exit)
        except (OSError, PycronError, ImportError, ValueError) as error:
            if isinstance(error, ImportError):
                # During an upgrade, Python would remember the library's folders as missing.
                # `invalidate_caches` cannot be used, since it has imports of its own.
                sys.path_importer_cache.clear()
            cause = getattr(error, "strerror", None) or error
            self._report_the_rest(Result(f"it could not be started: {cause}", was_tried=False))

    def _on_output(self, stream: int, data: bytes) -> None:
        """Read the answers to requests. Each is a line: the index, and any reason for failure."""
        if not (self._is_for_requests and stream == STDOUT):
            self._capture.add(stream, data)
            return
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            index, _, failure = decode(line).partition(" ")
            if index.isdecimal() and int(index) in self._unanswered:
                self._unanswered.remove(int(index))
                self._on_result(int(index), Result(failure or None))

    def _on_exit(self, ending: Exit) -> None:
        self._child = None  # the two refer to each other, and the collector seldom runs
        failure = failure_of(ending, self._capture.tail)
        if failure and self._has_timed_out:
            self._report_the_rest(Result(f"no answer in {_TIMEOUT}s"))
        elif self._is_for_requests:
            self._report_the_rest(Result(failure or "there was no answer", was_tried=False))
        else:
            self._report_the_rest(Result(failure))

    def _report_the_rest(self, result: Result) -> None:
        unanswered, self._unanswered = self._unanswered, []
        for index in unanswered:
            self._on_result(index, result)
