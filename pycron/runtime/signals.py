"""Handling signals. A signal is only noted when it arrives, and the loop acts on it later."""

import contextlib
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from pycron.clock import NEVER, Now
from pycron.runtime import early_signals
from pycron.runtime.part import Part
from pycron.runtime.poller import Poller

STOP = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
RELOAD = (signal.SIGHUP, signal.SIGUSR2)
Handler = Callable[[signal.Signals], None]


class Signals(Part):
    """Notes each signal as it comes, and calls its handler later, on the loop."""

    def __init__(self, poller: Poller) -> None:
        """Install the process's signal handlers, and have each signal wake the poller."""
        self._received: deque[int] = deque()
        self._handlers: dict[int, Handler] = {}
        _stop_ignoring()
        for number in (*STOP, *RELOAD, signal.SIGCHLD, signal.SIGUSR1):
            signal.signal(number, lambda number, _: self._received.append(number))
        signal.set_wakeup_fd(poller.wake_descriptor, warn_on_full_buffer=False)
        # Unblock all that `early_signals` blocked, or jobs would start with those signals blocked.
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def on(self, numbers: Iterable[signal.Signals], handler: Handler) -> None:
        self._handlers.update(dict.fromkeys(numbers, handler))

    def has_stop_request(self) -> bool:
        """Return whether a signal to stop has come that the loop has not handled yet."""
        return any(number in self._received for number in STOP)

    @contextlib.contextmanager
    def left_pending(self) -> Iterator[None]:
        """Block signals around a restart's `exec`, so that the new program gets them.

        Our list of received signals would be lost, but blocked ones stay pending in the kernel. So
        each signal that was received but not yet handled is raised again, while blocked. If the
        `exec` fails, signals are unblocked.
        """
        early_signals.block_all()
        try:
            while self._received:
                signal.raise_signal(self._received.popleft())
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def deadline(self, now: Now) -> float:
        return 0 if self._received else NEVER

    def work(self, now: Now) -> None:
        while self._received:
            number = self._received.popleft()
            handler = self._handlers.get(number)
            if handler:
                handler(signal.Signals(number))


def _stop_ignoring() -> None:
    """Give each ignored signal a handler that does nothing, so that jobs do not ignore it too.

    An ignored signal stays ignored across exec, whereas a handled one is reset. TTOU and TTIN get
    their default action instead: with a handler, a call on the terminal would be retried for ever.
    """
    for number in signal.valid_signals():
        if signal.getsignal(number) == signal.SIG_IGN:
            is_for_terminal = number in (signal.SIGTTOU, signal.SIGTTIN)
            signal.signal(number, signal.SIG_DFL if is_for_terminal else lambda *_: None)
