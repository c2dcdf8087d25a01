"""The fleet as `pycron fleet` and the dashboard show it."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pycron.errors import NotFoundError, PycronError, suggest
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
        in_trouble = (MachineState.SILENT, MachineState.CONCERNS)
        return any(machine.state in in_trouble for machine in self.machines)


class JobOnMachine(NamedTuple):
    """One job on one machine, or on the node of a cluster that reported last."""

    machine: MachineView
    job: JobLine
    concerns: Sequence[ConcernLine]

    @property
    def needs_attention(self) -> bool:
        is_loud = any(not concern.is_quiet for concern in self.concerns)
        return is_loud or self.machine.state is MachineState.SILENT

    def to_json(self, zone: Zone) -> dict[str, Any]:
        machine = self.machine._replace(concerns=self.concerns).to_json(zone)
        return {key: machine[key] for key in ("name", "cluster", "state", "url", "concerns")} | {
            "last_result": self.job.result,
            "last_success": self.job.succeeded_at and zone.iso(self.job.succeeded_at),
            "next": self.job.next_at and zone.iso(self.job.next_at),
        }


def read_fleet(url: str, zone: Zone) -> FleetView:
    with _surveyed(url) as (_, machines, now):
        has_target = any(each.is_alive and each.entry.report.has_target for each in machines)
        views = [_view_of(machine, now, zone) for machine in machines]
        return FleetView(now, views, None if has_target else _NO_TARGET)


def find_job(url: str, name: str, zone: Zone) -> list[JobOnMachine]:
    """Return a job on each machine that has it, with those in trouble first."""
    with _surveyed(url) as (store, machines, now):
        lines = store.jobs([machine.entry.id for machine in machines])
    found: dict[object, JobOnMachine] = {}
    for machine in sorted(machines, key=lambda each: (each.is_alive, each.entry.seen_at)):
        entry = machine.entry
        with contextlib.suppress(KeyError, *MISSHAPEN):
            job = read_record(JobLine, lines[entry.id][name])
            concerns = [each for each in entry.report.concerns if each.job == name]
            place = entry.report.cluster or entry.id
            found[place] = JobOnMachine(_view_of(machine, now, zone), job, concerns)
    if not found:
        names = {each for by_name in lines.values() for each in by_name if isinstance(each, str)}
        hint = suggest(name, sorted(each for each in names if each.isprintable()))
        raise NotFoundError(f"no machine in the fleet has a job named '{name}'", hint)
    return sorted(found.values(), key=lambda row: (not row.needs_attention, row.machine.name))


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
    with contextlib.closing(Store(url)) as store:
        roster = store.roster()
        if not roster.entries:
            hint = "start each scheduler with --fleet and this URL"
            raise PycronError("no machine has reported to this fleet", hint)
        yield store, judge(roster, store.jobs)[0], roster.now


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
