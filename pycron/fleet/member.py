"""A scheduler's part in its fleet. A thread talks to Redis, so no job ever waits for that.

A beat is one report to Redis. One machine, the speaker, alerts about those that go silent. A few,
the keepers, hold a copy of the list of machines. A target is somewhere to send alerts.
"""

import threading
import time
from functools import partial

from pycron.clock import NEVER, Now
from pycron.cluster.errors import RedisAwayError
from pycron.core.core import Node
from pycron.fleet.link import Link
from pycron.fleet.speaker import Announcement
from pycron.fleet.states import describe_name_clash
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
_BACKUP_ALERT_DELAY = 15 * 60
_CHANGE_DELAY = 1.0  # gathers a burst, and lets the journal catch up
_LAST_REPORT_TIMEOUT = 2.0
_JOURNAL_TIMEOUT = 0.25


class Member(Part):
    """Schedules the beats, and passes the speaker's alerts to the scheduler's targets.

    The scheduler's loop begins each beat, so a scheduler that has stalled goes silent.
    """

    def __init__(
        self, settings: Settings, node: Node, poller: Poller, recorder: Recorder, alerts: Alerts
    ) -> None:
        self._poller = poller
        self._recorder = recorder
        self._alerts = alerts
        self._name = node.name
        self._silent_after = settings.silent_after
        has_target = alerts.has_own_target(AlertEvent.SILENT)
        self._link = Link(settings, node, has_target, self._announce_on_loop)
        self._worker = Worker("fleet")
        self._worker.start()
        self._next_beat_at = 0.0  # by the monotonic clock
        self._is_beating = False  # whether the thread is in the middle of a beat
        self._outage: str | None = None  # why Redis cannot be reached, while it cannot

    def report_soon(self) -> None:
        """Report again soon, since the concerns or the jobs may have changed."""
        self._next_beat_at = min(self._next_beat_at, time.monotonic() + _CHANGE_DELAY)

    def faults(self, here: str) -> dict[str, Fault]:
        """Return a fault if Redis is away, or if another machine has this one's name.

        The nodes of a cluster share their faults, so `here`, which names this node, is added to
        each fault's key. Outside a cluster, `here` is empty.
        """
        faults = {}
        role = self._link.role
        if self._outage:
            text = f"{self._name} cannot report to its fleet: {self._outage}"
            faults[f"fleet{here}"] = Fault(
                text, delay=self._silent_after, alert_delay=_alert_delay(role)
            )
        elif role and role.namesakes:
            # The delay lets a new scheduler overlap with the one that it replaces.
            text = describe_name_clash(self._name)
            faults[f"name{here}"] = Fault(text, delay=2 * self._silent_after)
        return faults

    def deadline(self, now: Now) -> float:
        return NEVER if self._is_beating else self._next_beat_at

    def work(self, now: Now) -> None:
        """Begin a beat on the thread."""
        self._next_beat_at = NEVER
        self._is_beating = True
        self._worker.submit(partial(self._beat, self._recorder.journal.written))

    def close(self, deadline: float) -> None:
        """Tell the fleet of a clean stop, so as not to be taken for silent. Wait only briefly."""
        give_up_at = min(deadline, time.monotonic() + _LAST_REPORT_TIMEOUT)
        self._recorder.journal.flush(_JOURNAL_TIMEOUT)  # the report is read from the journal
        done = threading.Event()
        self._worker.submit(self._link.leave)
        self._worker.submit(done.set)
        done.wait(max(0, give_up_at - time.monotonic()))

    def _beat(self, batches_written: int) -> None:
        """Make one beat, on the thread, and tell the loop how it went.

        `batches_written` counts the journal's writes. The link rereads the jobs if it has changed.
        """
        wait = min(self._link.interval / 2, _LONGEST_RETRY)  # until a retry, if this beat fails
        outage = None
        try:
            wait = self._link.beat(batches_written)
        except RedisAwayError as error:
            outage = error.message
        finally:
            self._poller.post(partial(self._on_beat_done, wait, outage))

    def _on_beat_done(self, wait: float, outage: str | None) -> None:
        """Schedule the next beat, and log the start or the end of an outage."""
        self._is_beating = False
        self._next_beat_at = min(self._next_beat_at, time.monotonic() + wait)
        if outage and not self._outage:
            self._recorder.note("warning", f"no report reaches the fleet, but jobs go on: {outage}")
        elif self._outage and not outage:
            self._recorder.note("info", "reports reach the fleet again")
        self._outage = outage

    def _announce_on_loop(self, announcement: Announcement) -> None:
        """Hand an alert from the fleet's thread to the scheduler's loop."""
        self._poller.post(partial(self._announce, announcement))

    def _announce(self, announcement: Announcement) -> None:
        """Log and send an alert that another machine is silent, or that it is back."""
        concern = announcement.alert.concern
        assert concern
        if announcement.alert.event is AlertEvent.RECOVERY:
            self._recorder.note("info", f"{concern.subject} is no longer silent")
        else:
            self._recorder.note("warning", f"{concern.subject} is silent: {concern.reason}")
        has_targets = self._alerts.alert(announcement.alert, partial(self._on_try, announcement))
        if not has_targets:  # `notify-on` may leave out recoveries. Count the alert as delivered.
            self._on_try(announcement, is_delivered=True)

    def _on_try(self, announcement: Announcement, is_delivered: bool) -> None:
        """Note how a try at sending an alert went, and beat at once if Redis must hear of it.

        Redis must hear of a delivery, so that no machine sends the alert again. It must also hear
        of the first failure, so that a machine whose target works can take over as the speaker.
        """
        is_first_failure = not is_delivered and not announcement.has_failed
        if is_delivered:
            announcement.is_delivered = True
        else:
            announcement.has_failed = True
        if is_delivered or is_first_failure:
            self._next_beat_at = 0


def _alert_delay(role: Role | None) -> float:
    """Return how long this machine waits before it alerts that Redis is away.

    The speaker alerts at once. The keepers alert later, in case the speaker has gone down with
    Redis. A machine that has never reached Redis (its `role` is None) also alerts later, since no
    other machine knows of it. The rest never alert, so that one outage does not bring an alert from
    every machine.
    """
    if role and role.is_speaker:
        return 0
    if role is None or role.is_keeper:
        return _BACKUP_ALERT_DELAY
    return NEVER
