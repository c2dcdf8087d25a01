"""Running one slot again."""

import json
import time

from pycron.client.connection import Connection
from pycron.client.orders.past import planning
from pycron.client.orders.submit import Submitted, submit_tasks
from pycron.client.queries.jobs import JobView
from pycron.client.queries.pipeline import graph_of, latest_slot
from pycron.client.queries.pruned import RAN
from pycron.errors import PycronError
from pycron.journal.reader import Journal
from pycron.model.graph import Graph
from pycron.model.options import AfterOn
from pycron.model.orders import Reran, Rerun, Triggered
from pycron.model.pipeline import Ending, Journey, Values, merged_values
from pycron.model.run import SUCCEEDED, Run
from pycron.model.slot import Slot
from pycron.model.task import is_masked

_ALONE = "--only runs it without its followers"
_MOST_PLANS, _JOURNAL_LAG = 10, 0.2


def rerun(
    connection: Connection, run: Run, is_alone: bool, is_awaited: bool
) -> Triggered | Submitted:
    journal = connection.journal
    if (slot := journal.slot(run.slot)) is None:
        raise PycronError(f"the slot of run {run.id} has been pruned")
    if run.is_task:
        return _submit_again(connection, slot, is_awaited)
    if slot.size > 1:
        hint = "`pycron backfill` runs a span of slots"
        raise PycronError(f"{run.id} stands for {slot.size:,} slots that did not run", hint)
    for _ in range(_MOST_PLANS):
        reply = _plan_and_order(connection, slot, is_alone)
        if reply.outdated_by is None:
            return Triggered(reply.job, reply.runs)
        time.sleep(_JOURNAL_LAG)
        connection.close()  # to read it afresh
    message = f"{reply.outdated_by} has ended for that slot, but the journal does not say how"
    raise PycronError(message, f"try again; {_ALONE}")


def _plan_and_order(connection: Connection, slot: Slot, is_alone: bool) -> Reran:
    """The scheduler declines if another branch has ended since the journal was read."""
    journal = connection.journal
    job, graph = planning.loaded_job(connection, slot.job), graph_of(journal)
    inputs = _inputs(journal, job, slot, graph)
    journey = Journey(job.name, is_alone=True) if is_alone else _journey(journal, slot, graph)
    journey = journey._replace(last_success=journal.slots.last_success(job.name, slot.scheduled_at))
    planning.check_size(journey, _ALONE)
    return connection.ask(Rerun(job.name, slot.scheduled_at, journey, inputs))


def _submit_again(connection: Connection, slot: Slot, is_awaited: bool) -> Submitted:
    if slot.outcome is None:
        hint = "wait for it, or end it with `pycron kill`"
        raise PycronError(f"{slot.job} has not ended", hint)
    if not slot.task or is_masked(slot.task):
        hint = "give its command to `pycron submit`"
        raise PycronError(f"{slot.job} held a secret, which was not kept", hint)
    spec = json.loads(slot.task)
    lines = [(1, spec["command"])]
    return submit_tasks(
        connection, spec["program"], lines, spec["options"], time.time(), is_awaited
    )


def _recall(journal: Journal, name: str, at: float, hint: str | None) -> Slot | None:
    """None if the job never had that slot."""
    slot = latest_slot(journal, name, at)
    if slot is None and at < planning.forgotten_before(journal, name, RAN):
        raise PycronError(f"what {name} did for that slot has been pruned", hint)
    return slot


def _ending(slot: Slot, at: float) -> Ending:
    return Ending(slot.job, at, at, slot.outcome or slot.worst, values=slot.outputs or {})


def _inputs(journal: Journal, job: JobView, slot: Slot, graph: Graph) -> Values | None:
    """A step before it may have been run again since, and then its newer values count."""
    at, followed = slot.scheduled_at, graph.parents(job.name)
    if slot.reason is None:
        found = [latest_slot(journal, name, at) for name in followed]
        if not (found and all(each and each.outcome is SUCCEEDED for each in found)):
            return slot.inputs
    else:
        hint = "`pycron backfill --redo` runs the pipeline from its start"
        found = [_recall(journal, name, at, hint) for name in followed]
        if job.options.after_on is AfterOn.SUCCESS:
            for name, before in zip(followed, found, strict=True):
                if not (before and before.outcome is SUCCEEDED):
                    message = f"{job.name} follows {name}, which has not succeeded for that slot"
                    raise PycronError(message, before and f"rerun that: `pycron rerun {before.id}`")
    return merged_values([_ending(each, at) for each in found if each])


def _journey(journal: Journal, slot: Slot, graph: Graph) -> Journey:
    at, already_ran = slot.scheduled_at, []

    def was_held_up(name: str) -> bool:
        found = _recall(journal, name, at, _ALONE)
        if found and found.reason is None:
            already_ran.append(name)
            return False
        return True

    reached = planning.downstream(graph, slot.job, was_held_up)
    others = planning.joined_with(graph, slot.job, reached)
    # Read first, so that a job which ends meanwhile is found either here or below.
    busy = {run.job for run in journal.open_runs() if run.scheduled_at == at}
    found = (_recall(journal, name, at, _ALONE) for name in others)
    ended = {each.job: _ending(each, at) for each in found if each and each.outcome}
    awaited = (name for name in others if name not in ended and busy & {*graph.upstream(name)})
    beside = tuple(ended.values())
    return Journey(slot.job, already_ran=tuple(already_ran), beside=beside, awaited=tuple(awaited))
