"""Touching users' files with a timeout, since a call on a hung mount may never return."""

import errno
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from pycron.clock import NEVER, Now
from pycron.runtime.part import Part
from pycron.runtime.poller import Poller
from pycron.runtime.worker import Worker

FILE_TIMEOUT = 2.0
_FIRST_RETRY = 10.0  # seconds to wait, after a call hangs, before trying its path again
_JUST_NOW = 0.1  # seconds for which a path that has answered is trusted
_THREAD_NAME = "files"
_MOST_IDLE = 4
_NO_ANSWER = "its file system does not answer"
Result = TypeVar("Result")


_idle: list[Worker] = []  # the pool of threads that have no call to make
_stuck: dict[str, list["_Call"]] = {}  # the calls that were given up, by path
os.register_at_fork(after_in_child=_idle.clear)  # threads do not survive a fork


class _Call:
    """One call, made on a thread of its own. The thread can be reused once the call returns."""

    def __init__(self, path: str, call: Callable[[], Any]) -> None:
        self._path = path
        self._call = call
        self.result: Any = None
        self.error: BaseException | None = None
        self.has_returned = False
        self.given_up_at = 0.0  # when the caller stopped waiting, or 0 if it has not

    def start(self, on_return: Callable[[], object]) -> None:
        """Start the call on an idle thread or a new one, which calls `on_return` afterwards.

        Raise RuntimeError if the system will not give us another thread.
        """
        try:
            worker = _idle.pop()
        except IndexError:
            worker = Worker(_THREAD_NAME)
            worker.start()
        worker.submit(partial(self._run, worker, on_return))

    def give_up(self) -> None:
        """Note that this call hangs, so that later calls on the same path fail at once."""
        self.given_up_at = time.monotonic()
        _stuck.setdefault(self._path, []).append(self)

    def _run(self, worker: Worker, on_return: Callable[[], object]) -> None:
        """Make the call and keep its result or error. Then free the thread, and tell the caller."""
        try:
            self.result = self._call()
        except BaseException as error:
            self.error = error
        self.has_returned = True
        was_in_time = not self.given_up_at
        if was_in_time:  # so the path works again, whatever older calls still hang
            _stuck.pop(self._path, None)
        if len(_idle) < _MOST_IDLE:
            _idle.append(worker)
        else:
            worker.stop()
        on_return()


def with_timeout(path: str, call: Callable[[], Result], timeout: float = FILE_TIMEOUT) -> Result:
    """Return the result of a call that touches `path`, or raise TimeoutError.

    The call is made on another thread, which is abandoned if it hangs. If `call` itself uses
    `with_timeout`, the inner call is made directly, under the outer timeout.
    """
    is_nested = threading.current_thread().name == _THREAD_NAME
    if is_nested:
        return call()
    if _is_stuck(path):
        raise _no_answer()
    pending = _Call(path, call)
    returned = threading.Lock()  # used as an event: the thread releases it when the call returns
    returned.acquire()
    try:
        pending.start(returned.release)
    except RuntimeError:  # no thread is to be had, so do without the timeout
        return call()
    if not returned.acquire(timeout=timeout):
        pending.give_up()
        raise _no_answer()
    if pending.error:
        raise pending.error
    result: Result = pending.result
    return result


class _Awaited(NamedTuple):
    """When to give up a background call, and whom to tell how it went."""

    deadline: float
    on_result: Callable[[Any], None]
    on_failure: Callable[[str], None]


class BackgroundCalls(Part):
    """Makes calls as `with_timeout` does, but without waiting. The loop gets each result later."""

    def __init__(self, poller: Poller) -> None:
        self._poller = poller
        self._awaited: dict[_Call, _Awaited] = {}
        self._deadline = NEVER

    def start(
        self,
        key: str,
        call: Callable[[], Result],
        *,
        on_result: Callable[[Result], None],
        on_failure: Callable[[str], None],
        timeout: float = FILE_TIMEOUT,
    ) -> None:
        """Make a call that may hang on another thread, without waiting for it.

        Later, the loop calls `on_result` with its result, or `on_failure` with a reason, such as
        that it timed out. `call` must handle its own errors. `key` names what it touches: while one
        call hangs, later ones with that key fail at once, so that they do not each cost a thread.
        """
        if _is_stuck(key):
            self._poller.post(partial(on_failure, _NO_ANSWER))
            return
        pending = _Call(key, call)
        pass_on_result = partial(self._returned, pending)
        try:
            pending.start(on_return=lambda: self._poller.post(pass_on_result))  # to the loop
        except RuntimeError as error:  # no thread is to be had
            self._poller.post(partial(on_failure, str(error)))
            return
        deadline = time.monotonic() + timeout
        self._awaited[pending] = _Awaited(deadline, on_result, on_failure)
        self._deadline = min(self._deadline, deadline)

    def deadline(self, now: Now) -> float:
        return self._deadline if self._awaited else NEVER

    def work(self, now: Now) -> None:
        """Give up the calls whose time has run out."""
        for pending, awaited in list(self._awaited.items()):
            if awaited.deadline <= now.monotonic and not pending.has_returned:
                del self._awaited[pending]
                pending.give_up()
                awaited.on_failure(_NO_ANSWER)
        self._deadline = min((each.deadline for each in self._awaited.values()), default=NEVER)

    def _returned(self, pending: _Call) -> None:
        """Pass on a call's result, unless it has been given up.

        A background call must handle its own errors. So if it raised one, that is a bug, and the
        error is raised again here for the loop to report.
        """
        awaited = self._awaited.pop(pending, None)
        if not awaited:
            return
        if pending.error:
            awaited.on_failure(repr(pending.error))
            raise pending.error
        awaited.on_result(pending.result)


class Probes:
    """Makes calls as `with_timeout` does, but directly if their path has answered just now.

    Every run's start touches the same few paths, and a burst should not need a thread for each.
    """

    def __init__(self, timeout: float = FILE_TIMEOUT) -> None:
        self._timeout = timeout
        self._answered: set[str] = set()  # the paths that are trusted until `_forget_at`
        self._forget_at = 0.0

    def call(self, path: str, call: Callable[[], Result]) -> Result:
        """Make a call that touches `path`, with a timeout unless that path has just answered."""
        now = time.monotonic()
        if now >= self._forget_at:
            self._answered = set()
            self._forget_at = now + _JUST_NOW
        if path in self._answered:
            return call()
        result = with_timeout(path, call, self._timeout)
        self._answered.add(path)
        return result


def _is_stuck(path: str) -> bool:
    """Return whether a call on this path still hangs, and it is too soon to try another.

    The path is tried again now and then, since a new mount may have replaced the hung one. But each
    try that hangs can cost a thread for good, so the pause between tries doubles.
    """
    hanging = [each for each in _stuck.get(path, ()) if not each.has_returned]
    if not hanging:
        _stuck.pop(path, None)
        return False
    pause = _FIRST_RETRY * 2.0 ** (len(hanging) - 1)
    return time.monotonic() < hanging[-1].given_up_at + pause


def _no_answer() -> TimeoutError:
    return TimeoutError(errno.ETIMEDOUT, _NO_ANSWER)
