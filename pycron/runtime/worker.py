"""Threads for the work that may block, and so must stay off the loop.

Every thread of a scheduler starts here. An unexpected error on one goes to `threading.excepthook`,
which the scheduler points at its loop, so that the error is logged and fails `health`.
"""

import signal
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue

from pycron.clock import NEVER
from pycron.runtime import early_signals
from pycron.runtime.poller import Poller

Task = Callable[[], object]
_RETRY_SECONDS = 0.5


def start_thread(name: str, call: Task) -> threading.Thread:
    """Make one call on a new thread, which does not keep the process alive.

    Raises RuntimeError if the system is out of processes, which threads count against.
    """
    thread = threading.Thread(target=call, name=name, daemon=True)
    # The new thread inherits this mask, so the scheduler's signals are never delivered to it. A
    # signal that was delivered to it just before a restart's `exec` would be lost.
    mask = early_signals.block_all()
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return thread


def raise_failures_on(poller: Poller) -> None:
    """Pass every thread's unexpected errors to this poller's loop, which reports them."""

    def pass_on(failure: threading.ExceptHookArgs) -> None:
        if isinstance(failure.exc_value, Exception):
            poller.post_failure(failure.exc_value)

    threading.excepthook = pass_on


def report_failure(error: Exception) -> None:
    """Report an unexpected error from any thread, as if it had ended that thread."""
    details = type(error), error, error.__traceback__, threading.current_thread()
    threading.excepthook(threading.ExceptHookArgs(details))


class Worker:
    """A thread that runs tasks in the order that they were submitted. No error ends it.

    A worker with a duty of its own is given `upkeep`, which runs at the start and after each batch
    of tasks. `upkeep` returns the number of seconds after which it should run again, if no task
    comes first.
    """

    def __init__(self, name: str, upkeep: Callable[[], float] = lambda: NEVER) -> None:
        self._name = name
        self._upkeep = upkeep
        self._tasks: SimpleQueue[Task] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._is_stopped = False

    @property
    def is_alive(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    @property
    def has_tasks(self) -> bool:
        return not self._tasks.empty()

    def start(self) -> None:
        """Start the thread, unless it has been started. Raises as `start_thread` does."""
        if self._thread is None:
            self._thread = start_thread(self._name, self._run)

    def submit(self, task: Task) -> None:
        self._tasks.put(task)

    def wake(self) -> None:
        """Make the thread run its upkeep now."""
        self.submit(_do_nothing)

    def stop(self) -> None:
        """End the thread, once it is done with the batch that it is working on."""
        self._is_stopped = True
        self.wake()

    def run_batch(self, wait: float = 0) -> float:
        """Run the waiting tasks and then the upkeep. Return the seconds until the next upkeep.

        It waits up to `wait` seconds for a first task. The thread does this over and over. An owner
        who cannot start the thread may call it too.
        """
        self._run_task(wait)
        for _ in range(self._tasks.qsize()):  # only these, or a flood would starve the upkeep
            self._run_task(0)
        try:
            return self._upkeep()
        except Exception as error:
            report_failure(error)
            return _RETRY_SECONDS

    def _run(self) -> None:
        wait = 0.0
        while not self._is_stopped:
            wait = self.run_batch(wait)

    def _run_task(self, wait: float) -> None:
        """Run the next task, waiting up to this many seconds for one."""
        try:
            task = self._tasks.get(timeout=None if wait == NEVER else max(0, wait))
        except Empty:
            return
        try:
            task()
        except Exception as error:
            report_failure(error)


def _do_nothing() -> None:
    pass
