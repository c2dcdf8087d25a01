"""Touching users' files with a time limit, since a call on a hung mount may never return."""

import errno
import os
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

PATIENCE = 2.0
_FIRST_RETRY = 10.0
_JUST_NOW = 0.1
Result = TypeVar("Result")


class _Worker(threading.Thread):
    """Makes one call at a time, and ends when it is given None."""

    def __init__(self) -> None:
        super().__init__(name="files", daemon=True)
        self.calls: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self.answers: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self.given_up_at = 0.0
        self.start()

    def run(self) -> None:
        while call := self.calls.get():
            try:
                self.answers.put((call(), None))
            except BaseException as error:
                self.answers.put((None, error))


_idle: list[_Worker] = []
_stuck: dict[str, list[_Worker]] = {}  # by path
os.register_at_fork(after_in_child=_idle.clear)


def patiently(path: str, call: Callable[[], Result], patience: float = PATIENCE) -> Result:
    """The result of a call that touches `path`, or TimeoutError. Inner calls share its limit."""
    if isinstance(threading.current_thread(), _Worker):
        return call()
    if _is_stuck(path):
        raise _no_answer()
    if not (worker := _free_worker()):
        return call()
    worker.calls.put(call)
    result: Result
    try:
        result, error = worker.answers.get(timeout=patience)
    except Empty:
        worker.calls.put(None)
        worker.given_up_at = time.monotonic()
        _stuck.setdefault(path, []).append(worker)
        raise _no_answer() from None
    _idle.append(worker)
    if error:
        raise error
    _stuck.pop(path, None)
    return result


class Probes:
    """For paths that are touched at every start. One that has just answered needs no limit."""

    def __init__(self) -> None:
        self._answered: set[str] = set()
        self._forget_at = 0.0

    def call(self, path: str, call: Callable[[], Result]) -> Result:
        if (now := time.monotonic()) >= self._forget_at:
            self._answered, self._forget_at = set(), now + _JUST_NOW
        if path in self._answered:
            return call()
        result = patiently(path, call)
        self._answered.add(path)
        return result


def _is_stuck(path: str) -> bool:
    """A new mount may have taken the hung one's place, but each try can cost a thread for good."""
    workers = [worker for worker in _stuck.get(path, ()) if worker.is_alive()]
    if not workers:
        _stuck.pop(path, None)
        return False
    return time.monotonic() < workers[-1].given_up_at + _FIRST_RETRY * (1 << len(workers) - 1)


def _free_worker() -> _Worker | None:
    try:
        return _idle.pop()
    except IndexError:
        try:
            return _Worker()
        except RuntimeError:  # out of processes, which threads count against
            return None


def _no_answer() -> TimeoutError:
    return TimeoutError(errno.ETIMEDOUT, "its file system does not answer")
