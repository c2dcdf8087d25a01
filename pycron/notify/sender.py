"""Running the child process that makes one try at a message, or at several side by side.

A hook or a mailer is a process of its own, and its exit status is the result. Requests to URLs go
to pycron's own program, which prints a result for each.
"""

import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pycron.errors import PycronError
from pycron.notify.queue import Delivery
from pycron.process.helpers import HelperEnding, Helpers
from pycron.runtime.worker import report_failure
from pycron.text import decode

_TIMEOUT = 30
_NICE = 10


class Result(NamedTuple):
    """How one try ended."""

    failure: str | None = None
    was_tried: bool = True  # False if the process failed before it came to the target


class Sender:
    """Runs one process, and reports exactly one result for each delivery, by its index.

    The deliveries are a single hook or mail, or else requests that share a user and a proxy.
    """

    def __init__(
        self,
        helpers: Helpers,
        deliveries: Sequence[Delivery],
        on_result: Callable[[int, Result], None],
        now: float,
    ) -> None:
        self._on_result = on_result
        self._unanswered = list(range(len(deliveries)))
        self._is_for_requests = bool(deliveries[0].request)
        self._partial_line = b""
        self.is_running = False
        self.route = deliveries[0].route
        self.started_at = now
        self._start(helpers, deliveries)

    def _start(self, helpers: Helpers, deliveries: Sequence[Delivery]) -> None:
        """Start the process. If that is not possible, report every delivery as failed."""
        requests = b"".join(delivery.request for delivery in deliveries)
        try:
            process = deliveries[0].describe_process()
            process = process._replace(stdin=process.stdin + requests, nice=_NICE)
            on_stdout = self._read_answers if self._is_for_requests else None
            helpers.start(process, self._on_exit, timeout=_TIMEOUT, on_stdout=on_stdout)
            self.is_running = True
        except Exception as error:  # whatever it is, the queue must get its result
            is_expected = isinstance(error, OSError | PycronError | ImportError | ValueError)
            if not is_expected:
                report_failure(error)
            if isinstance(error, ImportError):
                # During an upgrade, Python would remember the library's folders as missing.
                # `invalidate_caches` cannot be used, since it has imports of its own.
                sys.path_importer_cache.clear()
            cause = getattr(error, "strerror", None) or error
            self._report_unanswered(Result(f"it could not be started: {cause}", was_tried=False))

    def _read_answers(self, data: bytes) -> None:
        """Read the answers to requests. Each is a line: the index, and any reason for failure."""
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            index, _, failure = decode(line).partition(" ")
            if index.isdecimal() and int(index) in self._unanswered:
                self._unanswered.remove(int(index))
                self._on_result(int(index), Result(failure or None))

    def _on_exit(self, ending: HelperEnding) -> None:
        """Report a result for each delivery that has none yet, now that the process is gone."""
        self.is_running = False
        if self._is_for_requests and not ending.timed_out:
            # Our own program answers every request, so it must itself have broken.
            self._report_unanswered(
                Result(ending.failure or "there was no answer", was_tried=False)
            )
        else:  # a hook or a mailer has ended, or targets took too long to answer
            self._report_unanswered(Result(ending.failure))

    def _report_unanswered(self, result: Result) -> None:
        unanswered = self._unanswered
        self._unanswered = []
        for index in unanswered:
            self._on_result(index, result)
