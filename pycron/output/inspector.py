"""Carrying out inspections where they cannot hold up the loop.

An inspection looks at an ended run's log files and at what it was to produce, and tries the job's
own `error-pattern`. Its files are marked before the run, which notes how they are then.

Most inspections run on a thread. A helper process does those that need another user's rights, and
those that could hold Python's global lock for long: reading a large log, or trying a user's
pattern.
"""

import json
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from pycron.clock import NEVER, Now
from pycron.environment import Environments
from pycron.errors import PycronError
from pycron.inspection.findings import Findings, Inspection, bytes_to_read, inspect, mark
from pycron.model import named
from pycron.model.process import Identity
from pycron.process.helpers import HelperEnding, Helpers
from pycron.process.interpreter import own_python
from pycron.runtime.file_timeout import BackgroundCalls
from pycron.runtime.part import Part

_MARK_TIMEOUT = 1.0  # short, since a run cannot start until its files are marked
_MOST_BYTES_ON_A_THREAD = 256 << 10
_PROCESS_TIMEOUT = 5.0
# Only a few helper processes may be starting at once, so that many runs that end together do not
# start as many Pythons. After `_STARTING_SECONDS` a helper no longer counts, even if it is still
# running, so that a slow helper does not hold up the rest.
_MOST_STARTING = 4
_STARTING_SECONDS = 0.5

OnFindings = Callable[[Findings], None]


class _Request(NamedTuple):
    inspection: Inspection
    identity: Identity | None
    on_findings: OnFindings


class Inspector(Part):
    """Marks a run's files before it starts, and inspects them when it has ended."""

    def __init__(
        self, calls: BackgroundCalls, helpers: Helpers, environments: Environments
    ) -> None:
        self._calls = calls
        self._helpers = helpers
        self._environments = environments
        self._waiting: deque[_Request] = deque()  # the inspections that await a helper process
        # For each helper that has just been started, the monotonic time at which it stops counting
        # against `_MOST_STARTING`. The key is the `id()` of its request.
        self._starting: dict[int, float] = {}

    def mark(
        self,
        job: str,
        inspection: Inspection,
        identity: Identity | None,
        on_marked: Callable[[Inspection], None],
    ) -> None:
        """Note how the files are now, on a thread, and pass the marked inspection to `on_marked`.

        If the job runs as another user, `identity`, its files are not opened. The thread has root's
        rights, and so could read what that user may not.
        """
        self._calls.start(
            _key_of(job),
            partial(mark, inspection, may_read=identity is None),
            on_result=on_marked,
            on_failure=lambda cause: on_marked(inspection.given_up(cause)),
            timeout=_MARK_TIMEOUT,
        )

    def inspect(
        self, job: str, inspection: Inspection, identity: Identity | None, on_findings: OnFindings
    ) -> None:
        """Inspect the files of a run that has ended. `on_findings` is always called.

        A thread tries first. If the inspection is too heavy for a thread, or needs another user's
        rights, it is queued for a helper process.
        """
        request = _Request(inspection, identity, on_findings)

        def on_result(findings: Findings | None) -> None:
            if findings is None:  # the thread has left it for a helper process
                self._waiting.append(request)
            else:
                on_findings(findings)

        call = partial(_inspect_if_light, inspection, is_own_user=identity is None)
        on_failure = partial(_give_up, request)
        self._calls.start(_key_of(job), call, on_result=on_result, on_failure=on_failure)

    def deadline(self, now: Now) -> float:
        """Return when the next waiting inspection may have its helper process."""
        if not self._waiting:
            return NEVER
        has_room = len(self._starting) < _MOST_STARTING
        return 0 if has_room else min(self._starting.values())

    def work(self, now: Now) -> None:
        """Start helpers for the waiting inspections, a few at a time."""
        self._starting = {key: end for key, end in self._starting.items() if end > now.monotonic}
        while self._waiting and len(self._starting) < _MOST_STARTING:
            self._start_process(self._waiting.popleft())

    def _start_process(self, request: _Request) -> None:
        """Hand an inspection to a helper process, which has the rights of the job's user."""
        question = f"{json.dumps(request.identity)}\n{named.dumps(request.inspection)}\n"
        answer = bytearray()
        try:
            process = self._environments.for_helper(own_python("pycron.inspection"))
            self._helpers.start(
                process._replace(stdin=question.encode(), directory="/"),
                partial(self._ended, request, answer),
                timeout=_PROCESS_TIMEOUT,
                on_stdout=answer.extend,
            )
        except (OSError, PycronError) as error:
            _give_up(request, str(error))
        else:
            self._starting[id(request)] = time.monotonic() + _STARTING_SECONDS

    def _ended(self, request: _Request, answer: bytearray, ending: HelperEnding) -> None:
        """Pass on the findings that a helper process has printed, or why it has none."""
        self._starting.pop(id(request), None)
        if ending.failure:
            _give_up(request, ending.failure)
        else:
            request.on_findings(named.loads(Findings, answer.decode()))


def _key_of(job: str) -> str:
    """Return the key under which `BackgroundCalls` runs the calls on a job's files.

    While a call hangs, later calls with its key fail at once. Each job has its own key, so that
    other jobs are not affected.
    """
    return f"the files of {job}"


def _inspect_if_light(inspection: Inspection, *, is_own_user: bool) -> Findings | None:
    """Do an inspection on this thread, or return None if it needs a helper process.

    A helper is needed if the user's pattern has text to search or a log is large, since either
    could hold Python's global lock for long. It is also needed to open files with another user's
    rights.
    """
    size = bytes_to_read(inspection)  # None if no log has changed
    has_changed_log = size is not None
    has_text_for_pattern = inspection.pattern and (inspection.printed or has_changed_log)
    opens_files = has_changed_log or inspection.produces
    needs_other_rights = opens_files and not is_own_user
    is_large = (size or 0) > _MOST_BYTES_ON_A_THREAD
    if has_text_for_pattern or needs_other_rights or is_large:
        return None
    if not has_changed_log:
        # Leave the logs out. If a log changed at this very moment, `inspect` would read it without
        # the checks above. Logs with a fault stay: they are not read, and the fault must be told.
        faulty_logs = tuple(log for log in inspection.logs if log.fault)
        inspection = inspection._replace(logs=faulty_logs)
    return inspect(inspection)


def _give_up(request: _Request, cause: str) -> None:
    """Answer a request that could not be carried out, with findings that only report `cause`."""
    inspection = request.inspection
    # With its files given up and no pattern, an inspection does no work, so the loop can run it.
    findings = inspect(inspection.given_up(cause)._replace(pattern=None))
    if inspection.pattern:
        findings = findings._replace(unchecked=f"error-pattern could not be tried: {cause}")
    request.on_findings(findings)
