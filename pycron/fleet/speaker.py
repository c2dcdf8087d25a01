"""Speaking for the fleet: alerting about silent machines, by the same rules as for any concern."""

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

_SHARED_FIELDS = Silence._fields[1:]  # with `Concern`


class Announcement:
    """An alert about one machine, until Redis has it on record as delivered."""

    def __init__(self, alert: Alert, stored: Silence | None, silence: Silence | None) -> None:
        self.alert = alert
        self.stored = stored  # what Redis had when this was decided
        self.silence = silence  # what it is to have
        self.is_delivered = False
        self.has_failed = False


class Speaker:
    """Decides on the alerts. Redis hears of one only once it has been delivered.

    So if this member goes, or cannot deliver, the next one to speak sends it again.
    """

    def __init__(
        self,
        send: Callable[[Announcement], None],
        store: Callable[[str, Silence | None], None],
    ) -> None:
        self._send = send
        self._store = store
        self._announced: dict[str, Announcement] = {}  # by machine

    @property
    def is_waiting(self) -> bool:
        return bool(self._announced)

    @property
    def cannot_deliver(self) -> bool:
        return any(each.has_failed and not each.is_delivered for each in self._announced.values())

    def settle(self, roster: Roster) -> Roster:
        """Record what has been delivered, and return the roster as it then is."""
        silences = dict(roster.silences)
        for name, announced in list(self._announced.items()):
            # By another speaker. The reason's words change by themselves, as jobs fall due.
            is_overtaken = _stage(silences.get(name)) != _stage(announced.stored)
            if announced.is_delivered and not is_overtaken:
                self._store(name, announced.silence)
                silences.pop(name, None)
                silences |= {name: announced.silence} if announced.silence else {}
            if announced.is_delivered or is_overtaken:
                del self._announced[name]
        return roster._replace(silences=silences)

    def speak(self, roster: Roster, machines: Sequence[Machine]) -> None:
        """Raise, repeat and clear the concerns about silent machines."""
        iso = get_zone("UTC").iso
        reasons = {
            machine.name: describe_silence(machine.entry, roster.now, iso)
            for machine in machines
            if machine.state is MachineState.SILENT
        }
        for name in sorted({*reasons, *roster.silences, *self._announced}):
            stored, announced = roster.silences.get(name), self._announced.get(name)
            known = announced.silence if announced else stored
            silence, alert = review(name, known, reasons.get(name), roster.now)
            if alert:
                self._announced[name] = Announcement(alert, stored, silence)
                self._send(self._announced[name])
            elif announced:
                announced.silence = silence
            elif silence != stored:
                self._store(name, silence)


def _stage(silence: Silence | None) -> Silence | None:
    """Return the silence without its words."""
    return silence._replace(reason="") if silence else None


class Review(NamedTuple):
    silence: Silence | None
    alert: Alert | None


def review(name: str, known: Silence | None, reason: str | None, now: float) -> Review:
    """Apply the rules for concerns to one machine, in a core of its own.

    `reason` says how it is silent, and is None if it is not.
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
    return Review(
        silence=next(map(_as_silence, core.state.of(TASKS).concerns), None),
        alert=next((action for action in core.actions if isinstance(action, Alert)), None),
    )


def _as_concern(name: str, silence: Silence) -> Concern:
    shared = {field: getattr(silence, field) for field in _SHARED_FIELDS}
    shared["is_flapping"] = silence.is_flapping and bool(silence.returns)  # Redis may hold anything
    return Concern(Trouble.SILENT, None, Why.FAULT(fault=silence.reason), subject=name, **shared)


def _as_silence(concern: Concern) -> Silence:
    return Silence(str(concern.reason), *(getattr(concern, field) for field in _SHARED_FIELDS))
