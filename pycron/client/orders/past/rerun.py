"""Runs a slot again: the slot of a given run, the one at a given time, or those a job owes.

A slot is one time at which a job was due. It is owed while its work is still undone. A job's ledger
lists its open and owed slots, in stretches of slots that ended alike. A step is a job in a
pipeline, and its followers run after it. `is_alone` reruns a job without its followers.
"""

import json
import time
from collections.abc import Iterator, Sequence
from itertools import islice

from pycron.client.connection import Connection
from pycron.client.orders.past.target import Target, check_size
from pycron.client.orders.submit import Submitted, submit_tasks
from pycron.client.queries.following import wait_for_runs
from pycron.client.queries.jobs import JobView
from pycron.client.queries.output import Output
from pycron.client.queries.pruned import RAN
from pycron.client.queries.standings import read_history, slot_at
from pycron.client.times import read_moment, seconds_meant
from pycron.errors import NotFoundError, PycronError, UsageError
from pycron.journal.reader import Journal
from pycron.model.concern import Trouble
from pycron.model.ledger import Span, Stretch, find
from pycron.model.orders import Reran, Rerun, Trial
from pycron.model.run import Cause, Run
from pycron.model.settling import slots_to_rerun
from pycron.model.slot import Slot
from pycron.model.standing import Standing
from pycron.model.task import is_masked
from pycron.schedule import spans

_ALONE_HINT = "--only runs it without its followers"
_WAIT_SECONDS = 0.1
_MILLISECOND = 0.001  # `status` prints the time of a triggered slot this precisely


def rerun(connection: Connection, run: Run, is_alone: bool, is_awaited: bool) -> Reran | Submitted:
    """Run a run's slot again. A one-off task is submitted again, and a trial (test run) repeated.

    `is_awaited` means that the user waits for the result, and matters only for a task.
    """
    slot = connection.journal.slot(run.slot)
    if slot is None:
        raise PycronError(f"the slot of run {run.id} has been pruned")
    if run.is_task:
        return _submit_again(connection, slot, is_awaited)
    if slot.cause is Cause.TRIAL:
        triggered = connection.ask(Trial(slot.job, slot.variables))
        return Reran(triggered.job, triggered.runs)
    if slot.size > 1:
        hint = "`pycron backfill` runs a span of slots, and `pycron rerun JOB --at TIME` runs one"
        raise PycronError(f"{run.id} stands for {slot.size:,} slots that did not run", hint)
    order = _order(connection.journal, Target(connection, slot.job), slot.scheduled_at, is_alone)
    # Inputs are the values that the steps above passed down. Prefer those that this very run had.
    return connection.ask(order.replace(inputs=slot.inputs or order.inputs))


def rerun_job(connection: Connection, name: str, when: str | None, is_alone: bool) -> Reran:
    """Rerun the job's slot at the typed time `when`.

    With no time, rerun what it owes. If it owes nothing, rerun the slot of its suspect run.
    """
    journal = connection.journal
    target = Target(connection, name)
    at = _suspect_slot(target) if when is None else _slot_meant(journal, target, when)
    return connection.ask(_order(journal, target, at, is_alone))


def _suspect_slot(target: Target) -> float | None:
    """Return the slot of the job's suspect run: one that succeeded, but seems not to have worked.

    Return None if there is no such run, or if the job has owed slots, which come first.
    """
    job_state = target.job.stored
    if job_state.ledger_or_empty.owed:
        return None
    for concern in job_state.concerns:
        if concern.kind is Trouble.SUSPECT and concern.entry and not concern.cleared_at:
            return concern.entry.run.scheduled_at
    return None


def wait_for_rerun(connection: Connection, reply: Reran, *, whole: bool) -> Iterator[Output]:
    """Yield the output of the rerun job's runs, one slot after another, until all have ended.

    With `whole`, each run comes once, when it has ended. Otherwise its output comes as updates.
    """
    runs = reply.runs  # the ids of the first slot's runs
    for finished in range(reply.slots):
        is_later_slot = finished > 0
        if is_later_slot and runs:
            runs = _next_runs(connection, reply.job, after=max(runs))
        if not runs:
            message = f"the rerun of {reply.job} started {finished:,} of its {reply.slots:,} slots"
            raise PycronError(message, f"`pycron why {reply.job}` says why")
        yield from wait_for_runs(connection, runs, whole=whole)


def _next_runs(connection: Connection, name: str, after: int) -> list[int]:
    """Wait until the job's next rerun slot starts, and return the ids of its first attempts.

    Only ids above `after` count. The list is empty if the rerun is over.
    """
    while True:
        with connection:
            journal = connection.journal
            # Read before the runs, so that a slot which opens in between is not missed.
            replays = journal.job_state(name).replays
            runs = journal.slots.first_reruns(name, after)
            is_rerun_going_on = replays and replays.others  # `backfill` is a field apart
            if runs or not is_rerun_going_on:
                return runs
            connection.require_live()
        time.sleep(_WAIT_SECONDS)


def _order(journal: Journal, target: Target, at: float | None, is_alone: bool) -> Rerun:
    """Build the order to rerun the slot `at`, or all owed slots, with the history that it needs."""
    name = target.name
    if at is None:
        owed = slots_to_rerun(target.graph, name, target.job.stored.ledger_or_empty)
        slots = [Span(each.first, each.last) for each in owed]
    else:
        slots = [Span(at, at)]
    if not slots:
        return Rerun(name, is_alone=is_alone)  # the scheduler will refuse it, and say why
    for span in slots:
        _refuse_pruned(journal, target, span.first, is_alone)
    jobs = target.graph.upstream(name) if is_alone else target.jobs  # both include the job itself
    history = tuple(read_history(journal, each, target.schedule, slots) for each in jobs)
    check_size(history, _ALONE_HINT)
    is_one_slot = slots[0].first == slots[-1].last
    record = slot_at(journal, name, slots[0].first) if is_one_slot else None
    inputs = record.inputs if record else None  # the values that the steps above passed to it
    return Rerun(name, at, history, inputs, is_alone)


def _refuse_pruned(journal: Journal, target: Target, at: float, is_alone: bool) -> None:
    """Raise if pruning has removed a record that rerunning the slot `at` depends on.

    Without it, a step might run twice, or without the values that the steps above passed to it.
    """
    graph = target.graph
    name = target.name
    own = slot_at(journal, name, at)
    has_own_inputs = own is not None and not own.reason  # only a slot that did not run has a reason
    if not has_own_inputs:
        hint = "`pycron backfill --redo` runs the pipeline from its start"
        for parent in graph.parents(name):
            _require_record(journal, target.jobs[parent], at, hint)
    if is_alone:
        return
    _itself, *followers = graph.downstream(name)
    # Each follower that is not done will run, with values from parents that are not being rerun.
    for follower in followers:
        stretch = _require_record(journal, target.jobs[follower], at, _ALONE_HINT)
        if stretch and stretch.standing is Standing.DONE:
            continue
        for parent in graph.parents(follower):
            if parent != name and parent not in followers:
                _require_record(journal, target.jobs[parent], at, _ALONE_HINT)


def _require_record(journal: Journal, job: JobView, at: float, hint: str) -> Stretch | None:
    """Return what a job did at the slot `at`, if anything. Raise if that may have been pruned."""
    in_ledger = find(job.stored.ledger_or_empty.stretches, at)
    if in_ledger:
        return in_ledger
    slot = slot_at(journal, job.name, at)
    gone = journal.pruned(job.name, RAN)
    may_be_pruned = at < gone.before
    # Failures are kept for longer, so one may outlive the rerun that mended it. A record is surely
    # the slot's last only if it is done, or is newer than every pruned one.
    is_final = slot and (slot.standing is Standing.DONE or slot.id > gone.through_id)
    if may_be_pruned and not is_final:
        raise PycronError(f"what {job.name} did for that slot has been pruned", hint)
    return slot.as_stretch() if slot else None


def _slot_meant(journal: Journal, target: Target, when: str) -> float:
    """Return the exact time of the slot in the second, or else the minute, that `when` names.

    A triggered slot and a scheduled one may fall in the same second. Then prefer the one that is
    owed, by the job or by a step below it.
    """
    name = target.name
    iso = target.job.zone.iso
    moment = read_moment("--at", when, target.job.zone, target.job.now)
    second = int(moment)
    found = _slots_from(journal, target, second, seconds=1)
    if moment != second:  # a fraction of a second picks one of several triggered slots
        exact = [at for at in found if abs(at - moment) < _MILLISECOND]
        found = exact or found
    if not found:
        found = _slots_from(journal, target, second, seconds_meant(when))
    if not found:
        earlier = target.schedule.latest(0, min(second, target.past_through))
        hint = f"the slot before that is {iso(earlier)}" if earlier else None
        raise NotFoundError(f"{name} has had no slot at {iso(second)}", hint)
    is_ambiguous = int(found[0]) != int(found[-1])  # they are in different seconds
    if is_ambiguous:
        message = f"{when} could be the slot of {iso(found[0])} or that of {iso(found[-1])}"
        raise UsageError(message, "give the seconds too")
    ledgers = [target.jobs[step].stored.ledger_or_empty for step in target.graph.downstream(name)]
    for at in found:
        if any(find(ledger.owed, at) for ledger in ledgers):
            return at
    return found[0]


def _slots_from(journal: Journal, target: Target, start: int, seconds: int) -> Sequence[float]:
    """List the times of the job's slots in the `seconds` from `start`, oldest first.

    They come from the journal's records, from its ledger and from its schedule. Two from the
    schedule are enough to show that the time is ambiguous.
    """
    end = start + seconds
    scheduled = spans.times(target.schedule, [(start, min(end - 1, target.past_through))])
    recorded = [slot.as_stretch() for slot in journal.slots.within(target.name, start, end)]
    stretches = [*recorded, *target.job.stored.ledger_or_empty.stretches]
    times: set[float] = set(islice(scheduled, 2))
    for stretch in stretches:
        times.update(at for at in (stretch.first, stretch.last) if start <= at < end)
    return sorted(times)


def _submit_again(connection: Connection, slot: Slot, is_awaited: bool) -> Submitted:
    """Submit a finished one-off task again, with the same command and options."""
    if slot.outcome is None:
        hint = "wait for it, or end it with `pycron kill`"
        raise PycronError(f"{slot.job} has not ended", hint)
    if not slot.task or is_masked(slot.task):
        hint = "give its command to `pycron submit`"
        raise PycronError(f"{slot.job} held a secret, which was not kept", hint)
    spec = json.loads(slot.task)
    lines = [(1, spec["command"])]  # a batch of one line, which is used if it has no `program`
    return submit_tasks(
        connection, spec["program"], lines, spec["options"], time.time(), is_awaited
    )
