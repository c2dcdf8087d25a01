"""Alerting about silent machines, by the same rules as for any other concern.

One machine of the fleet, the speaker, does this at a time. The roster is the list of all machines,
and a `Silence` is the concern about one of them as Redis stores it. A concern is a lasting problem:
it is alerted when it is raised, repeated as a reminder, and cleared with an alert of recovery.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from pycron.core import concerns
from pycron.core.actions import Alert
from pycron.core.core import Core, Node
from pycron.fleet.records import Silence
from pycron.fleet.states import Machine, MachineState, describe_silence
from pycron.fleet.store import Roster
from pycron.model.concern import Concern, Trouble
from pycron.model.reason import Why
from pycron.model.run import TASKS
from pycron.schedule.zones import get_zone

_SHARED_FIELDS = Silence._fields[1:]  # all but `reason` are the same in a `Concern`


class Announcement:
    """Tracks an alert about one machine, until Redis has it on record as delivered."""

    def __init__(self, alert: Alert, stored: Silence | None, to_store: Silence | None) -> None:
        self.alert = alert
        self.stored = stored  # what Redis had when this was decided
        self.to_store = to_store  # what Redis is to have once the alert is delivered
        self.is_delivered = False
        self.has_failed = False


class Speaker:
    """Decides which alerts to send, and records each in Redis only once it has been delivered.

    So if this machine goes, or cannot deliver, the next speaker sends the alert again.
    """

    def __init__(
        self,
        send: Callable[[Announcement], None],
        store: Callable[[str, Silence | None], None],
    ) -> None:
        self._send = send
        self._store = store
        self._pending: dict[str, Announcement] = {}  # by the name of the silent machine

    @property
    def has_pending_alerts(self) -> bool:
        return bool(self._pending)

    @property
    def cannot_deliver(self) -> bool:
        return any(each.has_failed and not each.is_delivered for each in self._pending.values())

    def record_deliveries(self, roster: Roster) -> Roster:
        """Store the concerns whose alerts have been delivered, and return the updated roster.

        If another speaker has changed a machine's concern meanwhile, that speaker's version stands,
        and the alert that is pending here is forgotten.
        """
        silences = dict(roster.silences)
        for name, pending in list(self._pending.items()):
            is_superseded = _without_reason(silences.get(name)) != _without_reason(pending.stored)
            if is_superseded:
                del self._pending[name]
            elif pending.is_delivered:
                self._store(name, pending.to_store)
                silences.pop(name, None)
                if pending.to_store:
                    silences[name] = pending.to_store
                del self._pending[name]
        return roster._replace(silences=silences)

    def review_machines(self, roster: Roster, machines: Sequence[Machine]) -> None:
        """Raise, repeat and clear the concerns about silent machines."""
        iso = get_zone("UTC").iso
        reasons = {
            machine.name: describe_silence(machine.entry, roster.now, iso)
            for machine in machines
            if machine.state is MachineState.SILENT
        }
        # A machine that is not silent now may still have a concern to clear.
        for name in sorted({*reasons, *roster.silences, *self._pending}):
            self._review_machine(name, reasons.get(name), roster)

    def _review_machine(self, name: str, reason: str | None, roster: Roster) -> None:
        """Update one machine's concern, and send any alert that is due.

        `reason` describes the machine's silence, or is None if it is not silent. While an alert is
        undelivered, the updated concern waits in its `Announcement`, and is not stored in Redis.
        """
        stored = roster.silences.get(name)
        pending = self._pending.get(name)
        latest = pending.to_store if pending else stored
        silence, alert = review(name, latest, reason, roster.now)
        if alert:
            self._pending[name] = Announcement(alert, stored, to_store=silence)
            self._send(self._pending[name])
        elif pending:
            pending.to_store = silence
        elif silence != stored:
            self._store(name, silence)


def _without_reason(silence: Silence | None) -> Silence | None:
    """Blank the reason for a comparison, since its words change anyway as jobs fall due."""
    return silence._replace(reason="") if silence else None


class Review(NamedTuple):
    """The concern to keep about one machine, if any, and the alert that is due now, if any."""

    silence: Silence | None
    alert: Alert | None


def review(name: str, known: Silence | None, reason: str | None, now: float) -> Review:
    """Decide what becomes of one machine's concern, and whether an alert is due.

    `known` is the concern so far. `reason` says how the machine is silent, or is None if it is not.

    The rules for alerts and reminders are in the scheduler's `Core`. So this makes a throwaway core
    that has only this concern. A core files concerns that are about no job under the name `TASKS`.
    """
    core = Core(Node(token="", name=name))
    core.now = now
    if known:
        core.state.put_watch(TASKS, concerns=(_as_concern(name, known),))
    if reason:
        concerns.raise_or_update(core, _as_concern(name, Silence(reason, since=now)))
    else:
        concerns.clear(core, TASKS, Trouble.SILENT, name)
    concerns.send_due_alerts(core, TASKS)
    silences = [_as_silence(concern) for concern in core.state.of(TASKS).concerns]
    alerts = [action for action in core.actions if isinstance(action, Alert)]
    return Review(silence=silences[0] if silences else None, alert=alerts[0] if alerts else None)


def _as_concern(name: str, silence: Silence) -> Concern:
    """Convert a silence, as Redis stores it, into the concern that the core works with."""
    shared = {field: getattr(silence, field) for field in _SHARED_FIELDS}
    # The core expects a flapping concern to list when it came back, but Redis may hold anything.
    shared["is_flapping"] = silence.is_flapping and bool(silence.returns)
    return Concern(Trouble.SILENT, None, Why.FAULT(fault=silence.reason), subject=name, **shared)


def _as_silence(concern: Concern) -> Silence:
    return Silence(str(concern.reason), *(getattr(concern, field) for field in _SHARED_FIELDS))
