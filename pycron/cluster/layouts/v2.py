"""Reading layout 2, the keys that pycron 0.2 keeps in Redis, as today's records.

Its records are JSON objects much like today's, but job states and slots need converting.
`old_cluster.Layout` describes the public functions.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from pycron.cluster import records
from pycron.cluster.connection import LogEntry
from pycron.cluster.members import Member
from pycron.cluster.records import Change, Head
from pycron.journal.conversion.job_states import Old, OldState, convert_job_states
from pycron.journal.conversion.slots import convert_slot
from pycron.model import named
from pycron.model.history import Note
from pycron.model.job import Listing
from pycron.model.run import MISSED, OPEN, SKIPPED, Run
from pycron.model.slot import Slot
from pycron.model.state import LETTERS, Records
from pycron.model.task import Task

PREFIX = "v2:"


def read_state(fields: Mapping[str, str]) -> Change:
    """Convert the state hash. Its field "unsettled" says that Redis may have lost writes."""
    return _read_change("", fields.items())._replace(is_settled="unsettled" not in fields)


def read_member(report: str) -> Member | None:
    return named.loads(Member, report)


def read_task(text: str) -> Task:
    _lock, _order, fields = text.split("\t", 2)
    return named.loads(Task, fields)


def read_history(entry: LogEntry) -> LogEntry | None:
    """Return a log entry in today's format, or None if it is of no use as history.

    A commit is converted. Jobs' output, and notices that the state was restored, have not changed.
    """
    if entry.kind in ("output", "restored"):
        return entry
    if entry.kind != "change":
        return None
    body = json.loads(entry.body)
    # "set" has the records that are still open, and "closed" those that ended. A job's last run,
    # "last:JOB", is under both, so one copy is left out.
    stored = [(name, text) for name, text in body["set"].items() if not name.startswith("last:")]
    change = _read_change(body["parent"], [*stored, *body["closed"].items()])
    return entry._replace(body=records.encode_change(change))


def read_jobs(text: str) -> Sequence[Listing]:
    """Convert the list of jobs, in which each `left_out` is an index into a list of calendars."""
    stored = json.loads(text)
    return [
        named.from_named(Listing, job | {"left_out": stored["calendars"][job["left_out"]]})
        for job in stored["jobs"]
    ]


def _read_change(parent: str, fields: Iterable[tuple[str, str]]) -> Change:
    """Convert (name, JSON) fields such as "head" or "run:17" into a change, ignoring unknown ones.

    Today's slots (times at which a job was due) and job states hold more than 0.2 stored. The rest
    is worked out from the runs, so those are read first.
    """
    found: dict[str, list[Old]] = defaultdict(list)
    for name, text in fields:
        kind = name.partition(":")[0]
        if kind in ("head", "slot", "run", "last", "job", "note"):
            found[kind].append(json.loads(text))
    runs = sorted(named.from_named(Run, each) for each in found["run"] + found["last"])
    runs_of: dict[int, list[Run]] = defaultdict(list)
    for run in runs:
        runs_of[run.slot].append(run)
    slots = [
        convert_slot(named.from_named(Slot, each), runs_of[each["id"]]) for each in found["slot"]
    ]
    open_slots = [each for each in found["slot"] if "outcome" not in each]
    done = _last_slots_with_nothing_to_do(found["job"], runs)
    old = OldState(found["job"], open_slots=open_slots, runs=runs, done=done)
    converted = Records(
        slots=sorted(slots),
        runs=runs,
        job_states=convert_job_states(old),
        notes=[named.from_named(Note, each) for each in found["note"]],
    )
    head = named.from_named(Head, found["head"][0]) if found["head"] else Head()
    return Change(parent=parent, head=head, records=converted)


def _last_slots_with_nothing_to_do(
    job_states: Sequence[Old], runs: Sequence[Run]
) -> dict[str, float]:
    """Return, for each job whose last run found nothing to do, the time at which that was due.

    Today such a run counts as done. 0.2 recorded it as skipped, just like a run that never started.
    """
    stored_ids = {run.id for run in runs}
    open_runs = [run for run in runs if run.state in OPEN]
    busy_jobs = {run.job for run in open_runs if run.started_at or run.attempt > 1}
    done = {}
    for old in job_states:
        # `started_through` is when the job's last started run was due. A busy job has started
        # another run since the skipped one, so the skipped run's time is no longer known.
        if _was_skipped_after_starting(old, stored_ids) and old["job"] not in busy_jobs:
            was_ever_done = old.get("done_at")
            done[old["job"]] = old.get("started_through", 0) if was_ever_done else 0
    return done


def _was_skipped_after_starting(job_state: Old, stored_ids: Collection[int]) -> bool:
    """Return whether a job's last run started and then ended as skipped, having nothing to do.

    0.2 set `last_run` only for a run that had started, and stored that run unless it was skipped.
    So the sign is a `last_run` that is not among the stored runs.
    """
    # `recent` has a letter for the outcome of each of the latest slots.
    outcomes = job_state.get("recent", "").rstrip(LETTERS[MISSED])
    was_last_skipped = outcomes.endswith(LETTERS[SKIPPED])
    return was_last_skipped and job_state.get("last_run") not in stored_ids
