"""How the core's records are written in Redis: as JSON, with each field under its name.

The shared state is one Redis hash. It has the head, each job's state, and the runs and slots (times
at which a job was due) that have not ended. A commit changes that hash and is added to a log, from
which other nodes learn of it. When Redis may have lost writes it is unsettled, until a node
restores the state from its own copy. A rank, (epoch, serial), says how recent a state is.
"""

import binascii
import json
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from pycron.cluster.members import Heartbeat, Member
from pycron.model import named
from pycron.model.history import Note
from pycron.model.job import Listing
from pycron.model.output import Chunk, Trim
from pycron.model.run import NOT_RUN, OPEN, TASKS, Run
from pycron.model.scheduler import Rank
from pycron.model.slot import Slot
from pycron.model.state import JobState, Records, Rename
from pycron.model.task import Task

# The layout's number, which is part of every key. Fields may be added within a layout, but none may
# change its meaning. The package `layouts` says how to begin another.
FORMAT = 3


class Verdict(StrEnum):
    """Redis's answer to a commit."""

    DONE = "done"
    BEHIND = "behind"  # another commit came first
    WAIT = "wait"  # it is another node's turn
    UNSETTLED = "unsettled"  # it may have lost writes, and waits to be restored


class Head(NamedTuple):
    """The shared state that belongs to no one job."""

    version: str = ""  # of the state; each commit names the one that it builds on
    next_id: int = 0
    crontab: int = 0  # the digest of the crontab in force
    through: int = 0  # the last second for which that crontab has claimed slots
    epoch: float = 0  # when the state was last restored, by Redis's clock
    serial: int = 0  # how many commits there have been since
    restored_from: Rank = (0, 0)  # the rank of the copy from which it was restored
    # Slots up to this second are not run: a node that missed a restoration may have claimed them.
    unknown_through: int = 0

    @property
    def rank(self) -> Rank:
        return self.epoch, self.serial

    def descends_from(self, rank: Rank) -> bool:
        """Return whether this state is known to include every commit up to `rank`.

        That is so if this state has the same epoch as `rank`, and a serial at least as high. It is
        also so if the copy from which this state was restored passes the same test. Only the last
        restoration is remembered, so a `rank` from any earlier epoch gives False.
        """
        epoch, serial = rank
        return any(
            known_epoch == epoch and known_serial >= serial
            for known_epoch, known_serial in (self.rank, self.restored_from)
        )


class Change(NamedTuple):
    """A commit, or as a snapshot the whole state. `parent` is the version that it builds on."""

    parent: str
    head: Head
    records: Records
    is_settled: bool = True  # false in a snapshot of a Redis that may have lost writes


def encode_change(change: Change, admitted: Iterable[Task] = ()) -> str:
    """Return a commit as JSON. The same text goes in the log, and tells a script what to store.

    - "set" has the fields to write to the state hash, such as "run:17".
    - "closed" has the records that go only in the log, such as ended runs. They leave the hash.
    - "delete" names more fields to remove from the hash.
    - "admitted" lists the tasks that leave the queue.
    """
    stored: dict[str, str] = {"version": change.head.version, "head": named.dumps(change.head)}
    only_logged: dict[str, str] = {}
    deleted: list[str] = []
    for slot in change.records.slots:
        has_ended = slot.outcome
        destination = only_logged if has_ended else stored
        destination[f"slot:{slot.id}"] = named.dumps(slot)
    for run in change.records.runs:
        text = named.dumps(run)
        if run.state in OPEN:
            stored[f"run:{run.id}"] = text
            continue
        only_logged[f"run:{run.id}"] = text
        # The log is trimmed, so each job's last run is stored too, or a rare job would show none.
        if not run.is_task and run.state not in NOT_RUN:
            stored[f"last:{run.job}"] = text
    for job_state in change.records.job_states:
        stored[f"job:{job_state.job}"] = named.dumps(job_state)
        if _can_be_forgotten(job_state):
            deleted += [f"job:{job_state.job}", f"last:{job_state.job}"]
    for number, note in enumerate(change.records.notes):
        only_logged[f"note:{number}"] = named.dumps(note)
    for number, rename in enumerate(change.records.renames):
        only_logged[f"rename:{number}"] = named.dumps(rename)
    commit = {
        "parent": change.parent,
        "set": stored,
        "closed": only_logged,
        "delete": deleted,
        "admitted": list(map(encode_task, admitted)),
    }
    return named.to_json(commit)


def _can_be_forgotten(job_state: JobState) -> bool:
    """Return whether a job has left the crontab, and has no pause to keep in case it returns.

    The state named `TASKS` belongs to the scheduler itself and not to a job, so it always stays.
    """
    is_removed = job_state.job != TASKS and not job_state.is_loaded
    return is_removed and job_state.paused_until is None


def decode_change(body: str) -> Change:
    """Read a commit from the log. A job's last run is left out, since it is under "closed" too."""
    parsed = json.loads(body)
    fields = [item for item in parsed["set"].items() if not item[0].startswith("last:")]
    return _decode(parsed["parent"], [*fields, *parsed["closed"].items()])


def decode_state(fields: Mapping[str, str]) -> Change:
    """Read the whole state hash, as a change that builds on nothing."""
    return _decode("", fields.items())._replace(is_settled="unsettled" not in fields)


def _decode(parent: str, fields: Iterable[tuple[str, str]]) -> Change:
    """Parse (name, JSON) fields such as "head" or "run:17" into a change, by the name's prefix.

    Other fields are ignored: the scripts keep some of their own, and a later release may add more.
    """
    head = Head()
    slots = []
    runs = []
    job_states = []
    notes = []
    renames = []
    for name, text in fields:
        match name.partition(":")[0]:
            case "head":
                head = named.loads(Head, text)
            case "slot":
                slots.append(named.loads(Slot, text))
            case "run" | "last":
                runs.append(named.loads(Run, text))
            case "job":
                job_states.append(named.loads(JobState, text))
            case "note":
                notes.append(named.loads(Note, text))
            case "rename":
                renames.append(named.loads(Rename, text))
    found = Records(sorted(slots), sorted(runs), job_states, notes, renames)  # sorted by id
    return Change(parent=parent, head=head, records=found)


def decode_heartbeats(fields: Mapping[str, str]) -> dict[str, Heartbeat]:
    """Parse each node's last heartbeat, which is stored by its token as "TIME MEMBER_JSON"."""
    nodes = {}
    for token, heartbeat in fields.items():
        beat, report = heartbeat.split(" ", 1)
        nodes[token] = Heartbeat(float(beat), named.loads(Member, report))
    return nodes


def encode_notes(notes: Iterable[Note]) -> str:
    return named.to_json(list(map(named.as_named, notes)))


def decode_notes(body: str) -> list[Note]:
    return [named.from_named(Note, note) for note in json.loads(body)]


def encode_output(items: Iterable[Chunk | Trim]) -> str:
    """Return runs' output as JSON for the log, so that other nodes can show it.

    A `Chunk` is a piece of output, whose bytes go in base64. A `Trim` says to delete some.
    """
    encoded = []
    for item in items:
        fields = item._asdict()
        if isinstance(item, Chunk):
            fields["data"] = binascii.b2a_base64(item.data, newline=False).decode()
        encoded.append(fields)
    return named.to_json(encoded)


def decode_output(body: str) -> list[Chunk | Trim]:
    """Read what `encode_output` wrote. Only a `Chunk` has "data"."""
    items: list[Chunk | Trim] = []
    for fields in json.loads(body):
        if "data" in fields:
            chunk = named.from_named(Chunk, fields)
            items.append(chunk._replace(data=binascii.a2b_base64(fields["data"])))
        else:
            items.append(named.from_named(Trim, fields))
    return items


def encode_jobs(listings: Iterable[Listing]) -> str:
    """Return the list of jobs as JSON, for readers on machines that have no crontab.

    Commands are left out, since they may hold secrets. A job's `left_out` is the text of its
    calendar, which many jobs may share. So each calendar is written once, in a list, and a job's
    `left_out` is replaced by an index into that list.
    """
    index_by_calendar: dict[str, int] = {}
    jobs = []
    for job in listings:
        index = index_by_calendar.setdefault(job.left_out, len(index_by_calendar))
        jobs.append(named.as_named(job._replace(command="")) | {"left_out": index})
    return named.to_json({"jobs": jobs, "calendars": list(index_by_calendar)})


def decode_jobs(text: str) -> list[Listing]:
    """Read what `encode_jobs` wrote, giving each job its calendar back."""
    stored = json.loads(text)
    return [
        named.from_named(Listing, job | {"left_out": stored["calendars"][job["left_out"]]})
        for job in stored["jobs"]
    ]


def encode_task(task: Task) -> str:
    """Return a task as a member of Redis's queue: its lock, a sort key and its JSON, with tabs.

    Redis sorts the due tasks as text. So the key has fixed widths, and orders each lock's tasks by
    priority, then by due time, and then by their lines in a batch that was submitted together.
    """
    line = task.name.partition(".")[2]  # the tasks of a batch are named NAME.LINE
    highest_first = 5_000_000 - task.priority  # never negative, and always of seven digits
    order = f"{highest_first:07}{task.due:017.6f}{line:0>10}"
    return f"{task.lock}\t{order}\t{named.dumps(task)}"


def decode_task(member: str) -> Task:
    _lock, _order, fields = member.split("\t", 2)
    return named.loads(Task, fields)


def decode_submission(body: str) -> list[Task]:
    """Read the tasks in a log entry: two lists in which scores and encoded tasks alternate."""
    return [decode_task(member) for scores in json.loads(body) for member in scores[1::2]]
