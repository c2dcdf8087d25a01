"""The fleet as `pycron fleet` and the dashboard show it."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pycron.cluster.errors import RedisAwayError
from pycron.errors import FleetError, NotFoundError, PycronError, suggest
from pycron.fleet.records import MISSHAPEN, ConcernLine, JobLine, read_record
from pycron.fleet.states import Machine, MachineState, describe_silence, judge
from pycron.fleet.store import Store
from pycron.schedule.zones import Zone

_NO_TARGET = (
    "no live machine has a --notify or a --notify-command, so nobody is told if one goes silent"
)


class MachineView(NamedTuple):
    name: str
    state: MachineState
    version: str
    seen_at: float
    jobs: int
    concerns: Sequence[ConcernLine]  # of a silent machine, the first says how
    url: str | None  # of its dashboard; always http or https
    cluster: str | None

    @property
    def needs_attention(self) -> bool:
        return self.state in (MachineState.SILENT, MachineState.CONCERNS)

    def to_json(self, zone: Zone) -> dict[str, Any]:
        concerns = [
            {
                "kind": each.kind,
                "job": each.job,
                "reason": each.reason,
                "since": each.since and zone.iso(each.since),
                "quiet": each.is_quiet,
            }
            for each in self.concerns
        ]
        return self._asdict() | {"seen_at": zone.iso(self.seen_at), "concerns": concerns}


class FleetView(NamedTuple):
    now: float  # by Redis's clock
    machines: Sequence[MachineView]  # those in trouble first
    warning: str | None  # that nobody would be alerted

    @property
    def needs_attention(self) -> bool:
        return any(machine.needs_attention for machine in self.machines)

    def to_json(self, zone: Zone) -> list[dict[str, Any]]:
        return [machine.to_json(zone) for machine in self.machines]


class JobOnMachine(NamedTuple):
    """One job on one machine, or on the node of a cluster that reported last."""

    machine: MachineView  # without the concerns about its other jobs
    job: JobLine

    def to_json(self, zone: Zone) -> dict[str, Any]:
        machine = self.machine.to_json(zone)
        return {key: machine[key] for key in ("name", "cluster", "state", "url", "concerns")} | {
            "last_result": self.job.result,
            "last_success": self.job.succeeded_at and zone.iso(self.job.succeeded_at),
            "next": self.job.next_at and zone.iso(self.job.next_at),
        }


class JobView(NamedTuple):
    now: float  # by Redis's clock
    places: Sequence[JobOnMachine]  # those in trouble first
    warning: str | None  # that nobody would be alerted

    @property
    def needs_attention(self) -> bool:
        return any(place.machine.needs_attention for place in self.places)

    def to_json(self, zone: Zone) -> list[dict[str, Any]]:
        return [place.to_json(zone) for place in self.places]


def check_url(url: str) -> None:
    """Raise an error if a URL, or a file that it names, is wrong. Nothing is connected."""
    Store(url).close()


def read_fleet(url: str, zone: Zone) -> FleetView:
    with _surveyed(url) as (_, machines, now):
        views = [_view_of(machine, now, zone) for machine in machines]
        return FleetView(now, views, _warning(machines))


def find_job(url: str, name: str, zone: Zone) -> JobView:
    """Return a job on each machine that has it, with those in trouble first."""
    with _surveyed(url) as (store, machines, now):
        lines = store.jobs([machine.entry.id for machine in machines])
    found: dict[object, JobOnMachine] = {}
    for machine in sorted(machines, key=lambda each: (each.is_alive, each.entry.seen_at)):
        entry = machine.entry
        with contextlib.suppress(KeyError, *MISSHAPEN):
            job = read_record(JobLine, lines[entry.id][name])
            place = entry.report.cluster or entry.id
            found[place] = JobOnMachine(_view_of(_only_for(name, machine), now, zone), job)
    if not found:
        names = {each for by_name in lines.values() for each in by_name if isinstance(each, str)}
        hint = suggest(name, sorted(each for each in names if each.isprintable()))
        raise NotFoundError(f"no machine in the fleet has a job named '{name}'", hint)
    order = list(MachineState)
    places = sorted(found.values(), key=lambda at: (order.index(at.machine.state), at.machine.name))
    return JobView(now, places, _warning(machines))


def _only_for(job: str, machine: Machine) -> Machine:
    """Return a machine as it would be if this job's concerns were its only ones."""
    concerns = [each for each in machine.entry.report.concerns if each.job == job]
    if not machine.is_alive:
        return machine._replace(concerns=concerns)
    is_loud = any(not concern.is_quiet for concern in concerns)
    return Machine(machine.entry, MachineState.CONCERNS if is_loud else MachineState.OK, concerns)


def _warning(machines: Sequence[Machine]) -> str | None:
    has_target = any(each.is_alive and each.entry.report.has_target for each in machines)
    return None if has_target else _NO_TARGET


def forget_machine(url: str, name: str) -> None:
    """Retire a machine that is silent or stopped. No recovery is sent for it."""
    with _surveyed(url) as (store, machines, _):
        namesakes = [machine for machine in machines if machine.name == name]
        if not namesakes:
            hint = suggest(name, [machine.name for machine in machines])
            raise NotFoundError(f"no machine in the fleet is named '{name}'", hint)
        if all(machine.is_alive for machine in namesakes):
            raise PycronError(f"{name} is still reporting", "stop its scheduler first")
        store.forget([machine.entry for machine in namesakes if not machine.is_alive], name)


@contextlib.contextmanager
def _surveyed(url: str) -> Iterator[tuple[Store, list[Machine], float]]:
    try:
        with contextlib.closing(Store(url)) as store:
            roster = store.roster()
            if not roster.entries:
                hint = "start each scheduler with --fleet and the same URL"
                raise FleetError("no machine has reported to this fleet", hint)
            yield store, judge(roster, store.jobs)[0], roster.now
    except RedisAwayError as error:
        raise FleetError(f"the fleet cannot be read: {error.message}") from error


def _view_of(machine: Machine, now: float, zone: Zone) -> MachineView:
    entry, report = machine.entry, machine.entry.report
    concerns = machine.concerns
    if machine.state is MachineState.SILENT:
        how = describe_silence(entry, now, zone.iso)
        concerns = [ConcernLine(MachineState.SILENT, how, since=entry.seen_at), *concerns]
    return MachineView(
        name=machine.name,
        state=machine.state,
        version=report.version,
        seen_at=entry.seen_at,
        jobs=report.job_count,
        concerns=concerns,
        url=report.url if re.match(r"(?i)https?://\S+\Z", report.url or "") else None,
        cluster=report.cluster,
    )
