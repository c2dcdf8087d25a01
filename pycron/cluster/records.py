"""How the core's records are written in Redis."""

import binascii
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pycron.model.job import Task
from pycron.model.output import Chunk, Trim
from pycron.model.run import NOT_RUN, OPEN, TASKS, Run, Standing

_encode = json.JSONEncoder(separators=(",", ":")).encode


class Head(NamedTuple):
    """The shared state that belongs to no one job."""

    version: str = ""  # of the state; each commit names the one that it builds on
    next_id: int = 0
    crontab: int = 0  # the digest of the crontab in force
    through: int = 0  # the last second for which that crontab has enqueued


class Change(NamedTuple):
    parent: str
    head: Head
    runs: list[Run]
    standings: list[Standing]


def encode_change(change: Change, admitted: Sequence[str] = ()) -> str:
    """One text serves as the log's entry and as the script's orders for the state hash."""
    fields = ["version", change.head.version, "head", _encode(change.head)]
    closed, others = [], []
    for run in change.runs:
        if run.state in OPEN:
            fields += f"run:{run.id}", _encode(run)
            continue
        closed.append(f"run:{run.id}")
        # The log is trimmed, so a quiet job's last run is kept beside its standing.
        if run.task or run.state in NOT_RUN:
            others.append(_encode(run))
        else:
            fields += f"last:{run.job}", _encode(run)
    for standing in change.standings:
        fields += f"job:{standing.job}", _encode(standing)
        if standing.job != TASKS and not standing.signature and standing.paused_until is None:
            closed += f"job:{standing.job}", f"last:{standing.job}"  # a reload has removed it
    orders = {"set": fields, "delete": closed, "admitted": admitted, "others": others}
    return _encode({"parent": change.parent, **orders})


def decode_change(body: str) -> Change:
    parsed = json.loads(body)
    change = decode_state(parsed["set"])
    runs = change.runs + [_run(text) for text in parsed["others"]]
    return change._replace(parent=parsed["parent"], runs=sorted(runs))


def decode_state(fields: Sequence[str]) -> Change:
    head, runs, standings = Head(), [], []
    for name, value in zip(fields[::2], fields[1::2], strict=True):
        if name == "head":
            head = Head(*json.loads(value)[: len(Head._fields)])
        elif name.startswith("job:"):
            standings.append(Standing(*json.loads(value)[: len(Standing._fields)]))
        elif name.startswith(("run:", "last:")):
            runs.append(_run(value))
    return Change("", head, sorted(runs), standings)


def _run(text: str) -> Run:
    # A later release may add fields at the end, and be deployed beside this one.
    return Run(*json.loads(text)[: len(Run._fields)])


def encode_output(items: Iterable[Chunk | Trim]) -> str:
    def encoded(item: Chunk | Trim) -> Sequence[Any]:
        if isinstance(item, Trim):
            return item
        return *item[:3], binascii.b2a_base64(item.data, newline=False).decode()

    return _encode([encoded(item) for item in items])


def decode_output(body: str) -> list[Chunk | Trim]:
    return [
        Chunk(item[0], item[1], item[2], binascii.a2b_base64(item[3]))
        if len(item) > 3
        else Trim(*item)
        for item in json.loads(body)
    ]


def encode_task(task: Task, sequence: int) -> str:
    """Sorted as text, tasks fall into locks, then priority, then age."""
    order = f"{5_000_000 - task.priority:07}{task.due:017.6f}{sequence:07}"
    return f"{task.lock}\t{order}\t{_encode(task)}"


def decode_task(member: str) -> Task:
    return Task(*json.loads(member.split("\t", 2)[2]))
