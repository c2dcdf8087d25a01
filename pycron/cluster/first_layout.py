"""The first release's records, which it stored by position."""

import binascii
import json
from collections.abc import Sequence
from typing import Any

from pycron.cluster.connection import LogEntry
from pycron.model.output import Chunk, Trim
from pycron.model.process import Exit
from pycron.model.reason import Reason, Why
from pycron.model.run import FAILED, OPEN, Cause, Pin, Run, RunState
from pycron.model.slot import Slot
from pycron.model.state import JobState, Records, inherited_watch

Old = dict[str, Any]
_RUN = """id job state scheduled_at cause attempt priority lock shard task digest pinned owner node
    not_before waited stop_requested pid started_at ended_at exit_code signal cpu_seconds max_rss
    output_bytes result reason retry_at first_attempt slots last_slot spoiled"""
_JOB = """job signature since mark due hold paused_until succeeded failed timed_out killed
    interrupted skipped missed streak alerted_at last_run last_success recent"""
_MEMBER = """name max_parallel max_tasks tags accepts_tasks crontab crontab_since jobs timezone wall
    claimed_through is_leaving"""
_FIELDS = {
    "run": _RUN.split(),
    "job": _JOB.split(),
    "member": _MEMBER.split(),
    "head": ["version", "next_id", "crontab", "through"],
    "task": ["name", "priority", "lock", "due", "spec"],
    "listing": ["name", "trigger", "zone", "dialect", "command", "file", "line", "options"],
}


def by_name(kind: str, values: Sequence[Any]) -> Old:
    return dict(zip(_FIELDS[kind], values, strict=True))


def by_position(record: Old) -> str:
    return json.dumps(list(record.values()))


def stored(fields: dict[str, str], prefix: str, kind: str) -> list[Old]:
    found = (json.loads(text) for name, text in fields.items() if name.startswith(prefix))
    return [by_name(kind, values) for values in sorted(found)]


def ended_runs(entry: LogEntry) -> list[Old]:
    change = json.loads(entry.body)
    fields = zip(change["set"][::2], change["set"][1::2], strict=True)  # a name may repeat
    texts = [text for name, text in fields if name.startswith("last:")] + change["others"]
    return [by_name("run", json.loads(text)) for text in texts]


def as_output(item: list[Any]) -> Chunk | Trim:
    if len(item) == 3:
        return Trim(run=item[0], start=item[1], end=item[2])
    return Chunk(run=item[0], offset=item[1], stream=item[2], data=binascii.a2b_base64(item[3]))


def _as_reason(text: str | None) -> Reason | None:
    return Why.UNCODED(text=text) if text else None


def as_records(runs: list[Old]) -> Records:
    attempts = [as_run(run) for run in runs if run["last_slot"] is None]
    return Records(slots=[as_slot(run) for run in runs if not run["retry_at"]], runs=attempts)


def as_job_state(job: Old) -> JobState:
    job_state = JobState(**job)
    return job_state._replace(watch=inherited_watch(job_state))


def as_slot(run: Old) -> Slot:
    return Slot(
        id=run["first_attempt"] or run["id"],
        job=run["job"],
        scheduled_at=run["scheduled_at"],
        cause=Cause(run["cause"]),
        task=run["task"],
        shortfalls={FAILED: 1} if run["spoiled"] == 1 else None,
        outcome=None if run["state"] in OPEN else RunState(run["state"]),
        ended_at=run["ended_at"],
        reason=_as_reason(run["last_slot"] and run["reason"]),
        node=run["last_slot"] and run["node"],
        size=run["slots"],
        until=run["last_slot"],
    )


def as_run(run: Old) -> Run:
    reasons = {name: _as_reason(run[name]) for name in ("waited", "stop_requested", "reason")}
    fields: Old = {name: run[name] for name in run.keys() & Run._fields} | reasons
    fields |= {"cause": Cause(run["cause"]), "state": RunState(run["state"])}
    ending = {name: run[name] for name in run.keys() & Exit._fields}
    return Run(
        **fields,
        slot=run["first_attempt"] or run["id"],
        pin=Pin.NODE if run["pinned"] else None,
        exit=Exit(code=run["exit_code"], **ending),
    )
