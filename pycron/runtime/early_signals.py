"""Keeping a signal from killing a scheduler that has no handlers yet.

A blocked signal waits, even across `exec`. So whatever is about to become the scheduler blocks
these, and `Signals` unblocks everything once its handlers are in place, before any job starts.
"""

# `_signal` is the built-in module that `signal` wraps in enums. `signal` is avoided because it
# takes milliseconds to import, and the application's PYTHONPATH could shadow it.
import _signal  # type: ignore[import-not-found]

# These ask a scheduler for something other than a stop, such as a reload.
_ORDERS = (_signal.SIGHUP, _signal.SIGUSR1, _signal.SIGUSR2)
_STOPS = (_signal.SIGTERM, _signal.SIGQUIT)


def block_orders() -> None:
    """Block the signals that give a scheduler orders. They would kill a process with no handler."""
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _ORDERS)


def unblock_orders() -> None:
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, _ORDERS)


def block_stops() -> None:
    """Block the signals that stop a scheduler. Sent to a PID 1 with no handler, they are lost."""
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _STOPS)


def unblock_stops() -> None:
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, _STOPS)


def block_all() -> set[int]:
    """Block every signal that a scheduler handles. Return those that were blocked before."""
    handled = (*_ORDERS, *_STOPS, _signal.SIGINT, _signal.SIGCHLD)
    return set(_signal.pthread_sigmask(_signal.SIG_BLOCK, handled))
