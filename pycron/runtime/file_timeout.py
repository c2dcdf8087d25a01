"""Touching users' files with a timeout, since a call on a hung mount may never return."""

import errno
import os
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from pycron.runtime.worker import Worker

FILE_TIMEOUT = 2.0
_FIRST_RETRY = 10.0
_JUST_NOW = 0.1
_THREAD_NAME = "files"
Result = TypeVar("Result")


class _StuckCall(NamedTuple):
    worker: Worker
    given_up_at: float


_idle: list[Worker] = []
_stuck: dict[str, list[_StuckCall]] = {}  # by path
os.register_at_fork(after_in_child=_idle.clear)


def with_timeout(path: str, call: Callable[[], Result], timeout: float = FILE_TIMEOUT) -> Result:
    """Return the result of a call that touches `path`, or raise TimeoutError.

    The call is made on another thread, which is abandoned if it hangs. Calls to this function
    from within that call share its timeout.
    """
    if threading.current_thread().name == _THREAD_NAME:
        return call()
    if _is_stuck(path):
        raise _no_answer()
    try:
        worker = _free_worker()
    except RuntimeError:  # no thread is to be had
        return call()
    answers: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def answer() -> None:
        try:
            answers.put((call(), None))
        except BaseException as error:
            answers.put((None, error))

    worker.submit(answer)
    result: Result
    try:
        result, error = answers.get(timeout=timeout)
    except Empty:
        worker.stop()
        _stuck.setdefault(path, []).append(_StuckCall(worker, time.monotonic()))
        raise _no_answer() from None
    _idle.append(worker)
    if error:
        raise error
    _stuck.pop(path, None)
    return result


class Probes:
    """Touches the paths that every start needs. One that has just answered needs no timeout."""

    def __init__(self, timeout: float = FILE_TIMEOUT) -> None:
        self._timeout = timeout
        self._answered: set[str] = set()
        self._forget_at = 0.0

    def call(self, path: str, call: Callable[[], Result]) -> Result:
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

    A new mount may have taken the hung one's place. But each try can cost a thread for good, so
    the pause between tries doubles.
    """
    hanging = [each for each in _stuck.get(path, ()) if each.worker.is_alive]
    if not hanging:
        _stuck.pop(path, None)
        return False
    pause = _FIRST_RETRY * (1 << len(hanging) - 1)
    return time.monotonic() < hanging[-1].given_up_at + pause


def _free_worker() -> Worker:
    try:
        return _idle.pop()
    except IndexError:
        worker = Worker(_THREAD_NAME)
        worker.start()
        return worker


def _no_answer() -> TimeoutError:
    return TimeoutError(errno.ETIMEDOUT, "its file system does not answer")
