"""Signals only leave a note; the loop does the work."""

import signal
from collections import deque

from pycron.process.poller import Poller

STOP = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
RELOAD = (signal.SIGHUP, signal.SIGUSR2)


def listen(poller: Poller) -> deque[int]:
    received: deque[int] = deque()
    for number in signal.Signals:
        # An ignored signal stays ignored in every job, whereas a handled one is reset by exec.
        is_ignored = signal.getsignal(number) == signal.SIG_IGN
        if is_ignored and number not in (signal.SIGTTOU, signal.SIGTTIN):
            signal.signal(number, lambda *_: None)
        elif is_ignored:
            signal.signal(number, signal.SIG_DFL)
    for number in (*STOP, *RELOAD, signal.SIGCHLD, signal.SIGUSR1):
        signal.signal(number, lambda number, _: received.append(number))
    signal.set_wakeup_fd(poller.wake_descriptor, warn_on_full_buffer=False)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    return received
