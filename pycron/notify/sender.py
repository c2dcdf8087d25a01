"""Running the child process that makes one try at a message, or at several side by side.

A hook or a mailer is a process of its own, and its exit status is the result. Requests to URLs go
to pycron's own program, which prints a result for each.
"""

import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pycron.errors import PycronError
from pycron.model.process import Process
from pycron.notify.queue import Delivery
from pycron.process.helpers import HelperEnding, Helpers
from pycron.runtime.worker import report_failure
from pycron.text import decode

_TIMEOUT = 30
_NICE = 10


class Result(NamedTuple):
    """How one try ended."""

    failure: str | None = None
    was_tried: bool = True  # False if the process failed before it contacted the target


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
        self._unanswered = list(range(len(deliveries)))  # the indexes that have no result yet
        self._is_for_requests = bool(deliveries[0].request)
        self._partial_line = b""  # what the process has printed since its last newline
        self.is_running = False
        self.route = deliveries[0].route  # the user and proxy that the requests share
        self.started_at = now
        self._start(helpers, deliveries)

    def _start(self, helpers: Helpers, deliveries: Sequence[Delivery]) -> None:
        """Start the process. If that is not possible, report every delivery as failed.

        Every error is caught and reported as a result, since a delivery's queue sends nothing more
        until it gets a result.
        """
        on_stdout = self._read_answers if self._is_for_requests else None
        try:
            process = _process_for(deliveries)
            helpers.start(process, self._on_exit, timeout=_TIMEOUT, on_stdout=on_stdout)
        except ImportError as error:  # composing a mail imports Python's `email` package
            _let_imports_be_retried()
            self._report_not_started(error)
        except (OSError, PycronError, ValueError) as error:
            self._report_not_started(error)
        except Exception as error:
            report_failure(error)  # this is a bug in pycron, so log it as one
            self._report_not_started(error)
        else:
            self.is_running = True

    def _report_not_started(self, error: Exception) -> None:
        """Report every delivery as failed, because this error kept the process from starting."""
        cause = getattr(error, "strerror", None) or error  # an OSError's words, without its number
        self._report_unanswered(Result(f"it could not be started: {cause}", was_tried=False))

    def _read_answers(self, data: bytes) -> None:
        """Report a result for each whole line that the process prints, and keep any partial line.

        A line is a request's index, and then the reason if it failed: "2 the service answered 500".
        """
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
            # pycron's own program answers every request before it exits. If a request is still
            # unanswered, the program itself broke, and the target is not to blame.
            result = Result(ending.failure or "there was no answer", was_tried=False)
        else:  # a hook or a mailer has ended, or the targets that are left took too long to answer
            result = Result(ending.failure)
        self._report_unanswered(result)

    def _report_unanswered(self, result: Result) -> None:
        unanswered = self._unanswered
        self._unanswered = []
        for index in unanswered:
            self._on_result(index, result)


def _process_for(deliveries: Sequence[Delivery]) -> Process:
    """Describe the one process that makes these deliveries, at a low priority.

    They all need the same program, so the first describes it. Any requests are added to its input.
    """
    process = deliveries[0].describe_process()
    requests = b"".join(delivery.request for delivery in deliveries)
    return process._replace(stdin=process.stdin + requests, nice=_NICE)


def _let_imports_be_retried() -> None:
    """Make Python look afresh for a module that it has just failed to import.

    While Python is being upgraded, its library's folders may be gone for a moment. Python remembers
    that they are missing, so the import would keep failing even once they are back.
    """
    # Not `importlib.invalidate_caches()`, which itself imports from the library that is gone.
    sys.path_importer_cache.clear()
