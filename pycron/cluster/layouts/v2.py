"""Reading layout 2, the keys that pycron 0.2 keeps in Redis, as today's records.

Its records are JSON objects much like today's, but job states and slots need converting.
`old_cluster.Layout` describes the public functions.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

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
    """Convert a commit, keep output and restorations as they are, and drop other entries."""
    if entry.kind in ("output", "restored"):
        return entry
    if entry.kind != "change":
        return None
    body = json.loads(entry.body)
    # A job's last run is left out, since it is under "closed" too.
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
    """Convert fields named "KIND" or "KIND:KEY" into a change. Unknown kinds are ignored."""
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
    old = OldState(found["job"], open_slots, runs, done)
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
    """Find the jobs whose last run had nothing to do, and return that slot's time for each.

    Such a run starts, and then ends as skipped. 0.2 did not store this, so it is inferred. It kept
    a job's last run beside its state unless that was skipped, and it counted a skipped run as the
    last only if the run had started. So the sign is a `last_run` that was not kept.
    """
    kept = {run.id for run in runs}
    open_runs = [run for run in runs if run.state in OPEN]
    busy = {run.job for run in open_runs if run.started_at or run.attempt > 1}
    done = {}
    for each in job_states:
        # `recent` has a letter for the outcome of each of the latest slots.
        outcomes = each.get("recent", "").rstrip(LETTERS[MISSED])
        was_last_skipped = outcomes.endswith(LETTERS[SKIPPED])
        is_last_run_kept = each.get("last_run") in kept
        if was_last_skipped and not is_last_run_kept and each["job"] not in busy:
            # The slot that last started is that one. With no `done_at`, none was ever done.
            done[each["job"]] = each.get("started_through", 0) if each.get("done_at") else 0
    return done
