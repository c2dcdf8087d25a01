"""Limiting a storm of alerts, so that a URL gets the first at once and then one batch a minute.

A target is a place that alerts go to. A recovery is the alert that says that a problem is over.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from pycron.clock import NEVER
from pycron.model.job import Job
from pycron.model.options import AlertEvent
from pycron.notify.wording import Body

_INTERVAL = 60


class PendingAlert(NamedTuple):
    """One alert for one target, which the journal keeps until it is delivered or given up."""

    key: str  # under which the journal stores it
    job: Job  # the job whose target gets the alert
    channel: int  # which of that job's targets
    body: Body
    on_try: Callable[[bool], None] = lambda is_delivered: None  # called after each try


class _Storm(NamedTuple):
    """One target's current minute, with the alerts that are held back until it is over."""

    until: float
    held: list[PendingAlert]
    # The alert that began the storm, kept so that its recovery can be sent without waiting. It is
    # None once that recovery has been sent, and after the storm's first minute.
    first: PendingAlert | None = None

    def is_lone_recovery(self, alert: PendingAlert) -> bool:
        """Return whether `alert` is the recovery for the storm's only alert, and need not wait."""
        if self.held or not self.first:
            return False
        is_recovery = alert.body["event"] == AlertEvent.RECOVERY
        return bool(is_recovery and alert.body["job"] == self.first.body["job"])


class Storms:
    """Once a target has been sent an alert, holds back its further alerts for a minute."""

    def __init__(self, send: Callable[[Hashable, list[PendingAlert]], None]) -> None:
        self._send = send
        self._storms: dict[Hashable, _Storm] = {}
        self.next_release_at = NEVER

    def add(self, target: Hashable, alert: PendingAlert, now: float) -> None:
        """Send an alert now, or hold it back if its target has had one within the minute."""
        storm = self._storms.get(target)
        if storm is None:
            self._storms[target] = _Storm(now + _INTERVAL, [], first=alert)
            self.next_release_at = min(self.next_release_at, now + _INTERVAL)
            self._send(target, [alert])
        elif storm.is_lone_recovery(alert):
            self._storms[target] = storm._replace(first=None)  # only one recovery skips the wait
            self._send(target, [alert])
        else:
            storm.held.append(alert)

    def release(self, now: float, *, everything: bool = False) -> None:
        """Send what was held for each target whose minute is over, and begin its next minute.

        If nothing was held, that target's storm has ended. With `everything`, treat every target's
        minute as over.
        """
        for target, storm in list(self._storms.items()):
            if everything or now >= storm.until:
                del self._storms[target]
                if storm.held:
                    self._storms[target] = _Storm(now + _INTERVAL, [])
                    self._send(target, storm.held)
        self.next_release_at = min((storm.until for storm in self._storms.values()), default=NEVER)
