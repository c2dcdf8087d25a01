"""Works out what jobs owe, which jobs that holds up, and the command that settles it.

A slot is one time at which a job was due. It is owed while its work is undone, and the job's ledger
lists it. A settlement is the order that clears it: a rerun, a backfill or a let-go. A concern is a
problem that `pycron status` shows. If job A owes slots only because job B held it up, A has no
concern of its own, and `listed_under` in A's ledger names B. A step is a job in a pipeline. Job A
may also need job B: A has its own schedule, but waits for B's work.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from pycron.client.queries.pipeline import graph_of
from pycron.journal.reader import Journal
from pycron.model.graph import Graph
from pycron.model.ledger import slot_time
from pycron.model.options import AfterOn
from pycron.model.settling import Settlement, settlement, slots_to_rerun
from pycron.model.standing import UNMET_NEEDS
from pycron.model.state import JobState
from pycron.schedule.zones import Zone
from pycron.text import listing, plural

_MOST_NAMED = 5


class HeldUp(NamedTuple):
    """Names a job that another job holds up, with the number of slots that it owes."""

    job: str
    owed: int

    @property
    def words(self) -> str:
        return f"{self.job} ({plural(self.owed, 'slot')})"


class OwedWork(NamedTuple):
    """Holds how many slots one job owes, and what to do about them."""

    slots: int = 0
    settlement: Settlement | None = None
    repeats: Sequence[str] = ()  # steps that are done, and that the settlement runs again
    is_being_rerun: bool = False  # if so, `settlement` is None: a rerun is already under way

    @property
    def is_unknown(self) -> bool:
        """Say whether an owed slot may in fact have run, in which case no command is offered."""
        return self.slots > 0 and self.settlement is None and not self.is_being_rerun

    @property
    def caution(self) -> str | None:
        """Return a warning to read before settling the owed slots, if one is needed."""
        if self.is_being_rerun:
            return "past slots are being run again; see `pycron ps`"
        if self.is_unknown:
            return "nobody knows whether the slot ran, so check before you run it again"
        if self.repeats:
            return f"settling it repeats {some_of(self.repeats)}"
        return None

    def command(self, zone: Zone, flags: Sequence[str] = ()) -> list[str] | None:
        """Return the command line that settles the owed slots, or None if there is none."""
        if self.settlement is None:
            return None
        order = self.settlement.order
        job = self.settlement.job
        if order == "let-go":
            return command_for("ack", job, ["--let-go", *flags])
        time_flags = []
        for name, at in self.times(zone).items():
            time_flags += [f"--{name}", at]
        return command_for(order, job, [*time_flags, *flags])

    def times(self, zone: Zone) -> dict[str, str]:
        """Return the times that the settling command takes: "at", "from" and "until", or none."""
        if self.settlement is None:
            return {}
        order, _, first, last = self.settlement
        if first is None or last is None:
            return {}
        if order == "rerun":
            return {"at": slot_time(last, zone)}
        return {"from": slot_time(first, zone), "until": slot_time(last, zone)}


NOTHING_OWED = OwedWork()


def command_for(command: str, job: str, flags: Sequence[str]) -> list[str]:
    """Build the command line `pycron COMMAND JOB FLAGS`, as a list of words.

    A job whose name starts with a dash goes last, after `--`, so that it is not taken for a flag.
    """
    words = [*flags, "--", job] if job.startswith("-") else [job, *flags]
    return ["pycron", command, *words]


def some_of(words: Sequence[str]) -> str:
    """Join the first few words into a list in English, and add how many more there are."""
    rest = len(words) - _MOST_NAMED
    return listing([*words[:_MOST_NAMED], f"{rest:,} more"] if rest > 0 else words)


class Ledgers:
    """Answers what jobs owe, reading the graph and each job's state at most once, on demand."""

    def __init__(self, journal: Journal, job_states: Iterable[JobState] = ()) -> None:
        self._journal = journal
        self._job_states = {each.job: each for each in job_states}

    def owed_by(self, name: str) -> OwedWork:
        """Return how many slots a job owes, and how to settle them."""
        [job_state] = self._states_of([name])
        ledger = job_state.ledger_or_empty
        if not ledger.owed_count:
            return NOTHING_OWED
        to_settle = self._needed_job(job_state) or job_state  # the job to give the order for
        plan = settlement(self._graph, to_settle.job, to_settle.ledger_or_empty, time.time())
        if plan is None:  # a slot may have run after all, so no command is safe to suggest
            return OwedWork(ledger.owed_count)
        if self._is_under_way(plan, to_settle):
            return OwedWork(ledger.owed_count, is_being_rerun=True)
        return OwedWork(ledger.owed_count, plan, self._repeats(to_settle, plan))

    def settling_order(self, name: str | None) -> int:
        """Return a key that sorts a job after the jobs that it needs, as they are settled first."""
        return self._graph.rank(name) if name and self._graph.needs(name) else 0

    def followers_of(self, name: str) -> Sequence[str]:
        return self._graph.followers(name)

    def held_up_by(self, name: str) -> Sequence[HeldUp]:
        """Return the jobs that owe slots because the job `name` held them up."""
        if not self._graph.has_dependants(name):  # which saves the query behind `_held_up`
            return ()
        return self._held_up.get(name, ())

    @cached_property
    def _graph(self) -> Graph:
        return graph_of(self._journal)

    def _states_of(self, names: Collection[str]) -> list[JobState]:
        """Return the states of these jobs, reading from the journal those not yet cached."""
        unread = [name for name in names if name not in self._job_states]
        if unread:
            self._job_states |= {name: JobState(name) for name in unread}  # if it has none stored
            self._job_states |= {each.job: each for each in self._journal.job_states(unread)}
        return [self._job_states[name] for name in names]

    def _needed_job(self, job_state: JobState) -> JobState | None:
        """Return the state of the needed job whose undone work made this job owe a slot, if any.

        Say that job A needs job B, and A owes a slot because B did not do its work. Then B is the
        job to rerun. A rerun of A would be refused, and A goes on by itself once B is done. Return
        None if there is no such B, or if B has no slot to rerun.
        """
        ledger = job_state.ledger_or_empty
        owed = slots_to_rerun(self._graph, job_state.job, ledger)  # oldest first
        was_need_unmet = owed and owed[-1].why in UNMET_NEEDS
        needed_name = ledger.listed_under
        if not (was_need_unmet and needed_name):
            return None
        [needed] = self._states_of([needed_name])
        can_be_rerun = slots_to_rerun(self._graph, needed.job, needed.ledger_or_empty)
        return needed if can_be_rerun else None

    def _is_under_way(self, plan: Settlement, job_state: JobState) -> bool:
        """Say whether a replay (a rerun or a backfill) makes it pointless to advise this plan.

        There are two cases. A replay already covers the job's last owed slot. Or a replay of the
        same kind as the plan still has slots to start, so the scheduler would refuse the plan.
        """
        [first_step] = self._states_of([plan.job])  # a replay is kept with the job it starts at
        last_owed = max((each.last for each in job_state.ledger_or_empty.owed), default=0)
        for replay in first_step.replays_under_way:
            covers_the_slot = last_owed in replay.going or replay.will_reach(last_owed)
            has_slots_to_start = bool(replay.spans)
            if covers_the_slot or (replay.cause == plan.order and has_slots_to_start):
                return True
        return False

    def _repeats(self, job_state: JobState, plan: Settlement) -> list[str]:
        """Return the jobs that this plan would run a second time, so that the user can be warned.

        Two kinds of step can be repeated. One is the step at which the plan starts, unless that is
        the owing job itself. The other is each clean-up step (after-on=any) below the start, since
        a clean-up runs after success and failure alike. Such a step is returned if it has done the
        plan's first slot or a later slot.
        """
        if plan.order == "let-go":  # which runs nothing
            return []
        graph = self._graph
        first_slot = plan.first
        if not first_slot:  # a plain `rerun JOB` names no time
            first_slot = slots_to_rerun(graph, job_state.job, job_state.ledger_or_empty)[0].first
        candidates = [] if plan.job == job_state.job else [plan.job]
        _itself, *below = graph.downstream(plan.job)
        candidates += [name for name in below if graph.after_on(name) is AfterOn.ANY]
        return [each.job for each in self._states_of(candidates) if each.done_through >= first_slot]

    @cached_property
    def _held_up(self) -> dict[str, list[HeldUp]]:
        """Map each job that holds others up to those jobs, in the order of their pipeline."""
        listed = {each.job: each for each in self._journal.listed_under_others()}
        self._job_states |= listed
        held_up = defaultdict(list)
        for name in sorted(listed, key=self._graph.rank):
            owed = listed[name].ledger_or_empty.owed_count
            if owed:
                held_up[_holder_of(name, listed)].append(HeldUp(name, owed))
        return held_up


def _holder_of(name: str, listed: dict[str, JobState]) -> str:
    """Return the root cause of a job's hold-up: if A holds up B and B holds up C, A for C.

    `listed` has the states of all held-up jobs, and each one's `listed_under` names the job that
    holds it up. Follow those names upwards. Stop early at a job with an open concern, since
    `status` gives such a job its own row.
    """
    for _ in range(len(listed)):  # a bound, in case the links form a cycle
        name = listed[name].ledger_or_empty.listed_under or name
        if name not in listed:
            break
        if any(concern.is_open for concern in listed[name].concerns):
            break
    return name
