"""Deciding which machines are ok, in trouble, stopped or silent, and which can be forgotten.

The roster is the list of all machines, with an entry for each that holds its last report. An
ephemeral machine, such as a container, is forgotten once live machines have all of its jobs.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from pycron.fleet.records import ConcernLine
from pycron.fleet.store import Entry, Roster

# Takes the ids of machines, and returns the names of each one's jobs.
JobNames = Callable[[Sequence[str]], Mapping[str, Collection[str]]]


class MachineState(StrEnum):
    """How a machine is doing, from the worst to the best."""

    SILENT = "silent"
    CONCERNS = "concerns"
    STOPPED = "stopped"
    OK = "ok"


class Machine(NamedTuple):
    """A machine's entry in the roster, with the state and the concerns to show for it."""

    entry: Entry
    state: MachineState
    concerns: Sequence[ConcernLine]  # less any that another node of its cluster already shows

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def is_alive(self) -> bool:
        return self.state in (MachineState.OK, MachineState.CONCERNS)


def classify(roster: Roster, job_names: JobNames) -> tuple[list[Machine], list[Entry]]:
    """Give each entry of the roster a state. Return the machines, and the entries to forget.

    The machines in trouble come first. An entry is to be forgotten if its machine is ephemeral, has
    stopped or gone silent, and has no job that the live machines lack.
    """
    alive = []
    gone = []
    for entry in roster.entries:
        if entry.is_stopped or entry.silent_at <= roster.now:
            gone.append(entry)
        else:
            alive.append(entry)
    alive.sort(key=lambda entry: entry.name)
    ephemeral = [entry for entry in gone if entry.report.is_ephemeral]
    replaced = _replaced_ids(ephemeral, alive, job_names)
    live_clusters = {entry.report.cluster for entry in alive} - {None}
    machines = _live_machines(alive)
    for entry in gone:
        if entry.id not in replaced:
            machines.append(_gone_machine(entry, live_clusters, roster.now))
    machines.sort(key=lambda machine: worst_first(machine.state, machine.name))
    return machines, [entry for entry in gone if entry.id in replaced]


def worst_first(state: MachineState, name: str) -> tuple[int, str]:
    """Return a key that sorts machines by state, and then by name."""
    return list(MachineState).index(state), name


def state_while_alive(concerns: Sequence[ConcernLine]) -> MachineState:
    """Return the state of a live machine. Quiet concerns, which send no alert, leave it ok."""
    if all(concern.is_quiet for concern in concerns):
        return MachineState.OK
    return MachineState.CONCERNS


def _gone_machine(entry: Entry, live_clusters: Collection[str | None], now: float) -> Machine:
    """Classify a machine that no longer reports: stopped until its `silent_at`, then silent."""
    has_handed_over = entry.is_stopped and entry.report.cluster in live_clusters
    if has_handed_over:  # the other nodes of its cluster run its jobs, so it never goes silent
        return Machine(entry, MachineState.STOPPED, ())
    state = MachineState.SILENT if entry.silent_at <= now else MachineState.STOPPED
    return Machine(entry, state, entry.report.concerns)


def _live_machines(alive: Sequence[Entry]) -> list[Machine]:
    """Classify the live machines. A concern that a cluster's nodes share is listed only once."""
    count_by_name = Counter(entry.name for entry in alive)
    already_listed: set[object] = set()
    machines = []
    for entry in alive:
        concerns = _concerns_not_yet_listed(entry, already_listed)
        # A machine waits a while before it reports a clash of names. Show the clash at once.
        clash = describe_name_clash(entry.name)
        has_reported_clash = any(concern.reason == clash for concern in concerns)
        if count_by_name[entry.name] > 1 and not has_reported_clash:
            concerns.insert(0, ConcernLine("scheduler", clash))
        machines.append(Machine(entry, state_while_alive(concerns), concerns))
    return machines


def _concerns_not_yet_listed(entry: Entry, already_listed: set[object]) -> list[ConcernLine]:
    """Return a machine's concerns, less those that another node of its cluster has listed.

    Every node of a cluster reports all of the cluster's concerns. Each such concern that is
    returned is also added to `already_listed`, so that the next node leaves it out.
    """
    cluster = entry.report.cluster
    concerns = []
    for concern in entry.report.concerns:
        # A concern with no `since` comes from the node's own health check, and so is not shared.
        is_shared = cluster and concern.since
        if is_shared:
            key = cluster, concern.kind, concern.job, concern.since
            if key in already_listed:
                continue
            already_listed.add(key)
        concerns.append(concern)
    return concerns


def describe_name_clash(name: str) -> str:
    return f"another live scheduler in the fleet is also named {name}; give each its own --node"


def _replaced_ids(
    ephemeral: Sequence[Entry], alive: Sequence[Entry], job_names: JobNames
) -> set[str]:
    """Return the ids of the ephemeral machines all of whose jobs are on live machines."""
    # A report has a digest of its jobs' names. A machine with the same digest as a live machine is
    # certainly replaced, so the full lists are fetched from Redis only if some are left.
    live_digests = {entry.report.job_names for entry in alive}
    replaced = {entry.id for entry in ephemeral if entry.report.job_names in live_digests}
    undecided = [entry for entry in ephemeral if entry.id not in replaced]
    if undecided:
        names = job_names([entry.id for entry in (*undecided, *alive)])
        live_jobs = {name for entry in alive for name in names[entry.id]}
        for entry in undecided:
            # A very long list is cut short, and then nothing is known of the remaining jobs.
            is_whole_list = len(names[entry.id]) == entry.report.job_count
            if is_whole_list and live_jobs.issuperset(names[entry.id]):
                replaced.add(entry.id)
    return replaced


def describe_silence(entry: Entry, now: float, iso: Callable[[float], str]) -> str:
    """Say when a silent machine was last heard, and which of its jobs are due."""
    how = "was stopped" if entry.is_stopped else "was last heard"
    text = f"{entry.name} {how} at {iso(int(entry.seen_at))}"
    soonest = [(job.name, job.next_at) for job in entry.report.soonest if job.next_at]
    due = [name for name, at in soonest if at <= now]
    if due:
        text += f"; due since then: {', '.join(due)}"
        # A report lists only the first few jobs. If all of those are due, others may be too.
        may_be_more = len(due) == len(soonest) and len(soonest) < entry.report.job_count
        return f"{text}, and perhaps more" if may_be_more else text
    if soonest:
        name, at = soonest[0]
        return f"{text}; its next job is {name}, at {iso(int(at))}"
    return f"{text}; it has no job scheduled"
