"""A scheduler's part in its fleet. A thread talks to Redis, so no job ever waits for that."""

import threading
import time
from functools import partial

from pycron.clock import NEVER, Now
from pycron.cluster.errors import RedisAwayError
from pycron.core.core import Node
from pycron.fleet.link import Link
from pycron.fleet.speaker import Announcement
from pycron.fleet.states import describe_twin
from pycron.fleet.store import Role
from pycron.model.concern import Fault
from pycron.model.options import AlertEvent
from pycron.model.settings import Settings
from pycron.notify.alerts import Alerts
from pycron.recording.recorder import Recorder
from pycron.runtime.part import Part
from pycron.runtime.poller import Poller
from pycron.runtime.worker import Worker

_LONGEST_RETRY = 5
_DEPUTYS_DELAY = 15 * 60
_NEWS_DELAY = 1.0  # gathers a burst, and lets the journal catch up
_LAST_REPORT_TIMEOUT = 2.0
_JOURNAL_TIMEOUT = 0.25


class Member(Part):
    """Times the beats. The loop begins each one, so a stalled scheduler goes silent."""

    def __init__(
        self, settings: Settings, node: Node, poller: Poller, recorder: Recorder, alerts: Alerts
    ) -> None:
        self._poller = poller
        self._recorder = recorder
        self._alerts = alerts
        self._name = node.name
        self._period = settings.silent_after
        self._link = Link(settings, node, alerts.has_own_target(AlertEvent.SILENT), self._pass_on)
        self._worker = Worker("fleet")
        self._worker.start()
        self._due = 0.0
        self._is_beating = False
        self._outage: str | None = None

    def note_news(self) -> None:
        """Report again soon, since the concerns or the jobs may have changed."""
        self._due = min(self._due, time.monotonic() + _NEWS_DELAY)

    def faults(self, here: str) -> dict[str, Fault]:
        faults = {}
        role = self._link.role
        if self._outage:
            text = f"{self._name} cannot report to its fleet: {self._outage}"
            faults[f"fleet{here}"] = Fault(text, self._period, _alert_delay(role))
        elif role and role.twins:  # the delay lets a replacement overlap with what it replaces
            faults[f"name{here}"] = Fault(describe_twin(self._name), 2 * self._period)
        return faults

    def deadline(self, now: Now) -> float:
        return NEVER if self._is_beating else self._due

    def work(self, now: Now) -> None:
        self._due = NEVER
        self._is_beating = True
        self._worker.submit(partial(self._beat, self._recorder.journal.written))

    def close(self, deadline: float) -> None:
        """Report a clean stop, if Redis answers at once."""
        give_up_at = min(deadline, time.monotonic() + _LAST_REPORT_TIMEOUT)
        self._recorder.journal.flush(_JOURNAL_TIMEOUT)
        done = threading.Event()
        self._worker.submit(self._link.leave)
        self._worker.submit(done.set)
        done.wait(max(0, give_up_at - time.monotonic()))

    def _beat(self, batches_written: int) -> None:
        """Make one beat, on the thread, and tell the loop how it went."""
        wait = min(self._link.interval / 2, _LONGEST_RETRY)
        outage = None
        try:
            wait = self._link.beat(batches_written)
        except RedisAwayError as error:
            outage = error.message
        finally:
            self._poller.post(partial(self._beaten, wait, outage))

    def _beaten(self, wait: float, outage: str | None) -> None:
        self._is_beating = False
        self._due = min(self._due, time.monotonic() + wait)
        if outage and not self._outage:
            self._recorder.note("warning", f"no report reaches the fleet, but jobs go on: {outage}")
        elif self._outage and not outage:
            self._recorder.note("info", "reports reach the fleet again")
        self._outage = outage

    def _pass_on(self, news: Announcement) -> None:
        self._poller.post(partial(self._announce, news))

    def _announce(self, news: Announcement) -> None:
        def on_try(is_delivered: bool) -> None:
            is_first_failure = not (is_delivered or news.has_failed)
            news.is_delivered |= is_delivered
            news.has_failed |= not is_delivered
            if is_delivered or is_first_failure:
                self._due = 0

        concern = news.alert.concern
        assert concern
        if news.alert.event is AlertEvent.RECOVERY:
            self._recorder.note("info", f"{concern.subject} is no longer silent")
        else:
            self._recorder.note("warning", f"{concern.subject} is silent: {concern.reason}")
        if not self._alerts.alert(news.alert, on_try):  # `notify-on` leaves out recoveries
            on_try(is_delivered=True)


def _alert_delay(role: Role | None) -> float:
    """Return how long a member waits to alert that Redis is away. Most never do, or all would.

    The speaker may have gone down with Redis, and nobody watches a member that has never joined.
    """
    if role and role.speaks:
        return 0
    return _DEPUTYS_DELAY if role is None or role.has_seat else NEVER
