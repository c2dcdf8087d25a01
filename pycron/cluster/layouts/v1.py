"""Reading layout 1, the keys that pycron 0.1 keeps in Redis, as today's records.

Its records are lists of values. It has runs but no slots (the times at which jobs were due), so
slots are made up from the runs. `old_cluster.Layout` describes the public functions.

Nodes of 0.2 took these keys over while nodes of 0.1 still ran, and left traces that are ignored
here: a member that never dies, a note in the state, and a flag on the runs that they took.
"""

import binascii
import json
from collections.abc import Mapping, Sequence
from typing import Any

from pycron.cluster import records
from pycron.cluster.connection import LogEntry
from pycron.cluster.members import Member
from pycron.cluster.records import Change, Head
from pycron.journal.conversion.job_states import OldState, convert_job_states
from pycron.journal.conversion.slots import convert_slot
from pycron.model.job import Listing
from pycron.model.output import Chunk, Trim
from pycron.model.process import Exit
from pycron.model.reason import Reason, Why
from pycron.model.run import FAILED, OPEN, SUCCEEDED, Cause, Pin, Run, RunState
from pycron.model.slot import Slot
from pycron.model.state import Records
from pycron.model.task import Task

PREFIX = ""

_OldRecord = dict[str, Any]
# The names of each record's values, in their order.
_RUN = """id job state scheduled_at cause attempt priority lock shard task digest pinned owner node
    not_before waited stop_requested pid started_at ended_at exit_code signal cpu_seconds max_rss
    output_bytes result reason retry_at first_attempt slots last_slot spoiled"""
_JOB = """job signature since mark due hold paused_until succeeded failed timed_out killed
    interrupted skipped missed streak alerted_at last_run last_success recent"""
_MEMBER = """name max_parallel max_tasks tags accepts_tasks crontab crontab_since jobs timezone wall
    claimed_through is_leaving"""
_HEAD = "version next_id crontab through"
_TASK = "name priority lock due spec"
_LISTING = "name trigger zone dialect command file line options"

# The values of a run's `spoiled`.
_SIBLING_FAILED = 1
_TAKEN_OVER = 2
_TAKEOVER_FIELD = "upgraded"
_TAKEOVER_MEMBER = "(upgraded nodes)"


def read_state(fields: Mapping[str, str]) -> Change:
    """Convert the state hash: the open runs, each job's last run, and the jobs' states.

    If 0.2 has taken it over, it counts as empty, since the real state is then in layout 2.
    """
    if "head" not in fields or _TAKEOVER_FIELD in fields:
        return Change(parent="", head=Head(), records=Records())
    slots, open_runs = _with_slots(_records_with_prefix(fields, "run:", _RUN))
    last_runs = [_as_run(run) for run in _records_with_prefix(fields, "last:", _RUN)]
    jobs = _records_with_prefix(fields, "job:", _JOB)
    # Today a job's state says when its last successful run was due. 0.1 stored only when that run
    # ended, so use that time, unless the job's last run succeeded and so gives the due time.
    done = {job["job"]: job["last_success"] or 0 for job in jobs}
    done |= {run.job: run.scheduled_at for run in last_runs if run.state is SUCCEEDED}
    old = OldState(jobs, open_slots=[], runs=last_runs + open_runs, done=done, has_concerns=False)
    job_states = convert_job_states(old)
    return Change(
        parent="",
        head=Head(**_by_name(_HEAD, json.loads(fields["head"]))),
        records=Records(slots=slots, runs=last_runs + open_runs, job_states=job_states),
    )


def read_member(report: str) -> Member | None:
    member = Member(**_by_name(_MEMBER, json.loads(report)["member"]))
    return None if member.name == _TAKEOVER_MEMBER else member


def read_task(text: str) -> Task:
    _lock, _order, values = text.split("\t", 2)
    return Task(**_by_name(_TASK, json.loads(values)))


def read_history(entry: LogEntry) -> LogEntry | None:
    """Return a log entry in today's format, or None if it is of no use as history.

    Only jobs' output and ended runs are kept, since open runs are imported with the state.
    """
    if entry.kind == "output":
        return entry._replace(body=records.encode_output(map(_as_output, json.loads(entry.body))))
    if entry.kind != "change":
        return None
    ended = _ended_runs(entry.body)
    if not ended:
        return None
    last_attempts = [run for run in ended if not run["retry_at"]]  # these end their slots
    slots = [convert_slot(_as_slot(run), [_as_run(run)]) for run in last_attempts]
    runs = [_as_run(run) for run in ended if not _never_ran(run)]
    change = Change(parent="", head=Head(), records=Records(slots=slots, runs=runs))
    return entry._replace(body=records.encode_change(change))


def read_jobs(text: str) -> Sequence[Listing]:
    return [Listing(**_by_name(_LISTING, values)) for values in json.loads(text)]


def _by_name(names: str, values: Sequence[Any]) -> _OldRecord:
    """Pair a record's values with their names, which are given as one text."""
    return dict(zip(names.split(), values, strict=True))


def _records_with_prefix(fields: Mapping[str, str], prefix: str, names: str) -> list[_OldRecord]:
    """Return the records in the state hash whose fields start with `prefix`, sorted."""
    found = (json.loads(text) for field, text in fields.items() if field.startswith(prefix))
    return [_by_name(names, values) for values in sorted(found)]


def _ended_runs(body: str) -> list[_OldRecord]:
    """Return the runs that a commit in the log ended, except those that 0.2 took over."""
    change = json.loads(body)
    # Names and values alternate. A dict would not do, since a name may repeat.
    fields = zip(change["set"][::2], change["set"][1::2], strict=True)
    texts = [text for field, text in fields if field.startswith("last:")]  # each job's last run
    texts += change["others"]  # the runs of tasks, and the records of slots that never ran
    runs = (_by_name(_RUN, json.loads(text)) for text in texts)
    return [run for run in runs if run["spoiled"] != _TAKEN_OVER]


def _with_slots(open_runs: Sequence[_OldRecord]) -> tuple[list[Slot], list[Run]]:
    """Convert the open runs, and make one slot for those with the same job and time."""
    slots: dict[tuple[str, float], Slot] = {}
    runs = []
    for run in open_runs:
        slot = slots.setdefault((run["job"], run["scheduled_at"]), _as_slot(run))
        runs.append(_as_run(run)._replace(slot=slot.id))
    return [convert_slot(slot, runs) for slot in slots.values()], runs


def _never_ran(run: _OldRecord) -> bool:
    """Return whether this record stands for slots that never ran, up to its `last_slot`."""
    return run["last_slot"] is not None


def _as_slot(run: _OldRecord) -> Slot:
    """Make up the slot that an old run belongs to, since 0.1 stored none.

    It takes the id of the run's first attempt, so that retries share it. A record of slots that
    never ran becomes one slot that covers them all, and keeps the reason.
    """
    slot = Slot(
        id=run["first_attempt"] or run["id"],
        job=run["job"],
        scheduled_at=run["scheduled_at"],
        cause=Cause(run["cause"]),
        task=run["task"],
        # Today a slot counts its runs that ended badly. 0.1 noted only whether any had.
        shortfalls={FAILED: 1} if run["spoiled"] == _SIBLING_FAILED else None,
        outcome=None if run["state"] in OPEN else RunState(run["state"]),
        ended_at=run["ended_at"],
        size=run["slots"],
        until=run["last_slot"],
    )
    if _never_ran(run):
        return slot._replace(reason=_as_reason(run["reason"]), node=run["node"])
    return slot


def _as_run(run: _OldRecord) -> Run:
    """Convert a run. Fields that kept their names are copied, and the rest are translated."""
    fields = {name: value for name, value in run.items() if name in Run._fields}
    fields |= {name: _as_reason(run[name]) for name in ("waited", "stop_requested", "reason")}
    fields |= {"cause": Cause(run["cause"]), "state": RunState(run["state"])}
    # How the process ended, such as by which signal, is now a record of its own.
    ending = {name: value for name, value in run.items() if name in Exit._fields}
    return Run(
        **fields,
        slot=run["first_attempt"] or run["id"],
        pin=Pin.NODE if run["pinned"] else None,
        exit=Exit(code=run["exit_code"], **ending),
    )


def _as_reason(text: str | None) -> Reason | None:
    """Wrap a reason that 0.1 stored as plain text, with no code."""
    return Why.UNCODED(text=text) if text else None


def _as_output(item: list[Any]) -> Chunk | Trim:
    """Convert a piece of output, which has four values, or an order to trim, which has three."""
    if len(item) == 3:
        return Trim(run=item[0], start=item[1], end=item[2])
    return Chunk(run=item[0], offset=item[1], stream=item[2], data=binascii.a2b_base64(item[3]))
