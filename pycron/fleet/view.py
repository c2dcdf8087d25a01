"""The fleet as `pycron fleet` and the dashboard show it."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pycron.cluster.errors import RedisAwayError
from pycron.errors import FleetError, NotFoundError, PycronError, suggest
from pycron.fleet.records import BAD_RECORD_ERRORS, ConcernLine, JobLine, read_record
from pycron.fleet.states import (
    Machine,
    MachineState,
    classify,
    describe_silence,
    state_while_alive,
    worst_first,
)
from pycron.fleet.store import Store
from pycron.schedule.zones import Zone

_NO_TARGET = (
    "no live machine has a --notify or a --notify-command, so nobody is told if one goes silent"
)


class MachineView(NamedTuple):
    """One machine, as a row of `pycron fleet`."""

    name: str
    state: MachineState
    version: str
    seen_at: float
    jobs: int
    concerns: Sequence[ConcernLine]  # for a silent machine, the first describes the silence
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
    """All the machines of a fleet, as `pycron fleet` lists them."""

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
        where = {key: machine[key] for key in ("name", "cluster", "state", "url", "concerns")}
        return where | {
            "last_result": self.job.result,
            "last_success": self.job.succeeded_at and zone.iso(self.job.succeeded_at),
            "next": self.job.next_at and zone.iso(self.job.next_at),
        }


class JobAcrossFleet(NamedTuple):
    """One job, on every machine that has a job of that name."""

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
    with _open_fleet(url) as (_, machines, now):
        views = [_view_of(machine, now, zone) for machine in machines]
        return FleetView(now, views, _no_target_warning(machines))


def find_job(url: str, name: str, zone: Zone) -> JobAcrossFleet:
    """Return a job on each machine that has it, with those in trouble first."""
    with _open_fleet(url) as (store, machines, now):
        jobs_by_machine = store.jobs([machine.entry.id for machine in machines])
    found: dict[str, JobOnMachine] = {}
    # A cluster gets one row. Later nodes overwrite it, so the live one that reported last wins.
    for machine in sorted(machines, key=lambda each: (each.is_alive, each.entry.seen_at)):
        entry = machine.entry
        with contextlib.suppress(KeyError, *BAD_RECORD_ERRORS):  # it has no such job to show
            job = read_record(JobLine, jobs_by_machine[entry.id][name])
            view = _view_of(_with_only_concerns_of(name, machine), now, zone)
            found[entry.report.cluster or entry.id] = JobOnMachine(view, job)
    if not found:
        hint = suggest(name, _printable_names(jobs_by_machine.values()))
        raise NotFoundError(f"no machine in the fleet has a job named '{name}'", hint)
    places = sorted(found.values(), key=lambda at: worst_first(at.machine.state, at.machine.name))
    return JobAcrossFleet(now, places, _no_target_warning(machines))


def _printable_names(job_lists: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the jobs' names that are safe to print. They come from Redis, and are unchecked."""
    names = {name for by_name in job_lists for name in by_name if isinstance(name, str)}
    return sorted(name for name in names if name.isprintable())


def _with_only_concerns_of(job: str, machine: Machine) -> Machine:
    """Return a machine with only this job's concerns, so that its row is about that job alone.

    A live machine's state is worked out again from those concerns. A silent or stopped machine
    keeps its state.
    """
    concerns = [each for each in machine.entry.report.concerns if each.job == job]
    if not machine.is_alive:
        return machine._replace(concerns=concerns)
    return Machine(machine.entry, state_while_alive(concerns), concerns)


def _no_target_warning(machines: Sequence[Machine]) -> str | None:
    """Return a warning if no live machine could send an alert about a silent one."""
    has_target = any(each.is_alive and each.entry.report.has_target for each in machines)
    return None if has_target else _NO_TARGET


def forget_machine(url: str, name: str) -> None:
    """Remove a silent or stopped machine from the fleet, with no alert that it has recovered."""
    with _open_fleet(url) as (store, machines, _):
        namesakes = [machine for machine in machines if machine.name == name]
        if not namesakes:
            hint = suggest(name, [machine.name for machine in machines])
            raise NotFoundError(f"no machine in the fleet is named '{name}'", hint)
        if all(machine.is_alive for machine in namesakes):
            raise PycronError(f"{name} is still reporting", "stop its scheduler first")
        gone = [machine.entry for machine in namesakes if not machine.is_alive]
        store.forget(gone, retired=name)


@contextlib.contextmanager
def _open_fleet(url: str) -> Iterator[tuple[Store, list[Machine], float]]:
    """Connect, and yield the store, the machines and Redis's time, or raise a `FleetError`."""
    try:
        with contextlib.closing(Store(url)) as store:
            roster = store.roster()
            if not roster.entries:
                hint = "start each scheduler with --fleet and the same URL"
                raise FleetError("no machine has reported to this fleet", hint)
            machines, _replaced = classify(roster, store.jobs)
            yield store, machines, roster.now
    except RedisAwayError as error:
        raise FleetError(f"the fleet cannot be read: {error.message}") from error


def _view_of(machine: Machine, now: float, zone: Zone) -> MachineView:
    """Return a machine's row. If it is silent, a first concern is added that says so."""
    entry = machine.entry
    report = entry.report
    concerns = machine.concerns
    if machine.state is MachineState.SILENT:
        how = describe_silence(entry, now, zone.iso)
        concerns = [ConcernLine(MachineState.SILENT, how, since=entry.seen_at), *concerns]
    # The dashboard links to it, so a scheme such as `javascript:` must not get through.
    is_web_url = re.match(r"(?i)https?://\S+\Z", report.url or "")
    return MachineView(
        name=machine.name,
        state=machine.state,
        version=report.version,
        seen_at=entry.seen_at,
        jobs=report.job_count,
        concerns=concerns,
        url=report.url if is_web_url else None,
        cluster=report.cluster,
    )
