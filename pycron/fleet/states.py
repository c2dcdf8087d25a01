"""Which machines are ok, in trouble, stopped or silent, and which can be forgotten."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from pycron.fleet.records import ConcernLine
from pycron.fleet.store import Entry, Roster

JobNames = Callable[[Sequence[str]], Mapping[str, Collection[str]]]  # of machines, by their ids


class MachineState(StrEnum):
    """The worst come first."""

    SILENT = "silent"
    CONCERNS = "concerns"
    STOPPED = "stopped"
    OK = "ok"


class Machine(NamedTuple):
    entry: Entry
    state: MachineState
    concerns: Sequence[ConcernLine]  # without those of its cluster that another node has listed

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def is_alive(self) -> bool:
        return self.state in (MachineState.OK, MachineState.CONCERNS)


def judge(roster: Roster, job_names: JobNames) -> tuple[list[Machine], list[Entry]]:
    """Return the machines, with those in trouble first, and the entries that can be forgotten."""
    alive = [each for each in roster.entries if not each.is_stopped and each.silent_at > roster.now]
    alive.sort(key=lambda entry: entry.name)
    gone = [each for each in roster.entries if each.is_stopped or each.silent_at <= roster.now]
    replaced = _replaced([each for each in gone if each.report.is_ephemeral], alive, job_names)
    live_clusters = {entry.report.cluster for entry in alive} - {None}
    machines = _live_machines(alive)
    for entry in gone:
        if entry.id not in replaced:
            # The slots of a node that was stopped are its cluster's, and not its own.
            has_handed_on = entry.is_stopped and entry.report.cluster in live_clusters
            is_silent = entry.silent_at <= roster.now and not has_handed_on
            state = MachineState.SILENT if is_silent else MachineState.STOPPED
            machines.append(Machine(entry, state, () if has_handed_on else entry.report.concerns))
    order = list(MachineState)
    machines.sort(key=lambda machine: (order.index(machine.state), machine.name))
    return machines, [entry for entry in gone if entry.id in replaced]


def _live_machines(alive: Sequence[Entry]) -> list[Machine]:
    namesakes = Counter(entry.name for entry in alive)
    listed: set[object] = set()
    machines = []
    for entry in alive:
        concerns = []
        for concern in entry.report.concerns:
            owner = entry.report.cluster if entry.report.cluster and concern.since else entry.id
            key = owner, concern.kind, concern.job, concern.since or concern.reason
            if owner == entry.id or key not in listed:
                concerns.append(concern)
                listed.add(key)
        twin = ConcernLine("scheduler", describe_twin(entry.name))
        if namesakes[entry.name] > 1 and twin.reason not in [each.reason for each in concerns]:
            concerns.insert(0, twin)
        is_loud = any(not concern.is_quiet for concern in concerns)
        state = MachineState.CONCERNS if is_loud else MachineState.OK
        machines.append(Machine(entry, state, concerns))
    return machines


def describe_twin(name: str) -> str:
    return f"another live scheduler in the fleet is also named {name}; give each its own --node"


def _replaced(ephemeral: Sequence[Entry], alive: Sequence[Entry], job_names: JobNames) -> set[str]:
    """Return the ids of the machines all of whose jobs are on live machines."""
    live_digests = {entry.report.job_names for entry in alive}
    replaced = {entry.id for entry in ephemeral if entry.report.job_names in live_digests}
    doubtful = [entry for entry in ephemeral if entry.id not in replaced]
    if doubtful:
        names = job_names([entry.id for entry in (*doubtful, *alive)])
        elsewhere = {name for entry in alive for name in names[entry.id]}
        for entry in doubtful:
            is_whole_list = len(names[entry.id]) == entry.report.job_count
            if is_whole_list and elsewhere.issuperset(names[entry.id]):
                replaced.add(entry.id)
    return replaced


def describe_silence(entry: Entry, now: float, iso: Callable[[float], str]) -> str:
    """Say when a silent machine was last heard, and which of its jobs are due."""
    how = "was stopped" if entry.is_stopped else "was last heard"
    text = f"{entry.name} {how} at {iso(int(entry.seen_at))}"
    soonest = [(job.name, job.next_at) for job in entry.report.soonest if job.next_at]
    if due := [name for name, at in soonest if at <= now]:
        may_be_more = len(due) == len(soonest) < entry.report.job_count
        return (
            f"{text}; due since then: {', '.join(due)}{', and perhaps more' if may_be_more else ''}"
        )
    if soonest:
        name, at = soonest[0]
        return f"{text}; its next job is {name}, at {iso(int(at))}"
    return f"{text}; it has no job scheduled"
