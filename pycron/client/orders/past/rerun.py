"""Runs a slot again: the slot of a given run, the one at a given time, or those a job owes.

A slot is one time at which a job was due. It is owed while its work is still undone. A job's ledger
lists its open and owed slots, in stretches of slots that ended alike. A step is a job in a
pipeline. Its followers run after it, and it is their parent. `is_alone` reruns a job without its
followers. A step's inputs are the values that its parents passed to it for the same slot. To prune
is to delete old records from the journal, which is the scheduler's history.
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
    """Repeat the work of a past run, for `pycron rerun` with a run's number.

    A job's run has its slot rerun, a one-off task is submitted again, and a trial (test run) gets
    a new trial. `is_awaited` means that the user waits for the result, and matters only for a task.
    """
    slot = connection.journal.slot(run.slot)
    if slot is None:
        raise PycronError(f"the slot of run {run.id} has been pruned")
    if run.is_task:
        return _submit_again(connection, slot, is_awaited)
    if slot.cause is Cause.TRIAL:
        triggered = connection.ask(Trial(slot.job, slot.variables))
        return Reran(triggered.job, triggered.runs)
    if slot.size > 1:  # one record for a series of skipped or missed slots
        hint = "`pycron backfill` runs a span of slots, and `pycron rerun JOB --at TIME` runs one"
        raise PycronError(f"{run.id} stands for {slot.size:,} slots that did not run", hint)
    order = _order(connection.journal, Target(connection, slot.job), slot.scheduled_at, is_alone)
    # The order has the inputs of the slot's latest record. Prefer the inputs that `run` had.
    return connection.ask(order.replace(inputs=slot.inputs or order.inputs))


def rerun_job(connection: Connection, name: str, when: str | None, is_alone: bool) -> Reran:
    """Rerun the job's slot at the typed time `when`.

    With no time, rerun the slots that the job owes. If it owes none, rerun the slot of its suspect
    run, which is a run that succeeded but seems not to have worked.
    """
    journal = connection.journal
    target = Target(connection, name)
    at = _suspect_slot(target) if when is None else _slot_meant(journal, target, when)
    return connection.ask(_order(journal, target, at, is_alone))


def _suspect_slot(target: Target) -> float | None:
    """Return the slot of the job's suspect run: one that succeeded, but seems not to have worked.

    Return None if there is no such run. Also return None if the job owes slots, so that the caller
    reruns the owed slots instead.
    """
    job_state = target.job.stored
    if job_state.ledger_or_empty.owed:
        return None
    for concern in job_state.concerns:
        if concern.kind is Trouble.SUSPECT and concern.entry and not concern.cleared_at:
            return concern.entry.run.scheduled_at
    return None


def wait_for_rerun(connection: Connection, reply: Reran, *, whole: bool) -> Iterator[Output]:
    """Follow a rerun that the scheduler has accepted, and yield its runs' output until it is over.

    The rerun may cover several slots, which run one after another. With `whole`, each run is
    yielded once, with all its output, when it has ended. Otherwise output is yielded piece by
    piece, as it is written.
    """
    run_ids = reply.runs  # the reply names only the first slot's runs
    for finished in range(reply.slots):
        if finished > 0:
            run_ids = _next_runs(connection, reply.job, after=max(run_ids))
        if not run_ids:
            message = f"the rerun of {reply.job} started {finished:,} of its {reply.slots:,} slots"
            raise PycronError(message, f"`pycron why {reply.job}` says why")
        yield from wait_for_runs(connection, run_ids, whole=whole)


def _next_runs(connection: Connection, name: str, after: int) -> list[int]:
    """Wait until a rerun of several slots starts its next one, and return that slot's run ids.

    Only first attempts with ids above `after` count. The list is empty if the rerun is over.
    """
    while True:
        with connection:  # opens the journal afresh for each poll
            journal = connection.journal
            # Check for the rerun before looking for its runs. In the other order, the last slot
            # could start and end between the two reads, and its runs would be missed.
            replays = journal.job_state(name).replays  # its backfill, and its reruns (`others`)
            is_rerun_going_on = replays and replays.others
            run_ids = journal.slots.first_reruns(name, after)
            if run_ids or not is_rerun_going_on:
                return run_ids
            connection.require_live()
        time.sleep(_WAIT_SECONDS)


def _order(journal: Journal, target: Target, at: float | None, is_alone: bool) -> Rerun:
    """Build the order to rerun the job's slot `at`, or for None the slots that it owes.

    The scheduler does not read the journal to decide what runs. So the order carries the history
    of what the steps of the pipeline did at those slots.
    """
    name = target.name
    if at is None:
        owed = slots_to_rerun(target.graph, name, target.job.stored.ledger_or_empty)
        slots = [Span(each.first, each.last) for each in owed]
    else:
        slots = [Span(at, at)]
    if not slots:
        return Rerun(name, is_alone=is_alone)  # the scheduler will refuse it, and say why
    for span in slots:  # pruning takes the oldest first, so a span's first slot is the one to check
        _require_inputs(journal, target, span.first)
        if not is_alone:
            _require_follower_records(journal, target, span.first)
    steps = target.graph.upstream(name) if is_alone else target.jobs  # both include the job itself
    history = tuple(read_history(journal, step, target.schedule, slots) for step in steps)
    check_size(history, _ALONE_HINT)
    is_one_slot = slots[0].first == slots[-1].last
    record = slot_at(journal, name, slots[0].first) if is_one_slot else None
    inputs = record.inputs if record else None
    return Rerun(name, at, history, inputs, is_alone)


def _require_inputs(journal: Journal, target: Target, at: float) -> None:
    """Raise if the job's inputs for the slot `at` may have been pruned, as a rerun needs them.

    If the job ran at that slot, its own record has the inputs. Otherwise they must be taken from
    its parents' records.
    """
    own_record = slot_at(journal, target.name, at)
    # A record has a `reason` only if its slot did not run.
    has_run = own_record is not None and not own_record.reason
    if has_run:
        return
    hint = "`pycron backfill --redo` runs the pipeline from its start"
    for parent in target.graph.parents(target.name):
        _require_record(journal, target.jobs[parent], at, hint)


def _require_follower_records(journal: Journal, target: Target, at: float) -> None:
    """Raise if records that a rerun needs to go on down the pipeline may have been pruned.

    After the job itself, a rerun runs each follower that has not done the slot `at`. If a
    follower's record is gone, its work might be done twice. If the record of one of the follower's
    parents is gone, the follower would lack inputs.
    """
    graph = target.graph
    _itself, *followers = graph.downstream(target.name)
    steps_in_rerun = {target.name, *followers}
    for follower in followers:
        result = _require_record(journal, target.jobs[follower], at, _ALONE_HINT)
        is_done = result is not None and result.standing is Standing.DONE
        if is_done:
            continue
        outside_parents = [each for each in graph.parents(follower) if each not in steps_in_rerun]
        for parent in outside_parents:
            _require_record(journal, target.jobs[parent], at, _ALONE_HINT)


def _require_record(journal: Journal, job: JobView, at: float, hint: str) -> Stretch | None:
    """Return what a job did at the slot `at`, or None if it did nothing.

    Raise, with `hint`, if the true answer may have been pruned.
    """
    in_ledger = find(job.stored.ledger_or_empty.stretches, at)  # pruning leaves the ledger alone
    if in_ledger:
        return in_ledger
    record = slot_at(journal, job.name, at)
    pruned = journal.pruned(job.name, RAN)  # a summary of the job's runs that are gone
    is_in_pruned_period = at < pruned.before
    # Even a record that is kept may mislead. Failures are kept for longer than successes, so a
    # failure can remain after the successful rerun of the same slot has been pruned.
    is_done = record is not None and record.standing is Standing.DONE
    is_newer_than_all_pruned = record is not None and record.id > pruned.through_id
    if is_in_pruned_period and not (is_done or is_newer_than_all_pruned):
        raise PycronError(f"what {job.name} did for that slot has been pruned", hint)
    return record.as_stretch() if record else None


def _slot_meant(journal: Journal, target: Target, when: str) -> float:
    """Return the exact time of the slot that the user means by `--at WHEN`.

    Look in that very second, and then in the whole minute if no seconds were typed. Raise if there
    is no slot, or if there are slots in different seconds.
    """
    name = target.name
    iso = target.job.zone.iso
    moment = read_moment("--at", when, target.job.zone, target.job.now)
    second = int(moment)
    found = _slots_from(journal, target, second, seconds=1)
    # Scheduled slots fall on whole seconds, and those triggered by hand on fractions of one.
    has_fraction = moment != second
    if has_fraction:
        exact = [at for at in found if abs(at - moment) < _MILLISECOND]
        found = exact or found
    if not found:
        found = _slots_from(journal, target, second, seconds_meant(when))
    if not found:
        earlier = target.schedule.latest(0, min(second, target.past_through))
        hint = f"the slot before that is {iso(earlier)}" if earlier else None
        raise NotFoundError(f"{name} has had no slot at {iso(second)}", hint)
    is_ambiguous = int(found[0]) != int(found[-1])
    if is_ambiguous:
        message = f"{when} could be the slot of {iso(found[0])} or that of {iso(found[-1])}"
        raise UsageError(message, "give the seconds too")
    return _prefer_owed(target, found)


def _prefer_owed(target: Target, slots: Sequence[float]) -> float:
    """Choose among slots in one second, such as a scheduled one and one triggered by hand.

    Return the first slot that the job or a step below it still owes. If none is owed, return the
    first of all.
    """
    steps = target.graph.downstream(target.name)  # with the job itself
    ledgers = [target.jobs[step].stored.ledger_or_empty for step in steps]
    for at in slots:
        if any(find(ledger.owed, at) for ledger in ledgers):
            return at
    return slots[0]


def _slots_from(journal: Journal, target: Target, start: int, seconds: int) -> Sequence[float]:
    """List the times of the job's past slots in the `seconds` from `start`, oldest first.

    Three sources are combined. Only the schedule knows of slots that left no record. Only the
    journal and the ledger know of slots that were triggered by hand. At most two slots are taken
    from the schedule, which is enough for the caller to see that the time is ambiguous.
    """
    end = start + seconds
    last_past_second = min(end - 1, target.past_through)
    scheduled = spans.times(target.schedule, [(start, last_past_second)])
    times: set[float] = set(islice(scheduled, 2))
    recorded = [slot.as_stretch() for slot in journal.slots.within(target.name, start, end)]
    for stretch in [*recorded, *target.job.stored.ledger_or_empty.stretches]:
        times.update(at for at in (stretch.first, stretch.last) if start <= at < end)
    return sorted(times)


def _submit_again(connection: Connection, slot: Slot, is_awaited: bool) -> Submitted:
    """Submit a finished one-off task again, with the same command and options."""
    if slot.outcome is None:
        hint = "wait for it, or end it with `pycron kill`"
        raise PycronError(f"{slot.job} has not ended", hint)
    if not slot.task or is_masked(slot.task):
        hint = "give its command to `pycron submit`"
        cause = "it held a secret, or was too long to keep"
        raise PycronError(f"{slot.job} cannot be rerun: {cause}", hint)
    spec = json.loads(slot.task)
    return submit_tasks(
        connection,
        program=spec["program"],
        batch=[(1, spec["command"])],  # with no `program`, it is a shell command: a batch of one
        written=spec["options"],
        due=time.time(),
        awaited=is_awaited,
    )
