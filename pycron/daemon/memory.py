"""Giving memory back to the system once a burst is over."""

import contextlib
import gc
import os
import time

from pycron.clock import NEVER, Now
from pycron.runtime.part import Part

_SECONDS_BETWEEN_LOOKS = 10
_SHARE_OF_TIME = 0.002  # the most that trimming may take; with a huge crontab it holds up the loop
_SLACK = 4 << 20  # bytes of growth that are not worth giving back
_CPU_OF_A_BURST = 0.02  # seconds; with less work since the last look, there is nothing to give back
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # the settings of glibc's `mallopt`


class MemoryTrimmer(Part):
    """Looks at the process's size now and then, and gives memory back if it has grown.

    An idle scheduler is never woken just for a look.
    """

    def __init__(self) -> None:
        self._due = 0.0  # the monotonic time of the next look
        self._first_size = 0  # bytes in use at the first look, from which growth is measured
        self._cpu_at_last_look = 0.0  # CPU time beyond this shows that there has been work since
        self._is_worth_waking = True  # there has been work since the last look

    def deadline(self, now: Now) -> float:
        """Return when to look at the process's size next.

        If there has been no work since the last look, the loop is not woken for another. But if the
        loop is awake anyway, an overdue look is taken.
        """
        return self._due if self._is_worth_waking or now.monotonic >= self._due else NEVER

    def before_sleep(self) -> None:
        self._is_worth_waking = self._is_worth_waking or self._has_worked()

    def work(self, now: Now) -> None:
        """Give memory back if there has been a burst of work, and plan the next look.

        The longer the trimming took, the later the next look is, so that trimming stays within
        `_SHARE_OF_TIME`.
        """
        began = time.thread_time()
        self._is_worth_waking = self._has_worked()
        if self._is_worth_waking:
            self._trim_if_grown()
            self._cpu_at_last_look = time.process_time()
        rest = max(_SECONDS_BETWEEN_LOOKS, (time.thread_time() - began) / _SHARE_OF_TIME)
        self._due = now.monotonic + rest

    def _has_worked(self) -> bool:
        return time.process_time() > self._cpu_at_last_look + _CPU_OF_A_BURST

    def _trim_if_grown(self) -> None:
        """Give memory back if the process is larger than at the first look, by over `_SLACK`."""
        # Only Linux with glibc can do all of this, and descriptors may have run out.
        with contextlib.suppress(OSError, ImportError, AttributeError):
            size = _resident_size()
            self._first_size = self._first_size or size
            if size > self._first_size + _SLACK:
                _give_back()


def _resident_size() -> int:
    with open("/proc/self/statm", "rb") as sizes:
        return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _give_back() -> None:
    """Free what is garbage, and have glibc return its unused memory to the system."""
    import ctypes

    # The collector counts objects, not bytes, and one error's traceback can hold a whole flood.
    gc.collect()
    libc = ctypes.CDLL(None)
    # By itself glibc returns only the top of a heap, which one small allocation can pin.
    libc.malloc_trim(0)
    # `malloc_trim` leaves the unused top of each thread's heap. After a flood, glibc raises its own
    # thresholds so that up to 64 MiB may stay there. Setting the thresholds to small values undoes
    # that, and also stops glibc from raising them again.
    libc.mallopt(_M_TRIM_THRESHOLD, _SLACK)
    libc.mallopt(_M_MMAP_THRESHOLD, _SLACK // 2)
